"""People: their risk factors, their true risk, and the history that follows from it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cvd_app.synthetic.histories import BOUNDARY, HISTORIES, Day

CENSOR_DATES = {"england": "2022-10-31", "scotland": "2022-08-31", "wales": "2022-05-31"}
DAYS_A_YEAR = 365.25
# The first people of each block of this many have the boundary histories, one each.
_BLOCK = 500
_VESSEL_LOG_ODDS = 2.0


@dataclass(frozen=True)
class RecordKeeping:
    """What a kind of export can say, where that changes the truth."""

    biobank: bool = False
    """Visits with questionnaires, in place of a hospital's dated measurements."""
    birth_month: bool = True


def days(count: NDArray | pd.Series | int) -> NDArray[np.timedelta64]:
    return np.asarray(count).astype("timedelta64[D]")


def dates_of(people: pd.DataFrame, day: Day) -> NDArray[np.datetime64]:
    return people[day.anchor].to_numpy("datetime64[D]") + days(day.offset)


def six_months_before(dates: pd.Series) -> pd.Series:
    return dates - pd.DateOffset(months=6)


def draw_people(rng: np.random.Generator, numbers: range, keeping: RecordKeeping) -> pd.DataFrame:
    """One row a person, with the dates that histories are laid out around."""
    people = _risk_factors(rng, len(numbers))
    people["log_odds"] = _log_odds(people)
    boundary = np.array(numbers) % _BLOCK
    kind = "biobank" if keeping.biobank else "hospital"
    history = pd.Series(boundary).map(
        {at: name for at, (name, it) in enumerate(BOUNDARY.items()) if it.only in (None, kind)}
    )
    _add_birth_and_visit(rng, people, history, keeping)
    _add_later_dates(rng, people)
    people["history"] = history.fillna(_ordinary_history(rng, people))
    return people


def logistic(log_odds: NDArray | pd.Series) -> NDArray:
    return 1 / (1 + np.exp(-np.asarray(log_odds)))


def _risk_factors(rng: np.random.Generator, count: int) -> pd.DataFrame:
    def chance(probability: NDArray | float) -> NDArray[np.bool_]:
        return rng.random(count) < probability

    age = rng.uniform(41, 74, count)
    male = chance(0.48)
    sbp = np.clip(rng.normal(134 + 0.5 * (age - 57) + 4 * male, 16), 94, 196).round()
    hypertension = chance(logistic(-0.9 + 0.04 * (sbp - 136) + 0.03 * (age - 57)))
    # Vessels show a little of age and blood pressure, and mostly what no risk factor tells.
    vessels = 0.012 * (age - 57) + 0.01 * (sbp - 136) + rng.normal(0, 0.97, count)
    return pd.DataFrame(
        {
            "drawn_age": age,
            "sex": np.where(male, "M", "F"),
            "sbp_mmhg": sbp,
            "cholesterol_mmol_l": np.clip(rng.normal(5.5, 0.9, count), 3.4, 8.2).round(2),
            "hdl_mmol_l": np.clip(rng.normal(1.58 - 0.28 * male, 0.3), 0.6, 2.5).round(2),
            "diabetes": chance(logistic(-2.2 + 0.04 * (age - 57))),
            "hypertension": hypertension,
            "bp_treated": hypertension & chance(0.7),
            "smoker": chance(0.14),
            "ethnicity": rng.choice(["white", "black", "asian"], count, p=[0.8, 0.1, 0.1]),
            "country": rng.choice(list(CENSOR_DATES), count, p=[0.8, 0.12, 0.08]),
            "vessels": vessels,
            "severity": logistic(1.5 * vessels),
        }
    )


