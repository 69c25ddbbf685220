"""The analysed rows of one cohort, split and outcome, as plain arrays of one length."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np

from cvd_core.outputs.statistic_names import Reason
from cvd_core.results import ALL, CONFIDENT, LANDMARK, NO_OUTCOME
from cvd_core.settings.analysis import AnalysisSettings
from spark_etl.analysis.statistics.inference import UndefinedError
from spark_etl.analysis.statistics.survival import EVENT, Timeline

MISSING = -1
"""In arrays of whole numbers; the others use NaN."""

Kind = Literal["probability", "risk", "recalibrated", "ranking", "value", "gap", "two_eyes"]
"""What a score is for one sample's outcome. Against another outcome than its own, a probability
or a risk only ranks; and against any, a predicted value is represented by its gap."""
RISKS: tuple[Kind, ...] = ("risk", "recalibrated")


@dataclass(frozen=True)
class Options:
    seed: int
    resamples: int
    years: tuple[float, ...]
    landmark_years: float
    horizon_years: float | None
    risk_thresholds: tuple[float, ...]

    @classmethod
    def of(cls, settings: AnalysisSettings, seed: int, horizon_years: float | None) -> Options:
        return cls(
            seed,
            settings.resamples,
            tuple(settings.years),
            settings.landmark_years,
            horizon_years,
            tuple(settings.risk_thresholds),
        )


@dataclass
class Score:
    """One model's score for every row of a sample; NaN where it gave none or may not be judged."""

    values: np.ndarray
    kind: Kind = "ranking"
    corrected: np.ndarray | None = None
    sd: np.ndarray | None = None
    confident: np.ndarray | None = None
    truth: np.ndarray | None = None
    """The true value of a numeric target, whose column is `target`."""
    target: str = ""
    gap: np.ndarray | None = None
    other_eye: np.ndarray | None = None
    inputs: tuple[str, ...] = ()
    """The columns that determine the score; none if they are unknown or include a photograph."""
    comparators: tuple[str, ...] = ()
    """The models that its added value is measured against."""
    in_full: bool = True
    """False against an outcome that is not its own, where only the main estimates are made."""
    is_equation: bool = False
    why_absent: Reason = "not_scored"
    why_uncorrected: Reason = "no_control_fraction"
    why_uncalibrated: Reason | None = None

    @cached_property
    def scored(self) -> np.ndarray:
        return ~np.isnan(self.values)


@dataclass
class Levels:
    """A column of categories: each row's place in `names`, or MISSING."""

    names: tuple[str, ...]
    codes: np.ndarray


@dataclass
class Sample:
    """Rows in a canonical order, each person's together, so that input order changes nothing."""

    cohort: str
    split: str
    outcome: str
    person: np.ndarray
    label: np.ndarray
    time: np.ndarray
    status: np.ndarray
    """How follow-up ended: censored, the event or a competing one."""
    scores: dict[str, Score]
    covariates: dict[str, np.ndarray] = field(default_factory=dict)
    """By term: a column's name, `male`, or `column=level`."""
    subgroups: dict[str, Levels] = field(default_factory=dict)
    """By column."""
    pce_category: np.ndarray | None = None
    excluded: np.ndarray | None = None
    """Only in a sample without an outcome: the rows that the cohort's own rules exclude."""
    subset: str = ALL
    """Another name marks a sensitivity analysis, whose rows were chosen or labelled differently."""

    @cached_property
    def clustered(self) -> bool:
        return count_people(self.person) < len(self.person)

    @cached_property
    def is_labelled(self) -> np.ndarray:
        return self.label != MISSING

    @cached_property
    def is_followed(self) -> np.ndarray:
        return ~np.isnan(self.time)

    @cached_property
    def is_eligible(self) -> np.ndarray:
        """Whether each row is not excluded, and so has a label or follow-up if any row has."""
        if self.outcome == NO_OUTCOME:
            return np.full(len(self.person), True) if self.excluded is None else ~self.excluded
        return self.is_labelled | self.is_followed

    @cached_property
    def subgroup_codes(self) -> dict[str, tuple[str, int]]:
        """The column and code of each subgroup, by its name as a subset."""
        return {
            f"{column}={level}": (column, code)
            for column, levels in self.subgroups.items()
            for code, level in enumerate(levels.names)
        }

    def take(self, rows: np.ndarray) -> Sample:
        """The sample of some of these rows, given as a mask or by number."""
        if rows.dtype == bool and rows.all():
            return self
        return replacing(self, np.ndarray, lambda array: array[rows])

    def in_subgroup(self, subset: str) -> np.ndarray:
        column, code = self.subgroup_codes[subset]
        return self.subgroups[column].codes == code

    def members(self, model: str, subset: str, options: Options) -> np.ndarray:
        """Whether each row is in the subset and was scored by the model."""
        score = self.scores[model]
        if subset == self.subset:
            return score.scored
        if subset == CONFIDENT:
            return score.scored & (False if score.confident is None else score.confident)
        if subset == LANDMARK:
            return score.scored & (self.time > options.landmark_years)
        return score.scored & self.in_subgroup(subset)

    def rows(self, model: str, members: np.ndarray) -> Rows:
        return Rows(self, self.scores[model], np.flatnonzero(members))

    def labelled(self, model: str, members: np.ndarray) -> Rows:
        return self.rows(model, members & self.is_labelled)

    def followed(self, model: str, members: np.ndarray) -> Rows:
        return self.rows(model, members & self.is_followed)


