"""Measurements in tables of one reading a row, or of one column a measure."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cvd_core.inputs import cells
from cvd_core.inputs.cells import Cells, Parsed
from cvd_core.inputs.delimited import header_key
from cvd_core.measures import MEASURES, parse_measure
from spark_etl.sources import tidy
from spark_etl.sources.feeds import Sheet, to_numpy
from spark_etl.sources.tidy import MEASURE_COLUMNS

MEASURE = "_measure"
_SMOKING = {
    **cells.YES_NO,
    **dict.fromkeys(("current", "current smoker", "smoker"), True),
    **dict.fromkeys(("never", "former", "previous", "ex", "ex-smoker", "non-smoker"), False),
    **dict.fromkeys(("never smoker", "former smoker"), False),
}


def named_readings(sheet: Sheet, names: Mapping[str, Sequence[str]]) -> Sheet:
    """The rows whose `name` is one of a measure's names, with that measure's number."""
    number = {
        header_key(name): place
        for place, measure in enumerate(MEASURE_COLUMNS)
        for name in names.get(measure, ())
    }

    def look_up(distinct: list[str]) -> list[int | None]:
        return [number.get(header_key(name.removesuffix(".0"))) for name in distinct]

    measure = to_numpy(cells.map_distinct(sheet.text("name"), look_up, pa.int8()).fill_null(-1))
    return sheet.keep(measure >= 0, **{MEASURE: measure})


def parse_readings(column: Cells, where: str, measure: str, unit: str | None = None) -> Parsed:
    if measure == "smoker":
        expected = "a smoking status (yes, no, current, former, never)"
        return cells.parse_choices(column, where, _SMOKING, pa.bool_(), expected)
    if measure == "bp_treated":
        return cells.parse_yes_no(column, where)
    if measure == "sbp" and pa.types.is_string(column.type):
        column = pc.replace_substring_regex(column, r"^(\d+) ?/ ?\d+$", r"\1")
    return parse_measure(column, where, MEASURE_COLUMNS[measure], unit)


def readings(sheet: Sheet, name: str, measure: str, unit: str | None = None) -> NDArray[np.float64]:
    values = sheet.parse(name, partial(parse_readings, measure=measure, unit=unit))
    return to_numpy(values.cast(pa.float64()))


def reading_records(sheet: Sheet, name: str, measure: str, unit: str | None) -> pa.Table:
    values, dates = readings(sheet, name, measure, unit), sheet.event_dates("date")
    usable = ~np.isnan(values) & ~np.isnat(dates)
    return tidy.records(
        sheet.person[usable], dates[usable], **{MEASURE_COLUMNS[measure]: values[usable]}
    )


def long_records(
    sheet: Sheet, stated_units: pa.Array, usual_units: Mapping[str, str]
) -> Iterator[pa.Table]:
    """The records of `named_readings`. A reading that states no unit is in its usual one."""
    for place, (measure, column) in enumerate(MEASURE_COLUMNS.items()):
        rows = sheet.numpy(MEASURE) == place
        if not rows.any():
            continue
        if column not in MEASURES:
            yield reading_records(sheet.keep(rows), "value", measure, None)
            continue
        known = MEASURES[column]
        encoded = stated_units.fill_null(usual_units.get(measure, next(iter(known.units))))
        encoded = encoded.dictionary_encode()
        factors = [known.factor(unit) or np.nan for unit in encoded.dictionary.to_pylist()]
        factor = np.array(factors)[to_numpy(encoded.indices)]
        rows &= sheet.filled("value")
        for unit, size in known.units.items():
            yield reading_records(sheet.keep(rows & (factor == size)), "value", measure, unit)
        expected = f"a unit of {known.title} ({' or '.join(known.units)})"
        unit_column = "unit" if sheet.has("unit") else "value"
        sheet.tally(unit_column, expected, rows.sum(), rows & np.isnan(factor))
