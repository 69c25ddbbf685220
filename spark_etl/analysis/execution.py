"""Computes the pieces of an analysis: in this process, or as one grouped apply on Spark."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from cvd_core import progress
from cvd_core.cores import usable_cores
from cvd_core.results import KEY, TABLES
from spark_etl.analysis.estimates.builder import Records, ResultBuilder
from spark_etl.analysis.plan import Piece, plan
from spark_etl.analysis.sample import Options, Sample, replacing
from spark_etl.session import collect_arrow, parallelism, spark_session, stays_in_process

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

Frames = dict[str, pd.DataFrame]

# Work is counted in rows, of which a piece costs this many however few it has.
_ROWS_A_PIECE = 1_000
# About half a minute on one core. Starting Spark and its workers takes a third of that.
_SMALL_JOB = 80_000_000
# NumPy lets other threads run while it loops, which is worth it only if the loops are long.
_ROWS_FOR_THREADS = 20_000
# Spark sends a sample to each task that shares in it, which takes as long as a few pieces do.
_FEWEST_PIECES_A_TASK = 8
# With many more partitions than tasks, the hash seldom gives two tasks the same one.
_PARTITIONS_A_TASK = 8
# A row of Spark's holds this many values of one column: it moves them three times as fast so.
_VALUES_A_ROW = 512
_USES_ARROW = "spark.sql.execution.arrow.pyspark.enabled"
_INPUT = "tasks array<int>, array int, start int, values array<double>"

_COMPUTED = [table for table in TABLES if table not in ("samples", "baseline")]
_IS_TEXT = {c.name: c.type == pa.string() for table in _COMPUTED for c in TABLES[table]} | {
    "table": True,
    "piece": False,
    "position": False,
}
"""Every table's columns side by side, for the rows that a task returns."""


@dataclass(frozen=True)
class _Task:
    sample: Sample
    pieces: dict[int, Piece]
    """By their places in the plan."""


@dataclass(frozen=True)
class _StandIn:
    """Takes the place of one of a sample's arrays, which reaches a task as rows of Spark's."""

    number: int
    dtype: np.dtype


