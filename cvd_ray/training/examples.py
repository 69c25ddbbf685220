"""What the driver hands to the workers: the rows to learn from, without identifiers."""

from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np

from cvd_core.outputs.model_folder import Architecture, Exposure
from cvd_core.settings.training import TrainingSettings


@dataclass(frozen=True)
class Examples:
    """Arrays with one entry a row. A model has only those that it needs."""

    labels: np.ndarray | None = None
    risk_factors: np.ndarray | None = None
    crops: np.ndarray | None = None
    """The location of each row's stored crop."""
    feature_rows: np.ndarray | None = None
    """Each row's place in the matrix of frozen features."""

    def _arrays(self) -> dict[str, np.ndarray]:
        arrays = {column.name: getattr(self, column.name) for column in fields(self)}
        return {name: array for name, array in arrays.items() if array is not None}

    def __len__(self) -> int:
        return len(next(iter(self._arrays().values()), ()))

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(**{name: array[rows] for name, array in self._arrays().items()})


@dataclass(frozen=True)
class ModelJob:
    name: str
    folder: str
    fingerprint: str
    architecture: Architecture
    training: Examples
    validation: Examples
    trained_on: tuple[Exposure, ...]
    facts: dict[str, Any]
    """Further fields of the model's index."""


@dataclass(frozen=True)
class Run:
    """All the work of one trainer."""

    settings: TrainingSettings
    seed: int
    start: str | None = None
    """The location of the backbone's first weights; None for random ones."""
    pretraining: Examples | None = None
    """If given, the autoencoder learns from these and its encoder becomes `start`."""
    models: list[ModelJob] = field(default_factory=list)
    features: str | None = None
    """With a frozen backbone, the location of the feature matrix."""
    backbone_export: dict[str, str] = field(default_factory=dict)
    """With a frozen backbone, the location of each file of its export."""

    @property
    def trains_a_backbone(self) -> bool:
        tuned = any(job.training.crops is not None for job in self.models)
        return tuned or (self.pretraining is not None and not self.models)
