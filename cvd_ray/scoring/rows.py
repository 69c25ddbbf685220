"""The rows of the scores table: one for every photograph and model, with a score or a reason."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.tables import SCORES
from cvd_ray.features.encoders import Encoder
from cvd_ray.features.store import GRADING, Encoded
from cvd_ray.networks.predictor import Summary

_NUMBERS = [pa.field(name, pa.float64()) for name in Summary._fields if name not in SCORES.names]
_OF_THE_FILE = [column for column in GRADING if column.name not in SCORES.names]
SCHEMA = pa.schema([*SCORES, *_NUMBERS, *_OF_THE_FILE])
IMPUTED = pa.field("imputed", pa.list_(pa.string()))
"""The inputs that were filled. It is counted, and not published."""


@dataclass(frozen=True)
class Scored:
    """One model's result for every row of a partition."""

    summary: Summary
    lacks: pa.Array
    """Why the row's records are not enough for this model; null if they are."""
    grading: pa.Table | None = None
    """Of the photographs, if the score depends on them."""
    imputed: dict[str, np.ndarray] = field(default_factory=dict)


class Partition:
    """Some cohort rows, their stored features, and what the models so far have made of them."""

    def __init__(self, rows: pa.Table, store: str) -> None:
        self.rows = rows
        self.scored: dict[str, Scored] = {}
        self._encoded = Encoded(store, rows)
        self._read: dict[str, tuple[pa.Table, np.ndarray]] = {}

    def photographs(self, encoder: Encoder) -> tuple[pa.Table, np.ndarray]:
        """Return each row's grading, and the features of those that are `ok`."""
        if encoder.name not in self._read:
            self._read[encoder.name] = self._encoded.read(encoder)
        return self._read[encoder.name]


class Scorer(Protocol):
    """Whatever gives rows of the scores table. It travels to the workers."""

    @property
    def name(self) -> str: ...

    @property
    def columns(self) -> Sequence[str]:
        """The cohort columns that it reads, any of which a cohort may lack."""

    def score(self, partition: Partition) -> Scored: ...


def point_estimates(scores: np.ndarray) -> Summary:
    """Return the summary of scores that have no interval."""
    nothing = np.full(len(scores), np.nan)
    return Summary(**dict.fromkeys(Summary._fields, nothing) | {"score": scores})


def score_partition(rows: pa.Table, scorers: Sequence[Scorer], store: str) -> pa.Table:
    """Return the scores of rows that carry their places in the store, model after model."""
    partition = Partition(rows, store)
    for scorer in scorers:
        partition.scored[scorer.name] = scorer.score(partition)
    gradings = (found.grading for found in partition.scored.values() if found.grading is not None)
    # Every model's rows get the quality measures, so that one filter suits them all.
    unseen = pa.table([pa.nulls(len(rows), column.type) for column in GRADING], GRADING)
    grading = next(gradings, unseen)
    return pa.concat_tables(
        _as_table(name, scored, rows, grading) for name, scored in partition.scored.items()
    )


def _as_table(model: str, scored: Scored, rows: pa.Table, grading: pa.Table) -> pa.Table:
    status, reason = pc.if_else(scored.lacks.is_null(), "ok", "missing_input"), scored.lacks
    if scored.grading is not None:
        graded = pc.equal(scored.grading["status"], "ok")
        status = pc.if_else(graded, status, scored.grading["status"])
        reason = pc.if_else(graded, reason, scored.grading["reason"])
    columns = {
        "person_id": rows["person_id"],
        "image_id": rows["image_id"],
        "model": pa.repeat(model, len(rows)),
        "status": status,
        "reason": reason,
        **scored.summary.columns(),
        **{column.name: grading[column.name] for column in _OF_THE_FILE},
        IMPUTED.name: _imputed_names(scored),
    }
    return pa.Table.from_pydict(columns, pa.schema([*SCHEMA, IMPUTED]))


def _imputed_names(scored: Scored) -> pa.Array:
    has_score = ~np.isnan(scored.summary.score)
    filled = np.array([*scored.imputed.values()], bool).reshape(-1, len(has_score)).T
    filled &= has_score[:, None]
    names = pa.array(scored.imputed, pa.string()).take(np.nonzero(filled)[1])
    return pa.ListArray.from_arrays(np.append(0, filled.sum(axis=1).cumsum()), names)
