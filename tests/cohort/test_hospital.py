"""The `tables` reader, and what it refuses."""

import io
from datetime import date
from textwrap import dedent

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cvd_core.errors import InputError
from spark_etl.cohort.check import check_cohort
from tests.cohort.exports import (
    HOSPITAL,
    Parsed,
    build,
    by_person,
    edited,
    facts_of,
    make_study,
    refusal,
)

MIMIC = """
    people = { file = "{0}patients.csv", person_id = "subject_id", sex = "gender", death_date = "dod" }
    diagnoses = { file = "{0}diagnoses_icd.csv", person_id = "subject_id", code = "icd_code", admission_id = "hadm_id" }
    admissions = { file = "{0}admissions.csv", person_id = "subject_id", admission_id = "hadm_id", date = "dischtime" }
    [cohorts.c.measurements]
    file = "{0}labevents.csv"
    person_id = "subject_id"
    date = "charttime"
    name = "itemid"
    value = "valuenum"
    unit = "valueuom"
    names = { cholesterol = 50907, hdl = 50904 }
    units = { hdl = "mg/dL" }
"""  # noqa: E501


def as_frame(text):
    return pd.read_csv(io.StringIO(dedent(text)), dtype=str)


def test_a_sound_export_has_no_problems(tmp_path):
    study = make_study(tmp_path, HOSPITAL)
    found = Parsed(study)
    assert check_cohort(study, "c") == []
    assert [found.dates(person) for person in found.people] == [["2010-04-03"], [], []]
    assert found.readings("101", "cholesterol_mmol_l") == [5.25]
    assert found.bad_cells == {}


def test_files_saved_by_a_spreadsheet_give_the_clean_result(tmp_path):
    def saved(text):
        cells = as_frame(text).rename(columns=lambda name: name.replace("_", " ").title())
        cells = cells.replace(r"^(\d{4})-(\d\d)-(\d\d)$", r"\3/\2/\1", regex=True)
        cells = cells.replace(r"^(\d)\.(\d+)$", r"\1,\2", regex=True)
        body = cells.to_csv(sep=";", index=False, lineterminator="\r\n")
        return f"Extract for the retina study;;\r\n;;\r\n{body};;;\r\n".encode("utf-8-sig")

    files = {name: saved(text) for name, text in HOSPITAL.items()}
    clean = Parsed(make_study(tmp_path / "clean", HOSPITAL))
    assert Parsed(make_study(tmp_path / "saved", files)).summary() == clean.summary()


@given(st.randoms(), st.integers(20, 200))
@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_row_order_and_parts_change_nothing(tmp_path, random, part_bytes):
    def shuffled(text):
        return as_frame(text).sample(frac=1, random_state=random.randrange(99)).to_csv(index=False)

    study = make_study(tmp_path / "shuffled", {name: shuffled(t) for name, t in HOSPITAL.items()})
    expected = Parsed(make_study(tmp_path / "clean", HOSPITAL)).summary()
    assert Parsed(study, part_bytes).summary() == expected


def test_one_late_row_about_anybody_settles_the_order_of_day_and_month(tmp_path):
    rows = ["101,I21,10,03/04/2010"] + ["102,J18,10,05/06/2011"] * 300 + ["999,J18,10,04/25/2012"]
    files = HOSPITAL | {"diagnoses.csv": "\n".join(["person_id,code,icd_version,date", *rows])}
    found = Parsed(make_study(tmp_path, files), part_bytes=500)
    assert found.dates("101") == ["2010-03-04"]


def test_parts_of_a_file_that_order_day_and_month_differently_are_refused(tmp_path):
    rows = ["101,I21,10,25/04/2010"] * 300 + ["102,I21,10,04/25/2012"] * 300
    files = HOSPITAL | {"diagnoses.csv": "\n".join(["person_id,code,icd_version,date", *rows])}
    with pytest.raises(InputError, match="the dates are ambiguous"):
        Parsed(make_study(tmp_path, files), part_bytes=500)


