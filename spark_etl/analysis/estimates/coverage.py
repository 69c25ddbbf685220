"""What is gained by keeping only the confident rows, beside just keeping the extreme scores."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from cvd_core.catalogue import THRESHOLD
from cvd_core.results import ALL
from spark_etl.analysis.estimates.sheet import Basis, Sheet, once
from spark_etl.analysis.sample import Rows
from spark_etl.analysis.statistics import discrimination
from spark_etl.analysis.statistics.inference import UndefinedError, proportion

_STEPS = 20


def coverage_curves(sheet: Sheet) -> None:
    rows = sheet.labelled()
    if not len(rows) or not rows.model.is_probability:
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
            sheet.record(
                "coverage",
                rule=rule,
                n=len(case),
                cases=int(case.sum()),
                coverage=coverage,
                auroc=auroc,
            )


def _coverage(sheet: Sheet, statistic: str, rows: Rows, outcome: np.ndarray) -> None:
    confident = sheet.members()[rows.index]
    basis = replace(
        Basis.of(rows, outcome), fewest_people=rows.fewest_people(2 * confident + outcome)
    )
    method = "share of the rows that are confident, Wilson interval"
    sheet.add_twins(statistic, "", basis, method, lambda person: proportion(confident, person))


def confident_share(sheet: Sheet) -> None:
    """For the confident subset: its coverage, and the AUROC of as many rows furthest from 0.5."""
    whole = replace(sheet, subset=ALL)
    rows, at_risk = whole.labelled(), whole.followed()
    _coverage(sheet, "coverage", rows, rows.case)
    _coverage(sheet, "coverage_at_risk", at_risk, at_risk.event)

    confident = sheet.members()[rows.index]
    distance, count = np.abs(rows.score - THRESHOLD), confident.sum(keepdims=True)
    least = discrimination.least_certainty(distance, count) if count else np.inf
    extreme = rows.take(distance >= least)

    def place() -> discrimination.Placements:
        return discrimination.placements(extreme.probability(), extreme.case)

    placed = once(place)
    sheet.add_twins(
        "auroc_same_coverage",
        "",
        Basis.of(extreme, extreme.case),
        f"DeLong, on as many rows as are confident but chosen by distance from {THRESHOLD}",
        lambda person: placed().auroc(person),
    )
