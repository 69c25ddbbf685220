"""Estimates on the rows at risk, over all their follow-up: how a score relates to later events."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cvd_core.results import GROUPINGS, LANDMARK
from cvd_core.targets.prevalent import THRESHOLD
from spark_etl.analysis.estimates.adjustment import AGE_AND_SEX, Adjustment, per_sd_term
from spark_etl.analysis.estimates.builder import Basis, ResultBuilder, once
from spark_etl.analysis.estimates.survival_curves import describe_group
from spark_etl.analysis.sample import MISSING, Rows, merged_pce_category
from spark_etl.analysis.statistics.concordance import concordance
from spark_etl.analysis.statistics.cox import CoxModel, fit_cox
from spark_etl.analysis.statistics.follow_up import event_rate, median_follow_up
from spark_etl.analysis.statistics.inference import Estimate, UndefinedError, exponentiated
from spark_etl.analysis.statistics.quantiles import RISK_GROUPS, quantile_groups
from spark_etl.analysis.statistics.survival import logrank


@dataclass
class Grouping:
    """Rows divided into the groups that GROUPINGS names; the first is the reference."""

    name: str
    rows: Rows
    group: np.ndarray

    @property
    def levels(self) -> tuple[str, ...]:
        return GROUPINGS[self.name]

    def among(self, rows: Rows) -> "Grouping":
        kept = np.isin(self.rows.index, rows.index, kind="table")
        return replace(self, rows=rows, group=self.group[kept])

    def basis(self, level: int | None = None) -> Basis:
        """The basis of a test of all the groups, or of one group's ratio to the reference."""
        among = None if level is None else (self.group == 0) | (self.group == level)
        fewest = self.rows.fewest_people(2 * self.group + self.rows.event, among)
        return Basis(self.rows, len(self.rows), int(self.rows.event.sum()), fewest)


def follow_up(builder: ResultBuilder) -> None:
    rows = builder.followed
    basis = Basis.of(rows, rows.event)
    builder.add("median_follow_up", "", basis, partial(median_follow_up, rows.time, rows.status))
    builder.add("person_years", "", basis, lambda: Estimate(float(rows.time.sum())))
    builder.add_clustered("event_rate", "", basis, partial(event_rate, rows.time, rows.event))


def harrell_c(builder: ResultBuilder) -> None:
    rows = builder.followed
    pairs = once(lambda: concordance(rows.score, rows.timeline))
    builder.add_twins("harrell_c", "", Basis.of(rows, rows.event), lambda p: pairs().estimate(p))


def hazard_ratio(builder: ResultBuilder) -> None:
    _per_sd(builder, "hr", Adjustment.none(builder.followed))


def adjusted_hazard_ratios(builder: ResultBuilder) -> None:
    for statistic, wanted in (("hr_adjusted", AGE_AND_SEX), ("hr_risk_factors", None)):
        if adjustment := Adjustment.of(builder.followed, wanted):
            _per_sd(builder, statistic, adjustment)


def _per_sd(builder: ResultBuilder, statistic: str, adjustment: Adjustment) -> None:
    rows, term = adjustment.rows, per_sd_term(builder.score)

    def fit() -> CoxModel:
        rows.timeline.require_events()
        per_sd = rows.per_sd(builder.sample.is_followed)
        return fit_cox(rows.timeline, {term: per_sd}, adjustment.terms)

    cox = once(fit)
    basis = adjustment.describe(Basis.of(rows, rows.event), lambda: cox().fit)
    builder.add_twins(
        statistic, term, basis, lambda p: exponentiated(cox().fit.coefficient(term, p))
    )


def risk_groups(builder: ResultBuilder) -> None:
    rows = builder.followed
    _compare_groups(
        builder, Grouping("risk_groups", rows, quantile_groups(rows.score, RISK_GROUPS))
    )
    if builder.model == "pce" and (by_pce := _pce_categories(builder)):
        _compare_groups(builder, by_pce)


