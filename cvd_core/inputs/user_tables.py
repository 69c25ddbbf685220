"""The one reader of users' tables: CSV, TSV, either of them gzipped, Parquet and .xlsx.

Text files give text columns, with no type inference, so `0410` keeps its zero. Parquet columns keep
their types. Either way text is trimmed and missing cells are null; `cells`, `dates` and `readings`
take it from there.
"""

import io
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property
from itertools import pairwise
from typing import BinaryIO, Self

import pyarrow as pa
import pyarrow.parquet as pq

from cvd_core import storage
from cvd_core.errors import InputError, StorageError, suggestion
from cvd_core.inputs import delimited, headers
from cvd_core.inputs.cells import as_array
from cvd_core.inputs.delimited import MalformedText, TextLayout, header_key
from cvd_core.inputs.near_misses import near_miss
from cvd_core.inputs.workbooks import workbook_text

_BATCH_ROWS = 1 << 18
_BATCH_BYTES = 32 << 20
_BUFFER_BYTES = 1 << 18
_LINES_TO_FIND_A_ROW = 1000
_MOST_NAMES_SHOWN = 20
_LIKE_A_VALUE = re.compile(r"^\W*\d|\d$|\d{3}|\.\w")
_LIKE_AN_ID = re.compile(r"\d{3}|\.(jpe?g|png|tiff?|dcm)$", re.IGNORECASE)


@dataclass(frozen=True)
class Part:
    """Rows that can be read on their own: a range of bytes in text, of row groups in Parquet."""

    start: int
    stop: int | None


