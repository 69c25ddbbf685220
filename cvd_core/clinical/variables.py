"""Variables: what cvd knows of a person at the index date, and where each format records it.

A built-in variable is one entry of `BUILT_IN_VARIABLES`. The readers name none of them.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cvd_core.clinical.definitions import SELF_REPORT_LABELS

CHOLESTEROL_MMOL_L_PER_MG_DL = 0.02586
CREATININE_UMOL_L_PER_MG_DL = 88.4


class Unit(NamedTuple):
    """A value in this unit, times `factor` plus `offset`, is in the variable's own unit."""

    name: str
    omop_concept: int | None = None
    factor: float = 1.0
    offset: float = 0.0
    column: str | None = None
    """The manifest's column for values in this unit, if it is not the variable's own."""


class UkbField(NamedTuple):
    number: int
    title: str = ""
    instances: int = 0
    slots: int = 0
    """As the Research Analysis Platform has them: it keeps most lists in one cell."""


class UkbQuestion(NamedTuple):
    """The answers to a UK Biobank field, as codes and as Table Exporter's labels."""

    field: UkbField
    yes: Mapping[int, str]
    no: Mapping[int, str] | None
    """None for an open list, such as of medicines, where anything else or nothing means no."""
    no_settles: bool = True
    """Whether a no here is enough for 0, when no other question has a yes."""


@dataclass(frozen=True)
class Variable:
    title: str
    """As it reads inside a sentence."""
    kind: Literal["number", "binary", "category"] = "number"
    source: Literal["reading", "person", "history", "derived"] = "reading"
    """A dated reading near the index date; the table of people; ever recorded by the index date,
    through the definition of the same name or `ukb_questions`; or computed by `derive`."""
    units: tuple[Unit, ...] = ()
    """The variable's own unit comes first."""
    range: tuple[float, float] = (-math.inf, math.inf)
    """What a living person can have, in the variable's own unit."""
    short_name: str | None = None
    """What a study file and a table of measurements may call it, besides its name."""
    other_names: tuple[str, ...] = ()
    """What else a table of measurements may call it."""
    place_in_pair: int | None = None
    """Which number it is, from 0, of a cell such as 120/80."""
    words: Mapping[str, bool] = field(default_factory=dict)
    """What a binary variable's cells may say, besides yes and no."""
    ukb_fields: tuple[UkbField, ...] = ()
    """Numeric fields. The first that has a value at a visit is taken, averaged over its slots."""
    ukb_questions: tuple[UkbQuestion, ...] = ()
    """A yes to any of them is 1."""
    ukb_fallback: tuple[UkbQuestion, ...] = ()
    """Take their place at a visit for which the first question has no column."""
    omop_concepts: Mapping[int, str | None] = field(default_factory=dict)
    """Measurement concepts, without descendants, each with its unit if it implies one."""
    omop_questions: tuple[int, ...] = ()
    """Observation concepts whose `value_as_concept_id` is one of `omop_answers`."""
    omop_answers: Mapping[int, bool] = field(default_factory=dict)
    """What a concept means, as the answer to such a question or as an observation of its own."""
    omop_drugs: tuple[int, ...] = ()
    """Drug concepts, with descendants. The variable is 1 during an exposure to any."""
    omop_excluded_ingredients: tuple[int, ...] = ()
    """Left out of `drug_era`, which does not say how an ingredient was given."""
    derived_from: tuple[str, ...] = ()
    derive: Callable[..., NDArray[np.float64]] | None = None

    @property
    def unit(self) -> str | None:
        return self.units[0].name if self.units else None

    @property
    def arrow_type(self) -> pa.DataType:
        return {"number": pa.float64(), "binary": pa.int8(), "category": pa.string()}[self.kind]

    def find_unit(self, spelling: str) -> Unit | None:
        """The unit however it is spelt (`mm[Hg]`, `MG/DL`, `µmol/l`), or None if it is unknown."""
        letters = _letters(spelling)
        return next((unit for unit in self.units if _letters(unit.name) == letters), None)


def _letters(unit: str) -> str:
    plain = unit.casefold().replace("%", "percent").replace("\u03bc", "u").replace("²", "2")
    return "".join(filter(str.isalnum, plain))


def _ckd_epi_2021(
    creatinine_umol_l: NDArray[np.float64], age: NDArray[np.float64], sex: NDArray[np.object_]
) -> NDArray[np.float64]:
    """eGFR by the race-free equation of Inker et al., N Engl J Med 2021;385:1737-49."""
    female = sex == "F"
    ratio = creatinine_umol_l / CREATININE_UMOL_L_PER_MG_DL / np.where(female, 0.7, 0.9)
    power = np.where(ratio > 1, -1.2, np.where(female, -0.241, -0.302))
    by_sex = np.select([female, sex == "M"], [1.012, 1.0], np.nan)
    return 142 * ratio**power * 0.9938**age * by_sex


