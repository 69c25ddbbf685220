"""The Brier score at a horizon, and the index of prediction accuracy (IPA) that scales it.

Graf et al., Stat Med 1999;18:2529. Kattan and Gerds, Diagn Progn Res 2018;2:7.
"""

import numpy as np

from spark_etl.analysis.statistics.horizon import Horizon
from spark_etl.analysis.statistics.inference import Estimate, variance_of_mean, within_unit_range


def _squared_errors(risk: np.ndarray | float, horizon: Horizon) -> np.ndarray:
    return horizon.weight * np.square(horizon.case - risk)


def brier_at_horizon(risk: np.ndarray, horizon: Horizon, person: np.ndarray | None) -> Estimate:
    errors = _squared_errors(risk, horizon)
    variance = variance_of_mean(horizon.influence(errors), person)
    return within_unit_range(float(errors.mean()), variance)


def ipa_at_horizon(risk: np.ndarray, horizon: Horizon) -> Estimate:
    """The share by which the Brier score is lower than that of giving everyone the same risk."""
    horizon.require_cases_and_controls()
    observed = horizon.risk()
    return Estimate(1 - float(_squared_errors(risk, horizon).mean()) / (observed * (1 - observed)))
