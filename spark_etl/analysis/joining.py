"""Joins each cohort's photographs to every model's scores, in one Spark query."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core import progress, tables
from cvd_core.catalogue import MODELS
from cvd_core.study import Study
from spark_etl.analysis.assembly import numbers
from spark_etl.analysis.leaks import StudyModels
from spark_etl.analysis.sample import Score
from spark_etl.analysis.study_samples import ScoredCohort
from spark_etl.arrow import to_arrow, to_spark
from spark_etl.session import spark_session

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_PARTS = ("score", "corrected_score", "sd", "confident")
_READ = ("image_id", "model", "status", "content_hash", *_PARTS)
_ORDER = [(column, "ascending") for column in ("person_id", "photo_date", "image_id")]


def join_scores(
    study: Study, photographs: Mapping[str, pa.Table], trained: StudyModels
) -> list[ScoredCohort]:
    """Each cohort's rows gain `content_hash` and `ungradable`. Excluded photographs stay."""
    cohorts = {name: rows.sort_by(_ORDER) for name, rows in photographs.items()}
    scores = {name: tables.read_table(study.layout.scores(name), _READ) for name in cohorts}
    named = {model for table in scores.values() for model in table["model"].unique().to_pylist()}
    models = [model for model in MODELS if model in named] + sorted(named - MODELS.keys())
    keys = {
        name: rows.select(["image_id"]).append_column("row", pa.array(np.arange(len(rows))))
        for name, rows in cohorts.items()
    }
    spark = spark_session()
    with progress.task("Joining the scores to the cohorts"):
        wide = to_arrow(
            _widen(to_spark(spark, _stack(keys)), to_spark(spark, _stack(scores)), models)
        )
    return [
        _scored(name, rows, wide.filter(pc.field("cohort") == name).sort_by("row"), models, trained)
        for name, rows in cohorts.items()
    ]


def _stack(by_cohort: Mapping[str, pa.Table]) -> pa.Table:
    return pa.concat_tables(
        table.append_column("cohort", pa.repeat(name, len(table)))
        for name, table in by_cohort.items()
    )


def _widen(photographs: DataFrame, scores: DataFrame, models: list[str]) -> DataFrame:
    from pyspark.sql import functions as F

    scored = F.col("status") == "ok"
    # Columns are named by position, since a model from elsewhere may have any name.
    each_model = [
        F.max(F.when(scored & (F.col("model") == model), F.col(part))).alias(f"{part}_{number}")
        for number, model in enumerate(models)
        for part in _PARTS
    ]
    return (
        photographs.join(scores, ["cohort", "image_id"], "left")
        .groupBy("cohort", "image_id", "row")
        .agg(
            # Blank frames are alike without being of the same person, and nothing learns from them.
            F.max(F.when(scored, F.col("content_hash"))).alias("content_hash"),
            F.max(F.col("status") == "ungradable").alias("ungradable"),
            *each_model,
        )
    )


def _scored(
    name: str, rows: pa.Table, wide: pa.Table, models: list[str], trained: StudyModels
) -> ScoredCohort:
    added = ["content_hash", "ungradable"]
    rows = rows.select([column for column in rows.column_names if column not in added])
    for column in added:
        rows = rows.append_column(column, wide[column])
    scores = {}
    for number, model in enumerate(models):
        score, corrected, sd, confident = (numbers(wide[f"{part}_{number}"]) for part in _PARTS)
        if not trained.members(model):
            scores[model] = Score(score, is_equation=True)
        elif np.isnan(confident).all():
            scores[model] = Score(score, corrected)
        else:
            scores[model] = Score(score, corrected, sd, confident == 1)
    return ScoredCohort(name, rows, scores)
