"""The tables that a report is written from, protected or exact, with the same columns in both."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cvd_app.report.disclosure import bands, curves
from cvd_app.report.disclosure.counts import decimals_for, rounding_factor, shown
from cvd_app.report.disclosure.estimates import exact_estimates, protected_estimates
from cvd_app.report.disclosure.life_tables import life_table
from cvd_app.report.disclosure.recomputed import DesignEffects
from cvd_core.disclosure import SMALLEST_COUNT, rounded
from cvd_core.outputs.analysis_facts import SampleFacts
from cvd_core.results import ALL, KEY, Results

Tables = dict[str, pd.DataFrame]

# Besides KEY. No other column reaches a report.
_COLUMNS = {
    "roc": "true_positives false_positives",
    "deciles": "lowest highest cases controls mean_score mean_corrected",
    "decision": "scale threshold net_benefit net_benefit_all",
    "coverage": "rule coverage auroc",
    "groups": "grouping group n events",
    "survival": "grouping group years at_risk events competing survival ci_low ci_high incidence",
    "samples": "photographs unscored seen_in_training copies analysed people no_outcome",
    "baseline": "label variable level n count mean sd digits",
    "calibration": "lowest highest n events mean_risk observed ci_low ci_high",
    "net_benefit": "threshold net_benefit net_benefit_all",
    "reclassification": "baseline old new n events observed",
    "predicted": "mean_true mean_predicted sd_predicted",
    "bland_altman": "mean_value mean_difference sd_difference",
}


def _selected(tables: Tables) -> Tables:
    return {name: tables[name].reindex(columns=[*KEY, *c.split()]) for name, c in _COLUMNS.items()}


def _stored(results: Results) -> Tables:
    tables = {name: getattr(results, name) for name in _COLUMNS}
    for name in ("deciles", "calibration"):
        whole = tables[name][tables[name]["subset"] == ALL].sort_values("decile", kind="stable")
        tables[name] = whole.assign(lowest=whole["decile"], highest=whole["decile"])
    decision, baseline = tables["decision"], tables["baseline"]
    prevalence = decision["cases"] / (decision["cases"] + decision["controls"])
    everyone = (prevalence - decision["threshold"]) / (1 - decision["threshold"])
    tables["decision"] = decision.assign(net_benefit_all=everyone)
    spread = baseline.groupby(["cohort", "variable"])["sd"].transform("median")
    tables["baseline"] = baseline.assign(digits=decimals_for(spread))
    return tables


def _each(
    table: pd.DataFrame, protect: Callable[[pd.DataFrame], pd.DataFrame], *also_by: str
) -> pd.DataFrame:
    """The table with the rows of each model, and of each value of `also_by`, protected."""
    by = [*KEY, *also_by]
    parts = {key: protect(rows) for key, rows in table.groupby(by, sort=False)}
    filled = {key: part for key, part in parts.items() if len(part)}
    return pd.concat(filled, names=by).reset_index(by) if filled else pd.DataFrame(columns=by)


def _pooled(
    table: pd.DataFrame, pool: Callable[[pd.DataFrame, bool], Iterable], clustered: set[tuple]
) -> pd.DataFrame:
    def protect(deciles: pd.DataFrame) -> pd.DataFrame:
        sample = tuple(deciles[["cohort", "split", "outcome"]].iloc[0])
        return pd.DataFrame(list(pool(deciles, sample in clustered)))

    return _each(table, protect)


def _with_rounded(table: pd.DataFrame, counts: str) -> pd.DataFrame:
    return table.assign(**{name: shown(table[name].fillna(0)) for name in counts.split()})


def _survival_counts(stored: pd.DataFrame) -> pd.DataFrame:
    """Few groups are drawn, so their curves wait for `Disclosure.survival_curve`."""
    counts = rounded(stored[["at_risk", "events", "competing"]])
    return stored[[*KEY, "grouping", "group", "years"]].join(counts)


def _baseline(stored: pd.DataFrame) -> pd.DataFrame:
    few = stored["count"] < SMALLEST_COUNT
    is_rare = few.groupby([stored["variable"], stored["level"]]).transform("all")
    kept = _with_rounded(stored, "n count")
    kept.loc[few, ["mean", "sd"]] = np.nan
    # The mean of whole numbers has `count` as its denominator, which many digits would tell.
    most = np.floor(np.log10(kept["count"])).where(kept["sd"] > 0.3)
    kept["digits"] = np.fmin(kept["digits"], most).astype(int)
    return kept[~is_rare | kept["level"].isin(["", "yes", "F", "M"])]


def _bins(stored: pd.DataFrame) -> pd.DataFrame:
    means = stored.filter(regex="^(mean|sd)_")
    extent = means.iloc[:, 0].max() - means.iloc[:, 0].min()
    return means[stored["fewest_people"] >= SMALLEST_COUNT].round(int(decimals_for(extent / 3)))


def _reclassification(stored: pd.DataFrame) -> pd.DataFrame:
    observed = stored["observed"] * rounding_factor(stored["events"], stored["n"])
    enough = stored["fewest_people"] >= SMALLEST_COUNT
    return _with_rounded(stored, "n events").assign(observed=observed.clip(upper=1).where(enough))


def _design_effects(results: Results) -> DesignEffects:
    return {
        (sample.cohort, sample.split, sample.outcome): shown(sample.rows) / shown(sample.people)
        for sample in results.facts.samples
        if sample.clustered
    }


def _protected(results: Results) -> Tables:
    stored, effects = _stored(results), _design_effects(results)
    tables = _selected(
        {
            "roc": _each(stored["roc"], curves.roc),
            "deciles": _pooled(stored["deciles"], bands.prevalent_bands, set(effects)),
            "decision": _each(stored["decision"], curves.decision, "scale"),
            "coverage": _each(stored["coverage"], curves.coverage, "rule"),
            "groups": _with_rounded(stored["groups"], "n events"),
            "survival": _survival_counts(stored["survival"]),
            "samples": _with_rounded(stored["samples"], _COLUMNS["samples"]),
            "baseline": _baseline(stored["baseline"]),
            "calibration": _pooled(stored["calibration"], bands.risk_bands, set(effects)),
            "net_benefit": _each(stored["net_benefit"], curves.net_benefit),
            "reclassification": _reclassification(stored["reclassification"]),
            "predicted": _each(stored["predicted"], _bins),
            "bland_altman": _each(stored["bland_altman"], _bins),
        }
    )
    return tables | {"estimates": protected_estimates(results, tables["deciles"], effects)}


@dataclass(frozen=True)
class Disclosure:
    """How results are shown: protected for release, or `exact` for their authors."""

    exact: bool

    def counts(self, counts: Any) -> Any:
        """One count or many; NaN where hidden."""
        return counts if self.exact else shown(counts)

    def difference(self, whole: Any, part: Any) -> Any:
        """From two counts as they are shown. Between rounded ones, 0 and 5 are hidden."""
        gap = np.nan_to_num(whole) - np.nan_to_num(part)
        return gap if self.exact else gap * np.where(gap > 5, 1, np.nan)

    def design_effect(self, sample: SampleFacts) -> float:
        """Its mean rows a person: about how much identical rows would multiply a variance."""
        return float(np.fmax(self.counts(sample.rows) / self.counts(sample.people), 1))

    def survival_curve(self, rows: pd.DataFrame, design_effect: float) -> pd.DataFrame:
        """From one group's rows of `survival`. `error` is how far from exact it may be."""
        if self.exact:
            return rows.assign(error=0.0)
        curve = life_table(rows, design_effect)
        return curve.assign(incidence=curve["incidence"].where(curve["events"] > 0))

    def tables(self, results: Results) -> Tables:
        if self.exact:
            return _selected(_stored(results)) | {"estimates": exact_estimates(results)}
        return _protected(results)
