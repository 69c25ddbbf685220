"""Who is analysed in one split of a cohort, and in what unit."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core import splits
from cvd_core.errors import InputError
from cvd_core.outputs.analysis_facts import UnitFacts
from cvd_core.results import CROSS_VALIDATION, NO_OUTCOME
from cvd_core.study import Study
from cvd_core.tables import OutcomeColumns
from spark_etl.analysis import assembly
from spark_etl.analysis.sample import Options, Sample, Score, number_people

EVALUATED = (splits.INTERNAL, splits.EXTERNAL, CROSS_VALIDATION)
_UNDATED = 2**31 - 1


def options_of(study: Study) -> Options:
    return Options.of(study.analysis, study.seed, study.horizon_years)


def in_split(rows: pa.Table, split: str) -> np.ndarray:
    return pc.equal(rows["split"], split).fill_null(False).to_numpy()


@dataclass(frozen=True)
class Split:
    """The photographs of one split, sorted by person and date, excluded ones included."""

    study: Study
    cohort: str
    name: str
    rows: pa.Table
    scores: dict[str, Score]

    @cached_property
    def _photographs(self) -> Sample:
        settings = self.study.analysis
        return assembly.photograph_sample(self.cohort, self.name, self.rows, self.scores, settings)

    def photographs(self, outcome: str) -> Sample:
        """Every photograph with one outcome's columns, or with none."""
        if outcome == NO_OUTCOME:
            excluded = pc.not_equal(self.rows["exclusion"], "").fill_null(False).to_numpy()
            return replace(self._photographs, excluded=excluded)
        named, is_primary = OutcomeColumns(outcome), outcome == self.study.primary_outcome
        names = {c: c if is_primary else getattr(named, c) for c in assembly.OUTCOME_COLUMNS}
        return self.labelled_by(outcome, names)

    def labelled_by(self, outcome: str, names: Mapping[str, str]) -> Sample:
        """Every photograph, given the names of the columns that hold an outcome."""
        columns = {c: self.rows[n] for c, n in names.items() if n in self.rows.column_names}
        return assembly.with_outcome(self._photographs, outcome, columns, options_of(self.study))

    def first_visits(self, photographs: Sample) -> np.ndarray:
        """The numbers of the rows of each person's first eligible visit."""
        index = np.flatnonzero(photographs.is_eligible)
        person = number_people(photographs.person[index])
        day = self.rows["photo_date"].cast(pa.int32()).fill_null(_UNDATED).to_numpy()[index]
        return index[day == day[np.unique(person, return_index=True)[1]][person]]

    def is_balanced(self, photographs: Sample) -> bool:
        is_asked = self.study.analysis.balance_internal and self.name == splits.INTERNAL
        return is_asked and bool(photographs.is_labelled.any())

    def analysed_rows(self, photographs: Sample, unit: str) -> np.ndarray:
        """The numbers of the rows that stand for the split. They are the same for every model."""
        by_person = unit == "person"
        index = (
            self.first_visits(photographs) if by_person else np.flatnonzero(photographs.is_eligible)
        )
        if not self.is_balanced(photographs):
            return index
        key = self.rows["person_id" if by_person else "image_id"].take(index).to_numpy()
        draw = splits.uniform(key, self.study.seed, "internal controls")
        case = photographs.label[index] == 1
        kept = np.unique(draw[~case])[: len(np.unique(draw[case]))]
        return index[case | np.isin(draw, kept)]


def choose_unit(study: Study, cohort: str, rows: pa.Table) -> UnitFacts:
    """The unit of a cohort whose `rows` are sorted. Refuses "person" if eyes differ in outcome."""
    unit = study.analysis.unit
    if unit == "photograph":
        return UnitFacts(unit=unit, reason="set")
    if unit == "person":
        rows = rows.filter(pc.invert(pa.array(in_split(rows, splits.DEVELOPMENT))))
    everyone = Split(study, cohort, "", rows, {})
    for outcome in study.outcomes:
        photographs = replace(everyone.photographs(outcome), covariates={}, subgroups={})
        column = assembly.differing_eyes(photographs.take(everyone.first_visits(photographs)))
        if column and unit:
            raise InputError(
                f"Cohort '{cohort}': a person's photographs of one visit differ in {column}. Give "
                'photo_date to tell visits apart, or remove unit = "person" from [analysis].'
            )
        if column:
            return UnitFacts(unit="photograph", reason="eyes_differ")
    return UnitFacts(unit="person", reason="set" if unit else "default")


def in_unit(photographs: Sample, unit: str) -> Sample:
    return assembly.one_row_a_person(photographs) if unit == "person" else photographs
