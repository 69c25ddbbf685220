"""Measurements in tables of one reading a row, or of one column a variable."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cvd_core.clinical.variables import Variable
from cvd_core.inputs.delimited import header_key
from cvd_core.inputs.readings import parse_variable
from spark_etl.sources.batches import Batch
from spark_etl.sources.identifiers import to_numpy
from spark_etl.sources.schemas import MEASUREMENTS
from spark_etl.sources.selection import Selection

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

Names = Mapping[str, Mapping[str, str | None]]
"""For each variable: what a table calls it, each with the unit of readings that state none."""


def widened(measurements: DataFrame, selection: Selection) -> DataFrame:
    """MEASUREMENTS with a column for each variable, as `Records` has them."""
    values = (
        f"if(variable = {selection.numbers[name]}, value, NULL) AS {column}"
        for name, column in selection.columns.items()
    )
    return measurements.selectExpr("person", "date", "until", *values)


def values_of(
    batch: Batch, column: str, variable: Variable, unit: str | None = None
) -> NDArray[np.float64]:
    values = batch.parse(column, partial(parse_variable, variable=variable, unit=unit))
    return to_numpy(values.cast(pa.float64()))


def column_readings(
    batch: Batch, column: str, name: str, unit: str | None, selection: Selection
) -> pa.Table:
    """MEASUREMENTS of one variable, from a column of photographed people's readings."""
    batch = batch.about(name)
    values = values_of(batch, column, selection.variables[name], unit)
    dates = batch.keep(~np.isnan(values)).event_dates("date")
    person, values = batch.person[~np.isnan(values)], values[~np.isnan(values)]
    return MEASUREMENTS(person, variable=selection.numbers[name], value=values, date=dates)


def _name_keys(batch: Batch) -> tuple[list[str], NDArray[np.int32]]:
    """The distinct names as they are compared, and each row's place among them."""
    encoded = batch.text("name").fill_null("").dictionary_encode()
    keys = [header_key(name.removesuffix(".0")) for name in encoded.dictionary.to_pylist()]
    return keys, to_numpy(encoded.indices)


def named_rows(batch: Batch, names: Names) -> Batch:
    """The rows whose `name` is that of a variable."""
    known = {header_key(spelling) for spellings in names.values() for spelling in spellings}
    keys, place = _name_keys(batch)
    return batch.keep(np.array([key in known for key in keys], bool)[place])


def named_readings(
    batch: Batch, names: Names, stated_units: pa.Array, selection: Selection
) -> Iterator[pa.Table]:
    """MEASUREMENTS from the photographed people's `named_rows`."""
    keys, place = _name_keys(batch)
    for name, spellings in names.items():
        usual = {header_key(spelling): unit for spelling, unit in spellings.items()}
        rows = np.array([key in usual for key in keys], bool)[place] & batch.filled("value")
        if rows.any():
            implied = pa.array([usual.get(key) for key in keys], pa.string()).take(place[rows])
            units = pc.coalesce(stated_units.filter(rows), implied)
            yield from _in_each_unit(batch.keep(rows).about(name), units, name, selection)


def _in_each_unit(
    batch: Batch, units: pa.Array, name: str, selection: Selection
) -> Iterator[pa.Table]:
    variable = selection.variables[name]
    if not variable.units:
        yield column_readings(batch, "value", name, None, selection)
        return
    encoded = units.fill_null(variable.unit).dictionary_encode()
    found = [variable.find_unit(spelling) for spelling in encoded.dictionary.to_pylist()]
    unit = np.array([each.name if each else "" for each in found])[to_numpy(encoded.indices)]
    for each in variable.units:
        yield column_readings(batch.keep(unit == each.name), "value", name, each.name, selection)
    expected = f"a unit of {variable.title} ({' or '.join(each.name for each in variable.units)})"
    batch.tally("unit" if batch.has("unit") else "value", expected, len(batch), unit == "")
