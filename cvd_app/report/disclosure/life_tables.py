"""Survival curves from rounded counts, with a bound on their distance from the exact ones."""

import numpy as np
import pandas as pd

from cvd_app.report.disclosure.counts import Z, smoothed, unrounded

CLOSE_ENOUGH = 0.1
"""A survival curve is followed only as far as it is sure to be this near the exact one."""


def _cumulative_hazard(events: np.ndarray, at_risk: np.ndarray, side: int) -> np.ndarray:
    """The least (`side` -1) or greatest (+1) hazard that these rounded counts allow by each time.

    It is least if everyone who enters an interval is at risk at its events, and greatest if only
    those are who reach its end. Rounding errors of a cumulative count cancel from one interval to
    the next, but for the change in what one event weighs.
    """
    fewest, most = unrounded(events)
    middle, slack = (most + fewest) / 2, (most - fewest) / 2
    within = np.maximum(np.diff(middle, prepend=0) + side * (slack + np.r_[0, slack[:-1]]), 1)
    least, greatest = unrounded(at_risk)
    exposed = least if side > 0 else np.r_[greatest[:1], greatest[:-1]]
    weight = -np.log1p(-np.minimum(within / exposed, 1 - 1e-9)) / within
    carried = np.r_[0, np.cumsum(np.abs(np.diff(weight)) * slack[:-1])][: len(weight)]
    return np.cumsum(weight * np.diff(middle, prepend=0)) + side * (weight * slack + carried)


def survival_range(counts: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Limits that the exact Kaplan-Meier estimate cannot pass, from the rounded counts alone."""
    events, at_risk = (counts[name].to_numpy(float) for name in ("events", "at_risk"))
    least, greatest = (_cumulative_hazard(events, at_risk, side) for side in (-1, 1))
    lowest = np.exp(-np.minimum.accumulate(greatest[::-1])[::-1])
    return lowest, np.exp(-np.maximum.accumulate(np.maximum(least, 0)))


def life_table(counts: pd.DataFrame, design_effect: float = 1) -> pd.DataFrame:
    """Kaplan-Meier and Aalen-Johansen estimates on a time grid, while enough people remain.

    People who leave within an interval are at risk for half of it. `error` bounds the distance of
    `survival` from the exact estimate. Its interval is Greenwood's, on the log-log scale, with the
    variance multiplied by `design_effect`. It is widened where that would not hold every value that
    the exact estimate may have.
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
    lowest, highest = survival_range(counts)
    survival = np.clip(np.cumprod(1 - events / exposed), lowest, highest)
    with np.errstate(divide="ignore", invalid="ignore"):
        se = np.sqrt(np.cumsum(events / (exposed * (exposed - events)))) / -np.log(survival)
    # Until a whole event has accrued the standard error is huge, and the band would reach to zero.
    spread = np.exp(Z * np.sqrt(design_effect) * np.clip(np.nan_to_num(se), 0, 1))
    exposed_to_both = np.maximum(exposed + np.minimum(deaths, lost) / 2, events + deaths)
    alive = np.cumprod(1 - (events + deaths) / exposed_to_both)
    return counts[["years", "at_risk", "events"]].assign(
        survival=survival,
        error=np.maximum(survival - lowest, highest - survival),
        ci_low=np.minimum(survival**spread, lowest),
        ci_high=np.maximum(survival ** (1 / spread), highest),
        incidence=np.cumsum(np.r_[1, alive][:-1] * events / exposed_to_both),
    )


def trusted_part(curve: pd.DataFrame) -> pd.DataFrame:
    """A life table for as long as a tenth remain and it is sure to be close to the exact one.

    Only rounded counts decide this. A cut at the true error would tell what the rounding hides.
    """
    sound = (curve["error"] <= CLOSE_ENOUGH) & (curve["at_risk"] >= curve["at_risk"].max() / 10)
    return curve[sound.cummin()]
