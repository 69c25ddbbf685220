import csv
import gzip
import io
import pickle
import random
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cvd_core.errors import InputError
from cvd_core.inputs import delimited, workbooks
from cvd_core.inputs.user_tables import open_table

CLEAN = b"eid,icd_code,note\n1,0410,fine\n2,I219,\n3,,last\n"
ROWS = {"eid": ["1", "2", "3"], "icd_code": ["0410", "I219", None], "note": ["fine", None, "last"]}


@pytest.fixture
def saved(tmp_path):
    def save(content: bytes) -> str:
        (tmp_path / "table.csv").write_bytes(content)
        return str(tmp_path / "table.csv")

    return save


def read(location, columns=tuple(ROWS)):
    return open_table(location, columns).read(columns).to_pydict()


SPELLINGS = {
    "plain": CLEAN,
    "tabs": CLEAN.replace(b",", b"\t"),
    "semicolons": CLEAN.replace(b",", b";"),
    "pipes": CLEAN.replace(b",", b"|"),
    "byte order mark": b"\xef\xbb\xbf" + CLEAN,
    "windows line ends": CLEAN.replace(b"\n", b"\r\n"),
    "old mac line ends": CLEAN.replace(b"\n", b"\r"),
    "no last line end": CLEAN.rstrip(),
    "gzip": gzip.compress(CLEAN),
    "gzip in two members": gzip.compress(CLEAN[:25]) + gzip.compress(CLEAN[25:]),
    "title rows": b"Clinic report,,\n,,\n" + CLEAN,
    "comment rows": b"# Exported: 3 May, 2024\n# Source: clinic\n" + CLEAN,
    "separator hint": b"sep=;\n" + CLEAN.replace(b",", b";"),
    "empty rows": CLEAN.replace(b"fine\n", b"fine\n\n  \n") + b"\n",
    "rows of separators": CLEAN + b",,\n,,",
    "separator after every line": CLEAN.replace(b"\n", b",\n"),
    "tab after data rows": b"eid\ticd_code\tnote\n1\t0410\tfine\t\n2\tI219\t\t\n3\t\tlast\t\n",
    "all quoted": b'"eid","icd_code","note"\n"1","0410","fine"\n"2","I219",""\n"3","","last"\n',
    "spaces before quotes": b'eid, icd_code, note\n1, "0410", "fine"\n2, I219, \n3, , "last" \n',
    "padded cells": CLEAN.replace(b"0410", b"0410  ").replace(b"3,,", b"3, ,"),
    "NULs and no-break spaces": CLEAN.replace(b"0410", "\u00a00410\0".encode()),
    "header as words": CLEAN.replace(b"eid,icd_code,note", b"EID ,Icd Code,NOTE"),
    "R's missing value": CLEAN.replace(b"3,,", b"3,NA,"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("expected", [(), ("eid",)])
def test_every_way_of_saving_gives_the_same_rows(saved, spelling, expected):
    assert open_table(saved(SPELLINGS[spelling]), expected).read(list(ROWS)).to_pydict() == ROWS


def test_commas_and_pipes_in_titles_do_not_hide_the_tabs(saved):
    title = "Systolic blood pressure, automated reading | Instance 0 | Array 1"
    table = open_table(saved(f"Participant ID\t{title}\n1\t120\n2\t130\n".encode()))
    assert table.columns == ("Participant ID", title)


def test_decimal_commas_do_not_hide_the_semicolons(saved):
    assert open_table(saved(b"id;a;b\n1;1,5;2,5\n2;3,5;4,5\n")).columns == ("id", "a", "b")


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (rb'"said ""no"", twice"', 'said "no", twice'),
        (rb'"said \"no\", twice"', 'said "no", twice'),
        (rb'"5\""', '5"'),
        (rb'"C:\photos\"', "C:\\photos\\"),
        (b'5" tall', '5" tall'),
        (b'"two\nlines"', "two\nlines"),
    ],
)
def test_odd_quoting_far_below_the_header(saved, written, meant):
    filler = b"1,I10,plain\n" * 500
    location = saved(b"eid,icd_code,note\n" + filler + b"2,I21," + written + b"\n" + filler)
    assert read(location)["note"] == ["plain"] * 500 + [meant] + ["plain"] * 500


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (b'4,I10,"open\n5,I21,x\n', "line 5: a quote is opened"),
        (b'4,I10,"open\n5,I21,"again\n6,I10,x\n', "line 5: a quote is opened"),
        (b'4,I10,"cut sho', "line 5: a quote is opened"),
        (b"4,I10", "line 5: the row has 2 cells and the header 3"),
        (b"4,I10,secret,more\n", "line 5: the row has 4 cells"),
    ],
)
def test_a_broken_row_is_named_by_line_and_swallows_no_other(saved, rows, message):
    with pytest.raises(InputError, match=message) as raised:
        read(saved(CLEAN + rows))
    assert "secret" not in str(raised.value)


