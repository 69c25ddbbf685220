"""A user's file in its role, and its rows as they pass through a reader."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cvd_core import cells
from cvd_core.cells import Cells, Parsed
from cvd_core.dates import DateOrder, parse_dates
from cvd_core.user_tables import UserTable
from spark_etl.sources import tidy
from spark_etl.sources.ledger import Ledger, Tally
from spark_etl.sources.tidy import Days, Finding, Integers, Mask

ROW = "_row"
PERSON = "_person"
# UK Biobank's stand-ins for an unknown date. Databases use the first for the same purpose.
_PLACEHOLDERS = np.array(
    ["1900-01-01", "1901-01-01", "1902-02-02", "1903-03-03", "1909-09-09", "2037-07-07"],
    "datetime64[D]",
)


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

    def event_dates(self, name: str) -> Days:
        """As `dates`, without placeholders. Not for births, which can be as early as they are."""
        days = self.dates(name)
        return np.where(np.isin(days, _PLACEHOLDERS), tidy.NO_DATE, days)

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
