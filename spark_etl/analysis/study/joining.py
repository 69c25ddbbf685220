"""Joins a cohort's photographs to every model's scores."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core import tables
from cvd_core.results import CROSS_VALIDATION
from cvd_core.splits import DEVELOPMENT, INTERNAL
from spark_etl.analysis.assembly import numbers
from spark_etl.analysis.sample import Score
from spark_etl.analysis.study.models import StudyModels

_PARTS = ("score", "corrected_score", "sd", "confident", "gap", "fold")
_READ = ("image_id", "model", "status", "content_hash", "sharpness", *_PARTS)
_ORDER = [(column, "ascending") for column in ("person_id", "photo_date", "image_id")]
_SCORED = pc.field("status") == "ok"


@dataclass(frozen=True)
class ScoredCohort:
    """Photographs sorted by person, date and image, and what scoring found for each."""

    name: str
    rows: pa.Table
    scores: dict[str, Score]
    content_hash: pa.ChunkedArray
    sharpness: np.ndarray
    ungradable: np.ndarray
    folds: dict[str, np.ndarray]
    """Of each model whose scores are out-of-fold ones; NaN where it has none."""


def in_order(rows: pa.Table) -> pa.Table:
    return rows.sort_by(_ORDER)


def read_scores(location: str) -> pa.Table:
    """The columns that the analysis uses, empty where the table lacks them."""
    with tables.open_published(location) as parquet:
        scores = parquet.read([name for name in _READ if name in parquet.schema_arrow.names])
    for name in set(_READ) - set(scores.column_names):
        scores = scores.append_column(name, pa.nulls(len(scores)))
    return scores


def join_scores(name: str, rows: pa.Table, scores: pa.Table, models: StudyModels) -> ScoredCohort:
    """The cohort with its scores. Excluded photographs stay."""
    rows = in_order(rows)
    # Blank frames are alike without being of the same person, and nothing learns from them.
    read = _matching(rows, scores.filter(_SCORED & pc.field("content_hash").is_valid()))
    ungradable = scores.filter(pc.field("status") == "ungradable")
    of_models = {
        model: _score(rows, _of_model(rows, scores, facts.recalibrates or model), facts.target)
        for model, facts in models.facts.items()
    }
    return ScoredCohort(
        name,
        rows,
        of_models,
        read["content_hash"].cast(pa.string()),
        numbers(read["sharpness"]),
        pc.is_in(rows["image_id"], ungradable["image_id"]).to_numpy(),
        folds={},
    )


def cross_validated(cohort: ScoredCohort, models: StudyModels) -> ScoredCohort | None:
    """The development cohort as one split, with out-of-fold scores where the models have them.

    The study's other trained models learnt from these people, and are left out.
    """
    location = models.study.layout.cross_validation(cohort.name)
    made = tables.read_provenance(location)
    if made is None:
        return None
    current = {
        m for m, index in models.indexes.items() if made.upstream.get(m) == index.fingerprint
    }
    table, scores, folds = read_scores(location), {}, {}
    for model, score in cohort.scores.items():
        members = set(models.members(model))
        if members <= models.study.brought_models.keys():
            scores[model] = score
        elif members <= current:
            found = _of_model(cohort.rows, table, model)
            scores[model] = _score(cohort.rows, found, models.facts[model].target)
            folds[model] = numbers(found["fold"])
    folded = pc.is_in(cohort.rows["split"], pa.array([DEVELOPMENT, INTERNAL]))
    split = pc.if_else(folded, CROSS_VALIDATION, pa.scalar(None, pa.string()))
    rows = cohort.rows.drop_columns("split").append_column("split", split)
    return replace(cohort, rows=rows, scores=scores, folds=folds) if folds else None


def _matching(rows: pa.Table, scores: pa.Table) -> pa.Table:
    """For each photograph its first row of `scores`, or an empty one."""
    return scores.take(pc.index_in(rows["image_id"], scores["image_id"]))


def _of_model(rows: pa.Table, scores: pa.Table, model: str) -> pa.Table:
    return _matching(rows, scores.filter(_SCORED & (pc.field("model") == model)))


def _score(rows: pa.Table, found: pa.Table, target: str | None) -> Score:
    values, corrected, sd, confident, gap = (numbers(found[part]) for part in _PARTS[:-1])
    score = Score(values)
    if not np.isnan(corrected).all():
        score.corrected = corrected
    if not np.isnan(confident).all():
        score.sd, score.confident = sd, confident == 1
    if target:
        known = target in rows.column_names
        score.truth, score.gap = numbers(rows[target] if known else pa.nulls(len(rows))), gap
    return score
