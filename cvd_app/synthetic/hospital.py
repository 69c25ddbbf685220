"""A hospital's own extracts: a manifest, plain tables, and tables shaped like MIMIC-IV."""

from typing import Any

import pandas as pd
import pyarrow as pa

from cvd_app.synthetic.codes import spelt, version_of
from cvd_app.synthetic.further_outcomes import FURTHER_OUTCOMES
from cvd_app.synthetic.population import Population
from cvd_app.synthetic.readings import in_conventional_units, readings
from cvd_app.synthetic.table_files import CSV, Columns, Style, TableFiles, formatted
from cvd_core.tables import COHORT, OutcomeColumns

LABELLED_COLUMNS = [name for name in COHORT.names if name not in ("image_uri", "split")]
FURTHER_COLUMNS = pa.schema(
    [
        *((name, pa.float64()) for name in ("bmi", "hba1c_mmol_mol", "creatinine_umol_l")),
        ("statin", pa.int8()),
        *(field for name in FURTHER_OUTCOMES for field in OutcomeColumns(name).fields),
    ]
)

_NAMES = {"sbp_mmhg": "sbp", "cholesterol_mmol_l": "cholesterol", "hdl_mmol_l": "hdl"}
_NAMES |= {"hba1c_mmol_mol": "hba1c", "creatinine_umol_l": "creatinine"}
_UNITS = {"sbp_mmhg": "mmHg", "cholesterol_mmol_l": "mmol/L", "hdl_mmol_l": "mmol/L"}
_UNITS |= {"bmi": "kg/m2", "hba1c_mmol_mol": "mmol/mol", "creatinine_umol_l": "µmol/L"}
_LAB_ITEMS = {"cholesterol_mmol_l": 50907, "hdl_mmol_l": 50904}
_LAB_ITEMS |= {"hba1c_mmol_mol": 50852, "creatinine_umol_l": 50912}
_CLINIC_NAMES = {"sbp_mmhg": "Blood Pressure", "smoker": "Smoker", "bp_treated": "BP Treatment"}
_CLINIC_NAMES |= {"bmi": "BMI (kg/m2)", "statin": "Statin"}
_TIME = "%Y-%m-%d 14:30:00"

MIMIC_MAPPING: dict[str, Any] = {
    "people": {
        "file": "patients.csv",
        "person_id": "subject_id",
        "sex": "gender",
        "anchor_age": "anchor_age",
        "anchor_year": "anchor_year",
        "ethnicity": "race",
        "death_date": "dod",
    },
    "admissions": {"person_id": "subject_id", "admission_id": "hadm_id", "date": "dischtime"},
    "diagnoses": {
        "file": "diagnoses_icd.csv",
        "person_id": "subject_id",
        "admission_id": "hadm_id",
        "code": "icd_code",
        "position": "seq_num",
    },
    "measurements": [
        {
            "file": "labevents.csv",
            "person_id": "subject_id",
            "date": "charttime",
            "name": "itemid",
            "value": "valuenum",
            "unit": "valueuom",
            "names": {_NAMES[measure]: item for measure, item in _LAB_ITEMS.items()},
        },
        {
            "file": "omr.csv",
            "person_id": "subject_id",
            "date": "chartdate",
            "name": "result_name",
            "value": "result_value",
            "names": {_NAMES.get(key, key): name for key, name in _CLINIC_NAMES.items()},
        },
    ],
}


def write_manifest(files: TableFiles, population: Population) -> None:
    rows = population.photographs[[*LABELLED_COLUMNS, *FURTHER_COLUMNS.names]]
    files.append("manifest", rows.rename(columns={"image_id": "image"}))


def write_photograph_list(files: TableFiles, population: Population, style: Style = CSV) -> None:
    rows = population.photographs[["person_id", "image_id", "photo_date", "eye"]]
    files.append("photographs", rows.rename(columns={"image_id": "image"}), style)


def _write_procedures(files: TableFiles, population: Population, style: Style = CSV) -> None:
    files.append("procedures", population.procedures[["person_id", "code", "date"]], style)


