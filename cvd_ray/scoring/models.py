"""A model folder, opened for scoring."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from cvd_core.errors import CvdError, InputError
from cvd_core.outputs import model_folder
from cvd_core.outputs.model_folder import ModelIndex
from cvd_core.outputs.provenance import fingerprint
from cvd_ray.features.encoding import Encoded
from cvd_ray.features.store import Encoder
from cvd_ray.photographs.version import PREPROCESSING_VERSION
from cvd_ray.scoring.inputs import risk_factor_matrix
from cvd_ray.scoring.runtime import Head, Summary, summarise

_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Model:
    name: str
    head: Head
    encoder: Encoder | None

    @property
    def index(self) -> ModelIndex:
        return self.head.index

    @property
    def risk_factors(self) -> tuple[str, ...]:
        return self.index.architecture.risk_factors

    @property
    def identity(self) -> str:
        """Changes with any weight."""
        return fingerprint(self.index.files)


def open_model(name: str, folder: str, passes: int) -> Model:
    head = Head(folder, passes)
    if not head.index.architecture.backbone:
        return Model(name, head, None)
    if head.index.preprocessing_version != PREPROCESSING_VERSION:
        raise InputError(
            f"The model in {folder} was trained on crops of preprocessing version "
            f"{head.index.preprocessing_version}, and this release of cvd makes version "
            f"{PREPROCESSING_VERSION}. Retrain it, or use the release that trained it."
        )
    for export in ("backbone.xml", "backbone.bin"):
        model_folder.read_file(folder, head.index, export)  # which checks that it is undamaged
    return Model(name, head, Encoder.of(folder, head.index))


def apply_heads(
    models: Sequence[Model], rows: pa.Table, encoded: Encoded | None
) -> dict[str, Summary]:
    """Each model's figures for each row; NaN where the row lacks an input or has no features."""
    readers: dict[str | None, list[Model]] = {}
    for model in models:
        readers.setdefault(model.encoder.name if model.encoder else None, []).append(model)
    figures = {model.name: np.full((len(Summary._fields), len(rows)), np.nan) for model in models}
    for group in readers.values():
        factors = {model.name: risk_factor_matrix(rows, model.risk_factors) for model in group}
        for positions, features in _batches(group[0].encoder, encoded, len(rows)):
            for model in group:
                values = factors[model.name][positions]
                whole = ~np.isnan(values).any(axis=1)
                passes = model.head.passes(features[whole], values[whole])
                if not np.isfinite(passes).all():
                    raise CvdError(f"The model '{model.name}' gives scores that are not numbers.")
                figures[model.name][:, positions[whole]] = summarise(passes)
    return {name: Summary(*values) for name, values in figures.items()}


def _batches(
    encoder: Encoder | None, encoded: Encoded | None, count: int
) -> Iterable[tuple[np.ndarray, np.ndarray]]:
    if encoder and encoded:
        return encoded.batches(encoder)
    pieces = np.array_split(np.arange(count), 1 + count // _ROWS_AT_ONCE)
    return ((positions, np.empty((len(positions), 0))) for positions in pieces)
