"""Delimited text: where the header is, what separates cells, and how bytes become columns.

Text is cut into chunks of whole rows. Arrow parses a chunk in which every line is one full row.
Any other chunk goes to the `csv` module, which is strict about quotes: Arrow would let one stray
quote swallow the rows after it.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

if TYPE_CHECKING:
    from _csv import Reader

SEPARATORS = ",\t;|"
MISSING_BUT_NAN = ("", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "\\N", ".")
MISSING = (*MISSING_BUT_NAN, "NaN", "nan")
HEADER_SEARCH_LINES = 30
LONGEST_HEADER_BYTES = 16 << 20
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


def _decode(data: bytes) -> str:
    # A byte that is not UTF-8 becomes an escape such as \xe9, so different cells stay different.
    return data.decode("utf-8-sig", "backslashreplace")


def header_key(name: str) -> str:
    """The form in which column names are compared: `HDL (mmol/L)` equals `hdl_mmol_l`."""
    return _WORD_BREAK.sub("_", _BRACKET.sub(" ", name).strip()).casefold()


def find_layout(
    stream: BinaryIO, expected: Collection[str], names: Sequence[str] = ()
) -> tuple[TextLayout, list[str]]:
    """The layout and the column names. With `names`, the text has no header."""
    raw = _first_lines(stream)
    lines = [_decode(line) for line in raw]
    if any("\0" in line for line in lines[:1]):
        raise MalformedText(0, "this is not UTF-8 text or Parquet. Save it as 'CSV UTF-8'")
    tables = {separator: _sample_rows(lines, separator) for separator in SEPARATORS}
    if names:
        start = 3 if raw and raw[0].startswith(b"\xef\xbb\xbf") else 0
        separator = max(tables, key=lambda each: _regularity(tables[each]))
        return TextLayout(separator, len(names), len(names), False, start), list(names)
    if not tables[","]:
        raise MalformedText(0, "the file is empty")

    separator, end = _header_by_name(tables, expected) or _header_by_shape(tables)
    header = tables[separator][end]
    below = [row for line, row in tables[separator].items() if line > end]
    width = len(header) + bool(below and all(len(row) == len(header) + 1 for row in below))
    padded = len(header) > 1 and all(name.startswith(" ") for name in header[1:])
    if padded:
        header = next(csv.reader(lines[end - 1 : end], delimiter=separator, skipinitialspace=True))
    layout = TextLayout(separator, width, len(header), padded, sum(map(len, raw[:end])))
    return layout, [name.strip() for name in header]


def _first_lines(stream: BinaryIO) -> list[bytes]:
    head = b""
    for _ in range(HEADER_SEARCH_LINES):
        head += stream.readline(LONGEST_HEADER_BYTES - len(head))
    return head.splitlines(keepends=True)[:HEADER_SEARCH_LINES]


def _sample_rows(lines: list[str], separator: str) -> dict[int, list[str]]:
    """The rows that hold anything, each under the number of its last line."""
    reader = csv.reader(lines, delimiter=separator)
    rows = {}
    try:
        for row in reader:
            if any(map(str.strip, row)):
                rows[reader.line_num] = row
    except csv.Error:
        # Under the wrong separator, a wide row is one cell longer than the csv module allows.
        rows[reader.line_num] = ["?"]
    return rows


def _header_by_name(
    tables: Mapping[str, dict[int, list[str]]], expected: Collection[str]
) -> tuple[str, int] | None:
    keys = {header_key(name) for name in expected}
    best, most = None, (0, 0)
    for separator, rows in tables.items():
        for line, row in rows.items():
            if most[0] and most[1] > 1000:
                return best  # No title is so wide, and comparing such rows is slow.
            found = sum(header_key(cell) in keys for cell in set(row) if not cell.isdigit())
            if found and (found, len(row)) > most:
                best, most = (separator, line), (found, len(row))
    return best


def _regularity(rows: dict[int, list[str]]) -> tuple[bool, int, int]:
    """Whether the commonest row has several cells, how many rows are like it, and its width."""
    widths = Counter(map(len, rows.values()))
    count, width = max(((count, width) for width, count in widths.items()), default=(0, 0))
    return width > 1, count, width


def _header_by_shape(tables: Mapping[str, dict[int, list[str]]]) -> tuple[str, int]:
    """The first row that is about as full as any, since titles and notes fill few cells."""
    separator = max(tables, key=lambda each: _regularity(tables[each]))
    rows = tables[separator]
    filled = {line: sum(map(bool, row)) for line, row in rows.items() if row[0][:2] != "# "}
    fullest = min(max(filled.values(), default=0), _regularity(rows)[2])
    enough = fullest - 1 if fullest > 2 else fullest
    return separator, next((line for line, count in filled.items() if count >= enough), min(rows))


def is_whole_row(line: bytes, layout: TextLayout) -> bool:
    """Whether this line is a full row, and so not a piece of a cell that holds line breaks."""
    try:
        return len(next(_strict_rows([_decode(line)], layout), [])) == layout.width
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
    lines = [stream.readline()]
    if is_whole_row(block[block.rfind(b"\n") + 1 :] + lines[0], layout):
        return lines
    quotes = block.count(b'"') + lines[0].count(b'"')
    while quotes % 2 and (line := stream.readline()):
        lines.append(line)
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
        self.parse_options = arrow_csv.ParseOptions(delimiter=layout.separator)
        self.convert_options = arrow_csv.ConvertOptions(
            include_columns=wanted,
            column_types=dict.fromkeys(wanted, pa.string()),
            null_values=missing,
            strings_can_be_null=True,
        )

    def parse(self, chunk: bytes) -> pa.Table:
        if b"\\" in chunk:
            chunk = b"".join(map(self._double_escaped_quotes, chunk.splitlines(keepends=True)))
        columns = None if self.layout.padded else self._parse_regular(chunk)
        if columns is None:
            columns = self._parse_irregular(chunk)
        return pa.table(columns)

    def _double_escaped_quotes(self, line: bytes) -> bytes:
        # R and Spark write \" for a quote. In a valid row it is a backslash ending a Windows path.
        if b'\\"' not in line or is_whole_row(line, self.layout):
            return line
        return line.replace(b'\\"', b'""')

    def _parse_regular(self, chunk: bytes) -> dict[str, pa.Array] | None:
        self.read_options.block_size = len(chunk) + 1
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(chunk), self.read_options, self.parse_options, self.convert_options
            )
        except pa.ArrowInvalid:
            return None
        lines = np.count_nonzero(np.frombuffer(chunk, np.uint8)[:-1] == ord("\n")) + 1
        last_line = chunk[chunk.rfind(b"\n", 0, -1) + 1 :]
        if table.num_rows != lines or not is_whole_row(last_line, self.layout):
            return None
        if self.layout.width > self.layout.named and self._open_ends(chunk) != lines:
            return None
        columns = {
            name: _trim(table[str(position)].combine_chunks(), self.missing)
            for name, position in self.positions.items()
        }
        if all(cells.null_count for cells in columns.values()) and _BLANK_ROW.search(b"\n" + chunk):
            return None
        return columns

    def _open_ends(self, chunk: bytes) -> int:
        """The lines that end with a separator. An `NA` there means row names, and shifted cells."""
        separator = self.layout.separator.encode()
        ended = sum(chunk.count(separator + end) for end in (b"\n", b"\r\n"))
        return ended + chunk.endswith(separator)

    def _parse_irregular(self, chunk: bytes) -> dict[str, pa.Array]:
        positions = self.positions.values()
        rows = [[row[position] for position in positions] for row in self._checked_rows(chunk)]
        return {
            name: blank_missing(pa.array([row[index] for row in rows], pa.string()), self.missing)
            for index, name in enumerate(self.positions)
        }

    @property
    def _likely_slip(self) -> str:
        if self.layout.width > self.layout.named:
            return "If R wrote the file, write it again with row.names = FALSE"
        return "Is it cut short, or a cell unquoted?"

    def _checked_rows(self, chunk: bytes) -> Iterator[list[str]]:
        text = io.StringIO(_decode(chunk), newline="")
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
    if np.frombuffer(cells.buffers()[2], np.int8).min(initial=127) > ord(" "):
        return cells
    trimmed = pc.utf8_trim(cells, _PADDING)
    return cells if trimmed.equals(cells) else blank_missing(trimmed, missing)


def blank_missing(cells: pa.Array, missing: Sequence[str] = MISSING) -> pa.Array:
    """Trim cells, and make null those that spell a missing value."""
    trimmed = pc.utf8_trim(cells, _PADDING)
    return pc.if_else(pc.is_in(trimmed, pa.array(missing)), None, trimmed)
