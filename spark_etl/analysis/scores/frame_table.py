"""A caller's DataFrame, read like a file of theirs but never written to disk."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import pandas as pd
import pyarrow as pa

from cvd_core.inputs.delimited import MISSING_BUT_NAN
from cvd_core.inputs.user_tables import Part, UserTable


@dataclass(frozen=True)
class FrameTable(UserTable):
    frame: pd.DataFrame = field(repr=False, compare=False)

    @classmethod
    def of(cls, frame: pd.DataFrame, expected: Sequence[str]) -> "FrameTable":
        columns = tuple(map(str, frame.columns))
        return cls("The DataFrame", columns, None, False, MISSING_BUT_NAN, tuple(expected), frame)

    def batches(self, columns: Sequence[str], part: Part | None = None) -> Iterator[pa.RecordBatch]:
        self.require(columns)
        yield pa.record_batch({name: self._cells(name) for name in columns})

    def _cells(self, name: str) -> pa.Array:
        column = self.frame.iloc[:, self._position(name)]
        # Objects may be of mixed types, which Arrow refuses with an error that quotes one.
        return self._tidy(pa.array(column.astype("string") if column.dtype.kind == "O" else column))
