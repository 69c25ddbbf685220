"""A batch of the participant table, by field, instance and slot."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.inputs.cells import as_text, parse_choices
from spark_etl.sources.batches import Batch
from spark_etl.sources.identifiers import to_numpy
from spark_etl.sources.schemas import NO_DATE, Days, Integers, Mask
from spark_etl.sources.ukb.fields import Column


class Items(NamedTuple):
    """The entries of a field of several choices, whether each has a column or all share a cell."""

    column: Column
    rows: Integers
    slots: Integers
    text: pa.Array

    def keep(self, wanted: Mask) -> "Items":
        return Items(self.column, self.rows[wanted], self.slots[wanted], self.text.filter(wanted))


def _split(cells: pa.Array, where: str) -> pa.Array:
    if pa.types.is_list(cells.type) or pa.types.is_large_list(cells.type):
        return cells.cast(pa.list_(pa.string()))
    text = as_text(cells, where)
    if pc.starts_with(text, "[").true_count:
        # Labels hold commas and spaces, so a list is cut only at those between its items. JSON
        # and Python put commas there, and NumPy only spaces.
        text = pc.replace_substring_regex(text, r"""(["'])\s+(["'])""", r"\1|\2")
        text = pc.replace_substring_regex(
            text, r"""(^|["'\d]|null)\s*,\s*(["'\d-]|null)""", r"\1|\2"
        )
        text = pc.replace_substring_regex(text, r"(\d),\s*(-?\d)", r"\1|\2")
        numbers = pc.match_substring_regex(text, r"^\[[-\d.\s]*\]$")
        text = pc.replace_substring_regex(text, r"""^\[\s*|\s*\]$|["']|\bnull\b""", "")
        text = pc.if_else(numbers, pc.replace_substring_regex(text, r"\s+", "|"), text)
    return pc.split_pattern(text, "|")


class Participants:
    """The photographed people of one batch of one file."""

    def __init__(self, batch: Batch) -> None:
        self.batch, self.person = batch, batch.person
        self.exported: frozenset[Column] = batch.table.options
        self._filled: dict[int, list[Column]] = defaultdict(list)
        for column in sorted(self.exported):
            if batch.rows[str(column)].null_count < len(batch):
                self._filled[column.field].append(column)

    def __len__(self) -> int:
        return len(self.batch)

    def has(self, field: int) -> bool:
        """Whether this file has a column of the field, even an empty one."""
        return any(column.field == field for column in self.exported)

    def columns(self, field: int, instance: int | None = None) -> list[Column]:
        """The columns of a field that hold anything."""
        return [column for column in self._filled[field] if instance in (None, column.instance)]

    def coded(
        self, column: Column, choices: Mapping[str, Any], target: pa.DataType, expected: str
    ) -> pa.Array:
        return self.batch.parse(
            str(column), lambda cells, where: parse_choices(cells, where, choices, target, expected)
        )

    def items(self, field: int, instance: int | None = None) -> Iterator[Items]:
        for column in self.columns(field, instance):
            name = str(column)
            filled = np.flatnonzero(self.batch.filled(name))
            lists = _split(self.batch.rows[name].take(filled), self.batch.table.where(name))
            parents = to_numpy(pc.list_parent_indices(lists))
            slots = column.slot + np.arange(len(parents)) - to_numpy(lists.offsets)[parents]
            text = pc.utf8_trim_whitespace(lists.flatten())
            is_filled = to_numpy(pc.not_equal(text, "").fill_null(False))
            yield Items(column, filled[parents], slots, text).keep(is_filled)

    def paired(self, items: Items, field: int, parse: Callable[[Batch, str], Days]) -> Days:
        """For each item, the date in the same slot of another field of this file."""
        dates = np.full(len(items.rows), NO_DATE)
        for slot in np.unique(items.slots):
            column, here = Column(field, items.column.instance, int(slot)), items.slots == slot
            if column in self.exported:
                dates[here] = parse(self.batch, str(column))[items.rows[here]]
        return dates
