"""Cells of users' tables as values of a variable: in its unit, and plausible."""

import math
import re
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.clinical.variables import Unit, Variable
from cvd_core.errors import InputError
from cvd_core.inputs.cells import (
    CODES_FOR_MISSING,
    YES_NO,
    Cells,
    Parsed,
    as_category,
    as_text,
    compare,
    infer_type,
    map_distinct,
    parse_choices,
    parse_numbers,
)

_NUMBER_AND_UNIT = re.compile(r"([-+\d.,' ]*\d) ?([^\d.,].*)")


def parse_variable(cells: Cells, where: str, variable: Variable, unit: str | None = None) -> Parsed:
    """A category as text, a binary variable as booleans, or a number converted from `unit`.

    The unit is by default the variable's own. Implausible values are bad cells.
    """
    if variable.kind == "category":
        # By way of numbers, since one program saves as 2.0 the code that another saves as 2.
        text = as_category(infer_type(cells, where), where)
        return compare(text, text, where, "text")
    if variable.kind == "binary":
        expected = "1 or 0, yes or no, true or false"
        if variable.words:
            expected += f", or one of: {', '.join(variable.words)}"
        return parse_choices(cells, where, {**YES_NO, **variable.words}, pa.bool_(), expected)
    if variable.place_in_pair is not None and pa.types.is_string(cells.type):
        place = variable.place_in_pair + 1
        cells = pc.replace_substring_regex(cells, r"^(\d+) ?/ ?(\d+)\b", rf"\{place}")
    given = _unit(variable, unit, where)
    low, high = ((end - given.offset) / given.factor for end in variable.range)
    small = max(-low, high) < 1000
    numbers = parse_numbers(cells, where, small=small)
    if numbers.count.bad and given.name:
        bare = _without_unit(as_text(cells, where), variable, given)
        numbers = parse_numbers(bare, where, small=small)
    values = pc.add(pc.multiply(numbers.values, given.factor), given.offset)
    if math.isinf(high):
        usable = pc.invert(pc.is_in(numbers.values, pa.array(CODES_FOR_MISSING)))
        expected = "a number other than a code for missing, such as -999. Empty such cells"
        return replace(numbers, values=values).restricted(usable, expected)
    lowest, highest = variable.range
    plausible = pc.and_(pc.greater_equal(values, lowest), pc.less_equal(values, highest))
    in_unit = f" in {given.name}" if given.name else ""
    expected = (
        f"a number plausible for {variable.title}{in_unit} ({_rounded(low)} to {_rounded(high)})"
    )
    return replace(numbers, values=values).restricted(plausible, f"{expected}. Check the unit")


def _without_unit(text: pa.Array, variable: Variable, unit: Unit) -> pa.Array:
    """The cells without a closing unit, however it is spelt, as long as it is this one."""

    def strip(cell: str) -> str:
        parts = _NUMBER_AND_UNIT.fullmatch(cell)
        return parts[1] if parts and variable.find_unit(parts[2]) == unit else cell

    return map_distinct(text, lambda distinct: [strip(cell) for cell in distinct], pa.string())


def _rounded(value: float) -> str:
    return f"{float(f'{value:.3g}'):g}"


def _unit(variable: Variable, spelling: str | None, where: str) -> Unit:
    if not variable.units:
        return Unit(spelling or "")
    unit = variable.find_unit(spelling) if spelling else variable.units[0]
    if unit is None:
        known = " or ".join(each.name for each in variable.units)
        raise InputError(f"{where}: the unit of {variable.title} must be {known}, not '{spelling}'")
    return unit