def _lipid_units(column: str) -> tuple[Unit, ...]:
    return Unit("mmol/L", 8753), Unit("mg/dL", 8840, CHOLESTEROL_MMOL_L_PER_MG_DL, column=column)


_MMHG = (Unit("mmHg", 8876),)
_NONE_OF_THESE = {-7: "None of the above"}
_OTHER_MEDICINES = {
    1: "Cholesterol lowering medication",
    3: "Insulin",
    4: "Hormone replacement therapy",
    5: "Oral contraceptive pill or minipill",
}
_MEDICATION_FIELDS = (
    UkbField(
        6153, "Medication for cholesterol, blood pressure, diabetes, or take exogenous hormones", 4
    ),
    UkbField(6177, "Medication for cholesterol, blood pressure or diabetes", 4),
)
_TAKES_PRESSURE_MEDICINE = tuple(
    UkbQuestion(field, {2: "Blood pressure medication"}, _OTHER_MEDICINES | _NONE_OF_THESE)
    for field in _MEDICATION_FIELDS
)
_STATINS = {
    1140861958: "simvastatin",
    1140861970: "lipostat 10mg tablet",
    1140864592: "lescol 20mg capsule",
    1140881748: "zocor 10mg tablet",
    1140888594: "fluvastatin",
    1140888648: "pravastatin",
    1140910632: "eptastatin",
    1140910652: "synvinolin",
    1140910654: "velastatin",
    1141146138: "lipitor 10mg tablet",
    1141146234: "atorvastatin",
    1141188146: "simvador 10mg tablet",
    1141192410: "rosuvastatin",
    1141192414: "crestor 10mg tablet",
    1141200040: "zocor heart-pro 10mg tablet",
}

