"""The rules hold for each outcome on its own, in every format.

A history is written once, with NEW, OLD and PROCEDURE in place of codes. One person lives it for
each outcome. They were born in January 1950, photographed on 2015-08-31, and have records until
2020-12-31. All the people of a format go through Spark together.
"""

import random
from collections import defaultdict
from functools import cache

import pandas as pd
import pytest

from cvd_core.tables import OutcomeColumns
from tests.cohort.exports import build, by_person, facts_of, make_study
from tests.cohort.test_rules import CASE, CONTROL, excluded, followed

PHOTOGRAPHED, END = "2015-08-31", "2020-12-31"
# The aneurysm's procedure is spelt like the kidney's diagnosis, and the reverse.
CODES = {
    "cvd": {"NEW": "I219", "OLD": "I252", "PROCEDURE": "K751", "ICD9": "4109"},
    "aneurysm": {"NEW": "Q282", "OLD": "Z867", "PROCEDURE": "N181", "ICD9": "4414"},
    "kidney": {"NEW": "N181", "OLD": "Z940", "PROCEDURE": "Q282", "ICD9": "5859"},
}
DEFINITIONS = """
    [definitions]
    cvd = { icd10 = "I20-I25", icd9 = "410", opcs4 = "K75" }
    aneurysm = { icd10 = "Q28", icd9 = "441", opcs4 = "N18", old_event.icd10 = "Z86.7" }
    kidney = { icd10 = "N18", icd9 = "585", opcs4 = "Q28", old_event.icd10 = "Z94.0" }
    fatal = { includes = ["cvd", "aneurysm", "kidney"], death_only = true }
"""
OUTCOMES = [*CODES, "death", "fatal"]
OF_THE_OUTCOME = [
    ("", CONTROL),
    ("NEW 2015-02-28", CASE),
    ("ICD9 2010-01-01", CASE),
    ("OLD 2010-01-01", CASE),
    ("PROCEDURE 2015-02-28", CASE),
    ("NEW 2015-03-01", excluded("latent_window")),
    ("PROCEDURE 2015-08-31", excluded("latent_window")),
    ("NEW none", excluded("undated_diagnosis")),
    ("NEW 1940-01-01", excluded("undated_diagnosis")),
    ("NEW none, ICD9 2010-01-01", CASE),
    ("NEW 2015-09-01", followed("2015-09-01", 1)),
    ("PROCEDURE 2020-12-31", followed("2020-12-31", 1)),
    ("NEW 2021-01-01", CONTROL),
    ("OLD 2017-01-01, NEW 2018-01-01", followed("2017-01-01", 0)),
    ("OLD 2017-01-01, NEW 2017-01-01", followed("2017-01-01", 1)),
]
DIED = followed("2018-01-01", 2)
# With what they mean for the other outcomes, for death, and for death from any of the three.
WITH_DEATH = [
    ("died 2018-01-01 NEW", followed("2018-01-01", 1), DIED, 1, 1),
    ("died 2018-01-01 C349", DIED, DIED, 1, 2),
    ("died 2018-01-01 C349, NEW 2018-01-02", DIED, DIED, 1, 2),
    ("died 2018-01-01 C349, NEW 2016-01-01", followed("2016-01-01", 1), DIED, 1, 2),
    ("died 2018-01-01 ???", followed("2018-01-01", 0), followed("2018-01-01", 0), 1, 0),
    ("died 2021-01-01 NEW", CONTROL, CONTROL, 0, 0),
]
OF_ALL_OUTCOMES = [
    ("unknown", excluded("no_record")),
    ("died 2015-08-30 C349", excluded("outside_records")),
    ("lost 2015-08-30", excluded("outside_records")),
    ("lost 2016-01-01, NEW 2016-01-02", followed("2016-01-01", 0)),
    ("born 1997-09, H330 2010-01-01", excluded("under_18")),
    ("H353 2015-08-31, NEW 2010-01-01", excluded("retinal_disease")),
    ("H353 2015-09-01", CONTROL),
    ("??? 2015-08-31", excluded("unreadable_diagnosis")),
    ("??? 2016-01-01", followed("2016-01-01", 0)),
]
READINGS = [
    ("sbp 2015-02-28 150", 150),
    ("sbp 2015-02-27 150, sbp 2015-09-01 160", None),
    ("sbp 2015-08-01 150, sbp 2015-08-31 120, sbp 2015-08-31 131", 125.5),
]
HISTORIES = [each[0] for each in (*OF_THE_OUTCOME, *WITH_DEATH, *OF_ALL_OUTCOMES, *READINGS)]
PEOPLE = [(history, outcome) for history in HISTORIES for outcome in CODES]