def predicted_classes(builder: ResultBuilder) -> None:
    _compare_groups(builder, _predicted_class(builder.followed))
    if by_pce := _pce_categories(builder):
        crossed = 2 * merged_pce_category(by_pce.group) + _predicted_class(by_pce.rows).group
        _compare_groups(builder, Grouping("pce_by_class", by_pce.rows, crossed))


def predicted_class_ratio(builder: ResultBuilder) -> None:
    rows = builder.followed
    _hazard_ratios(builder, "", _predicted_class(rows), Adjustment.none(rows))


def _predicted_class(rows: Rows) -> Grouping:
    return Grouping("predicted_class", rows, (rows.score >= THRESHOLD).astype(np.intp))


def _pce_categories(builder: ResultBuilder) -> Grouping | None:
    category = builder.sample.pce_category
    if category is None or builder.subset == LANDMARK:
        return None
    known = builder.followed.take(category[builder.followed.index] != MISSING)
    return Grouping("pce_categories", known, category[known.index].astype(np.intp))


def _compare_groups(builder: ResultBuilder, grouping: Grouping) -> None:
    rows = grouping.rows
    test = partial(logrank, rows.timeline, grouping.group)
    builder.add_twins("logrank", grouping.name, grouping.basis(), test)
    adjustments = {"": Adjustment.none(rows), "_adjusted": Adjustment.of(rows, AGE_AND_SEX)}
    for suffix, adjustment in adjustments.items():
        if adjustment:
            complete = grouping.among(adjustment.rows)
            cox = _hazard_ratios(builder, suffix, complete, adjustment)
            _proportional_hazards(builder, suffix, complete, adjustment, cox)
    if builder.subset != LANDMARK:
        for level, name in enumerate(grouping.levels):
            describe_group(builder, grouping.name, name, rows.take(grouping.group == level))


def _hazard_ratios(
    builder: ResultBuilder, suffix: str, grouping: Grouping, adjustment: Adjustment
) -> Callable[[], CoxModel]:
    rows = grouping.rows
    indicators = {name: grouping.group == i for i, name in enumerate(grouping.levels)}
    in_reference = indicators.pop(grouping.levels[0])

    def require_events(members: np.ndarray, group: str) -> None:
        if not rows.event[members].any():
            raise UndefinedError(f"{group} {'has no events' if members.any() else 'is empty'}")

    def fit() -> CoxModel:
        rows.timeline.require_events()
        require_events(in_reference, "the reference group")
        return fit_cox(rows.timeline, indicators, adjustment.terms)

    def ratio(name: str, person: np.ndarray | None) -> Estimate:
        model = cox()
        require_events(indicators[name], "the group")
        return exponentiated(model.fit.coefficient(name, person))

    cox = once(fit)
    for level, name in enumerate(indicators, 1):
        basis = adjustment.describe(grouping.basis(level), lambda: cox().fit)
        basis = replace(basis, detail=f"against {grouping.levels[0]}")
        builder.add_twins(f"hr{suffix}", name, basis, partial(ratio, name))
    return cox


def _proportional_hazards(
    builder: ResultBuilder,
    suffix: str,
    grouping: Grouping,
    adjustment: Adjustment,
    cox: Callable[[], CoxModel],
) -> None:
    naive = clustered = once(lambda: cox().proportional_hazards())
    if builder.sample.clustered:
        clustered = once(lambda: cox().proportional_hazards(grouping.rows.person))
    basis = adjustment.describe(grouping.basis(), lambda: cox().fit)

    def test(term: str, person: np.ndarray | None) -> Estimate:
        each, overall = naive() if person is None else clustered()
        if term != grouping.name and term not in each:
            raise UndefinedError("the group is empty")
        return each.get(term, overall)

    for term in (*grouping.levels[1:], grouping.name):
        builder.add_twins(f"proportional_hazards{suffix}", term, basis, partial(test, term))
