"""OMOP CDM tables, with the columns that versions 5.3 and 5.4 share."""

import numpy as np
import pandas as pd

from cvd_app.synthetic.codes import CODES, NO_CODE, spelt
from cvd_app.synthetic.further_outcomes import PROCEDURES
from cvd_app.synthetic.hospital import admission_ids, write_photograph_list
from cvd_app.synthetic.people import days
from cvd_app.synthetic.population import Population
from cvd_app.synthetic.readings import in_conventional_units, readings
from cvd_app.synthetic.table_files import CSV, Columns, Style, TableFiles

# OMOP leaves the ids from two billion up to a site's own concepts.
_FIRST_CODE_CONCEPT = 2_000_001_000
_FIRST_PROCEDURE_CONCEPT = 2_000_000_100
_CONCEPTS_AND_UNITS = {
    "sbp_mmhg": (3004249, 8876),
    "cholesterol_mmol_l": (3027114, 8840),
    "hdl_mmol_l": (3007070, 8840),
    "bmi": (3038553, 9531),
    "hba1c_mmol_mol": (3004410, 8554),
    "creatinine_umol_l": (3016723, 8840),
}
_SMOKING_STATUS, _DAILY_SMOKER, _NEVER_SMOKER = 43054909, 45881517, 45879404
# A made-up product, and its ancestor: ATC C09, and the ingredient atorvastatin.
_DRUGS = {"bp_treated": (2_000_000_001, 21601782), "statin": (2_000_000_002, 1545958)}
_RACES = {"white": 8527, "black": 8516, "asian": 8515}


def write_omop(
    files: TableFiles, population: Population, style: Style = CSV, *, capitals: bool = False
) -> None:
    people, taken = population.people, readings(population.visits)
    tables = {
        "person": _person(people),
        "observation_period": _observation_period(people),
        "death": _death(people[people["death_date"].notna()]),
        "condition_occurrence": _condition_occurrence(population.diagnoses),
        "measurement": _measurement(taken[taken["measure"].isin(list(_CONCEPTS_AND_UNITS))]),
        "observation": _observation(taken[taken["measure"] == "smoker"]),
        "drug_exposure": _drug_exposure(taken[taken["measure"].isin(list(_DRUGS))]),
        "procedure_occurrence": _procedure_occurrence(population.procedures),
    }
    spell = str.upper if capitals else str.lower
    if not files.started:
        tables["concept"] = _concept()
        tables["concept_ancestor"] = _concept_ancestor()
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


def _procedure_occurrence(procedures: pd.DataFrame) -> Columns:
    code = procedures["code"]
    return {
        "procedure_occurrence_id": admission_ids(procedures),
        "person_id": procedures["person_id"],
        "procedure_concept_id": np.zeros(len(procedures), int),
        "procedure_date": procedures["date"],
        "procedure_source_value": code,
        "procedure_source_concept_id": _FIRST_PROCEDURE_CONCEPT + code.cat.codes.astype(int),
    }


def _row_ids(rows: pd.DataFrame) -> pd.Series:
    return rows["person_id"] * 100 + rows.groupby("person_id").cumcount()


def _looked_up(rows: pd.DataFrame, pairs: dict[str, tuple[int, int]], place: int) -> pd.Series:
    return rows["measure"].map({name: pair[place] for name, pair in pairs.items()}).astype(int)


def _measurement(taken: pd.DataFrame) -> Columns:
    return {
        "measurement_id": _row_ids(taken),
        "person_id": taken["person_id"],
        "measurement_concept_id": _looked_up(taken, _CONCEPTS_AND_UNITS, 0),
        "measurement_date": taken["date"],
        "value_as_number": in_conventional_units(taken),
        "unit_concept_id": _looked_up(taken, _CONCEPTS_AND_UNITS, 1),
    }


def _observation(asked: pd.DataFrame) -> Columns:
    return {
        "observation_id": _row_ids(asked),
        "person_id": asked["person_id"],
        "observation_concept_id": np.full(len(asked), _SMOKING_STATUS),
        "observation_date": asked["date"],
        "value_as_concept_id": np.where(asked["value"] == 1, _DAILY_SMOKER, _NEVER_SMOKER),
    }


def _drug_exposure(asked: pd.DataFrame) -> Columns:
    """The treated have a course that covers the visit. Some others begin one the day after."""
    rows = asked[(asked["value"] == 1) | (asked["person_id"] % 5 == 0)]
    start = rows["date"] + days(np.where(rows["value"] == 1, -60, 1))
    return {
        "drug_exposure_id": _row_ids(rows),
        "person_id": rows["person_id"],
        "drug_concept_id": _looked_up(rows, _DRUGS, 0),
        "drug_exposure_start_date": start,
        "drug_exposure_end_date": start + days(90),
    }


def _concept() -> Columns:
    diagnoses: Columns = {
        "concept_id": _FIRST_CODE_CONCEPT + CODES.index.to_numpy(),
        "concept_name": CODES["title"],
        "vocabulary_id": CODES["version"].map({9: "ICD9CM", 10: "ICD10"}),
        "concept_code": CODES["dotted"],
    }
    procedures: Columns = {
        "concept_id": _FIRST_PROCEDURE_CONCEPT + np.arange(len(PROCEDURES)),
        "concept_name": list(PROCEDURES.values()),
        "vocabulary_id": ["OPCS4"] * len(PROCEDURES),
        "concept_code": list(PROCEDURES),
    }
    return {name: [*values, *procedures[name]] for name, values in diagnoses.items()}


def _concept_ancestor() -> Columns:
    products, ancestors = zip(*_DRUGS.values(), strict=True)
    return {"ancestor_concept_id": list(ancestors), "descendant_concept_id": list(products)}
