"""People's identifiers: finding them fast, and noticing when files disagree about them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cvd_core.inputs.cells import cast_if_clean
from spark_etl.sources.schemas import Integers


def to_numpy(values: pa.Array) -> NDArray[Any]:
    return values.to_numpy(zero_copy_only=False)


def _is_plain_number(ids: pa.Array) -> pa.Array:
    return pc.and_not(pc.ascii_is_decimal(ids), pc.starts_with(ids, "0"))


def first_repeat(ids: pa.Array) -> tuple[int, int] | None:
    """The data rows, counting from 1, of the first value that occurs twice."""
    numbers = cast_if_clean(ids.drop_null(), pa.int64())
    if numbers is not None and np.diff(np.sort(to_numpy(numbers))).all():
        return None
    first_use = to_numpy(pc.index_in(ids, ids))
    repeats = np.flatnonzero((first_use != np.arange(len(ids))) & to_numpy(ids.is_valid()))
    return (int(first_use[repeats[0]]) + 1, int(repeats[0]) + 1) if len(repeats) else None


@dataclass(frozen=True)
class Directory:
    """Finds the places of ids among distinct ones.

    Arrow's own look-up builds its hash table anew for each batch, which would make the time to
    read an export grow with the square of its size.
    """

    ids: pa.Array

    @cached_property
    def _by_number(self) -> pd.Index | None:
        numbers = cast_if_clean(self.ids, pa.int64())
        index = None if numbers is None else pd.Index(to_numpy(numbers))
        return index if index is not None and index.is_unique else None

    @cached_property
    def _by_text(self) -> pd.Index:
        return pd.Index(to_numpy(self.ids), dtype=object)

    @cached_property
    def _are_plain_numbers(self) -> bool:
        return not _is_plain_number(self.ids).false_count

    def doubtful(self, ids: pa.Array) -> pa.Array:
        """The distinct ids that could be one of these, or anyone's, written in another way."""
        if self._are_plain_numbers:
            ids = ids.filter(pc.invert(_is_plain_number(ids)))
        return ids.unique()

    def places(self, ids: pa.Array) -> Integers:
        """The place of each id, or -1."""
        numbers = None if ids.null_count else cast_if_clean(ids, pa.int64())
        if numbers is None or self._by_number is None:
            encoded = ids.dictionary_encode(null_encoding="encode")
            distinct = pd.Index(to_numpy(encoded.dictionary), dtype=object)
            return self._by_text.get_indexer(distinct)[to_numpy(encoded.indices)]
        places = self._by_number.get_indexer(to_numpy(numbers))
        found = np.flatnonzero(places >= 0)
        differently_written = pc.not_equal(ids.take(found), self.ids.take(places[found]))
        places[found[to_numpy(differently_written)]] = -1
        return places


@dataclass(frozen=True)
class Roster:
    """The photographed people, numbered, and their visits in the order of those numbers."""

    people: Directory
    visit_person: Integers
    visit_key: Integers

    @classmethod
    def of(cls, photographs: pa.Table) -> tuple["Roster", Integers]:
        """The roster, and the visit of each photograph."""
        encoded = photographs["person_id"].combine_chunks().dictionary_encode()
        key = photographs["visit_key"].to_numpy().astype(np.int32)
        person = to_numpy(encoded.indices)
        _, first, visit = np.unique(
            person.astype(np.int64) << 32 | key.view(np.uint32),
            return_index=True,
            return_inverse=True,
        )
        return cls(Directory(encoded.dictionary), person[first], key[first]), visit
