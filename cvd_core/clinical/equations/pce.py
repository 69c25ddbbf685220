"""The Pooled Cohort Equations, from Table A of the 2013 guideline."""

import re

import numpy as np

from cvd_core.clinical.equations.equation import (
    CLASSIC_INPUTS,
    US_LIPID_RANGES,
    US_PRESSURE_RANGE,
    Columns,
    Equation,
    ages,
    framingham_form,
)

_BLACK = re.compile(r"(?<!non-)(?<!non )(?<!not )\b(?:black|african|caribbean)\b")
_NOT_ONLY_BLACK = re.compile(r"\b(?:white|mixed|north african)\b")

# fmt: off
_BETA = {  #               White women, Black women, White men, Black men
    "age":                 (-29.799,  17.114,  12.344,   2.469),
    "age*age":             (  4.884,   0,       0,       0),
    "cholesterol":         ( 13.540,   0.940,  11.853,   0.302),
    "age*cholesterol":     ( -3.114,   0,      -2.664,   0),
    "hdl":                 (-13.578, -18.920,  -7.990,  -0.307),
    "age*hdl":             (  3.149,   4.475,   1.769,   0),
    "treated_sbp":         (  2.019,  29.291,   1.797,   1.916),
    "age*treated_sbp":     (  0,      -6.432,   0,       0),
    "untreated_sbp":       (  1.957,  27.820,   1.764,   1.809),
    "age*untreated_sbp":   (  0,      -6.087,   0,       0),
    "smoker":              (  7.574,   0.691,   7.837,   0.549),
    "age*smoker":          ( -1.665,   0,      -1.795,   0),
    "diabetes":            (  0.661,   0.874,   0.658,   0.645),
}
_MEAN =                    (-29.18,   86.61,   61.18,   19.54)
_SURVIVAL =                (  0.9665,  0.9533,  0.9144,  0.8954)
# fmt: on


def uses_black_equations(ethnicity: str) -> bool:
    """By convention everyone else, and anyone of unknown ethnicity, gets the White equations."""
    text = " ".join(ethnicity.casefold().replace("_", " ").split())
    return bool(_BLACK.search(text)) and not _NOT_ONLY_BLACK.search(text)


def _risk(given: Columns, region: str | None) -> np.ndarray:
    black = {label: uses_black_equations(label) for label in set(given["ethnicity"])}
    group = 2 * given["sex"].astype(int) + np.fromiter(map(black.get, given["ethnicity"]), bool)
    return framingham_form(given, group, _BETA, _MEAN, _SURVIVAL)


EQUATION = Equation(
    name="pce",
    title="the Pooled Cohort Equations",
    source="Goff et al., Circulation 2014;129:S49-73",
    endpoint="myocardial infarction, coronary death or stroke",
    inputs=(*CLASSIC_INPUTS, "bp_treated"),
    optional_inputs=("ethnicity",),
    restrictions=(ages(40, 79), *US_LIPID_RANGES, US_PRESSURE_RANGE),
    risk=_risk,
    by_default=True,
    paper_number=6,
)
