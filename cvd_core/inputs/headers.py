"""The search for a text file's header and separator."""

import csv
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import BinaryIO

from cvd_core.inputs.delimited import (
    LONGEST_LINE_BYTES,
    MalformedText,
    TextLayout,
    decode,
    header_key,
    read_line,
)

SEPARATORS = ",\t;|"
SEARCHED_LINES = 30
MOST_COLUMNS = 50_000


def find_layout(
    stream: BinaryIO, expected: Collection[str], names: Sequence[str] = ()
) -> tuple[TextLayout, list[str]]:
    """The layout and the column names. With `names`, the text has no header."""
    raw = _first_lines(stream)
    lines = [decode(line) for line in raw]
    if any("\0" in line for line in lines[:1]):
        raise MalformedText(0, "this is not UTF-8 text, Parquet or .xlsx. Save it as 'CSV UTF-8'")
    # Labels may hold separators, so this only spares parsing a line that is far too wide.
    require_few_columns(
        max((line.count(each) for line in lines for each in SEPARATORS), default=0) // 4
    )
    tables = {separator: _sample_rows(lines, separator) for separator in SEPARATORS}
    if names:
        start = 3 if raw and raw[0].startswith(b"\xef\xbb\xbf") else 0
        separator = max(tables, key=lambda each: _regularity(tables[each]))
        return TextLayout(separator, len(names), len(names), False, start), list(names)
    if not tables[","]:
        raise MalformedText(0, "the file is empty")

    separator, end = _header_by_name(tables, expected) or _header_by_shape(tables)
    header = tables[separator][end]
    require_few_columns(len(header))
    below = [row for line, row in tables[separator].items() if line > end]
    width = len(header) + bool(below and all(len(row) == len(header) + 1 for row in below))
    padded = len(header) > 1 and all(name.startswith(" ") for name in header[1:])
    if padded:
        header = next(csv.reader(lines[end - 1 : end], delimiter=separator, skipinitialspace=True))
    layout = TextLayout(separator, width, len(header), padded, sum(map(len, raw[:end])))
    return layout, [name.strip() for name in header]


def require_few_columns(count: int) -> None:
    if count > MOST_COLUMNS:
        raise MalformedText(0, f"it has more than the limit of {MOST_COLUMNS:,} columns")


def _first_lines(stream: BinaryIO) -> list[bytes]:
    lines: list[bytes] = []
    while len(lines) < SEARCHED_LINES and sum(map(len, lines)) < LONGEST_LINE_BYTES:
        if not (line := read_line(stream)):
            break
        lines += line.splitlines(keepends=True)
    return lines[:SEARCHED_LINES]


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