def add_further_variables(rng: np.random.Generator, people: pd.DataFrame) -> None:
    """Add what goes with the risk factors but causes nothing, and the age that the retina shows."""
    count, older = len(people), people["drawn_age"] - 57
    diabetes, male = people["diabetes"], people["sex"] == "M"
    bmi = rng.normal(26.5 + 3 * diabetes + 1.5 * people["hypertension"], 4)
    people["bmi"] = np.clip(bmi, 17, 50).round(1)
    people["hba1c_mmol_mol"] = np.clip(
        rng.normal(35 + 19 * diabetes, 4 + 7 * diabetes), 24, 110
    ).round(1)
    creatinine = rng.lognormal(np.log(64 + 17 * male) + 0.003 * older, 0.16)
    people["creatinine_umol_l"] = np.clip(creatinine, 38, 190).round(1)
    people["statin"] = rng.random(count) < logistic(-1.9 + 0.07 * older + 1.8 * diabetes)
    people["retinal_age_gap"] = 2 * people["vessels"] + rng.normal(0, 2, count)


def _log_odds(people: pd.DataFrame) -> pd.Series:
    """Of having CVD at the visit. Cases are commoner than in life, so that small studies work."""
    return (
        -2.2
        + _VESSEL_LOG_ODDS * people["vessels"]
        + 0.06 * (people["drawn_age"] - 57)
        + 0.55 * (people["sex"] == "M")
        + 0.012 * (people["sbp_mmhg"] - 136)
        + 0.2 * (people["cholesterol_mmol_l"] - 5.5)
        - 0.8 * (people["hdl_mmol_l"] - 1.45)
        + 0.8 * people["diabetes"]
        + 0.6 * people["hypertension"]
        + 0.4 * people["smoker"]
    )


def _add_birth_and_visit(
    rng: np.random.Generator, people: pd.DataFrame, history: pd.Series, keeping: RecordKeeping
) -> None:
    visit = np.datetime64("2008-01-01") + days(rng.integers(0, 5 * 365, len(people)))
    birth = visit - days(people["drawn_age"] * DAYS_A_YEAR)
    # Births fall on the day that the study assumes when an export gives only a month or a year.
    month = birth.astype("datetime64[M]")
    if not keeping.birth_month:
        month = birth.astype("datetime64[Y]") + np.timedelta64(6, "M")
    people["birth"] = month + days(14)
    people["visit"] = visit
    people["censor_date"] = people["country"].map(CENSOR_DATES).to_numpy("datetime64[D]")
    people["epoch"] = np.zeros(len(people), "datetime64[D]")
    people["never"] = np.full(len(people), "NaT", "datetime64[D]")
    for name, group in people.groupby(history):
        people.loc[group.index, "visit"] = dates_of(group, HISTORIES[str(name)].visit)


def _add_later_dates(rng: np.random.Generator, people: pd.DataFrame) -> None:
    count, visit = len(people), people["visit"]

    def first_time(yearly_hazard: pd.Series | float) -> pd.Series:
        years = np.minimum(rng.exponential(size=count) / yearly_hazard, 100)
        return visit + days(np.ceil(years * DAYS_A_YEAR))

    people["cutoff"] = six_months_before(visit)
    people["revisit"] = visit + days(rng.integers(730, 1096, count))
    people["onset"] = people["cutoff"] - days(rng.integers(1, 15 * 365, count))
    people["event"] = first_time(0.06 * np.exp(0.5 * people["log_odds"]))
    people["death"] = first_time(0.005 * np.exp(0.08 * (people["drawn_age"] - 57)))
    people["loss"] = first_time(0.002)


def _ordinary_history(rng: np.random.Generator, people: pd.DataFrame) -> pd.Series:
    is_case, is_fatal, returns = rng.random((3, len(people)))
    first = people[["event", "death", "loss", "censor_date"]].to_numpy().argmin(axis=1)
    names = np.array(["event", "other_death", "lost", "healthy"], object)[first]
    names[(names == "event") & (is_fatal < 0.12)] = "fatal_event"
    names[is_case < true_risk(people)] = "case"
    names[np.isin(names, ["case", "healthy"]) & (returns < 0.06)] += "_seen_twice"
    return pd.Series(names)


def true_risk(people: pd.DataFrame) -> NDArray:
    """The probability with which each person was made a case."""
    return logistic(people["log_odds"])
