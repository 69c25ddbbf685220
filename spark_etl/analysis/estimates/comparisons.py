"""Differences between two models. Each is published from both models' sides."""

from dataclasses import replace

import numpy as np

from spark_etl.analysis.estimates.builder import Basis, Clusterable, ResultBuilder, once
from spark_etl.analysis.estimates.horizon import AtHorizon
from spark_etl.analysis.estimates.prevalent import labelled_basis
from spark_etl.analysis.sample import Rows
from spark_etl.analysis.statistics.concordance import concordance
from spark_etl.analysis.statistics.discrimination import placements
from spark_etl.analysis.statistics.inference import Estimate, negated, wald
from spark_etl.analysis.statistics.prediction_error import bias
from spark_etl.analysis.statistics.time_dependent_auc import time_dependent_auc


def on_common_rows(builder: ResultBuilder, other: str, among: np.ndarray) -> tuple[Rows, Rows]:
    """This model's and the other's scores, on those rows `among` which both have one."""
    both = builder.members() & builder.members(other) & among
    ours = builder.sample.rows(builder.model, both)
    return ours, Rows(builder.sample, builder.sample.scores[other], ours.index)


def _add_both_ways(
    builder: ResultBuilder, other: str, statistic: str, basis: Basis, difference: Clusterable
) -> None:
    builder.add_twins(statistic, other, basis, difference)
    mirror = replace(builder, model=other)
    mirror.add_twins(statistic, builder.model, basis, lambda person: negated(difference(person)))


def auroc(builder: ResultBuilder, other: str) -> None:
    ours, theirs = on_common_rows(builder, other, builder.sample.is_labelled)
    gap = once(lambda: placements(ours.score, ours.case) - placements(theirs.score, ours.case))
    basis = labelled_basis(ours, theirs.model)
    _add_both_ways(builder, other, "auroc_difference", basis, lambda p: gap().difference(p))


def unpaired_auroc(builder: ResultBuilder, other: str) -> None:
    ours, theirs = builder.labelled, replace(builder, model=other).labelled
    placed = once(lambda: [placements(rows.score, rows.case) for rows in (ours, theirs)])

    def difference(person: np.ndarray | None) -> Estimate:
        first, second = placed()
        their_person = None if person is None else theirs.person
        variance = first.variance(person) + second.variance(their_person)
        return wald(first.value - second.value, variance)

    either = builder.sample.labelled(builder.model, builder.members() | builder.members(other))
    basis = Basis(
        ours,
        len(either),
        int(either.case.sum()),
        min(rows.fewest_people(rows.case) for rows in (ours, theirs)),
        "treats the two subsets as independent, as the paper does, though they share people",
    )
    _add_both_ways(builder, other, "auroc_difference_unpaired", basis, difference)


def harrell_c(builder: ResultBuilder, other: str) -> None:
    ours, theirs = on_common_rows(builder, other, builder.sample.is_followed)
    pairs = once(lambda: [concordance(rows.score, ours.timeline) for rows in (ours, theirs)])
    basis = Basis.of(ours, ours.event)
    _add_both_ways(
        builder, other, "harrell_c_difference", basis, lambda p: pairs()[0].minus(pairs()[1], p)
    )


def auc_at_horizon(builder: ResultBuilder, other: str) -> None:
    ours, theirs = on_common_rows(builder, other, builder.sample.is_followed)
    at = AtHorizon(ours, builder.options)
    areas = once(lambda: [time_dependent_auc(rows.score, at.horizon()) for rows in (ours, theirs)])
    statistic = "auc_at_horizon_difference"
    _add_both_ways(builder, other, statistic, at.basis, lambda p: areas()[0].minus(areas()[1], p))


def mae(builder: ResultBuilder, other: str) -> None:
    if builder.score.target != builder.sample.scores[other].target:
        return
    ours, theirs = on_common_rows(builder, other, builder.members())
    errors = [np.abs(rows.score - ours.truth) for rows in (ours, theirs)]
    basis = Basis.without_outcome(ours)
    _add_both_ways(builder, other, "mae_difference", basis, lambda p: bias(errors[0], errors[1], p))
