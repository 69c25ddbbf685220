"""Counts that explain a cohort: who was excluded and why, and what a refresh changed."""

from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.inputs.withdrawals import has_withdrawn
from cvd_core.outputs.cohort_facts import AttritionStep, Refresh
from spark_etl.sources.schemas import Integers

COMPARED_COLUMNS = ("person_id", "image_id", "label", "event")


def attrition(
    person: Integers, exclusion: pa.Array, withdrawn: pa.Array, reasons: list[str]
) -> list[AttritionStep]:
    """What is left after each step, given each photograph's person as a number from zero."""
    steps = ["listed", "withdrawn", *reasons]
    failed = pc.index_in(exclusion, pa.array(reasons, pa.string()))
    removed_at = failed.fill_null(len(reasons)).to_numpy() + 2
    person_removed_at = np.zeros(person.max() + 1, removed_at.dtype)
    np.maximum.at(person_removed_at, person, removed_at)

    removed = {
        "people": np.bincount(person_removed_at, minlength=len(steps) + 1),
        "photographs": np.bincount(removed_at, minlength=len(steps) + 1),
    }
    removed["people"][1], removed["photographs"][1] = len(withdrawn.unique()), len(withdrawn)
    return [
        AttritionStep(
            step=step,
            **{unit: int(counts[place + 1 :].sum()) for unit, counts in removed.items()},
            **{f"{unit}_removed": int(counts[place]) for unit, counts in removed.items()},
        )
        for place, step in enumerate(steps)
    ]


def changes(
    before: pa.Table | None, after: pa.Table, withdrawals: pa.Array, purged: int
) -> Refresh:
    """How a refresh differs from the cohort it replaces, from which `purged` people have gone."""
    before = after.schema.empty_table() if before is None else before

    def people(rows: pa.Table, outcome: str) -> pa.ChunkedArray:
        return rows["person_id"].filter(pc.equal(rows[outcome], 1))

    def gained(old: pa.ChunkedArray, new: pa.ChunkedArray) -> int:
        return len(new.filter(pc.invert(pc.is_in(new, old))).unique())

    gone = before["person_id"].filter(has_withdrawn(before["person_id"], withdrawals))
    new_photographs = pc.sum(pc.invert(pc.is_in(after["image_id"], before["image_id"]))).as_py()
    return Refresh(
        refreshed=datetime.now(UTC).isoformat(timespec="seconds"),
        photographs=len(after),
        new_photographs=new_photographs,
        removed_photographs=len(before) + new_photographs - len(after),
        new_people=gained(before["person_id"], after["person_id"]),
        new_cases=gained(people(before, "label"), people(after, "label")),
        new_events=gained(people(before, "event"), people(after, "event")),
        withdrawals=len(gone.unique()) + purged,
    )
