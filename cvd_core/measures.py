"""Clinical measurements: their units, and the values that a living person can have."""

import re
from dataclasses import dataclass, replace

import pyarrow.compute as pc

from cvd_core.errors import InputError
from cvd_core.inputs.cells import Cells, Parsed, as_text, parse_numbers

CHOLESTEROL_MMOL_L_PER_MG_DL = 0.02586
_LIPID_UNITS = {"mmol/L": 1.0, "mg/dL": CHOLESTEROL_MMOL_L_PER_MG_DL}


@dataclass(frozen=True)
class Measure:
    title: str
    low: float
    high: float
    units: dict[str, float]
    """What to multiply by, to reach the first unit. `low` and `high` are in that unit."""

    def factor(self, unit: str) -> float | None:
        """The factor for a unit however it is spelt (`mm[Hg]`, `MG/DL`), or None if unknown."""
        factors = {_letters(name): factor for name, factor in self.units.items()}
        return factors.get(_letters(unit))


def _letters(unit: str) -> str:
    return "".join(filter(str.isalnum, unit.casefold()))


# A lipid's range is narrower than the ratio of its two units, so the wrong unit falls outside it.
MEASURES = {
    "age": Measure("age", 0, 120, {"years": 1.0}),
    "sbp_mmhg": Measure("systolic pressure", 50, 300, {"mmHg": 1.0}),
    "cholesterol_mmol_l": Measure("total cholesterol", 1, 25, _LIPID_UNITS),
    "hdl_mmol_l": Measure("HDL cholesterol", 0.15, 5.5, _LIPID_UNITS),
}


def parse_measure(cells: Cells, where: str, name: str, unit: str | None = None) -> Parsed:
    """Values of `MEASURES[name]`, converted from `unit`. Implausible values are bad cells."""
    measure = MEASURES[name]
    unit = unit or next(iter(measure.units))
    factor = measure.factor(unit)
    if factor is None:
        known = " or ".join(measure.units)
        raise InputError(f"{where}: the unit of {measure.title} must be {known}, not '{unit}'")
    numbers = parse_numbers(cells, where, small=True)
    if numbers.count.bad:
        bare = pc.replace_substring_regex(as_text(cells, where), rf"(?i)\s*{re.escape(unit)}$", "")
        numbers = parse_numbers(bare, where, small=True)
    values = pc.multiply(numbers.values, factor)
    plausible = pc.and_(pc.greater_equal(values, measure.low), pc.less_equal(values, measure.high))
    expected = (
        f"a number plausible for {measure.title} in {unit} "
        f"({measure.low / factor:.3g} to {measure.high / factor:.3g}). Check the unit"
    )
    return replace(numbers, values=values).restricted(plausible, expected)
