"""Definitions: which records show that someone has a disease, and the built-in ones.

docs/definitions.md names the published lists that the built-in definitions follow.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from cvd_core.clinical.codes import CodeSet

_NO_CODES = CodeSet()

SELF_REPORT_LABELS = {
    1065: "hypertension",
    1072: "essential hypertension",
    1074: "angina",
    1075: "heart attack/myocardial infarction",
    1076: "heart failure/pulmonary odema",
    1081: "stroke",
    1082: "transient ischaemic attack (tia)",
    1086: "subarachnoid haemorrhage",
    1220: "diabetes",
    1222: "type 1 diabetes",
    1223: "type 2 diabetes",
    1471: "atrial fibrillation",
    1483: "atrial flutter",
    1491: "brain haemorrhage",
    1583: "ischaemic stroke",
}
"""What Table Exporter writes for codes of UK Biobank's field 20002, in its own spelling."""

VASCULAR_ANSWERS = {1: 1075, 2: 1074, 3: 1081, 4: 1065}
"""Each answer to UK Biobank's field 6150, as the self-report code that means the same."""


@dataclass(frozen=True)
class Definition:
    title: str
    """As it reads inside a sentence."""
    codes: CodeSet = _NO_CODES
    """Count as a diagnosis, procedure, self-report or cause of death."""
    old_event: CodeSet = _NO_CODES
    """Marks those of `codes` that only tell of an older event."""
    death_codes: CodeSet = _NO_CODES
    """Count only as a cause of death."""
    any_death: bool = False
    """Every death counts, whatever its cause."""
    endpoint: CodeSet | None = None
    """If set, the only diagnoses that end follow-up as an event. Any of `codes` may cause death."""
    has_concepts: bool = False
    """OMOP concepts were given for every part of it, if only as an empty list."""

    @property
    def death_only(self) -> bool:
        """Whether nobody living can have it, so that it has no prevalent cases."""
        return not self.codes and (self.any_death or bool(self.death_codes))

    def including(self, parts: Sequence["Definition"]) -> "Definition":
        """This definition together with others."""
        whole = self
        for part in (self, *parts):
            whole = replace(
                whole,
                codes=whole.codes | part.codes,
                old_event=whole.old_event | part.old_event,
                death_codes=whole.death_codes | part.death_codes,
                any_death=whole.any_death or part.any_death,
            )
        return whole


def shares_codes(one: Definition, other: Definition) -> bool:
    """Whether one record of a living person can meet both definitions."""
    return bool(one.codes.overlapping(other.codes))


def _cvd(*icd9: str) -> Definition:
    reported = (1074, 1075, 1081, 1583)
    codes = CodeSet(icd10=("I20-I25", "I63-I69"), icd9=icd9, self_report=reported)
    return Definition("cardiovascular disease", codes)


NAMED_CVD = {
    "harmonised": _cvd("410-414", "433-434", "436-438"),
    "paper": _cvd("410-412", "433-438"),
}

BUILT_IN_DEFINITIONS = {
    "cvd": NAMED_CVD["harmonised"],
    "hard_cvd": Definition(
        "myocardial infarction or ischaemic stroke",
        CodeSet(
            icd10=("I21-I22", "I63-I64"), icd9=("410", "434", "436"), self_report=(1075, 1081, 1583)
        ),
    ),
    "old_event": Definition(
        "an older cardiovascular event", CodeSet(icd10=("I25.2", "I69"), icd9=("412", "438"))
    ),
    "retinal_disease": Definition(
        "retinal disease", CodeSet(icd10=("H33", "H35.3", "H43.1"), icd9=("361", "362.5", "379.23"))
    ),
    "diabetes": Definition(
        "diabetes", CodeSet(icd10=("E10-E14",), icd9=("250",), self_report=(1220, 1222, 1223))
    ),
    "hypertension": Definition(
        "hypertension", CodeSet(icd10=("I10-I15",), icd9=("401-405",), self_report=(1065, 1072))
    ),
    "myocardial_infarction": Definition(
        "myocardial infarction",
        CodeSet(
            icd10=("I21-I23", "I24.1", "I25.2"), icd9=("410", "411.0", "412"), self_report=(1075,)
        ),
        old_event=CodeSet(icd10=("I25.2",), icd9=("412",)),
    ),
    "stroke": Definition(
        "stroke",
        CodeSet(
            icd10=("I60-I61", "I63-I64", "I69.0-I69.1", "I69.3-I69.4"),
            icd9=("430-431", "434", "436", "438"),
            self_report=(1081, 1086, 1491, 1583),
        ),
        old_event=CodeSet(icd10=("I69.0-I69.1", "I69.3-I69.4"), icd9=("438",)),
    ),
    "ischaemic_stroke": Definition(
        "ischaemic stroke",
        CodeSet(icd10=("I63-I64", "I69.3-I69.4"), icd9=("434", "436"), self_report=(1583,)),
        old_event=CodeSet(icd10=("I69.3-I69.4",)),
    ),
    "heart_failure": Definition(
        "heart failure",
        CodeSet(icd10=("I11.0", "I13.0", "I13.2", "I50"), icd9=("428",), self_report=(1076,)),
    ),
    "atrial_fibrillation": Definition(
        "atrial fibrillation", CodeSet(icd10=("I48",), icd9=("427.3",), self_report=(1471, 1483))
    ),
    "death": Definition("death from any cause", any_death=True, has_concepts=True),
    "cvd_death": Definition(
        "cardiovascular death", death_codes=CodeSet(icd10=("I00-I99",), icd9=("390-459",))
    ),
}
