"""A linear probe of a model's inputs, and a head that starts along it.

Random weights on many inputs are noise that a few hundred people cannot train away, and that costs
a large study most of its epochs.
"""

from dataclasses import dataclass

import numpy as np

from cvd_ray.networks.head import OUTPUT, Head, Weights
from cvd_ray.training.moments import Moments

# For features of unit length, from hardly any shrinkage to all but complete.
_PENALTIES = np.geomspace(1e-7, 10, 49)
# Keeps a constant or repeated covariate from making the system singular.
_COVARIATE_PENALTY = 1e-5
# What is left of random weights beside the probe's, so that a head can learn what is not linear.
_RANDOM_SHARE = 0.1


@dataclass(frozen=True)
class Probe:
    coefficients: np.ndarray
    """[standardised features and covariates, residuals]"""
    penalty: float
    """On the features of the first residual's regression, for each row."""


def fit_probe(moments: Moments, people: int) -> Probe:
    """Ridge regression of the residuals, which penalises the features alone.

    They therefore enter only for what the covariates leave unexplained. The penalty is chosen by
    generalised cross-validation, counting people rather than their photographs.
    """
    cov = moments.standardised
    x, z, y = moments.features, moments.covariates, moments.residuals
    on_covariates = np.linalg.solve(cov[z, z] + _COVARIATE_PENALTY * np.eye(len(cov[z])), cov[z])
    left = cov - cov[:, z] @ on_covariates
    variances, axes = np.linalg.eigh(left[x, x].astype(np.float32))
    along = axes.T @ left[x, y]
    inverses = 1 / (np.maximum(variances, 0) + _PENALTIES[:, None])
    freedom = (np.maximum(variances, 0) * inverses).sum(axis=1, keepdims=True) / people
    errors = np.diag(left[y, y]) - (inverses + _PENALTIES[:, None] * inverses**2) @ along**2
    # Close to interpolation the criterion is erratic, and favours no penalty at all.
    best = np.where(freedom < 0.5, errors / (1 - np.minimum(freedom, 0.5)) ** 2, np.inf).argmin(0)
    of_features = axes @ (along * inverses[best].T)
    of_covariates = on_covariates[:, y] - on_covariates[:, x] @ of_features
    return Probe(np.vstack([of_features, of_covariates]), float(_PENALTIES[best[0]]))


def along_probe(head: Head, weights: Weights, moments: Moments, probe: Probe, seed: int) -> Weights:
    """Kernels that make every unit of the first fusion layer a multiple of a probe's prediction.

    Pairs of clinical units carry the covariates' part of it, one for each sign.
    """
    inputs = slice(moments.covariates.stop)
    spread = np.diag(
        probe.coefficients.T @ moments.standardised[inputs, inputs] @ probe.coefficients
    )
    directions = probe.coefficients / np.sqrt(np.where(spread > 0, spread, 1))
    count, first = directions.shape[1], f"head/{head.fused_layers[0]}/kernel"
    units = np.arange(weights[first].shape[1])
    multiples = np.random.default_rng(seed).normal(size=len(units))
    spreading = multiples * (units % count == np.arange(count)[:, None])
    kernels = {first: np.zeros_like(weights[first])}
    kernels[first][: head.feature_count] = directions[moments.features] @ spreading
    if head.covariate_count:
        entry, *later = (f"head/{layer}/kernel" for layer in head.clinical_layers)
        own = directions[moments.covariates]
        kernels[entry] = np.hstack([own, -own, weights[entry][:, 2 * count :]])
        kernels |= {name: np.eye(len(weights[name])) for name in later}
        free = (weights[entry].shape[1] - 2 * count, len(units))
        others = np.random.default_rng([seed, 1]).normal(0, _RANDOM_SHARE / np.sqrt(free[0]), free)
        kernels[first][head.feature_count :] = np.vstack([spreading, -spreading, others])
    # All intervals of a cause start with proportional hazards.
    last = weights[f"head/{OUTPUT}/kernel"]
    kernels[f"head/{OUTPUT}/kernel"] = _RANDOM_SHARE * np.repeat(
        last[:, :count], head.output_count // count, axis=1
    )
    return {name: kernel.astype(np.float32) for name, kernel in kernels.items()}
