"""Tables written a chunk at a time, in the styles in which people receive them."""

import gzip
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cvd_core import storage

Columns = Mapping[str, Any]
"""Arrays of one length, by column name: NumPy, pandas or Arrow."""


@dataclass(frozen=True)
class Style:
    suffix: str = ".csv"
    """With `.parquet` cells keep their types, and the other fields do not apply."""
    separator: str = ","
    missing: str = ""
    quote_all: bool = False
    decimal: str = "."
    date_format: str | None = None
    preamble: str = ""
    row_end: str = "\n"
    header_end: str = "\n"


CSV = Style()
PARQUET = Style(".parquet")
SPREADSHEET = Style(
    separator=";",
    decimal=",",
    date_format="%d/%m/%Y",
    preamble="\ufeffSynthetic extract\r\n\r\n",
    row_end="\r\n",
    header_end="\r\n",
)


def as_arrow(values: Any) -> pa.Array:
    """Times become dates, and NaN and NaT become null."""
    array = values if isinstance(values, pa.Array) else pa.array(values, from_pandas=True)
    return array.cast(pa.date32()) if pa.types.is_timestamp(array.type) else array


def blank(count: int) -> pa.Array:
    return pa.nulls(count, pa.string())


def formatted(dates: Any, date_format: str) -> pa.Array:
    # Formatting is slow, and there are few distinct days.
    days = as_arrow(dates).dictionary_encode()
    return pc.strftime(days.dictionary, date_format).take(days.indices)


class TableFiles(ExitStack):
    """Appends to the files of one folder. All are published when the block ends well."""

    def __init__(self, folder: str) -> None:
        super().__init__()
        self._folder = folder
        self._open: dict[str, Any] = {}

    @property
    def started(self) -> bool:
        return bool(self._open)

    def append(self, name: str, columns: Columns | pd.DataFrame, style: Style = CSV) -> None:
        arrays = {str(header): as_arrow(values) for header, values in columns.items()}
        name += style.suffix
        if style.suffix == PARQUET.suffix:
            table = pa.table({header: _decoded(array) for header, array in arrays.items()})
            if name not in self._open:
                writer = pq.ParquetWriter(self._draft(name), table.schema)
                self._open[name] = self.enter_context(writer)
            self._open[name].write_table(table)
            return
        if name not in self._open:
            self._open[name] = self._start_text(name, list(arrays), style)
        cells = [_cells(array, style) for array in arrays.values()]
        lines = pc.binary_join_element_wise(*cells, style.separator)
        lines = pc.binary_join_element_wise(lines, "", style.row_end)
        whole = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "")
        self._open[name].write(whole[0].as_buffer())

    def _draft(self, name: str) -> Any:
        return self.enter_context(storage.publishing(storage.join(self._folder, name)))

    def _start_text(self, name: str, headers: list[str], style: Style) -> Any:
        file = self.enter_context(self._draft(name).open("wb"))
        if name.endswith(".gz"):
            file = self.enter_context(gzip.GzipFile("", "wb", 1, file, mtime=0))
        header = style.separator.join(_cells(pa.array(headers), style).to_pylist())
        file.write((style.preamble + header + style.header_end).encode())
        return file


def _decoded(array: pa.Array) -> pa.Array:
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def _cells(array: pa.Array, style: Style) -> pa.Array:
    missing = f'"{style.missing}"' if style.quote_all else style.missing
    if pa.types.is_dictionary(array.type):
        return _cells(array.dictionary, style).take(array.indices).fill_null(missing)
    if pa.types.is_date(array.type) and style.date_format:
        text = formatted(array, style.date_format)
    else:
        text = array.cast(pa.string())
    if pa.types.is_floating(array.type):
        text = pc.replace_substring(text, ".", style.decimal)
    if style.quote_all:
        text = _quoted(text)
    elif pa.types.is_string(array.type):
        text = pc.if_else(
            pc.match_substring_regex(text, f'["{style.separator}]'), _quoted(text), text
        )
    return text.fill_null(missing)


def _quoted(text: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