def write_tables(files: TableFiles, population: Population, style: Style = CSV) -> None:
    people, diagnoses, taken = population.people, population.diagnoses, readings(population.visits)
    files.append(
        "people",
        {
            "person_id": people["person_id"],
            "sex": people["sex"],
            "birth_date": people["birth"],
            "ethnicity": people["ethnicity"],
            "death_date": people["death_date"],
            **_causes_and_coverage(people),
        },
        style,
    )
    files.append(
        "diagnoses",
        {
            "person_id": diagnoses["person_id"],
            "code": spelt(diagnoses["code"], "dotted"),
            "icd_version": version_of(diagnoses["code"]),
            "date": diagnoses["date"],
            "position": diagnoses["position"],
        },
        style,
    )
    files.append(
        "measurements",
        {
            "person_id": taken["person_id"],
            "date": taken["date"],
            "name": taken["measure"].replace(_NAMES),
            "value": taken["value"],
            "unit": taken["measure"].map(_UNITS),
        },
        style,
    )
    _write_procedures(files, population, style)
    write_photograph_list(files, population, style)


def _causes_and_coverage(people: pd.DataFrame) -> Columns:
    underlying, contributing = (
        pd.Series(spelt(people[cause], "dotted"), dtype="string")
        for cause in ("underlying_cause", "contributing_cause")
    )
    return {
        "death_cause": underlying + ("|" + contributing).fillna(""),
        "start_date": people["start"],
        "end_date": people[["lost", "censor_date"]].min(axis=1),
    }


def admission_ids(rows: pd.DataFrame) -> pd.Series:
    return rows["person_id"] * 100 + rows["episode"]


def write_mimic(files: TableFiles, population: Population) -> None:
    """MIMIC-IV's tables, with the columns that follow-up needs added to `patients`."""
    people, episodes, diagnoses = population.people, population.episodes, population.diagnoses
    anchor_year = people["visit"].dt.year
    files.append(
        "patients",
        {
            "subject_id": people["person_id"],
            "gender": people["sex"],
            "anchor_age": anchor_year - people["birth"].dt.year,
            "anchor_year": anchor_year,
            "dod": people["death_date"],
            "race": people["ethnicity"],
            **_causes_and_coverage(people),
        },
    )
    files.append(
        "admissions",
        {
            "subject_id": episodes["person_id"],
            "hadm_id": admission_ids(episodes),
            "admittime": formatted(episodes["date"] - pd.Timedelta(days=2), _TIME),
            "dischtime": formatted(episodes["date"], _TIME),
        },
    )
    files.append(
        "diagnoses_icd",
        {
            "subject_id": diagnoses["person_id"],
            "hadm_id": admission_ids(diagnoses),
            "seq_num": diagnoses["position"],
            "icd_code": spelt(diagnoses["code"]),
            "icd_version": version_of(diagnoses["code"]),
        },
    )
    _write_mimic_readings(files, readings(population.visits))
    _write_procedures(files, population)
    write_photograph_list(files, population)


def _write_mimic_readings(files: TableFiles, taken: pd.DataFrame) -> None:
    in_lab = taken["measure"].isin(list(_LAB_ITEMS))
    lab, clinic = taken[in_lab], taken[~in_lab]
    files.append(
        "labevents",
        {
            "subject_id": lab["person_id"],
            "itemid": lab["measure"].map(_LAB_ITEMS),
            "charttime": formatted(lab["date"], _TIME),
            "valuenum": in_conventional_units(lab),
            "valueuom": (lab["measure"] == "hba1c_mmol_mol").map({True: "%", False: "mg/dL"}),
        },
    )
    result = clinic["value"].astype(str).str.removesuffix(".0")
    files.append(
        "omr",
        {
            "subject_id": clinic["person_id"],
            "chartdate": clinic["date"],
            "result_name": clinic["measure"].map(_CLINIC_NAMES),
            "result_value": result.mask(clinic["measure"] == "sbp_mmhg", result + "/80"),
        },
    )
