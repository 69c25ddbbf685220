"""Published ten-year risks for the rows of a cohort table."""

import numpy as np
import pandas as pd

from cvd_core.clinical.equations import EQUATIONS
from cvd_core.clinical.equations.equation import Columns, Equation
from cvd_core.errors import InputError

PCE_CATEGORIES = ("low", "borderline", "intermediate", "high")
_PCE_CUTS = (0.05, 0.075, 0.2)


def predict(name: str, cohort_rows: pd.DataFrame, region: str | None = None) -> pd.DataFrame:
    """`risk` (0 to 1) and `reason` for each row of a cohort table, under the same index.

    A row with a missing input, or outside what the equation was made for, has a reason and no risk.
    SCORE2 needs its `region`.
    """
    if name not in EQUATIONS:
        raise InputError(f"'{name}' is not a risk equation. Choose from {', '.join(EQUATIONS)}.")
    equation = EQUATIONS[name]
    if equation.regions and region not in equation.regions:
        raise InputError(
            f"{equation.title} needs a risk region: one of {', '.join(equation.regions)}."
        )
    given = _columns(equation, cohort_rows)
    reason = _reasons(equation, given)
    usable = pd.isna(reason)
    risk = np.full(len(cohort_rows), np.nan)
    risk[usable] = equation.risk({key: values[usable] for key, values in given.items()}, region)
    return pd.DataFrame({"risk": risk, "reason": reason}, index=cohort_rows.index)


def pce_category(risk: pd.Series) -> pd.Series:
    """The 2018 guideline's category of each unrounded risk; missing where the risk is."""
    return pd.cut(risk, [-np.inf, *_PCE_CUTS, np.inf], right=False, labels=PCE_CATEGORIES)


def _columns(equation: Equation, cohort_rows: pd.DataFrame) -> Columns:
    rows = cohort_rows.reindex(columns=list(equation.columns))
    if "sex" in rows:
        rows["sex"] = rows["sex"].astype(object).map({"F": 0.0, "M": 1.0})
    numbers = {
        name: rows[name].astype("Float64").to_numpy(float, na_value=np.nan)
        for name in equation.inputs
    }
    text = {
        name: rows[name].astype("string").to_numpy(object, na_value="")
        for name in equation.optional_inputs
    }
    return numbers | text


def _reasons(equation: Equation, given: Columns) -> np.ndarray:
    """The first thing that stands in the way of each row, or None."""
    obstacles = {f"missing {name}": np.isnan(given[name]) for name in equation.inputs}
    obstacles |= {each.reason: each.applies(given) for each in equation.restrictions}
    reasons = np.full(len(given[equation.inputs[0]]), None)
    for reason, applies in reversed(obstacles.items()):
        reasons[applies] = reason
    return reasons
