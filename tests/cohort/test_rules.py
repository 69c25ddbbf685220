"""Each study rule on its boundary days. Unless a row says otherwise, a person was born on
1950-01-01, photographed on 2015-08-31 (six months earlier is 2015-02-28), and has records until
2020-12-31. All the people go through Spark together, once for each set of definitions."""

from datetime import date
from functools import cache

import pandas as pd
import pytest

from tests.cohort.exports import build, make_study

STUDIES = {
    "default": "",
    "paper": 'preset = "paper"',
    "other": 'definitions = { endpoint = "hard", latent_months = 3, position = "primary" }',
}
CASE = {"label": 1, "exclusion": None, "time_years": None, "event": None}


def excluded(reason):
    return {"exclusion": reason, "label": None, "time_years": None, "event": None}


def followed(until, event):
    years = (date.fromisoformat(until) - date(2015, 8, 31)).days / 365.25
    return {"label": 0, "exclusion": None, "time_years": years, "event": event}


CONTROL = followed("2020-12-31", 0)
UNFOLLOWED = {"label": 0, "time_years": None, "event": None}

# A history is "code date [position]", "measure=value date" or "column:value", joined by commas.
RULES = {
    "default": [
        ("", CONTROL | {"age": 23983 / 365.25, "diabetes": 0, "hypertension": 0}),
        ("I21.9 2015-02-28", CASE | {"first_cvd_date": date(2015, 2, 28)}),
        ("I21.9 2015-03-01", excluded("latent_window")),
        ("I21.9 2015-08-31", excluded("latent_window")),
        ("I21.9 2015-09-01", followed("2015-09-01", 1)),
        ("I21.9 2015-05-31", {"label_latent_0": 1, "label_latent_3": 1, "label_latent_6": None}),
        ("I21.9 2015-06-01", {"label_latent_0": 1, "label_latent_3": None}),
        ("I20 2010-01-01, I20 2010-01-01, I21 2015-08-01", CASE),
        ("I25.2 2010-01-01 2", CASE),
        ("4139 2010-01-01", CASE),
        ("4359 2010-01-01, I26 2010-01-01, I61 2010-01-01, 0410 2010-01-01", CONTROL),
        # Exclusions, and their order.
        ("known:no, I21 2010-01-01", excluded("no_record") | {"diabetes": None}),
        ("photo_date:", excluded("no_record")),
        ("start_date:2015-08-31", CONTROL),
        ("start_date:2015-09-01", excluded("outside_records")),
        ("end_date:2015-08-31", followed("2015-08-31", 0)),
        ("end_date:2015-08-30, birth_date:2010-01-01", excluded("outside_records")),
        ("death_date:2015-08-30", excluded("outside_records")),
        ("birth_date:1997-08-30", {"exclusion": None}),
        ("birth_date:1997-08-31, H33 2010-01-01", excluded("under_18")),
        ("H35.3 2015-08-31, I21 2010-01-01", excluded("retinal_disease")),
        ("H35.3 2015-09-01, H35.0 2010-01-01, 37924 2010-01-01", CONTROL),
        ("37923 2010-01-01", excluded("retinal_disease")),
        ("I21 none", excluded("undated_diagnosis")),
        ("I21 none, I20 2016-01-01", excluded("undated_diagnosis")),
        ("I21 none, I20 2015-08-01", excluded("latent_window")),
        ("I21 none, I20 2010-01-01", CASE),
        # A bad cell never makes a control of someone who may be a case.
        ("I21 2010-02-30", excluded("undated_diagnosis")),
        ("I21 9999-12-31", excluded("undated_diagnosis")),
        ("I21 2110-01-01", excluded("undated_diagnosis")),
        ("I21 1940-01-01", excluded("undated_diagnosis")),
        ("#REF! 2015-08-31", excluded("unreadable_diagnosis")),
        ("#N/A 2010-01-01", excluded("unreadable_diagnosis")),
        ("#REF! 2016-01-01", followed("2016-01-01", 0)),
        ("#REF! 2010-01-01, I21 2011-01-01", CASE),
        ("birth_date:1800-01-01", CONTROL | {"age": None}),
        # Measurements.
        ("sbp=150 2015-02-28", {"sbp_mmhg": 150}),
        ("sbp=150 2015-02-27, sbp=160 2015-09-01", {"sbp_mmhg": None, "label": 0}),
        ("sbp=150 2015-08-01, sbp=120 2015-08-31, sbp=131 2015-08-31", {"sbp_mmhg": 125.5}),
        ("sbp=150 2015-08-01, hdl=1.2 2015-08-20", {"sbp_mmhg": 150, "hdl_mmol_l": 1.2}),
        ("sbp=150 2015-08-01, sbp=1500 2015-08-20", {"sbp_mmhg": 150}),
        ("smoker=current 2015-07-01, smoker=former 2015-08-01", {"smoker": 0}),
        ("E11 2015-08-31, 4019 2001-01-01", {"diabetes": 1, "hypertension": 1}),
        ("E11 2015-09-01, I10 2015-09-01", {"diabetes": 0, "hypertension": 0}),
        ("E11 none", {"diabetes": None}),
        # Follow-up.
        ("I63 2020-12-31", followed("2020-12-31", 1)),
        ("I63 2021-01-01", CONTROL | {"first_cvd_date": None}),
        ("death_date:2018-01-01, death_cause:C34", followed("2018-01-01", 2)),
        ("death_date:2018-01-01, death_cause:C34|I21", followed("2018-01-01", 1)),
        ("death_date:2018-01-01, death_cause:???", followed("2018-01-01", 0)),
        ("death_date:2018-01-01, I21 2018-01-01", followed("2018-01-01", 1)),
        ("death_date:2018-01-01, I21 2018-01-02", followed("2018-01-01", 2)),
        ("death_date:2021-01-01, death_cause:I21", CONTROL),
        ("death_date:9999-12-31", CONTROL),
        ("I25.2 2017-01-01, I21 2018-01-01", followed("2017-01-01", 0)),
        ("I25.2 2017-01-01, I21 2017-01-01", followed("2017-01-01", 1)),
        ("4389 2017-01-01", followed("2017-01-01", 0)),
        ("end_date:, I21 2017-01-01", UNFOLLOWED),
        ("end_date:9999-12-31", UNFOLLOWED),
        ("death_date:soon", UNFOLLOWED),
    ],
    "paper": [
        ("4359 2010-01-01", CASE),
        ("4139 2010-01-01", CONTROL),
        ("sbp=150 2015-08-01, sbp=160 2015-09-10", {"sbp_mmhg": 160}),
        ("sbp=150 2015-08-30, sbp=160 2015-09-01", {"sbp_mmhg": 150}),
        ("sbp=160 2016-02-29", {"sbp_mmhg": 160}),
        ("sbp=160 2016-03-01", {"sbp_mmhg": None}),
        ("E11 2015-09-01", {"diabetes": 0}),
        ("I25.2 2017-01-01", followed("2017-01-01", 1)),
    ],
    "other": [
        ("I21 2015-05-31", CASE),
        ("I21 2015-06-01", excluded("latent_window")),
        ("I20 2016-01-01", CONTROL),
        ("I20 2016-01-01, I64 2017-01-01", followed("2017-01-01", 1)),
        ("death_date:2018-01-01, death_cause:I25.1", followed("2018-01-01", 1)),
        ("I21 2010-01-01 1", CASE),
        ("I21 2010-01-01 2, E11 2010-01-01 2", CONTROL | {"diabetes": 1}),
        ("I21 2010-01-01 ?", excluded("unreadable_diagnosis")),
        ("death_date:2018-01-01, death_cause:C34|I21", followed("2018-01-01", 2)),
    ],
}
EXAMPLES = [(study, *rule) for study, rules in RULES.items() for rule in rules]


