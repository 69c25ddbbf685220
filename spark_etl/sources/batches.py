"""Some rows of an input table, as they pass through a reader in a task."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cvd_core.errors import AmbiguousDates
from cvd_core.inputs import cells
from cvd_core.inputs.cells import Cells, Parsed
from cvd_core.inputs.dates import DateOrder, parse_dates
from spark_etl.sources.catalog import CatalogTable
from spark_etl.sources.identifiers import Directory, to_numpy
from spark_etl.sources.input_tables import InputTable, proven_order
from spark_etl.sources.quality import Check, Quality, Seen, Tally
from spark_etl.sources.schemas import BOUNDARIES, NO_DATE, Boundary, Days, Integers, Mask

_ROW, _PERSON = "_row", "_person"
_SAMPLE_ROWS = 200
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


@dataclass(frozen=True)
class Context:
    """What the batches of one part of a table share."""

    table: InputTable
    photographed: Directory
    usual_date_order: DateOrder | None
    part: int = 0
    quality: Quality = field(default_factory=Quality)
    date_orders: dict[str, DateOrder] = field(default_factory=dict)

    def batch(self, stored: pa.RecordBatch) -> "Batch":
        """The part's next rows, under the reader's names for their columns."""
        columns = {name: stored[column] for name, column in self.table.columns.items()}
        for name in set(self.table.dates) - set(self.date_orders):
            if order := proven_order(columns[name]):
                self.settle(name, order)
        numbers = (self.part << 32 | self.quality.rows) + np.arange(stored.num_rows)
        self.quality.rows += stored.num_rows
        return Batch(self, pa.record_batch(columns | {_ROW: numbers}))

    def settle(self, name: str, order: DateOrder) -> None:
        """The order is counted, so that parts which disagree about it are found out."""
        self.date_orders[name] = order
        self.quality.seen[Seen(order), self.table.where(name)] += 1

    def parse_dates(self, name: str, column: Cells, where: str) -> Parsed:
        try:
            return parse_dates(column, where, self.date_orders.get(name))
        except AmbiguousDates:
            is_file = not isinstance(self.table.stored, CatalogTable)
            proven = next(iter(self.date_orders.values()), None)
            order = proven or (self.table.date_order if is_file else None) or self.usual_date_order
            if order is None:
                raise
        self.settle(name, order)
        return parse_dates(column, where, order)


@dataclass(frozen=True)
class Batch:
    """Parsing through a batch enters its bad cells in the data-quality counts."""

    context: Context
    rows: pa.RecordBatch
    variable: str | None = None
    """The variable that bad cells are counted against, if one is being read."""

    def __len__(self) -> int:
        return self.rows.num_rows

    @property
    def table(self) -> InputTable:
        return self.context.table

    @property
    def quality(self) -> Quality:
        return self.context.quality

    @cached_property
    def person(self) -> Integers:
        """The number of each row's person, once the batch is `photographed`."""
        return self.numpy(_PERSON)

    def has(self, name: str) -> bool:
        return name in self.table.columns

    def numpy(self, name: str) -> NDArray[Any]:
        return to_numpy(self.rows[name])

    def filled(self, name: str) -> Mask:
        if not self.has(name):
            return np.zeros(len(self), bool)
        return ~to_numpy(self.rows[name].is_null(nan_is_null=True))

    def text(self, name: str) -> pa.Array:
        if not self.has(name):
            return pa.nulls(len(self), pa.string())
        return cells.as_text(self.rows[name], self.table.where(name))

    def ids(self, name: str) -> pa.Array:
        if not self.has(name):
            return self.text(name)
        return cells.parse_ids(self.rows[name], self.table.where(name))

    def adding(self, **columns: NDArray[Any]) -> Self:
        rows = self.rows
        for name, values in columns.items():
            rows = rows.append_column(name, pa.array(values))
        return replace(self, rows=rows)

    def keep(self, wanted: Mask) -> Self:
        return self if wanted.all() else replace(self, rows=self.rows.take(np.flatnonzero(wanted)))

    def about(self, variable: str) -> Self:
        return replace(self, variable=variable)

    def photographed(self, vital: Mask | None = None) -> Self:
        """The rows about photographed people. A `vital` row, one of an outcome, must have an id."""
        ids, people = self.ids("person_id"), self.context.photographed
        nameless = to_numpy(ids.is_null())
        self.tally("person_id", "filled in", len(self), nameless)
        if self.table.one_row_a_person:
            self.quality.ids.append(ids)
        elif vital is not None:
            expected = "filled in, though the row is about an outcome"
            self.tally("person_id", expected, len(self), nameless & vital, fatal=True)
            self.quality.ids.append(people.doubtful(ids.filter(vital)))
        person = people.places(ids).astype(np.int32)
        return self.adding(**{_PERSON: person}).keep(person >= 0)

    def note_first_ids(self) -> None:
        """Keep a few ids, which show whether the table is about the same people as the others."""
        first = replace(self, rows=self.rows[:_SAMPLE_ROWS])
        self.quality.ids.append(first.ids("person_id").unique())

    def see(self, what: Seen, name: str, count: int) -> None:
        self.quality.seen[what, self.table.where(name)] += int(count)

    def tally(self, name: str, expected: str, filled: int, bad: Mask, fatal: bool = False) -> None:
        """Enter a column's bad cells."""
        count = int(np.count_nonzero(bad))
        is_numbered = count and not isinstance(self.table.stored, CatalogTable)
        first = int(self.numpy(_ROW)[bad].min()) if is_numbered else None
        check = Check(self.table.where(name), expected, fatal, self.variable)
        self.quality.enter(check, Tally(cells.CellCount(int(filled), count), first))

    def parse(self, name: str, parser: Callable[[Cells, str], Parsed]) -> pa.Array:
        """A column's values, with nulls for bad cells and for a column that is not there."""
        if not self.has(name):
            return parser(self.text(name), name).values
        parsed = parser(self.rows[name], self.table.where(name))
        self.tally(name, parsed.expected, parsed.count.filled, to_numpy(parsed.bad))
        return parsed.values

    def whole_numbers(self, name: str, low: int, high: int) -> NDArray[np.float64]:
        def parser(column: Cells, where: str) -> Parsed:
            numbers = cells.parse_numbers(column, where)
            usable = pc.is_in(numbers.values, pa.array(np.arange(low, high + 1.0)))
            usable = pc.or_(usable, numbers.values.is_null())
            return numbers.restricted(usable, f"a whole number from {low} to {high}")

        return to_numpy(self.parse(name, parser))

    def dates(self, name: str) -> Days:
        if not self.filled(name).any():
            return np.full(len(self), NO_DATE)
        return to_numpy(self.parse(name, lambda *column: self.context.parse_dates(name, *column)))

    def without(self, name: str, days: Days, unusable: Mask) -> Days:
        """The dates of a column less the unusable ones, which are counted and never refused."""
        if unusable.any():
            self.see(Seen.SET_ASIDE, name, unusable.sum())
        return np.where(unusable, NO_DATE, days)

    def event_dates(self, name: str) -> Days:
        """As `dates`, without the dates that stand for an unknown one."""
        days = self.dates(name)
        return self.without(name, days, _is_placeholder(days) | is_open_ended(days))

    def ends(self, name: str, boundary: Boundary) -> pa.Table:
        """BOUNDARIES for what ends follow-up. An open-ended date means that nothing has."""
        days = self.dates(name)
        unknown, ended = _is_placeholder(days), self.filled(name) & ~is_open_ended(days)
        if ended.any():
            self.tally(name, "a real date or empty", ended.sum(), unknown)
        days = np.where(unknown, NO_DATE, days)
        return BOUNDARIES(self.person[ended], boundary=boundary, date=days[ended])

    def birth_dates(self) -> Days:
        """The dates of birth, each from the most exact of the columns that its row fills."""
        anchor_year = self.whole_numbers("anchor_year", 1800, 2300)
        year = self.whole_numbers("birth_year", 1800, 2300)
        year = np.where(
            np.isnan(year), anchor_year - self.whole_numbers("anchor_age", 0, 120), year
        )
        # A missing day is the 15th and a missing month July.
        month = np.nan_to_num(self.whole_numbers("birth_month", 1, 12), nan=7)
        day = np.nan_to_num(self.whole_numbers("birth_day", 1, 31), nan=15).astype(np.int64)
        months = ((np.nan_to_num(year) - 1970) * 12 + month - 1).astype(np.int64)
        pieced = months.astype("datetime64[M]").astype("datetime64[D]") + (day - 1)
        exact = self.dates("birth_date")
        exact = self.without("birth_date", exact, exact <= UNKNOWN_UNTIL)
        return np.where(np.isnat(exact) & ~np.isnan(year), pieced, exact)
