"""Rounded counts, and the arithmetic that is done on them."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from cvd_core.disclosure import SMALLEST_COUNT, rounded

Z = NormalDist().inv_cdf(0.975)
Limits = tuple[float, float, float]
"""An estimate with its lower and upper limit."""


def shown(counts: Any) -> Any:
    """One count or many, rounded, with NaN for those that are hidden."""
    return rounded(counts) * np.where(np.asarray(counts) >= SMALLEST_COUNT, 1, np.nan)


def unrounded(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest count that each rounded one may stand for; 0 is a hidden one."""
    return np.maximum(counts - 2, 0), np.where(counts > 0, counts + 2, SMALLEST_COUNT - 1)


def rounding_factor(events: Any, n: Any) -> Any:
    """What rounding does to `events / n`. NaN if the events, or the others, are too few."""
    factor = shown(events) / np.maximum(events, 1) * n / shown(n)
    return factor * np.where(n - events >= SMALLEST_COUNT, 1, np.nan)


def wilson(share: float, n: float) -> Limits:
    centre = (share * n + Z**2 / 2) / (n + Z**2)
    half = Z * math.sqrt(share * (1 - share) * n + Z**2 / 4) / (n + Z**2)
    return share, centre - half, centre + half


def log_normal(ratio: float, variance: float) -> Limits:
    """A ratio with its limits, from the variance of its logarithm."""
    spread = math.exp(Z * math.sqrt(variance))
    return ratio, ratio / spread, ratio * spread


def significant(values: pd.Series, digits: int) -> pd.Series:
    return values.map(lambda value: float(f"{value:.{digits}g}"))


def decimals_for(spread: Any) -> Any:
    """The decimal places that resolve a twentieth of `spread`."""
    usable = np.where(np.asarray(spread, float) > 0, spread, 1)
    return np.clip(-np.floor(np.log10(usable / 20)), 0, 8).astype(int)


def smoothed(cumulative: pd.Series, along: np.ndarray) -> np.ndarray:
    """A rising rounded count, with each jump spread over the stretch of `along` that it covers.

    Otherwise one person who tips the rounding would count as five, just where few may be left.
    """
    counts = cumulative.to_numpy(float)
    if not len(counts) or counts[0] == counts[-1]:
        return counts
    values, first, repeats = np.unique(counts, return_index=True, return_counts=True)
    middles = (along[first] + along[first + repeats - 1]) / 2
    # The last count was only just reached, and from there goes on rising at the average rate.
    top, reached = counts[-1], along[first[-1]]
    end = min(top - 2 + top * (along[-1] - reached) / along[-1], top)
    places = [along[0], *middles[1:-1], reached, along[-1]]
    spread = np.interp(along, places, [*values[:-1], top - 2, end])
    return np.clip(spread, *unrounded(counts))
