"""What a score adds to a baseline's, which is the `term` of these estimates."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from cvd_core.outputs.statistic_names import NAIVE
from spark_etl.analysis.estimates.builder import Basis, ResultBuilder, once
from spark_etl.analysis.estimates.comparisons import on_common_rows
from spark_etl.analysis.estimates.horizon import AtHorizon
from spark_etl.analysis.sample import RISKS, Rows
from spark_etl.analysis.statistics.added_value import AddedValue
from spark_etl.analysis.statistics.inference import Estimate
from spark_etl.analysis.statistics.recalibration import cloglog
from spark_etl.analysis.statistics.reclassification import (
    Reclassification,
    net_reclassification,
    risk_categories,
)


def _log_hazard(rows: Rows) -> np.ndarray:
    return cloglog(rows.score) if rows.model.kind in RISKS else rows.score


def nested_cox_models(builder: ResultBuilder, other: str) -> None:
    ours, theirs = on_common_rows(builder, other, builder.sample.is_followed)
    added = once(lambda: AddedValue(_log_hazard(ours), _log_hazard(theirs), ours.timeline))
    basis = Basis.of(ours, ours.event)
    builder.add_clustered(
        "harrell_c_added_corrected", other, basis, lambda p: added().harrell_c_added_corrected(p)
    )
    builder.add_twins("harrell_c_added", other, basis, lambda p: added().harrell_c_added(p))
    ratio = "likelihood_ratio_added"
    if builder.sample.clustered:
        ratio += NAIVE
        builder.add_clustered(
            "wald_added", other, basis, lambda _: added().robust_wald(ours.person)
        )
    builder.add(ratio, other, basis, lambda: added().likelihood_ratio(), clustered=False)


def reclassification(builder: ResultBuilder, other: str) -> None:
    options = builder.options
    ours, theirs = on_common_rows(builder, other, builder.sample.is_followed)
    at = AtHorizon(ours, options)
    new, old = (risk_categories(rows.score, options.risk_thresholds) for rows in (ours, theirs))

    def resample() -> Reclassification:
        horizon = at.for_risks(ours.model, theirs.model)
        _record_table(builder, other, at, old, new)
        person = ours.person if builder.sample.clustered else None
        return net_reclassification(new, old, horizon, person, options.resamples, options.seed)

    indices = once(resample)
    basis = replace(
        at.basis,
        fewest_people=ours.fewest_people(2 * (np.sign(new - old) + 1) + at.case),
        detail=f"{options.resamples} resamples of people",
    )
    for statistic in Reclassification._fields:
        builder.add(statistic, other, basis, partial(_index, indices, statistic), clustered=True)


def _index(indices: Callable[[], Reclassification], name: str) -> Estimate:
    return getattr(indices(), name)


def _record_table(
    builder: ResultBuilder, other: str, at: AtHorizon, old: np.ndarray, new: np.ndarray
) -> None:
    categories = range(len(builder.options.risk_thresholds) + 1)
    for before, after in product(categories, categories):
        members = (old == before) & (new == after)
        builder.record(
            "reclassification",
            baseline=other,
            old=before,
            new=after,
            n=int(members.sum()),
            events=int(at.case[members].sum()),
            fewest_people=at.rows.fewest_people(at.case, members),
            observed=at.observed(members),
        )
