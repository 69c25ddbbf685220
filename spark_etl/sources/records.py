"""Running a reader on Spark: one pass over an export, which every outcome then shares."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial, reduce
from math import ceil

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.functions import expr

from cvd_core import storage
from cvd_core.inputs.cells import CellCount
from cvd_core.inputs.user_tables import Part, UserTable
from spark_etl.session import collect_arrow, parallelism, spark_schema
from spark_etl.sources import validation
from spark_etl.sources.catalog import CatalogTable, without_blanks
from spark_etl.sources.identifiers import Roster
from spark_etl.sources.quality import QUALITY, Check, Quality, Tally
from spark_etl.sources.reader import Reader, Records
from spark_etl.sources.scan import Scan
from spark_etl.sources.schemas import name_of

SMALLEST_PART_BYTES = 4 << 20
_LARGEST_PART_BYTES = 64 << 20
_PARTS_A_TASK = 16
_ROWS_A_LIST = 20_000


@contextmanager
def read_records(
    spark: SparkSession, reader: Reader, roster: Roster
) -> Iterator[tuple[Records, Quality]]:
    """The records of the people on the roster, and the export's data-quality counts.

    Raises InputError if those show a broken export. The DataFrames last until the block ends.
    """
    cores = parallelism(spark)
    scan = Scan(reader, roster, _parts(reader, cores))
    with ExitStack() as caches:

        def cached(frame: DataFrame) -> DataFrame:
            caches.callback(frame.unpersist)
            return frame.persist()

        parsed = cached(_parsed(spark, scan, cores))
        by_part = _quality_by_part(parsed, len(scan.parts))
        quality = validation.require_sound(scan, by_part)
        reader.review(quality)
        frames = {rows.name: parsed.selectExpr(f"inline({rows.name})") for rows in reader.yields}
        records, compared = reader.join(frames), Quality()
        if where := _admission_column(reader):
            records = replace(records, events=cached(_dated(records.events, frames["admissions"])))
            compared.enter(*_unlisted_admissions(records.events, where))
        reader.compare_tables(frames, compared)
        validation.require_sound_comparison(compared)
        quality.add(compared)
        yield records, quality


def _parts(reader: Reader, cores: int) -> list[tuple[int, Part | None]]:
    """A catalog's table is one part, which Spark divides as it sees fit."""
    stored = [table.stored for table in reader.tables]
    files = storage.stat_many(each.location for each in stored if isinstance(each, UserTable))
    even = sum(file.size for file in files.values()) // (cores * _PARTS_A_TASK * 3 // 4)
    size = min(max(even, SMALLEST_PART_BYTES), _LARGEST_PART_BYTES)
    return [
        (number, part)
        for number, table in enumerate(stored)
        for part in (table.parts(size) if isinstance(table, UserTable) else [None])
    ]


def _schema(reader: Reader) -> pa.Schema:
    """A task has one output, and a table may hold several kinds of row: each has a list column."""
    lists = {rows.name: pa.list_(pa.struct(list(rows.schema))) for rows in reader.yields}
    return pa.schema(lists | {"part": pa.int32(), "quality": QUALITY})


def _parsed(spark: SparkSession, scan: Scan, cores: int) -> DataFrame:
    schema = spark_schema(_schema(scan.reader))
    files = [number for number, (_, part) in enumerate(scan.parts) if part]
    # A task takes time to start, so each reads several parts, dealt out in turn.
    is_divided = len(files) > len(scan.reader.tables)
    tasks = min(len(files), ceil(len(files) / (_PARTS_A_TASK * cores)) * cores) if is_divided else 1
    read = partial(_read_files, scan, [files[task::tasks] for task in range(tasks)])
    frames = [spark.range(tasks, numPartitions=tasks).mapInArrow(read, schema)]
    for number in range(len(scan.parts)):
        table = scan.table_of(number)
        if isinstance(table.stored, CatalogTable):
            rows = table.stored.frame(table.stored_columns)
            frames.append(rows.mapInArrow(partial(_read_rows, scan, number), schema))
    return reduce(lambda whole, frame: whole.unionByName(frame), frames)


def _read_files(
    scan: Scan, parts_of_task: list[list[int]], tasks: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for task in (number for batch in tasks for number in batch["id"].to_pylist()):
        if task == 0:
            yield from _as_lists([scan.photographs()], _schema(scan.reader))
        for part in parts_of_task[task]:
            yield from _read_part(scan, part, scan.stored_rows(part))


def _read_rows(scan: Scan, part: int, rows: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    return _read_part(scan, part, map(without_blanks, rows))


def _read_part(scan: Scan, part: int, rows: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    schema, quality = _schema(scan.reader), Quality()
    yield from _as_lists(scan.parse(part, rows, quality), schema)
    yield _row(schema, part=pa.array([part], pa.int32()), quality=quality.to_arrow())


def _as_lists(tables: Iterable[pa.Table], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    waiting: dict[str, list[pa.Table]] = defaultdict(list)

    def flushed(name: str) -> Iterator[pa.RecordBatch]:
        for rows in pa.concat_tables(waiting.pop(name)).combine_chunks().to_batches(_ROWS_A_LIST):
            # Arrow would send all of the buffers that a slice looks into.
            entries = pa.concat_arrays([rows.to_struct_array()])
            yield _row(schema, **{name: pa.ListArray.from_arrays([0, len(entries)], entries)})

    for table in tables:
        waiting[name_of(table)].append(table)
        if sum(map(len, waiting[name_of(table)])) >= _ROWS_A_LIST:
            yield from flushed(name_of(table))
    for name in list(waiting):
        yield from flushed(name)


def _row(schema: pa.Schema, **cells: pa.Array) -> pa.RecordBatch:
    return pa.record_batch(
        [cells.get(each.name, pa.nulls(1, each.type)) for each in schema], schema
    )


def _quality_by_part(parsed: DataFrame, parts: int) -> list[Quality]:
    counted = collect_arrow(parsed.where("part IS NOT NULL").select("part", "quality"))
    by_part = [Quality() for _ in range(parts)]
    for part, quality in zip(counted["part"].to_pylist(), counted["quality"], strict=True):
        by_part[part].add(Quality.from_arrow(quality))
    return by_part


def _admission_column(reader: Reader) -> str | None:
    dated = (t for t in reader.tables if t.role != "admissions" and "admission_id" in t.columns)
    return next((table.where("admission_id") for table in dated if reader.has("admissions")), None)


def _dated(events: DataFrame, admissions: DataFrame) -> DataFrame:
    """The events, with their admissions' dates. Of two dates of one, the earlier counts."""
    listed = admissions.selectExpr("person", "admission", "date AS admitted", "true AS is_listed")
    joined = events.hint("shuffle_hash").join(listed, ["person", "admission"], "left")
    dates = expr("min(admitted) AS admitted"), expr("bool_or(is_listed) AS is_listed")
    distinct = joined.groupBy(*events.columns).agg(*dates)
    return distinct.withColumn("date", expr("coalesce(date, admitted)")).drop("admitted")


def _unlisted_admissions(events: DataFrame, where: str) -> tuple[Check, Tally]:
    admissions = events.where("admission IS NOT NULL").select("person", "admission", "is_listed")
    named, listed = admissions.distinct().selectExpr("count(*)", "count(is_listed)").collect()[0]
    return Check(where, "in the table of admissions"), Tally(CellCount(named, named - listed))
