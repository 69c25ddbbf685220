"""The study rules in plain pandas: the yardstick for the Spark pipeline's results and speed.

It shares no rule with the pipeline. It trusts its input, so it does less work than the pipeline.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from benchmarks.cohort_pandas_readers import MEASURES, Records


def _span(letter: str, first: int, last: int) -> tuple[str, ...]:
    return tuple(f"{letter}{number}" for number in range(first, last + 1))


PREFIXES = {
    "cvd": {
        10: _span("I", 20, 25) + _span("I", 63, 69),
        9: _span("", 410, 412) + _span("", 433, 438),
    },
    "harmonised": {
        10: _span("I", 20, 25) + _span("I", 63, 69),
        9: _span("", 410, 414) + _span("", 433, 434) + _span("", 436, 438),
    },
    "hard": {10: ("I21", "I22", "I63", "I64"), 9: ("410", "434", "436")},
    "old_event": {10: ("I252", "I69"), 9: ("412", "438")},
    "retinal": {10: ("H33", "H353", "H431"), 9: ("361", "3625", "37923")},
    "diabetes": {10: _span("E", 10, 14), 9: ("250",)},
    "hypertension": {10: _span("I", 10, 15), 9: _span("", 401, 405)},
}


@dataclass(frozen=True)
class Rules:
    cvd: str = "cvd"
    latent_months: int = 6
    primary_only: bool = False
    hard_endpoint: bool = False
    paper: bool = False


def build_cohort(records: Records, rules: Rules) -> pd.DataFrame:
    """One row a photograph, with the columns of the cohort table but `image_uri` and `split`."""
    rows = records.photographs.merge(records.people, on="person_id", how="left", indicator=True)
    day, person = rows["photo_date"], rows["person_id"]
    on_record = (rows["_merge"] == "both") & day.notna()
    rows["age"] = (day - rows["birth"]).dt.days / 365.25
    rows["end"] = rows[["end_date", "death_date"]].min(axis=1)

    cvd = _matching(records.diagnoses, rules.cvd, rules.primary_only)
    fatal = _matching(records.causes, rules.cvd, rules.primary_only)
    diagnosed = _first(cvd, person)
    either = pd.concat([cvd, fatal])
    rows["first_cvd_date"] = _first(either, person).where(lambda first: first <= rows["end"])

    is_case = diagnosed <= day - pd.DateOffset(months=rules.latent_months)
    reasons = {
        "no_record": ~on_record,
        "outside_records": (day < rows["start_date"]) | (day > rows["end"]),
        "under_18": rows["age"] < 18,
        "retinal_disease": _first(_matching(records.diagnoses, "retinal"), person) <= day,
        "latent_window": ~is_case & (diagnosed <= day),
        "undated_diagnosis": ~is_case & person.isin(cvd.loc[cvd["date"].isna(), "person_id"]),
        "reported_cvd": ~is_case & (rows["reported_cvd"] <= day) & (not rules.paper),
    }
    rows["exclusion"] = np.select(list(reasons.values()), list(reasons), default=None)
    rows["label"] = is_case.astype("Int8").where(rows["exclusion"].isna())

    _add_follow_up(rows, cvd, fatal, rules)
    for measure in MEASURES:
        rows[measure] = _reading(rows, records.measurements, measure, nearest=rules.paper)
    for condition in ("diabetes", "hypertension"):
        if condition not in rows:
            recorded = _first(_matching(records.diagnoses, condition), person) <= day
            rows[condition] = recorded.astype("Int8").where(on_record)
    return rows


def _matching(coded: pd.DataFrame, name: str, primary_only: bool = False) -> pd.DataFrame:
    """Prefixes are tested once for each distinct code, not once a row."""
    code, found = coded["code"].astype("category"), np.zeros(len(coded), bool)
    distinct = code.cat.categories.astype(str)
    for version, prefixes in PREFIXES[name].items():
        matches = distinct[distinct.str.replace(".", "").str.startswith(prefixes)]
        found |= code.isin(matches) & (coded["version"] == version)
    return coded[found & coded["primary"]] if primary_only else coded[found]


def _first(coded: pd.DataFrame, person: pd.Series) -> pd.Series:
    return coded.groupby("person_id")["date"].min().reindex(person).set_axis(person.index)


def _add_follow_up(
    rows: pd.DataFrame, cvd: pd.DataFrame, fatal: pd.DataFrame, rules: Rules
) -> None:
    person, never = rows["person_id"], pd.Series(pd.NaT, rows.index, "datetime64[ns]")
    first = _first(pd.concat([cvd, fatal]), person)
    if not rules.paper:
        cvd, fatal = (it.drop(_matching(it, "old_event").index) for it in (cvd, fatal))
    is_old_news = first.notna() & (first != _first(pd.concat([cvd, fatal]), person))
    endpoints = pd.concat([_matching(cvd, "hard") if rules.hard_endpoint else cvd, fatal])
    # In order of precedence on one day.
    endings = [
        (1, _first(endpoints, person)),
        (0, never.mask(is_old_news, first)),
        (2, rows["death_date"]),
        (0, rows["end_date"]),
    ]
    stop = pd.concat([date for _, date in endings], axis=1).min(axis=1)
    event = np.select([date == stop for _, date in endings], [code for code, _ in endings])
    followed = rows["label"].eq(0).fillna(False) & rows["end_date"].notna()
    rows["event"] = pd.Series(event, rows.index, "Int8").where(followed)
    rows["time_years"] = ((stop - rows["photo_date"]).dt.days / 365.25).where(followed)


def _reading(rows: pd.DataFrame, readings: pd.DataFrame, measure: str, nearest: bool) -> pd.Series:
    daily = readings[readings["name"] == measure].groupby(["person_id", "date"])["value"].mean()
    pairs = rows[["person_id", "photo_date"]].reset_index().merge(daily.reset_index())
    day, half_a_year = pairs["photo_date"], pd.DateOffset(months=6)
    pairs = pairs[pairs["date"].between(day - half_a_year, day + half_a_year if nearest else day)]
    pairs = pairs.assign(gap=(pairs["date"] - pairs["photo_date"]).abs())
    best = pairs.sort_values(["gap", "date"]).drop_duplicates("index")
    return best.set_index("index")["value"].reindex(rows.index)
