"""The typed rows that every reader yields, and that the study rules are written on.

People, definitions and variables are numbered, so no identifier or name stands in a plan or a log.
"""

from enum import IntEnum, auto
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Days = NDArray[np.datetime64]
Integers = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
NO_DATE = np.datetime64("NaT", "D")


class Evidence(IntEnum):
    """What an event says about its definition."""

    NEW = auto()
    OLD = auto()  # The code only tells of an older event
    ENDPOINT = auto()  # The code belongs to the outcome's narrower endpoint
    UNREADABLE = auto()  # The code is damaged, and may belong to the definition
    REPORT = auto()  # The person said, on this day, that they had it


class Boundary(IntEnum):
    """What begins or ends a person's records."""

    START = auto()
    END = auto()
    LOSS = auto()
    DEATH = auto()


class Rows(NamedTuple):
    """A kind of row: the name of its DataFrame, and its columns."""

    name: str
    columns: dict[str, pa.DataType]

    @property
    def schema(self) -> pa.Schema:
        return pa.schema({"person": pa.int32()} | self.columns, {"name": self.name})

    def __call__(self, person: Integers, **values: Any) -> pa.Table:
        """A table of such rows. A value may be one for all; NaT, NaN and absent ones are null."""

        def column(field: pa.Field) -> pa.Array:
            given = person if field.name == "person" else values.get(field.name)
            if given is None:
                return pa.nulls(len(person), field.type)
            if not isinstance(given, pa.Array):
                given = pa.array(np.broadcast_to(given, len(person)), from_pandas=True)
            return given.cast(field.type)

        return pa.table([column(field) for field in self.schema], self.schema)


def name_of(rows: pa.Table) -> str:
    """The name of the `Rows` that made a table."""
    return rows.schema.metadata[b"name"].decode()


PHOTOGRAPHS = Rows("photographs", {"visit": pa.int32(), "visit_key": pa.int32()})
"""One row for each visit at which a person was photographed. A reader turns the key into a date."""

PEOPLE = Rows(
    "people",
    {
        "birth_date": pa.date32(),
        "sex": pa.string(),
        "ethnicity": pa.string(),
        "censor_date": pa.date32(),
    },
)

BOUNDARIES = Rows("boundaries", {"boundary": pa.int8(), "date": pa.date32()})
"""A null date is one that was given and cannot be used."""

EVENTS = Rows(
    "events",
    {
        "definition": pa.int16(),
        "evidence": pa.int8(),
        "is_cause": pa.bool_(),
        "is_primary": pa.bool_(),
        "date": pa.date32(),
        "admission": pa.string(),
    },
)
"""One row for each record and definition that it meets. A cause of death needs no date.

`is_primary` is null where the position is unreadable, and true throughout unless it is asked about.
`admission` is given for a row that its admission has to date.
"""

ADMISSIONS = Rows("admissions", {"admission": pa.string(), "date": pa.date32()})

MEASUREMENTS = Rows(
    "measurements",
    {
        "variable": pa.int16(),
        "value": pa.float64(),
        "date": pa.date32(),
        "until": pa.date32(),
    },
)
"""With `until`, a value holds for a time."""
