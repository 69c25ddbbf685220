"""The tidy tables that every reader yields, and that the study rules are written on.

People are numbered, so that no identifier reaches the JVM or its logs.
"""

from dataclasses import dataclass
from enum import IntFlag, auto
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Days = NDArray[np.datetime64]
Integers = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
NO_DATE = np.datetime64("NaT", "D")


class Finding(IntFlag):
    """What a record says about a person. One record can say several things."""

    CVD = auto()
    NEW_CVD = auto()  # CVD by a code that does more than tell of an older event
    HARD_CVD = auto()
    UNREADABLE = auto()  # A diagnosis that may or may not be CVD
    RETINAL_DISEASE = auto()
    DIABETES = auto()
    NO_DIABETES = auto()
    HYPERTENSION = auto()
    NO_HYPERTENSION = auto()
    REPORTED_CVD = auto()
    REPORTED_CASE = auto()  # As REPORTED_CVD, where self-report is a source of cases
    DEATH = auto()
    CVD_DEATH = auto()  # Causes of death need no date of their own
    NEW_CVD_DEATH = auto()
    HARD_CVD_DEATH = auto()
    UNREADABLE_DEATH = auto()
    LOST = auto()
    OBSERVATION_START = auto()
    OBSERVATION_END = auto()


MEASURE_COLUMNS = {
    "sbp": "sbp_mmhg",
    "cholesterol": "cholesterol_mmol_l",
    "hdl": "hdl_mmol_l",
    "smoker": "smoker",
    "bp_treated": "bp_treated",
}
PEOPLE = pa.schema(
    {
        "person": pa.int32(),
        "birth_date": pa.date32(),
        "sex": pa.string(),
        "ethnicity": pa.string(),
        "censor_date": pa.date32(),
    }
)
RECORD = pa.struct(
    {"date": pa.date32(), "findings": pa.int32()}
    | dict.fromkeys(MEASURE_COLUMNS.values(), pa.float64())
)
RECORDS = pa.schema([("person", pa.int32()), *RECORD])
VISITS = pa.schema(
    [
        ("visit", pa.int32()),
        ("photo_date", pa.date32()),
        ("known", pa.bool_()),
        *PEOPLE.remove(0),
        ("records", pa.list_(RECORD)),
    ]
)
"""One row for each day on which a person was photographed, with all of their records."""


def _table(schema: pa.Schema, columns: dict[str, Any]) -> pa.Table:
    rows = len(columns["person"])

    def column(field: pa.Field) -> pa.Array:
        values = columns.get(field.name)
        if values is None:
            return pa.nulls(rows, field.type)
        if isinstance(values, pa.Array):
            return values.cast(field.type)
        return pa.array(np.broadcast_to(values, rows), from_pandas=True).cast(field.type)

    return pa.table([column(field) for field in schema], schema)


def people(person: Integers, **columns: Any) -> pa.Table:
    """Rows of PEOPLE. A column may be one value for all; NaT and NaN are missing."""
    return _table(PEOPLE, {"person": person, **columns})


def records(person: Integers, date: Any, findings: Any = 0, **measures: Any) -> pa.Table:
    """Rows of RECORDS. A column may be one value for all; NaT and NaN are missing."""
    flags = np.asarray(findings, np.int32)
    return _table(RECORDS, {"person": person, "date": date, "findings": flags, **measures})


def birth_dates(year: NDArray[Any], month: NDArray[Any], day: NDArray[Any] | float) -> Days:
    """Dates from numbers. A missing day is the 15th and a missing month July."""
    months = (np.nan_to_num(year) - 1970) * 12 + np.nan_to_num(month, nan=7) - 1
    first = months.astype(np.int64).astype("datetime64[M]").astype("datetime64[D]")
    offset = np.asarray(np.nan_to_num(day, nan=15) - 1).astype(np.int64)
    return np.where(np.isnan(year), NO_DATE, first + offset)


@dataclass(frozen=True)
class Tidy:
    people: list[pa.Table]
    records: list[pa.Table]
    photo_dates: Days
    """The date of each visit that the reader was asked about."""

    def by_visit(self, visit: Integers, visit_person: Integers) -> pa.Table:
        """Rows of VISITS."""
        everyone = pa.concat_tables([PEOPLE.empty_table(), *self.people])
        row = np.full(visit_person.max() + 1, -1)
        row[everyone["person"].to_numpy()] = np.arange(len(everyone))
        known = row[visit_person] >= 0
        details = everyone.take(pa.array(row[visit_person], mask=~known)).columns[1:]
        dates = pa.array(self.photo_dates, from_pandas=True)
        return pa.table([visit, dates, known, *details, self._histories(visit_person)], VISITS)

    def _histories(self, visit_person: Integers) -> pa.Array:
        rows = pa.concat_tables([RECORDS.empty_table(), *self.records])
        person = rows["person"].to_numpy()
        # Sorting on the values too fixes the order of sums, whatever the order of the files' rows.
        ordered = rows.sort_by([(name, "ascending") for name in ("person", *RECORD.names[2:5])])
        ends = np.cumsum(np.bincount(person, minlength=visit_person.max() + 1))
        entries = pa.StructArray.from_arrays(
            [ordered[field.name].combine_chunks() for field in RECORD], fields=list(RECORD)
        )
        offsets = pa.array(np.concatenate([[0], ends]), pa.int32())
        return pa.ListArray.from_arrays(offsets, entries).take(visit_person)
