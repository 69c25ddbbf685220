"""The rows of one cohort and split as plain arrays, which is all that Spark's tasks are sent."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from cvd_core.catalogue import THRESHOLD
from cvd_core.results import ALL, CONFIDENT, LANDMARK
from spark_etl.analysis.statistics.inference import UndefinedError
from spark_etl.analysis.statistics.survival import EVENT, Timeline

MISSING = -1
"""In arrays of whole numbers; the others use NaN."""


@dataclass(frozen=True)
class Options:
    seed: int
    resamples: int
    years: tuple[float, ...]
    landmark_years: float


@dataclass
class Score:
    """One model's score for every row of a sample; NaN where it gave none or may not be judged."""

    values: np.ndarray
    corrected: np.ndarray | None = None
    sd: np.ndarray | None = None
    confident: np.ndarray | None = None
    is_equation: bool = False
    why_uncorrected: str = "the share of controls kept for training is not known"
    why_absent: str = "the model scored none of these rows"

    @cached_property
    def is_probability(self) -> bool:
        return not ((self.values < 0) | (self.values > 1)).any()

    def require_probability(self) -> None:
        if not self.is_probability:
            raise UndefinedError("the scores are not probabilities between 0 and 1")


@dataclass
class Sample:
    """Rows in a canonical order, each person's together, so that input order changes nothing."""

    cohort: str
    split: str
    person: np.ndarray
    label: np.ndarray
    time: np.ndarray
    outcome: np.ndarray
    scores: dict[str, Score]
    covariates: dict[str, np.ndarray] = field(default_factory=dict)
    # Subset name -> the numbers of its rows.
    subgroups: dict[str, np.ndarray] = field(default_factory=dict)
    pce_category: np.ndarray | None = None
    # Set where the rows were labelled another way, to test how AUROC depends on that.
    relabelled: str | None = None

    @cached_property
    def clustered(self) -> bool:
        return count_people(self.person) < len(self.person)

    def members(self, model: str, subset: str, options: Options) -> np.ndarray:
        """Whether each row is in the subset and was scored by the model."""
        score = self.scores[model]
        scored = ~np.isnan(score.values)
        if subset in (ALL, self.relabelled):
            return scored
        if subset == CONFIDENT:
            return scored & (False if score.confident is None else score.confident)
        if subset == LANDMARK:
            return scored & (self.time > options.landmark_years)
        in_subgroup = np.zeros(len(scored), bool)
        in_subgroup[self.subgroups[subset]] = True
        return scored & in_subgroup

    def labelled(self, model: str, members: np.ndarray) -> Rows:
        return Rows(self, self.scores[model], np.flatnonzero(members & (self.label != MISSING)))

    def followed(self, model: str, members: np.ndarray) -> Rows:
        return Rows(self, self.scores[model], np.flatnonzero(members & ~np.isnan(self.time)))


def merged_pce_category(category: np.ndarray) -> np.ndarray:
    """With low and borderline as one, as in the paper's Table 3."""
    return np.where(category > 0, category - 1, category)


def count_people(person: np.ndarray) -> int:
    """Of rows in which each person's lie together."""
    return int(np.count_nonzero(person[1:] != person[:-1])) + 1 if len(person) else 0


def number_people(person: np.ndarray) -> np.ndarray:
    """0, 1, ... with no gap, for rows in which each person's lie together."""
    return np.cumsum(np.r_[False, person[1:] != person[:-1]])[: len(person)]


@dataclass
class Rows:
    """Some rows of a sample, with one model's scores."""

    sample: Sample
    model: Score
    index: np.ndarray

    def __len__(self) -> int:
        return len(self.index)

    def take(self, kept: np.ndarray) -> Rows:
        if kept.all():
            return self
        rows = Rows(self.sample, self.model, self.index[kept])
        if "timeline" in vars(self):
            rows.timeline = self.timeline.take(kept)
        return rows

    @cached_property
    def person(self) -> np.ndarray:
        return number_people(self.sample.person[self.index])

    @cached_property
    def score(self) -> np.ndarray:
        return self.model.values[self.index]

    @cached_property
    def case(self) -> np.ndarray:
        return self.sample.label[self.index] == 1

    @cached_property
    def time(self) -> np.ndarray:
        return self.sample.time[self.index]

    @cached_property
    def outcome(self) -> np.ndarray:
        return self.sample.outcome[self.index]

    @cached_property
    def event(self) -> np.ndarray:
        return self.outcome == EVENT

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline.of(self.time, self.event)

    def probability(self) -> np.ndarray:
        self.model.require_probability()
        return self.score

    def corrected(self) -> np.ndarray:
        self.model.require_probability()
        if self.model.corrected is None:
            raise UndefinedError(self.model.why_uncorrected)
        return self.model.corrected[self.index]

    def positive(self) -> np.ndarray:
        return self.probability() >= THRESHOLD

    def per_sd(self, population: np.ndarray) -> np.ndarray:
        """The score in standard deviations of the population's, so that subsets are comparable."""
        values = self.model.values[population & ~np.isnan(self.model.values)]
        if len(values) < 2 or values.min() == values.max():
            raise UndefinedError("the score does not vary")
        return self.score / values.std(ddof=1)

    def with_covariates(self, names: tuple[str, ...]) -> tuple[Rows, dict[str, np.ndarray]]:
        """The rows that have every covariate which is neither empty nor constant, and those."""
        known = {n: v[self.index] for n, v in self.sample.covariates.items() if n in names}
        usable = {
            n: v for n, v in known.items() if len(v) and np.fmin.reduce(v) < np.fmax.reduce(v)
        }
        complete = np.ones(len(self), bool)
        for values in usable.values():
            complete &= ~np.isnan(values)
        return self.take(complete), {name: values[complete] for name, values in usable.items()}

    def fewest_people(self, cell: np.ndarray, among: np.ndarray | None = None) -> int:
        """The fewest distinct people in any occupied cell, given each row's small cell number."""
        cell, person = (cell, self.person) if among is None else (cell[among], self.person[among])
        occupied = np.flatnonzero(np.bincount(cell))
        return min((count_people(person.compress(cell == each)) for each in occupied), default=0)
