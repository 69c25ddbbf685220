"""Disclosure control. Sections see results only as they leave this module.

Counts follow OpenSAFELY's rule: 0 to 7 are hidden and the rest rounded to the nearest five, so any
sum or difference of shown counts is a multiple of five. Exact ratios and curves would give the
counts away, so they are dropped here and sections recompute them from the rounded counts. A fitted
estimate is withheld if it rests on a group of one to four people.
"""

import math
from collections.abc import Iterator
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from cvd_core.results import ALL, KEY, TABLES, Results

FEWEST_PEOPLE = 5
SMALLEST_COUNT = 8
HIDDEN = f"<{SMALLEST_COUNT}"
WITHHELD = "withheld, because it rests on very few people"
Z = NormalDist().inv_cdf(0.975)
EXPLANATION = (
    f"To protect participants, counts below {SMALLEST_COUNT}, zero included, are shown as {HIDDEN} "
    "and all others are rounded to the nearest five, so parts may not add up to their total. "
    "Proportions and curves are recomputed from the rounded counts. Other estimates are exact, and "
    f"are withheld where they rest on a group of fewer than {FEWEST_PEOPLE} people."
)

_RATIOS_OF_COUNTS = (
    "(accuracy|sensitivity|specificity|ppv|npv|coverage.*|survival|.*_incidence)(_naive)?"
)
_ESTIMATED = ["estimate", "ci_low", "ci_high", "p_value"]
# For each table, the columns to round and those that may pass unchanged. The rest are dropped.
_COLUMNS = {
    "estimates": ("n events", "statistic term method note estimate ci_low ci_high p_value"),
    "confusion": ("tp fp fn tn", ""),
    "roc": ("true_positives false_positives", ""),
    "decision": ("tp fp cases controls", "scale threshold"),
    "coverage": ("n", "rule auroc"),
    "groups": ("n events competing", "grouping group"),
    "survival": ("at_risk events competing", "grouping group years"),
    "samples": ("photographs unscored seen_in_training copies analysed people", ""),
    "baseline": ("n count", "label variable level mean sd"),
}


def rounded(counts: Any) -> Any:
    """One count or many, as they may be shown; 0 stands for a hidden count."""
    return (counts + 2) // 5 * 5 * (counts >= SMALLEST_COUNT)


def _is_pooled_ratio(estimates: pd.DataFrame, odds: pd.DataFrame) -> pd.Series:
    """The ratio of one decile, beside that of a band which holds it, would expose the others."""
    single = odds[odds["lowest"] == odds["highest"]]
    alone = set(single[[*KEY, "lowest"]].astype(str).itertuples(index=False, name=None))
    ratios = estimates.loc[estimates["statistic"].str.startswith("decile_or"), [*KEY, "term"]]
    pooled = [not {row, (*row[:-1], "1")} <= alone for row in ratios.itertuples(False, None)]
    return pd.Series(pooled, ratios.index, bool).reindex(estimates.index, fill_value=False)


def _withhold_estimates(estimates: pd.DataFrame, odds: pd.DataFrame) -> pd.DataFrame:
    kept = estimates[~estimates["statistic"].str.fullmatch(_RATIOS_OF_COUNTS)].copy()
    few = kept["fewest_people"].between(1, FEWEST_PEOPLE - 1) | _is_pooled_ratio(kept, odds)
    few &= kept["estimate"].notna()
    kept.loc[few, _ESTIMATED] = np.nan
    kept.loc[few, "note"] = WITHHELD
    # A subgroup is named by a value from the data, which could be one person's own.
    shown = kept["estimate"].notna().groupby([kept[key] for key in ("cohort", "split", "subset")])
    return kept[shown.transform("any") | ~kept["subset"].str.contains("=")]


def _withhold_coverage(coverage: pd.DataFrame) -> pd.DataFrame:
    smaller_class = np.minimum(coverage["cases"], coverage["n"] - coverage["cases"])
    return coverage.assign(auroc=coverage["auroc"].where(smaller_class >= SMALLEST_COUNT))


def _withhold_baseline(baseline: pd.DataFrame) -> pd.DataFrame:
    kept = baseline.copy()
    few = kept["count"] < SMALLEST_COUNT
    kept.loc[few, ["mean", "sd"]] = np.nan
    rare = few.groupby([kept["variable"], kept["level"]]).transform("all")
    return kept[~(rare & (kept["variable"] == "ethnicity") & (kept["level"] != ""))]


