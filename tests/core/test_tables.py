import csv

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvd_core import tables
from cvd_core.errors import InputError
from cvd_core.provenance import Provenance

ROWS = pa.table({"person_id": ["007", "8"]})


def test_a_table_is_current_until_a_setting_or_input_changes(tmp_path):
    location = str(tmp_path / "cohort.parquet")
    made = Provenance(kind="cohort", settings={"seed": 0}, upstream={"records": "a"})
    assert not tables.is_current(location, made)
    tables.publish_table(location, ROWS, made.with_facts(people=2))
    assert pq.read_table(location).to_pydict() == ROWS.to_pydict()
    assert tables.is_current(location, made)
    assert not tables.is_current(location, made.model_copy(update={"settings": {"seed": 1}}))
    assert not tables.is_current(location, made.model_copy(update={"upstream": {"records": "b"}}))


def test_a_failure_in_mid_table_leaves_the_old_one(tmp_path):
    location, made = str(tmp_path / "t.parquet"), Provenance(kind="cohort")
    tables.publish_table(location, ROWS, made)
    with (
        pytest.raises(ZeroDivisionError),
        tables.publishing_table(location, ROWS.schema, made) as out,
    ):
        out.write(ROWS.slice(1))
        raise ZeroDivisionError
    assert tables.read_table(location).num_rows == 2
    assert [path.name for path in tmp_path.iterdir()] == ["t.parquet"]


def test_a_newer_or_foreign_table_is_refused(tmp_path):
    location = str(tmp_path / "t.parquet")
    tables.publish_table(location, ROWS, Provenance(kind="cohort", format_version=3))
    with pytest.raises(InputError, match=r"format version 3.*Upgrade cvd"):
        tables.read_table(location)
    pq.write_table(ROWS, location)
    with pytest.raises(InputError, match="not written by cvd"):
        tables.read_table(location)


def test_text_cannot_run_in_a_spreadsheet_and_numbers_stay_numbers(tmp_path):
    frame = pd.DataFrame({"=name": ["=1+1", " @x", "-5", None], "value": [-1.5, 2, 3, 4]})
    tables.write_csv(str(tmp_path / "t.csv"), frame)
    assert list(csv.reader((tmp_path / "t.csv").read_text().splitlines())) == [
        ["'=name", "value"],
        ["'=1+1", "-1.5"],
        ["' @x", "2.0"],
        ["-5", "3.0"],
        ["", "4.0"],
    ]


@given(st.lists(st.tuples(st.text('=+-@ ,"aNA01\n'), st.floats(-1e300, 1e300)), min_size=1))
def test_csv_reads_back_exactly(tmp_path_factory, rows):
    location = str(tmp_path_factory.getbasetemp() / "round-trip.csv")
    tables.write_csv(location, pd.DataFrame(rows, columns=["term", "estimate"]))
    assert list(tables.read_csv(location, ["term"]).itertuples(index=False, name=None)) == rows
