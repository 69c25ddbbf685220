"""The participant table, which may lie in several files, as arrays with one entry a person."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cvd_core.errors import InputError
from cvd_core.inputs.cells import as_text, parse_choices
from spark_etl.sources.feeds import Sheet, to_numpy
from spark_etl.sources.tidy import NO_DATE, Days, Integers, Mask
from spark_etl.sources.ukb_fields import Column

Parser = Callable[[Sheet, str], NDArray[Any]]


class Items(NamedTuple):
    """The entries of a field of several choices, whether each has a column or all share a cell."""

    sheet: Sheet
    name: str
    rows: Integers
    slots: Integers
    text: pa.Array

    @property
    def person(self) -> Integers:
        return self.sheet.person[self.rows]

    def keep(self, wanted: Mask) -> "Items":
        kept = self.rows[wanted], self.slots[wanted], self.text.filter(wanted)
        return Items(self.sheet, self.name, *kept)


def coded(choices: Mapping[str, Any], target: pa.DataType, expected: str) -> Parser:
    def parser(sheet: Sheet, name: str) -> NDArray[Any]:
        return to_numpy(
            sheet.parse(
                name, lambda cells, where: parse_choices(cells, where, choices, target, expected)
            )
        )

    return parser


def _split(cells: pa.Array, where: str) -> pa.Array:
    if pa.types.is_list(cells.type) or pa.types.is_large_list(cells.type):
        return cells.cast(pa.list_(pa.string()))
    text = as_text(cells, where)
    if pc.starts_with(text, "[").true_count:
        # Labels hold commas, so a JSON list is cut only at those between its items.
        text = pc.replace_substring_regex(
            text, r"""(^|["'\d]|null)\s*,\s*(["'\d-]|null)""", r"\1|\2"
        )
        text = pc.replace_substring_regex(text, r"(\d),\s*(-?\d)", r"\1|\2")
        text = pc.replace_substring_regex(text, r"""^\[|\]$|["']|\bnull\b""", "")
    return pc.split_pattern(text, "|")


class Participants:
    def __init__(self, sheets: list[Sheet], size: int) -> None:
        self.size = size
        self._sheets = sheets
        self._columns: dict[int, list[tuple[Column, Sheet]]] = defaultdict(list)
        for sheet in sheets:
            for column in sorted(sheet.feed.options):
                if sheet.rows[str(column)].null_count < len(sheet):
                    self._columns[column.field].append((column, sheet))

    def listed_with(self, field: int) -> Integers:
        """The people who have a row in a file that holds this field."""
        sheets = [s for s in self._sheets if any(each.field == field for each in s.feed.options)]
        return np.unique(np.concatenate([np.zeros(0, np.int32), *(s.person for s in sheets)]))

    def columns(self, field: int, instance: int | None = None) -> list[tuple[Column, Sheet]]:
        """The columns of a field that hold anything."""
        return [pair for pair in self._columns[field] if instance in (None, pair[0].instance)]

    def instances(self, field: int) -> list[int]:
        return sorted({column.instance for column, _ in self._columns[field]})

    def values(self, column: Column, parser: Parser, missing: Any) -> NDArray[Any]:
        """One column's values. Files that both hold it must agree."""
        values = np.full(self.size, missing)
        sheets = [sheet for each, sheet in self._columns[column.field] if each == column]
        for sheet in sheets:
            parsed = parser(sheet, str(column))
            filled = ~pd.isna(parsed)
            person, parsed = sheet.person[filled], parsed[filled]
            earlier = values[person]
            if sheet is not sheets[0] and (~pd.isna(earlier) & (earlier != parsed)).any():
                raise InputError(
                    f"{sheet.feed.where(str(column))}: duplicate people. Another file, such as "
                    f"{sheets[0].feed.table.location}, has different values for them"
                )
            values[person] = parsed
        return values

    def dates(self, column: Column) -> Days:
        return self.values(column, Sheet.event_dates, NO_DATE)

    def mean(self, field: int, instance: int, parser: Parser) -> NDArray[np.float64]:
        """The mean of the readings in a field's slots."""
        total, count = np.zeros(self.size), np.zeros(self.size)
        for column in sorted({column for column, _ in self.columns(field, instance)}):
            values = self.values(column, parser, np.nan)
            total += np.nan_to_num(values)
            count += ~np.isnan(values)
        return total / np.where(count, count, np.nan)

    def items(self, field: int, instance: int | None = None) -> Iterator[Items]:
        for column, sheet in self.columns(field, instance):
            name = str(column)
            filled = np.flatnonzero(sheet.filled(name))
            lists = _split(sheet.rows[name].take(filled), sheet.feed.where(name))
            parents = to_numpy(pc.list_parent_indices(lists))
            slots = column.slot + np.arange(len(parents)) - to_numpy(lists.offsets)[parents]
            text = pc.utf8_trim_whitespace(lists.flatten())
            yield Items(
                sheet, name, filled[parents], slots, pc.if_else(pc.equal(text, ""), None, text)
            )

    def paired(
        self, items: Items, field: int, instance: int, parser: Parser, missing: Any
    ) -> NDArray[Any]:
        """For each item, the value in the same slot of another field.

        Slots are numbered afresh in each release, so a file's own columns go before any other's.
        """
        values = np.full(len(items.rows), missing)
        own = {column for column in items.sheet.feed.options if column.field == field}
        for slot in np.unique(items.slots):
            column, here = Column(field, instance, int(slot)), items.slots == slot
            if column in own:
                values[here] = parser(items.sheet, str(column))[items.rows[here]]
            elif not own:
                values[here] = self.values(column, parser, missing)[items.person[here]]
        return values

    def answers(self, field: int, instance: int, choices: Mapping[str, int]) -> Integers:
        """The flags of all that each person chose."""
        flags = np.zeros(self.size, np.int32)
        for items in self.items(field, instance):
            where, expected = items.sheet.feed.where(items.name), f"an answer of field {field}"
            chosen = parse_choices(items.text, where, choices, pa.int32(), expected)
            bad = np.zeros(len(items.sheet), bool)
            bad[items.rows[to_numpy(chosen.bad)]] = True
            items.sheet.tally(items.name, expected, chosen.count.filled, bad)
            np.bitwise_or.at(flags, items.person, to_numpy(chosen.values.fill_null(0)))
        return flags
