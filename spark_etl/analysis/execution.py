"""Computes the pieces of an analysis: in this process, or as one grouped apply on Spark."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from cvd_core import progress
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
_ROWS_TO_START_SPARK = 20_000_000
# Spark sends a sample to each task that shares in it, which takes as long as a few pieces do.
_FEWEST_PIECES_A_TASK = 8
# With many more partitions than tasks, the hash seldom gives two tasks the same one.
_PARTITIONS_A_TASK = 8

_COMPUTED = [table for table in TABLES if table not in ("samples", "baseline")]
_IS_TEXT = {c.name: c.type == pa.string() for table in _COMPUTED for c in TABLES[table]} | {
    "table": True,
    "piece": False,
    "position": False,
}
"""Every table's columns side by side, for the rows that a task returns."""


def compute(samples: Sequence[Sample], options: Options) -> Frames:
    """The result tables. Spark computes them, unless it would take longer to start."""
    pieces = plan(samples, options)
    work = sum(_work(piece, samples) for piece in pieces) * max(options.resamples // 1000, 1)
    spark = None if stays_in_process(is_small=work <= _ROWS_TO_START_SPARK) else spark_session()
    with progress.task("Computing the statistics"):
        if spark is None:
            return compute_here(samples, options)
        return compute_on_spark(spark, samples, options, parallelism(spark))


def compute_here(samples: Sequence[Sample], options: Options) -> Frames:
    pieces = plan(samples, options)
    parts = [
        _result_rows(sample, options, {n: p for n, p in enumerate(pieces) if p.sample == number})
        for number, sample in enumerate(samples)
    ]
    return _as_tables(pd.concat(parts) if parts else _typed([]))


def compute_on_spark(
    spark: SparkSession, samples: Sequence[Sample], options: Options, cores: int
) -> Frames:
    """One Spark job. A task has all of a sample's rows, so no estimate depends on `cores`."""

    tasks = _share_out(plan(samples, options), samples, cores)
    if not tasks:
        return _as_tables(_typed([]))
    outlines, inputs = {}, []
    for number in sorted({task.sample for task in tasks}):
        outlines[number], columns = _without_arrays(samples[number])
        sharing = [n for n, task in enumerate(tasks) if task.sample == number]
        inputs.append(_rows_for_tasks(spark, columns, sharing))

    def run_task(rows: pd.DataFrame) -> pd.DataFrame:
        task = tasks[rows["task"].iloc[0]]
        sample = _with_arrays(outlines[task.sample], rows)
        return _result_rows(sample, options, task.pieces)

    schema = ", ".join(f"`{c}` {'string' if text else 'double'}" for c, text in _IS_TEXT.items())
    rows: DataFrame = reduce(lambda a, b: a.unionByName(b, allowMissingColumns=True), inputs)
    grouped = rows.repartition(_PARTITIONS_A_TASK * len(tasks), "task").groupBy("task")
    return _as_tables(collect_arrow(grouped.applyInPandas(run_task, schema)).to_pandas())


def _result_rows(sample: Sample, options: Options, pieces: dict[int, Piece]) -> pd.DataFrame:
    rows, builder = [], None
    for number, piece in pieces.items():
        # Neighbouring pieces often have the same rows, which a builder finds only once.
        if builder is None or (builder.model, builder.subset) != (piece.model, piece.subset):
            builder = ResultBuilder(sample, piece.model, piece.subset, options)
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


@dataclass(frozen=True)
class _Task:
    sample: int
    pieces: dict[int, Piece]
    """By their places in the plan."""


def _work(piece: Piece, samples: Sequence[Sample]) -> int:
    return _ROWS_A_PIECE + len(samples[piece.sample].person)


def _share_out(pieces: list[Piece], samples: Sequence[Sample], cores: int) -> list[_Task]:
    """Tasks of about equal work: at least one for each sample, and more for the larger ones."""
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
            _Task(sample, {n: pieces[n] for n in sorted(by_kind[share::shares])})
            for share in range(shares)
        ]
    return tasks


@dataclass(frozen=True)
class _Column:
    """Stands for one of a sample's arrays while its rows are Spark's."""

    name: str
    dtype: np.dtype


def _without_arrays(sample: Sample) -> tuple[Sample, dict[str, np.ndarray]]:
    """The sample's names and settings, and apart from them its arrays as named columns."""
    columns: dict[str, np.ndarray] = {}
    numbers: dict[str, count[int]] = defaultdict(count)

    def set_aside(array: np.ndarray) -> _Column:
        # Named by type, so that the samples' columns can be put under one another.
        name = f"{array.dtype.name}_{next(numbers[array.dtype.name])}"
        columns[name] = array
        return _Column(name, array.dtype)

    return replacing(sample, np.ndarray, set_aside), columns


def _with_arrays(outline: Sample, rows: pd.DataFrame) -> Sample:
    order = np.argsort(rows["row"].to_numpy(), kind="stable")
    return replacing(outline, _Column, lambda c: rows[c.name].to_numpy(c.dtype)[order])


def _rows_for_tasks(
    spark: SparkSession, columns: dict[str, np.ndarray], tasks: list[int]
) -> DataFrame:
    from pyspark.sql import functions as F

    frame = pd.DataFrame(columns, copy=False)
    rows = spark.createDataFrame(frame.assign(row=np.arange(len(frame), dtype=np.int32)))
    return rows.withColumn("task", F.explode(F.array(*map(F.lit, tasks))))
