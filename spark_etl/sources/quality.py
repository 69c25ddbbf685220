"""Data-quality counts. Only their sum over all tasks can tell a slip from a broken column."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import NamedTuple, Self

import pyarrow as pa

from cvd_core.errors import CvdError, InputError
from cvd_core.inputs.cells import CellCount


class Seen(StrEnum):
    """What is counted though it is no fault in itself."""

    SET_ASIDE = auto()  # Unusable cells that are never a reason to refuse their column
    RECOGNISED_CODE = auto()  # By vocabulary
    LISTED_CODE = auto()  # By definition, vocabulary and entry of its code list
    SHORT_ICD9_CODE = auto()
    ICD9_CODE_WITH_ZERO = auto()
    NAMED_READING = auto()
    DRUG = auto()  # By variable
    CAUSE_OF_DEATH = auto()
    UNKNOWN_RACE = auto()
    IN_LAST_SLOT = auto()  # People with a code in the last slot that was exported with its date
    PAST_LAST_SLOT = auto()
    DAY_FIRST = auto()
    MONTH_FIRST = auto()


class Check(NamedTuple):
    """A column, and what its cells should be."""

    where: str
    expected: str
    fatal: bool = False
    """Whether one bad cell is enough to refuse the export."""
    variable: str | None = None


@dataclass(frozen=True)
class Tally:
    count: CellCount
    first: int | None = None
    """The first bad row: its part's number in the upper 32 bits, its place in that part below."""

    def __add__(self, other: "Tally") -> "Tally":
        rows = [row for row in (self.first, other.first) if row is not None]
        return Tally(self.count + other.count, min(rows, default=None))


_TEXT, _COUNT = pa.string(), pa.int64()
_CHECK = {"where": _TEXT, "expected": _TEXT, "fatal": pa.bool_(), "variable": _TEXT}
_TALLY = {"filled": _COUNT, "bad": _COUNT, "first": _COUNT}
QUALITY = pa.struct(
    {
        "tallies": pa.list_(pa.struct(_CHECK | _TALLY)),
        "seen": pa.list_(pa.struct({"what": _TEXT, "where": _TEXT, "count": _COUNT})),
        "errors": pa.list_(pa.struct({"message": _TEXT, "is_input": pa.bool_()})),
        "rows": _COUNT,
        "ids": pa.list_(_TEXT),
    }
)


@dataclass
class Quality:
    """The counts of one part of a file, or of several added up."""

    tallies: dict[Check, Tally] = field(default_factory=dict)
    seen: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By `Seen` and, unless that says otherwise, by column."""
    errors: list[CvdError] = field(default_factory=list)
    rows: int = 0
    ids: list[pa.Array] = field(default_factory=list)
    """Every id of a table of people, and of other tables some that must be among them."""

    def enter(self, check: Check, tally: Tally) -> None:
        self.tallies[check] = self.tallies[check] + tally if check in self.tallies else tally

    @contextmanager
    def catching(self) -> Iterator[None]:
        """Keep a failure for the driver. Raised in a task, it would be retried and buried."""
        try:
            yield
        except CvdError as error:
            self.errors.append(error)

    def add(self, other: "Quality") -> None:
        for check, tally in other.tallies.items():
            self.enter(check, tally)
        self.seen.update(other.seen)
        self.errors += other.errors
        self.rows += other.rows
        self.ids += other.ids

    def counts(self, what: Seen) -> Counter[str]:
        return Counter({where: count for (each, where), count in self.seen.items() if each == what})

    @property
    def all_ids(self) -> pa.Array:
        return pa.concat_arrays([pa.array([], _TEXT), *self.ids])

    @property
    def bad_cells(self) -> dict[str, int]:
        total = self.counts(Seen.SET_ASIDE)
        for check, tally in self.tallies.items():
            total[check.where] += tally.count.bad
        return dict(sorted((+total).items()))

    @property
    def broken_variables(self) -> set[str]:
        """The variables that have a column in which bad cells are the rule."""
        broken = (check for check, tally in self.tallies.items() if tally.count.bad_is_the_rule)
        return {check.variable for check in broken if check.variable}

    def to_arrow(self) -> pa.StructArray:
        """One value of the type QUALITY."""
        lists = [
            [
                (*check, each.count.filled, each.count.bad, each.first)
                for check, each in self.tallies.items()
            ],
            [(str(what), where, count) for (what, where), count in self.seen.items()],
            [(str(error), isinstance(error, InputError)) for error in self.errors],
            self.rows,
        ]
        arrays = [pa.array([each], field.type) for each, field in zip(lists, QUALITY, strict=False)]
        ids = self.all_ids
        arrays.append(pa.ListArray.from_arrays([0, len(ids)], ids))
        return pa.StructArray.from_arrays(arrays, fields=list(QUALITY))

    @classmethod
    def from_arrow(cls, value: pa.StructScalar) -> Self:
        tallies, seen, errors = (value[name].as_py() for name in ("tallies", "seen", "errors"))
        return cls(
            {
                Check(*map(row.get, _CHECK)): Tally(
                    CellCount(row["filled"], row["bad"]), row["first"]
                )
                for row in tallies
            },
            Counter({(row["what"], row["where"]): row["count"] for row in seen}),
            [(InputError if row["is_input"] else CvdError)(row["message"]) for row in errors],
            value["rows"].as_py(),
            [value["ids"].values.cast(_TEXT)],
        )
