"""UK Biobank's fields, and the many ways in which exports spell their columns."""

import re
from typing import NamedTuple

SEX, BIRTH_YEAR, BIRTH_MONTH, VISIT_DATE, CENTRE, ETHNICITY = 31, 34, 52, 53, 54, 21000
SBP, MANUAL_SBP, CHOLESTEROL, HDL, SMOKING = 4080, 93, 30690, 30760, 20116
DIABETES, VASCULAR, MEDICATION_WOMEN, MEDICATION_MEN = 2443, 6150, 6153, 6177
ILLNESS, ILLNESS_YEAR = 20002, 20008
LOST, DEATH_DATE, UNDERLYING_CAUSE, OTHER_CAUSES = 191, 40000, 40001, 40002

ANY_POSITION = {41270: (41280, 10), 41271: (41281, 9)}
PRIMARY_POSITION = {41202: (41262, 10), 41203: (41263, 9)}
"""Fields of hospital codes, each with the field of its dates and its ICD version."""

FIRST_OCCURRENCES = {
    **{131296 + 2 * step: f"I2{step}" for step in range(6)},
    **{131360 + 2 * step: f"I6{step}" for step in range(10)},
}


class Field(NamedTuple):
    title: str
    instances: int = 0
    slots: int = 0
    """As the Research Analysis Platform has them: it keeps most lists in one cell."""


FIELDS = {
    SEX: Field("Sex"),
    BIRTH_YEAR: Field("Year of birth"),
    BIRTH_MONTH: Field("Month of birth"),
    VISIT_DATE: Field("Date of attending assessment centre", 4),
    CENTRE: Field("UK Biobank assessment centre", 4),
    ETHNICITY: Field("Ethnic background", 4),
    SBP: Field("Systolic blood pressure, automated reading", 4, 2),
    MANUAL_SBP: Field("Systolic blood pressure, manual reading", 4, 2),
    CHOLESTEROL: Field("Cholesterol", 2),
    HDL: Field("HDL cholesterol", 2),
    SMOKING: Field("Smoking status", 4),
    DIABETES: Field("Diabetes diagnosed by doctor", 4),
    VASCULAR: Field("Vascular/heart problems diagnosed by doctor", 3),
    MEDICATION_WOMEN: Field(
        "Medication for cholesterol, blood pressure, diabetes, or take exogenous hormones", 4
    ),
    MEDICATION_MEN: Field("Medication for cholesterol, blood pressure or diabetes", 4),
    ILLNESS: Field("Non-cancer illness code, self-reported", 4, 34),
    ILLNESS_YEAR: Field("Interpolated Year when non-cancer illness first diagnosed", 4, 34),
    41270: Field("Diagnoses - ICD10"),
    41280: Field("Date of first in-patient diagnosis - ICD10", 0, 259),
    41271: Field("Diagnoses - ICD9"),
    41281: Field("Date of first in-patient diagnosis - ICD9", 0, 47),
    41202: Field("Diagnoses - main ICD10"),
    41262: Field("Date of first in-patient diagnosis - main ICD10"),
    41203: Field("Diagnoses - main ICD9"),
    41263: Field("Date of first in-patient diagnosis - main ICD9"),
    LOST: Field("Date lost to follow-up"),
    DEATH_DATE: Field("Date of death", 2),
    UNDERLYING_CAUSE: Field("Underlying (primary) cause of death: ICD10", 2),
    OTHER_CAUSES: Field("Contributory (secondary) causes of death: ICD10", 2, 15),
}
_ONLY_ON_REQUEST = {ILLNESS_YEAR, 41202, 41262, 41203, 41263}

ID_COLUMNS = ("eid", "f.eid", "n_eid", "participant.eid", "Participant ID")
_SPELLINGS = [
    re.compile(spelling, re.ASCII | re.IGNORECASE)
    for spelling in (
        r"(?:f\.|x|n_|s_|ts_|\w*_f|f)?(\d+)[-._](\d+)[._](\d+)",
        r"(?:participant\.)?p(\d+)(?:_i(\d+))?(?:_a(\d+))?",
    )
]
_TITLED = re.compile(r"(.*?)(?: \| Instance (\d+))?(?: \| Array (\d+))?", re.IGNORECASE | re.DOTALL)
_FIRST_REPORTED = re.compile(r"date (i\d\d) first reported.*")
_BY_TITLE = {field.title.casefold(): number for number, field in FIELDS.items()}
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


def fields_to_export() -> list[str]:
    """The columns that the default definitions read, as Table Exporter and `dx` name them."""
    names = ["eid"]
    for number, field in FIELDS.items():
        if number in _ONLY_ON_REQUEST:
            continue
        instances = [f"_i{instance}" for instance in range(field.instances)] or [""]
        slots = [f"_a{slot}" for slot in range(field.slots)] or [""]
        names += [f"p{number}{instance}{slot}" for instance in instances for slot in slots]
    # Other causes of death are numbered from 1.
    return [name for name in names if not re.fullmatch(rf"p{OTHER_CAUSES}_i\d_a0", name)]
