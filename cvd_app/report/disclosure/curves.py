"""One model's curves from rounded counts. Each function takes its rows of one stored table."""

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


def decision(stored: pd.DataFrame) -> pd.DataFrame:
    stored = stored.sort_values("threshold", ascending=False)  # So that the counts rise.
    counts = rounded(stored[["tp", "fp"]])
    true, false = (smoothed(counts[side], counts.sum(axis=1).to_numpy()) for side in counts)
    cases, controls = shown(stored["cases"]), shown(stored["controls"])
    odds = stored["threshold"] / (1 - stored["threshold"])
    benefit = ((true - false * odds) / (cases + controls)).where(counts["tp"] > 0)
    return stored[["threshold"]].assign(cases=cases, controls=controls, net_benefit=benefit)


def net_benefit(stored: pd.DataFrame) -> pd.DataFrame:
    """Under censoring each event stands for `weight` people, so they are rounded in such units."""
    stored = stored.sort_values("threshold", ascending=False)
    n, events, observed = stored[["n", "events", "observed"]].iloc[0]
    if min(events, n - events) < SMALLEST_COUNT or np.isnan(observed):
        return stored[["threshold"]].iloc[:0]
    weight = observed * n / events
    expected = stored["observed_positive"] * stored["positives"] / weight
    hits = rounded(expected.fillna(0).cummax().round().astype(int))
    positives = rounded(stored["positives"])
    true = weight * smoothed(hits, positives.to_numpy())
    false = smoothed(positives, positives.to_numpy()) - true
    odds, everyone = stored["threshold"] / (1 - stored["threshold"]), weight * shown(events)
    others = shown(n) - everyone
    if positives.iloc[-1] == rounded(int(n)):
        # Where a model treats everyone, smoothing must not part its curve from treating everyone.
        everyone, others = true[-1], false[-1]
    is_known = (stored["positive_events"] >= SMALLEST_COUNT) & expected.notna()
    return stored[["threshold"]].assign(
        net_benefit=((true - false * odds) / shown(n)).where(is_known),
        net_benefit_all=(everyone - others * odds) / shown(n),
    )


def coverage(stored: pd.DataFrame) -> pd.DataFrame:
    cases, controls = shown(stored["cases"]), shown(stored["n"] - stored["cases"])
    # Fewer than a hundred pairs give so few AUROCs that two digits would tell the counts.
    auroc = stored["auroc"].round(3).where(cases * controls >= 1000, stored["auroc"].round(2))
    kept = shown(stored["n"])
    curve = {"coverage": kept / kept.max(), "auroc": auroc.where(cases * controls >= 100)}
    return pd.DataFrame(curve).drop_duplicates("coverage", keep="last")
