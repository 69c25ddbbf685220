"""Cox regression with Efron's ties, as in R's survival 3: sandwich errors and `cox.zph` included.

Rows are never sorted or looped over. Each knows how many event times it lives through, so every
sum over a risk set is one weighted count and one cumulative sum.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np

from spark_etl.analysis.statistics.inference import (
    Estimate,
    UndefinedError,
    chi_square,
    covariance_of_sums,
)
from spark_etl.analysis.statistics.regression import Fit, design, maximise
from spark_etl.analysis.statistics.survival import Timeline, still_at_risk, survival_before


class _RiskSets:
    """The Efron risk set of each event, in time order, under given coefficients."""

    def __init__(self, timeline: Timeline, x: np.ndarray, beta: np.ndarray) -> None:
        self.timeline, self.x = timeline, x
        self.rows, self.time, self.tied_share = timeline.events_in_order
        predictor = beta @ x
        predictor -= predictor.max()
        self.risk = np.exp(predictor)
        self.total = self._sum(self.risk)
        self.means = np.array([self._sum(self.risk * term) / self.total for term in x])
        self.log_likelihood = float(predictor[self.rows].sum() - np.log(self.total).sum())

    def _by_time(self, of_each_event: np.ndarray) -> np.ndarray:
        return np.bincount(self.time, of_each_event, len(self.timeline.times))

    def _sum(self, values: np.ndarray) -> np.ndarray:
        at_risk = still_at_risk(self.timeline.survived, len(self.timeline.times), values)
        return at_risk[self.time] - self.tied_share * self._by_time(values[self.rows])[self.time]

    def _exposure(self, weight: np.ndarray | float) -> np.ndarray:
        """For each row, the sum over events of `weight` times its share of that risk set."""
        hazard = weight / self.total
        cumulative = np.r_[0, np.cumsum(self._by_time(hazard))][self.timeline.survived]
        cumulative[self.rows] -= self._by_time(hazard * self.tied_share)[self.time]
        return self.risk * cumulative

    def gradient(self, weight: np.ndarray | float = 1.0) -> np.ndarray:
        return ((self.x[:, self.rows] - self.means) * weight).sum(axis=1)

    def information(self, weight: np.ndarray | float = 1.0) -> np.ndarray:
        return (self.x * self._exposure(weight)) @ self.x.T - (self.means * weight) @ self.means.T

    def score_residuals(self, weight: np.ndarray | float = 1.0) -> np.ndarray:
        residuals = self.x * -self._exposure(weight)
        tied = np.bincount(self.time)[self.time]
        for residual, term, means in zip(residuals, self.x, self.means, strict=True):
            residual += self._exposure(weight * means)
            own = term[self.rows] - self._by_time(means)[self.time] / tied
            residual[self.rows] += weight * own
        return residuals


@dataclass
class CoxModel:
    timeline: Timeline
    fit: Fit

    def proportional_hazards(
        self, person: np.ndarray | None = None
    ) -> tuple[dict[str, Estimate], Estimate]:
        """Score tests of a trend with Kaplan-Meier time: for each term, and for all together.

        By person, their variance is the sandwich of the residuals that the fit leaves.
        """
        names = self.fit.terms.names
        for name in names or self.fit.failures:
            if name in self.fit.failures:
                raise UndefinedError(self.fit.failures[name])
        sets = _RiskSets(self.timeline, self.fit.terms.x, self.fit.beta)
        trend = survival_before(*self.timeline.tally())[sets.time]
        trend -= trend.mean()
        gradient, mixed = sets.gradient(trend), sets.information(trend)
        squared = sets.information(trend**2)
        absorbed = mixed @ self.fit.covariance
        variance = squared - absorbed @ mixed
        if person is not None:
            residuals = sets.score_residuals(trend) - absorbed @ self.fit.residuals()
            variance = covariance_of_sums(residuals, person)
        if np.linalg.eigvalsh(variance).min() <= 1e-10 * max(np.trace(squared), 1e-10):
            raise UndefinedError("too few distinct event times")
        each = gradient**2 / np.diag(variance)
        return (
            {name: chi_square(float(value), 1) for name, value in zip(names, each, strict=True)},
            chi_square(float(gradient @ np.linalg.solve(variance, gradient)), len(names)),
        )


def fit_cox(
    timeline: Timeline, exposures: Mapping[str, np.ndarray], covariates: Mapping[str, np.ndarray]
) -> CoxModel:
    timeline.require_events()
    terms = design(exposures, covariates)
    if not terms.names:
        return CoxModel(timeline, Fit(terms, terms.dropped))

    def objective(beta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        sets = _RiskSets(timeline, terms.x, beta)
        return sets.log_likelihood, sets.gradient(), sets.information()

    fit = maximise(terms, objective)
    fit.residuals = cache(lambda: _RiskSets(timeline, terms.x, fit.beta).score_residuals())
    return CoxModel(timeline, fit)
