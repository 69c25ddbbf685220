"""Delimited text as columns. Arrow's `read_csv` parses it, a chunk of whole rows at a time.

Arrow knows one dialect, and lets a stray quote swallow the rows after it. So a chunk in which not
every line is one full row is first rewritten in that dialect, or refused with the line at fault.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

if TYPE_CHECKING:
    from _csv import Reader

MISSING_BUT_NAN = ("", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "\\N", ".")
MISSING = (*MISSING_BUT_NAN, "NaN", "nan")
LONGEST_LINE_BYTES = 16 << 20
CHUNK_BYTES = 4 << 20
# Fixed-width exports pad with NULs, and text pasted from pages with no-break spaces.
_PADDING = " \t\r\n\0\u00a0\u202f\u3000"
_BRACKET = re.compile(r"[][()]")
_WORD_BREAK = re.compile(r"[\s_/-]+")
_BLANK_ROW = re.compile(rb'\n[,;|"\t \r]*(\n|[,;|"\t ]\Z)')


class MalformedText(Exception):
    """Text that is no table. `line` counts from zero at the start of the text that was given."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


@dataclass(frozen=True)
class TextLayout:
    separator: str
    width: int
    """Cells in a row: one more than the header has, if rows end with a separator."""
    named: int
    padded: bool
    """A space follows each separator, so that a quote may come after a space."""
    data_start: int


def decode(data: bytes) -> str:
    # A byte that is not UTF-8 becomes an escape such as \xe9, so different cells stay different.
    return data.decode("utf-8-sig", "backslashreplace")


def header_key(name: str) -> str:
    """The form in which column names are compared: `HDL (mmol/L)` equals `hdl_mmol_l`."""
    return _WORD_BREAK.sub("_", _BRACKET.sub(" ", name).strip()).casefold()


def read_line(stream: BinaryIO) -> bytes:
    line = stream.readline(LONGEST_LINE_BYTES + 1)
    if len(line) > LONGEST_LINE_BYTES:
        limit = LONGEST_LINE_BYTES >> 20
        raise MalformedText(0, f"a line is longer than the limit of {limit} MB")
    return line


def is_whole_row(line: bytes, layout: TextLayout) -> bool:
    """Whether this line is a full row, and so not a piece of a cell that holds line breaks."""
    try:
        return len(next(_strict_rows([decode(line)], layout), [])) == layout.width
    except csv.Error:
        return False


