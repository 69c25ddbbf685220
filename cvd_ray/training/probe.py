"""A linear probe of a model's inputs, and a head that starts along it.

Random weights on many inputs are noise that a few hundred people cannot train away, and that costs
a large study most of its epochs.
"""

from dataclasses import dataclass

import numpy as np

from cvd_ray.networks.head import Head, Weights
from cvd_ray.training.moments import Moments

# For features of unit length, from hardly any shrinkage to all but complete.
_PENALTIES = np.geomspace(1e-7, 10, 49)
# Keeps a constant or repeated covariate from making the system singular.
_COVARIATE_PENALTY = 1e-5
# What is left of random weights beside the probe's, so that a head can learn what is not linear.
_RANDOM_SHARE = 0.1
# In standard deviations of a prediction.
_BENDS = 1.0


@dataclass(frozen=True)
class Probe:
    coefficients: np.ndarray
    """[standardised features and covariates, residuals]"""
    penalty: float
    """On the features of the first residual's regression, for each row."""
    optimism: np.ndarray
    """Each regression's calibration slope on its own rows. On new rows it would be about 1."""
    spread: np.ndarray
    """The standard deviation of each regression's predictions."""


def fit_probe(moments: Moments, people: int) -> Probe:
    """Ridge regression of the residuals, which penalises the features alone.

    They therefore enter only for what the covariates leave unexplained. The penalty is chosen by
    generalised cross-validation, in which a person's further photographs count for half each.
    """
    independent = (people + moments.count) / 2
    cov = moments.standardised
    x, z, y = moments.features, moments.covariates, moments.residuals
    on_covariates = np.linalg.solve(cov[z, z] + _COVARIATE_PENALTY * np.eye(len(cov[z])), cov[z])
    left = cov - cov[:, z] @ on_covariates
    variances, axes = np.linalg.eigh(left[x, x].astype(np.float32))
    along = axes.T @ left[x, y]
    inverses = 1 / (np.maximum(variances, 0) + _PENALTIES[:, None])
    freedom = (np.maximum(variances, 0) * inverses).sum(axis=1, keepdims=True) / independent
    errors = np.diag(left[y, y]) - (inverses + _PENALTIES[:, None] * inverses**2) @ along**2
    # Close to interpolation the criterion is erratic, and favours no penalty at all.
    best = np.where(freedom < 0.5, errors / (1 - np.minimum(freedom, 0.5)) ** 2, np.inf).argmin(0)
    of_features = axes @ (along * inverses[best].T)
    of_covariates = on_covariates[:, y] - on_covariates[:, x] @ of_features
    coefficients, inputs = np.vstack([of_features, of_covariates]), slice(z.stop)
    spread = np.diag(coefficients.T @ cov[inputs, inputs] @ coefficients)
    optimism = np.diag(coefficients.T @ cov[inputs, y]) / np.where(spread > 0, spread, 1)
    return Probe(coefficients, float(_PENALTIES[best[0]]), np.maximum(optimism, 1), np.sqrt(spread))


def along_probe(head: Head, weights: Weights, moments: Moments, probe: Probe, seed: int) -> Weights:
    """Kernels, and first biases, with which the head computes about what the probe does.

    A ReLU passes on one sign, so each of the probe's predictions is carried by two groups of units
    and is their difference. The groups of the first layer bend at different points.
    """
    directions = probe.coefficients / np.where(probe.spread > 0, probe.spread, 1)
    count, random = directions.shape[1], np.random.default_rng(seed)
    first, *later = (f"head/{layer}/kernel" for layer in head.fused_layers)
    signs = np.hstack([np.eye(count), -np.eye(count)])

    def carried(units: int) -> np.ndarray:
        """[predictions, units]: the sign with which each unit carries each prediction."""
        return signs[:, np.arange(units) % (2 * count)]

    units = weights[first].shape[1]
    made = {first: np.zeros_like(weights[first])}
    made[first][: head.feature_count] = directions[moments.features] @ carried(units)
    bends = np.repeat(np.linspace(-_BENDS, _BENDS, units // (2 * count)), 2 * count)
    made[first.replace("kernel", "bias")] = bends * carried(units).sum(axis=0)
    if head.covariate_count:
        entry, *deeper = (f"head/{layer}/kernel" for layer in head.clinical_layers)
        made[entry] = np.hstack(
            [directions[moments.covariates] @ signs, weights[entry][:, 2 * count :]]
        )
        made |= {name: np.eye(len(weights[name])) for name in deeper}
        free = (weights[entry].shape[1] - 2 * count, units)
        others = random.normal(0, _RANDOM_SHARE / np.sqrt(free[0]), free)
        made[first][head.feature_count :] = np.vstack([signs.T @ carried(units), others])
    for name in later[:-1]:
        fed, fresh = weights[name].shape
        same_group = carried(fed).T @ carried(fresh) > 0
        made[name] = same_group / same_group.sum(axis=0) + _RANDOM_SHARE * weights[name]
    # Dividing by a residual's variance turns its regression into a logit's or a log hazard's.
    sizes = probe.spread / np.diag(moments.covariance)[moments.residuals]
    last = carried(len(weights[later[-1]])).T
    made[later[-1]] = np.repeat(last * sizes * 2 * count / len(last), head.output_count // count, 1)
    return {name: values.astype(np.float32) for name, values in made.items()}
