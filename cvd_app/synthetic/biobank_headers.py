"""How each producer of UK Biobank exports names a column, and labels a coded value."""

import calendar
import re
from collections.abc import Callable
from typing import NamedTuple

TITLES = {
    31: "Sex",
    34: "Year of birth",
    52: "Month of birth",
    53: "Date of attending assessment centre",
    54: "UK Biobank assessment centre",
    93: "Systolic blood pressure, manual reading",
    191: "Date lost to follow-up",
    2443: "Diabetes diagnosed by doctor",
    4080: "Systolic blood pressure, automated reading",
    6150: "Vascular/heart problems diagnosed by doctor",
    6153: "Medication for cholesterol, blood pressure, diabetes, or take exogenous hormones",
    6177: "Medication for cholesterol, blood pressure or diabetes",
    20002: "Non-cancer illness code, self-reported",
    20003: "Treatment/medication code",
    20008: "Interpolated Year when non-cancer illness first diagnosed",
    20116: "Smoking status",
    21000: "Ethnic background",
    21001: "Body mass index (BMI)",
    30690: "Cholesterol",
    30700: "Creatinine",
    30750: "Glycated haemoglobin (HbA1c)",
    30760: "HDL cholesterol",
    40000: "Date of death",
    40001: "Underlying (primary) cause of death: ICD10",
    40002: "Contributory (secondary) causes of death: ICD10",
    41270: "Diagnoses - ICD10",
    41271: "Diagnoses - ICD9",
    41272: "Operative procedures - OPCS4",
    41280: "Date of first in-patient diagnosis - ICD10",
    41281: "Date of first in-patient diagnosis - ICD9",
    41282: "Date of first operative procedure - OPCS4",
}
ICD_FIELDS = (40001, 40002, 41270, 41271)
PROCEDURE_FIELD = 41272
LIST_FIELDS = (6150, 6153, 6177, 41270, 41271, PROCEDURE_FIELD)
"""The Research Analysis Platform puts all slots of these in one cell."""
_DATE_FIELDS = (53, 191, 40000, 41280, 41281, 41282)

_NO_ANSWER = {-1: "Do not know", -3: "Prefer not to answer", -7: "None of the above"}
_MEDICATION = {1: "Cholesterol lowering medication", 2: "Blood pressure medication", **_NO_ANSWER}
LABELS: dict[int, dict[int, str]] = {
    31: {0: "Female", 1: "Male"},
    52: dict(enumerate(calendar.month_name)),
    54: {
        11003: "Cardiff",
        11004: "Glasgow",
        11005: "Edinburgh",
        11006: "Stoke",
        11010: "Leeds",
        11022: "Swansea",
        11024: "Cheadle (revisit)",
    },
    2443: {0: "No", 1: "Yes", **_NO_ANSWER},
    6150: {2: "Angina", 4: "High blood pressure", **_NO_ANSWER},
    6153: _MEDICATION,
    6177: _MEDICATION,
    20002: {1081: "stroke", 1111: "asthma"},
    20003: {1140861958: "simvastatin", 1140868226: "aspirin"},
    20116: {0: "Never", 1: "Previous", 2: "Current", **_NO_ANSWER},
    21000: {
        1001: "British",
        1002: "Irish",
        3001: "Indian",
        3002: "Pakistani",
        4001: "Caribbean",
        4002: "African",
    },
}


class Headers(NamedTuple):
    participant: str
    column: Callable[[int, int | None, int | None], str]
    """From a field, instance and slot; the last two are None where the field has none."""


def _numbered(pattern: str) -> Callable[[int, int | None, int | None], str]:
    def column(field: int, instance: int | None, slot: int | None) -> str:
        return pattern.format(
            field,
            instance or 0,
            slot or 0,
            kind="ts"
            if field in _DATE_FIELDS
            else "s"
            if field in (*ICD_FIELDS, PROCEDURE_FIELD)
            else "n",
            title=re.sub(r"\W+", "_", TITLES[field].lower()),
        )

    return column


def _parts(instance: int | None, slot: int | None, prefixes: tuple[str, str]) -> str:
    numbers = zip(prefixes, (instance, slot), strict=True)
    return "".join(f"{prefix}{number}" for prefix, number in numbers if number is not None)


def _field_name(field: int, instance: int | None, slot: int | None) -> str:
    return f"p{field}" + _parts(instance, slot, ("_i", "_a"))


def _field_title(field: int, instance: int | None, slot: int | None) -> str:
    return TITLES[field] + _parts(instance, slot, (" | Instance ", " | Array "))


UKBCONV = Headers("eid", _numbered("{}-{}.{}"))
R = Headers("f.eid", _numbered("f.{}.{}.{}"))
STATA = Headers("n_eid", _numbered("{kind}_{}_{}_{}"))
UKBTOOLS = Headers("eid", _numbered("{title}_f{}_{}_{}"))
PHESANT = Headers("eid", _numbered("x{}_{}_{}"))
FIELD_NAMES = Headers("eid", _field_name)
FIELD_TITLES = Headers("Participant ID", _field_title)
DX = Headers("participant.eid", lambda *place: "participant." + _field_name(*place))
