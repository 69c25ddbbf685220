"""The `ukb` reader. That all dialects give one cohort is tested on the generator's exports."""

import re
from datetime import date

import pandas as pd
import pytest

from cvd_core.errors import InputError
from cvd_core.study import load_study
from spark_etl.cohort.check import check_cohort
from spark_etl.sources.schemas import Boundary
from spark_etl.sources.ukb.export_list import export_advice
from spark_etl.sources.ukb.fields import Column, parse_header
from spark_etl.sources.ukb.first_occurrences import FIRST_OCCURRENCES
from tests.cohort.exports import Parsed, build, by_person, facts_of, make_study, refusal

USUAL = {"31-0.0": "0", "34-0.0": "1950", "52-0.0": "3", "53-0.0": "2010-06-01", "41270-0.0": "J18", "41280-0.0": "2001-01-01"}  # fmt: skip # noqa: E501
BY_COUNTRY = "censor_date = { england = 2023-03-31, scotland = 2022-08-31, wales = 2022-05-31 }"
HESIN = {
    "a.txt": "eid\tins_index\tepistart\tadmidate\n1\t0\t03/04/2005\t01/04/2005\n1\t1\t\t05/06/2006",
    "b.txt": "eid\tins_index\tlevel\tdiag_icd9\tdiag_icd10\n1\t0\t2\t\tI21X\n1\t1\t1\t4129\t",
}


def table(rows):
    people = [{"eid": str(number)} | row for number, row in enumerate(rows, 1)]
    return pd.DataFrame(people).to_csv(index=False)


def biobank(folder, *people, files=None, usual=USUAL, instance=0, **options):
    """A study of these people, numbered from 1, each with a photograph."""
    names = (f"fundus/10/{number}_21015_{instance}_0.png" for number in range(1, len(people) + 1))
    main = {"ukb1.csv": table(usual | person for person in people)}
    return make_study(folder, dict.fromkeys(names, b"") | main | (files or {}), "ukb", **options)


def without(*columns):
    return {column: cell for column, cell in USUAL.items() if column not in columns}


@pytest.mark.parametrize(
    "name",
    [
        *("4080-2.1", "f.4080.2.1", "n_4080_2_1", "p4080_i2_a1", "participant.p4080_i2_a1"),
        *("x4080_2_1", "systolic_blood_pressure_automated_reading_f4080_2_1"),
        "Systolic blood pressure, automated reading | Instance 2 | Array 1",
    ],
)
def test_every_spelling_of_a_column_is_understood(name):
    assert parse_header(name) == Column(4080, 2, 1)


def test_the_hdl_of_another_assay_is_not_taken_for_field_30760():
    assert parse_header("HDL cholesterol | Instance 0") == Column(30760, 0, 0)
    assert parse_header("HDL Cholesterol | Instance 0") is None


def test_fields_that_share_a_title_are_told_apart_by_the_names_that_follow_it(tmp_path):
    title = "Body mass index (BMI) | Instance 0(participant - p{}_i0)"
    person = {title.format(23104): "31", title.format(21001): "27.5"}
    person["Creatinine (enzymatic) in urine | Instance 0"] = "900"
    found = Parsed(biobank(tmp_path, person))
    assert (found.readings("1", "bmi"), found.readings("1", "creatinine_umol_l")) == ([27.5], [])


def test_sources_that_an_export_lacks_are_recorded_as_absent(tmp_path):
    sources = Parsed(biobank(tmp_path, {})).reader.sources
    assert sources["diagnoses"]
    assert not any(sources[name] for name in ("deaths", "causes_of_death", "self_report"))


def exported(study):
    pattern = export_advice(study)[-1].split("'")[1]
    lines = ["eid", "p31", "p310", "p40002_i1_a0", "p20002_i0", "p20002_i0_a36", "p41272", "p48_i0"]
    lines += ["p21001_i2", "p131354", "p131298", "p41202"]
    return [line for line in lines if re.match(pattern, f"participant.{line}\tTitle")]


