"""The [analysis] section."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from cvd_core.settings.base import Section, as_list

PAPER: dict[str, Any] = {"unit": "photograph", "balance_internal": True}

_IDENTIFIERS = ("person_id", "image_id", "image_uri")


def _no_identifier(columns: list[str]) -> list[str]:
    for column in columns:
        if column.lower() in _IDENTIFIERS:
            raise ValueError(f"'{column}' identifies people, so it cannot appear in the results")
    return list(dict.fromkeys(columns))


def _no_outcome(columns: list[str]) -> list[str]:
    for column in columns:
        if column.lower() in ("label", "time_years", "event"):
            raise ValueError(f"'{column}' is the outcome, so it cannot be a covariate")
    return columns


def _shares(thresholds: list[float]) -> list[float]:
    if not all(0 < threshold < 1 for threshold in thresholds):
        raise ValueError("a risk lies between 0 and 1: write 7.5% as 0.075")
    return thresholds


Columns = Annotated[list[str], BeforeValidator(as_list), AfterValidator(_no_identifier)]
Ascending = AfterValidator(lambda values: sorted(set(values)))


class AnalysisSettings(Section):
    unit: Literal["person", "photograph"] | None = Field(
        None,
        description="'person' averages the eyes of the first eligible visit; 'photograph' keeps "
        "every row and clusters by person. Default: 'person', unless eyes differ in outcome.",
    )
    balance_internal: bool = Field(
        False, description="Undersample the internal split's controls to match its cases."
    )
    resamples: int = Field(
        1000, ge=100, le=100_000, description="Bootstrap resamples of AUROC and NRI."
    )
    risk_thresholds: Annotated[list[float], AfterValidator(_shares), Ascending] = Field(
        [0.075, 0.2],
        min_length=1,
        max_length=9,
        description="The risks by the horizon at which net benefit and reclassification are given.",
    )
    subgroups: Columns = Field(
        [], description="Columns to analyse by, besides sex, age band and ethnicity."
    )
    adjust_for: Annotated[Columns, AfterValidator(_no_outcome)] = Field(
        [], description="Columns to adjust for, besides the seven risk factors."
    )
    age_bands: Annotated[list[Annotated[int, Field(gt=0)]], Ascending] = Field(
        [50, 60, 70], min_length=1, description="The ages at which a new age band starts."
    )
    years: Annotated[list[Annotated[float, Field(gt=0)]], Ascending] = Field(
        [1, 2, 3, 4, 5, 10], description="When survival and cumulative incidence are estimated."
    )
    landmark_years: float = Field(
        2, gt=0, description="The landmark analysis keeps people still at risk after this time."
    )
