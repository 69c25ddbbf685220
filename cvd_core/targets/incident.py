"""Incident disease: the absolute risk by a horizon, allowing for censoring and competing death.

Time to the horizon is cut into equal intervals, and a model puts out the logarithm of each cause's
hazard in each. A row's likelihood then needs no other row, and the time that someone was at risk in
their last interval counts exactly, so censoring within an interval causes no bias.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from cvd_core.targets.target import FEWEST_PEOPLE, Ops, ScoreKind, Target, Tensor, people_in

if TYPE_CHECKING:
    import pandas as pd

_CAUSES = {"events": 1, "competing_deaths": 2}
# A network learns each interval's hazards, and a Cox model only its baseline.
_MOST_INTERVALS = {True: 5, False: 40}
# Hazards beyond these mean "never" and "at once", and float32 could not combine them.
_LOG_LIMITS = (-30.0, 7.0)


class Incident(Target):
    kind: str = "incident"
    name: str = "incident"
    horizon_years: float
    intervals: int = 1
    """Of equal length, up to the horizon."""
    causes: int = 2
    """1 if too few people died of something else for that to be modelled."""
    learns_past_horizon: bool = False
    """If so, one more interval holds all later follow-up. It does not enter the risk."""

    score_kind: ClassVar[ScoreKind] = "risk"

    @property
    def question(self) -> str:
        return f"{self.name} within {self.horizon_years:g} years"

    @property
    def learns_from(self) -> tuple[str, ...]:
        return ("time_years", "event")

    @property
    def output_count(self) -> int:
        """All of the outcome's intervals come before those of competing death."""
        return self.causes * (self.intervals + self.learns_past_horizon)

    @property
    def edges(self) -> np.ndarray:
        """The years at which intervals start and end."""
        edges = np.linspace(0, self.horizon_years, self.intervals + 1)
        return np.append(edges, np.inf) if self.learns_past_horizon else edges

    def eligible(self, rows: pd.DataFrame) -> pd.Series:
        return (rows["label"].fillna(0) == 0) & rows["time_years"].notna() & rows["event"].notna()

    def obstacle(self, rows: pd.DataFrame) -> str | None:
        if rows.empty:
            return "there is no follow-up in the columns 'time_years' and 'event'"
        if rows["time_years"].max() < self.horizon_years:
            return f"nobody was followed for horizon_years = {self.horizon_years:g}"
        if people_in(self._ended_by(rows, 1)) < FEWEST_PEOPLE:
            return f"there are fewer than {FEWEST_PEOPLE} events by the horizon"
        return None

    def counts(self, rows: pd.DataFrame) -> dict[str, int]:
        return {name: len(self._ended_by(rows, cause)) for name, cause in _CAUSES.items()}

    def fitted_to(self, rows: pd.DataFrame, *, is_network: bool) -> Self:
        """As many intervals as leave several people's events of each cause in every one."""
        causes = 1 + (people_in(self._ended_by(rows, 2)) >= FEWEST_PEOPLE)
        ended = rows[rows["event"].between(1, causes)].drop_duplicates(["person_id", "event"])

        def is_supported(target: Self) -> bool:
            return bool(target._events(ended).sum(axis=0).min() >= FEWEST_PEOPLE)

        finest_first = (
            self.model_copy(update={"causes": causes, "intervals": count})
            for count in range(_MOST_INTERVALS[is_network], 0, -1)
        )
        target = next(t for t in finest_first if t.intervals == 1 or is_supported(t))
        longer = target.model_copy(update={"learns_past_horizon": True})
        return longer if is_network and is_supported(longer) else target

    def labels(self, rows: pd.DataFrame) -> np.ndarray:
        """For each output, whether the row ended so; then, for each, its intervals at risk."""
        years = rows[["time_years"]].to_numpy(float)
        at_risk = np.clip(years - self.edges[:-1], 0, np.diff(self.edges)) / self.edges[1]
        return np.hstack([self._events(rows), *[at_risk] * self.causes], dtype=np.float32)

    def null_outputs(self, labels: np.ndarray) -> np.ndarray:
        events, at_risk = np.split(labels.sum(axis=0, dtype=float), 2)
        return np.log(events / at_risk)

    def residuals(self, labels: np.ndarray) -> np.ndarray:
        """Martingale residuals, one for each cause."""
        events, at_risk = np.split(labels, 2, axis=1)
        excess = events - at_risk * np.exp(self.null_outputs(labels))
        return excess.reshape(len(labels), self.causes, -1).sum(axis=2)

    def loss(self, ops: Ops, outputs: Tensor, labels: Tensor) -> Tensor:
        events, at_risk = labels[:, : self.output_count], labels[:, self.output_count :]
        return ops.sum(at_risk * _hazards(ops, outputs) - events * outputs, axis=-1)

    def score(self, ops: Ops, outputs: Tensor) -> Tensor:
        starts = range(0, self.output_count, self.output_count // self.causes)
        outcome, *competing = (_hazards(ops, outputs[..., s : s + self.intervals]) for s in starts)
        either = sum(competing, outcome)
        survives_until = ops.exp(either - ops.cumsum(either, axis=-1))
        ends_there = -ops.expm1(-either)
        return ops.clip(ops.sum(survives_until * ends_there * outcome / either, axis=-1), 0, 1)

    def meaning(self) -> str:
        competing = " It allows for competing death." * (self.causes > 1)
        return (
            f"The score is the absolute risk of a first event within {self.horizon_years:g} years, "
            f"for someone who is free of the outcome when photographed.{competing}"
        )

    def _ended_by(self, rows: pd.DataFrame, cause: int) -> pd.DataFrame:
        return rows[(rows["event"] == cause) & (rows["time_years"] <= self.horizon_years)]

    def _events(self, rows: pd.DataFrame) -> np.ndarray:
        interval = np.searchsorted(self.edges[1:], rows[["time_years"]].to_numpy(float))
        is_last = interval == np.arange(len(self.edges) - 1)
        event = rows[["event"]].to_numpy(float)
        return np.hstack([is_last & (event == cause) for cause in range(1, self.causes + 1)])


def _hazards(ops: Ops, outputs: Tensor) -> Tensor:
    return ops.exp(ops.clip(outputs, *_LOG_LIMITS))
