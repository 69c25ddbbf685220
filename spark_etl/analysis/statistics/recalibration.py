"""Recalibration of risks to a population, by an intercept and a slope on the cloglog scale.

The fit is a binomial regression of the event by the horizon, weighted for censoring (Scheike et
al., Biometrika 2008;95:205), so the new risks allow for competing events even if the old did not.
"""

from dataclasses import dataclass

import numpy as np

from spark_etl.analysis.statistics.horizon import Horizon
from spark_etl.analysis.statistics.inference import UndefinedError
from spark_etl.analysis.statistics.logistic import SLOPE, with_intercept
from spark_etl.analysis.statistics.regression import design, maximise

FOLDS = 10


def cloglog(risk: np.ndarray) -> np.ndarray:
    """The complementary log-log, ln(-ln(1 - risk)): the log of the cumulative hazard."""
    if ((risk <= 0) | (risk >= 1)).any():
        raise UndefinedError("a risk is exactly 0 or 1, so its log hazard is infinite")
    return np.log(-np.log1p(-risk))


@dataclass(frozen=True)
class Recalibration:
    intercept: float
    slope: float

    def apply(self, risk: np.ndarray) -> np.ndarray:
        """The recalibrated risks; NaN stays NaN."""
        return -np.expm1(-np.exp(self.intercept + self.slope * cloglog(risk)))


def fit_recalibration(
    risk: np.ndarray, horizon: Horizon, rows: np.ndarray | bool = True
) -> Recalibration:
    """The line that calibrates `risk` among the rows marked True."""
    horizon.require_cases_and_controls()
    known = (horizon.weight > 0) & rows
    case, weight, log_hazard = horizon.case[known], horizon.weight[known], cloglog(risk[known])
    terms = with_intercept(design({SLOPE: log_hazard}, {}))

    def objective(beta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        hazard = np.exp(beta @ terms.x)
        log_likelihood, gradient, curvature = -hazard, -hazard, hazard.copy()
        of_cases = hazard[case]
        ratio = of_cases / np.expm1(of_cases)
        log_likelihood[case] = np.log(-np.expm1(-of_cases))
        gradient[case], curvature[case] = ratio, ratio * (ratio + of_cases - 1)
        information = (terms.x * (weight * curvature)) @ terms.x.T
        return float(weight @ log_likelihood), terms.x @ (weight * gradient), information

    fit = maximise(terms, objective)
    fit.require_every_term()
    slope = float(fit.beta[1] / terms.ranges[1])
    if slope <= 0:
        raise UndefinedError(
            "higher risks do not have more events, so recalibrating would reverse them"
        )
    return Recalibration(float(fit.beta[0] - slope * log_hazard.mean()), slope)


def cross_fitted(
    risk: np.ndarray, horizon: Horizon, person: np.ndarray | None, seed: int
) -> np.ndarray:
    """Each row's risk, recalibrated on the people of the other folds."""
    fold = _stratified_folds(horizon.case, person, seed)
    recalibrated = np.empty(len(risk))
    for held_out in (fold == number for number in np.unique(fold)):
        recalibrated[held_out] = fit_recalibration(risk, horizon, ~held_out).apply(risk[held_out])
    return recalibrated


def _stratified_folds(case: np.ndarray, person: np.ndarray | None, seed: int) -> np.ndarray:
    """Cases are dealt evenly: a fold with more of them would get lower risks, and bias the AUC."""
    person = np.arange(len(case)) if person is None else np.unique(person, return_inverse=True)[1]
    cases = np.bincount(person, case)
    shuffled = np.random.default_rng(seed).permutation(len(cases))
    fold = np.empty(len(cases), int)
    fold[shuffled[np.argsort(cases[shuffled], kind="stable")]] = np.arange(len(cases)) % FOLDS
    return fold[person]
