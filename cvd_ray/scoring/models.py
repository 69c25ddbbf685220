"""A model folder, opened for scoring."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow.compute as pc

from cvd_core.errors import CvdError, InputError
from cvd_core.outputs import model_folder
from cvd_core.outputs.model_index import ModelIndex
from cvd_core.provenance import fingerprint
from cvd_ray.features.encoders import EXPORT, Encoder
from cvd_ray.networks.predictor import Predictor
from cvd_ray.photographs.version import PREPROCESSING_VERSION
from cvd_ray.scoring.rows import Partition, Scored


class NotNumbers(CvdError):
    """A model gave infinite or undefined scores."""


@dataclass(frozen=True)
class Model:
    name: str
    folder: str
    predictor: Predictor
    encoder: Encoder | None

    @property
    def index(self) -> ModelIndex:
        return self.predictor.index

    @property
    def columns(self) -> tuple[str, ...]:
        return self.predictor.columns

    @property
    def identity(self) -> str:
        """Changes with any weight."""
        return fingerprint(self.index.files)

    @property
    def core_seconds_a_row(self) -> float:
        return 1e-5 + 3e-7 * self.predictor.pass_count

    def run_as(self, precision: str, runtime: str) -> Self:
        return replace(self, encoder=self.encoder and self.encoder.run_as(precision, runtime))

    def score(self, partition: Partition) -> Scored:
        inputs = self.predictor.encode(partition.rows)
        usable, grading, features = inputs.complete, None, None
        if self.encoder:
            grading, features = partition.photographs(self.encoder)
            graded = pc.equal(grading["status"], "ok").to_numpy()
            features, usable = features[usable[graded]], usable & graded
        passes = np.full((len(usable), self.predictor.pass_count), np.nan, np.float32)
        if usable.any():
            passes[usable] = self.predictor.passes(features, inputs.matrix[usable])
        if not np.isfinite(passes[usable]).all():
            raise NotNumbers(f"The model '{self.name}' gives scores that are not numbers.")
        summary = self.predictor.summarise(passes, partition.rows)
        return Scored(summary, inputs.reasons(), grading, inputs.imputed)


def open_model(name: str, folder: str, passes: int) -> Model:
    predictor = Predictor(folder, passes)
    index = predictor.index
    if not index.uses_photograph:
        return Model(name, folder, predictor, None)
    if index.preprocessing_version != PREPROCESSING_VERSION:
        raise InputError(
            f"The model in {folder} was trained on crops of preprocessing version "
            f"{index.preprocessing_version}, and this release of cvd makes version "
            f"{PREPROCESSING_VERSION}. Retrain it, or use the release that trained it."
        )
    for export in EXPORT:
        model_folder.read_file(folder, index, export)  # which checks that it is undamaged
    return Model(name, folder, predictor, Encoder.of(folder, index))
