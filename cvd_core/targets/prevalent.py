"""Prevalent disease: whether the outcome had been diagnosed by the index date."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

import numpy as np

from cvd_core.prior_correction import prior_corrected
from cvd_core.targets.target import FEWEST_PEOPLE, Ops, ScoreKind, Target, Tensor, people_in

if TYPE_CHECKING:
    import pandas as pd

THRESHOLD = 0.5
"""A probability at or above this predicts prevalent disease."""
_CLASSES = {"cases": 1, "controls": 0}


class Prevalent(Target):
    kind: str = "prevalent"
    name: str = "prevalent"
    control_fraction: float = 1.0
    """The share of controls kept. Adding its logarithm to a logit restores the prevalence."""

    score_kind: ClassVar[ScoreKind] = "probability"
    undersamples: ClassVar[bool] = True

    @property
    def learns_from(self) -> tuple[str, ...]:
        return ("label",)

    def eligible(self, rows: pd.DataFrame) -> pd.Series:
        return rows["label"].notna()

    def obstacle(self, rows: pd.DataFrame) -> str | None:
        if rows.empty:
            return "there is no value in the column 'label'"
        people = {name: people_in(rows[rows["label"] == is_]) for name, is_ in _CLASSES.items()}
        scarce = [
            f"fewer than {FEWEST_PEOPLE} {name}" if count else f"no {name}"
            for name, count in people.items()
            if count < FEWEST_PEOPLE
        ]
        return f"there are {' and '.join(scarce)}" if scarce else None

    def counts(self, rows: pd.DataFrame) -> dict[str, int]:
        return {name: int((rows["label"] == label).sum()) for name, label in _CLASSES.items()}

    def labels(self, rows: pd.DataFrame) -> np.ndarray:
        return rows[["label"]].to_numpy(np.float32)

    def null_outputs(self, labels: np.ndarray) -> np.ndarray:
        share = labels.mean(axis=0)
        return np.log(share / (1 - share))

    def residuals(self, labels: np.ndarray) -> np.ndarray:
        return labels - labels.mean(axis=0)

    def loss(self, ops: Ops, outputs: Tensor, labels: Tensor) -> Tensor:
        return (ops.softplus(outputs) - labels * outputs)[:, 0]

    def score(self, ops: Ops, outputs: Tensor) -> Tensor:
        return ops.sigmoid(outputs[..., 0])

    def derived(
        self, score: np.ndarray, low: np.ndarray, high: np.ndarray, values: dict[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        return {
            "confident": np.where(np.isnan(low), np.nan, (low > THRESHOLD) | (high < THRESHOLD)),
            "corrected_score": prior_corrected(score, self.control_fraction),
        }

    def meaning(self) -> str:
        return (
            "The score is the probability of prevalent disease, as the development cohort labelled "
            f"it, and not a risk of incident disease. Training kept {self.control_fraction:.1%} of "
            f"the controls; add ln({self.control_fraction:.4g}) to a score's logit to restore the "
            "cohort's prevalence."
        )
