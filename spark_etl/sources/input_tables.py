"""A table of an export in its role, and the order of day and month in its dates."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa

from cvd_core.errors import InputError
from cvd_core.inputs.dates import DateOrder, settle_date_order
from cvd_core.inputs.user_tables import Part, UserTable
from spark_etl.sources.catalog import CatalogTable

_SAMPLE_ROWS = 200


def proven_order(dates: pa.Array) -> DateOrder | None:
    """The order that these cells prove. Whether its absence matters is for the parser to say."""
    filled = dates.drop_null()
    with suppress(InputError):
        return settle_date_order([filled[:_SAMPLE_ROWS], filled], "")
    return None


@dataclass(frozen=True)
class InputTable:
    role: str
    stored: UserTable | CatalogTable
    columns: Mapping[str, str]
    """The stored name of each column that is read, under the reader's name for it."""
    dates: tuple[str, ...] = ()
    one_row_a_person: bool = False
    topics: Mapping[str, str] = field(default_factory=dict)
    """Columns that share a topic, such as the slots of a field, are judged together."""
    options: Any = None

    @property
    def stored_columns(self) -> list[str]:
        return list(dict.fromkeys(self.columns.values()))

    def where(self, name: str) -> str:
        return self.stored.where(self.topics.get(name) or self.columns[name])

    def batches(self, part: Part | None = None) -> Iterator[pa.RecordBatch]:
        """The rows of a file, or the first rows of a catalog's table."""
        return self.stored.batches(self.stored_columns, part)

    @cached_property
    def date_order(self) -> DateOrder | None:
        """The first order that any cell proves: whatever saved a file wrote all its dates alike."""
        columns = list(dict.fromkeys(self.columns[name] for name in self.dates))
        orders = (proven_order(cells) for rows in self.stored.batches(columns) for cells in rows)
        return next(filter(None, orders), None)
