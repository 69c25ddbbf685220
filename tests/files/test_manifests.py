from datetime import date, datetime

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import csv

from cvd_core.clinical.variables import variables_of
from cvd_core.errors import InputError
from cvd_core.inputs.image_paths import require_distinct_photographs
from cvd_core.inputs.manifests import bad_cells, read_manifest
from cvd_core.settings.variables import VariableSettings
from cvd_core.tables import COHORT

CLEAN = """person_id,image,eye,photo_date,age,sex,cholesterol_mmol_l,diabetes,label,grade
p1,a.png,left,2010-04-03,55.5,F,5.712,0,1,1.5
p2,sub/b.png,right,2010-04-23,61,M,4.100,1,0,2
"""
FROM_A_SPREADSHEET = """\ufeffEye clinic;;;;;;;;;\r
;;;;;;;;;\r
Person ID;Image;Eye;Photo date;Age;Sex;Cholesterol mmol L;Diabetes;Label;grade\r
p1;./a.png;OS;03/04/2010;55,5;female;5,712;No;TRUE;1,5\r
p2;sub\\b.png;R;23/04/2010;61;Male;4,100;Yes;FALSE;2\r
;;;;;;;;;\r
"""


@pytest.fixture
def manifest(tmp_path):
    def read(text, encoding="utf-8", **options):
        (tmp_path / "manifest.csv").write_bytes(text.encode(encoding))
        return read_manifest(str(tmp_path / "manifest.csv"), **options)

    return read


def test_a_manifest_becomes_a_cohort_table(manifest, tmp_path):
    table = manifest(CLEAN)
    assert table.select(COHORT.names).schema.equals(COHORT)
    assert table.to_pylist()[0] == dict.fromkeys(COHORT.names) | {
        "person_id": "p1",
        "image_id": "a.png",
        "image_uri": str(tmp_path / "a.png"),
        "eye": "left",
        "photo_date": date(2010, 4, 3),
        "age": 55.5,
        "sex": "F",
        "cholesterol_mmol_l": 5.712,
        "diabetes": 0,
        "label": 1,
        "grade": 1.5,
    }


def test_a_spreadsheet_and_parquet_give_the_clean_result(manifest, tmp_path):
    from_spreadsheet, clean = manifest(FROM_A_SPREADSHEET), manifest(CLEAN)
    pq.write_table(csv.read_csv(tmp_path / "manifest.csv"), tmp_path / "manifest.parquet")
    assert from_spreadsheet.equals(clean)
    assert read_manifest(str(tmp_path / "manifest.parquet")).equals(clean)


def test_photographs_are_found_below_images_or_where_their_path_says(manifest):
    rows = "1,x/a.png\n2,s3://bucket/eyes/b.png\n3,../c.png\n4,/local/d.png\n"
    table = manifest("person_id,image\n" + rows, images="s3://bucket/eyes")
    assert table["image_id"].to_pylist() == [
        "x/a.png",
        "b.png",
        "s3://bucket/c.png",
        "/local/d.png",
    ]
    assert table["image_uri"].to_pylist()[:2] == [
        "s3://bucket/eyes/x/a.png",
        "s3://bucket/eyes/b.png",
    ]


def test_photographs_without_a_name_are_not_repeats():
    with pytest.raises(InputError, match="data rows 3 and 5"):
        require_distinct_photographs(pa.array([None, None, "a", "b", "a"]), "scores.csv")


def test_lipids_may_be_given_in_mg_dl(manifest):
    table = manifest("person_id,image,hdl_mg_dl,hdl_mmol_l\n1,a,50,\n2,b,,1.1\n")
    assert table["hdl_mmol_l"].to_pylist() == pytest.approx([1.293, 1.1])


def test_the_users_own_columns_are_carried(manifest):
    text = "person_id,image,site,visits,town,image_id\n1,a,007,2,Malmö,x\n2,b,12,,Lund,y\n"
    assert manifest(text, "latin-1").drop_columns(COHORT.names).to_pydict() == {
        "site": ["007", "12"],
        "visits": [2, None],
        "town": [r"Malm\xf6", "Lund"],
        "manifest_image_id": ["x", "y"],
    }


