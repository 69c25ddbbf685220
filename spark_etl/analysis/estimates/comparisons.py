"""Differences between two models. Each is published from both models' sides."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from cvd_core.results import CONFIDENT, LANDMARK
from spark_etl.analysis.estimates.present_disease import labelled_basis
from spark_etl.analysis.estimates.sheet import Basis, Sheet, once
from spark_etl.analysis.statistics.concordance import concordance
from spark_etl.analysis.statistics.discrimination import placements
from spark_etl.analysis.statistics.inference import Estimate, negated, wald


def compare(sheet: Sheet, other: str) -> None:
    both = sheet.members() & sheet.members(other)
    if sheet.subset != LANDMARK:
        _paired_auroc(sheet, other, both)
    if sheet.subset == CONFIDENT:
        _unpaired_auroc(sheet, other)
    _paired_c(sheet, other, both)


def _add_both_ways(
    sheet: Sheet,
    other: str,
    statistic: str,
    basis: Basis,
    method: str,
    difference: Callable[[np.ndarray | None], Estimate],
) -> None:
    sheet.add_twins(statistic, other, basis, method, difference)
    mirror = replace(sheet, model=other)
    mirror.add_twins(statistic, sheet.model, basis, method, lambda p: negated(difference(p)))


def _paired_auroc(sheet: Sheet, other: str, both: np.ndarray) -> None:
    ours, theirs = (sheet.sample.labelled(model, both) for model in (sheet.model, other))
    gap = once(lambda: placements(ours.score, ours.case) - placements(theirs.score, ours.case))
    basis, method = labelled_basis(ours, theirs.model), "paired DeLong, on the rows that both have"
    _add_both_ways(sheet, other, "auroc_difference", basis, method, lambda p: gap().difference(p))


def _unpaired_auroc(sheet: Sheet, other: str) -> None:
    ours, theirs = sheet.labelled(), replace(sheet, model=other).labelled()
    placed = once(lambda: [placements(rows.score, rows.case) for rows in (ours, theirs)])

    def difference(person: np.ndarray | None) -> Estimate:
        first, second = placed()
        variance = first.variance(person) + second.variance(
            None if person is None else theirs.person
        )
        return wald(first.value - second.value, variance)

    either = sheet.sample.labelled(sheet.model, sheet.members() | sheet.members(other))
    basis = Basis(
        ours,
        len(either),
        int(either.case.sum()),
        min(rows.fewest_people(rows.case) for rows in (ours, theirs)),
        "treats the two subsets as independent, as the paper does, though they share people",
    )
    method = "unpaired DeLong, each model on its own confident rows"
    _add_both_ways(sheet, other, "auroc_difference_unpaired", basis, method, difference)


def _paired_c(sheet: Sheet, other: str, both: np.ndarray) -> None:
    ours, theirs = (sheet.sample.followed(model, both) for model in (sheet.model, other))
    pairs = once(lambda: [concordance(rows.score, ours.timeline) for rows in (ours, theirs)])
    _add_both_ways(
        sheet,
        other,
        "harrell_c_difference",
        Basis.of(ours, ours.event),
        "paired infinitesimal jackknife, on the rows that both have",
        lambda person: pairs()[0].minus(pairs()[1], person),
    )
