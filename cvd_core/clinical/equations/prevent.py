"""PREVENT's base model at ten years, from the coefficients in the paper's supplement."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from cvd_core.clinical.equations.equation import (
    CLASSIC_INPUTS,
    US_LIPID_RANGES,
    US_PRESSURE_RANGE,
    Columns,
    Equation,
    ages,
    between,
    linear_predictor,
)

# fmt: off
_TOTAL = {  #           women, men
    "age":             ( 0.7939329,  0.7688528),
    "non_hdl":         ( 0.0305239,  0.0736174),
    "hdl":             (-0.1606857, -0.0954431),
    "low_sbp":         (-0.2394003, -0.4347345),
    "sbp":             ( 0.3600781,  0.3362658),
    "diabetes":        ( 0.8667604,  0.7692857),
    "smoker":          ( 0.5360739,  0.4386871),
    "low_egfr":        ( 0.6045917,  0.5378979),
    "egfr":            ( 0.0433769,  0.0164827),
    "treated":         ( 0.3151672,  0.2888790),
    "statin":          (-0.1477655, -0.1337349),
    "treated*sbp":     (-0.0663612, -0.0475924),
    "statin*non_hdl":  ( 0.1197879,  0.1502730),
    "age*non_hdl":     (-0.0819715, -0.0517874),
    "age*hdl":         ( 0.0306769,  0.0191169),
    "age*sbp":         (-0.0946348, -0.1049477),
    "age*diabetes":    (-0.2705700, -0.2251948),
    "age*smoker":      (-0.0787150, -0.0895067),
    "age*low_egfr":    (-0.1637806, -0.1543702),
    "constant":        (-3.3077280, -3.0311680),
}
_ASCVD = {  #           women, men
    "age":             ( 0.7198830,  0.7099847),
    "non_hdl":         ( 0.1176967,  0.1658663),
    "hdl":             (-0.1511850, -0.1144285),
    "low_sbp":         (-0.0835358, -0.2837212),
    "sbp":             ( 0.3592852,  0.3239977),
    "diabetes":        ( 0.8348585,  0.7189597),
    "smoker":          ( 0.4831078,  0.3956973),
    "low_egfr":        ( 0.4864619,  0.3690075),
    "egfr":            ( 0.0397779,  0.0203619),
    "treated":         ( 0.2265309,  0.2036522),
    "statin":          (-0.0592374, -0.0865581),
    "treated*sbp":     (-0.0395762, -0.0322916),
    "statin*non_hdl":  ( 0.0844423,  0.1145630),
    "age*non_hdl":     (-0.0567839, -0.0300005),
    "age*hdl":         ( 0.0325692,  0.0232747),
    "age*sbp":         (-0.1035985, -0.0927024),
    "age*diabetes":    (-0.2417542, -0.2018525),
    "age*smoker":      (-0.0791142, -0.0970527),
    "age*low_egfr":    (-0.1671492, -0.1217081),
    "constant":        (-3.8199750, -3.5006550),
}
_HEART_FAILURE = {  #   women, men
    "age":             ( 0.8998235,  0.8972642),
    "low_sbp":         (-0.4559771, -0.6811466),
    "sbp":             ( 0.3576505,  0.3634461),
    "diabetes":        ( 1.0383460,  0.9237760),
    "smoker":          ( 0.5839160,  0.5023736),
    "low_bmi":         (-0.0072294, -0.0485841),
    "bmi":             ( 0.2997706,  0.3726929),
    "low_egfr":        ( 0.7451638,  0.6926917),
    "egfr":            ( 0.0557087,  0.0251827),
    "treated":         ( 0.3534442,  0.2980922),
    "treated*sbp":     (-0.0981511, -0.0497731),
    "age*sbp":         (-0.0946663, -0.1289201),
    "age*diabetes":    (-0.3581041, -0.3040924),
    "age*smoker":      (-0.1159453, -0.1401688),
    "age*bmi":         (-0.0038780,  0.0068126),
    "age*low_egfr":    (-0.1884289, -0.1797778),
    "constant":        (-4.3104090, -3.9463910),
}
# fmt: on


def _shared_terms(given: Columns) -> dict[str, np.ndarray]:
    """Pressure and kidney function enter as two straight lines that meet at 110 and at 60."""
    return {
        "constant": np.ones(len(given["age"])),
        "age": (given["age"] - 55) / 10,
        "low_sbp": (np.minimum(given["sbp_mmhg"], 110) - 110) / 20,
        "sbp": (np.maximum(given["sbp_mmhg"], 110) - 130) / 20,
        "low_egfr": (np.minimum(given["egfr"], 60) - 60) / -15,
        "egfr": (np.maximum(given["egfr"], 60) - 90) / -15,
        "diabetes": given["diabetes"],
        "smoker": given["smoker"],
        "treated": given["bp_treated"],
    }


def _logistic(
    coefficients: Mapping[str, tuple[float, ...]], terms: Columns, given: Columns
) -> np.ndarray:
    total = linear_predictor(
        coefficients, {**_shared_terms(given), **terms}, given["sex"].astype(int)
    )
    return 1 / (1 + np.exp(-total))


def _risk_with_lipids(
    coefficients: Mapping[str, tuple[float, ...]], given: Columns, region: str | None
) -> np.ndarray:
    terms = {
        "non_hdl": given["cholesterol_mmol_l"] - given["hdl_mmol_l"] - 3.5,
        # Per 0.3 mmol/L in the product with age too, which the supplement labels as per 1.
        "hdl": (given["hdl_mmol_l"] - 1.3) / 0.3,
        "statin": given["statin"],
    }
    return _logistic(coefficients, terms, given)


def _heart_failure_risk(given: Columns, region: str | None) -> np.ndarray:
    terms = {
        "low_bmi": (np.minimum(given["bmi"], 30) - 25) / 5,
        "bmi": (np.maximum(given["bmi"], 30) - 30) / 5,
    }
    return _logistic(_HEART_FAILURE, terms, given)


_SOURCE = "Khan et al., Circulation 2024;149:430-449"
_WITH_LIPIDS = (*CLASSIC_INPUTS, "bp_treated", "statin", "egfr")
_RANGES = (ages(30, 79), US_PRESSURE_RANGE, between("egfr", 15, 140, "mL/min/1.73 m2"))

TOTAL_CVD = Equation(
    name="prevent",
    title="PREVENT (total CVD)",
    source=_SOURCE,
    endpoint="myocardial infarction, coronary death, stroke or heart failure",
    inputs=_WITH_LIPIDS,
    restrictions=(*_RANGES, *US_LIPID_RANGES),
    risk=partial(_risk_with_lipids, _TOTAL),
)
ASCVD = Equation(
    name="prevent_ascvd",
    title="PREVENT (ASCVD)",
    source=_SOURCE,
    endpoint="myocardial infarction, coronary death or stroke",
    inputs=_WITH_LIPIDS,
    restrictions=(*_RANGES, *US_LIPID_RANGES),
    risk=partial(_risk_with_lipids, _ASCVD),
)
HEART_FAILURE = Equation(
    name="prevent_heart_failure",
    title="PREVENT (heart failure)",
    source=_SOURCE,
    endpoint="heart failure",
    inputs=("sex", "age", "sbp_mmhg", "smoker", "diabetes", "bp_treated", "egfr", "bmi"),
    restrictions=(*_RANGES, between("bmi", 18.5, 39.9, "kg/m2")),
    risk=_heart_failure_risk,
    outcome="heart_failure",
)