def test_the_fields_to_export_are_those_of_the_study(tmp_path):
    usual = ["eid", "p31", "p40002_i1_a0", "p20002_i0", "p20002_i0_a36"]
    assert exported(None) == usual
    top = """
        outcomes = ["heart_failure", "bypass"]
        definitions.bypass.opcs4 = "K40"
        variables.waist.ukb_field = 48
        models.thin.inputs = ["bmi"]
    """
    study = biobank(tmp_path, {}, top=top, keys='case_sources = "first_occurrence"')
    assert exported(study) == [*usual, "p41272", "p48_i0", "p21001_i2", "p131354"]


def test_first_occurrence_fields_are_those_that_biobank_lists(reference_data):
    listed = pd.read_csv(reference_data / "codelists/ukb-first-occurrence-fields.tsv", sep="\t")
    assert dict(zip(listed["FieldID"], listed["Field"].str[5:8], strict=True)) == FIRST_OCCURRENCES
    assert listed["Field"].map(lambda title: parse_header(title).field).equals(listed["FieldID"])


def test_case_sources_draw_on_each_outcomes_own_fields(tmp_path):
    person = {"131354-0.0": "2005-05-05", "131298-0.0": "2006-06-06", "131288-0.0": "2001-01-01"}
    options = {
        "top": 'outcomes = ["heart_failure", "cvd"]',
        "keys": 'case_sources = "first_occurrence"',
    }
    found = Parsed(biobank(tmp_path, person, **options))
    assert (found.dates("1", "heart_failure"), found.dates("1")) == (["2005-05-05"], ["2006-06-06"])
    lacking = biobank(tmp_path, {"131298-0.0": "2006-06-06"}, **options)
    assert "a field for heart_failure, such as 131354" in refusal(lacking)


@pytest.mark.parametrize(
    "cell",
    [
        "Z95|I219|A09|I64",
        '["Z95","I219","A09","I64"]',
        "['Z95', 'I219', 'A09', 'I64']",
        "['Z95' 'I219' 'A09'\n 'I64']",
        "Z95 Implants|I21.9 Acute myocardial infarction, unspecified|A09 Colitis, other|I64 Stroke",
    ],
)
def test_items_of_a_list_are_dated_by_their_place_and_undated_past_the_last_column(tmp_path, cell):
    dates = {"p41280_a0": "2001-01-01", "p41280_a1": "2002-02-02", "p41280_a2": "2003-03-03"}
    study = biobank(tmp_path, {"p41270": cell} | dates, usual=without("41270-0.0", "41280-0.0"))
    assert Parsed(study).dates("1") == ["2002-02-02", "None"]


def test_placeholder_dates_leave_a_diagnosis_undated(tmp_path):
    days = ["1900-01-01", "1901-01-01", "1902-02-02", "03/03/1903", "1909-09-09", "2037-07-07"]
    people = [{"131298-0.0": day} for day in days]
    found = Parsed(biobank(tmp_path, *people, keys='case_sources = "first_occurrence"'))
    assert [found.dates(person) for person in "123456"] == [["None"]] * 6
    assert Parsed(biobank(tmp_path, *people)).dates("1") == []


def test_record_tables_are_known_by_their_headers_and_dated_day_first(tmp_path):
    found = Parsed(biobank(tmp_path, {}, files=HESIN | {"readme.txt": "Downloaded in May"}))
    episodes = {row["admission"]: str(row["date"]) for row in found.rows["admissions"]}
    assert episodes == {"0": "2005-04-03", "1": "2006-06-05"}
    assert sorted(row["admission"] for row in found.rows["events"]) == ["0", "1"]
    assert "1 file(s) in path have no column that this study reads." in found.reader.notes


@pytest.mark.parametrize("levels", [("2", "1"), ("Secondary diagnosis", "Primary/main diagnosis")])
def test_diagnosis_position_is_read_from_codes_and_labels(tmp_path, levels):
    person = {"41270-0.0": "I21", "41202-0.0": "I63", "41262-0.0": "2008-08-08"}
    rows = "eid\tins_index\tlevel\tdiag_icd10\n1\t0\t{}\tI21\n1\t1\t{}\tI22".format(*levels)
    files = HESIN | {"b.txt": rows}
    found = Parsed(biobank(tmp_path, person, files=files, top='definitions.position = "primary"'))
    primary = found.of("events", "1", is_primary=True)
    assert sorted(str(row["date"] or row["admission"]) for row in primary) == ["1", "2008-08-08"]
    assert len(found.of("events", "1", is_primary=False)) == 2