def lived(history, outcome):
    person = {"born": "1950-01", "codes": [], "sbp": []}
    for what, *details in map(str.split, filter(None, history.split(", "))):
        details = [CODES[outcome].get(each, each.replace("none", "")) for each in details]
        if what == "sbp":
            person["sbp"].append(details)
        elif what.islower():
            person[what] = details[0] if len(details) == 1 else details
        else:
            vocabulary = {"PROCEDURE": "opcs4", "ICD9": "icd9"}.get(what, "icd10")
            person["codes"].append((vocabulary, CODES[outcome].get(what, what), details[0]))
    return person


def in_tables(rows, key, person):
    rows["photographs"].append(
        key | {"image": f"{key['person_id']}.png", "photo_date": PHOTOGRAPHED}
    )
    if "unknown" not in person:
        death = dict(zip(("death_date", "death_cause"), person.get("died", ()), strict=False))
        life = {"birth_date": f"{person['born']}-15", "end_date": person.get("lost")}
        rows["people"].append(key | {"sex": "F"} | life | death)
    for vocabulary, code, day in person["codes"]:
        table = "procedures" if vocabulary == "opcs4" else "diagnoses"
        rows[table].append(key | {"code": code, "date": day, "icd_version": vocabulary[3:]})
    for day, value in person["sbp"]:
        rows["measurements"].append(key | {"date": day, "name": "sbp", "value": value})


def in_biobank(rows, key, person):
    year, month = person["born"].split("-")
    row = {"eid": key["person_id"], "31-0.0": 0, "34-0.0": year, "52-0.0": month}
    row |= {"53-0.0": PHOTOGRAPHED, "191-0.0": person.get("lost"), "41280-0.5": ""}
    row |= dict(zip(("40000-0.0", "40001-0.0"), person.get("died", ()), strict=False))
    for slot, (vocabulary, code, day) in enumerate(person["codes"]):
        field = {"icd10": 41270, "icd9": 41271, "opcs4": 41272}[vocabulary]
        row |= {f"{field}-0.{slot}": code, f"{field + 10}-0.{slot}": day}
    for instance, (day, value) in enumerate(person["sbp"], 1):
        row |= {f"53-{instance}.0": day, f"4080-{instance}.0": value}
    rows["ukb"] += [] if "unknown" in person else [row | {"41281-0.5": "", "41282-0.5": ""}]


def in_omop(rows, key, person):
    rows["photographs"].append(
        key | {"image": f"{key['person_id']}.png", "photo_date": PHOTOGRAPHED}
    )
    year, month = person["born"].split("-")
    if "unknown" not in person:
        birth = {"year_of_birth": year, "month_of_birth": month}
        rows["person"].append(key | {"gender_concept_id": 8532} | birth)
    period = {"start": "1930-01-01", "end": person.get("lost", END)}
    rows["observation_period"].append(
        key | {f"observation_period_{k}_date": v for k, v in period.items()}
    )

    def coded(prefix, vocabulary, code):
        concept = len(rows["concept"]) + 1
        names = {"icd9": "ICD9CM", "icd10": "ICD10", "opcs4": "OPCS4"}
        rows["concept"].append(
            {"concept_id": concept, "vocabulary_id": names[vocabulary], "concept_code": code}
        )
        return key | {f"{prefix}_concept_id": 0, f"{prefix}_source_concept_id": concept}

    for vocabulary, code, day in person["codes"]:
        prefix, date = (
            ("procedure", "date") if vocabulary == "opcs4" else ("condition", "start_date")
        )
        rows[f"{prefix}_occurrence"].append(
            coded(prefix, vocabulary, code) | {f"{prefix}_{date}": day}
        )
    if "died" in person:
        rows["death"].append(
            coded("cause", "icd10", person["died"][1]) | {"death_date": person["died"][0]}
        )
    for day, value in person["sbp"]:
        reading = {"measurement_concept_id": 3004249, "measurement_date": day}
        rows["measurement"].append(key | reading | {"value_as_number": value})


WRITERS = {"tables": in_tables, "ukb": in_biobank, "omop": in_omop}


def study_of(folder, format, people, outcomes=OUTCOMES):
    rows = defaultdict(list)
    for number, person in enumerate(people, 1):
        WRITERS[format](rows, {"person_id": number}, person)
    files = {f"{name}.csv": pd.DataFrame(each).to_csv(index=False) for name, each in rows.items()}
    if format == "ukb":
        files |= {f"fundus/{number + 1}_21015_0_0.png": b"" for number in range(len(people))}
    used = [line for line in DEFINITIONS.splitlines() if "fatal" in outcomes or "fatal" not in line]
    used = [
        line
        for line in used
        if not line.split()[:1] or line.split()[0] not in CODES.keys() - {*outcomes}
    ]
    top = "\n".join([f"outcomes = {outcomes}", *used])
    return make_study(folder, files, format, keys=f"censor_date = {END}", top=top)


