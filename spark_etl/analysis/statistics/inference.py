"""Estimates with 95% intervals, and the variance of sums over people with several rows.

Wherever a function takes `person`, it is each row's person as a small non-negative integer, or None
to treat the rows as independent.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtrc, ndtr

Z = 1.959963984540054
TOO_FEW_PEOPLE = "too few people for an interval"


class UndefinedError(Exception):
    """The data give no such estimate. The message says why, and holds no count or value."""


@dataclass(frozen=True)
class Estimate:
    estimate: float
    ci_low: float | None = None
    ci_high: float | None = None
    p_value: float | None = None
    se: float | None = None
    note: str = ""


def wald(value: float, variance: float) -> Estimate:
    """The normal interval, and the two-sided test of zero, taken from the tail to keep tiny p."""
    if math.isnan(variance):
        return Estimate(value, note=TOO_FEW_PEOPLE)
    if variance <= 0:
        return Estimate(value, value, value, se=0.0, note="the variance is zero")
    se = math.sqrt(variance)
    return Estimate(value, value - Z * se, value + Z * se, 2 * float(ndtr(-abs(value) / se)), se)


def within_unit_range(value: float, variance: float) -> Estimate:
    """The normal interval of something between 0 and 1, for which a test of zero means nothing."""
    result = wald(value, variance)
    if result.ci_low is None or result.ci_high is None:
        return result
    return replace(
        result, ci_low=max(result.ci_low, 0.0), ci_high=min(result.ci_high, 1.0), p_value=None
    )


def exponentiated(log_ratio: Estimate) -> Estimate:
    """A ratio from its logarithm. `se` stays that of the logarithm."""
    with np.errstate(over="ignore"):
        limits = [
            None if value is None else float(np.exp(value))
            for value in (log_ratio.ci_low, log_ratio.ci_high)
        ]
        ratio = float(np.exp(log_ratio.estimate))
    return replace(log_ratio, estimate=ratio, ci_low=limits[0], ci_high=limits[1])


def negated(result: Estimate) -> Estimate:
    low, high = (None if limit is None else -limit for limit in (result.ci_high, result.ci_low))
    return replace(result, estimate=-result.estimate, ci_low=low, ci_high=high)


def chi_square(statistic: float, degrees_of_freedom: int) -> Estimate:
    return Estimate(statistic, p_value=float(chdtrc(degrees_of_freedom, statistic)))


def sum_by_person(values: np.ndarray, person: np.ndarray | None) -> np.ndarray:
    return values if person is None else np.bincount(person, weights=values)


def variance_of_sum(influence: np.ndarray, person: np.ndarray | None) -> float:
    """The sandwich variance from each row's influence, with no small-sample factor."""
    if len(influence) < 2 or (person is not None and person.min() == person.max()):
        return math.nan
    return float(np.square(sum_by_person(influence, person)).sum())


def covariance_of_sums(residuals: np.ndarray, person: np.ndarray) -> np.ndarray:
    """The sandwich covariance of several sums, from each row's part in each: [sums, rows]."""
    if np.count_nonzero(np.bincount(person)) <= len(residuals):
        raise UndefinedError(TOO_FEW_PEOPLE)
    by_person = [sum_by_person(parts, person) for parts in residuals]
    return np.inner(by_person, by_person)


def variance_of_mean(values: np.ndarray, person: np.ndarray | None) -> float:
    """The squared standard error with n - 1, where n is the number of people."""
    people = len(values) if person is None else np.count_nonzero(np.bincount(person))
    if people < 2:
        return math.nan
    return (
        variance_of_sum(values - values.mean(), person) / len(values) ** 2 * people / (people - 1)
    )


def mean(values: np.ndarray, person: np.ndarray | None) -> tuple[float, float]:
    """The mean and its variance."""
    if not len(values):
        raise UndefinedError("the denominator is zero")
    average = float(values.mean())
    return average, variance_of_sum((values - average) / len(values), person)


def proportion(successes: np.ndarray, person: np.ndarray | None) -> Estimate:
    """A share with Wilson's interval; for clustered rows, on the effective number of rows."""
    share, variance = mean(successes, person)
    if variance > 0:
        size = min(share * (1 - share) / variance, len(successes))
    else:
        # No spread to learn the correlation from, so a person's rows count as one.
        size = len(successes) if person is None else len(np.unique(person))
    centre = (share + Z**2 / (2 * size)) / (1 + Z**2 / size)
    margin = Z * math.sqrt(share * (1 - share) / size + (Z / (2 * size)) ** 2) / (1 + Z**2 / size)
    return Estimate(
        share, 0.0 if share == 0 else centre - margin, 1.0 if share == 1 else centre + margin
    )
