"""Net benefit at a horizon (Vickers et al., BMC Med Inform Decis Mak 2008;8:53), as in dcurves."""

import numpy as np

from spark_etl.analysis.statistics.horizon import Horizon
from spark_etl.analysis.statistics.inference import Estimate


def net_benefit(risk: np.ndarray, horizon: Horizon, threshold: float) -> Estimate:
    """Of treating those whose risk is at or above the threshold, in true positives a person."""
    positive = risk >= threshold
    if not positive.any():
        return Estimate(0.0)
    return Estimate(float(positive.mean()) * _of_treating(horizon.risk(positive), threshold))


def net_benefit_of_treating_all(horizon: Horizon, threshold: float) -> Estimate:
    return Estimate(_of_treating(horizon.risk(), threshold))


def _of_treating(observed: float, threshold: float) -> float:
    return observed - (1 - observed) * threshold / (1 - threshold)
