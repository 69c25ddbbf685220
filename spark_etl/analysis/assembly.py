"""From a table of photographs to a `Sample`, in either unit of analysis."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.catalogue import RISK_FACTORS, THRESHOLD
from cvd_core.errors import InputError
from cvd_core.inputs import cells
from cvd_core.settings.analysis import AnalysisSettings
from spark_etl.analysis.sample import MISSING, Sample, Score

MOST_LEVELS = 50
MOST_CODES = 25
_ALWAYS_BY = ("sex", "age", "ethnicity")


def numbers(column: cells.Cells) -> np.ndarray:
    return column.cast(pa.float64()).to_numpy(zero_copy_only=False)


def _codes(column: cells.Cells) -> np.ndarray:
    return column.cast(pa.int8()).fill_null(MISSING).to_numpy(zero_copy_only=False)


def _is_quantity(rows: pa.Table, name: str) -> bool:
    """A few distinct whole numbers are taken for codes, such as a centre's, whatever their type."""
    column = rows[name]
    if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
        return False
    values = numbers(column.drop_null().unique())
    return name in RISK_FACTORS or len(values) > MOST_CODES or bool((values % 1).any())


def check_columns(rows: pa.Table, settings: AnalysisSettings, source: str) -> None:
    """Refuse a column that is to be read as categories and has too many."""
    named = [name for name in settings.subgroups if name not in _ALWAYS_BY]
    adjusters = [name for name in settings.adjust_for if name in rows.column_names]
    named += [name for name in adjusters if not _is_quantity(rows, name)]
    for name in named:
        if name in rows.column_names and len(rows[name].drop_null().unique()) > MOST_LEVELS:
            raise InputError(
                f"{source}, column '{name}': it has more than {MOST_LEVELS} distinct values, "
                "which is too many groups. Add a column that bands them, and name that."
            )


def _levels(rows: pa.Table, name: str) -> Iterator[tuple[str, np.ndarray]]:
    """Each value of a column, in order, with whether each row has it."""
    encoded = cells.as_text(rows[name], name).dictionary_encode()
    codes = encoded.indices.fill_null(MISSING).to_numpy()
    for level, code in sorted((level, i) for i, level in enumerate(encoded.dictionary.to_pylist())):
        yield f"{name}={level}", codes == code


def _age_bands(age: np.ndarray, starts: list[int]) -> Iterator[tuple[str, np.ndarray]]:
    yield f"age=<{starts[0]}", age < starts[0]
    for start, stop in pairwise(starts):
        yield f"age={start}-{stop - 1}", (age >= start) & (age < stop)
    yield f"age=>={starts[-1]}", age >= starts[-1]


def _subgroups(rows: pa.Table, settings: AnalysisSettings) -> Iterator[tuple[str, np.ndarray]]:
    for name in dict.fromkeys([*_ALWAYS_BY, *settings.subgroups]):
        if name == "age" and name in rows.column_names:
            yield from _age_bands(numbers(rows[name]), settings.age_bands)
        elif name in rows.column_names:
            yield from _levels(rows, name)


def _covariates(rows: pa.Table, settings: AnalysisSettings) -> Iterator[tuple[str, np.ndarray]]:
    for name in dict.fromkeys([*RISK_FACTORS, *settings.adjust_for]):
        if name not in rows.column_names or rows[name].null_count == len(rows):
            continue
        if name == "sex":
            yield "male", numbers(pc.equal(rows[name], "M"))
        elif _is_quantity(rows, name):
            yield name, numbers(rows[name])
        else:
            unknown = rows[name].is_null().to_numpy()
            for term, has_level in list(_levels(rows, name))[1:]:
                yield term, np.where(unknown, np.nan, has_level)


def person_numbers(person_id: cells.Cells) -> np.ndarray:
    """0, 1, ... for identifiers that are sorted."""
    return cells.as_array(person_id).dictionary_encode().indices.to_numpy()


def photograph_sample(
    cohort: str, split: str, rows: pa.Table, scores: dict[str, Score], settings: AnalysisSettings
) -> Sample:
    """Every row, from cohort columns that are sorted by `person_id`."""
    label, outcome = _codes(rows["label"]), _codes(rows["event"])
    # Someone who already has the disease is not at risk of it, whatever time a table gives them.
    time = np.where((label == 1) | (outcome == MISSING), np.nan, numbers(rows["time_years"]))
    return Sample(
        cohort,
        split,
        person_numbers(rows["person_id"]),
        label,
        time,
        np.where(np.isnan(time), np.int8(MISSING), outcome),
        scores,
        dict(_covariates(rows, settings)),
        {
            name: np.flatnonzero(members).astype(np.int32)
            for name, members in _subgroups(rows, settings)
            if members.any()
        },
    )


def one_row_a_person(visits: Sample) -> Sample:
    """Average the photographs of each person, in a sample that holds one visit of each."""
    person = visits.person
    first = np.unique(person, return_index=True)[1]
    for name, values in (
        ("label", visits.label),
        ("time_years", visits.time),
        ("event", visits.outcome),
    ):
        if not np.array_equal(values, values[first][person], equal_nan=True):
            raise InputError(
                f"Cohort '{visits.cohort}': a person's photographs of one visit differ in {name}. "
                'Give photo_date to tell visits apart, or set unit = "photograph" under [analysis].'
            )

    def count(rows: np.ndarray) -> np.ndarray:
        return np.bincount(person[rows], minlength=len(first))

    def average(values: np.ndarray) -> np.ndarray:
        known = ~np.isnan(values)
        with np.errstate(invalid="ignore"):
            return np.bincount(person[known], values[known], len(first)) / count(known)

    def combine(score: Score) -> Score:
        combined = replace(score, values=average(score.values))
        combined.corrected = None if score.corrected is None else average(score.corrected)
        combined.sd = None if score.sd is None else average(score.sd)
        if score.confident is not None:
            scored = count(~np.isnan(score.values))
            above = count(score.confident & (score.values >= THRESHOLD))
            below = count(score.confident & (score.values < THRESHOLD))
            combined.confident = (scored > 0) & (np.maximum(above, below) == scored)
        return combined

    # A person whose photographs differ in a column, such as quality, is in none of its subgroups.
    photographs = np.bincount(person)
    subgroups = {
        n: np.flatnonzero(count(rows) == photographs) for n, rows in visits.subgroups.items()
    }
    return replace(
        visits,
        person=person[first],
        label=visits.label[first],
        time=visits.time[first],
        outcome=visits.outcome[first],
        scores={model: combine(score) for model, score in visits.scores.items()},
        covariates={name: average(values) for name, values in visits.covariates.items()},
        subgroups={name: rows for name, rows in subgroups.items() if len(rows)},
    )
