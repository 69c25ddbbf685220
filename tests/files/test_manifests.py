from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import csv

from cvd_core.errors import InputError
from cvd_core.inputs.manifests import bad_cells, read_manifest, require_distinct_photographs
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