@dataclass(frozen=True)
class UserTable:
    location: str
    columns: tuple[str, ...]
    """The header's names, as written."""
    layout: TextLayout | None
    """None for Parquet."""
    gzipped: bool
    missing: tuple[str, ...]
    expected: tuple[str, ...]
    workbook: bytes | None = field(default=None, kw_only=True, repr=False)
    """A workbook's sheet as text, which is read in place of the file."""
    renamed: Mapping[str, str] = field(default_factory=dict, kw_only=True, hash=False)
    """The user's header for each of cvd's names that they gave one."""
    how_to_map: str = field(default="rename it", kw_only=True)

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions = defaultdict(list)
        for position, name in enumerate(self.columns):
            positions[header_key(name)].append(position)
        return dict(positions)

    def mapped(
        self, columns: Mapping[str, str] | None, known: Collection[str] = (), how: str = "rename it"
    ) -> Self:
        """The table, in which each key of `columns` stands for the header that is its value.

        Keys must be among `known`, if that is given. `how` ends a hint on a missing column, and
        may hold `{name}` and `{header}`.
        """
        columns = columns or {}
        for name in columns:
            if known and name not in known:
                advice = suggestion(name, list(known))
                raise InputError(f"{self.location}: cvd has no column '{name}' to map. {advice}")
        self.require(columns.values())
        return replace(self, renamed=dict(columns), how_to_map=how)

    def has(self, column: str) -> bool:
        """Whether there is such a column, whatever its letter case and punctuation."""
        return header_key(self.renamed.get(column, column)) in self._positions

    def where(self, column: str) -> str:
        """The file and column, to begin a message with."""
        return f"{self.location}, column '{self.renamed.get(column, column)}'"

    @property
    def names_found(self) -> str:
        """The header's names, to end a message with; nothing if they may be a person's values.

        In a file with no header the first row is taken for one. A true header has an expected
        name, and nothing like an identifier, a number, a date or a file name.
        """
        if not any(map(self.has, self.expected)) or any(map(_LIKE_A_VALUE.search, self.columns)):
            return ""
        shown = ", ".join(f"'{name}'" for name in self.columns[:_MOST_NAMES_SHOWN])
        more = len(self.columns) - _MOST_NAMES_SHOWN
        return f". The columns are {shown}" + (f" and {more:,} more" if more > 0 else "")

    def require(self, columns: Iterable[str]) -> None:
        """Refuse a table that lacks any of these columns."""
        absent = [column for column in columns if not self.has(column)]
        problems = [f"there is no column '{column}'{self.hint(column)}" for column in absent]
        if problems:
            raise InputError(f"{self.location}: {'; '.join(problems)}{self.names_found}")

    def hint(self, column: str) -> str:
        """In brackets, the header that may stand for an absent column; or nothing."""
        taken = set(map(header_key, [*self.expected, *self.renamed.values()]))
        unread = [name for name in self.columns if header_key(name) not in taken]
        header: str | None
        if near := get_close_matches(header_key(column), map(header_key, unread), 1, cutoff=0.7):
            header = next(name for name in unread if header_key(name) == near[0])
        else:
            header = near_miss(column, (name for name in unread if not _LIKE_A_VALUE.search(name)))
        if header is None or _LIKE_AN_ID.search(header):
            return ""
        how = self.how_to_map.format(name=column, header=header)
        return f" (the nearest is '{header}'; if that is it, {how})"

    def read(self, columns: Sequence[str]) -> pa.Table:
        """These columns whole, under the names that were asked for."""
        batches = list(self.batches(columns))
        if not batches:
            return pa.table(dict.fromkeys(columns, pa.array([], pa.string())))
        return pa.Table.from_batches(batches)

    def batches(self, columns: Sequence[str], part: Part | None = None) -> Iterator[pa.RecordBatch]:
        """These columns, of one part or of the whole file, a few tens of megabytes at a time."""
        self.require(columns)
        positions = {column: self._position(column) for column in columns}
        with _readable(self.location):
            if self.layout is None:
                yield from self._parquet_batches(positions, part or Part(0, None))
            else:
                part = part or Part(self.layout.data_start, None)
                yield from _gathered(self._text_tables(self.layout, positions, part))

    def parts(self, size: int) -> list[Part]:
        """The rows in order, in parts of about `size` bytes. Gzip and .xlsx are one part."""
        with _readable(self.location), storage.open_input(self.location) as file:
            if self.layout is None:
                starts = _row_group_starts(pq.ParquetFile(file).metadata, size)
            elif self.gzipped or self.workbook:
                starts = [self.layout.data_start]
            else:
                starts = _row_starts(file, self.layout, size)
        return [Part(start, stop) for start, stop in pairwise(starts)] + [Part(starts[-1], None)]

    def _position(self, column: str) -> int:
        column = self.renamed.get(column, column)
        alike = self._positions[header_key(column)]
        exact = [position for position in alike if self.columns[position] == column]
        if len(exact or alike) > 1:
            raise InputError(
                f"{self.location}, column '{column}': {len(alike)} columns have this name"
            )
        return (exact or alike)[0]

    def _parquet_batches(self, positions: dict[str, int], part: Part) -> Iterator[pa.RecordBatch]:
        stored = {name: self.columns[position] for name, position in positions.items()}
        rows = max(min(_BATCH_ROWS, _BATCH_BYTES // (8 * len(stored))), 1)
        with storage.open_input(self.location) as file:
            parquet = pq.ParquetFile(file)
            groups = range(parquet.num_row_groups)[part.start : part.stop]
            for batch in parquet.iter_batches(rows, groups, list(set(stored.values()))):
                yield pa.record_batch(
                    {name: self._tidy(batch[each]) for name, each in stored.items()}
                )

    def _tidy(self, column: pa.Array) -> pa.Array:
        column = as_array(column)
        if column.type in (pa.string(), pa.large_string(), pa.string_view()):
            return delimited.blank_missing(column.cast(pa.string()), self.missing)
        return column

    def _text_tables(
        self, layout: TextLayout, positions: dict[str, int], part: Part
    ) -> Iterator[pa.Table]:
        parser = delimited.ChunkParser(layout, positions, self.missing)
        offset = part.start
        with _open_text(self.location, self.gzipped, self.workbook, offset) as stream:
            for chunk in delimited.chunks(stream, layout, part.stop and part.stop - offset):
                try:
                    yield parser.parse(chunk)
                except MalformedText as problem:
                    line = self._lines_before(offset) + problem.line + 1
                    raise InputError(f"{self.location}, line {line}: {problem}") from None
                offset += len(chunk)

    def _lines_before(self, offset: int) -> int:
        lines = 0
        with _open_text(self.location, self.gzipped, self.workbook) as stream:
            while offset and (block := stream.read(min(offset, _BATCH_BYTES))):
                lines += block.count(b"\n") or block.count(b"\r")
                offset -= len(block)
        return lines


def open_table(
    location: str,
    expected: Collection[str] = (),
    *,
    names: Sequence[str] = (),
    keep_nan: bool = False,
) -> UserTable:
    """Read a table's header. Its kind is told by its content, whatever the file is called.

    The header is the row with most of the `expected` names or, failing that, the first full row.
    A file that has no header takes `names` instead. With `keep_nan`, `NaN` is not a missing cell.
    """
    missing = delimited.MISSING_BUT_NAN if keep_nan else delimited.MISSING
    with _readable(location):
        with storage.open_input(location) as file:
            magic = file.read(4)
            if magic == b"PAR1":
                columns = pq.ParquetFile(file).schema_arrow.names
                headers.require_few_columns(len(columns))
                return UserTable(location, tuple(columns), None, False, missing, tuple(expected))
        gzipped = magic.startswith(b"\x1f\x8b")
        workbook = workbook_text(location) if magic == b"PK\x03\x04" else None
        with _open_text(location, gzipped, workbook) as stream:
            layout, columns = headers.find_layout(stream, expected, names)
    return UserTable(
        location, tuple(columns), layout, gzipped, missing, tuple(expected), workbook=workbook
    )


@contextmanager
def _readable(location: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{location}: there is no such file") from None
    except MalformedText as problem:
        raise InputError(f"{location}: {problem}") from None
    except (pa.ArrowInvalid, OSError) as error:
        # Arrow reports damaged content as an OSError too, but one without an error number.
        if getattr(error, "errno", None) or "AWS Error" in str(error):
            raise StorageError(f"{location}: storage failed during the read") from None
        raise InputError(f"{location}: the file is damaged or cut short") from None


@contextmanager
def _open_text(
    location: str, gzipped: bool, workbook: bytes | None, offset: int = 0
) -> Iterator[BinaryIO]:
    with storage.open_input(location) if workbook is None else pa.BufferReader(workbook) as file:
        if gzipped:
            stream = io.BufferedReader(pa.CompressedInputStream(file, "gzip"), _BUFFER_BYTES)
            stream.read(offset)
        else:
            file.seek(offset)
            stream = io.BufferedReader(file, _BUFFER_BYTES)
        with stream:
            yield stream


def _row_starts(file: pa.NativeFile, layout: TextLayout, size: int) -> list[int]:
    starts, end = [layout.data_start], file.size()
    stream = io.BufferedReader(file, _BUFFER_BYTES)
    for offset in range(layout.data_start + size, end - size // 4, size):
        if offset < starts[-1]:
            continue
        stream.seek(offset)
        delimited.read_line(stream)
        for _ in range(_LINES_TO_FIND_A_ROW):
            if delimited.is_whole_row(delimited.read_line(stream), layout) and stream.tell() < end:
                starts.append(stream.tell())
                break
    return starts


def _row_group_starts(metadata: pq.FileMetaData, size: int) -> list[int]:
    starts, filled = [0], 0
    for group in range(metadata.num_row_groups):
        if filled >= size:
            starts.append(group)
            filled = 0
        filled += metadata.row_group(group).total_byte_size
    return starts


def _gathered(tables: Iterable[pa.Table]) -> Iterator[pa.RecordBatch]:
    """Join small tables: a chunk of a very wide file holds only a few hundred rows."""
    waiting: list[pa.RecordBatch] = []
    rows = size = 0
    for table in tables:
        waiting += table.to_batches()
        rows, size = rows + table.num_rows, size + table.get_total_buffer_size()
        if rows >= _BATCH_ROWS or size >= _BATCH_BYTES:
            yield waiting[0] if len(waiting) == 1 else pa.concat_batches(waiting)
            waiting, rows, size = [], 0, 0
    if rows:
        yield pa.concat_batches(waiting)