def test_fields_may_lie_in_different_files_and_must_then_agree(spark, tmp_path):
    files = {
        "codes.csv": "eid,41270-0.0,41270-0.1,20002-0.0\n2,I21,,\n1,A09,I63,\n4,A09,,\n5,A09,,1075",
        "dates.csv": """
            f.eid,f.41280.0.0,f.41280.0.1,f.20008.0.0,f.34.0.0,f.4080.0.1
            1,2001-01-01,2002-02-02,NA,1950,130
            2,2003-03-03,NA,NA,NA,NA
            4,2003-03-03,2004-04-04,NA,NA,NA
            5,2003-03-03,NA,1999.5,NA,NA
        """,
    }
    options = {"usual": without("41270-0.0", "41280-0.0"), "keys": 'case_sources = "self_report"'}
    people = [{"4080-0.0": "120"}, {}, {}, {}, {}]
    rows = build(biobank(tmp_path, *people, files=files, **options)).fillna("")
    assert list(map(str, rows["first_cvd_date"])) == [
        "2002-02-02",
        "2003-03-03",
        "",
        "",
        "1999-07-03",
    ]
    assert rows["exclusion"].tolist() == ["", "", "no_record", "unreadable_diagnosis", ""]
    assert rows["sbp_mmhg"][0] == 125
    with pytest.raises(InputError, match=r"duplicate people\. Another file"):
        build(biobank(tmp_path, {"34-0.0": "1960"}, *people[1:], files=files, **options))


def test_an_undated_later_visit_is_kept_only_if_another_file_could_date_it(tmp_path):
    person = {"4080-0.0": "120", "4080-1.0": "130", "53-1.0": ""}
    assert Parsed(biobank(tmp_path, person)).readings("1", "sbp_mmhg") == [120]
    files = {"visits.csv": "eid,53-1.0\n1,2013-01-01"}
    assert Parsed(biobank(tmp_path, person, files=files)).readings("1", "sbp_mmhg") == [120, 130]


def test_someone_missing_from_the_file_of_procedures_is_not_known_to_have_had_none(spark, tmp_path):
    files = {"operations.csv": "eid,41272-0.0,41282-0.0\n1,K401,2002-02-02\n2,,"}
    top = """
        outcomes = ["cvd", "bypass"]
        definitions.bypass.opcs4 = "K40"
        definitions.stent.opcs4 = "K75"
        models.risk.inputs = ["stent"]
    """
    rows = by_person(build(biobank(tmp_path, {}, {}, {}, files=files, top=top)))
    columns = ("label", "bypass_label", "bypass_exclusion", "stent")
    assert [[rows[person][name] for name in columns] for person in "123"] == [
        [0, 1, None, 0],
        [0, 0, None, 0],
        [0, None, "unreadable_diagnosis", None],
    ]


def test_a_date_whose_code_was_cut_off_is_an_unreadable_diagnosis(tmp_path):
    found = Parsed(biobank(tmp_path, {"41280-0.1": "2004-04-04"}, {}, {}))
    assert found.unreadable("1") == ["2004-04-04"]
    assert found.bad_cells == {"ukb1.csv, column '41280-0.0'": 1}


def test_an_export_that_cuts_off_both_codes_and_dates_is_refused(tmp_path):
    assert "20 people fill the last exported slot" in refusal(biobank(tmp_path / "cut", *[{}] * 20))
    whole = biobank(tmp_path / "whole", *[{"41280-0.1": ""}] * 20)
    lists = biobank(tmp_path / "lists", {"41270-0.0": "J18|I21"}, *[{}] * 20)
    assert len(Parsed(whole).people) == 20
    assert Parsed(lists).dates("1") == ["None"]


