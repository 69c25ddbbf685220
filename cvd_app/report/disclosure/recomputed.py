"""The estimates that are functions of a few counts, computed again from the rounded counts.

`deff` is a sample's rows for each person. Variances are multiplied by it, as if a person's rows
were all alike, since the exact clustered ones would give the counts away.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from cvd_app.report.disclosure.counts import Limits, Z, log_normal, rounding_factor, shown, wilson
from cvd_core.results import KEY

STATISTICS = frozenset(
    {
        *("accuracy", "sensitivity", "specificity", "ppv", "npv", "decile_or"),
        *("observed_over_expected_at_horizon", "brier_at_horizon", "event_rate"),
        *("nri", "nri_events", "nri_nonevents"),
    }
)
Key = tuple[str, ...]
"""The values of `KEY`, then the statistic and the term."""
Found = Iterator[tuple[Key, Limits]]
DesignEffects = Mapping[tuple[str, str, str], float]
"""By cohort, split and outcome."""


def _key(row: Any) -> Key:
    return tuple(getattr(row, column) for column in KEY)


def _deff(row: Any, effects: DesignEffects) -> float:
    return effects.get((row.cohort, row.split, row.outcome), 1.0)


def _proportions(confusion: pd.DataFrame, effects: DesignEffects) -> Found:
    for row in confusion.itertuples():
        tp, fp, fn, tn = map(shown, (row.tp, row.fp, row.fn, row.tn))
        for statistic, part, rest in (
            ("sensitivity", tp, fn),
            ("specificity", tn, fp),
            ("ppv", tp, fp),
            ("npv", tn, fn),
            ("accuracy", tp + tn, fp + fn),
        ):
            n = part + rest
            yield (*_key(row), statistic, ""), wilson(part / n, n / _deff(row, effects))


def _odds_ratios(bands: pd.DataFrame, effects: DesignEffects) -> Found:
    """Each band against the lowest, with Woolf's interval, under the term of its first decile."""
    references: dict[Key, Any] = {}
    for band in bands.itertuples():
        lowest = references.setdefault(_key(band), band)
        a, b, c, d = band.cases, band.controls, lowest.cases, lowest.controls
        variance = _deff(band, effects) * (1 / a + 1 / b + 1 / c + 1 / d)
        if band is not lowest:
            key = (*_key(band), "decile_or", str(band.lowest))
            yield key, log_normal(a * d / (b * c), variance)


def _observed_over_expected(row: Any, deff: float) -> Limits:
    """Without censoring the variance of its logarithm is 1/events - 1/n."""
    factor = rounding_factor(row.events, row.n)
    exact, rounded = 1 / row.events - 1 / row.n, 1 / shown(row.events) - 1 / shown(row.n)
    variance = (math.log(row.ci_high / row.estimate) / Z) ** 2
    return log_normal(row.estimate * factor, variance * rounded / exact)


def _brier(row: Any, deff: float) -> Limits:
    """With the IPA, which is exact, it would give the observed risk F through F (1 - F)."""
    share, factor = row.events / row.n, rounding_factor(row.events, row.n)
    factor *= (1 - share * factor) / (1 - share)
    return row.estimate * factor, row.ci_low * factor, row.ci_high * factor


def _event_rate(row: Any, deff: float) -> Limits:
    events = shown(row.events)
    return log_normal(row.estimate * events / row.events, deff / events)


def _net_share(row: Any, whole: int) -> float:
    """A net number of people moved, to the nearest five, as a share of the rounded whole."""
    return 5 * round(row.estimate * whole / 5) / shown(whole)


def _moved_to(row: Any, value: float) -> Limits:
    return value, row.ci_low + value - row.estimate, row.ci_high + value - row.estimate


_SCALED = {
    "observed_over_expected_at_horizon": _observed_over_expected,
    "brier_at_horizon": _brier,
    "event_rate": _event_rate,
}


def _scaled(estimates: pd.DataFrame, effects: DesignEffects) -> Found:
    for row in estimates[estimates["statistic"].isin(_SCALED)].itertuples():
        if row.events != row.n or row.statistic == "event_rate":
            limits = _SCALED[str(row.statistic)](row, _deff(row, effects))
            yield (*_key(row), str(row.statistic), str(row.term)), limits


def _reclassification(estimates: pd.DataFrame) -> Found:
    parts = estimates[estimates["statistic"].isin(["nri", "nri_events", "nri_nonevents"])]
    rows: dict[Key, dict[Any, Any]] = {}
    for row in parts.itertuples():
        rows.setdefault((*_key(row), str(row.term)), {})[row.statistic] = row
    for (*key, term), of in rows.items():
        if len(of) == 3:
            events, others = of["nri_events"], of["nri_nonevents"]
            values = {
                "nri_events": _net_share(events, events.events),
                "nri_nonevents": _net_share(others, others.n - others.events),
            }
            for statistic, value in (values | {"nri": sum(values.values())}).items():
                yield (*key, statistic, term), _moved_to(of[statistic], value)


def recompute(
    estimates: pd.DataFrame, confusion: pd.DataFrame, bands: pd.DataFrame, effects: DesignEffects
) -> dict[Key, Limits]:
    """Those of `STATISTICS` that the rounded counts allow. `estimates` may all be shown."""
    found = (
        *_proportions(confusion, effects),
        *_odds_ratios(bands, effects),
        *_scaled(estimates, effects),
        *_reclassification(estimates),
    )
    return {key: limits for key, limits in found if not math.isnan(limits[0])}
