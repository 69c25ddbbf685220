"""What tasks find wrong with the records. Only their sum can tell a slip from a broken column."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import pyarrow as pa

from cvd_core.errors import CvdError
from cvd_core.inputs.cells import CellCount

SET_ASIDE = "cells that are unusable, but never a reason to refuse a column"
IN_LAST_SLOT = "people with a code in the last slot that was exported with its date"
PAST_LAST_SLOT = "people with a code beyond that slot"


@dataclass(frozen=True)
class Tally:
    count: CellCount
    first: int | None
    """The first bad row: its part's number in the upper 32 bits, its place in that part below."""
    fatal: bool

    def __add__(self, other: "Tally") -> "Tally":
        rows = [row for row in (self.first, other.first) if row is not None]
        return Tally(self.count + other.count, min(rows, default=None), self.fatal)


@dataclass
class Ledger:
    tallies: dict[tuple[str, str], Tally] = field(default_factory=dict)
    """By column and by what its cells should have been."""
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Sightings that are no fault in themselves, by kind and by column."""
    errors: list[CvdError] = field(default_factory=list)
    part_rows: Counter[int] = field(default_factory=Counter)
    ids: dict[int, list[pa.Array]] = field(default_factory=dict)
    """By part: every id of a table of people, and of other tables those that must be among them."""

    def enter(self, where: str, expected: str, tally: Tally) -> None:
        earlier = self.tallies.get((where, expected))
        self.tallies[where, expected] = earlier + tally if earlier else tally

    @contextmanager
    def catching(self) -> Iterator[None]:
        """Keep a failure for the driver. Raised in a task, it would be retried and buried."""
        try:
            yield
        except CvdError as error:
            self.errors.append(error)

    def merge(self, other: "Ledger") -> None:
        for (where, expected), tally in other.tallies.items():
            self.enter(where, expected, tally)
        self.counts.update(other.counts)
        self.errors += other.errors
        self.part_rows.update(other.part_rows)
        self.ids |= other.ids

    def sightings(self, kind: str) -> dict[str, int]:
        return {where: count for (each, where), count in self.counts.items() if each == kind}

    @property
    def bad_cells(self) -> dict[str, int]:
        total = Counter(self.sightings(SET_ASIDE))
        for (where, _), tally in sorted(self.tallies.items()):
            total[where] += tally.count.bad
        return dict(+total)
