"""Groups cut at exact quantiles, and the odds ratio of one group against another."""

import math
from dataclasses import replace

import numpy as np

from spark_etl.analysis.statistics.inference import (
    Estimate,
    UndefinedError,
    exponentiated,
    variance_of_sum,
    wald,
)

DECILES = (1, 2, 3, 4, 5, 6, 7, 8, 9)
RISK_GROUPS = (2, 8)


def quantile_groups(score: np.ndarray, tenths: tuple[int, ...]) -> np.ndarray:
    """Each row's group from 0, cut at type-7 quantiles. Bins are right-closed; ties stay together.

    The order statistic just below each quantile cuts the same bins, with no rounding to go wrong.
    """
    if not len(score):
        return np.zeros(0, np.intp)
    edges = np.sort(score)[[(len(score) - 1) * tenth // 10 for tenth in tenths]]
    return np.searchsorted(edges, score, side="left")


def odds_ratio(case: np.ndarray, exposed: np.ndarray, person: np.ndarray | None) -> Estimate:
    """The Wald odds ratio of a two-by-two table, or Haldane's if a cell is zero."""
    if not exposed.any():
        raise UndefinedError("the group is empty")
    cell = 2 * exposed + case
    counts = np.bincount(cell, minlength=4).astype(float)
    signs = np.array([1, -1, -1, 1])
    if counts.all():
        variance = variance_of_sum((signs / counts)[cell], person)
        return exponentiated(wald(float(signs @ np.log(counts)), variance))
    counts += 0.5
    result = exponentiated(wald(float(signs @ np.log(counts)), math.fsum(1 / counts)))
    note = "Haldane correction: a cell is zero, so 0.5 was added to all four"
    return replace(result, note=note if person is None else f"{note}; not clustered")
