"""The means and covariances of a model's inputs, and the standardisation that they give."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cvd_core.targets.target import coarsened
from cvd_ray.networks.head import COVARIATES, FEATURES, Weights
from cvd_ray.training.examples import Examples

_ROWS_AT_ONCE = 4096
# A channel that is almost always silent would otherwise have its rounding errors magnified.
_VARIANCE_FLOOR = 0.01


@dataclass(frozen=True)
class Moments:
    """Of the training rows' features, covariates and residuals, laid end to end in that order."""

    count: int
    mean: np.ndarray
    covariance: np.ndarray
    features: slice
    covariates: slice
    residuals: slice
    covariate_scaling: np.ndarray
    """What the head subtracts from each covariate column, and divides it by: [2, columns]."""

    @cached_property
    def scale(self) -> np.ndarray:
        """What the head divides each column by; 1 for a residual.

        At unit length, a thousand features move a head no faster than a few covariates do.
        """
        variance = np.diag(self.covariance)[self.features]
        floor = _VARIANCE_FLOOR * (variance.sum() / max(len(variance), 1) or 1)
        scale = np.ones(len(self.mean))
        scale[self.features] = np.sqrt((variance + floor) * len(variance))
        scale[self.covariates] = self.covariate_scaling[1]
        return scale

    @cached_property
    def standardised(self) -> np.ndarray:
        """The covariance after standardisation."""
        return self.covariance / np.outer(self.scale, self.scale)

    def standardisation(self) -> Weights:
        """The head's weights that standardise its inputs."""
        pairs: dict[str, Iterable[np.ndarray]] = {
            FEATURES: (self.mean[self.features], self.scale[self.features]),
            COVARIATES: self.covariate_scaling,
        }
        return {
            f"head/{name}/{part}": values.astype(np.float32)
            for name, pair in pairs.items()
            for part, values in zip(("mean", "scale"), pair, strict=True)
            if len(values)
        }


def moments_of(examples: Examples, features: np.ndarray | None, residuals: np.ndarray) -> Moments:
    """One pass over the rows, which never holds more than a few thousand's features."""
    count = len(examples)
    covariates = np.empty((count, 0)) if examples.covariates is None else examples.covariates
    places = examples.feature_rows if features is not None else None
    width = 0 if features is None or places is None else features.shape[1]
    others = np.hstack([covariates, residuals], dtype=np.float32)
    block = np.empty((min(count, _ROWS_AT_ONCE), width + others.shape[1]), np.float32)
    total, products = np.zeros(block.shape[1]), np.zeros((block.shape[1],) * 2)
    for first in range(0, count, _ROWS_AT_ONCE):
        some = slice(first, first + _ROWS_AT_ONCE)
        rows = block[: len(others[some])]
        rows[:, width:] = others[some]
        if features is not None and places is not None:
            rows[:, :width] = features[places[some]]
        if not first:
            # Float32 products keep their digits only around a centre near the mean.
            centre = rows.mean(axis=0)
        rows -= centre
        total += np.ones(len(rows), np.float32) @ rows
        products += rows.T @ rows
    shift, end = total / count, width + covariates.shape[1]
    return Moments(
        count,
        centre + shift,
        products / count - np.outer(shift, shift),
        slice(width),
        slice(width, end),
        slice(end, None),
        np.array([_scaling(column) for column in covariates.T]).reshape(-1, 2).T,
    )


def _scaling(column: np.ndarray) -> tuple[float, float]:
    """The mean of a 0/1 column is a share of people, so such a column is only mapped to ±1."""
    if ((column == 0) | (column == 1)).all():
        return 0.5, 0.5
    return coarsened(column.mean(dtype=float), column.std(dtype=float))
