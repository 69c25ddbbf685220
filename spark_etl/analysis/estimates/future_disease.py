"""Figures on the people at risk: how well a score tells who will have an event."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cvd_core.catalogue import THRESHOLD
from cvd_core.results import GROUPINGS, LANDMARK
from spark_etl.analysis.estimates.present_disease import PER_SD, adjustment
from spark_etl.analysis.estimates.sheet import Basis, Sheet, once
from spark_etl.analysis.estimates.survival_curves import describe_group
from spark_etl.analysis.sample import MISSING, Rows, merged_pce_category
from spark_etl.analysis.statistics.concordance import concordance
from spark_etl.analysis.statistics.cox import CoxModel, fit_cox
from spark_etl.analysis.statistics.inference import Estimate, UndefinedError, exponentiated
from spark_etl.analysis.statistics.quantiles import RISK_GROUPS, quantile_groups
from spark_etl.analysis.statistics.survival import logrank

_ADJUSTMENTS = {"": (), "_adjusted": ("age", "male")}
_COX = "Cox, Efron ties, Wald"
_SCORE_TEST = "score test against Kaplan-Meier time; the estimate is chi-square"


@dataclass
class Grouping:
    """Rows divided into the groups that GROUPINGS names; the first is the reference."""

    name: str
    rows: Rows
    group: np.ndarray
    needs_probability: bool = False

    @property
    def levels(self) -> tuple[str, ...]:
        return GROUPINGS[self.name]

    def checked(self) -> np.ndarray:
        if self.needs_probability:
            self.rows.model.require_probability()
        return self.group

    def basis(self, level: int | None = None) -> Basis:
        """Behind a test of all the groups, or behind one group's ratio to the reference."""
        among = None if level is None else (self.group == 0) | (self.group == level)
        fewest = self.rows.fewest_people(2 * self.group + self.rows.event, among)
        return Basis(self.rows, len(self.rows), int(self.rows.event.sum()), fewest)


def in_brief(sheet: Sheet) -> None:
    """What is given for each subgroup."""
    rows = sheet.followed()
    _harrell_c(sheet, rows)
    _per_sd(sheet, rows, "", ())
    if not rows.model.is_equation:
        _hazard_ratios(sheet, _predicted_class(rows), "")


def continuous(sheet: Sheet) -> None:
    rows = sheet.followed()
    _harrell_c(sheet, rows)
    for suffix, names in (_ADJUSTMENTS | {"_risk_factors": tuple(sheet.sample.covariates)}).items():
        _per_sd(sheet, rows, suffix, names)


def grouped(sheet: Sheet) -> None:
    for grouping in _groupings(sheet):
        test = partial(_logrank, grouping)
        method = "log-rank; the estimate is chi-square"
        sheet.add_unclustered("logrank", grouping.name, grouping.basis(), method, test)
        for suffix in _ADJUSTMENTS:
            _proportional_hazards(sheet, *_hazard_ratios(sheet, grouping, suffix), suffix)
        if sheet.subset != LANDMARK and (
            grouping.rows.model.is_probability or not grouping.needs_probability
        ):
            for level, name in enumerate(grouping.levels):
                describe_group(
                    sheet, grouping.name, name, grouping.rows.take(grouping.group == level)
                )


def _logrank(grouping: Grouping) -> Estimate:
    return logrank(grouping.rows.timeline, grouping.checked())


def _predicted_class(rows: Rows) -> Grouping:
    return Grouping("predicted_class", rows, (rows.score >= THRESHOLD).astype(np.intp), True)


def _groupings(sheet: Sheet) -> list[Grouping]:
    rows, pce = sheet.followed(), sheet.sample.pce_category
    groupings = [Grouping("risk_groups", rows, quantile_groups(rows.score, RISK_GROUPS))]
    if not rows.model.is_equation:
        groupings.append(_predicted_class(rows))
    if pce is not None and sheet.subset != LANDMARK:
        known = rows.take(pce[rows.index] != MISSING)
        category = pce[known.index].astype(np.intp)
        if sheet.model == "pce":
            groupings.append(Grouping("pce_categories", known, category))
        elif not rows.model.is_equation:
            crossed = 2 * merged_pce_category(category) + _predicted_class(known).group
            groupings.append(Grouping("pce_by_class", known, crossed, True))
    return groupings


def _harrell_c(sheet: Sheet, rows: Rows) -> None:
    pairs = once(lambda: concordance(rows.score, rows.timeline))
    basis = Basis.of(rows, rows.event)
    sheet.add_twins(
        "harrell_c", "", basis, "infinitesimal jackknife", lambda p: pairs().estimate(p)
    )


def _method(cox: Callable[[], CoxModel], suffix: str, covariates: dict[str, np.ndarray]) -> str:
    return f"{_COX}, {adjustment(lambda: cox().fit, covariates)}" if suffix else _COX


def _per_sd(sheet: Sheet, everyone: Rows, suffix: str, adjust_for: tuple[str, ...]) -> None:
    rows, covariates = everyone.with_covariates(adjust_for)
    population = ~np.isnan(sheet.sample.time)

    def fit() -> CoxModel:
        rows.timeline.require_events()
        return fit_cox(rows.timeline, {PER_SD: rows.per_sd(population)}, covariates)

    cox = once(fit)
    sheet.add_twins(
        f"hr{suffix}",
        PER_SD,
        Basis.of(rows, rows.event).out_of(everyone),
        _method(cox, suffix, covariates),
        lambda person: exponentiated(cox().fit.coefficient(PER_SD, person)),
    )


def _hazard_ratios(
    sheet: Sheet, everyone: Grouping, suffix: str
) -> tuple[Grouping, Callable[[], CoxModel]]:
    rows, covariates = everyone.rows.with_covariates(_ADJUSTMENTS[suffix])
    kept = np.isin(everyone.rows.index, rows.index, kind="table")
    grouping = replace(everyone, rows=rows, group=everyone.group[kept])
    indicators = {name: grouping.group == i for i, name in enumerate(grouping.levels)}
    in_reference = indicators.pop(grouping.levels[0])

    def fit() -> CoxModel:
        grouping.checked()
        rows.timeline.require_events()
        if not rows.event[in_reference].any():
            lack = "has no events" if in_reference.any() else "is empty"
            raise UndefinedError(f"the reference group {lack}")
        return fit_cox(rows.timeline, indicators, covariates)

    def ratio(name: str, person: np.ndarray | None) -> Estimate:
        model = cox()
        if not rows.event[indicators[name]].any():
            lack = "has no events" if indicators[name].any() else "is empty"
            raise UndefinedError(f"the group {lack}")
        return exponentiated(model.fit.coefficient(name, person))

    cox = once(fit)
    method = f"{_method(cox, suffix, covariates)}, against {grouping.levels[0]}"
    for level, name in enumerate(indicators, 1):
        basis = grouping.basis(level).out_of(everyone.rows)
        sheet.add_twins(f"hr{suffix}", name, basis, method, partial(ratio, name))
    return grouping, cox


def _proportional_hazards(
    sheet: Sheet, grouping: Grouping, cox: Callable[[], CoxModel], suffix: str
) -> None:
    tests, basis = once(lambda: cox().proportional_hazards()), grouping.basis()

    def test(term: str) -> Estimate:
        each, overall = tests()
        if term != grouping.name and term not in each:
            raise UndefinedError("the group is empty")
        return each.get(term, overall)

    for term in (*grouping.levels[1:], grouping.name):
        statistic = f"proportional_hazards{suffix}"
        sheet.add_unclustered(statistic, term, basis, _SCORE_TEST, partial(test, term))
