"""What Ray runs for each batch of photographs to explain."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from cvd_core import storage
from cvd_core.catalogue import THRESHOLD
from cvd_core.errors import StorageError
from cvd_core.outputs.explanations import EXPLANATIONS, PHOTOGRAPH, shapley_column
from cvd_ray.environment import load_tensorflow
from cvd_ray.explain import overlay
from cvd_ray.explain.shapley import Inputs, attribute
from cvd_ray.features.reading import patiently
from cvd_ray.photographs.failures import PhotographError
from cvd_ray.photographs.preparation import Photograph, inspect
from cvd_ray.scoring.inputs import risk_factor_matrix
from cvd_ray.scoring.runtime import Head, summarise

if TYPE_CHECKING:
    from cvd_ray.explain.grad_cam import GradCam

Row = dict[str, Any]


@dataclass(frozen=True)
class Subject:
    """One model in one cohort."""

    folder: str
    passes: int
    background: Sequence[Inputs]


def explain_batch(batch: pa.Table, subjects: Sequence[Subject]) -> pa.Table:
    """Rows of the explanations table, from cohort rows with their `subject` and `features`."""
    explainer = _Explainer(subjects[batch["subject"][0].as_py()])
    names = explainer.architecture.risk_factors
    factors = risk_factor_matrix(batch, names)
    rows = []
    for row, values in zip(batch.to_pylist(), factors, strict=True):
        features = np.array(row["features"], np.float32) if row["features"] else None
        rows.append(row | explainer.explain(row, Inputs(features, values if names else None)))
    return pa.Table.from_pylist(rows, EXPLANATIONS)


class _Explainer:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._head = Head(subject.folder, subject.passes)
        self.architecture = self._head.index.architecture

    def explain(self, row: Row, inputs: Inputs) -> Row:
        found = attribute(self._head.passes, inputs, self._subject.background)
        summary = summarise(found.passes[None])
        sampled = len(found.passes) > 1
        players = [PHOTOGRAPH] * (inputs.features is not None) + [*self.architecture.risk_factors]
        result = {
            **{name: None if np.isnan(v[0]) else v[0] for name, v in summary._asdict().items()},
            "confident": bool(summary.confident[0]) if sampled else None,
            "passes": found.passes,
            "base_value": found.base_value,
            **dict(zip(map(shapley_column, players), found.values, strict=True)),
        }
        if row["shown_as"] and self.architecture.image_size:
            photograph = _read(row["image_uri"])
            crop = photograph.crop(self.architecture.image_size)
            heat = self._grad_cam.heat(crop, inputs.risk_factors, result["score"] >= THRESHOLD)
            shown = photograph.crop(overlay.SIZE)
            result["grad_cam"] = heat.tolist()
            result["crop_jpeg"] = overlay.jpeg(shown)
            result["overlay_jpeg"] = overlay.jpeg(overlay.overlay(shown, heat))
        return result

    @cached_property
    def _grad_cam(self) -> "GradCam":
        # Only gradients need TensorFlow, so most batches never import it.
        load_tensorflow()
        from cvd_ray.explain.grad_cam import GradCam

        return GradCam(self._subject.folder, self._subject.passes)


def _read(location: str) -> Photograph:
    try:
        return inspect(patiently(lambda: storage.read_bytes(location)))
    except (FileNotFoundError, PhotographError):
        raise StorageError(
            "A photograph that was scored can no longer be read by a Ray worker. Run `cvd run`."
        ) from None