# Where a variable has two units, its range is narrow enough that the wrong unit falls outside it.
BUILT_IN_VARIABLES = {
    "age": Variable("age", source="person", units=(Unit("years"),), range=(0, 120)),
    "sex": Variable("sex", "category", "person"),
    "ethnicity": Variable("ethnicity", "category", "person"),
    "sbp_mmhg": Variable(
        "systolic pressure",
        units=_MMHG,
        range=(50, 300),
        short_name="sbp",
        other_names=("systolic", "systolic_bp", "systolic_blood_pressure"),
        place_in_pair=0,
        ukb_fields=(
            UkbField(4080, "Systolic blood pressure, automated reading", 4, 2),
            UkbField(93, "Systolic blood pressure, manual reading", 4, 2),
        ),
        omop_concepts=dict.fromkeys(
            (3004249, 4152194, 3018586, 3009395, 3035856, 3028737, 21492239), "mmHg"
        ),
    ),
    "cholesterol_mmol_l": Variable(
        "total cholesterol",
        units=_lipid_units("cholesterol_mg_dl"),
        range=(1, 25),
        short_name="cholesterol",
        ukb_fields=(UkbField(30690, "Cholesterol", 2),),
        omop_concepts={3027114: "mg/dL", 3019900: "mmol/L"}
        | dict.fromkeys((4299360, 4008265, 4198448, 37393449, 37397989, 44809580)),
    ),
    "hdl_mmol_l": Variable(
        "HDL cholesterol",
        units=_lipid_units("hdl_mg_dl"),
        range=(0.15, 5.5),
        short_name="hdl",
        ukb_fields=(UkbField(30760, "HDL cholesterol", 2),),
        omop_concepts={3007070: "mg/dL", 3023602: "mmol/L"}
        | dict.fromkeys((4101713, 37392562, 37392938)),
    ),
    "diabetes": Variable(
        "diabetes",
        "binary",
        "history",
        ukb_questions=(
            UkbQuestion(UkbField(2443, "Diabetes diagnosed by doctor", 4), {1: "Yes"}, {0: "No"}),
        ),
    ),
    "hypertension": Variable(
        "hypertension",
        "binary",
        "history",
        ukb_questions=(
            UkbQuestion(
                UkbField(6150, "Vascular/heart problems diagnosed by doctor", 3),
                {4: "High blood pressure"},
                {1: "Heart attack", 2: "Angina", 3: "Stroke"} | _NONE_OF_THESE,
            ),
            *(question._replace(no_settles=False) for question in _TAKES_PRESSURE_MEDICINE),
        ),
        ukb_fallback=(
            UkbQuestion(
                UkbField(20002, "Non-cancer illness code, self-reported", 4, 37),
                {code: SELF_REPORT_LABELS[code] for code in (1065, 1072)},
                None,
                no_settles=False,
            ),
            *_TAKES_PRESSURE_MEDICINE,
        ),
    ),
    "smoker": Variable(
        "current smoking",
        "binary",
        other_names=("smoking", "smoking_status"),
        words=dict.fromkeys(("current", "current smoker", "smoker"), True)
        | dict.fromkeys(("never", "never smoker", "non-smoker"), False)
        | dict.fromkeys(("former", "former smoker", "previous", "ex", "ex-smoker"), False),
        ukb_questions=(
            UkbQuestion(
                UkbField(20116, "Smoking status", 4), {2: "Current"}, {0: "Never", 1: "Previous"}
            ),
        ),
        omop_questions=(43054909,),
        omop_answers=dict.fromkeys((45881517, 45884037, 45881518, 45884038, 45878118), True)
        | {4298794: True}
        | dict.fromkeys((45883458, 45879404, 4310250, 4144272, 4222303), False),
    ),
    "bp_treated": Variable(
        "blood pressure treatment",
        "binary",
        ukb_questions=_TAKES_PRESSURE_MEDICINE,
        # ATC C02, C03, C07, C08 and C09. Timolol is usually given as drops for glaucoma.
        omop_drugs=(21600381, 21601461, 21601664, 21601744, 21601782),
        omop_excluded_ingredients=(902427,),
    ),
    "bmi": Variable(
        "body mass index",
        units=(Unit("kg/m²", 9531),),
        range=(10, 100),
        ukb_fields=(UkbField(21001, "Body mass index (BMI)", 4),),
        omop_concepts=dict.fromkeys((3038553, 4245997), "kg/m²"),
    ),
    "dbp_mmhg": Variable(
        "diastolic pressure",
        units=_MMHG,
        range=(20, 200),
        short_name="dbp",
        other_names=("diastolic", "diastolic_bp", "diastolic_blood_pressure"),
        place_in_pair=1,
        ukb_fields=(
            UkbField(4079, "Diastolic blood pressure, automated reading", 4, 2),
            UkbField(94, "Diastolic blood pressure, manual reading", 4, 2),
        ),
        omop_concepts=dict.fromkeys((3012888, 4154790, 3034703, 3019962), "mmHg"),
    ),
    "hba1c_mmol_mol": Variable(
        "HbA1c",
        # The IFCC-NGSP master equation: mmol/mol = 10.929 (% - 2.15).
        units=(Unit("mmol/mol", 9579), Unit("%", 8554, 10.929, -10.929 * 2.15, "hba1c_percent")),
        range=(15, 200),
        short_name="hba1c",
        ukb_fields=(UkbField(30750, "Glycated haemoglobin (HbA1c)", 2),),
        omop_concepts={40762352: "mmol/mol"} | dict.fromkeys((3004410, 3005673, 3003309), "%"),
    ),
    "creatinine_umol_l": Variable(
        "creatinine",
        units=(
            Unit("umol/L", 8749),
            Unit("mg/dL", 8840, CREATININE_UMOL_L_PER_MG_DL, column="creatinine_mg_dl"),
        ),
        range=(15, 2500),
        short_name="creatinine",
        ukb_fields=(UkbField(30700, "Creatinine", 2),),
        omop_concepts={3020564: "umol/L", 3016723: "mg/dL", 3051825: "mg/dL"},
    ),
    "egfr": Variable(
        "eGFR",
        source="derived",
        units=(Unit("mL/min/1.73 m²"),),
        range=(1, 250),
        derived_from=("creatinine_umol_l", "age", "sex"),
        derive=_ckd_epi_2021,
    ),
    "statin": Variable(
        "statin treatment",
        "binary",
        ukb_questions=(
            UkbQuestion(UkbField(20003, "Treatment/medication code", 4, 48), _STATINS, None),
        ),
        # The eight statins as RxNorm ingredients, whose descendants include combinations.
        omop_drugs=(1510813, 1539403, 1545958, 1549686, 1551860, 1592085, 1592180, 40165636),
    ),
}


class Declared(Protocol):
    """The keys of a [variables.NAME] section."""

    def applied_to(self, variable: Variable) -> Variable: ...


def variables_of(declared: Mapping[str, Declared]) -> dict[str, Variable]:
    """The built-in variables, followed by the study's own."""
    return BUILT_IN_VARIABLES | {
        name: keys.applied_to(BUILT_IN_VARIABLES.get(name) or Variable(name.replace("_", " ")))
        for name, keys in declared.items()
    }


def with_derived(table: pa.Table, variables: Mapping[str, Variable]) -> pa.Table:
    """The table with each derived variable that it lacks and has the columns for."""
    for name, variable in variables.items():
        if not variable.derive or name in table.column_names:
            continue
        if set(variable.derived_from) <= set(table.column_names):
            values = variable.derive(*(table[each].to_numpy() for each in variable.derived_from))
            table = table.append_column(name, pa.array(values, pa.float64(), from_pandas=True))
    return table