def test_latin_1_stops_no_read_and_merges_no_cells(saved):
    location = saved("eid,town\n1,Malmö\n2,Malmø\n".encode("latin-1"))
    assert read(location, ["eid"]) == {"eid": ["1", "2"]}
    assert read(location, ["town"]) == {"town": [r"Malm\xf6", r"Malm\xf8"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (CLEAN.decode().encode("utf-16"), "not UTF-8"),
        (b"PK\x03\x04\x14\x00\x00", "Save it as"),
        (gzip.compress(CLEAN * 50)[:-12], "damaged or cut short"),
        (b"PAR1 and no more", "damaged or cut short"),
        (
            CLEAN.replace(b"icd_code", b"icdcode"),
            r"no column 'icd_code' \(the nearest is 'icdcode'",
        ),
        (b'"eid" "icd_code" "note"\n"1" 7 "I10" NA\n'.replace(b" ", b"\t"), "row.names = FALSE"),
        (b"eid,icd_code,note,note\n1,2,3,4\n", "column 'note': 2 columns have this name"),
    ],
)
def test_an_unusable_file_is_refused_with_its_cause(saved, content, message):
    with pytest.raises(InputError, match=f"table.csv.*{message}"):
        read(saved(content))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: there is no such file"):
        open_table(str(tmp_path / "absent.csv"))


@pytest.mark.parametrize("content", [b"7\n8\n", b"\xef\xbb\xbf7\r\n\r\n8", b'"7",\n"8",\n'])
def test_a_list_without_a_header_keeps_its_first_row(saved, content):
    assert open_table(saved(content), names=["eid"]).read(["eid"])["eid"].to_pylist() == ["7", "8"]


def test_nan_is_missing_unless_the_caller_must_tell_it_from_an_empty_cell(saved):
    location = saved(b"id,score\n1,NaN\n2,NA\n")
    assert open_table(location).read(["score"])["score"].to_pylist() == [None, None]
    assert open_table(location, keep_nan=True).read(["score"])["score"].to_pylist() == ["NaN", None]


def test_a_header_alone_gives_no_rows(saved):
    assert read(saved(b"eid,icd_code,note")) == {name: [] for name in ROWS}


def test_thirty_thousand_columns(saved):
    header = ",".join(["eid", *(f'"{field}-0.0"' for field in range(30_000))])
    rows = [",".join([str(row), *map(str, range(row, row + 30_000))]) for row in range(3)]
    table = open_table(saved("\n".join([header, *rows]).encode()))
    assert table.read(["29999-0.0"])["29999-0.0"].to_pylist() == ["29999", "30000", "30001"]


@pytest.mark.parametrize("seed", range(25))
def test_parts_and_chunks_of_any_size_give_what_was_written(saved, monkeypatch, seed):
    rng = random.Random(seed)
    words = ["a", "é", "x,y", "x;y", "x\ty", 'q"q', "0410", "", *["two\nlines\nmore"] * (seed % 2)]
    rows = [[str(row), rng.choice(words), rng.choice(words)] for row in range(200)]
    text = io.StringIO()
    quoting = rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
    csv.writer(text, delimiter=rng.choice(",;\t"), quoting=quoting).writerows([list(ROWS), *rows])
    monkeypatch.setattr(delimited, "CHUNK_BYTES", rng.randint(5, 400))

    table = pickle.loads(pickle.dumps(open_table(saved(text.getvalue().encode()), ["eid"])))
    parts = table.parts(rng.randint(20, 600))
    batches = [batch for part in parts for batch in table.batches(list(ROWS), part)]

    assert len(parts) > 1
    found = [list(row.values()) for row in pa.Table.from_batches(batches).to_pylist()]
    assert found == [[cell or None for cell in row] for row in rows]


