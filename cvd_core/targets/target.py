"""The interface between a target and the code that trains, scores and explains."""

from __future__ import annotations

from abc import abstractmethod
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

if TYPE_CHECKING:
    import pandas as pd

ScoreKind = Literal["probability", "risk", "value"]
"""A probability of prevalent disease, a risk by a horizon, or a predicted number."""

Tensor = Any
Ops = Any
"""`keras.ops` where gradients are needed, and `NUMPY_OPS` elsewhere."""

NUMPY_OPS = SimpleNamespace(
    cumsum=np.cumsum,
    exp=np.exp,
    expm1=np.expm1,
    clip=np.clip,
    relu=lambda x: np.maximum(x, np.float32(0), out=x),
    sigmoid=lambda x: np.exp(-np.logaddexp(0, -x)),
    softplus=lambda x: np.logaddexp(0, x),
    sum=np.sum,
)

FEWEST_PEOPLE = 5
"""Nothing that a model stores may describe fewer, since its folder may leave the building."""


def people_in(rows: pd.DataFrame) -> int:
    return int(rows["person_id"].nunique())


def coarsened(mean: float, sd: float) -> tuple[float, float]:
    """A mean and a scale with too few digits to give back the sum and count behind them."""
    scale = float(f"{sd:.2g}") if sd > 0 else 1.0
    return float(f"{round(10 * mean / scale) * scale / 10:.12g}"), scale


class Target(BaseModel):
    """A target, with the constants that it took from the training rows.

    Its methods read rows in which `label`, `time_years` and `event` are the model's outcome's.
    """

    model_config = ConfigDict(frozen=True)

    name: str
    """As the study file gives it."""
    kind: str
    """Each subclass has its own. It is also the name, unless that is a column's."""

    score_kind: ClassVar[ScoreKind]
    depends_on_outcome: ClassVar[bool] = True
    undersamples: ClassVar[bool] = False
    needs_held_out_rows: ClassVar[bool] = False
    """Whether `after_training` needs people whom the network did not fit."""

    @property
    def question(self) -> str:
        """What is predicted, in words. A model is not reused once this changes."""
        return self.name

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that `derived` reads."""
        return ()

    @property
    def learns_from(self) -> tuple[str, ...]:
        """The columns that `labels` reads."""
        return self.columns

    @property
    def output_count(self) -> int:
        return 1

    @abstractmethod
    def eligible(self, rows: pd.DataFrame) -> pd.Series:
        """Which rows have something to teach."""

    @abstractmethod
    def obstacle(self, rows: pd.DataFrame) -> str | None:
        """What these eligible rows lack for a model to be fitted, if anything."""

    @abstractmethod
    def counts(self, rows: pd.DataFrame) -> dict[str, int]:
        """The exact counts that describe these rows."""

    def fitted_to(self, rows: pd.DataFrame, *, is_network: bool) -> Self:
        """The target with the constants that it takes from the training rows."""
        return self

    def after_training(self, held_out: pd.DataFrame, scores: np.ndarray) -> Self:
        """The target with the constants that it takes from the scores of held-out people."""
        return self

    @abstractmethod
    def labels(self, rows: pd.DataFrame) -> np.ndarray:
        """What `loss` compares outputs with: float32 [rows, any width]."""

    @abstractmethod
    def null_outputs(self, labels: np.ndarray) -> np.ndarray:
        """The best outputs that are the same for every row."""

    @abstractmethod
    def residuals(self, labels: np.ndarray) -> np.ndarray:
        """What the null outputs leave unexplained: [rows, k], where k divides `output_count`."""

    @abstractmethod
    def loss(self, ops: Ops, outputs: Tensor, labels: Tensor) -> Tensor:
        """Each row's loss, from outputs [rows, output_count]."""

    @abstractmethod
    def score(self, ops: Ops, outputs: Tensor) -> Tensor:
        """Scores [...] from outputs [..., output_count]."""

    def derived(
        self, score: np.ndarray, low: np.ndarray, high: np.ndarray, values: dict[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        """The further columns of the scores table that apply. `values` holds `columns`."""
        return {}

    @abstractmethod
    def meaning(self) -> str:
        """How to read the score, for the model card."""