def test_dates_that_nothing_settles_need_date_order(tmp_path):
    files = HOSPITAL | {"diagnoses.csv": "person_id,code,icd_version,date\n101,I21,10,03/04/2010"}
    assert "column 'date': the dates are ambiguous" in refusal(make_study(tmp_path, files))
    found = Parsed(make_study(tmp_path, files, keys='date_order = "day_first"'))
    assert found.dates("101") == ["2010-04-03"]


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("people.csv", "birth_date", "dob", "people.csv: there is no column 'birth_date'"),
        ("people.csv", "103,", "101,", "'person_id': duplicate people. Data rows 1 and 3"),
        ("people.csv", ",F,", ",2,", "'sex': 2 of 3 cells (first in data row 1)"),
        ("people.csv", ",,", ",1900-01-01,", "'death_date': 2 of 3 cells"),
        ("people.csv", " 102", " 0102", "differ only in leading zeros"),
        ("diagnoses.csv", "icd_version", "v", "there is no column 'icd_version'"),
        ("diagnoses.csv", ",date", ",day", "there is no column 'date' or 'admission_id'"),
        ("diagnoses.csv", "I21.9,10", "I21.9,9", None),
        ("diagnoses.csv", ",10,", ",9,", "(first in data row 1) are not an ICD-9 code"),
        ("diagnoses.csv", "103,E11.9,10", "103,410,9", None),
        ("diagnoses.csv", "0410,9,2009-05-06", "410,9,2009-05-06\n102,42,9,", "leading zeros"),
        ("diagnoses.csv", "101,I21", ",I21", "'person_id', data row 1: the cell is not filled in"),
        ("diagnoses.csv", "101,I21", "#REF!,I21", "an id is not a number"),
        ("diagnoses.csv", " 10", " 90", "'person_id': no id is among those of"),
        ("measurements.csv", "5.25", "203", "total cholesterol in mmol/L"),
        ("measurements.csv", "5.25,mmol/L", "2.03,g/L", "not a unit of total cholesterol"),
        ("photographs.csv", "c.png", "a.png", "data rows 1 and 3 name the same photograph"),
    ],
)  # fmt: skip
def test_faults_are_named_by_file_column_and_cause(tmp_path, name, old, new, message):
    problems = "\n".join(check_cohort(make_study(tmp_path, edited(name, old, new)), "c"))
    assert message in problems if message else problems == ""
    for value in ("101", "I21.9", "1950", "a.png"):
        assert value not in problems.replace(str(tmp_path), "")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("diagnoses.csv", "person_id,code,icd_version,date", "a header and no rows"),
        ("diagnoses.csv", "person_id,code,icd_version,date\n101,,,", "no diagnosis code"),
        ("diagnoses.csv", "person_id,code,icd_version,date\n101,43878008,9,2010-01-01", "ICD-9"),
        ("diagnoses.csv", None, "there is no table named diagnoses"),
        ("measurements.csv", "person_id,date,name,value\n101,2015-01-01,RR,120", "no measurement"),
        ("people.tsv", "person_id\tsex", "could each be the table people"),
    ],
)
def test_tables_that_cannot_serve_are_refused(tmp_path, name, text, message):
    assert message in refusal(make_study(tmp_path, HOSPITAL | {name: text}))


def test_row_numbers_count_through_all_parts_of_a_file(tmp_path):
    rows = ["102,J18,10,2011-01-01"] * 300 + [",I21,10,2011-01-01"]
    files = HOSPITAL | {"diagnoses.csv": "\n".join(["person_id,code,icd_version,date", *rows])}
    with pytest.raises(InputError, match="data row 301:"):
        Parsed(make_study(tmp_path, files), part_bytes=500)


def test_icd9_codes_stored_as_numbers_are_refused(tmp_path):
    rows = {"person_id": [101], "code": [410], "icd_version": [9], "date": [date(2010, 1, 1)]}
    files = HOSPITAL | {"diagnoses.csv": None, "diagnoses.parquet": pd.DataFrame(rows).to_parquet()}
    assert "stored as numbers" in refusal(make_study(tmp_path, files))


