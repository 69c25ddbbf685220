"""SCORE2, recalibrated to one of Europe's four risk regions."""

import numpy as np

from cvd_core.clinical.equations.equation import (
    CLASSIC_INPUTS,
    Columns,
    Equation,
    Restriction,
    ages,
    linear_predictor,
)

# fmt: off
_BETA = {  #               women, men
    "age":                 ( 0.4648,  0.3742),
    "smoker":              ( 0.7744,  0.6012),
    "sbp":                 ( 0.3131,  0.2777),
    "cholesterol":         ( 0.1002,  0.1458),
    "hdl":                 (-0.2606, -0.2698),
    "age*smoker":          (-0.1088, -0.0755),
    "age*sbp":             (-0.0277, -0.0255),
    "age*cholesterol":     (-0.0226, -0.0281),
    "age*hdl":             ( 0.0613,  0.0426),
}
_SURVIVAL =                ( 0.9776,  0.9605)
_SCALES = {  #             scale 1 for women and men, scale 2 for women and men
    "low":                 ((-0.7380, -0.5699), (0.7019, 0.7476)),
    "moderate":            ((-0.3143, -0.1565), (0.7701, 0.8009)),
    "high":                (( 0.5710,  0.3207), (0.9369, 0.9360)),
    "very_high":           (( 0.9412,  0.5836), (0.8329, 0.8294)),
}
# fmt: on


def _risk(given: Columns, region: str | None) -> np.ndarray:
    sex = given["sex"].astype(int)
    terms = {
        "age": (given["age"] - 60) / 5,
        "sbp": (given["sbp_mmhg"] - 120) / 20,
        "cholesterol": given["cholesterol_mmol_l"] - 6,
        "hdl": (given["hdl_mmol_l"] - 1.3) / 0.5,
        "smoker": given["smoker"],
    }
    log_hazard = np.log(-np.log(np.take(_SURVIVAL, sex))) + linear_predictor(_BETA, terms, sex)
    shift, slope = (np.take(scale, sex) for scale in _SCALES[str(region)])
    return 1 - np.exp(-np.exp(shift + slope * log_hazard))


EQUATION = Equation(
    name="score2",
    title="SCORE2",
    source="SCORE2 working group, Eur Heart J 2021;42:2439-2454",
    endpoint="cardiovascular death, myocardial infarction or stroke",
    inputs=CLASSIC_INPUTS,
    restrictions=(
        ages(40, 69),
        Restriction("SCORE2 is not for people with diabetes", lambda given: given["diabetes"] == 1),
    ),
    risk=_risk,
    by_default=True,
    regions=tuple(_SCALES),
)
