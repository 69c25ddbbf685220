"""One model's curves from rounded counts. Each function takes its rows of one stored table."""

from typing import Any

import numpy as np
import pandas as pd

from cvd_app.report.disclosure.counts import shown, smoothed
from cvd_core.disclosure import SMALLEST_COUNT, rounded


def roc(stored: pd.DataFrame) -> pd.DataFrame:
    # A small sample has a point for each row, so its points could be counted.
    counts = rounded(stored[["true_positives", "false_positives"]]).drop_duplicates()
    if not counts.max().all():
        return counts.iloc[:0]
    passed = counts.sum(axis=1).to_numpy()
    return pd.DataFrame({side: smoothed(counts[side], passed) for side in counts})


def _rising_to(counts: pd.Series, total: int, along: np.ndarray) -> tuple[np.ndarray, float]:
    """A rising count, rounded and smoothed, and the rounded total that it rises towards.

    Where it reaches that total, its smoothed end stands for it. Otherwise smoothing would part the
    curve of a model that acts on everyone from that of acting on everyone.
    """
    curve = smoothed(rounded(counts), along)
    is_reached = rounded(counts).iloc[-1] == shown(total)
    return curve, curve[-1] if is_reached else shown(total)


def _benefit(true: Any, false: Any, thresholds: pd.Series, n: float) -> pd.Series:
    return (true - false * thresholds / (1 - thresholds)) / n


def decision(stored: pd.DataFrame) -> pd.DataFrame:
    stored = stored.sort_values("threshold", ascending=False)  # So that the counts rise.
    thresholds, (cases, controls) = stored["threshold"], stored[["cases", "controls"]].iloc[0]
    positives = rounded(stored[["tp", "fp"]]).sum(axis=1).to_numpy()
    true, all_true = _rising_to(stored["tp"], cases, positives)
    false, all_false = _rising_to(stored["fp"], controls, positives)
    n = shown(cases) + shown(controls)
    return stored[["threshold"]].assign(
        net_benefit=_benefit(true, false, thresholds, n).where(stored["tp"] >= SMALLEST_COUNT),
        net_benefit_all=_benefit(all_true, all_false, thresholds, n),
    )


def net_benefit(stored: pd.DataFrame) -> pd.DataFrame:
    """Under censoring each event stands for `weight` people, so they are rounded in such units."""
    stored = stored.sort_values("threshold", ascending=False)
    n, events, observed = stored[["n", "events", "observed"]].iloc[0]
    if min(events, n - events) < SMALLEST_COUNT or np.isnan(observed):
        return stored[["threshold"]].iloc[:0]
    weight = observed * n / events
    expected = stored["observed_positive"] * stored["positives"] / weight
    hits = expected.fillna(0).cummax().round().astype(int)
    thresholds, along = stored["threshold"], rounded(stored["positives"]).to_numpy()
    true, all_true = (weight * each for each in _rising_to(hits, int(events), along))
    treated, everyone = _rising_to(stored["positives"], int(n), along)
    is_known = (stored["positive_events"] >= SMALLEST_COUNT) & expected.notna()
    return stored[["threshold"]].assign(
        net_benefit=_benefit(true, treated - true, thresholds, shown(n)).where(is_known),
        net_benefit_all=_benefit(all_true, everyone - all_true, thresholds, shown(n)),
    )


def coverage(stored: pd.DataFrame) -> pd.DataFrame:
    cases, controls = shown(stored["cases"]), shown(stored["n"] - stored["cases"])
    # Fewer than a hundred pairs give so few AUROCs that two digits would tell the counts.
    auroc = stored["auroc"].round(3).where(cases * controls >= 1000, stored["auroc"].round(2))
    kept = shown(stored["n"])
    curve = {"coverage": kept / kept.max(), "auroc": auroc.where(cases * controls >= 100)}
    return pd.DataFrame(curve).drop_duplicates("coverage", keep="last")
