"""Collects the result rows of one model and subset, so that a failure empties only one estimate."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from cvd_core.outputs.statistic_names import NAIVE, Reason, statistic_of
from cvd_core.results import KEY
from spark_etl.analysis.sample import Options, Rows, Sample, Score, count_people
from spark_etl.analysis.statistics.inference import Estimate, UndefinedError

T = TypeVar("T")
Records = dict[str, list[dict[str, Any]]]
"""The rows of each result table."""
Clusterable = Callable[[np.ndarray | None], Estimate]
"""Gives an estimate from each row's person, or from None for rows that count as independent."""

_NOTES: dict[Reason, str] = {
    "balanced": "the split was balanced, so it has no natural prevalence to correct to",
    "horizon_past_follow_up": "nobody is followed up to the horizon",
    "no_control_fraction": "the share of controls kept for training is not known",
    "not_recalibrated": "too little follow-up or too few events to recalibrate the equation",
    "not_scored": "the model scored none of these rows",
    "other_horizon": "a risk is calibrated only at its own horizon, which is not the study's",
    "seen_in_training": (
        "not evaluated: the model may have been trained or pretrained on these people"
    ),
}


class RuledOutError(UndefinedError):
    """The study's design, and not a lack of data, leaves this estimate empty."""

    def __init__(self, reason: Reason) -> None:
        super().__init__(_NOTES[reason])
        self.reason = reason


def once(compute: Callable[[], T]) -> Callable[[], T]:
    """A function that gives what `compute` gives now, or raises the reason that it gives none."""
    try:
        result = compute()
    except UndefinedError as error:
        failure = error

        def explain() -> T:
            raise failure.with_traceback(None)

        return explain
    return lambda: result


@dataclass(frozen=True)
class Basis:
    """The rows and covariates behind an estimate, for the reader and for disclosure control."""

    rows: Rows
    n: int
    events: int
    fewest_people: int
    note: str = ""
    covariates: tuple[str, ...] = ()
    detail: str = ""
    """What to add to the statistic's own method."""

    @classmethod
    def of(cls, rows: Rows, outcome: np.ndarray, note: str = "") -> "Basis":
        return cls(rows, len(rows), int(outcome.sum()), rows.fewest_people(outcome), note)

    @classmethod
    def without_outcome(cls, rows: Rows) -> "Basis":
        return cls(rows, len(rows), 0, count_people(rows.person))

    def method(self, statistic: str) -> str:
        adjusted = f"adjusted for {', '.join(self.covariates)}" if self.covariates else ""
        return ", ".join(filter(None, [statistic_of(statistic).method, adjusted, self.detail]))


@dataclass
class ResultBuilder:
    sample: Sample
    model: str
    subset: str
    options: Options
    records: Records = field(default_factory=lambda: defaultdict(list))

    @property
    def score(self) -> Score:
        return self.sample.scores[self.model]

    def members(self, model: str | None = None) -> np.ndarray:
        return self.sample.members(model or self.model, self.subset, self.options)

    @cached_property
    def scored(self) -> Rows:
        return self.sample.rows(self.model, self.members())

    @cached_property
    def labelled(self) -> Rows:
        return self.sample.labelled(self.model, self.members())

    @cached_property
    def followed(self) -> Rows:
        return self.sample.followed(self.model, self.members())

    def record(self, table: str, **columns: Any) -> None:
        key = (self.sample.cohort, self.sample.split, self.model, self.subset, self.sample.outcome)
        self.records[table].append(dict(zip(KEY, key, strict=True)) | columns)

    def add(
        self,
        statistic: str,
        term: str,
        basis: Basis,
        compute: Callable[[], Estimate],
        *,
        clustered: bool | None = None,
    ) -> Estimate | None:
        """Add one estimate, and return it. `clustered` is None where it does not matter."""
        estimate = None
        try:
            fields = vars(estimate := compute())
        except UndefinedError as error:
            reason = error.reason if isinstance(error, RuledOutError) else "sparse_data"
            fields = {"note": str(error), "reason": reason}
        method = basis.method(statistic)
        if self.sample.clustered and clustered is not None:
            method += "; clustered by person" if clustered else "; not clustered by person"
        self.record(
            "estimates",
            **(fields | {"note": "; ".join(filter(None, [fields["note"], basis.note]))}),
            statistic=statistic,
            term=term,
            method=method,
            estimator=statistic_of(statistic).estimator,
            covariates=";".join(basis.covariates),
            clustered=int(self.sample.clustered and bool(clustered)),
            n=basis.n,
            events=basis.events,
            fewest_people=basis.fewest_people,
        )
        return estimate

    def add_clustered(
        self, statistic: str, term: str, basis: Basis, compute: Clusterable
    ) -> Estimate | None:
        """Add an estimate that is clustered by person if anybody has two rows."""
        person = basis.rows.person if self.sample.clustered else None
        return self.add(statistic, term, basis, lambda: compute(person), clustered=True)

    def add_twins(
        self, statistic: str, term: str, basis: Basis, compute: Clusterable
    ) -> Estimate | None:
        """Add the clustered estimate and, if anybody has two rows, its naive twin."""
        estimate = self.add_clustered(statistic, term, basis, compute)
        if self.sample.clustered:
            self.add(statistic + NAIVE, term, basis, lambda: compute(None), clustered=False)
        return estimate