@pytest.fixture(scope="module")
def cohort(spark, tmp_path_factory):
    @cache
    def of(format):
        people = [lived(*each) for each in PEOPLE]
        study = study_of(tmp_path_factory.mktemp(format), format, people)
        rows = by_person(build(study))
        return {each: rows[str(number)] for number, each in enumerate(PEOPLE, 1)}, facts_of(study)

    return of


def columns(row, outcome):
    return {part: row[getattr(OutcomeColumns(outcome), part)] for part in CONTROL}


def assert_rule(rows, history, own, others):
    for lived_for in CODES:
        for outcome in CODES:
            expected = own if outcome == lived_for else others
            found = columns(rows[history, lived_for], outcome)
            assert found == pytest.approx(expected), (lived_for, outcome)


@pytest.mark.parametrize("format", WRITERS)
class TestEveryFormat:
    @pytest.mark.parametrize(("history", "expected"), OF_THE_OUTCOME)
    def test_a_record_decides_its_own_outcome_alone(self, cohort, format, history, expected):
        rows, _ = cohort(format)
        assert_rule(rows, history, expected, CONTROL)
        assert columns(rows[history, "kidney"], "fatal") == pytest.approx(CONTROL)

    @pytest.mark.parametrize(("history", "own", "others", "death", "fatal"), WITH_DEATH)
    def test_death_is_the_event_or_competes(
        self, cohort, format, history, own, others, death, fatal
    ):
        rows, _ = cohort(format)
        assert_rule(rows, history, own, others)
        row = rows[history, "kidney"]
        assert (row["death_event"], row["fatal_event"]) == (death, fatal)
        assert row["death_time_years"] == pytest.approx(others["time_years"])

    @pytest.mark.parametrize(("history", "expected"), OF_ALL_OUTCOMES)
    def test_some_records_decide_every_outcome(self, cohort, format, history, expected):
        assert_rule(cohort(format)[0], history, expected, expected)

    @pytest.mark.parametrize(("history", "expected"), READINGS)
    def test_a_measurement_is_the_latest_in_six_months(self, cohort, format, history, expected):
        assert cohort(format)[0][history, "cvd"]["sbp_mmhg"] == expected

    def test_the_facts_tell_what_each_outcome_drew_on(self, cohort, format):
        rows, facts = cohort(format)
        kidney, death = facts.outcomes["kidney"], facts.outcomes["death"]
        assert kidney.sources == ["diagnoses", "procedures", "causes_of_death"]
        assert (death.sources, death.has_labels, kidney.has_labels) == (["deaths"], False, True)
        assert "latent_window" not in [each.step for each in death.attrition]
        for name, outcome in facts.outcomes.items():
            left = [row for row in rows.values() if row[f"{name}_exclusion"] is None]
            assert outcome.attrition[-1].photographs == len(left)
        assert all(columns(row, "cvd").items() <= row.items() for row in rows.values())


def test_adding_outcomes_changes_no_other_outcomes_columns(spark, tmp_path):
    draw = random.Random(0)

    def entry():
        day = f"{draw.randint(2014, 2017)}-{draw.randint(1, 12):02}-{draw.randint(1, 28):02}"
        code = draw.choice(
            [
                *(code for each in CODES.values() for code in [each["NEW"], each["OLD"]] * 5),
                "???",
                "H330",
            ]
        )
        forms = [
            f"{code} {day}",
            f"PROCEDURE {day}",
            f"{code} none",
            f"died {day} {code}",
            f"lost {day}",
        ]
        return draw.choices(forms, [20, 4, 1, 2, 1])[0]

    histories = [", ".join(entry() for _ in range(draw.randint(0, 5))) for _ in range(1000)]
    people = [lived(history, draw.choice(list(CODES))) for history in histories]
    together = build(study_of(tmp_path / "all", "tables", people))
    assert together["kidney_exclusion"].nunique() == 5
    for outcomes in (["kidney"], ["death", "aneurysm"]):
        fewer = build(study_of(tmp_path / outcomes[0], "tables", people, outcomes))
        own = [field.name for name in outcomes for field in OutcomeColumns(name).fields]
        pd.testing.assert_frame_equal(fewer[own], together[own])
