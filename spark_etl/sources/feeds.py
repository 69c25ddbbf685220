"""A user's file in its role, and its rows as they pass through a reader."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cvd_core.inputs import cells
from cvd_core.inputs.cells import Cells, Parsed
from cvd_core.inputs.dates import DateOrder, parse_dates
from cvd_core.inputs.user_tables import UserTable
from spark_etl.sources import tidy
from spark_etl.sources.ledger import SET_ASIDE, Ledger, Tally
from spark_etl.sources.tidy import Days, Finding, Integers, Mask

ROW = "_row"
PERSON = "_person"
UNKNOWN_UNTIL = np.datetime64("1900-01-01")
"""Databases and spreadsheets write an empty date as 1800-01-01, 1899-12-30 or 1900-01-01."""
# UK Biobank's stand-ins for a date that cannot be right.
_PLACEHOLDERS = np.array(
    ["1901-01-01", "1902-02-02", "1903-03-03", "1909-09-09", "2037-07-07"], "datetime64[D]"
)


def is_open_ended(days: Days) -> Mask:
    """Whether each date stands for "not yet". MIMIC's shifted dates, up to the 2210s, are real."""
    return (days >= np.datetime64("2300-01-01")) | (days == np.datetime64("2099-12-31"))


def _is_placeholder(days: Days) -> Mask:
    return (days <= UNKNOWN_UNTIL) | np.isin(days, _PLACEHOLDERS)


def to_numpy(values: pa.Array) -> NDArray[Any]:
    return values.to_numpy(zero_copy_only=False)


@dataclass(frozen=True)
class Feed:
    role: str
    table: UserTable
    columns: Mapping[str, str]
    """The file's name for each column that is read, under the reader's name for it."""
    dates: tuple[str, ...] = ()
    one_row_a_person: bool = False
    topics: Mapping[str, str] = field(default_factory=dict)
    """Columns that share a topic, such as the slots of a field, are judged together."""
    options: Any = None

    def where(self, name: str) -> str:
        return self.table.where(self.topics.get(name) or self.columns[name])


@dataclass(frozen=True)
class Sheet:
    """Some rows of a feed. Parsing through a sheet enters its bad cells in the ledger."""

    feed: Feed
    rows: pa.RecordBatch
    ledger: Ledger
    date_orders: Mapping[str, DateOrder | None] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.rows.num_rows

    def has(self, name: str) -> bool:
        return name in self.feed.columns

    @cached_property
    def person(self) -> Integers:
        return self.numpy(PERSON)

    def numpy(self, name: str) -> NDArray[Any]:
        return to_numpy(self.rows[name])

    def filled(self, name: str) -> Mask:
        if not self.has(name):
            return np.zeros(len(self), bool)
        return ~to_numpy(self.rows[name].is_null(nan_is_null=True))

    def text(self, name: str) -> pa.Array:
        if not self.has(name):
            return pa.nulls(len(self), pa.string())
        return cells.as_text(self.rows[name], self.feed.where(name))

    def ids(self, name: str) -> pa.Array:
        return cells.parse_ids(self.rows[name], self.feed.where(name))

    def keep(self, wanted: Mask, **added: NDArray[Any]) -> Self:
        """The wanted rows, with further columns that are given for all rows."""
        rows = self.rows.take(np.flatnonzero(wanted))
        for name, values in added.items():
            rows = rows.append_column(name, pa.array(values[wanted]))
        return replace(self, rows=rows)

    def parse(self, name: str, parser: Callable[[Cells, str], Parsed]) -> pa.Array:
        """A column's values, with nulls for bad cells and for a column that is not there."""
        if not self.has(name):
            return parser(self.text(name), name).values
        parsed = parser(self.rows[name], self.feed.where(name))
        self.tally(name, parsed.expected, parsed.count.filled, to_numpy(parsed.bad))
        return parsed.values

    def tally(self, name: str, expected: str, filled: int, bad: Mask, fatal: bool = False) -> None:
        """Enter a column's bad cells. One that is `fatal` stops the run even if it is alone."""
        count = int(np.count_nonzero(bad))
        first = int(self.numpy(ROW)[bad].min()) if count else None
        tally = Tally(cells.CellCount(int(filled), count), first, fatal)
        self.ledger.enter(self.feed.where(name), expected, tally)

    def dates(self, name: str) -> Days:
        order = self.date_orders.get(name)
        return to_numpy(self.parse(name, lambda column, where: parse_dates(column, where, order)))

    def without(self, name: str, days: Days, unusable: Mask) -> Days:
        """The dates of a column less the unusable ones, which are counted and never refused."""
        if unusable.any():
            self.ledger.counts[SET_ASIDE, self.feed.where(name)] += int(unusable.sum())
        return np.where(unusable, tidy.NO_DATE, days)

    def event_dates(self, name: str) -> Days:
        """As `dates`, without the dates that stand for an unknown one."""
        days = self.dates(name)
        return self.without(name, days, _is_placeholder(days) | is_open_ended(days))

    def whole_numbers(self, name: str, low: int, high: int) -> NDArray[np.float64]:
        def parser(column: Cells, where: str) -> Parsed:
            numbers = cells.parse_numbers(column, where)
            usable = pc.is_in(numbers.values, pa.array(np.arange(low, high + 1.0)))
            usable = pc.or_(usable, numbers.values.is_null())
            return numbers.restricted(usable, f"a whole number from {low} to {high}")

        return to_numpy(self.parse(name, parser))

    def events(self, name: str, finding: Finding | int) -> pa.Table:
        """A record for each filled cell of a date column. A bad cell gives an undated one."""
        filled = self.filled(name)
        return tidy.records(self.person[filled], self.event_dates(name)[filled], finding)

    def ends(self, name: str, finding: Finding) -> pa.Table:
        """As `events`, for what ends follow-up. An open-ended date means that nothing has."""
        if not self.has(name):
            return tidy.RECORDS.empty_table()
        days = self.dates(name)
        unknown, ended = _is_placeholder(days), self.filled(name) & ~is_open_ended(days)
        self.tally(name, "a real date or empty", ended.sum(), unknown)
        days = np.where(unknown, tidy.NO_DATE, days)
        return tidy.records(self.person[ended], days[ended], finding)
