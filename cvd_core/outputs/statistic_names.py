"""Every statistic that `estimates.csv` can hold: its name, its terms and how it is computed.

Where people have several rows, a statistic that can be clustered by person is, and an unclustered
twin whose name ends in `_naive` stands beside it.
"""

from dataclasses import dataclass, replace
from typing import Literal

NAIVE = "_naive"
SCORE_PER_SD = "score_per_sd"
GAP_PER_SD = "gap_per_sd"

Estimator = Literal[
    "aalen_johansen",
    "added_c",
    "added_c_bootstrap",
    "auroc_bootstrap",
    "average_precision",
    "calibration",
    "cox",
    "delong",
    "delong_unpaired",
    "event_rate",
    "harrell_c",
    "intraclass_correlation",
    "ipcw_auc",
    "ipcw_calibration",
    "kaplan_meier",
    "likelihood_ratio",
    "logistic_regression",
    "logrank",
    "net_benefit",
    "nri",
    "odds_ratio",
    "prediction_error",
    "proportional_hazards",
    "reverse_kaplan_meier",
    "robust_wald",
    "wilson",
]

Reason = Literal[
    "sparse_data",
    "balanced",
    "horizon_past_follow_up",
    "no_control_fraction",
    "not_recalibrated",
    "not_scored",
    "other_horizon",
    "seen_in_training",
]
"""Why an estimate is empty. `sparse_data` is all that depends on the rows' values, such as an
empty cell, no events or a fit that diverges; the rest follow from the study's design."""

Term = Literal["", "model", "decile", "exposure", "grouping", "group@years", "threshold", "limit"]
"""What the `term` column holds. An exposure is a group, a covariate, or a score or gap per SD."""


@dataclass(frozen=True)
class Statistic:
    estimator: Estimator
    method: str
    term: Term = ""


_WILSON = Statistic("wilson", "positive at 0.5 or more, Wilson interval")
_COVERAGE = Statistic("wilson", "share of the rows that are confident, Wilson interval")
_COX = Statistic("cox", "Cox, Efron ties, Wald", "exposure")
_SCHOENFELD = Statistic(
    "proportional_hazards",
    "score test against Kaplan-Meier time; the estimate is chi-square",
    "exposure",
)
_INCIDENCE = Statistic("aalen_johansen", "Aalen-Johansen, log-log interval", "group@years")
_NRI = Statistic("nri", "categorical, from Aalen-Johansen incidences; bootstrap interval", "model")
_WEIGHTED = "weighted by the inverse probability of censoring"
_ADDED = "Cox models of the term's score with and without this one"

_CALIBRATION = {
    "brier": Statistic("calibration", "mean squared error"),
    "observed_over_expected": Statistic("calibration", "cases over the sum of the probabilities"),
    "calibration_intercept": Statistic(
        "calibration", "logistic regression with the log-odds as an offset"
    ),
    "calibration_slope": Statistic("calibration", "logistic regression on the log-odds"),
}

PREVALENT = {
    "auroc": Statistic("auroc_bootstrap", "percentile bootstrap"),
    "auroc_delong": Statistic("delong", "DeLong"),
    "auroc_difference": Statistic("delong", "paired DeLong, on the rows that both have", "model"),
    "auroc_difference_unpaired": Statistic(
        "delong_unpaired", "unpaired DeLong, each model on its own confident rows", "model"
    ),
    "auroc_same_coverage": Statistic(
        "delong", "DeLong, on as many rows as are confident but chosen by distance from 0.5"
    ),
    "auprc": Statistic("average_precision", "average precision"),
    **dict.fromkeys(("accuracy", "sensitivity", "specificity", "ppv", "npv"), _WILSON),
    "decile_or": Statistic("odds_ratio", "against decile 1, Wald", "decile"),
    "logistic_or": Statistic("logistic_regression", "logistic regression", "exposure"),
    **_CALIBRATION,
    **{f"{name}_corrected": statistic for name, statistic in _CALIBRATION.items()},
    "coverage": _COVERAGE,
}

