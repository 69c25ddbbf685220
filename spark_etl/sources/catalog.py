"""Tables that are read in place, from a database of the caller's Spark session."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa

from cvd_core.errors import InputError
from cvd_core.inputs.delimited import blank_missing, header_key
from cvd_core.settings.cohorts import CATALOG
from spark_etl.session import callers_session, collect_arrow, spark_session, was_submitted

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

SAMPLE_ROWS = 100_000


def _quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def without_blanks(rows: pa.RecordBatch) -> pa.RecordBatch:
    """The rows with their text trimmed and empty cells null, as those of a file are."""
    texts = (pa.string(), pa.large_string())
    columns = [blank_missing(c.cast(pa.string())) if c.type in texts else c for c in rows.columns]
    return pa.record_batch(columns, names=rows.schema.names)


@dataclass(frozen=True)
class CatalogTable:
    """It answers as a `UserTable` does. Only the driver can read it."""

    database: str
    name: str
    types: dict[str, str]

    @property
    def location(self) -> str:
        return f"{CATALOG}{self.database}.{self.name}"

    @property
    def names_found(self) -> str:
        return f". Its columns are: {', '.join(self.types)}"

    def has(self, column: str) -> bool:
        return header_key(column) in map(header_key, self.types)

    def where(self, column: str) -> str:
        return f"{self.location}, column '{column}'"

    def require(self, columns: Iterable[str]) -> None:
        if absent := [f"there is no column '{name}'" for name in columns if not self.has(name)]:
            raise InputError(f"{self.location}: {'; '.join(absent)}{self.names_found}")

    def frame(self, columns: Sequence[str]) -> DataFrame:
        """These columns, under the names that were asked for. Spark turns times into days."""
        stored = {header_key(name): name for name in self.types}

        def selected(column: str) -> str:
            name = stored[header_key(column)]
            is_time = self.types[name].startswith("timestamp")
            return f"{'date' * is_time}({_quoted(name)}) AS {_quoted(column)}"

        table = spark_session().table(f"{self.database}.{_quoted(self.name)}")
        return table.selectExpr(*map(selected, columns))

    def read(self, columns: Sequence[str]) -> pa.Table:
        return _collected(self.frame(columns))

    def batches(self, columns: Sequence[str], part: object = None) -> Iterator[pa.RecordBatch]:
        """The first rows."""
        return iter(_collected(self.frame(columns).limit(SAMPLE_ROWS)).to_batches())

    def rows_with(
        self, columns: Sequence[str], keys: Sequence[str], values: Collection[str]
    ) -> pa.Table:
        """The rows in which one of the columns `keys` has one of these values."""
        listed = ", ".join(f"'{value}'" for value in values)
        tests = (f"string({_quoted(key)}) IN ({listed})" for key in keys)
        return _collected(self.frame(columns).where(" OR ".join(tests)))


def _collected(frame: DataFrame) -> pa.Table:
    rows = collect_arrow(frame).combine_chunks()
    return pa.Table.from_batches(map(without_blanks, rows.to_batches())) if len(rows) else rows


def catalog_tables(database: str) -> list[str]:
    """The names of a database's tables and views."""
    from pyspark.errors import AnalysisException

    if not (callers_session() or was_submitted()):
        raise InputError(
            f"path: {CATALOG}{database} needs a Spark session that knows the database. Call cvd "
            "from Python while yours is active, or run jobs/cohort.py with spark-submit"
        )
    try:
        listed = spark_session().sql(f"SHOW TABLES IN {database}").collect()
    except AnalysisException:
        raise InputError(f"path: the Spark session has no database {database}") from None
    return [row["tableName"] for row in listed if not row["isTemporary"]]


def open_catalog_table(database: str, name: str) -> CatalogTable:
    types = spark_session().table(f"{database}.{_quoted(name)}").dtypes
    return CatalogTable(database, name, dict(types))