def test_odd_quoting_far_into_a_file_loses_nobody(tmp_path):
    notes = ['"plain"'] * 3000 + [r'"a 5\" scar"', '"plain"']
    rows = [
        f'{eid}\t{note}\t"I21"\t2001-01-01'
        for eid, note in zip(range(3002, 0, -1), notes, strict=True)
    ]
    files = {"more.tab": "\n".join(["f.eid\tf.20199.0.0\tf.41270.0.0\tf.41280.0.0", *rows])}
    found = Parsed(biobank(tmp_path, {}, {}, usual=without("41270-0.0", "41280-0.0"), files=files))
    assert [found.dates(person) for person in "12"] == [["2001-01-01"]] * 2


def test_photographs_are_found_by_name(tmp_path):
    others = ["1_21017_1_0.png", "._1_21015_1_0.png", "1_21016_1_0 (1).png", "x/y/1_21016_1_2.PNG"]
    files = {f"fundus/{name}": b"" for name in others}
    found = Parsed(biobank(tmp_path, {"53-1.0": "2013-01-05"}, instance=1, files=files))
    assert found.photographs.select(["image_id", "eye"]).to_pydict() == {
        "image_id": ["10/1_21015_1_0.png", "x/y/1_21016_1_2.PNG"],
        "eye": ["left", "right"],
    }
    assert found.photographs["instance"].to_pylist() == [1, 1]
    assert found.bad_cells == {"fundus, file names": 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"usual": without("53-0.0")}, "no column holds field 53 (Date of attending"),
        ({"usual": without("41280-0.0")}, "field 41280"),
        ({"usual": without("41270-0.0", "41280-0.0")}, "field 41270"),
        ({"usual": USUAL | {"41270-0.0": ""}}, "not paired with a code of field 41270"),
        ({"usual": USUAL | {"30690-0.0": "210"}}, "total cholesterol in mmol/L"),
        ({"usual": USUAL | {"eid": "1"}}, "duplicate people. Data rows 1 and 2"),
        ({"top": "outcomes = ['x']\ndefinitions.x.opcs4 = 'K75'"}, "Add fields 41272 and 41282"),
        ({"top": "outcomes = ['death']"}, "Add field 40000"),
        ({"top": "variables.waist.ukb_field = 48"}, "field 48, for waist"),
        (
            {
                "usual": USUAL | {"20002-0.0": "gout"},
                "top": "definitions.cvd = { icd10 = 'I21', self_report = [1466] }",
            },
            "Export the field's raw codes",
        ),
        ({"files": {"ukb2.csv": "id,2443-0.0\n1,1"}}, "there is no column 'eid'"),
        ({"files": {"b.txt": HESIN["b.txt"]}}, "add the hesin table"),
        ({"files": HESIN | {"b.txt": b""}}, "b.txt: the file is empty"),
        ({"files": HESIN | {"b.txt": "eid,ins_index,diag_icd10"}}, "a header and no rows"),
        ({"keys": BY_COUNTRY}, "field 54"),
        ({"keys": 'case_sources = ["first_occurrence"]'}, "131296"),
        ({"keys": 'withdrawals = "w*.csv"'}, "matches no file"),
        ({"instance": "x"}, "is named like a fundus photograph"),
    ],
)
def test_an_export_that_cannot_give_the_cohort_is_refused(tmp_path, options, message):
    assert message in refusal(biobank(tmp_path, {}, {}, **options))


def test_images_may_be_several_folders_and_two_cameras_are_noted(tmp_path, capsys):
    names = ["left/1_21015_0_0.png", "right/1_21016_2_0.png", "scans/1_21015_1_0.png"]
    files = {f"bulk/{name}": b"" for name in names}
    biobank(tmp_path, {}, files=files)
    path = tmp_path / "study.toml"
    folders = '["records/bulk/left", "records/bulk/right"]'
    path.write_text(path.read_text().replace('"records/fundus"', folders))
    assert Parsed(load_study(path)).photographs["image_id"].to_pylist() == names[:2]
    assert check_cohort(load_study(path), "c") == []
    assert "two cameras" in capsys.readouterr().err


def test_a_missing_folder_of_photographs_is_called_so(tmp_path):
    study = biobank(tmp_path, {}, {})
    (tmp_path / "records/fundus").rename(tmp_path / "elsewhere")
    assert "images: there is no folder at" in refusal(study)