def test_a_broken_row_in_a_later_part_is_named_by_its_line_in_the_file(saved):
    table = open_table(saved(CLEAN + b"4,I10,x\n" * 100 + b"5,I10\n"))
    with pytest.raises(InputError, match="line 105"):
        list(table.batches(["eid"], table.parts(200)[-1]))


def test_parquet_keeps_its_types_and_divides_by_row_group(tmp_path):
    location = str(tmp_path / "no_extension")
    codes = pa.array([" I10", "", "I21"]).dictionary_encode()
    pq.write_table(pa.table({"EID": [1, 2, 3], "icd_code": codes}), location, row_group_size=1)
    table = open_table(location)
    by_part = [
        batch for part in table.parts(1) for batch in table.batches(["eid", "icd_code"], part)
    ]
    assert [batch.to_pylist() for batch in by_part] == [
        [{"eid": 1, "icd_code": "I10"}],
        [{"eid": 2, "icd_code": None}],
        [{"eid": 3, "icd_code": "I21"}],
    ]


def test_public_exports_read_as_pandas_reads_them(reference_data):
    import pandas as pd

    files = [path for path in (reference_data / "emr").rglob("*.*") if path.suffix != ".md"]
    assert len(files) > 20
    for path in files:
        separator = "," if path.suffix == ".csv" else "\t"
        expected = pd.read_csv(path, sep=separator, dtype=str, encoding="latin-1", index_col=False)
        table = open_table(str(path))
        assert list(table.columns) == list(expected.columns), path.name
        first = table.columns[0]
        found = table.read(table.columns)[first].fill_null("").to_pylist()
        assert found == expected[first].fillna("").str.strip().tolist(), path.name


def test_brackets_and_slashes_in_a_header_are_ignored(saved):
    location = saved(b"Cholesterol (mmol/L),HDL mmol/L,SBP [mmHg],HDL (mg/dL)\n5,1,120,39\n")
    wanted = {"cholesterol_mmol_l": ["5"], "hdl_mmol_l": ["1"], "sbp_mmhg": ["120"]}
    assert read(location, list(wanted)) == wanted


@pytest.mark.parametrize(
    ("first_row", "ending"),
    [
        ("Patient ID,Smoker,HbA1c", ". The columns are 'Patient ID', 'Smoker', 'HbA1c'"),
        ("smoker" + ",x" * 24, "'x', 'x' and 5 more"),
        ("secret,left,yes", "no column 'person_id'"),
        ("P17,smoker,secret", "no column 'person_id'"),
        ("abc,smoker,secret.jpg", "no column 'person_id'"),
    ],
)
def test_a_missing_column_is_told_with_the_header_but_never_with_values(saved, first_row, ending):
    with pytest.raises(InputError) as raised:
        open_table(saved(first_row.encode()), ["person_id", "smoker"]).require(["person_id"])
    assert str(raised.value).endswith(ending)


@pytest.mark.parametrize("above", [b"", CLEAN + b"4,I10,x\n" * 40])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_line_past_the_limit_is_refused(saved, monkeypatch, above, pack):
    monkeypatch.setattr(delimited, "LONGEST_LINE_BYTES", 1 << 20)
    monkeypatch.setattr(delimited, "CHUNK_BYTES", 1000)
    with pytest.raises(InputError, match="a line is longer than the limit of 1 MB"):
        read(saved(pack(above + b"5,I10," + b"x" * (2 << 20))))


@pytest.mark.parametrize("columns", [50_001, 1_000_000])
def test_columns_past_the_limit_are_refused(saved, columns):
    with pytest.raises(InputError, match="more than the limit of 50,000 columns"):
        open_table(saved(b"eid" + b",x" * (columns - 1) + b"\n"), ["eid"])


def test_a_workbook_that_unpacks_past_the_limit_is_refused(saved, monkeypatch):
    monkeypatch.setattr(workbooks, "LARGEST_WORKBOOK_BYTES", 1 << 20)
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", b" " * (2 << 20))
    with pytest.raises(InputError, match="over the limit of 1 MB"):
        open_table(saved(packed.getvalue()))