def export_of(histories):
    people, diagnoses, measurements, photographs = [], [], [], []
    for number, history in enumerate(histories):
        key = {"person_id": f"p{number}"}
        person = {"birth_date": "1950-01-01", "end_date": "2020-12-31", "photo_date": "2015-08-31"}
        for entry in filter(None, history.split(", ")):
            what, when, position = (*entry.split(), "1", "1")[:3]
            if ":" in what:
                person |= dict([what.split(":")])
            elif "=" in what:
                name, value = what.split("=")
                measurements.append(key | {"date": when, "name": name, "value": value})
            else:
                version = 9 if what[0].isdigit() else 10
                row = {"code": what, "icd_version": version, "position": position}
                diagnoses.append(key | row | {"date": when.replace("none", "")})
        photographs.append(key | {"image": f"{number}.png", "photo_date": person.pop("photo_date")})
        if person.pop("known", "yes") == "yes":
            people.append(key | {"sex": "F"} | person)
    rows = {"people": people, "diagnoses": diagnoses, "measurements": measurements}
    rows["photographs"] = photographs
    return {f"{name}.csv": pd.DataFrame(each).to_csv(index=False) for name, each in rows.items()}


@pytest.fixture(scope="module")
def outcomes(spark, tmp_path_factory):
    histories = list(dict.fromkeys(history for _, history, _ in EXAMPLES))

    @cache
    def under(study):
        folder = tmp_path_factory.mktemp(study)
        rows = build(make_study(folder, export_of(histories), top=STUDIES[study]))
        rows = rows.astype(object).where(rows.notna(), None).set_index("person_id")
        return {history: rows.loc[f"p{number}"] for number, history in enumerate(histories)}

    return under


@pytest.mark.parametrize(
    ("study", "history", "expected"), EXAMPLES, ids=[f"{s}: {h}" for s, h, _ in EXAMPLES]
)
def test_rule(outcomes, study, history, expected):
    row = outcomes(study)[history]
    assert {column: row[column] for column in expected} == pytest.approx(expected)
