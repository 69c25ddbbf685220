"""How near the predictions of a number, such as age, come to its true value."""

from dataclasses import replace

import numpy as np

from spark_etl.analysis.statistics.inference import Estimate, UndefinedError, variance_of_mean, wald


def _mean(values: np.ndarray, person: np.ndarray | None) -> Estimate:
    if not len(values):
        raise UndefinedError("no row has a true value")
    return wald(float(values.mean()), variance_of_mean(values, person))


def bias(predicted: np.ndarray, true: np.ndarray, person: np.ndarray | None) -> Estimate:
    """The mean of predicted less true."""
    return _mean(predicted - true, person)


def mae(predicted: np.ndarray, true: np.ndarray, person: np.ndarray | None) -> Estimate:
    """The mean absolute error."""
    error = _mean(np.abs(predicted - true), person)
    return replace(error, ci_low=error.ci_low and max(error.ci_low, 0.0), p_value=None)


def r_squared(predicted: np.ndarray, true: np.ndarray, person: np.ndarray | None) -> Estimate:
    """One less the squared error over the truth's variance, with the delta method's interval.

    Unlike a squared correlation it falls with bias, and is negative where the mean does better.
    """
    if not len(true) or np.ptp(true) == 0:
        raise UndefinedError(
            "the true value does not vary" if len(true) else "no row has a true value"
        )
    error, spread = np.square(predicted - true), np.square(true - true.mean())
    unexplained = float(error.mean() / spread.mean())
    influence = (error - unexplained * spread) / spread.mean()
    result = wald(1 - unexplained, variance_of_mean(influence, person))
    return replace(result, ci_high=result.ci_high and min(result.ci_high, 1.0), p_value=None)
