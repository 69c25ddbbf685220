"""What a score adds to a baseline: Cox models on the baseline alone and on both, compared.

They use all follow-up. Pass risks through `recalibration.cloglog`; a ranking enters as it is.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from spark_etl.analysis.statistics.concordance import Concordance, concordance
from spark_etl.analysis.statistics.cox import fit_cox
from spark_etl.analysis.statistics.inference import (
    TOO_FEW_PEOPLE,
    Estimate,
    UndefinedError,
    chi_square,
    sum_by_person,
)
from spark_etl.analysis.statistics.regression import Fit
from spark_etl.analysis.statistics.survival import Timeline

_SCORE, _BASELINE = "score", "baseline"
_QUADRATURE_POINTS = 4


@dataclass
class _Model:
    fit: Fit
    timeline: Timeline

    def concordance_at(self, beta: np.ndarray) -> Concordance:
        # Term by term, since a matrix product may round two equal rows differently.
        return concordance((beta[:, None] * self.fit.terms.x).sum(axis=0), self.timeline)

    @cached_property
    def apparent(self) -> Concordance:
        return self.concordance_at(self.fit.beta)

    def optimism(self, person: np.ndarray | None) -> float:
        """Harrell's bootstrap optimism of C, by the infinitesimal jackknife and not by resampling.

        A resample moves the coefficients by the sum of its people's pulls, which is near normal,
        and favours itself by the sum of their influences on C at the moved coefficients. The mean
        of that is a normal integral along each independent direction in which they can move.
        """
        beta = self.fit.beta
        pulls = [sum_by_person(term, person) for term in self.fit.covariance @ self.fit.residuals()]
        try:
            spread = np.linalg.cholesky(np.inner(pulls, pulls))
        except np.linalg.LinAlgError:
            raise UndefinedError(TOO_FEW_PEOPLE) from None
        standardised = np.linalg.solve(spread, beta)
        directions = spread @ np.linalg.qr(standardised[:, None], mode="complete")[0]
        along = np.linalg.solve(directions, pulls)
        points, weights = np.polynomial.hermite_e.hermegauss(_QUADRATURE_POINTS)
        # The first direction only rescales the predictor, which ranks alike until its sign turns.
        first = int(np.linalg.norm(standardised) > points.max())
        total = 0.0
        for direction, pull in zip(directions.T[first:], along[first:], strict=True):
            for point, weight in zip(points, weights / weights.sum(), strict=True):
                influence = self.concordance_at(beta + point * direction).influence
                total += weight * point * float((pull * sum_by_person(influence, person)).sum())
        return total


class AddedValue:
    """Both fits. Raises `UndefinedError` if the score adds no term, or a fit diverges."""

    def __init__(self, score: np.ndarray, baseline: np.ndarray, timeline: Timeline) -> None:
        self._without = _Model(fit_cox(timeline, {_BASELINE: baseline}, {}).fit, timeline)
        self._with = _Model(fit_cox(timeline, {_SCORE: score}, {_BASELINE: baseline}).fit, timeline)
        self._without.fit.require_every_term()
        self._with.fit.require_every_term()

    def harrell_c_added(self, person: np.ndarray | None) -> Estimate:
        """The apparent gain in C. It has no p-value: that test is not valid for nested models."""
        return replace(self._with.apparent.minus(self._without.apparent, person), p_value=None)

    def harrell_c_added_corrected(self, person: np.ndarray | None) -> Estimate:
        """The gain, less what comes of fitting and judging on the same rows.

        The interval covers the apparent gain's too. A useless score's apparent gain hardly varies,
        so moving that narrow interval by the optimism would claim that the score does harm.
        """
        gain = self.harrell_c_added(person)
        optimism = self._with.optimism(person) - self._without.optimism(person)
        low = None if gain.ci_low is None else gain.ci_low - max(optimism, 0)
        high = None if gain.ci_high is None else gain.ci_high - min(optimism, 0)
        return replace(gain, estimate=gain.estimate - optimism, ci_low=low, ci_high=high)

    def likelihood_ratio(self) -> Estimate:
        """The chi-square test of the score's term, for independent rows."""
        gain = self._with.fit.log_likelihood - self._without.fit.log_likelihood
        return chi_square(max(2 * gain, 0.0), 1)

    def robust_wald(self, person: np.ndarray) -> Estimate:
        """The chi-square test of the score's term, where people have several rows."""
        term = self._with.fit.coefficient(_SCORE, person)
        if not term.se:
            raise UndefinedError(term.note)
        return chi_square((term.estimate / term.se) ** 2, 1)
