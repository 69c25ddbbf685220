"""A hospital's dated readings, among which only the right ones give a visit's true values."""

import pandas as pd

from cvd_app.synthetic.people import days, six_months_before
from cvd_app.synthetic.population import MEASURES

# How far a reading that must not be used lies from the true value.
_STEPS = {"sbp_mmhg": 12.0, "cholesterol_mmol_l": 0.6, "hdl_mmol_l": 0.2}
_STEPS |= {"bmi": 2.0, "hba1c_mmol_mol": 4.0, "creatinine_umol_l": 8.0}
# The factor and offset that give mg/dL or, for HbA1c, per cent.
_CONVENTIONAL = {
    "cholesterol_mmol_l": (38.67, 0),
    "hdl_mmol_l": (38.67, 0),
    "creatinine_umol_l": (1 / 88.4, 0),
    "hba1c_mmol_mol": (1 / 10.929, 2.15),
}


def readings(visits: pd.DataFrame) -> pd.DataFrame:
    """One row a reading: person_id, date, measure (a cohort column) and value."""
    visits = visits[visits["photo_date"].notna()]
    day = visits["photo_date"]
    earliest = six_months_before(day)
    pattern = visits["person_id"] % 4
    taken = day.where(pattern < 2, day - days(40)).where(pattern < 3, earliest)
    parts = []

    def add(measure: str, dates: pd.Series, values: pd.Series) -> None:
        rows = visits[["person_id"]].assign(date=dates, measure=measure, value=values.round(2))
        parts.append(rows[values.notna()])

    for measure in MEASURES:
        value, step = visits[measure], _STEPS[measure]
        twice = pattern == 1
        add(measure, taken, value - twice * step / 2)
        add(measure, taken, (value + step / 2).where(twice))
        add(measure, taken - days(1), (value + step).where(pattern >= 2))
        # Just outside the window on either side: these must leave a missing value missing.
        decoy = value.fillna(10 * step) + step
        add(measure, earliest - days(1), decoy.where(value.isna()))
        add(measure, day + days(1), decoy.where(value.isna() | (pattern == 2)))
    for answer in ("smoker", "bp_treated", "statin"):
        add(answer, day, visits[answer].astype(float))
    return pd.concat(parts).sort_values(["person_id", "date"], kind="stable", ignore_index=True)


def in_conventional_units(rows: pd.DataFrame) -> pd.Series:
    """The values, with laboratory results in the units of the United States."""
    values = rows["value"].copy()
    for measure, (factor, offset) in _CONVENTIONAL.items():
        values = values.mask(rows["measure"] == measure, values * factor + offset)
    return values.round(5)
