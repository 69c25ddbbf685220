"""Counts that explain a cohort: who was excluded and why, what it lacks, what a refresh changed."""

from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.catalogue import RISK_FACTORS
from cvd_core.inputs.withdrawals import has_withdrawn

COMPARED_COLUMNS = ("person_id", "image_id", "label", "event")


def attrition(rows: pa.Table, withdrawn: pa.Array, exclusions: list[str]) -> list[dict[str, Any]]:
    """What is left after each step. A person is removed with their last photograph."""
    steps = ["listed", "withdrawn", *exclusions]
    failed = pc.index_in(rows["exclusion"], pa.array(exclusions, pa.string()))
    removed_at = failed.fill_null(len(exclusions)).to_numpy() + 2
    people = rows["person_id"].combine_chunks().dictionary_encode()
    person_removed_at = np.zeros(len(people.dictionary), removed_at.dtype)
    np.maximum.at(person_removed_at, people.indices.to_numpy(), removed_at)

    removed = {
        "people": np.bincount(person_removed_at, minlength=len(steps) + 1),
        "photographs": np.bincount(removed_at, minlength=len(steps) + 1),
    }
    removed["people"][1], removed["photographs"][1] = len(withdrawn.unique()), len(withdrawn)
    return [
        {"step": step}
        | {unit: int(counts[place + 1 :].sum()) for unit, counts in removed.items()}
        | {f"{unit}_removed": int(counts[place]) for unit, counts in removed.items()}
        for place, step in enumerate(steps)
    ]


def limits(rows: pa.Table | None, no_follow_up: str | None, notes: list[str]) -> list[str]:
    """What a cohort cannot tell, in sentences. Its `rows` may be yet to be made."""
    lines = []
    if rows and (unknown := [name for name in RISK_FACTORS if rows[name].null_count == len(rows)]):
        lines.append(f"No photograph has a value of {', '.join(unknown)}.")
    if no_follow_up:
        lines.append(f"There is no follow-up. {no_follow_up}")
    return lines + notes


def changes(before: pa.Table | None, after: pa.Table, withdrawals: pa.Array) -> dict[str, Any]:
    """How a refresh differs from the cohort it replaces. Cases and events count people."""
    before = after.schema.empty_table() if before is None else before

    def people(rows: pa.Table, outcome: str) -> pa.ChunkedArray:
        return rows["person_id"].filter(pc.equal(rows[outcome], 1))

    def gained(old: pa.ChunkedArray, new: pa.ChunkedArray) -> int:
        return len(new.filter(pc.invert(pc.is_in(new, old))).unique())

    gone = before["person_id"].filter(has_withdrawn(before["person_id"], withdrawals))
    new_photographs = pc.sum(pc.invert(pc.is_in(after["image_id"], before["image_id"]))).as_py()
    return {
        "refreshed": datetime.now(UTC).isoformat(timespec="seconds"),
        "photographs": len(after),
        "new_photographs": new_photographs,
        "removed_photographs": len(before) + new_photographs - len(after),
        "new_people": gained(before["person_id"], after["person_id"]),
        "new_cases": gained(people(before, "label"), people(after, "label")),
        "new_events": gained(people(before, "event"), people(after, "event")),
        "withdrawals": len(gone.unique()),
    }
