"""The cumulative/dynamic AUC at a horizon (Blanche et al., Stat Med 2013;32:5381)."""

from dataclasses import dataclass

import numpy as np

from spark_etl.analysis.statistics.discrimination import ranks
from spark_etl.analysis.statistics.horizon import Horizon
from spark_etl.analysis.statistics.inference import (
    Estimate,
    variance_of_mean,
    wald,
    within_unit_range,
)


@dataclass(frozen=True)
class TimeDependentAuc:
    value: float
    influence: np.ndarray

    def estimate(self, person: np.ndarray | None) -> Estimate:
        return within_unit_range(self.value, variance_of_mean(self.influence, person))

    def minus(self, other: "TimeDependentAuc", person: np.ndarray | None) -> Estimate:
        """The paired difference from another score at the same `Horizon`."""
        variance = variance_of_mean(self.influence - other.influence, person)
        return wald(self.value - other.value, variance)


def time_dependent_auc(score: np.ndarray, horizon: Horizon) -> TimeDependentAuc:
    """The weighted share of case-control pairs in which the case scores higher; ties count half."""
    horizon.require_cases_and_controls()
    cell = 2 * ranks(score) + horizon.case
    weights = np.bincount(cell, horizon.weight, (cell.max() | 1) + 1)
    controls, cases = weights[0::2], weights[1::2]
    controls_to, cases_to = np.cumsum(controls), np.cumsum(cases)
    controls_below = (controls_to - controls / 2) / controls_to[-1]
    cases_above = 1 - (cases_to - cases / 2) / cases_to[-1]
    value = float((cases * controls_below).sum() / cases.sum())

    deviation = np.empty(len(weights))
    deviation[0::2] = (cases_above - value) * (len(score) / controls_to[-1])
    deviation[1::2] = (controls_below - value) * (len(score) / cases_to[-1])
    return TimeDependentAuc(value, horizon.influence(horizon.weight * deviation[cell]))
