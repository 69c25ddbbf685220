"""The user's own conditions on a cohort's rows."""

from collections.abc import Sequence
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.errors import InputError
from cvd_core.inputs import cells
from cvd_core.inputs.dates import parse_dates
from cvd_core.settings.base import suggestion
from cvd_core.settings.cohorts import Filter


def require_columns(filters: Sequence[Filter], columns: list[str]) -> None:
    for name in (each.column for each in filters):
        if name not in columns:
            raise InputError(
                f"filters: the cohort has no column '{name}'. {suggestion(name, columns)}"
            )


def _among(column: pa.Array, values: list[str], where: str) -> pa.Array:
    if pa.types.is_boolean(column.type):
        column = column.cast(pa.int8())
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        numbers = [{"true": "1", "false": "0"}.get(value.lower(), value) for value in values]
        wanted = cells.cast_if_clean(pa.array(numbers, pa.string()), pa.float64())
        if wanted is None:
            raise InputError(f"{where}: the column holds numbers, and keep or drop lists text")
        return pc.is_in(column.cast(pa.float64()), wanted)
    lowered = pa.array([value.lower() for value in values], pa.string())
    return pc.is_in(pc.utf8_lower(cells.as_text(column, where)), lowered)


def _comparable(column: pa.Array, bound: float | date, where: str) -> pa.Array:
    parse = parse_dates if isinstance(bound, date) else cells.parse_numbers
    return parse(column, where).checked()


def passes(rows: pa.Table, condition: Filter) -> pa.Array:
    """Whether each row meets the condition. A missing value meets only `drop`."""
    column, where = cells.as_array(rows[condition.column]), f"filters, column '{condition.column}'"
    met = pa.repeat(True, len(rows))
    if condition.keep is not None:
        met = pc.and_(met, _among(column, condition.keep, where))
    if condition.drop is not None:
        met = pc.and_not(met, _among(column, condition.drop, where))
    for bound, compare in ((condition.min, pc.greater_equal), (condition.max, pc.less_equal)):
        if bound is not None:
            met = pc.and_(met, compare(_comparable(column, bound, where), bound))
    return met.fill_null(False)
