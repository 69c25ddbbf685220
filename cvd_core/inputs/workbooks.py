"""Excel workbooks, as the text that saving their one sheet would give."""

import csv
import io
import warnings
import zipfile

from cvd_core import storage
from cvd_core.inputs.delimited import MalformedText

LARGEST_WORKBOOK_BYTES = 256 << 20


def workbook_text(location: str) -> bytes:
    """The sheet as CSV in UTF-8, with each formula's stored result."""
    with storage.open_input(location) as file:
        _require_small(file.size())
        content = file.read()
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            _require_small(sum(part.file_size for part in archive.infolist()))
        sheets = [rows for rows in _sheets(content) if any(rows)]
    # openpyxl passes on whatever its zip and XML parsers raise.
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError, SyntaxError, OSError):
        raise MalformedText(0, "this is no whole .xlsx workbook. Save it as 'CSV UTF-8'") from None
    if len(sheets) > 1:
        raise MalformedText(0, f"{len(sheets)} sheets hold data. Save the one that is meant alone")
    rows = sheets[0] if sheets else []
    width = max(map(len, rows), default=0)
    text = io.StringIO()
    csv.writer(text).writerows(row and row + (None,) * (width - len(row)) for row in rows)
    return text.getvalue().encode()


def _require_small(size: int) -> None:
    if size > LARGEST_WORKBOOK_BYTES:
        limit = LARGEST_WORKBOOK_BYTES >> 20
        raise MalformedText(
            0, f"unpacked, it is over the limit of {limit} MB. Save it as 'CSV UTF-8'"
        )


def _sheets(content: bytes) -> list[list[tuple[object, ...]]]:
    from openpyxl import load_workbook

    sheets = []
    # Its warnings are about styles, and may quote a cell.
    with warnings.catch_warnings(action="ignore"):
        for sheet in load_workbook(io.BytesIO(content), read_only=True, data_only=True).worksheets:
            # Some programs record a smaller size than the sheet has.
            sheet.reset_dimensions()
            sheets.append([_filled(row) for row in sheet.iter_rows(values_only=True)])
    return sheets


def _filled(row: tuple[object, ...]) -> tuple[object, ...]:
    """The row up to its last value: formatted cells can reach far beyond it."""
    last = max((place for place, cell in enumerate(row) if cell is not None), default=-1)
    return tuple(row[: last + 1])
