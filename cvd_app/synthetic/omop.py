"""OMOP CDM tables, with the columns that versions 5.3 and 5.4 share."""

from typing import Any

import numpy as np
import pandas as pd

from cvd_app.synthetic.codes import CODES, NO_CODE, spelt
from cvd_app.synthetic.hospital import admission_ids, write_photograph_list
from cvd_app.synthetic.population import Population
from cvd_app.synthetic.readings import lipids_in_mg_dl, readings
from cvd_app.synthetic.table_files import CSV, Columns, Style, TableFiles

# OMOP leaves the ids from two billion up to a site's own concepts.
_FIRST_CODE_CONCEPT = 2_000_001_000
_SMOKER, _BP_TREATED = 2_000_000_001, 2_000_000_002
_CONCEPTS = {
    "sbp_mmhg": 3004249,
    "cholesterol_mmol_l": 3027114,
    "hdl_mmol_l": 3007070,
    "smoker": _SMOKER,
    "bp_treated": _BP_TREATED,
}
_UNITS = {"sbp_mmhg": 8876, "cholesterol_mmol_l": 8840, "hdl_mmol_l": 8840}
_RACES = {"white": 8527, "black": 8516, "asian": 8515}

OMOP_SETTINGS: dict[str, Any] = {
    "measurement_concepts": {"smoker": [_SMOKER], "bp_treated": [_BP_TREATED]}
}


def write_omop(
    files: TableFiles, population: Population, style: Style = CSV, *, capitals: bool = False
) -> None:
    people = population.people
    tables = {
        "person": _person(people),
        "observation_period": _observation_period(people),
        "death": _death(people[people["death_date"].notna()]),
        "condition_occurrence": _condition_occurrence(population.diagnoses),
        "measurement": _measurement(readings(population.visits)),
    }
    spell = str.upper if capitals else str.lower
    if not files.started:
        tables["concept"] = _concept()
    for name, columns in tables.items():
        files.append(spell(name), {spell(key): values for key, values in columns.items()}, style)
    write_photograph_list(files, population, style)


def _person(people: pd.DataFrame) -> Columns:
    return {
        "person_id": people["person_id"],
        "gender_concept_id": people["sex"].map({"M": 8507, "F": 8532}),
        "year_of_birth": people["birth"].dt.year,
        "month_of_birth": people["birth"].dt.month,
        "day_of_birth": people["birth"].dt.day.where(people["person_id"] % 2 == 0),
        "race_concept_id": people["ethnicity"].map(_RACES),
    }


def _observation_period(people: pd.DataFrame) -> Columns:
    return {
        "observation_period_id": people["person_id"],
        "person_id": people["person_id"],
        "observation_period_start_date": people["start"],
        "observation_period_end_date": people["end"],
    }


def _death(dead: pd.DataFrame) -> Columns:
    # There is room for one cause, and a contributing one is given only where it matters.
    contributing = dead["contributing_cause"]
    cause = contributing.where(contributing != NO_CODE, dead["underlying_cause"])
    return {
        "person_id": dead["person_id"],
        "death_date": dead["death_date"],
        "cause_concept_id": np.zeros(len(dead), int),
        "cause_source_value": spelt(cause, "dotted"),
        "cause_source_concept_id": _FIRST_CODE_CONCEPT + cause,
    }


def _condition_occurrence(diagnoses: pd.DataFrame) -> Columns:
    return {
        "condition_occurrence_id": admission_ids(diagnoses) * 10 + diagnoses["position"],
        "person_id": diagnoses["person_id"],
        "condition_concept_id": np.zeros(len(diagnoses), int),
        "condition_start_date": diagnoses["date"],
        "condition_source_value": spelt(diagnoses["code"], "dotted"),
        "condition_source_concept_id": _FIRST_CODE_CONCEPT + diagnoses["code"].astype(int),
    }


def _measurement(taken: pd.DataFrame) -> Columns:
    return {
        "measurement_id": taken["person_id"] * 100 + taken.groupby("person_id").cumcount(),
        "person_id": taken["person_id"],
        "measurement_concept_id": taken["measure"].map(_CONCEPTS),
        "measurement_date": taken["date"],
        "value_as_number": lipids_in_mg_dl(taken),
        "unit_concept_id": taken["measure"].map(_UNITS).fillna(0).astype(int),
    }


def _concept() -> Columns:
    return {
        "concept_id": _FIRST_CODE_CONCEPT + CODES.index.to_numpy(),
        "concept_name": CODES["title"],
        "vocabulary_id": CODES["version"].map({9: "ICD9CM", 10: "ICD10"}),
        "concept_code": CODES["dotted"],
    }
