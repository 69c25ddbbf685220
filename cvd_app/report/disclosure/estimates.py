"""Which estimates may be shown, and to how many digits.

An estimate is withheld for the same 0 to 7 people that hide a count, and in the same words
whichever it is. With any narrower range, that it is withheld would itself be a count: eight cases,
and no estimate for either sex, would mean exactly four women and four men.
"""

import numpy as np
import pandas as pd

from cvd_app.report.cells import WITHHELD
from cvd_app.report.disclosure import recomputed
from cvd_app.report.disclosure.counts import decimals_for, shown, significant
from cvd_core.disclosure import SMALLEST_COUNT
from cvd_core.outputs.statistic_names import PREVALENT
from cvd_core.results import ALL, KEY, Results

_AREAS = (
    *("auroc", "auroc_delong", "auroc_difference", "auroc_difference_unpaired"),
    *("auroc_same_coverage", "auprc", "auc_at_horizon", "auc_at_horizon_difference"),
)
_IN_UNITS = ("mae", "mae_difference", "bias", "limit_of_agreement")
_TESTS_OF_GROUPS = ("logrank", "proportional_hazards", "proportional_hazards_adjusted")
# A statistic that is not listed reaches no report, so a new one cannot leak before it is judged.
_DECIMALS = {
    **dict.fromkeys((*_AREAS, "harrell_c", "harrell_c_difference", "logistic_or"), 3),
    **dict.fromkeys(("harrell_c_added", "harrell_c_added_corrected"), 3),
    **dict.fromkeys(("brier", "brier_corrected", "brier_at_horizon", "ipa_at_horizon"), 3),
    **dict.fromkeys(("nri", "nri_events", "nri_nonevents"), 3),
    **dict.fromkeys(("accuracy", "sensitivity", "specificity", "ppv", "npv", "decile_or"), 2),
    **dict.fromkeys(("calibration_intercept", "calibration_intercept_corrected"), 2),
    **dict.fromkeys(("calibration_slope", "calibration_slope_corrected"), 2),
    **dict.fromkeys(("observed_over_expected_at_horizon", "calibration_slope_at_horizon"), 2),
    **dict.fromkeys(("hr", "hr_adjusted", "hr_risk_factors", *_TESTS_OF_GROUPS), 2),
    **dict.fromkeys(("likelihood_ratio_added", "wald_added"), 1),
    **dict.fromkeys((*_IN_UNITS, "r_squared", "eye_agreement"), 2),
    **dict.fromkeys(("median_follow_up", "event_rate"), 1),
    "person_years": 0,
}
_LIMITS = ["estimate", "ci_low", "ci_high"]
_TESTED = ["p_value", "q_value"]
_MOST_COARSE_VALUES = 5
COLUMNS = [*_LIMITS, *_TESTED, "n", "events", "note", "reason", "covariates", "digits"]


def _listed(estimates: pd.DataFrame) -> pd.DataFrame:
    kept = estimates[estimates["statistic"].isin(_DECIMALS)]
    width = (kept["ci_high"] - kept["ci_low"]).fillna(kept["estimate"].abs() / 10)
    digits = kept["statistic"].map(_DECIMALS)
    return kept.assign(digits=digits.mask(kept["statistic"].isin(_IN_UNITS), decimals_for(width)))


def _rounded(estimates: pd.DataFrame) -> pd.DataFrame:
    """Before anything is drawn, since a figure's coordinates hold every digit that it is given."""
    scale = 10.0 ** estimates["digits"]
    limits = {name: (estimates[name] * scale).round() / scale for name in _LIMITS}
    return estimates.assign(**limits)[[*KEY, "statistic", "term", *COLUMNS]]


def exact_estimates(results: Results) -> pd.DataFrame:
    return _rounded(_listed(results.estimates))


def _among(estimates: pd.DataFrame, others: pd.DataFrame, columns: list[str]) -> np.ndarray:
    found = set(others.itertuples(index=False, name=None))
    return np.array([key in found for key in estimates[columns].itertuples(False, None)], bool)


