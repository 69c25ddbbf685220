"""From a table of photographs to a `Sample`, in either unit of analysis."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.clinical.variables import BUILT_IN_VARIABLES
from cvd_core.errors import InputError
from cvd_core.inputs import cells
from cvd_core.models import RISK_FACTORS
from cvd_core.results import NO_OUTCOME, SHARP
from cvd_core.settings.analysis import AnalysisSettings
from cvd_core.targets.prevalent import THRESHOLD
from spark_etl.analysis.estimates.survival_curves import FINEST_GRID
from spark_etl.analysis.sample import (
    MISSING,
    Levels,
    Options,
    Sample,
    Score,
    number_people,
    replacing,
)
from spark_etl.analysis.statistics.near_ties import merge_near_ties

MOST_LEVELS = 50
MOST_CODES = 25
OUTCOME_COLUMNS = ("label", "time_years", "event")
_ALWAYS_BY = ("sex", "age", "ethnicity")
_QUANTITIES = {*RISK_FACTORS, *(n for n, v in BUILT_IN_VARIABLES.items() if v.kind == "number")}
_LEAST_SHARP = 0.2


def numbers(column: cells.Cells) -> np.ndarray:
    return column.cast(pa.float64()).to_numpy(zero_copy_only=False)


def _codes(column: cells.Cells) -> np.ndarray:
    return column.cast(pa.int8()).fill_null(MISSING).to_numpy(zero_copy_only=False)


def is_quantity(rows: pa.Table, name: str) -> bool:
    """A few distinct whole numbers are taken for codes, such as a centre's, whatever their type."""
    column = rows[name]
    if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        return False
    values = numbers(column.drop_null().unique())
    return name in _QUANTITIES or len(values) > MOST_CODES or bool((values % 1).any())


def check_columns(rows: pa.Table, settings: AnalysisSettings, source: str) -> None:
    """Refuse a column that is to be read as categories and has too many."""
    named = [name for name in settings.subgroups if name not in _ALWAYS_BY]
    adjusters = [name for name in settings.adjust_for if name in rows.column_names]
    named += [name for name in adjusters if not is_quantity(rows, name)]
    for name in named:
        if name in rows.column_names and len(rows[name].drop_null().unique()) > MOST_LEVELS:
            raise InputError(
                f"{source}, column '{name}': it has more than {MOST_LEVELS} distinct values, "
                "which is too many groups. Add a column that bands them, and name that."
            )


def _levels(rows: pa.Table, name: str) -> Levels:
    text = cells.as_category(rows[name], name)
    names = text.drop_null().unique().sort()
    codes = pc.index_in(text, names).fill_null(MISSING).to_numpy()
    return Levels(tuple(names.to_pylist()), codes)


def _age_bands(age: np.ndarray, starts: list[int]) -> Levels:
    between = [f"{start}-{stop - 1}" for start, stop in pairwise(starts)]
    codes = np.where(np.isnan(age), MISSING, np.searchsorted(starts, age, side="right"))
    return Levels((f"<{starts[0]}", *between, f">={starts[-1]}"), codes.astype(np.int32))


def _filled(rows: pa.Table, names: list[str]) -> list[str]:
    present = [name for name in dict.fromkeys(names) if name in rows.column_names]
    return [name for name in present if rows[name].null_count < len(rows)]


def _subgroups(rows: pa.Table, settings: AnalysisSettings) -> Iterator[tuple[str, Levels]]:
    for name in _filled(rows, [*_ALWAYS_BY, *settings.subgroups]):
        by_age = name == "age"
        yield (
            name,
            _age_bands(numbers(rows[name]), settings.age_bands) if by_age else _levels(rows, name),
        )


def _covariates(rows: pa.Table, settings: AnalysisSettings) -> Iterator[tuple[str, np.ndarray]]:
    for name in _filled(rows, [*RISK_FACTORS, *settings.adjust_for]):
        if name == "sex":
            yield "male", numbers(pc.equal(rows[name], "M"))
        elif is_quantity(rows, name):
            yield name, numbers(rows[name])
        else:
            levels = _levels(rows, name)
            for code, level in list(enumerate(levels.names))[1:]:
                has_level = np.where(levels.codes == MISSING, np.nan, levels.codes == code)
                yield f"{name}={level}", has_level


def person_numbers(person_id: cells.Cells) -> np.ndarray:
    """0, 1, ... for identifiers that are sorted."""
    return cells.as_array(person_id).dictionary_encode().indices.to_numpy()


