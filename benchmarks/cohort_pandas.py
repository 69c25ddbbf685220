"""The study rules in plain pandas: the yardstick for the Spark pipeline's results and speed.

It shares no rule with the pipeline. It trusts its input, so it does less work than the pipeline.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from benchmarks.cohort_pandas_readers import MEASURES, Records

Prefixes = dict[int, tuple[str, ...]]
"""By ICD version."""
Further = dict[str, Prefixes]
"""Outcomes besides CVD, which have no codes for an older event and are not self-reported."""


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


def build_cohort(records: Records, rules: Rules, further: Further | None = None) -> pd.DataFrame:
    """One row a photograph, with the columns of the cohort table but `image_uri` and `split`."""
    rows = records.photographs.merge(records.people, on="person_id", how="left", indicator=True)
    day, person = rows["photo_date"], rows["person_id"]
    on_record = (rows["_merge"] == "both") & day.notna()
    rows["age"] = (day - rows["birth"]).dt.days / 365.25
    rows["end"] = rows[["end_date", "death_date"]].min(axis=1)
    rows["latest_for_a_case"] = day - pd.DateOffset(months=rules.latent_months)
    retinal = _first(_matching(records.diagnoses, PREFIXES["retinal"]), person)
    ineligible = {
        "no_record": ~on_record,
        "outside_records": (day < rows["start_date"]) | (day > rows["end"]),
        "under_18": rows["age"] < 18,
        "retinal_disease": retinal <= day,
    }
    reported = {"reported_cvd": (rows["reported_cvd"] <= day) & (not rules.paper)}
    columns = _outcome(rows, records, PREFIXES[rules.cvd], rules, ineligible, reported)
    columns["first_cvd_date"] = columns.pop("first_date")
    for name, prefixes in (further or {}).items():
        plain = replace(rules, paper=True, hard_endpoint=False)
        found = _outcome(rows, records, prefixes, plain, ineligible, {})
        columns[f"first_{name}_date"] = found.pop("first_date")
        columns |= {f"{name}_{part}": values for part, values in found.items()}

    for measure in MEASURES:
        columns[measure] = _reading(rows, records.measurements, measure, nearest=rules.paper)
    for condition in ("diabetes", "hypertension"):
        if condition not in rows:
            recorded = _first(_matching(records.diagnoses, PREFIXES[condition]), person) <= day
            columns[condition] = recorded.astype("Int8").where(on_record)
    return pd.concat([rows, pd.DataFrame(columns)], axis=1)


def _outcome(
    rows: pd.DataFrame,
    records: Records,
    prefixes: Prefixes,
    rules: Rules,
    ineligible: dict[str, pd.Series],
    no_control: dict[str, pd.Series],
) -> dict[str, pd.Series]:
    day, person = rows["photo_date"], rows["person_id"]
    coded = _matching(records.diagnoses, prefixes, rules.primary_only)
    fatal = _matching(records.causes, prefixes, rules.primary_only)
    diagnosed, first = _first(coded, person), _first_of_either(coded, fatal, person)
    is_case = diagnosed <= rows["latest_for_a_case"]
    no_control = {
        "latent_window": diagnosed <= day,
        "undated_diagnosis": person.isin(coded.loc[coded["date"].isna(), "person_id"]),
    } | no_control
    reasons = ineligible | {reason: ~is_case & holds for reason, holds in no_control.items()}
    place = np.select(list(reasons.values()), range(len(reasons)), -1)
    label = is_case.astype("Int8").where(place < 0)
    followed = label.eq(0).fillna(False) & rows["end_date"].notna()
    stop, event = _follow_up(rows, coded, fatal, first, rules)
    return {
        "label": label,
        "time_years": ((stop - day).dt.days / 365.25).where(followed),
        "event": pd.Series(event, rows.index, "Int8").where(followed),
        "exclusion": pd.Series(np.array([*reasons, None], object)[place], rows.index),
        "first_date": first.where(first <= rows["end"]),
    }


def _matching(coded: pd.DataFrame, codes: Prefixes, primary_only: bool = False) -> pd.DataFrame:
    """Prefixes are tested once for each distinct code, not once a row."""
    code, found = coded["code"].astype("category"), np.zeros(len(coded), bool)
    distinct = code.cat.categories.astype(str).str.replace(".", "")
    for version, prefixes in codes.items():
        matches = np.append(distinct.str.startswith(prefixes), False)
        found |= matches[code.cat.codes] & (coded["version"] == version)
    return coded[found & coded["primary"]] if primary_only else coded[found]


def _first(coded: pd.DataFrame, person: pd.Series) -> pd.Series:
    return coded.groupby("person_id")["date"].min().reindex(person).set_axis(person.index)


def _first_of_either(coded: pd.DataFrame, fatal: pd.DataFrame, person: pd.Series) -> pd.Series:
    columns = ["person_id", "date"]
    return _first(pd.concat([coded[columns], fatal[columns]]), person)


def _follow_up(
    rows: pd.DataFrame, coded: pd.DataFrame, fatal: pd.DataFrame, first: pd.Series, rules: Rules
) -> tuple[pd.Series, np.ndarray]:
    """The day on which each row's follow-up ends, and the code of what ends it."""
    person, first_new = rows["person_id"], first
    if not rules.paper:
        coded, fatal = (
            it.drop(_matching(it, PREFIXES["old_event"]).index) for it in (coded, fatal)
        )
        first_new = _first_of_either(coded, fatal, person)
    event = first_new
    if rules.hard_endpoint:
        event = _first_of_either(_matching(coded, PREFIXES["hard"]), fatal, person)
    # In order of precedence on one day.
    endings = [
        (1, event),
        (0, first.where(first != first_new)),
        (2, rows["death_date"]),
        (0, rows["end_date"]),
    ]
    stop = pd.Series(np.fmin.reduce([date.to_numpy() for _, date in endings]), rows.index)
    return stop, np.select([date == stop for _, date in endings], [code for code, _ in endings])


def _reading(rows: pd.DataFrame, readings: pd.DataFrame, measure: str, nearest: bool) -> pd.Series:
    daily = readings[readings["name"] == measure].groupby(["person_id", "date"])["value"].mean()
    pairs = rows[["person_id", "photo_date"]].reset_index().merge(daily.reset_index())
    day, half_a_year = pairs["photo_date"], pd.DateOffset(months=6)
    pairs = pairs[pairs["date"].between(day - half_a_year, day + half_a_year if nearest else day)]
    pairs = pairs.assign(gap=(pairs["date"] - pairs["photo_date"]).abs())
    best = pairs.sort_values(["gap", "date"]).drop_duplicates("index")
    return best.set_index("index")["value"].reindex(rows.index)