def _rests_on_nobody(estimates: pd.DataFrame, groups: pd.DataFrame) -> pd.Series:
    """That a whole sample has no cases or events may be said, but not that a part has none."""
    of_part = (estimates["subset"] != ALL) | (estimates["term"] != "")
    eventless = groups.loc[(groups["n"] > 0) & (groups["events"] == 0), [*KEY, "grouping"]]
    tested = estimates["statistic"].isin(_TESTS_OF_GROUPS)
    tested &= _among(estimates, eventless, [*KEY, "term"])
    return tested | (of_part & (estimates["reason"] == "sparse_data"))


def _coarse_scores(roc: pd.DataFrame) -> pd.DataFrame:
    """The smallest cell of each score with so few values that it is little more than a table."""
    rows = [
        (*key, cells[cells > 0].min())
        for key, points in roc.groupby(list(KEY))
        if len(points) <= _MOST_COARSE_VALUES + 1
        for cells in [np.diff(points[["true_positives", "false_positives"]], axis=0, prepend=0)]
    ]
    return pd.DataFrame(rows, columns=[*KEY, "smallest"])


def _most_digits(estimates: pd.DataFrame, coarse: pd.DataFrame) -> pd.Series:
    """An AUROC is a whole number over cases times controls, which too many digits would tell."""
    cases, controls = shown(estimates["events"]), shown(estimates["n"] - estimates["events"])
    steps = (cases * controls).where(estimates["statistic"].isin(_AREAS))
    sample = ["cohort", "split", "model"]
    is_table = _among(estimates, coarse[sample], sample) & estimates["statistic"].isin(PREVALENT)
    steps = steps.mask(is_table, np.minimum(cases, controls))
    return np.fmin(estimates["digits"], np.floor(np.log10(steps))).astype(int)


def _without_rare_values(estimates: pd.DataFrame) -> pd.DataFrame:
    """Subgroups and categories are named by values from the data, which could be one person's."""
    known = estimates["estimate"].notna()
    is_named = known.groupby([estimates[key] for key in ("cohort", "split", "subset")])
    is_subgroup = estimates["subset"].str.contains("=")
    is_category = (estimates["statistic"] == "logistic_or") & estimates["term"].str.contains("=")
    return estimates[(is_named.transform("any") | ~is_subgroup) & (known | ~is_category)]


def protected_estimates(
    results: Results, bands: pd.DataFrame, effects: recomputed.DesignEffects
) -> pd.DataFrame:
    kept, coarse = _listed(results.estimates), _coarse_scores(results.roc)
    small_table = coarse.loc[coarse["smallest"] < SMALLEST_COUNT, list(KEY)]
    few = kept["fewest_people"].between(1, SMALLEST_COUNT - 1)
    few |= _among(kept, small_table, list(KEY)) & kept["statistic"].isin(PREVALENT)
    withheld = (few & kept["estimate"].notna()) | _rests_on_nobody(kept, results.groups)

    allowed = kept[~withheld & kept["estimate"].notna()]
    anew = recomputed.recompute(allowed, results.confusion, bands, effects)
    replaced = kept["statistic"].isin(recomputed.STATISTICS)
    replaced &= kept["reason"].isin(["", "sparse_data"])
    kept.loc[withheld | replaced, [*_LIMITS, *_TESTED]] = np.nan
    kept.loc[withheld | replaced, ["note", "reason"]] = WITHHELD, "sparse_data"
    keys = kept.loc[replaced, [*KEY, "statistic", "term"]].itertuples(name=None)
    if found := {row[0]: anew[row[1:]] for row in keys if row[1:] in anew}:
        kept.loc[list(found), _LIMITS] = list(found.values())
        kept.loc[list(found), ["note", "reason"]] = ""

    # That an adjusted fit lost rows would tell of a few people where its rounded size does not.
    kept.loc[kept["estimate"].notna() & (kept["covariates"] != ""), "note"] = ""
    # Follow-up in whole years would otherwise add up to a count.
    years = kept["statistic"] == "person_years"
    kept.loc[years, "estimate"] = significant(kept.loc[years, "estimate"], 3)
    kept["digits"] = _most_digits(kept, coarse).mask(replaced, kept["digits"])
    kept = kept.assign(n=shown(kept["n"]), events=shown(kept["events"]))
    return _without_rare_values(_rounded(kept))
