"""What Ray Data runs for each partition of photographs to explain."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from cvd_core.covariates import matching_column, numbers_in
from cvd_core.errors import StorageError
from cvd_core.outputs.explanations import is_high, shapley_column
from cvd_ray.explain import overlay
from cvd_ray.explain.saliency import saliency
from cvd_ray.explain.shapley import Game
from cvd_ray.features.reading import SHARE_IT
from cvd_ray.features.store import read_crop
from cvd_ray.scoring.models import Model

Row = dict[str, Any]

_CORE_SECONDS_A_MAP = 1.0


@dataclass(frozen=True)
class Subject:
    """One model in one cohort, and the rows of it to explain."""

    model: Model
    described: pa.Table
    """The columns of the explanations table that come from the cohort."""
    inputs: pa.Table
    """The cohort's columns that the model reads."""
    numbers: np.ndarray
    """[rows, columns]: the backbone's features, and then the encoded covariates."""
    background: np.ndarray
    crops: dict[int, tuple[str, str]]
    """For each row that is shown, the stored crop that the model sees and the one for the page."""
    seed: int

    @property
    def game(self) -> Game:
        features = [self.model.encoder.width] if self.model.encoder else []
        return Game([*features, *(c.width for c in self.model.index.covariates)], self.seed)

    @property
    def core_seconds(self) -> float:
        evaluations = len(self.numbers) * len(self.game) * len(self.background)
        return evaluations * self.model.core_seconds_a_row + len(self.crops) * _CORE_SECONDS_A_MAP

    def parts(self, numbers: np.ndarray) -> list[np.ndarray]:
        """Return the features and the covariates' matrix."""
        return np.split(numbers, [self.model.encoder.width if self.model.encoder else 0], axis=-1)

    def passes(self, numbers: np.ndarray) -> np.ndarray:
        return self.model.predictor.passes(*self.parts(numbers))


def explain_partition(
    partition: pa.Table, subjects: Sequence[Subject], schema: pa.Schema
) -> pa.Table:
    """Return rows of the explanations table, for the numbers of one `subject` and its `row`s."""
    subject = subjects[partition["subject"][0].as_py()]
    game = subject.game
    rows = [_explain(subject, game, number) for number in partition["row"].to_pylist()]
    return pa.Table.from_pylist(rows, schema)


def _explain(subject: Subject, game: Game, number: int) -> Row:
    model, inputs = subject.model, subject.inputs.slice(number, 1)
    found = game.attribute(subject.passes, subject.numbers[number], subject.background)
    summary = model.predictor.summarise(found.passes[None], inputs).columns()
    row = {
        **subject.described.slice(number, 1).to_pylist()[0],
        **{name: values[0].as_py() for name, values in summary.items()},
        **dict(zip(map(shapley_column, model.index.inputs), found.values, strict=True)),
        "inputs": _describe_inputs(model, inputs),
        "passes": found.passes,
        "base_value": found.base_value,
    }
    for truth in model.index.target.columns:
        row["true_value"] = pa.array(numbers_in(inputs, truth), from_pandas=True)[0].as_py()
    if number in subject.crops:
        raising = is_high(row["score"], found.base_value, model.index.score_kind)
        row |= _pictures(subject, number, raising)
    return row


def _describe_inputs(model: Model, inputs: pa.Table) -> list[Row]:
    described = []
    for covariate in model.index.covariates:
        given = inputs[matching_column(covariate.name, inputs.column_names)][0].as_py()
        imputed = bool(pd.isna(given))
        value: Any = covariate.fill if imputed else given
        kind = {"text": _as_text(value)} if covariate.categories else {"number": float(value)}
        described.append({"name": covariate.name, "imputed": imputed} | kind)
    return described


def _as_text(category: object) -> str:
    return f"{category:.15g}" if isinstance(category, float) else str(category)


def _pictures(subject: Subject, number: int, raising: bool) -> Row:
    try:
        seen, shown = map(read_crop, subject.crops[number])
    except FileNotFoundError:
        raise StorageError(f"A Ray worker cannot see the output folder. {SHARE_IT}") from None
    heat = saliency(subject.model, seen, *subject.parts(subject.numbers[number]), raising=raising)
    return {
        "grad_cam": heat.tolist(),
        "crop_jpeg": overlay.jpeg(shown),
        "overlay_jpeg": overlay.jpeg(overlay.overlay(shown, heat)),
    }
