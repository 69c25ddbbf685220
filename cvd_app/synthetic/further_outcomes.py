"""Outcomes besides CVD: one diagnosed and one a procedure, each with its true label and follow-up.

Their records are drawn apart from all others, and change nobody's CVD history. They go only to
people whose history is ordinary; everyone else stays free of them until their records end.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cvd_app.synthetic.codes import draw_codes
from cvd_app.synthetic.histories import ORDINARY
from cvd_app.synthetic.people import DAYS_A_YEAR, days, logistic
from cvd_core.tables import OutcomeColumns


@dataclass(frozen=True)
class Incidence:
    log_odds: float
    """Added to the log odds of prevalent CVD."""
    yearly_hazard: float
    """At even odds of CVD."""


FURTHER_OUTCOMES = {
    "heart_failure": Incidence(-2.0, 0.04),
    "revascularisation": Incidence(-2.5, 0.02),
}
PROCEDURES = {
    "K40.2": "Saphenous vein graft replacement of two coronary arteries",
    "K49.1": "Percutaneous transluminal balloon angioplasty of one coronary artery",
    "K75.1": "Percutaneous transluminal balloon angioplasty and insertion of 1-2 stents",
    "K63.3": "Angiocardiography of left side of heart",
    "K47.1": "Endarterectomy of coronary artery",
    # In ICD-10, H33.3 is a retinal break and E10.3 is diabetes.
    "H33.3": "Anterior resection of rectum and anastomosis",
    "E10.3": "Other operation on nose",
}
"""OPCS-4 codes. The first three are revascularisation, as K40-K46, K49, K50 and K75 define it."""

_REVASCULARISATIONS = 3
_LATENT_SHARE = 0.01
_OTHER_PROCEDURE_SHARE = 0.2
_WHATEVER_THE_OUTCOME = ("no_record", "outside_records", "under_18", "retinal_disease")


def add_onsets(rng: np.random.Generator, people: pd.DataFrame) -> None:
    """Give each person a `first_NAME_date` for each outcome, and the `NAME_course` that it is."""
    count, visit = len(people), people["visit"]
    ordinary = people["history"].isin(list(ORDINARY))
    seen_once = ordinary & ~people["history"].str.endswith("_seen_twice")
    for name, incidence in FURTHER_OUTCOMES.items():
        hazard = incidence.yearly_hazard * np.exp(0.5 * people["log_odds"])
        years = np.minimum(rng.exponential(size=count) / hazard, 100)
        onsets = {
            "prevalent": people["cutoff"] - days(rng.integers(0, 10 * 365, count)),
            "latent": visit - days(rng.integers(0, 150, count)),
            "incident": visit + days(np.ceil(years * DAYS_A_YEAR)),
        }
        has_it = rng.random(count) < logistic(people["log_odds"] + incidence.log_odds)
        courses = {
            "prevalent": ordinary & has_it,
            "latent": seen_once & (rng.random(count) < _LATENT_SHARE),
            "incident": seen_once & (onsets["incident"] <= people["end"]),
        }
        which = list(courses.values())
        people[f"{name}_course"] = np.select(which, list(courses), "free")
        dates = [onsets[course].to_numpy("datetime64[D]") for course in courses]
        people[OutcomeColumns(name).first_date] = np.select(which, dates, np.datetime64("NaT"))


def further_records(
    rng: np.random.Generator, people: pd.DataFrame, episodes: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Episodes to follow those given, their diagnoses of heart failure, and their procedures."""
    failing = _onsets(people, "heart_failure")
    in_icd9 = rng.random(len(failing)) < 0.12
    icd9, icd10 = (draw_codes(rng, "heart_failure", each, len(failing)) for each in (9, 10))
    failing["code"] = np.where(in_icd9, icd9, icd10)

    operated = _onsets(people, "revascularisation")
    operated["procedure"] = rng.integers(0, _REVASCULARISATIONS, len(operated))
    others = people[rng.random(len(people)) < _OTHER_PROCEDURE_SHARE]
    others = others[["person_id"]].assign(
        date=others["onset"],
        procedure=rng.integers(_REVASCULARISATIONS, len(PROCEDURES), len(others)),
    )

    rows = pd.concat([failing, operated, others], ignore_index=True)
    earlier = episodes.groupby("person_id").size().reindex(rows["person_id"], fill_value=0)
    rows["episode"] = earlier.to_numpy() + rows.groupby("person_id").cumcount()
    keys = rows[["person_id", "date", "episode"]]
    is_diagnosis = rows["code"].notna()
    procedure = pd.Categorical.from_codes(
        rows.loc[~is_diagnosis, "procedure"].astype(int), pd.Index(PROCEDURES)
    )
    return (
        keys,
        keys[is_diagnosis].assign(position=1, code=rows["code"].dropna().astype(np.int16)),
        keys[~is_diagnosis].assign(code=procedure),
    )


def _onsets(people: pd.DataFrame, name: str) -> pd.DataFrame:
    onset = people[OutcomeColumns(name).first_date]
    return people[["person_id"]].assign(date=onset)[onset.notna()].copy()


def with_further_outcomes(visits: pd.DataFrame) -> pd.DataFrame:
    """The visits, with each outcome's true label, follow-up and exclusion."""
    shared = visits["exclusion"].where(visits["exclusion"].isin(_WHATEVER_THE_OUTCOME))
    died = visits["death_date"] == visits["end"]
    truth: dict[str, pd.Series] = {}
    for name in FURTHER_OUTCOMES:
        columns, course = OutcomeColumns(name), visits[f"{name}_course"]
        exclusion = shared.mask(shared.isna() & (course == "latent"), "latent_window")
        at_risk, incident = exclusion.isna() & (course != "prevalent"), course == "incident"
        followed = visits[columns.first_date].where(incident, visits["end"]) - visits["photo_date"]
        truth |= {
            columns.exclusion: exclusion,
            columns.label: (course == "prevalent").astype("Int8").where(exclusion.isna()),
            columns.time_years: (followed.dt.days / DAYS_A_YEAR).where(at_risk),
            columns.event: (2 * died).mask(incident, 1).astype("Int8").where(at_risk),
        }
    return visits.assign(**truth)