def test_isolated_bad_cells_and_unused_inputs_are_reported(manifest, capsys):
    table = manifest("person_id,image,age,hdl\n1,a,50,1\n2,b,999,1\n3,c,60,1\n")
    assert table["age"].to_pylist() == [50, None, 60]
    assert bad_cells(table) == {"age": 1}
    said = capsys.readouterr().err
    assert "column 'age': 1 unusable" in said
    assert "If it is hdl_mmol_l or hdl_mg_dl, rename it" in said


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("person_id,file\n1,secret\n", "no column 'image'"),
        ("person_id,image\n", "no rows"),
        ("person_id,image\n1,secret\n,b\n", "'person_id', data row 2: the cell is empty"),
        ("person_id,image\n1,secret\n2,b\n3,./secret\n", "data rows 1 and 3 name the same"),
        ("person_id,image\n1,https://example.org/secret\n", "local path or an s3://"),
        ("person_id,image,label\n1,a,0\n2,b,1\n3,c,secret\n", "'label', data row 3"),
        ("person_id,image,event\n1,a,0\n2,b,1\n3,c,3\n", "'event', data row 3"),
        ("person_id,image,time_years\n1,a,3\n2,b,1\n3,c,-1\n", "'time_years', data row 3"),
        ("person_id,image,cholesterol_mmol_l\n1,a,213\n", "Check the unit"),
        ("person_id,image,photo_date\n1,a,03/04/2010\n", "ambiguous"),
    ],
)
def test_a_wrong_manifest_is_refused_by_file_column_and_row(manifest, text, message):
    with pytest.raises(InputError, match=f"manifest.csv.*{message}") as raised:
        manifest(text)
    assert "secret" not in str(raised.value)


def rows_of(table, *columns):
    return [tuple(row.values()) for row in table.select(columns).to_pylist()]


def followed(header, *rows):
    lines = (f"{person},{person}.png,{row}\n" for person, row in enumerate(rows))
    return f"person_id,image,{header}\n" + "".join(lines)


@pytest.mark.parametrize("events", [("1,1", "2,2", "3,1"), ("1,2", "2,2")])
def test_events_coded_as_in_r_are_refused_until_their_codes_are_given(manifest, events):
    with pytest.raises(InputError, match=r"has 2 but no 0.*event_codes.*--event-codes"):
        manifest(followed("time_years,event", *events))


@pytest.mark.parametrize(
    ("codes", "cells"),
    [(["1", "2", "0"], ["1", "2.0", "0"]), (["Alive", "MI", "Dead"], ["alive", "MI", "dead"])],
)
def test_event_codes_are_censored_event_and_competing_event(manifest, codes, cells):
    text = followed("time_years,event", *(f"5,{cell}" for cell in cells))
    assert manifest(text, event_codes=codes)["event"].to_pylist() == [0, 1, 2]
    with pytest.raises(InputError, match="data row 3: the cell is not one of the event codes"):
        manifest(text, event_codes=codes[:2])


@pytest.mark.parametrize(("column", "time"), [("time_days", "1461"), ("time_months", "48")])
def test_follow_up_may_be_in_days_or_months(manifest, column, time):
    table = manifest(followed(f"{column},event", f"{time},1", "0,0"))
    assert table["time_years"].to_pylist() == [4, 0]


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        ("time_years,event", ["0,1", "0,0", ","], "every time is 0"),
        ("time_years,event", ["3650,1", "2,0"], "Days go in time_days"),
        ("time_days,event", ["1.461,1", "365,0"], "could mark thousands"),
        ("time_days,event", ["9,1", ",0"], "data row 2: only one of time_days and event"),
        ("label,stroke_label", ["1,0"], "'label' and 'stroke_label' both stand for the first"),
    ],
)
def test_follow_up_that_would_mislead_is_refused(manifest, header, rows, message):
    with pytest.raises(InputError, match=message):
        manifest(followed(header, *rows), outcomes=["stroke"])


def test_cases_and_excluded_rows_need_no_time(manifest):
    text = followed("label,time_years,event,exclusion", "1,,0,", "0,,0,blurred", "0,3,1,")
    assert manifest(text)["time_years"].to_pylist() == [None, None, 3]


def test_each_outcome_has_its_columns_and_unnamed_ones_are_the_first_outcomes(manifest, tmp_path):
    header = "label,stroke_time_months,stroke_event,Gout label,first_gout_date,exclusion"
    text = followed(header, "0,18,1,yes,2001-02-23,", "1,,,no,,blurred")
    table = manifest(text, outcomes=["stroke", "gout", "death"])
    for prefix in ("", "stroke_"):
        columns = (prefix + part for part in ("label", "time_years", "event", "exclusion"))
        assert rows_of(table, *columns) == [(0, 1.5, 1, None), (1, None, None, "blurred")]
    assert rows_of(table, "gout_label", "gout_event", "first_gout_date", "gout_exclusion") == [
        (1, None, date(2001, 2, 23), None),
        (0, None, None, "blurred"),
    ]
    assert table["death_label"].null_count == 2