def test_check_notes_that_records_without_an_end_give_no_follow_up(tmp_path, capsys):
    for keys, noted in (("", True), ("censor_date = 2020-12-31", False)):
        assert check_cohort(biobank(tmp_path, {}, {}, keys=keys), "c") == []
        assert ("There is no follow-up" in capsys.readouterr().err) == noted


def years_until(day):
    return (date.fromisoformat(day) - date(2010, 6, 1)).days / 365.25


ANSWERS = [
    ({"2443-0.0": "1", "6150-0.0": "4"}, {"diabetes": 1, "hypertension": 1}),
    ({"2443-0.0": "No", "6150-0.0": "None of the above"}, {"diabetes": 0, "hypertension": 0}),
    ({"2443-0.0": "-1", "6150-0.0": "-3"}, {"diabetes": None, "hypertension": None}),
    ({"6150-0.0": "-7", "6177-0.0": "[1,2]"}, {"hypertension": 1, "bp_treated": 1}),
    ({"6150-0.0": "-7", "6153-0.0": "Do not know"}, {"hypertension": None, "bp_treated": None}),
    ({"2443-0.0": "0", "2443-1.0": "1", "53-1.0": "2013-01-01"}, {"diabetes": 0}),
    ({"41270-0.0": "E11"}, {"diabetes": None}),
    ({"4080-0.0": "120", "4080-0.1": "131", "93-0.0": "170"}, {"sbp_mmhg": 125.5}),
    ({"93-0.0": "170"}, {"sbp_mmhg": 170}),
    ({"94-0.0": "85", "21001-0.0": "27.5"}, {"dbp_mmhg": 85, "bmi": 27.5, "statin": 0}),
    ({"30700-0.0": "61.88"}, {"egfr": 142 * 1.012 * 0.9938 ** (21993 / 365.25)}),
    ({"20003-0.0": "[1140868226 1141146234]"}, {"statin": 1}),
    ({"20003-0.0": "nystatin"}, {"statin": 0}),
    ({"48-0.0": "91"}, {"waist": 91}),
    ({"48-0.0": "-3"}, {"waist": None}),
    ({"41270-0.0": "I48"}, {"atrial_fibrillation": 1}),
    ({"41270-0.0": "I48", "41280-0.0": "2010-06-02"}, {"atrial_fibrillation": 0}),
    ({"20002-0.0": "1076"}, {"label": 0, "heart_failure_exclusion": "reported_heart_failure"}),
    ({"20002-0.0": "angina"}, {"exclusion": "reported_cvd", "heart_failure_label": 0}),
    ({"6150-0.0": "4|2"}, {"exclusion": "reported_cvd"}),
    ({"20002-0.3": "1075"}, {"exclusion": "reported_cvd"}),
    ({"20002-0.3": "1082"}, {"label": 0}),
    ({"6150-0.0": "1", "41270-0.0": "I21"}, {"label": 1}),
    ({"6150-1.0": "1", "53-1.0": "2013-01-01"}, {"label": 0, "event": 0}),
    ({"54-0.0": "11010"}, {"time_years": years_until("2023-03-31")}),
    ({"54-0.0": "Glasgow"}, {"time_years": years_until("2022-08-31")}),
    ({"54-0.0": "11022"}, {"time_years": years_until("2022-05-31")}),
    ({"191-0.0": "2014-01-01"}, {"time_years": years_until("2014-01-01"), "event": 0}),
    ({"191-0.0": "2010-05-31"}, {"exclusion": "outside_records"}),
    (
        {"40000-0.0": "2015-01-01", "40000-1.0": "2015-01-01"},
        {"time_years": years_until("2015-01-01"), "event": 2},
    ),
    ({"40000-0.0": "2015-01-01", "40001-0.0": "C34", "40002-0.1": "I64"}, {"event": 1}),
]


# Field 6150 was not asked at instance 3, where these people were photographed.
AT_INSTANCE_3 = [
    ({"6177-3.0": "-7"}, {"hypertension": 0, "instance": 3}),
    ({"6177-3.0": "-7", "20002-3.0": "1072"}, {"hypertension": 1}),
    ({"6177-3.0": "-7", "6150-0.0": "4"}, {"hypertension": 1}),
    ({"6177-3.0": "2"}, {"hypertension": 1}),
    ({"6177-3.0": "-3"}, {"hypertension": None}),
    ({"53-3.0": ""}, {"exclusion": "no_record"}),
]