def test_a_cvd_code_with_a_bad_version_is_unreadable_and_counted(tmp_path):
    found = Parsed(make_study(tmp_path, edited("diagnoses.csv", "I21.9,10", "I21.9,x")))
    assert found.unreadable("101") == ["2010-04-03"]
    assert found.bad_cells == {"diagnoses.csv, column 'icd_version'": 1}


def test_measurements_may_have_a_column_each_and_lie_in_several_tables(tmp_path):
    files = HOSPITAL | {
        "vitals.csv": "person_id,date,BP1,BP2\n101,2015-06-01,120/80,130/85",
        "measurements.csv": "person_id,date,cholesterol_mg_dl\n101,2015-06-01,200",
    }
    keys = 'measurements = [{ file = "vitals.csv", columns = { sbp = ["BP1", "BP2"] } }, {}]'
    found = Parsed(make_study(tmp_path, files, keys=keys))
    assert found.readings("101", "sbp_mmhg") == [120, 130]
    assert found.readings("101", "cholesterol_mmol_l") == [5.17]


def test_a_missing_day_of_birth_is_the_15th_and_a_missing_month_july(tmp_path):
    people = "person_id,sex,birth_year,birth_month,birth_day\n101,1,1950,,\n102,2,1950,2,\n103,2,1950,2,3"  # noqa: E501
    keys = 'people.sex_codes = { 1 = "M", 2 = "F" }'
    found = Parsed(make_study(tmp_path, HOSPITAL | {"people.csv": people}, keys=keys)).people
    assert [(str(each["birth_date"]), each["sex"]) for each in found.values()] == [
        ("1950-07-15", "M"),
        ("1950-02-15", "F"),
        ("1950-02-03", "F"),
    ]


def test_mimic_diagnoses_are_dated_by_their_admission_in_the_22nd_century(spark, tmp_path):
    files = {
        "patients.csv": "subject_id,gender,anchor_age,anchor_year,dod\n1,M,60,2150,\n2,F,50,2150,",
        "admissions.csv": """
            subject_id,hadm_id,dischtime
            1,7,2150-02-19 14:00:00
            1,7,2150-02-18 14:00:00
            2,9,2151-01-01 00:00:00
        """,
        "diagnoses_icd.csv": """
            subject_id,hadm_id,icd_code,icd_version
            1,7,41401,9
            1,7,41071,9
            2,9,I10,10
            2,8,I214,10
        """,
        "labevents.csv": """
            subject_id,itemid,charttime,valuenum,valueuom
            1,50907,2151-01-01 08:00:00,200,mg/dL
            1,50904,2151-01-01 08:00:00,50,
        """,
        "photographs.csv": """
            person_id,image,photo_date
            1,a.png,2151-03-01
            2,b.png,2151-03-01
        """,
    }
    study = make_study(tmp_path, files, keys=MIMIC.replace("{0}", ""))
    case, undated = by_person(build(study)).values()
    assert case["age"] == (date(2151, 3, 1) - date(2090, 7, 15)).days / 365.25
    assert (case["label"], case["first_cvd_date"]) == (1, date(2150, 2, 18))
    assert case["hdl_mmol_l"] == pytest.approx(1.293)
    assert (undated["exclusion"], undated["hypertension"]) == ("undated_diagnosis", 1)
    assert facts_of(study).bad_cells == {
        f"{tmp_path}/records/diagnoses_icd.csv, column 'hadm_id'": 1
    }


def test_the_public_mimic_style_sample_is_read_as_pandas_reads_it(tmp_path, reference_data):
    folder = reference_data / "emr/mimic4-style"
    patients = pd.read_csv(folder / "patients.csv", dtype=str)["subject_id"]
    rows = pd.DataFrame({"person_id": patients, "image": patients, "photo_date": "2160-01-01"})
    files = {"photographs.csv": rows.to_csv(index=False)}
    found = Parsed(make_study(tmp_path, files, keys=MIMIC.replace("{0}", f"{folder}/")))

    coded = pd.read_csv(folder / "diagnoses_icd.csv", dtype=str).dropna(subset="icd_code")
    diabetic = coded[coded["icd_code"].str.match("E1[0-4]|250")]
    assert len(diabetic) > 10
    for person in patients:
        events = found.of("events", person, definition=found.reader.selection.numbers["diabetes"])
        admissions = diabetic.query("subject_id == @person")["hadm_id"]
        assert sorted(each["admission"] for each in events) == sorted(admissions)
        assert found.dates(person) == []