def test_columns_maps_the_users_headers_and_keeps_what_they_displace(manifest, tmp_path):
    text = "Clinic export\nID,filename,label,DR grade,futime,dead\n7,a.png,left eye,1,730.5,0\n"
    columns = {"person_id": "ID", "image": "filename", "label": "dr_grade"}
    table = manifest(text, columns=columns | {"time_days": "futime", "event": "dead"})
    wanted = "person_id", "image_id", "label", "time_years", "event", "manifest_label"
    assert rows_of(table, *wanted) == [("7", "a.png", 1, 2, 0, "left eye")]
    assert table.column_names == [*COHORT.names, "manifest_label"]
    with pytest.raises(InputError, match=r"no column 'lable' to map\. Did you mean 'label'"):
        manifest(text, columns={"lable": "DR grade"})


def test_all_problems_come_in_one_message_with_hints(manifest):
    with pytest.raises(InputError) as raised:
        manifest("eid,filename,label,sex,time_years,event\n1,a,secret,1,0,1\n2,b,0,2,0,2\n")
    message = str(raised.value)
    assert "manifest.csv has 5 problems" in message
    for part in ('person_id = "eid"', 'image = "filename"', "'label'", "'sex'", "every time is 0"):
        assert part in message
    assert "event_codes" in message
    assert "secret" not in message


def test_further_variables_are_converted_checked_and_derived(manifest):
    declared = variables_of({"waist_cm": VariableSettings(range=(40, 200))})
    header = "age,sex,creatinine_mg_dl,HbA1c percent,statin,Waist (cm)"
    text = followed(header, "50,M,0.9,6.5,yes,90", "50,F,,,no,-999", "50,,0.9,,,101")
    table = manifest(text, variables=declared)
    assert table["hba1c_mmol_mol"][0].as_py() == pytest.approx(48, abs=0.5)
    assert table["egfr"].to_pylist() == [pytest.approx(142 * 0.9938**50), None, None]
    assert rows_of(table, "statin", "waist_cm") == [(1, 90), (0, None), (None, 101)]
    assert bad_cells(table) == {"waist_cm": 1}
    assert "bmi" not in table.column_names


def test_the_users_own_column_overrides_a_built_in_variable_of_its_name(manifest):
    header = "bmi,statin,egfr,age,sex,creatinine_umol_l"
    table = manifest(followed(header, "obese,atorvastatin,>90,50,F,70"))
    assert rows_of(table, "bmi", "statin", "egfr") == [("obese", "atorvastatin", ">90")]


def test_spaces_that_look_alike_make_one_category(manifest):
    spellings = ["North clinic", "North\u00a0clinic", "North  clinic", "North\u202f clinic\u200b"]
    table = manifest(followed("site,ethnicity,exclusion", *(f"{s},{s},{s}" for s in spellings)))
    assert set(rows_of(table, "site", "ethnicity", "exclusion")) == {("North clinic",) * 3}


def test_a_name_without_an_extension_finds_its_one_photograph(manifest, tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("eye_001.jpg", "eye_001.xml", "sub/1.2.840.PNG", "IM01", "IM01.png"):
        (tmp_path / name).touch()
    text = "person_id,image\n1,eye_001\n2,sub/1.2.840\n3,IM01\n4,absent/eye\n"
    names = ["eye_001.jpg", "sub/1.2.840.PNG", "IM01", "absent/eye"]
    expected = [(name, str(tmp_path / name)) for name in names]
    assert rows_of(manifest(text), "image_id", "image_uri") == expected
    with pytest.raises(InputError, match="data rows 1 and 5 name the same"):
        manifest(text + "5,eye_001.jpg\n")
    (tmp_path / "eye_001.png").touch()
    with pytest.raises(InputError, match=r"data row 1: .*files with \.jpg and \.png"):
        manifest(text)


def test_a_workbook_gives_the_clean_result(manifest, tmp_path):
    book = openpyxl.Workbook()
    for row in (
        ["Eye clinic"],
        [],
        CLEAN.splitlines()[0].split(","),
        ["p1", "a.png", "left", datetime(2010, 4, 3), 55.5, "F", 5.712, False, 1, 1.5],
        ["p2", "sub/b.png", "right", date(2010, 4, 23), 61, "M", 4.1, True, 0, 2],
    ):
        book.active.append(row)
    spare = book.create_sheet()
    book.save(tmp_path / "labels.xlsx")
    assert read_manifest(str(tmp_path / "labels.xlsx")).equals(manifest(CLEAN))
    spare.append(["p3", "c.png"])
    book.save(tmp_path / "labels.xlsx")
    with pytest.raises(InputError, match="2 sheets hold data"):
        read_manifest(str(tmp_path / "labels.xlsx"))