def test_answers_deaths_and_countries_give_the_right_rows(spark, tmp_path):
    later = [({"53-3.0": "2019-01-01"} | person, expected) for person, expected in AT_INSTANCE_3]
    people, expected = zip(*ANSWERS, *later, strict=True)
    top = """
        outcomes = ["cvd", "heart_failure"]
        variables.waist.ukb_field = 48
        models.risk.inputs = ["atrial_fibrillation"]
    """
    study = biobank(tmp_path, *people, usual=USUAL | {"41280-0.1": ""}, keys=BY_COUNTRY, top=top)
    for number in range(len(ANSWERS) + 1, len(people) + 1):
        photograph = tmp_path / f"records/fundus/10/{number}_21015_0_0.png"
        photograph.rename(photograph.with_name(f"{number}_21015_3_0.png"))
    rows = by_person(build(study))
    found = [{key: rows[str(n)][key] for key in each} for n, each in enumerate(expected, 1)]
    assert found == list(map(pytest.approx, expected))
    assert "hba1c_mmol_mol" not in rows["1"]

    facts = facts_of(study)
    assert [name for name, found in facts.sources.items() if not found] == [
        "procedures",
        "first_occurrences",
    ]
    assert facts.primary.sources == ["diagnoses", "causes_of_death"]
    assert facts.instances == [0, 3]
    assert facts.outcomes["heart_failure"].attrition[-1].step == "reported_heart_failure"
    assert facts.rules.censor_dates["wales"] == date(2022, 5, 31)


def test_self_report_makes_cases_only_on_request(spark, tmp_path):
    people = [
        {"6150-0.0": "3"},
        {"20002-0.1": "1075", "20008-0.1": "1999.5"},
        {"20002-0.1": "1075", "20008-0.1": "2010.5"},
        {"20002-0.1": "1075", "20008-0.1": "-1"},
        {"6150-0.0": "1", "41270-0.0": "I21", "41280-0.0": "2010-04-01"},
        {},
    ]
    people.append({"20002-0.1": "1076", "20008-0.1": "1999.5"})
    options = {
        "keys": 'case_sources = ["self_report"]',
        "top": 'outcomes = ["cvd", "heart_failure"]',
    }
    study = biobank(tmp_path, *people, **options)
    rows = build(study)
    assert rows["heart_failure_label"].tolist() == [0] * 6 + [1]
    assert facts_of(study).primary.sources == ["diagnoses", "self_report"]
    assert not facts_of(study).sources["deaths"]
    assert rows["label"].fillna(-1).tolist() == [1, 1, -1, 1, -1, 0, 0]
    assert rows["first_cvd_date"][1] == date(1999, 7, 3)


def public_sample(folder, path):
    names = {f"fundus/{number}_21015_0_0.png": b"" for number in (1, 2, 3)}
    return make_study(folder, names, "ukb", path=path)


def test_the_public_ukbwranglr_sample_is_read(tmp_path, reference_data):
    found = Parsed(public_sample(tmp_path, reference_data / "emr/ukbwranglr"))
    first = found.people["1"]
    assert (first["sex"], first["ethnicity"]) == ("F", "mixed")
    assert (first["birth_year"], first["birth_month"]) == (1952, 8)
    assert found.of("visits", "1", instance=0)[0]["visit_date"] == date(1955, 2, 11)
    deaths = found.of("boundaries", "2", boundary=Boundary.DEATH)
    assert sorted(str(row["date"]) for row in deaths) == ["1955-02-11", "1965-08-08"]


@pytest.mark.parametrize(
    "sample", ["ukbtools", "ukbrest/example13_diseases.csv", "ukbrest/example15_01.csv"]
)
def test_public_samples_without_visits_or_diagnoses_are_refused_for_that(
    tmp_path, reference_data, sample
):
    message = refusal(public_sample(tmp_path, reference_data / "emr" / sample))
    assert "no column holds field 53" in message
    assert "no column holds field 41270" in message
    assert "field 31" not in message