def photograph_sample(
    cohort: str, split: str, rows: pa.Table, scores: dict[str, Score], settings: AnalysisSettings
) -> Sample:
    """Every row and no outcome yet, from cohort columns that are sorted by `person_id`."""
    unknown = np.full(len(rows), MISSING, np.int8)
    return Sample(
        cohort,
        split,
        NO_OUTCOME,
        person_numbers(rows["person_id"]),
        label=unknown,
        time=np.full(len(rows), np.nan),
        status=unknown,
        scores=scores,
        covariates=dict(_covariates(rows, settings)),
        subgroups=dict(_subgroups(rows, settings)),
    )


def with_outcome(
    photographs: Sample, outcome: str, columns: Mapping[str, cells.Cells], options: Options
) -> Sample:
    """The sample with whichever of `label`, `time_years` and `event` are among the `columns`."""
    unknown = pa.nulls(len(photographs.person), pa.int8())
    label, time, status = (columns.get(name, unknown) for name in OUTCOME_COLUMNS)
    label, time, status = _codes(label), numbers(time), _codes(status)
    # Someone who already has the disease is not at risk of it, whatever time a table gives them.
    time = np.where((label == 1) | (status == MISSING), np.nan, time)
    status = np.where(np.isnan(time), np.int8(MISSING), status)
    time = merge_near_ties(time, _reported_times(time, options))
    return replace(photographs, outcome=outcome, label=label, time=time, status=status)


def _reported_times(time: np.ndarray, options: Options) -> list[float]:
    grid = np.arange(np.ceil(np.fmax.reduce(time, initial=0)) * FINEST_GRID + 1) / FINEST_GRID
    return [*grid.tolist(), *options.years, options.landmark_years, options.horizon_years or 0]


def differing_eyes(visits: Sample) -> str | None:
    """The outcome's column in which one person's rows differ, if there is one."""
    same_person = visits.person[1:] == visits.person[:-1]
    for name, values in zip(
        OUTCOME_COLUMNS, (visits.label, visits.time, visits.status), strict=True
    ):
        if not np.array_equal(values[1:][same_person], values[:-1][same_person], equal_nan=True):
            return name
    return None


def without_least_sharp(photographs: Sample, sharpness: np.ndarray) -> Sample | None:
    """The sample less its least sharp fifth; None if the photographs do not differ in that."""
    known = sharpness[~np.isnan(sharpness)]
    if not len(known) or (cut := np.quantile(known, _LEAST_SHARP)) == known.min():
        return None
    return replace(photographs, subset=SHARP, subgroups={}).take(sharpness >= cut)


class _People:
    """Sums over each person's rows."""

    def __init__(self, person: np.ndarray) -> None:
        self.number = number_people(person)
        self.first = np.flatnonzero(np.diff(self.number, prepend=-1))

    def count(self, rows: np.ndarray) -> np.ndarray:
        return np.bincount(self.number[rows], minlength=len(self.first))

    def average(self, values: np.ndarray) -> np.ndarray:
        known = ~np.isnan(values)
        with np.errstate(invalid="ignore"):
            total = np.bincount(self.number[known], values[known], len(self.first))
            return total / self.count(known)

    def common(self, codes: np.ndarray) -> np.ndarray:
        """Each person's code, or MISSING if their rows differ, as they may in picture quality."""
        differs = self.count(codes != codes[self.first][self.number]) > 0
        return np.where(differs, MISSING, codes[self.first])

    def combine(self, score: Score) -> Score:
        combined = replacing(replace(score, confident=None), np.ndarray, self.average)
        if score.confident is not None:
            scored = self.count(score.scored)
            above = self.count(score.confident & (score.values >= THRESHOLD))
            below = self.count(score.confident & (score.values < THRESHOLD))
            combined.confident = (scored > 0) & (np.maximum(above, below) == scored)
        return combined


def one_row_a_person(visits: Sample) -> Sample:
    """The average of each person's photographs, in a sample that holds one visit of each."""
    people = _People(visits.person)
    return replace(
        replace(visits, scores={}, covariates={}, subgroups={}).take(people.first),
        scores={model: people.combine(score) for model, score in visits.scores.items()},
        covariates={term: people.average(values) for term, values in visits.covariates.items()},
        subgroups={
            c: Levels(of.names, people.common(of.codes)) for c, of in visits.subgroups.items()
        },
    )


def eye_against_eye(visits: Sample, eye: cells.Cells) -> Sample | None:
    """One row a person, with their left eye's scores and their right's; None if none has both."""
    people = _People(visits.person)
    sides = [pc.equal(eye, side).fill_null(False).to_numpy(False) for side in ("left", "right")]
    scores = {}
    for model, score in visits.scores.items():
        left, right = (people.average(np.where(side, score.values, np.nan)) for side in sides)
        paired = Score(np.where(np.isnan(right), np.nan, left), "two_eyes", other_eye=right)
        if paired.scored.any():
            scores[model] = paired
    bare = replace(visits, scores={}, covariates={}, subgroups={}).take(people.first)
    return replace(bare, scores=scores) if scores else None
