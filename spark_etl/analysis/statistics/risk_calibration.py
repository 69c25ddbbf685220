"""Calibration of risks at a horizon (van Geloven et al., BMJ 2022;377:e069249)."""

import math
from dataclasses import replace

import numpy as np

from spark_etl.analysis.statistics.horizon import Horizon
from spark_etl.analysis.statistics.inference import Estimate, UndefinedError, exponentiated, wald
from spark_etl.analysis.statistics.logistic import SLOPE, fit_logistic, log_odds


def observed_over_expected_at_horizon(
    risk: np.ndarray, horizon: Horizon, person: np.ndarray | None
) -> Estimate:
    """The observed risk over the mean predicted one, which is taken as known."""
    horizon.require_cases()
    if not risk.any():
        raise UndefinedError("no events are expected")
    observed = horizon.observed_risk(person)
    variance = math.nan if observed.se is None else (observed.se / observed.estimate) ** 2
    return exponentiated(wald(math.log(observed.estimate / risk.mean()), variance))


def calibration_slope_at_horizon(
    risk: np.ndarray, horizon: Horizon, person: np.ndarray | None
) -> Estimate:
    """The slope of a weighted logistic regression on the risk's log-odds, with a sandwich error.

    It has no p-value, since a slope of zero is not what anyone asks about.
    """
    horizon.require_cases_and_controls()
    known = np.flatnonzero(horizon.weight)
    fit = fit_logistic(
        horizon.case[known], {SLOPE: log_odds(risk[known])}, {}, horizon.weight[known]
    )
    slope = fit.coefficient(SLOPE, known if person is None else person[known])
    return replace(slope, p_value=None)