INCIDENT = {
    "median_follow_up": Statistic("reverse_kaplan_meier", "reverse Kaplan-Meier, in years"),
    "person_years": Statistic("event_rate", "sum of the rows' follow-up"),
    "event_rate": Statistic("event_rate", "events in 1,000 person-years"),
    "coverage_at_risk": _COVERAGE,
    "harrell_c": Statistic("harrell_c", "infinitesimal jackknife"),
    "harrell_c_difference": Statistic(
        "harrell_c", "paired infinitesimal jackknife, on the rows that both have", "model"
    ),
    **dict.fromkeys(("hr", "hr_adjusted", "hr_risk_factors"), _COX),
    "logrank": Statistic("logrank", "log-rank; the estimate is chi-square", "grouping"),
    **dict.fromkeys(("proportional_hazards", "proportional_hazards_adjusted"), _SCHOENFELD),
    "survival": replace(
        _INCIDENCE, estimator="kaplan_meier", method="Kaplan-Meier, Greenwood log-log interval"
    ),
    **dict.fromkeys(("cumulative_incidence", "competing_incidence"), _INCIDENCE),
}

AT_HORIZON = {
    "auc_at_horizon": Statistic("ipcw_auc", f"cumulative/dynamic AUC, {_WEIGHTED}"),
    "auc_at_horizon_difference": Statistic(
        "ipcw_auc", "paired cumulative/dynamic AUC, on the rows that both have", "model"
    ),
    "brier_at_horizon": Statistic("ipcw_calibration", f"mean squared error, {_WEIGHTED}"),
    "ipa_at_horizon": Statistic("ipcw_calibration", "1 - Brier score over that of the mean risk"),
    "observed_over_expected_at_horizon": Statistic(
        "ipcw_calibration", "Aalen-Johansen incidence over the mean risk"
    ),
    "calibration_slope_at_horizon": Statistic(
        "ipcw_calibration", f"logistic regression on the log-odds, {_WEIGHTED}"
    ),
    "observed_risk_at_horizon": Statistic("aalen_johansen", "Aalen-Johansen", "decile"),
    "net_benefit_at_horizon": Statistic(
        "net_benefit", "positive at the threshold or more, Aalen-Johansen", "threshold"
    ),
}

ADDED_VALUE = {
    "harrell_c_added": Statistic("added_c", f"{_ADDED}, fitted and judged on one sample", "model"),
    "harrell_c_added_corrected": Statistic(
        "added_c_bootstrap",
        f"{_ADDED}, less Harrell's optimism, by the infinitesimal jackknife",
        "model",
    ),
    "likelihood_ratio_added": Statistic(
        "likelihood_ratio", f"{_ADDED}; the estimate is chi-square", "model"
    ),
    "wald_added": Statistic("robust_wald", f"{_ADDED}; the estimate is chi-square", "model"),
    **dict.fromkeys(("nri", "nri_events", "nri_nonevents"), _NRI),
}

WITHOUT_OUTCOME = {
    "mae": Statistic("prediction_error", "mean absolute error"),
    "mae_difference": Statistic("prediction_error", "paired, on the rows that both have", "model"),
    "bias": Statistic("prediction_error", "mean of the prediction minus the true value"),
    "r_squared": Statistic("prediction_error", "1 - squared error over that of the mean"),
    # The terms are `lower` and `upper`.
    "limit_of_agreement": Statistic("prediction_error", "Bland-Altman, 95%", "limit"),
    "eye_agreement": Statistic(
        "intraclass_correlation", "intraclass correlation of a visit's left and right eyes"
    ),
}

STATISTICS = PREVALENT | INCIDENT | AT_HORIZON | ADDED_VALUE | WITHOUT_OUTCOME


def statistic_of(name: str) -> Statistic:
    """The entry of a statistic or of its naive twin."""
    return STATISTICS[name.removesuffix(NAIVE)]
