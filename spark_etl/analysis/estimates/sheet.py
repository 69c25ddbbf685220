"""Collects the result rows of one model and subset, so that one failure empties only one figure."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from cvd_core.results import KEY
from spark_etl.analysis.sample import Options, Rows, Sample
from spark_etl.analysis.statistics.inference import Estimate, UndefinedError

T = TypeVar("T")
Records = dict[str, list[dict[str, Any]]]
"""The rows of each result table."""


def once(compute: Callable[[], T]) -> Callable[[], T]:
    """Compute now, and give the result, or the reason that there is none, to each who asks."""
    try:
        result = compute()
    except UndefinedError as error:
        reason = str(error)

        def explain() -> T:
            raise UndefinedError(reason)

        return explain
    return lambda: result


@dataclass(frozen=True)
class Basis:
    """The rows behind a figure, counted for the reader and for disclosure control."""

    rows: Rows
    n: int
    events: int
    fewest_people: int
    note: str = ""

    @classmethod
    def of(cls, rows: Rows, outcome: np.ndarray, note: str = "") -> "Basis":
        return cls(rows, len(rows), int(outcome.sum()), rows.fewest_people(outcome), note)

    def out_of(self, everyone: Rows) -> "Basis":
        """Say so if an adjusted figure rests on fewer rows than the crude one."""
        if len(self.rows) == len(everyone):
            return self
        return replace(self, note="rows that lack a covariate are left out")


@dataclass
class Sheet:
    sample: Sample
    model: str
    subset: str
    options: Options
    records: Records = field(default_factory=lambda: defaultdict(list))

    def members(self, model: str | None = None) -> np.ndarray:
        return self.sample.members(model or self.model, self.subset, self.options)

    def labelled(self) -> Rows:
        return self.sample.labelled(self.model, self.members())

    def followed(self) -> Rows:
        return self.sample.followed(self.model, self.members())

    def record(self, table: str, **columns: Any) -> None:
        key = (self.sample.cohort, self.sample.split, self.model, self.subset, "cvd")
        self.records[table].append(dict(zip(KEY, key, strict=True)) | columns)

    def add(
        self, statistic: str, term: str, basis: Basis, method: str, compute: Callable[[], Estimate]
    ) -> None:
        try:
            figure = vars(compute())
        except UndefinedError as reason:
            figure = {"note": str(reason)}
        note = "; ".join(filter(None, [figure["note"], basis.note]))
        self.record(
            "estimates",
            **(figure | {"note": note}),
            statistic=statistic,
            term=term,
            method=method,
            clustered=0,
            n=basis.n,
            events=basis.events,
            fewest_people=basis.fewest_people,
        )

    def add_unclustered(
        self, statistic: str, term: str, basis: Basis, method: str, compute: Callable[[], Estimate]
    ) -> None:
        """A figure that has no clustered form, and says so where that matters."""
        caveat = "; not clustered by person" if self.sample.clustered else ""
        self.add(statistic, term, basis, method + caveat, compute)

    def add_twins(
        self,
        statistic: str,
        term: str,
        basis: Basis,
        method: str,
        compute: Callable[[np.ndarray | None], Estimate],
    ) -> None:
        """The figure clustered by person and its naive twin, or just one if nobody has two rows."""
        if self.sample.clustered:
            clustered = f"{method}; clustered by person"
            self.add(statistic, term, basis, clustered, lambda: compute(basis.rows.person))
            statistic += "_naive"
        self.add_unclustered(statistic, term, basis, method, lambda: compute(None))
