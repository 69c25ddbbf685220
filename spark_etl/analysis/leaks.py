"""Keeps everyone whom a model may have learnt from out of its evaluation."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core import freshness, model_folder
from cvd_core.catalogue import MODELS
from cvd_core.model_folder import CohortSplit, ModelIndex
from cvd_core.study import Study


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


def _among(column: pa.ChunkedArray, values: pa.ChunkedArray) -> np.ndarray:
    return pc.is_in(column, values.drop_null().unique()).to_numpy()


def find_leaks(
    cohorts: Mapping[str, pa.Table], closed: Mapping[str, list[str]]
) -> dict[str, Leaks]:
    """From each cohort's `person_id`, `split` and `content_hash`, and the splits closed to a model.

    A copy of a training photograph shows that its owner is in the training data under another
    identifier, so all of that person's photographs go with it.
    """
    in_closed = {
        name: _among(rows["split"], pa.chunked_array([closed[name]], pa.string()))
        for name, rows in cohorts.items()
    }
    learnt = pa.chunked_array(
        [
            rows["content_hash"].filter(in_closed[name]).combine_chunks()
            for name, rows in cohorts.items()
        ]
    )
    leaks = {}
    for name, rows in cohorts.items():
        copies = _among(rows["content_hash"], learnt) & ~in_closed[name]
        owners = rows["person_id"].filter(copies | in_closed[name])
        leaks[name] = Leaks(_among(rows["person_id"], owners), copies)
    return leaks
