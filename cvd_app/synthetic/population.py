"""A made-up population: its records, and the cohort that they must give."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cvd_app.synthetic.codes import NO_CODE, draw_codes
from cvd_app.synthetic.diagnoses import draw_diagnoses
from cvd_app.synthetic.further_outcomes import add_onsets, further_records, with_further_outcomes
from cvd_app.synthetic.histories import HISTORIES, REVISIT, VISIT, History
from cvd_app.synthetic.people import (
    DAYS_A_YEAR,
    RecordKeeping,
    add_further_variables,
    dates_of,
    draw_people,
    true_risk,
)

MEASURES = ["sbp_mmhg", "cholesterol_mmol_l", "hdl_mmol_l"]
MEASURES += ["bmi", "hba1c_mmol_mol", "creatinine_umol_l"]
_ANSWERS = ("diabetes", "hypertension", "smoker", "bp_treated")
_MISSING_SHARE = {"sbp_mmhg": 0.01, "cholesterol_mmol_l": 0.01, "hdl_mmol_l": 0.02}
_ONE_EYE_SHARE = 0.08


@dataclass(frozen=True)
class Population:
    """Records are what an export tells; `photographs` also holds the truth about each."""

    people: pd.DataFrame
    visits: pd.DataFrame
    episodes: pd.DataFrame
    diagnoses: pd.DataFrame
    procedures: pd.DataFrame
    photographs: pd.DataFrame

    @property
    def withdrawn(self) -> pd.Series:
        return self.people.loc[self.people["gap"] == "withdrawn", "person_id"]

    @property
    def truth(self) -> pd.DataFrame:
        return self.photographs[self.photographs["gap"] != "withdrawn"]


def draw_population(
    numbers: range,
    *,
    seed: int,
    first_id: int,
    keeping: RecordKeeping,
    photographed: float,
    mean_diagnoses: float,
) -> Population:
    """The people with these serial numbers. Formats that keep records alike get the same ones."""
    # A stream for each part, so that a history which only one format has disturbs no other person.
    streams = np.random.default_rng([seed, numbers.start]).spawn(7)
    for_people, for_causes, for_visits, for_diagnoses = streams[:4]
    for_variables, for_onsets, for_records = streams[4:]
    people = draw_people(for_people, numbers, keeping)
    add_further_variables(for_variables, people)
    people["person_id"] = first_id + np.array(numbers)
    groups = [
        _lay_out(for_causes, group, HISTORIES[str(name)])
        for name, group in people.groupby("history")
    ]
    people = pd.concat(groups).sort_index()
    people["end"] = people[["lost", "death_date", "censor_date"]].min(axis=1)
    add_onsets(for_onsets, people)
    visits = with_further_outcomes(_visits(for_visits, people, photographed))
    episodes, diagnoses = draw_diagnoses(for_diagnoses, people, mean_diagnoses)
    later_episodes, heart_failure, procedures = further_records(for_records, people, episodes)
    episodes = pd.concat([episodes, later_episodes])
    diagnoses = pd.concat([diagnoses, heart_failure])
    unknown = people.loc[people["gap"] == "person", "person_id"]
    people, recorded_visits, episodes, diagnoses, procedures = (
        table[~table["person_id"].isin(unknown)].sort_values(
            "person_id", kind="stable", ignore_index=True
        )
        for table in (people, visits, episodes, diagnoses, procedures)
    )
    photographs = _photographs(visits, keeping)
    return Population(people, recorded_visits, episodes, diagnoses, procedures, photographs)


def _lay_out(rng: np.random.Generator, group: pd.DataFrame, history: History) -> pd.DataFrame:
    death = dates_of(group, history.death)
    causes = [draw_codes(rng, meaning, 10, len(group)) for meaning in history.causes]
    comorbid = {} if history.comorbid is None else dict.fromkeys(_ANSWERS[:2], history.comorbid)
    return group.assign(
        start=dates_of(group, history.start),
        lost=dates_of(group, history.lost),
        death_date=death,
        underlying_cause=np.where(np.isnat(death), NO_CODE, causes[0]),
        contributing_cause=causes[1] if len(causes) > 1 else NO_CODE,
        first_cvd_date=dates_of(group, history.first_cvd),
        gap=history.gap or "",
        bp_treated=group["bp_treated"] & (history.comorbid is not False),
        **comorbid,
    )


def _visits(rng: np.random.Generator, people: pd.DataFrame, photographed: float) -> pd.DataFrame:
    """One row a visit, with what was measured and answered at it, and its outcome."""
    count = len(people)
    people = people.assign(photographed=rng.random(count) < photographed)
    parts = []
    for instance, day in enumerate((VISIT, REVISIT)):
        seen = people.assign(
            instance=instance,
            photo_date=dates_of(people, day),
            sbp_mmhg=people["sbp_mmhg"] + instance * rng.integers(-4, 5, count),
            missing_eye=np.where(rng.random(count) < _ONE_EYE_SHARE, rng.integers(0, 2, count), -1),
        )
        for measure, share in _MISSING_SHARE.items():
            seen[measure] = seen[measure].mask(rng.random(count) < share)
        for name, group in seen.groupby("history"):
            if instance < len(HISTORIES[str(name)].outcomes):
                parts.append(_with_outcome(group, HISTORIES[str(name)], instance))
    visits = pd.concat(parts).sort_values(["person_id", "instance"], ignore_index=True)
    visits[list(_ANSWERS)] = visits[list(_ANSWERS)].astype("Int8")
    visits["statin"] = visits["statin"].astype("Int8")
    visits.loc[visits["gap"] == "answers", list(_ANSWERS)] = pd.NA
    visits.loc[visits["gap"] == "photo_date", "photo_date"] = pd.NaT
    return visits


def _with_outcome(group: pd.DataFrame, history: History, instance: int) -> pd.DataFrame:
    outcome, reports_from = history.outcomes[instance], history.reports_cvd_from_visit
    followed = dates_of(group, outcome.until) - group["photo_date"]
    return group.assign(
        label=pd.Series(outcome.label, group.index, "Int8"),
        exclusion=pd.Series(outcome.exclusion, group.index, "string"),
        event=pd.Series(outcome.event, group.index, "Int8"),
        time_years=followed.dt.days / DAYS_A_YEAR,
        reports_cvd=reports_from is not None and instance >= reports_from,
    )


def _photographs(visits: pd.DataFrame, keeping: RecordKeeping) -> pd.DataFrame:
    taken = visits[visits["photographed"]]
    rows = pd.concat(
        taken[taken["missing_eye"] != side].assign(eye=eye)
        for side, eye in enumerate(("left", "right"))
    ).sort_values(["person_id", "instance", "eye"], ignore_index=True)
    rows["image_id"] = _biobank_names(rows) if keeping.biobank else _hospital_names(rows)
    rows["age"] = (rows["photo_date"] - rows["birth"]).dt.days / DAYS_A_YEAR
    rows["retinal_age"] = rows["age"].fillna(rows["drawn_age"]) + rows["retinal_age_gap"]
    rows["true_risk"] = true_risk(rows)
    unknown = rows["gap"] == "person"
    rows.loc[unknown | rows["photo_date"].isna(), ["age", *MEASURES, *_ANSWERS, "statin"]] = None
    rows.loc[unknown, ["sex", "ethnicity"]] = None
    if keeping.biobank:  # There a photograph is dated by its person's visit.
        rows.loc[unknown, "photo_date"] = pd.NaT
    return rows


def _biobank_names(rows: pd.DataFrame) -> list[str]:
    fields = {"left": 21015, "right": 21016}
    return [
        f"Fundus ({eye})/{str(person)[:2]}/{person}_{fields[eye]}_{instance}_0.png"
        for person, instance, eye in zip(rows.person_id, rows.instance, rows.eye, strict=True)
    ]


def _hospital_names(rows: pd.DataFrame) -> list[str]:
    return [
        f"{person // 1000}/{person}_visit{instance + 1}_{eye}.png"
        for person, instance, eye in zip(rows.person_id, rows.instance, rows.eye, strict=True)
    ]