def replacing(item: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """A copy of nested dataclasses and dictionaries, with each `kind` of thing in it changed."""
    again = partial(replacing, kind=kind, change=change)
    if isinstance(item, kind):
        return change(item)
    if isinstance(item, dict):
        return {key: again(value) for key, value in item.items()}
    if is_dataclass(item) and not isinstance(item, type):
        return replace(item, **{f.name: again(getattr(item, f.name)) for f in fields(item)})
    return item


def column_of(term: str) -> str:
    """The column behind a covariate's term. A category is not named: it may be one person's own."""
    return "sex" if term == "male" else term.partition("=")[0]


def merged_pce_category(category: np.ndarray) -> np.ndarray:
    """The categories with low and borderline as one, as in the paper's Table 3."""
    return np.where(category > 0, category - 1, category)


def count_people(person: np.ndarray) -> int:
    """The number of people, in rows in which each person's lie together."""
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
    def truth(self) -> np.ndarray:
        return self.of(self.model.truth)

    def of(self, values: np.ndarray | None) -> np.ndarray:
        """These rows of one of the score's arrays; NaN if it has no such array."""
        return np.full(len(self), np.nan) if values is None else values[self.index]

    @cached_property
    def case(self) -> np.ndarray:
        return self.sample.label[self.index] == 1

    @cached_property
    def time(self) -> np.ndarray:
        return self.sample.time[self.index]

    @cached_property
    def status(self) -> np.ndarray:
        return self.sample.status[self.index]

    @cached_property
    def event(self) -> np.ndarray:
        return self.status == EVENT

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline.of(self.time, self.event)

    def per_sd(self, population: np.ndarray) -> np.ndarray:
        """The score in standard deviations of the population's, so that subsets are comparable."""
        values = self.model.values[population & self.model.scored]
        if len(values) < 2 or values.min() == values.max():
            raise UndefinedError("the score does not vary")
        return self.score / values.std(ddof=1)

    def with_covariates(self, terms: dict[str, np.ndarray]) -> tuple[Rows, dict[str, np.ndarray]]:
        """The rows that have every one of `terms` that is neither empty nor constant, and those."""
        known = {term: values[self.index] for term, values in terms.items()}
        usable = {
            t: v for t, v in known.items() if len(v) and np.fmin.reduce(v) < np.fmax.reduce(v)
        }
        complete = np.ones(len(self), bool)
        for values in usable.values():
            complete &= ~np.isnan(values)
        return self.take(complete), {term: values[complete] for term, values in usable.items()}

    def fewest_people(self, cell: np.ndarray, among: np.ndarray | None = None) -> int:
        """The fewest distinct people in any occupied cell, given each row's small cell number."""
        cell, person = (cell, self.person) if among is None else (cell[among], self.person[among])
        occupied = np.flatnonzero(np.bincount(cell))
        return min((count_people(person.compress(cell == each)) for each in occupied), default=0)
