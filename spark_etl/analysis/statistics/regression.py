"""What logistic and Cox regression share: the design, Newton's method and Wald intervals.

A term that cannot be estimated gets a reason, and the other terms are still given.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from spark_etl.analysis.statistics.inference import Estimate, UndefinedError, sum_by_person, wald

# Coefficients -> log-likelihood, its gradient and the information matrix.
Objective = Callable[[np.ndarray], tuple[float, np.ndarray, np.ndarray]]

DIVERGES = "the fit diverges: the estimate would be zero or infinite"
_MAX_EVALUATIONS = 100
_NEGLIGIBLE_GAIN = 1e-7
# At a true maximum the step that is left is about 1e-8; towards infinity it stays near 1.
_STILL_MOVING = 1e-3
_COLLINEAR = 1e-10


@dataclass
class Design:
    """Usable terms, centred and divided by their range, as `x` [terms, rows]."""

    names: list[str]
    x: np.ndarray
    ranges: list[float]
    dropped: dict[str, str]


def design(exposures: Mapping[str, np.ndarray], covariates: Mapping[str, np.ndarray]) -> Design:
    """Leave out constant terms and those that earlier terms determine. No value may be missing."""
    terms = {**covariates, **exposures}
    ranges = {
        name: float(np.ptp(1.0 * values)) if len(values) else 0 for name, values in terms.items()
    }
    dropped = {name: "the term does not vary" for name in terms if not ranges[name]}
    names = [name for name in terms if name not in dropped]
    x = np.empty((len(names), len(next(iter(terms.values())))))
    for row, name in zip(x, names, strict=True):
        row[:] = (terms[name] - terms[name].mean()) / ranges[name]
    kept = _independent(x @ x.T)
    aliased = {name for position, name in enumerate(names) if position not in kept}
    if aliased & exposures.keys():
        # Dropping just one indicator would silently change the reference of the others.
        aliased |= exposures.keys() & set(names)
    if aliased:
        dropped |= dict.fromkeys(aliased, "the term is determined by the other terms")
        x = x[[name not in aliased for name in names]]
        names = [name for name in names if name not in aliased]
    return Design(names, x, [ranges[name] for name in names], dropped)


def _independent(products: np.ndarray) -> list[int]:
    kept: list[int] = []
    for term in range(len(products)):
        shared = products[kept, term]
        explained = shared @ np.linalg.solve(products[np.ix_(kept, kept)], shared)
        if explained < (1 - _COLLINEAR) * products[term, term]:
            kept.append(term)
    return kept


@dataclass
class Fit:
    """Coefficients on the scale of `Design.x`, and the reason for each term that has none."""

    terms: Design
    failures: dict[str, str]
    beta: np.ndarray = field(default_factory=lambda: np.zeros(0))
    covariance: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    # Each row's contribution to the gradient, [terms, rows]; only clustered errors need it.
    residuals: Callable[[], np.ndarray] = lambda: np.zeros((0, 0))
    log_likelihood: float = float("nan")

    @classmethod
    def failed(cls, terms: Design, reason: str) -> "Fit":
        return cls(terms, terms.dropped | dict.fromkeys(terms.names, reason))

    def require_every_term(self) -> None:
        if self.failures:
            raise UndefinedError(next(iter(self.failures.values())))

    def coefficient(self, name: str, person: np.ndarray | None) -> Estimate:
        """For one unit of the term, with the model's standard error or the sandwich by person."""
        if name in self.failures:
            raise UndefinedError(self.failures[name])
        term = self.terms.names.index(name)
        variance = self.covariance[term, term]
        if person is not None:
            influence = sum_by_person(self.covariance[term] @ self.residuals(), person)
            variance = influence @ influence if person.min() < person.max() else np.nan
        scale = self.terms.ranges[term]
        return wald(float(self.beta[term]) / scale, float(variance) / scale**2)


def maximise(terms: Design, objective: Objective) -> Fit:
    """Newton's method with step halving. Terms that run off to infinity are marked as failures."""
    try:
        with np.errstate(all="ignore"):
            beta, log_likelihood, gradient, information = _newton(objective, len(terms.names))
        covariance = np.linalg.inv(information)
    except (np.linalg.LinAlgError, UndefinedError):
        return Fit.failed(terms, DIVERGES)
    perfect = log_likelihood > -_STILL_MOVING
    moving = perfect | (np.abs(covariance @ gradient) > _STILL_MOVING) | (np.diag(covariance) <= 0)
    diverged = {name: DIVERGES for name, lost in zip(terms.names, moving, strict=True) if lost}
    return Fit(terms, terms.dropped | diverged, beta, covariance, log_likelihood=log_likelihood)


def _newton(objective: Objective, size: int) -> tuple[np.ndarray, float, np.ndarray, np.ndarray]:
    beta = np.zeros(size)
    best, gradient, information = objective(beta)
    step = np.linalg.solve(information, gradient)
    for _ in range(_MAX_EVALUATIONS):
        trial = objective(beta + step)
        if not (np.isfinite(trial[0]) and trial[0] >= best - 1e-11 * (1 + abs(best))):
            step /= 2
            continue
        beta = beta + step
        if abs(step @ gradient) < _NEGLIGIBLE_GAIN:
            return beta, *trial
        best, gradient, information = trial
        step = np.linalg.solve(information, gradient)
    raise UndefinedError(DIVERGES)
