"""Framingham's general cardiovascular risk, in its lipid model."""

import numpy as np

from cvd_core.clinical.equations.equation import (
    CLASSIC_INPUTS,
    Columns,
    Equation,
    ages,
    framingham_form,
)

# fmt: off
_BETA = {  #               women, men
    "age":                 ( 2.32888,  3.06117),
    "cholesterol":         ( 1.20904,  1.12370),
    "hdl":                 (-0.70833, -0.93263),
    "untreated_sbp":       ( 2.76157,  1.93303),
    "treated_sbp":         ( 2.82263,  1.99881),
    "smoker":              ( 0.52873,  0.65451),
    "diabetes":            ( 0.69154,  0.57367),
}
_MEAN =                    (26.1931,  23.9802)
_SURVIVAL =                ( 0.95012,  0.88936)
# fmt: on


def _risk(given: Columns, region: str | None) -> np.ndarray:
    return framingham_form(given, given["sex"].astype(int), _BETA, _MEAN, _SURVIVAL)


EQUATION = Equation(
    name="framingham",
    title="the Framingham score",
    source="D'Agostino et al., Circulation 2008;117:743-753",
    endpoint="coronary disease, stroke, TIA, peripheral artery disease or heart failure",
    inputs=(*CLASSIC_INPUTS, "bp_treated"),
    restrictions=(ages(30, 74),),
    risk=_risk,
    by_default=True,
)
