"""Proportions and survival curves, recomputed from rounded counts."""

import math

import numpy as np
import pandas as pd

from cvd_app.report.blocks import Cell, absent, interval
from cvd_app.report.disclosure import SMALLEST_COUNT, WITHHELD, Z


def proportion(part: int, rest: int, *, with_interval: bool) -> Cell:
    """`part` of `part + rest`, with Wilson's interval."""
    if not (part and rest):
        return absent(WITHHELD)
    n = part + rest
    if not with_interval:
        return interval(part / n)
    centre = (part + Z**2 / 2) / (n + Z**2)
    half = Z * math.sqrt(part * rest / n + Z**2 / 4) / (n + Z**2)
    return interval(part / n, centre - half, centre + half)


def percentage(part: int, whole: int) -> Cell:
    if not (part and whole):
        return absent(WITHHELD)
    share = round(100 * part / whole, 1 if whole >= 5000 or part < whole / 100 else None)
    return Cell(f"{share}%", {" %": share})


def smoothed(cumulative: pd.Series, along: np.ndarray) -> np.ndarray:
    """A rising rounded count, with each jump spread over the stretch of `along` that it covers.

    Otherwise one person who tips the rounding would count as five, just where few may be left.
    """
    counts = cumulative.to_numpy(float)
    if not len(counts) or counts[0] == counts[-1]:
        return counts
    middles = pd.Series(along).groupby(counts).agg(lambda run: (run.min() + run.max()) / 2)
    # The last count was only just reached, and from there goes on rising at the average rate.
    top, reached = counts[-1], along[counts.argmax()]
    end = min(top - 2 + top * (along[-1] - reached) / along[-1], top)
    places = [along[0], *middles.iloc[1:-1], reached, along[-1]]
    spread = np.interp(along, places, [*middles.index[:-1], top - 2, end])
    return np.clip(spread, counts - 2, np.where(counts > 0, counts + 2, SMALLEST_COUNT - 1))


def life_table(counts: pd.DataFrame) -> pd.DataFrame:
    """Kaplan-Meier and Aalen-Johansen estimates on a time grid, while enough people remain.

    People who leave within an interval are at risk for half of it. The interval of `survival` is
    Greenwood's, on the log-log scale.
    """
    counts = counts[counts["at_risk"] > 0]
    left = counts["at_risk"].to_numpy(float)
    entering = np.r_[left[:1], left[:-1]]
    exposure = np.cumsum(entering + left)
    events, deaths = (
        np.diff(smoothed(counts[kind], exposure), prepend=0) for kind in ("events", "competing")
    )
    # Counts are rounded one by one, so there may seem to be more events than people who left.
    lost = np.maximum(entering - left - events, 0)
    exposed = np.maximum(entering - lost / 2, events + 1)
    survival = np.cumprod(1 - events / exposed)
    with np.errstate(divide="ignore", invalid="ignore"):
        error = np.sqrt(np.cumsum(events / (exposed * (exposed - events)))) / -np.log(survival)
    # Until a whole event has accrued the error is huge, and the band would reach to zero.
    spread = np.exp(Z * np.minimum(np.nan_to_num(error), 1))
    exposed_to_both = np.maximum(exposed + np.minimum(deaths, lost) / 2, events + deaths)
    alive = np.cumprod(1 - (events + deaths) / exposed_to_both)
    return counts[["years", "at_risk", "events"]].assign(
        survival=survival,
        # If all its events are hidden the curve is flat, and the band shows how low it may lie.
        ci_low=survival**spread if events.any() else 1 - (SMALLEST_COUNT - 1) / left,
        ci_high=survival ** (1 / spread),
        incidence=np.cumsum(np.r_[1, alive][:-1] * events / exposed_to_both),
    )
