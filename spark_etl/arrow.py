"""Arrow tables into Spark and back, whatever the session's settings and on PySpark 3.5 too."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import pyarrow as pa

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

_BATCH_ROWS = 1 << 16
_PACKED = "batch binary"


def _pack(batch: pa.RecordBatch) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue().to_pybytes()


def _pack_each(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        yield pa.record_batch({"batch": [_pack(batch)]})


def _unpack_each(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        for packed in batch["batch"]:
            yield from pa.ipc.open_stream(packed.as_buffer())


def to_spark(spark: SparkSession, table: pa.Table) -> DataFrame:
    from pyspark.sql.pandas.types import from_arrow_schema

    packed = [(_pack(batch),) for batch in table.to_batches(_BATCH_ROWS)]
    return spark.createDataFrame(packed, _PACKED).mapInArrow(
        _unpack_each, from_arrow_schema(table.schema)
    )


def to_arrow(frame: DataFrame) -> pa.Table:
    from pyspark.sql.pandas.types import to_arrow_schema

    packed = frame.mapInArrow(_pack_each, _PACKED).collect()
    parts = [pa.ipc.open_stream(pa.py_buffer(row.batch)).read_all() for row in packed]
    return pa.concat_tables(parts) if parts else to_arrow_schema(frame.schema).empty_table()
