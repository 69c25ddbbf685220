"""The weights that are computed from the training rows rather than found by descent."""

import numpy as np
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from cvd_ray.networks.definition import Network
from cvd_ray.training.examples import Examples

_ROWS_AT_ONCE = 4096
_PROBE_ROWS = 20_000
# On features of unit length, a prior under which logits have a standard deviation of about 3.
_PROBE_INVERSE_PENALTY = 10
# A channel that is almost always silent would otherwise have its rounding errors magnified.
_VARIANCE_FLOOR = 0.01
# Too weak to move an estimate, yet it keeps one finite when the classes are separable.
_INVERSE_PENALTY = 1e4


def learn_normalisation(network: Network, training: Examples, features: np.ndarray | None) -> None:
    """Standardise risk factors and frozen features, and centre those of a backbone in training."""
    if training.risk_factors is not None:
        scaler = StandardScaler().fit(training.risk_factors.astype(np.float64))
        network.head.standardise["risk_factors"].set_weights([scaler.mean_, scaler.scale_])
    if training.feature_rows is not None and features is not None:
        scaler = StandardScaler()
        for first in range(0, len(training), _ROWS_AT_ONCE):
            rows = training.feature_rows[first : first + _ROWS_AT_ONCE]
            scaler.partial_fit(features[rows].astype(np.float64))
        scale = np.sqrt(scaler.var_ + _VARIANCE_FLOOR * (scaler.var_.mean() or 1))
        # At unit length, a thousand features move the head no faster than a few risk factors.
        scale *= np.sqrt(len(scale))
        network.head.standardise["features"].set_weights([scaler.mean_, scale])
        _start_from_probe(network, training, features)
    elif network.backbone:
        # Pooled features differ little between photographs beside their common mean, which would
        # stall the first epochs. That mean is the ReLU's of what the last BatchNorm puts out.
        last = network.backbone.get_layer("bn")
        centre, spread = last.beta.numpy(), np.abs(last.gamma.numpy()) + 1e-6
        mean = centre * norm.cdf(centre / spread) + spread * norm.pdf(centre / spread)
        network.head.standardise["features"].mean.assign(mean)


def _start_from_probe(network: Network, training: Examples, features: np.ndarray) -> None:
    """Point the first fusion layer along a linear probe of the frozen features.

    Random weights on so many inputs are noise that a few hundred people cannot train away.
    """
    random = np.random.default_rng(network.seed)
    sample = training.take(random.permutation(len(training))[:_PROBE_ROWS])
    inputs = np.array(network.head.standardise["features"](features[sample.feature_rows]))
    probe = LogisticRegression(C=_PROBE_INVERSE_PENALTY, max_iter=1000).fit(inputs, sample.labels)
    direction = probe.coef_[0] / (probe.decision_function(inputs).std() or 1)
    first = network.head.fusion[0].kernel
    clinical = first.numpy()[len(direction) :]
    # The clinical branch's weights were drawn for a fan-in that the features no longer take up.
    clinical = clinical * np.sqrt(first.shape[0] / max(len(clinical), 1))
    first.assign(np.vstack([np.outer(direction, random.normal(size=first.shape[1])), clinical]))


def fit_logistic(network: Network, training: Examples) -> None:
    """By maximum likelihood: a baseline that had not converged would flatter the networks."""
    inputs = np.array(network.head.standardise["risk_factors"](training.risk_factors), np.float64)
    fit = LogisticRegression(C=_INVERSE_PENALTY, tol=1e-8, max_iter=1000)
    fit.fit(inputs, training.labels)
    network.head.logit.set_weights([fit.coef_.T, fit.intercept_])