def test_a_tables_folder_is_refused_if_some_of_its_data_cannot_be_read(tmp_path):
    shards = {"diagnoses/2010.csv": HOSPITAL["diagnoses.csv"], "diagnoses/README.md": "By year"}
    files = HOSPITAL | shards | {"diagnoses.csv": None}
    assert check_cohort(make_study(tmp_path, files), "c") == []
    assert "2011.xlsx is not CSV" in refusal(make_study(tmp_path, {"diagnoses/2011.xlsx": b"PK"}))


def with_readings(*rows):
    return HOSPITAL | {"measurements.csv": "\n".join(["person_id,date,name,value,unit", *rows])}


def test_declared_and_built_in_variables_are_found_by_name_and_converted(tmp_path):
    files = with_readings(
        "101,2015-06-01,Waist,91.5,cm",
        "101,2015-06-01,BP,120/80,",
        "101,2015-06-01,HbA1c,6.5,%",
        "101,2015-06-01,creatinine_mg_dl,1,",
    )
    keys = 'measurements.names = { waist_cm = "WAIST", sbp = "BP", dbp = "BP" }'
    found = Parsed(make_study(tmp_path, files, keys=keys, top="variables.waist_cm.unit = 'cm'"))
    names = ("waist_cm", "sbp_mmhg", "dbp_mmhg", "hba1c_mmol_mol", "creatinine_umol_l")
    assert [found.readings("101", name) for name in names] == [[91.5], [120], [80], [47.54], [88.4]]
    assert "'waist_cm' is neither built in nor declared" in refusal(
        make_study(tmp_path, {}, keys=keys)
    )


def test_a_broken_column_stops_only_a_study_that_needs_its_variable(tmp_path, capsys):
    files = with_readings("101,2015-06-01,bmi,2500,", "101,2015-06-01,sbp,120,")
    assert check_cohort(make_study(tmp_path, files), "c") == []
    assert "bmi is left out" in capsys.readouterr().err
    needing = make_study(tmp_path, files, top="models.thin.inputs = ['age', 'bmi']")
    assert "plausible for body mass index" in refusal(needing)


@pytest.mark.parametrize(
    ("definition", "files", "message"),
    [
        ("icd10 = 'I21', opcs4 = 'K75'", {}, "x counts procedures, and the export has none"),
        ("opcs4 = 'K75'", {"procedures.csv": "person_id,code,date"}, "a header and no rows"),
        ("icd10 = 'I21', death_only = true", {}, "x counts causes of death"),
        ("includes = 'death'", edited("people.csv", "death_date", "dod"), "x counts deaths"),
        ("self_report = [1076]", {}, "x has no codes that this tables export holds"),
        ("icd9 = '428'", edited("diagnoses.csv", "0410,9", "J18,10"), "x lists ICD-9 codes"),
    ],
)
def test_an_outcome_without_a_source_is_refused(tmp_path, definition, files, message):
    top = f"outcomes = ['cvd', 'x']\ndefinitions.x = {{ {definition} }}"
    assert message in refusal(make_study(tmp_path, HOSPITAL | files, top=top))


def test_check_notes_the_listed_codes_that_no_record_has(tmp_path, capsys):
    top = "outcomes = ['x']\ndefinitions.x.icd10 = ['I21', 'I22-I23', 'E11.9', 'E11.8']"
    assert check_cohort(make_study(tmp_path, HOSPITAL, top=top), "c") == []
    notes = capsys.readouterr().err
    assert "x: no record matches ICD-10 E11.8, I22-I23." in notes
    assert "x lists no ICD-9 code" in notes
