"""UK Biobank's fields, and the many ways in which exports spell their columns."""

import re
from typing import NamedTuple

from cvd_core.clinical.variables import BUILT_IN_VARIABLES, UkbField, Variable
from spark_etl.sources.ukb.first_occurrences import FIRST_OCCURRENCES

SEX, BIRTH_YEAR, BIRTH_MONTH, VISIT_DATE, CENTRE, ETHNICITY = 31, 34, 52, 53, 54, 21000
VASCULAR, ILLNESS, ILLNESS_YEAR = 6150, 20002, 20008
LOST, DEATH_DATE, UNDERLYING_CAUSE, OTHER_CAUSES = 191, 40000, 40001, 40002


class Summary(NamedTuple):
    """A field that lists a person's hospital codes, and the field of each code's first date."""

    codes: int
    dates: int
    vocabulary: str
    is_main: bool
    """Whether it holds only primary diagnoses, or main procedures."""


SUMMARIES = (
    Summary(41270, 41280, "icd10", False),
    Summary(41271, 41281, "icd9", False),
    Summary(41272, 41282, "opcs4", False),
    Summary(41202, 41262, "icd10", True),
    Summary(41203, 41263, "icd9", True),
    Summary(41200, 41260, "opcs4", True),
)
_TITLES = {
    SEX: "Sex",
    BIRTH_YEAR: "Year of birth",
    BIRTH_MONTH: "Month of birth",
    VISIT_DATE: "Date of attending assessment centre",
    CENTRE: "UK Biobank assessment centre",
    ETHNICITY: "Ethnic background",
    VASCULAR: "Vascular/heart problems diagnosed by doctor",
    ILLNESS: "Non-cancer illness code, self-reported",
    ILLNESS_YEAR: "Interpolated Year when non-cancer illness first diagnosed",
    41270: "Diagnoses - ICD10",
    41280: "Date of first in-patient diagnosis - ICD10",
    41271: "Diagnoses - ICD9",
    41281: "Date of first in-patient diagnosis - ICD9",
    41272: "Operative procedures - OPCS4",
    41282: "Date of first operative procedure - OPCS4",
    41202: "Diagnoses - main ICD10",
    41262: "Date of first in-patient diagnosis - main ICD10",
    41203: "Diagnoses - main ICD9",
    41263: "Date of first in-patient diagnosis - main ICD9",
    41200: "Operative procedures - main OPCS4",
    41260: "Date of first operative procedure - main OPCS4",
    LOST: "Date lost to follow-up",
    DEATH_DATE: "Date of death",
    UNDERLYING_CAUSE: "Underlying (primary) cause of death: ICD10",
    OTHER_CAUSES: "Contributory (secondary) causes of death: ICD10",
}


def fields_of(variable: Variable) -> list[UkbField]:
    questions = (*variable.ukb_questions, *variable.ukb_fallback)
    return [*variable.ukb_fields, *(question.field for question in questions)]


TITLES = _TITLES | {
    field.number: field.title for each in BUILT_IN_VARIABLES.values() for field in fields_of(each)
}

ID_COLUMNS = ("eid", "f.eid", "n_eid", "participant.eid", "Participant ID")
_SPELLINGS = [
    re.compile(spelling, re.ASCII | re.IGNORECASE)
    for spelling in (
        r"(?:f\.|x|n_|s_|ts_|\w*_f|f)?(\d+)[-._](\d+)[._](\d+)",
        r"(?:participant\.)?p(\d+)(?:_i(\d+))?(?:_a(\d+))?",
        # Table Exporter adds the column's name to a title that two exported fields share.
        r".*\(participant - p(\d+)(?:_i(\d+))?(?:_a(\d+))?\)",
    )
]
_TITLED = re.compile(r"(.*?)(?: \| Instance (\d+))?(?: \| Array (\d+))?", re.IGNORECASE | re.DOTALL)
_FIRST_REPORTED = re.compile(r"date ([a-q]\d\d) first reported.*")
_BY_TITLE = {title.casefold(): number for number, title in TITLES.items()}
_BY_CODE = {code.casefold(): number for number, code in FIRST_OCCURRENCES.items()}
# A different assay (field 23406), whose title differs from that of HDL by one capital.
_NMR_HDL = "HDL Cholesterol"


class Column(NamedTuple):
    field: int
    instance: int
    slot: int

    def __str__(self) -> str:
        return f"{self.field}-{self.instance}.{self.slot}"


def parse_header(name: str) -> Column | None:
    """The field, instance and slot that a column holds."""
    for spelling in _SPELLINGS:
        if match := spelling.fullmatch(name):
            return Column(*(int(number or 0) for number in match.groups()))
    titled = _TITLED.fullmatch(name)
    if not titled or titled[1] == _NMR_HDL:
        return None
    title = titled[1].casefold()
    reported = _FIRST_REPORTED.fullmatch(title)
    field = _BY_CODE.get(reported[1]) if reported else _BY_TITLE.get(title)
    return Column(field, int(titled[2] or 0), int(titled[3] or 0)) if field else None
