"""The user's own conditions on a cohort's rows."""

from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.errors import InputError, suggestion
from cvd_core.inputs import cells
from cvd_core.inputs.dates import parse_dates
from cvd_core.inputs.delimited import header_key
from cvd_core.settings.cohorts import Filter

_AS_NUMBERS = {word: str(int(meaning)) for word, meaning in cells.YES_NO.items()}


def tested_column(condition: Filter, columns: list[str]) -> str:
    """The column that a filter names, whatever its letter case and punctuation."""
    name = condition.column
    alike = [each for each in columns if header_key(each) == header_key(name)]
    if not alike:
        raise InputError(f"filters: the cohort has no column '{name}'. {suggestion(name, columns)}")
    return name if name in alike else alike[0]


def _among(column: pa.Array, values: list[str], where: str) -> pa.Array:
    if pa.types.is_boolean(column.type):
        column = column.cast(pa.int8())
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        numbers = [_AS_NUMBERS.get(value.lower(), value) for value in values]
        wanted = cells.cast_if_clean(pa.array(numbers, pa.string()), pa.float64())
        if wanted is None:
            raise InputError(f"{where}: the column holds numbers, and keep or drop lists text")
        # Cells with a code such as -999 were emptied as they were read.
        if set(wanted.to_pylist()) & set(cells.CODES_FOR_MISSING):
            wanted = pa.array([*wanted.to_pylist(), None], pa.float64())
        return pc.is_in(column.cast(pa.float64()), wanted)
    lowered = pa.array([cells.category_text(value).lower() for value in values], pa.string())
    return pc.is_in(pc.utf8_lower(cells.as_category(column, where)), lowered)


def _comparable(column: pa.Array, bound: float | date, where: str) -> pa.Array:
    parse = parse_dates if isinstance(bound, date) else cells.parse_numbers
    return parse(column, where).checked()


def passes(rows: pa.Table, condition: Filter) -> pa.Array:
    """Whether each row meets the condition. A missing value meets only `drop`.

    Listing a code such as -999 lists the missing values.
    """
    name = tested_column(condition, rows.column_names)
    column, where = cells.as_array(rows[name]), f"filters, column '{name}'"
    met = pa.repeat(True, len(rows))
    if condition.keep is not None:
        met = pc.and_(met, _among(column, condition.keep, where))
    if condition.drop is not None:
        met = pc.and_not(met, _among(column, condition.drop, where))
    for bound, compare in ((condition.min, pc.greater_equal), (condition.max, pc.less_equal)):
        if bound is not None:
            met = pc.and_(met, compare(_comparable(column, bound, where), bound))
    return met.fill_null(False)
