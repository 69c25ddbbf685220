"""Keeps everyone whom a model may have learnt from out of its evaluation."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.outputs import training_provenance
from cvd_core.outputs.model_index import ModelIndex
from cvd_core.outputs.training_provenance import CohortSplit
from cvd_core.splits import DEVELOPMENT, EXTERNAL, INTERNAL
from spark_etl.analysis.shared_people import check_shared_ids
from spark_etl.analysis.study.joining import ScoredCohort
from spark_etl.analysis.study.models import StudyModels

Pairs = Collection[tuple[str, str]]
"""The pairs of cohorts in which one `person_id` means one person."""


@dataclass(frozen=True)
class Leaks:
    """For each photograph of a cohort. `copies` is a part of `seen`."""

    seen: np.ndarray
    copies: np.ndarray


@dataclass(frozen=True)
class Overlap:
    """Where the people whom the models learnt from are among the study's cohorts."""

    models: StudyModels
    cohorts: Mapping[str, ScoredCohort]

    @cached_property
    def sharing(self) -> Pairs:
        study = self.models.study
        brought = [model for model in self.models.facts if model in study.brought_models]
        learnt_from = [c for c in self.cohorts if any(self.closed_splits(m, c) for m in brought)]
        rows = {name: cohort.rows for name, cohort in self.cohorts.items()}
        return check_shared_ids(study, rows, learnt_from)

    @cached_property
    def _divisions(self) -> dict[str, CohortSplit]:
        return {n: training_provenance.describe_cohort(self.models.study, n) for n in self.cohorts}

    @cached_property
    def leaks(self) -> dict[str, dict[str, Leaks]]:
        """By model and cohort. Most models have the same closed splits, which are traced once."""
        learnt = {
            model: (
                tuple(self.closed_splits(model, cohort) for cohort in self.cohorts),
                self._heeded_filters(model),
            )
            for model in self.models.facts
        }
        traced = {each: self._trace(*each) for each in set(learnt.values())}
        return {model: traced[each] for model, each in learnt.items()}

    def _trace(self, closed: tuple[tuple[str, ...], ...], heeded_filters: bool) -> dict[str, Leaks]:
        learnt = {}
        for (name, cohort), splits in zip(self.cohorts.items(), closed, strict=True):
            learnt[name] = _among(cohort.rows["split"], pa.chunked_array([splits], pa.string()))
            if heeded_filters:
                filtered = pc.starts_with(cohort.rows["exclusion"], "filter_").fill_null(False)
                learnt[name] &= ~filtered.to_numpy()
        return find_leaks(self.cohorts, learnt, self.sharing)

    def _heeded_filters(self, model: str) -> bool:
        """Whether the model cannot have learnt from the rows that today's filters exclude.

        Since format version 2, a study's own model is refused once the filters have changed.
        """
        brought = self.models.study.brought_models
        members = self.models.members(model)
        return all(m not in brought and self.models.indexes[m].format_version > 1 for m in members)

    def closed_splits(self, model: str, cohort: str) -> tuple[str, ...]:
        """The splits of a cohort that the model may have learnt from."""
        if self.models.facts[model].recalibrates:
            return (DEVELOPMENT,)
        members = self.models.members(model)
        if not members:
            return ()
        division, brought = self._divisions[cohort], self.models.study.brought_models
        return tuple(
            split
            for split in division.people
            if not all(
                training_provenance.may_evaluate(
                    self._as_seen_by(member, division), division, split, brought=member in brought
                )
                for member in members
            )
        )

    def _as_seen_by(self, model: str, division: CohortSplit) -> ModelIndex:
        """The index, less what an external cohort need not be recognised as.

        One with just the identifiers of a development cohort is not thereby what was trained on.
        That cohort is here, and its identifiers show exactly who was.
        """
        index = self.models.indexes[model]
        if EXTERNAL not in division.people:
            return index
        here = {each.everyone for each in self._divisions.values() if EXTERNAL not in each.people}
        elsewhere = [
            seen
            for seen in index.trained_on
            if seen.cohort.everyone not in here or seen.cohort.cohort == division.cohort
        ]
        return index.model_copy(update={"trained_on": tuple(elsewhere)})

    def unchecked(self, model: str) -> tuple[str, ...]:
        """The evaluated cohorts that may hide people whom a model learnt from."""
        members = self.models.members(model)
        return tuple(c for c in self.cohorts if any(self._is_unchecked(m, c) for m in members))

    def _is_unchecked(self, model: str, cohort: str) -> bool:
        """A training cohort is known if it is this one, or is here whole to compare with."""
        index, division = self.models.indexes[model], self._divisions[cohort]
        evaluated = {INTERNAL, EXTERNAL} & division.people.keys()
        if evaluated <= set(self.closed_splits(model, cohort)):
            return False
        brought = model in self.models.study.brought_models
        learnt = list(index.trained_on)
        if not brought:
            # The rest is a pretraining manifest, which is no cohort of the study.
            learnt = [seen for seen in learnt if seen.cohort.cohort in self.cohorts] or learnt
        recognised = training_provenance.learnt_from(index, division, brought=brought)
        here = {each.everyone for each in self._divisions.values()}
        is_development = not brought and EXTERNAL not in division.people
        known = [seen in recognised or seen.cohort.everyone in here for seen in learnt]
        return not (is_development or (known and all(known)))


