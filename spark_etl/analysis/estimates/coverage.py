"""What is gained by keeping only the confident rows, beside just keeping the extreme scores."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from cvd_core.results import ALL
from cvd_core.targets.prevalent import THRESHOLD
from spark_etl.analysis.estimates.builder import Basis, ResultBuilder, once
from spark_etl.analysis.sample import Rows
from spark_etl.analysis.statistics import discrimination
from spark_etl.analysis.statistics.inference import UndefinedError, proportion

_STEPS = 20


def coverage_curves(builder: ResultBuilder) -> None:
    rows = builder.labelled
    if not len(rows):
        return
    distance = np.abs(rows.score - THRESHOLD)
    rules = {"distance": distance}
    if rows.model.sd is not None:
        # The floor ranks rows without any spread first, by their distance.
        rules["uncertainty"] = distance / np.maximum(rows.model.sd[rows.index], 1e-12)
    rank = discrimination.ranks(rows.score)
    counts = np.unique(-(np.arange(1, _STEPS + 1) * len(rows) // -_STEPS))
    for rule, certainty in rules.items():
        for least in np.unique(discrimination.least_certainty(certainty, counts))[::-1]:
            kept = certainty >= least
            case, auroc = rows.case[kept], None
            with suppress(UndefinedError):
                auroc = discrimination.auroc_of_counts(
                    *discrimination.class_counts(rank[kept], case)
                )
            coverage = len(case) / len(rows)
            builder.record(
                "coverage",
                rule=rule,
                n=len(case),
                cases=int(case.sum()),
                coverage=coverage,
                auroc=auroc,
            )


def _coverage(builder: ResultBuilder, statistic: str, rows: Rows, outcome: np.ndarray) -> None:
    confident = builder.members()[rows.index]
    basis = replace(
        Basis.of(rows, outcome), fewest_people=rows.fewest_people(2 * confident + outcome)
    )
    builder.add_twins(statistic, "", basis, lambda person: proportion(confident, person))


def confident_share_at_risk(builder: ResultBuilder) -> None:
    at_risk = replace(builder, subset=ALL).followed
    _coverage(builder, "coverage_at_risk", at_risk, at_risk.event)


def confident_share(builder: ResultBuilder) -> None:
    rows = replace(builder, subset=ALL).labelled
    _coverage(builder, "coverage", rows, rows.case)


def same_coverage(builder: ResultBuilder) -> None:
    """The AUROC of as many rows as are confident, taken from those furthest from 0.5."""
    rows = replace(builder, subset=ALL).labelled
    confident = builder.members()[rows.index]
    distance, count = np.abs(rows.score - THRESHOLD), confident.sum(keepdims=True)
    least = discrimination.least_certainty(distance, count) if count else np.inf
    extreme = rows.take(distance >= least)
    placed = once(lambda: discrimination.placements(extreme.score, extreme.case))
    basis = Basis.of(extreme, extreme.case)
    builder.add_twins("auroc_same_coverage", "", basis, lambda person: placed().auroc(person))
