"""The `logistic` and `cox` models, as heads with a single layer."""

import warnings

import numpy as np
import pandas as pd

from cvd_core.disclosure import rounded
from cvd_core.errors import InputError
from cvd_core.outputs.model_index import Regression
from cvd_core.targets import Incident
from cvd_core.targets.target import FEWEST_PEOPLE, people_in
from cvd_ray.networks.head import OUTPUT, Weights
from cvd_ray.training.examples import Dataset, Examples
from cvd_ray.training.moments import Moments, moments_of
from cvd_ray.training.probe import fit_probe

MOST_COMPONENTS = 64
_EVENTS_A_COMPONENT = 10
# Too weak to move an estimate, yet it keeps one finite when the classes are separable.
_COVARIATE_PENALTY = 1e-4
_COX_PENALTY = 0.01
_LEAST_SIGNAL = 0.01
_ROWS_AT_ONCE = 4096


def fit_regression(data: Dataset, features: np.ndarray | None) -> tuple[Weights, Regression]:
    """The weights of a converged fit, and how it took in the features."""
    examples, target = data.training.examples, data.index.target
    labels = np.asarray(examples.labels)
    moments = moments_of(examples, features, target.residuals(labels))
    fit = _cox if data.index.method == "cox" else _logistic
    kernel, bias, regression = fit(data, features, moments)
    layer = {f"head/{OUTPUT}/kernel": kernel, f"head/{OUTPUT}/bias": bias}
    weights = {name: values.astype(np.float32) for name, values in layer.items()}
    return moments.standardisation() | weights, regression


def _logistic(
    data: Dataset, features: np.ndarray | None, moments: Moments
) -> tuple[np.ndarray, np.ndarray, Regression]:
    from sklearn.linear_model import LogisticRegression

    labels = np.asarray(data.training.examples.labels)[:, 0]
    penalties, regression = np.full(moments.covariates.stop, _COVARIATE_PENALTY), Regression()
    if data.index.uses_photograph:
        # The probe's penalty, in the units of a logistic likelihood's curvature.
        penalty = fit_probe(moments, people_in(data.training.rows)).penalty
        penalties[moments.features] = penalty = penalty * len(labels) * labels.var()
        regression = Regression(penalty=float(f"{penalty:.1g}"))
    # scikit-learn has one penalty, so each column is stretched to feel its own.
    stretch = np.diag(penalties**-0.5)
    fit = LogisticRegression(C=1, solver="newton-cholesky", tol=1e-8, max_iter=200)
    fit.fit(_design(data.training.examples, features, moments, stretch), labels, _row_weights(data))
    return stretch @ fit.coef_.T, fit.intercept_, regression


def _row_weights(data: Dataset) -> np.ndarray | None:
    """With one categorical input the coefficients are ratios of counts, so those are rounded."""
    examples = data.training.examples
    if len(data.index.inputs) > 1 or examples.covariates is None:
        return None
    patterns = np.column_stack([examples.covariates, np.asarray(examples.labels)])
    if not np.isin(patterns, (0, 1)).all():
        return None
    _, cell, counts = np.unique(patterns, axis=0, return_inverse=True, return_counts=True)
    return (np.maximum(rounded(counts), FEWEST_PEOPLE) / counts)[cell.ravel()]


def _cox(
    data: Dataset, features: np.ndarray | None, moments: Moments
) -> tuple[np.ndarray, np.ndarray, Regression]:
    """One model for each cause, whose Breslow baseline is kept at the ends of the intervals."""
    rows, target = data.training.rows, data.index.target
    if not isinstance(target, Incident):
        raise InputError('method = "cox" needs target = "incident".')
    years, event = (rows[name].to_numpy(float) for name in ("time_years", "event"))
    components = _principal_components(moments, people_in(rows[event == 1]))
    varies = np.diag(moments.standardised)[moments.covariates] > 1e-9
    basis = np.zeros((moments.covariates.stop, components.shape[1] + varies.sum()))
    basis[moments.features, : components.shape[1]] = components
    basis[moments.covariates, components.shape[1] :] = np.eye(len(varies))[:, varies]
    design, count = _design(data.training.examples, features, moments, basis), components.shape[1]
    residuals = target.residuals(np.asarray(data.training.examples.labels))
    kernels, biases, ridges = [], [], []
    for cause, residual in enumerate(residuals.T, start=1):
        ended = event == cause
        ridges.append(_component_penalty(design, count, residual, people_in(rows[ended])))
        penalties = np.repeat([ridges[-1], _COX_PENALTY], [count, varies.sum()])
        coefficients = _partial_likelihood_fit(design, years, ended, penalties)
        baseline = _breslow(np.exp(design @ coefficients), years, ended, target.edges[1:])
        kernels += [basis @ coefficients] * target.intervals
        biases.append(np.log(np.diff(baseline, prepend=0)))
    regression = Regression()
    if data.index.uses_photograph:
        regression = Regression(principal_components=count, penalty=float(f"{ridges[0]:.1g}"))
    return np.column_stack(kernels), np.concatenate(biases), regression


