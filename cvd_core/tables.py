"""The published tables: their columns, and how they are written and read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq

from cvd_core import storage
from cvd_core.errors import InputError
from cvd_core.provenance import Provenance

if TYPE_CHECKING:
    import pandas as pd

COHORT = pa.schema(
    {
        "person_id": pa.string(),
        "image_id": pa.string(),
        "image_uri": pa.string(),
        "eye": pa.string(),
        "photo_date": pa.date32(),
        "age": pa.float64(),
        "sex": pa.string(),
        "sbp_mmhg": pa.float64(),
        "cholesterol_mmol_l": pa.float64(),
        "hdl_mmol_l": pa.float64(),
        "diabetes": pa.int8(),
        "hypertension": pa.int8(),
        "smoker": pa.int8(),
        "bp_treated": pa.int8(),
        "ethnicity": pa.string(),
        "first_cvd_date": pa.date32(),
        "label": pa.int8(),
        "time_years": pa.float64(),
        "event": pa.int8(),
        "split": pa.string(),
        "exclusion": pa.string(),
    }
)
"""One row a photograph. Further columns may follow these."""


@dataclass(frozen=True)
class OutcomeColumns:
    """The names of one outcome's columns in the cohort table."""

    outcome: str

    @property
    def label(self) -> str:
        return f"{self.outcome}_label"

    @property
    def time_years(self) -> str:
        return f"{self.outcome}_time_years"

    @property
    def event(self) -> str:
        return f"{self.outcome}_event"

    @property
    def exclusion(self) -> str:
        return f"{self.outcome}_exclusion"

    @property
    def first_date(self) -> str:
        return f"first_{self.outcome}_date"

    @property
    def fields(self) -> list[pa.Field]:
        return [
            pa.field(self.label, pa.int8()),
            pa.field(self.time_years, pa.float64()),
            pa.field(self.event, pa.int8()),
            pa.field(self.exclusion, pa.string()),
            pa.field(self.first_date, pa.date32()),
        ]


SCORES = pa.schema(
    {
        "person_id": pa.string(),
        "image_id": pa.string(),
        "model": pa.string(),
        "status": pa.string(),
        "reason": pa.string(),
        "score": pa.float64(),
        "low": pa.float64(),
        "high": pa.float64(),
        "sd": pa.float64(),
        "confident": pa.bool_(),
    }
)
"""One row a photograph and model. Further columns may follow these."""

_FOOTER_KEY = b"cvd"
_FORMULA_START = r"^(?=\s*[=+\-@]|[\t\r])"


class TableWriter:
    """Streams rows into one Parquet file. `provenance` may be replaced until the block ends."""

    def __init__(self, parquet: pq.ParquetWriter, provenance: Provenance) -> None:
        self._parquet, self.provenance = parquet, provenance

    def write(self, rows: pa.Table | pa.RecordBatch) -> None:
        schema = self._parquet.schema
        self._parquet.write(rows.select(schema.names).cast(schema), row_group_size=1 << 17)


@contextmanager
def publishing_table(
    location: str,
    schema: pa.Schema,
    provenance: Provenance,
    *,
    replacing: str | None = storage.ANY_VERSION,
) -> Iterator[TableWriter]:
    """Write a table piece by piece, then publish it in one step with its provenance."""
    with (
        storage.publishing(location, replacing=replacing) as draft,
        pq.ParquetWriter(draft, schema.remove_metadata(), compression="zstd") as parquet,
    ):
        writer = TableWriter(parquet, provenance)
        yield writer
        parquet.add_key_value_metadata({_FOOTER_KEY: writer.provenance.model_dump_json()})
    storage.discard_unfinished(storage.parent(location))


def publish_table(
    location: str,
    table: pa.Table,
    provenance: Provenance,
    *,
    replacing: str | None = storage.ANY_VERSION,
) -> None:
    with publishing_table(location, table.schema, provenance, replacing=replacing) as writer:
        writer.write(table)


def _footer(parquet: pq.ParquetFile, location: str) -> Provenance:
    return Provenance.from_json((parquet.metadata.metadata or {}).get(_FOOTER_KEY, b""), location)


@contextmanager
def open_published(location: str) -> Iterator[pq.ParquetFile]:
    """A published table, for reading in batches, once its format version is known to be ours."""
    with storage.open_input(location) as file:
        try:
            parquet = pq.ParquetFile(file)
        except pa.ArrowInvalid:
            raise InputError(f"{location} is damaged: it is not a whole Parquet file.") from None
        _footer(parquet, location)
        yield parquet


def read_table(location: str, columns: Iterable[str] | None = None) -> pa.Table:
    with open_published(location) as parquet:
        return parquet.read(columns=None if columns is None else list(columns))


def read_provenance(location: str) -> Provenance | None:
    """The provenance of a Parquet table or a JSON index; None if nothing is published there."""
    try:
        if location.endswith(".json"):
            return Provenance.from_json(storage.read_bytes(location), location)
        with open_published(location) as parquet:
            return _footer(parquet, location)
    except FileNotFoundError:
        return None


def is_current(location: str, expected: Provenance) -> bool:
    """Whether the result here was made from these settings and inputs."""
    stored = read_provenance(location)
    return stored is not None and stored.fingerprint == expected.fingerprint


def _escape_formulas(cells: pd.Series) -> pd.Series:
    import pandas as pd

    is_text = cells.map(lambda cell: isinstance(cell, str)).astype(bool)
    is_text &= pd.to_numeric(cells.where(is_text), errors="coerce").isna()
    escaped = cells[is_text].astype(str).str.replace(_FORMULA_START, "'", regex=True)
    return cells.mask(is_text, escaped)


def write_csv(location: str, frame: pd.DataFrame) -> None:
    """Publish a table for people. Text that a spreadsheet would run gets a leading apostrophe."""
    import pandas as pd

    safe = frame.reset_index(drop=True)
    for column in safe.select_dtypes(["object", "string", "category"]):
        safe[column] = _escape_formulas(safe[column].astype(object))
    header = list(_escape_formulas(pd.Series(safe.columns, dtype=object)))
    storage.write_bytes(location, safe.to_csv(index=False, header=header).encode())


def read_csv(location: str, text_columns: Sequence[str] = ()) -> pd.DataFrame:
    """Read back what `write_csv` wrote; `text_columns` stay text, and empty where empty."""
    import pandas as pd

    with storage.open_input(location) as file:
        frame = pd.read_csv(
            file,
            dtype=dict.fromkeys(text_columns, str),
            keep_default_na=False,
            na_values=[""],
            float_precision="round_trip",
        )
    for column in frame.columns.intersection(list(text_columns)):
        unescape = "^'" + _FORMULA_START.removeprefix("^")
        frame[column] = frame[column].fillna("").str.replace(unescape, "", regex=True)
    return frame
