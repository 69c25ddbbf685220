"""Estimates at the horizon: how well a score ranks who has an event by then, and a risk's
calibration and net benefit."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from spark_etl.analysis.estimates.builder import Basis, ResultBuilder, RuledOutError, once
from spark_etl.analysis.sample import Options, Rows, Score
from spark_etl.analysis.statistics import brier, risk_calibration
from spark_etl.analysis.statistics.horizon import Horizon
from spark_etl.analysis.statistics.inference import Estimate, UndefinedError
from spark_etl.analysis.statistics.net_benefit import net_benefit, net_benefit_of_treating_all
from spark_etl.analysis.statistics.quantiles import DECILES, quantile_groups
from spark_etl.analysis.statistics.survival import CENSORED, COMPETING, EVENT
from spark_etl.analysis.statistics.time_dependent_auc import time_dependent_auc

_CURVE_THRESHOLDS = np.r_[np.arange(1, 10) / 200, np.arange(5, 51) / 100]


class AtHorizon:
    """Some followed rows as they stand at the horizon."""

    def __init__(self, rows: Rows, options: Options) -> None:
        self.rows, self._years = rows, options.horizon_years or 0.0
        self.status = np.where(rows.time <= self._years, rows.status, CENSORED)
        self.case = self.status == EVENT
        self.basis = Basis.of(rows, self.case)
        self.horizon: Callable[[], Horizon] = once(self._build)

    def _build(self) -> Horizon:
        if len(self.rows) and self.rows.time.max() < self._years:
            raise RuledOutError("horizon_past_follow_up")
        return Horizon(self.rows.time, self.rows.status, self._years)

    def for_risks(self, *scores: Score) -> Horizon:
        """The horizon, if these scores are risks by it."""
        for score in scores:
            if score.why_uncalibrated:
                raise RuledOutError(score.why_uncalibrated)
        return self.horizon()

    def observed(self, members: np.ndarray) -> float | None:
        """The observed risk of some rows, if it can be told."""
        with suppress(UndefinedError):
            return self.horizon().risk(members)
        return None


def auc(builder: ResultBuilder) -> None:
    at = AtHorizon(builder.followed, builder.options)
    area = once(lambda: time_dependent_auc(at.rows.score, at.horizon()))
    builder.add_twins("auc_at_horizon", "", at.basis, lambda person: area().estimate(person))


def calibration(builder: ResultBuilder) -> None:
    at = AtHorizon(builder.followed, builder.options)
    risk, horizon = at.rows.score, partial(at.for_risks, builder.score)

    def estimate(method: Callable[..., Estimate], person: np.ndarray | None) -> Estimate:
        return method(risk, horizon(), person)

    for statistic, method in {
        "brier_at_horizon": brier.brier_at_horizon,
        "observed_over_expected_at_horizon": risk_calibration.observed_over_expected_at_horizon,
        "calibration_slope_at_horizon": risk_calibration.calibration_slope_at_horizon,
    }.items():
        builder.add_twins(statistic, "", at.basis, partial(estimate, method))
    builder.add("ipa_at_horizon", "", at.basis, lambda: brier.ipa_at_horizon(risk, horizon()))


def observed_by_decile(builder: ResultBuilder) -> None:
    at = AtHorizon(builder.followed, builder.options)
    with suppress(UndefinedError):  # The calibration's estimates give the reason.
        horizon = at.for_risks(builder.score)
        decile = quantile_groups(at.rows.score, DECILES)
        for number in np.unique(decile).tolist():
            _observed_in_decile(builder, at, horizon, decile == number, number + 1)


def _observed_in_decile(
    builder: ResultBuilder, at: AtHorizon, horizon: Horizon, members: np.ndarray, decile: int
) -> None:
    n, events = int(members.sum()), int(at.case[members].sum())
    basis = Basis(at.rows, n, events, at.rows.fewest_people(at.status, members))
    observed = partial(horizon.observed_risk, rows=members)
    found = builder.add_twins("observed_risk_at_horizon", str(decile), basis, observed)
    builder.record(
        "calibration",
        decile=decile,
        n=n,
        events=events,
        competing=int((at.status[members] == COMPETING).sum()),
        fewest_people=basis.fewest_people,
        mean_risk=float(at.rows.score[members].mean()),
        observed=found and found.estimate,
        ci_low=found and found.ci_low,
        ci_high=found and found.ci_high,
    )


def decision_curve(builder: ResultBuilder) -> None:
    at, chosen = AtHorizon(builder.followed, builder.options), builder.options.risk_thresholds
    for threshold in chosen:
        _net_benefit(builder, at, threshold)
    with suppress(UndefinedError):
        horizon = at.for_risks(builder.score)
        for threshold in np.union1d(_CURVE_THRESHOLDS, chosen).tolist():
            # The curve has a gap where none of the positives is followed for long enough.
            with suppress(UndefinedError):
                _curve_point(builder, at, horizon, threshold)


def _fewest_either_side(at: AtHorizon, threshold: float) -> int:
    return at.rows.fewest_people(2 * (at.rows.score >= threshold) + at.case)


def _net_benefit(builder: ResultBuilder, at: AtHorizon, threshold: float) -> None:
    basis = Basis(at.rows, len(at.rows), at.basis.events, _fewest_either_side(at, threshold))
    builder.add(
        "net_benefit_at_horizon",
        str(threshold),
        basis,
        lambda: net_benefit(at.rows.score, at.for_risks(builder.score), threshold),
    )


def _curve_point(builder: ResultBuilder, at: AtHorizon, horizon: Horizon, threshold: float) -> None:
    positive = at.rows.score >= threshold
    builder.record(
        "net_benefit",
        threshold=threshold,
        net_benefit=net_benefit(at.rows.score, horizon, threshold).estimate,
        net_benefit_all=net_benefit_of_treating_all(horizon, threshold).estimate,
        n=len(positive),
        events=at.basis.events,
        positives=int(positive.sum()),
        positive_events=int((positive & at.case).sum()),
        fewest_people=_fewest_either_side(at, threshold),
        observed=horizon.risk(),
        observed_positive=at.observed(positive),
    )
