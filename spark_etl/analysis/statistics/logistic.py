"""Unpenalised logistic regression, and the calibration measures built on it."""

from collections.abc import Mapping
from functools import cache

import numpy as np
from scipy.special import expit, logit

from spark_etl.analysis.statistics.discrimination import require_both_classes
from spark_etl.analysis.statistics.inference import (
    Estimate,
    UndefinedError,
    exponentiated,
    mean,
    variance_of_sum,
    wald,
    within_unit_range,
)
from spark_etl.analysis.statistics.regression import Design, Fit, design, maximise

INTERCEPT = "(intercept)"
SLOPE = "slope"


def fit_logistic(
    case: np.ndarray,
    exposures: Mapping[str, np.ndarray],
    covariates: Mapping[str, np.ndarray],
    weight: np.ndarray | float = 1.0,
) -> Fit:
    """With weights, only the sandwich standard errors are valid."""
    return _fit(case, design(exposures, covariates), 0.0, weight)


def with_intercept(slopes: Design) -> Design:
    x = np.vstack([np.ones(slopes.x.shape[1]), slopes.x])
    return Design([INTERCEPT, *slopes.names], x, [1.0, *slopes.ranges], slopes.dropped)


def _fit(
    case: np.ndarray, slopes: Design, offset: np.ndarray | float, weight: np.ndarray | float = 1.0
) -> Fit:
    require_both_classes(case)
    terms = with_intercept(slopes)
    x, sign = terms.x, np.where(case, 1.0, -1.0)

    def error(beta: np.ndarray) -> np.ndarray:
        """The probability given to the wrong class, which keeps its precision near zero."""
        return expit(-sign * (beta @ x + offset))

    def objective(beta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        margin = sign * (beta @ x + offset)
        wrong = expit(-margin)
        loss = (weight * (np.log1p(np.exp(-np.abs(margin))) - np.minimum(margin, 0))).sum()
        weighted = weight * wrong
        return -loss, x @ (sign * weighted), (x * (weighted * (1 - wrong))) @ x.T

    fit = maximise(terms, objective)
    fit.residuals = cache(lambda: x * (weight * sign * error(fit.beta)))
    return fit


def log_odds(probability: np.ndarray) -> np.ndarray:
    if ((probability == 0) | (probability == 1)).any():
        raise UndefinedError("a score is exactly 0 or 1, so its log-odds are infinite")
    return logit(probability)


def calibration_in_the_large(probability: np.ndarray, case: np.ndarray) -> Fit:
    """The fit whose INTERCEPT is the calibration intercept: the log-odds are an offset."""
    return _fit(case, Design([], np.empty((0, len(case))), [], {}), log_odds(probability))


def calibration_line(probability: np.ndarray, case: np.ndarray) -> Fit:
    """The fit whose SLOPE is the calibration slope."""
    return fit_logistic(case, {SLOPE: log_odds(probability)}, {})


def brier(probability: np.ndarray, case: np.ndarray, person: np.ndarray | None) -> Estimate:
    return within_unit_range(*mean(np.square(probability - case), person))


def observed_over_expected(
    probability: np.ndarray, case: np.ndarray, person: np.ndarray | None
) -> Estimate:
    observed, expected = case.sum(), probability.sum()
    if not observed or not expected:
        raise UndefinedError("no cases are observed, or none expected")
    variance = variance_of_sum(case / observed - probability / expected, person)
    return exponentiated(wald(float(np.log(observed / expected)), variance))