def _bands(deciles: pd.DataFrame, least: int, clustered: bool) -> list[pd.DataFrame]:
    """Neighbouring deciles, pooled until each band has `least` cases and as many controls."""

    def is_enough(band: pd.DataFrame) -> bool:
        cells = band[["cases", "controls"]]
        # Many photographs may be of few people, unless one decile alone shows otherwise.
        vouched = (cells.min(axis=1) > 0) & (band["fewest_people"] >= FEWEST_PEOPLE)
        return bool(cells.sum().min() >= least and (vouched.any() or not clustered))

    ends = [0]
    for end in range(1, len(deciles) + 1):
        if is_enough(deciles.iloc[ends[-1] : end]):
            ends.append(end)
    starts = ends[:-1]
    return [deciles.iloc[a:b] for a, b in zip(starts, [*starts[1:], len(deciles)], strict=False)]


def _odds_ratios(bands: list[pd.DataFrame]) -> Iterator[dict[str, Any]]:
    """Against the lowest band. Every cell is large enough, so none is a small remainder."""
    cells = [(int(band["cases"].sum()), int(band["controls"].sum())) for band in bands]
    for band, (a, b) in zip(bands, cells, strict=True):
        c, d = cells[0]
        ratio, spread = a * d / (b * c), math.exp(Z * math.sqrt(1 / a + 1 / b + 1 / c + 1 / d))
        yield {
            "lowest": band["decile"].min(),
            "highest": band["decile"].max(),
            "estimate": ratio,
            "ci_low": ratio / spread,
            "ci_high": ratio * spread,
        }


def _calibration(bands: list[pd.DataFrame]) -> Iterator[dict[str, Any]]:
    for band in bands:
        size = band["cases"] + band["controls"]
        means = {m: np.average(band[m], weights=size) for m in ("mean_score", "mean_corrected")}
        yield means | {side: rounded(band[side].sum()) for side in ("cases", "controls")}


def _pool_deciles(results: Results) -> dict[str, pd.DataFrame]:
    odds, calibration = [], []
    whole = results.deciles[results.deciles["subset"] == ALL].sort_values("decile")
    for key, deciles in whole.groupby(list(KEY), sort=False):
        where = dict(zip(KEY, key, strict=True))
        clustered = "/".join(map(str, key[:2])) in results.provenance.facts["clustered"]
        odds += [where | row for row in _odds_ratios(_bands(deciles, FEWEST_PEOPLE, clustered))]
        bands = _bands(deciles, SMALLEST_COUNT, clustered)
        calibration += [where | row for row in _calibration(bands)]
    return {
        "odds": pd.DataFrame(odds, columns=[*KEY, "lowest", "highest", *_ESTIMATED[:3]]),
        "calibration": pd.DataFrame(
            calibration, columns=[*KEY, "cases", "controls", "mean_score", "mean_corrected"]
        ),
    }


def protect(results: Results) -> dict[str, pd.DataFrame]:
    """The result tables as they may be shown. `odds` and `calibration` replace `deciles`."""
    safe = _pool_deciles(results)
    tables = {name: getattr(results, name) for name in _COLUMNS} | {
        "estimates": _withhold_estimates(results.estimates, safe["odds"]),
        "coverage": _withhold_coverage(results.coverage),
        "baseline": _withhold_baseline(results.baseline),
    }
    for name, (counts, others) in _COLUMNS.items():
        keys = [key for key in KEY if key in TABLES[name].names]
        shown = rounded(tables[name][counts.split()].fillna(0).astype("int64"))
        safe[name] = tables[name][keys + others.split()].join(shown)
    return safe


def protect_attrition(attrition: pd.DataFrame) -> pd.DataFrame:
    """What each step removed is a difference of rounded counts, so it tells nothing further."""
    left = rounded(attrition[["people", "photographs"]].astype("int64"))
    removed = (left.shift() - left).fillna(0).astype("int64").add_suffix("_removed")
    return attrition[["step"]].join([left, removed])


def protect_importance(importance: pd.DataFrame) -> pd.DataFrame:
    shown = importance.assign(n=rounded(importance["n"]))
    return shown[shown["n"] > 0]
