"""Keeps everyone whom a model may have learnt from out of its evaluation."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import permutations

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.catalogue import MODELS
from cvd_core.outputs import freshness, model_folder
from cvd_core.outputs.model_folder import CohortSplit, ModelIndex
from cvd_core.splits import EXTERNAL, INTERNAL
from cvd_core.study import Study
from spark_etl.analysis.assembly import numbers

# Ages may be given in whole years.
_SAME_BIRTH_YEARS = 1.1
_CLERICAL_ERRORS = 0.1


@dataclass(frozen=True)
class Leaks:
    """For each photograph of a cohort. `copies` is a part of `seen`."""

    seen: np.ndarray
    copies: np.ndarray


@dataclass(frozen=True)
class StudyModels:
    """The trained models behind a study's scores."""

    indexes: dict[str, ModelIndex]
    brought: frozenset[str]
    divisions: dict[str, CohortSplit]

    @classmethod
    def of(cls, study: Study) -> "StudyModels":
        folders = freshness.model_folders(study)
        return cls(
            {name: model_folder.read_index(folder) for name, folder in folders.items()},
            frozenset(name for name, folder in folders.items() if folder in study.trained_models),
            {name: model_folder.describe_cohort(study, name) for name in study.cohorts},
        )

    def members(self, model: str) -> tuple[str, ...]:
        """Itself, or the members of an ensemble; an equation has none."""
        return (model,) if model in self.indexes else MODELS[model].members

    def closed_splits(self, model: str, cohort: str) -> list[str]:
        division = self.divisions[cohort]
        return [
            split
            for split in division.people
            if not all(
                model_folder.may_evaluate(
                    self.indexes[m], division, split, brought=m in self.brought
                )
                for m in self.members(model)
            )
        ]

    def unchecked_overlap(self) -> dict[str, list[str]]:
        """For each brought model, the evaluated cohorts that may hide people it learnt from."""
        unchecked = {
            model: [cohort for cohort in self.divisions if self._is_unchecked(model, cohort)]
            for model in sorted(self.brought)
        }
        return {model: cohorts for model, cohorts in unchecked.items() if cohorts}

    def _is_unchecked(self, model: str, cohort: str) -> bool:
        """A training cohort is known if it is this one, or is here whole to compare with."""
        index, division = self.indexes[model], self.divisions[cohort]
        evaluated = {INTERNAL, EXTERNAL} & division.people.keys()
        if evaluated <= set(self.closed_splits(model, cohort)):
            return False
        recognised = model_folder.exposures_to(index, division, brought=True)
        here = {each.everyone for each in self.divisions.values()}
        known = [seen in recognised or seen.cohort.everyone in here for seen in index.trained_on]
        return not (known and all(known))


def _among(column: pa.ChunkedArray, values: pa.ChunkedArray) -> np.ndarray:
    return pc.is_in(column, values.drop_null().unique()).to_numpy()


def _traits(rows: pa.Table) -> pd.DataFrame:
    born = numbers(rows["photo_date"].cast(pa.int32())) / 365.25 - numbers(rows["age"])
    traits = pd.DataFrame({"male": numbers(pc.equal(rows["sex"], "M")), "born": born})
    return traits.groupby(rows["person_id"].to_numpy()).first()


def sharing_identifiers(cohorts: Mapping[str, pa.Table]) -> set[tuple[str, str]]:
    """The pairs of cohorts, both ways round, in which one `person_id` means one person.

    Two sources may both count from 1. Then about half of the common identifiers differ in sex, and
    most in date of birth. Without either to go by, identifiers belong to their own cohort.
    """
    traits = {name: _traits(rows) for name, rows in cohorts.items()}
    pairs = set()
    for first, second in permutations(cohorts, 2):
        gap = (traits[first] - traits[second]).abs().dropna(how="all")
        differ = (gap["male"] > 0) | (gap["born"] > _SAME_BIRTH_YEARS)
        if len(gap) and differ.mean() <= _CLERICAL_ERRORS:
            pairs.add((first, second))
    return pairs


def find_leaks(
    cohorts: Mapping[str, pa.Table],
    closed: Mapping[str, list[str]],
    sharing: Collection[tuple[str, str]] = (),
) -> dict[str, Leaks]:
    """From each cohort's `person_id`, `split` and `content_hash`, and a model's closed splits.

    A copy of a training photograph shows that its owner is in the training data under another
    identifier, so all of that person's photographs go with it.
    """
    in_closed = {
        name: _among(rows["split"], pa.chunked_array([closed[name]], pa.string()))
        for name, rows in cohorts.items()
    }

    def learnt(column: str, names: Iterable[str]) -> pa.ChunkedArray:
        parts = [cohorts[name][column].filter(in_closed[name]).combine_chunks() for name in names]
        return pa.chunked_array(parts)

    leaks = {}
    for name, rows in cohorts.items():
        person = rows["person_id"]
        copies = _among(rows["content_hash"], learnt("content_hash", cohorts)) & ~in_closed[name]
        alike = [other for other in cohorts if other == name or (name, other) in sharing]
        seen = _among(person, person.filter(copies)) | _among(person, learnt("person_id", alike))
        leaks[name] = Leaks(seen, copies)
    return leaks
