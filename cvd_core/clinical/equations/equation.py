"""What a risk equation is, and the arithmetic that the equations share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from cvd_core.clinical.variables import CHOLESTEROL_MMOL_L_PER_MG_DL

Columns = Mapping[str, np.ndarray]
"""Cohort columns as floats, with `sex` as 0 for women and 1 for men; optional inputs as text."""


@dataclass(frozen=True)
class Restriction:
    """People whom an equation was not made for."""

    reason: str
    applies: Callable[[Columns], np.ndarray]


@dataclass(frozen=True)
class Equation:
    name: str
    title: str  # as it reads within a sentence
    source: str
    endpoint: str  # the events that it predicts, in words
    inputs: tuple[str, ...]  # without any of these there is no risk
    restrictions: tuple[Restriction, ...]
    risk: Callable[[Columns, str | None], np.ndarray]  # of complete rows, and the region
    optional_inputs: tuple[str, ...] = ()
    regions: tuple[str, ...] = ()  # if there are any, the user must choose one
    horizon_years: float = 10.0
    by_default: bool = False  # otherwise it is scored only where a study names it
    paper_number: int | None = None
    outcome: str | None = None  # the built-in definition that is its endpoint, if any is

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.inputs, *self.optional_inputs)


def ages(youngest: int, oldest: int) -> Restriction:
    """A range of completed years, so that someone aged 79.9 is 79."""
    return Restriction(
        f"age outside {youngest}-{oldest}",
        lambda given: (given["age"] < youngest) | (given["age"] >= oldest + 1),
    )


def between(column: str, low: float, high: float, unit: str) -> Restriction:
    """A closed range. Lipids, which cohorts hold in mmol/L, may have theirs in mg/dL."""

    def applies(given: Columns) -> np.ndarray:
        # Rounded, so that 130 mg/dL is still in range after its conversion to mmol/L and back.
        values = np.round(mg_dl(given[column]) if unit == "mg/dL" else given[column], 6)
        return (values < low) | (values > high)

    return Restriction(f"{column} outside {low}-{high} {unit}", applies)


def mg_dl(mmol_l: np.ndarray) -> np.ndarray:
    return mmol_l / CHOLESTEROL_MMOL_L_PER_MG_DL


def linear_predictor(
    coefficients: Mapping[str, tuple[float, ...]], terms: Columns, group: np.ndarray
) -> np.ndarray:
    """The sum of products such as "age*hdl", each with the coefficient of the row's group."""
    total = np.zeros(len(group))
    for product, by_group in coefficients.items():
        factors = [terms[term] for term in product.split("*")]
        total += np.take(by_group, group) * np.prod(factors, axis=0)
    return total


CLASSIC_INPUTS = (
    "sex",
    "age",
    "sbp_mmhg",
    "cholesterol_mmol_l",
    "hdl_mmol_l",
    "smoker",
    "diabetes",
)
US_LIPID_RANGES = (
    between("cholesterol_mmol_l", 130, 320, "mg/dL"),
    between("hdl_mmol_l", 20, 100, "mg/dL"),
)
US_PRESSURE_RANGE = between("sbp_mmhg", 90, 200, "mmHg")


def framingham_form(
    given: Columns,
    group: np.ndarray,
    coefficients: Mapping[str, tuple[float, ...]],
    means: tuple[float, ...],
    survival: tuple[float, ...],
) -> np.ndarray:
    """The risk by Framingham's Cox model, whose form the Pooled Cohort Equations took over.

    `means` of the linear predictor and baseline `survival` are given for each group.
    """
    sbp = np.log(given["sbp_mmhg"])
    terms = {
        "age": np.log(given["age"]),
        "cholesterol": np.log(mg_dl(given["cholesterol_mmol_l"])),
        "hdl": np.log(mg_dl(given["hdl_mmol_l"])),
        "treated_sbp": sbp * given["bp_treated"],
        "untreated_sbp": sbp * (1 - given["bp_treated"]),
        "smoker": given["smoker"],
        "diabetes": given["diabetes"],
    }
    centred = linear_predictor(coefficients, terms, group) - np.take(means, group)
    return 1 - np.take(survival, group) ** np.exp(centred)
