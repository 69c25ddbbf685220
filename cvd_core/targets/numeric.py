"""A number, such as age or blood pressure, and the gap between its prediction and the truth."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from cvd_core.targets.target import (
    FEWEST_PEOPLE,
    Ops,
    ScoreKind,
    Target,
    Tensor,
    coarsened,
    people_in,
)

if TYPE_CHECKING:
    import pandas as pd


class Numeric(Target):
    kind: str = "numeric"
    mean: float = 0.0
    scale: float = 1.0
    gap_trend: tuple[float, float] | None = None
    """The intercept and slope of prediction minus truth on the truth, in held-out people."""

    score_kind: ClassVar[ScoreKind] = "value"
    depends_on_outcome: ClassVar[bool] = False
    needs_held_out_rows: ClassVar[bool] = True

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.name,)

    def eligible(self, rows: pd.DataFrame) -> pd.Series:
        return rows[self.name].notna()

    def obstacle(self, rows: pd.DataFrame) -> str | None:
        values = rows[self.name]
        if rows.empty:
            return f"there is no value in the column '{self.name}'"
        if values.infer_objects().dtype.kind not in "biuf" or np.isinf(values.astype(float)).any():
            return f"the target '{self.name}' holds something other than finite numbers"
        if people_in(rows[values != values.mode()[0]]) < FEWEST_PEOPLE:
            return f"fewer than {FEWEST_PEOPLE} people differ from the rest in '{self.name}'"
        return None

    def counts(self, rows: pd.DataFrame) -> dict[str, int]:
        return {}

    def fitted_to(self, rows: pd.DataFrame, *, is_network: bool) -> Self:
        values = rows[self.name].to_numpy(float)
        mean, scale = coarsened(values.mean(), values.std())
        return self.model_copy(update={"mean": mean, "scale": scale})

    def after_training(self, held_out: pd.DataFrame, scores: np.ndarray) -> Self:
        truth = held_out[self.name].to_numpy(float)
        slope, intercept = np.polyfit(truth, scores - truth, 1)
        return self.model_copy(update={"gap_trend": (float(intercept), float(slope))})

    def labels(self, rows: pd.DataFrame) -> np.ndarray:
        return ((rows[[self.name]].to_numpy(float) - self.mean) / self.scale).astype(np.float32)

    def null_outputs(self, labels: np.ndarray) -> np.ndarray:
        return labels.mean(axis=0)

    def residuals(self, labels: np.ndarray) -> np.ndarray:
        return labels - labels.mean(axis=0)

    def loss(self, ops: Ops, outputs: Tensor, labels: Tensor) -> Tensor:
        return (outputs - labels)[:, 0] ** 2 / 2

    def score(self, ops: Ops, outputs: Tensor) -> Tensor:
        return self.mean + self.scale * outputs[..., 0]

    def derived(
        self, score: np.ndarray, low: np.ndarray, high: np.ndarray, values: dict[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        if self.gap_trend is None:
            return {}
        truth, (intercept, slope) = values[self.name], self.gap_trend
        return {"gap": score - truth - (intercept + slope * truth)}

    def meaning(self) -> str:
        return (
            f"The score is the predicted value of `{self.name}`. `gap` is prediction minus truth, "
            "less its linear trend on the truth in development people whom the network did not fit."
        )
