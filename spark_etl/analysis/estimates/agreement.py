"""Estimates that need no outcome: a predicted value against the truth, and eye against eye."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from spark_etl.analysis.estimates.builder import Basis, ResultBuilder, once
from spark_etl.analysis.sample import Rows, count_people
from spark_etl.analysis.statistics import prediction_error
from spark_etl.analysis.statistics.agreement import intraclass_correlation, limits_of_agreement
from spark_etl.analysis.statistics.inference import Estimate
from spark_etl.analysis.statistics.quantiles import DECILES, quantile_groups


def errors(builder: ResultBuilder) -> None:
    rows = builder.scored
    for statistic, method in {
        "mae": prediction_error.mae,
        "bias": prediction_error.bias,
        "r_squared": prediction_error.r_squared,
    }.items():
        compute = partial(method, rows.score, rows.truth)
        builder.add_twins(statistic, "", Basis.without_outcome(rows), compute)


def _tenths(rows: Rows, values: np.ndarray) -> Iterator[tuple[Rows, dict[str, int]]]:
    tenth = quantile_groups(values, DECILES)
    for number in np.unique(tenth).tolist():
        part = rows.take(tenth == number)
        yield part, {"bin": number + 1, "n": len(part), "fewest_people": count_people(part.person)}


def _sd(values: np.ndarray) -> float | None:
    return float(values.std(ddof=1)) if len(values) > 1 else None


def predicted_against_true(builder: ResultBuilder) -> None:
    for part, counts in _tenths(builder.scored, builder.scored.truth):
        builder.record(
            "predicted",
            **counts,
            mean_true=float(part.truth.mean()),
            mean_predicted=float(part.score.mean()),
            sd_predicted=_sd(part.score),
        )


def bland_altman(builder: ResultBuilder) -> None:
    rows = builder.scored
    limits, basis = once(lambda: limits_of_agreement(rows.score, rows.truth)), Basis.without_outcome
    builder.add("limit_of_agreement", "lower", basis(rows), lambda: Estimate(limits()[0]))
    builder.add("limit_of_agreement", "upper", basis(rows), lambda: Estimate(limits()[1]))
    for part, counts in _tenths(rows, rows.score + rows.truth):
        builder.record(
            "bland_altman",
            **counts,
            mean_value=float((part.score + part.truth).mean() / 2),
            mean_difference=float((part.score - part.truth).mean()),
            sd_difference=_sd(part.score - part.truth),
        )


def between_eyes(builder: ResultBuilder) -> None:
    rows = builder.scored
    left, right = rows.score, rows.of(builder.score.other_eye)
    correlation = partial(intraclass_correlation, left, right)
    builder.add("eye_agreement", "", Basis.without_outcome(rows), correlation)
