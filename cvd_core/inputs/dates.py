"""Cells of users' tables as dates. See `cells` for what all parsers share."""

import re
from collections.abc import Iterable
from datetime import date
from functools import lru_cache
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.errors import AmbiguousDates, InputError
from cvd_core.inputs.cells import (
    Cells,
    Parsed,
    as_array,
    as_text,
    cast_if_clean,
    compare,
    map_distinct,
)

DateOrder = Literal["day_first", "month_first"]

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
MONTHS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for spelling in (name, name[:3], name[:4])
}
_TIME = r"[Tt :]\s*\d{1,2}:\d\d.*$"
_SHAPES = [
    re.compile(shape, re.ASCII)
    for shape in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)(\.0+)?",
        r"(?P<day>\d\d?)[-/. ]*(?P<month>[a-z]+)[-/., ]*(?P<year>\d{4})",
        r"(?P<month>[a-z]+)\.? (?P<day>\d\d?),? (?P<year>\d{4})",
        # Wherever dates are written with points, the day comes first.
        r"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>\d{4})",
    )
]
_EITHER_ORDER = re.compile(r"(\d\d?)[-/](\d\d?)[-/](\d{4})", re.ASCII)
_SHORT_YEAR = re.compile(r"\d\d?[-/. ](\d\d?|[a-z]+)[-/. ]\d\d")
_DAY_NUMBER = re.compile(r"\d{5}([.,]\d+)?")
_EARLIEST = date(1800, 1, 1)
_FIX = "Save the column as YYYY-MM-DD"

Readings = tuple[date | None, date | None]


def parse_dates(cells: Cells, where: str, order: DateOrder | None = None) -> Parsed:
    """The days as written, without time or zone.

    Without `order`, these cells must settle whether 03/04/2010 is in April or in March. For a
    column that is read in batches, pass what `settle_date_order` found.
    """
    array = as_array(cells)
    values = None if _is_number(array) else cast_if_clean(array, pa.date32())
    if values is None:
        days = _without_times(array, where)
        values = map_distinct(days, lambda each: _read_dates(each, where, order), pa.date32())
        array = days
    parsed = compare(array, values, where, "a date such as 2010-04-23")
    return parsed.restricted(pc.greater_equal(values, _EARLIEST), parsed.expected)


def settle_date_order(column: Iterable[Cells], where: str) -> DateOrder | None:
    """The order of day and month in a column, reading no more of its batches than it takes.

    None if its first dates need no order.
    """
    open_question: list[Readings] = []
    for cells in column:
        if cells.null_count == len(cells):
            continue
        distinct = _without_times(as_array(cells), where).unique().drop_null().to_pylist()
        readings = [_readings(cell.casefold()) for cell in distinct]
        open_question += [pair for pair in readings if pair[0] != pair[1]]
        if not open_question or any(None in pair for pair in open_question):
            break
    return _order_of(open_question, where, None)


def _is_number(array: pa.Array) -> bool:
    """Arrow would take the integer 20100423 for a count of days."""
    return pa.types.is_integer(array.type) or pa.types.is_floating(array.type)


def _without_times(array: pa.Array, where: str) -> pa.Array:
    text = as_text(array, where)
    if (pc.max(pc.binary_length(text)).as_py() or 0) <= len("2010-04-23"):
        return text
    return pc.replace_substring_regex(text, _TIME, "")


def _date(year: str, month: str, day: str) -> date | None:
    try:
        return date(int(year), MONTHS.get(month) or int(month), int(day))
    except ValueError:
        return None


@lru_cache(maxsize=1 << 16)
def _readings(cell: str) -> Readings:
    """The cell's date if days come first, and if months do."""
    if match := _EITHER_ORDER.fullmatch(cell):
        first, second, year = match.groups()
        return _date(year, second, first), _date(year, first, second)
    for shape in _SHAPES:
        if match := shape.fullmatch(cell):
            day = _date(**match.groupdict())
            return day, day
    return None, None


def _order_of(readings: list[Readings], where: str, given: DateOrder | None) -> DateOrder | None:
    proof: dict[DateOrder, int] = {
        "day_first": sum(month is None and day is not None for day, month in readings),
        "month_first": sum(day is None and month is not None for day, month in readings),
    }
    total = sum(proof.values())
    if not total:
        if given is None and any(day != month for day, month in readings):
            raise AmbiguousDates(
                f"{where}: the dates are ambiguous, since every one can be read as day/month/year "
                f"and as month/day/year. {_FIX}"
            )
        return given
    order = given or max(proof, key=lambda each: proof[each])
    # One in a hundred is a slip. More, and the dates that fit both orders cannot be trusted.
    if (total - proof[order]) * 100 > total:
        raise InputError(
            f"{where}: the dates are ambiguous, since they are not all written "
            f"{order.replace('_', ' ')}. {_FIX}"
        )
    return order


def _read_dates(distinct: list[str], where: str, order: DateOrder | None) -> list[date | None]:
    readings = [_readings(cell) for cell in distinct]
    unread = [cell for cell, pair in zip(distinct, readings, strict=True) if pair == (None, None)]
    for shape, cause in (
        (_SHORT_YEAR, "years of two digits leave the century ambiguous"),
        (_DAY_NUMBER, "day numbers are ambiguous, as Excel counts from 1900 and Stata from 1960"),
    ):
        if sum(bool(shape.fullmatch(cell)) for cell in unread) * 2 > len(distinct):
            raise InputError(f"{where}: {cause}. {_FIX}")
    month_first = _order_of(readings, where, order) == "month_first"
    return [month if month_first else day for day, month in readings]