def compute(samples: Sequence[Sample], options: Options) -> Frames:
    """The result tables. Spark computes them, unless the job is too small to gain by it."""
    pieces = plan(samples, options)
    work = sum(_work(piece, samples) for piece in pieces) * max(options.resamples // 1000, 1)
    spark = None if stays_in_process(is_small=work <= _SMALL_JOB) else spark_session()
    with progress.task("Computing the statistics"):
        if spark is None:
            return compute_here(samples, options)
        return compute_on_spark(spark, samples, options, parallelism(spark))


def compute_here(samples: Sequence[Sample], options: Options) -> Frames:
    from threadpoolctl import threadpool_limits

    is_long = any(len(sample.person) >= _ROWS_FOR_THREADS for sample in samples)
    cores = usable_cores() if is_long else 1
    tasks = _share_out(samples, options, cores)
    # One thread for each matrix product, as in Spark's tasks: more would change the last digits.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(cores) as threads:
        apply = threads.map if cores > 1 else map
        return _as_tables(pd.concat([_typed([]), *apply(partial(_run, options=options), tasks)]))


def compute_on_spark(
    spark: SparkSession, samples: Sequence[Sample], options: Options, cores: int
) -> Frames:
    """One Spark job. A task has all of a sample's rows, so no estimate depends on `cores`."""
    from pyspark.sql import functions as F

    outlines, arrays = _without_arrays(_share_out(samples, options, cores))
    if not outlines:
        return _as_tables(_typed([]))

    def run(rows: pd.DataFrame) -> pd.DataFrame:
        return _run(_with_arrays(outlines[rows["task"].iloc[0]], rows), options)

    schema = ", ".join(f"`{c}` {'string' if text else 'double'}" for c, text in _IS_TEXT.items())
    computed = (
        _to_spark(spark, arrays)
        .select(F.explode("tasks").alias("task"), "array", "start", "values")
        .repartition(_PARTITIONS_A_TASK * len(outlines), "task")
        .groupBy("task")
        .applyInPandas(run, schema)
    )
    return _as_tables(collect_arrow(computed).to_pandas())


def _to_spark(spark: SparkSession, arrays: pd.DataFrame) -> DataFrame:
    """Through Arrow, which older releases of Spark use only if asked. The setting is put back."""
    before = spark.conf.get(_USES_ARROW)
    spark.conf.set(_USES_ARROW, "true")
    try:
        return spark.createDataFrame(arrays, _INPUT)
    finally:
        spark.conf.set(_USES_ARROW, str(before))


def _run(task: _Task, options: Options) -> pd.DataFrame:
    rows, builder = [], None
    for number, piece in task.pieces.items():
        # Neighbouring pieces often have the same rows, which a builder finds only once.
        if builder is None or (builder.model, builder.subset) != (piece.model, piece.subset):
            builder = ResultBuilder(task.sample, piece.model, piece.subset, options)
        records: Records = defaultdict(list)
        builder.records = records
        piece.compute(builder)
        rows += [
            record | {"table": table, "piece": number, "position": position}
            for table in records
            for position, record in enumerate(records[table])
        ]
    return _typed(rows)


def _typed(rows: list[dict[str, Any]]) -> pd.DataFrame:
    frame = pd.DataFrame(rows, columns=list(_IS_TEXT), dtype=object)
    return pd.DataFrame(
        {
            name: frame[name].where(frame[name].notna(), "") if text else frame[name].astype(float)
            for name, text in _IS_TEXT.items()
        }
    )


def _as_tables(rows: pd.DataFrame) -> Frames:
    rows = rows.sort_values(["piece", "position"])
    return {
        table: rows.loc[rows["table"] == table, TABLES[table].names]
        .astype({c.name: c.type.to_pandas_dtype() for c in TABLES[table] if c.name not in KEY})
        .reset_index(drop=True)
        for table in _COMPUTED
    }


def _work(piece: Piece, samples: Sequence[Sample]) -> int:
    return _ROWS_A_PIECE + len(samples[piece.sample].person)


def _share_out(samples: Sequence[Sample], options: Options, cores: int) -> list[_Task]:
    """Tasks of about equal work: at least one for each sample, and more for the larger ones."""
    pieces = plan(samples, options)
    fair_share = sum(_work(piece, samples) for piece in pieces) / cores
    by_sample: dict[int, list[int]] = defaultdict(list)
    for number, piece in enumerate(pieces):
        by_sample[piece.sample].append(number)
    tasks = []
    for sample, numbers in by_sample.items():
        wanted = round(sum(_work(pieces[n], samples) for n in numbers) / fair_share)
        shares = max(min(wanted, len(numbers) // _FEWEST_PIECES_A_TASK), 1)
        # Dealing out each kind of estimate in turn gives every task its share of the costly ones.
        by_kind = sorted(numbers, key=lambda n: pieces[n].name)
        tasks += [
            _Task(samples[sample], {n: pieces[n] for n in sorted(by_kind[share::shares])})
            for share in range(shares)
        ]
    return tasks


def _without_arrays(tasks: list[_Task]) -> tuple[list[_Task], pd.DataFrame]:
    """The tasks' names and settings, and apart from them their arrays, each of which goes once."""
    arrays: dict[int, tuple[int, np.ndarray, set[int]]] = {}

    def set_aside(task: int, array: np.ndarray) -> _StandIn:
        number, _, needed_by = arrays.setdefault(id(array), (len(arrays), array, set()))
        needed_by.add(task)
        return _StandIn(number, array.dtype)

    outlines = [
        replace(task, sample=replacing(task.sample, np.ndarray, partial(set_aside, number)))
        for number, task in enumerate(tasks)
    ]
    rows = [
        (
            sorted(needed_by),
            number,
            start,
            array[start : start + _VALUES_A_ROW].astype(float, copy=False),
        )
        for number, array, needed_by in arrays.values()
        for start in range(0, max(len(array), 1), _VALUES_A_ROW)
    ]
    return outlines, pd.DataFrame(rows, columns=["tasks", "array", "start", "values"])


def _with_arrays(outline: _Task, rows: pd.DataFrame) -> _Task:
    parts = rows.sort_values("start").groupby("array")["values"]

    def restore(array: _StandIn) -> np.ndarray:
        return np.concatenate(parts.get_group(array.number).tolist()).astype(array.dtype)

    return replace(outline, sample=replacing(outline.sample, _StandIn, restore))