def _principal_components(moments: Moments, events: int) -> np.ndarray:
    """[features, components], scaled so that each component has unit variance."""
    variances, axes = np.linalg.eigh(moments.standardised[moments.features, moments.features])
    most = int(np.clip(events // _EVENTS_A_COMPONENT, 1, MOST_COMPONENTS))
    kept = np.flatnonzero(variances > 1e-5 * variances.max(initial=0))[::-1][:most]
    return axes[:, kept] / np.sqrt(variances[kept])


def _component_penalty(design: np.ndarray, count: int, residual: np.ndarray, events: int) -> float:
    """The ridge penalty under which the first `count` columns' signal is what they show.

    Without signal, each one's squared score statistic given the other columns averages 1.
    """
    others = np.column_stack([design[:, count:], np.ones(len(design))])
    both = np.column_stack([design[:, :count], residual])
    left = both - others @ np.linalg.lstsq(others, both)[0]
    squares = (left[:, -1] @ left[:, :-1]) ** 2 / (left[:, -1] @ left[:, -1])
    excess = (squares.sum() - (left[:, :-1] ** 2).mean(axis=0).sum()) / max(count, 1)
    return events / max(float(excess), _LEAST_SIGNAL)


def _partial_likelihood_fit(
    design: np.ndarray, years: np.ndarray, ended: np.ndarray, penalties: np.ndarray
) -> np.ndarray:
    from lifelines import CoxPHFitter
    from lifelines.exceptions import ConvergenceError, ConvergenceWarning

    if not design.shape[1]:
        raise InputError("none of its inputs varies among the training rows.")
    frame = pd.DataFrame(design).rename(columns=str).assign(years=years, ended=ended)
    # lifelines multiplies its penalty by the number of rows.
    fitter = CoxPHFitter(penalizer=penalties / len(frame))
    try:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return fitter.fit(frame, "years", "ended").params_.to_numpy()
    except ConvergenceError:
        raise InputError("the Cox model does not converge. Give it fewer inputs.") from None


def _breslow(
    ratios: np.ndarray, years: np.ndarray, ended: np.ndarray, at: np.ndarray
) -> np.ndarray:
    """The cumulative hazard at these years of someone whose hazard ratio is 1."""
    order = np.argsort(years)
    years, at_risk = years[order], np.cumsum(ratios[order][::-1])[::-1]
    steps = ended[order] / at_risk[np.searchsorted(years, years)]
    return np.cumsum(np.append(0, steps))[np.searchsorted(years, at, side="right")]


def _design(
    examples: Examples, features: np.ndarray | None, moments: Moments, basis: np.ndarray
) -> np.ndarray:
    """The standardised inputs times `basis`."""
    inputs = slice(moments.covariates.stop)
    centre = np.append(moments.mean[moments.features], moments.covariate_scaling[0])
    pieces = []
    for first in range(0, len(examples), _ROWS_AT_ONCE):
        some = examples.take(slice(first, first + _ROWS_AT_ONCE))
        sees = features is not None and some.feature_rows is not None
        parts = [features[some.feature_rows]] if sees and features is not None else []
        parts += [] if some.covariates is None else [some.covariates]
        pieces.append((np.hstack(parts) - centre) / moments.scale[inputs] @ basis)
    return np.vstack(pieces)