def chunks(stream: BinaryIO, layout: TextLayout, size: int | None) -> Iterator[bytes]:
    """The next `size` bytes, or all the rest, in pieces that end where a row ends."""
    left = float("inf") if size is None else size
    # Small chunks stay in the cache, but Arrow sets up every column anew for each.
    most = CHUNK_BYTES * (1 + layout.width // 4096)
    while left > 0 and (block := stream.read(int(min(most, left)))):
        pieces = [block]
        if len(block) < left:
            pieces += _rest_of_row(stream, layout, block)
        chunk = b"".join(pieces)
        if len(chunk) > left:
            chunk = chunk[: int(left)]
        left -= len(chunk)
        yield chunk


def _rest_of_row(stream: BinaryIO, layout: TextLayout, block: bytes) -> list[bytes]:
    lines = [read_line(stream)]
    if is_whole_row(block[block.rfind(b"\n") + 1 :] + lines[0], layout):
        return lines
    quotes = block.count(b'"') + lines[0].count(b'"')
    size = 0
    while quotes % 2 and size < LONGEST_LINE_BYTES and (line := read_line(stream)):
        lines.append(line)
        size += len(line)
        quotes += line.count(b'"')
        if is_whole_row(line, layout):
            break
    return lines


class ChunkParser:
    """Turns chunks into text columns, trimmed, with missing cells null and blank rows left out."""

    def __init__(
        self, layout: TextLayout, positions: Mapping[str, int], missing: Sequence[str]
    ) -> None:
        self.missing = missing
        self.layout = layout
        self.positions = positions
        wanted = sorted(set(map(str, positions.values())))
        self.read_options = arrow_csv.ReadOptions(
            column_names=[str(position) for position in range(layout.width)], use_threads=False
        )
        self.parse_options = arrow_csv.ParseOptions(
            delimiter=layout.separator, newlines_in_values=True
        )
        self.convert_options = arrow_csv.ConvertOptions(
            include_columns=wanted,
            column_types=dict.fromkeys(wanted, pa.string()),
            null_values=missing,
            strings_can_be_null=True,
        )

    def parse(self, chunk: bytes) -> pa.Table:
        with suppress(pa.ArrowInvalid):
            table = self._read(chunk)
            if self._is_regular(chunk, table):
                return table
        return self._read(self._rewritten(chunk))

    def _read(self, chunk: bytes) -> pa.Table:
        self.read_options.block_size = len(chunk) + 1
        table = arrow_csv.read_csv(
            pa.BufferReader(chunk), self.read_options, self.parse_options, self.convert_options
        )
        return pa.table(
            {
                name: _trim(table[str(position)].combine_chunks(), self.missing)
                for name, position in self.positions.items()
            }
        )

    def _is_regular(self, chunk: bytes, table: pa.Table) -> bool:
        """Whether Arrow read each line as one full row, and none of them is blank."""
        lines = np.count_nonzero(np.frombuffer(chunk, np.uint8)[:-1] == ord("\n")) + 1
        last_line = chunk[chunk.rfind(b"\n", 0, -1) + 1 :]
        if self.layout.padded or table.num_rows != lines or (b"\\" in chunk and b'\\"' in chunk):
            return False
        if self.layout.width > self.layout.named and self._open_ends(chunk) != lines:
            return False
        may_be_blank = all(cells.null_count for cells in table.columns)
        if may_be_blank and _BLANK_ROW.search(b"\n" + chunk):
            return False
        return is_whole_row(last_line, self.layout)

    def _open_ends(self, chunk: bytes) -> int:
        """The lines that end with a separator. An `NA` there means row names, and shifted cells."""
        separator = self.layout.separator.encode()
        ended = sum(chunk.count(separator + end) for end in (b"\n", b"\r\n"))
        return ended + chunk.endswith(separator)

    def _rewritten(self, chunk: bytes) -> bytes:
        """The chunk's rows in Arrow's dialect, all of one width, without the blank ones."""
        lines = map(self._double_escaped_quotes, chunk.splitlines(keepends=True))
        # A first, empty line spares Arrow an empty text, which it refuses.
        text = io.StringIO()
        text.write("\n")
        named, spare = self.layout.named, [""] * (self.layout.width - self.layout.named)
        rows = (row[:named] + spare for row in self._checked_rows(b"".join(lines)))
        csv.writer(text, delimiter=self.layout.separator).writerows(rows)
        return text.getvalue().encode()

    def _double_escaped_quotes(self, line: bytes) -> bytes:
        # R and Spark write \" for a quote. In a valid row it is a backslash ending a Windows path.
        if b'\\"' not in line or is_whole_row(line, self.layout):
            return line
        return line.replace(b'\\"', b'""')

    @property
    def _likely_slip(self) -> str:
        if self.layout.width > self.layout.named:
            return "If R wrote the file, write it again with row.names = FALSE"
        return "Is it cut short, or a cell unquoted?"

    def _checked_rows(self, chunk: bytes) -> Iterator[list[str]]:
        text = io.StringIO(decode(chunk), newline="")
        reader = _strict_rows(text, self.layout)
        named, line = self.layout.named, 0
        try:
            for row in reader:
                if any(map(str.strip, row)):
                    if len(row) < named or any(map(str.strip, row[named:])):
                        cause = f"the row has {len(row)} cells and the header {named}"
                        raise MalformedText(line, f"{cause}. {self._likely_slip}")
                    yield row
                line = reader.line_num
        except csv.Error:
            raise MalformedText(
                line, "a quote is opened and not closed at its cell's end"
            ) from None


def _strict_rows(lines: Iterable[str], layout: TextLayout) -> "Reader":
    lines = (line.rstrip(" \r\n") + "\n" for line in lines)
    return csv.reader(
        lines, delimiter=layout.separator, skipinitialspace=layout.padded, strict=True
    )


def _trim(cells: pa.Array, missing: Sequence[str]) -> pa.Array:
    """Trim cells whose missing values are null already."""
    # As signed bytes, those of characters outside ASCII are negative.
    if np.frombuffer(cells.buffers()[2] or b"", np.int8).min(initial=127) > ord(" "):
        return cells
    trimmed = pc.utf8_trim(cells, _PADDING)
    return cells if trimmed.equals(cells) else blank_missing(trimmed, missing)


def blank_missing(cells: pa.Array, missing: Sequence[str] = MISSING) -> pa.Array:
    """Trim cells, and make null those that spell a missing value."""
    trimmed = pc.utf8_trim(cells, _PADDING)
    return pc.if_else(pc.is_in(trimmed, pa.array(missing)), None, trimmed)