def _among(column: pa.ChunkedArray, values: pa.ChunkedArray) -> np.ndarray:
    return pc.is_in(column, values.drop_null().unique()).to_numpy()


def _alike(name: str, cohorts: Iterable[str], sharing: Pairs) -> list[str]:
    """The cohorts in which an identifier means the same person as in this one."""
    return [o for o in cohorts if o == name or (name, o) in sharing or (o, name) in sharing]


def find_leaks(
    cohorts: Mapping[str, ScoredCohort], in_closed: Mapping[str, np.ndarray], sharing: Pairs
) -> dict[str, Leaks]:
    """Each cohort's leaks, given which of its rows a model may have learnt from.

    A copy of a training photograph shows that its owner is in the training data under another
    identifier, so all of that person's photographs go with it.
    """

    def learnt(columns: Mapping[str, pa.ChunkedArray]) -> pa.ChunkedArray:
        return pa.chunked_array(
            [c.filter(in_closed[n]).combine_chunks() for n, c in columns.items()]
        )

    hashes = learnt({name: cohort.content_hash for name, cohort in cohorts.items()})
    leaks = {}
    for name, cohort in cohorts.items():
        person = cohort.rows["person_id"]
        people = learnt({o: cohorts[o].rows["person_id"] for o in _alike(name, cohorts, sharing)})
        is_known = _among(person, people)
        copies = _among(cohort.content_hash, hashes) & ~in_closed[name]
        leaks[name] = Leaks(is_known | _among(person, person.filter(copies)), copies)
    return leaks


def across_folds(
    model: str, name: str, cohorts: Mapping[str, ScoredCohort], sharing: Pairs
) -> Leaks:
    """The people of a cross-validated cohort who, or whose photographs, are in two folds."""

    def in_two_folds(keys: Mapping[str, pa.ChunkedArray]) -> np.ndarray:
        parts = [
            pd.DataFrame({"key": column.to_pandas(), "fold": cohorts[other].folds[model]})
            for other, column in keys.items()
        ]
        distinct = pd.concat(parts).dropna().drop_duplicates()["key"]
        return _among(keys[name], pa.chunked_array([distinct[distinct.duplicated()]], pa.string()))

    person = cohorts[name].rows["person_id"]
    copies = in_two_folds({other: cohort.content_hash for other, cohort in cohorts.items()})
    twice = in_two_folds({o: cohorts[o].rows["person_id"] for o in _alike(name, cohorts, sharing)})
    return Leaks(twice | _among(person, person.filter(copies)), copies)
