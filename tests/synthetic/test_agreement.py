"""The Spark pipeline, the generator's stated truth and plain pandas give one cohort."""

from functools import cache
from pathlib import Path

import pandas as pd
import pytest

from benchmarks.cohort_agreement import disagreements
from benchmarks.cohort_pandas import Rules, build_cohort
from benchmarks.cohort_pandas_readers import read_biobank, read_tables
from benchmarks.cohort_wide import widen
from cvd_app.synthetic.export import FORMATS, write_export
from cvd_app.synthetic.hospital import FURTHER_COLUMNS
from cvd_core.outputs.freshness import photograph_files
from cvd_core.study import load_study
from spark_etl.cohort.listing import list_photographs, open_reader
from spark_etl.sources.identifiers import Roster
from spark_etl.sources.quality import Quality
from spark_etl.sources.scan import Scan

ONE_OF_EACH_LAYOUT = ["manifest", "tables", "mimic", "omop", "ukb", "ukb-split-gzip", "ukb-records"]
PANDAS_READERS = {"tables": read_tables, "ukb-records": read_biobank}
THREE_OUTCOMES = """outcomes = ["cvd", "heart_failure", "revascularisation"]
definitions.revascularisation.opcs4 = ["K40-K46", "K49", "K50", "K75"]"""
OTHER_RULES = {
    "paper": (
        'preset = "paper"\ndefinitions = { cvd = "harmonised", latent_months = 3 }',
        Rules(cvd="harmonised", latent_months=3, paper=True),
    ),
    "strict": (
        'definitions = { position = "primary", endpoint = "hard", latent_months = 0 }',
        Rules(latent_months=0, primary_only=True, hard_endpoint=True),
    ),
}


def truth_of(folder):
    return pd.read_parquet(folder / "truth.parquet")


def spark_cohort(folder, output, settings=""):
    from spark_etl.cohort.stage import build_cohorts

    variant = folder / f"{output.name}.toml"
    keys = f'output = "{output.as_posix()}"\n{settings}\n'
    variant.write_text(keys + (folder / "study.toml").read_text())
    study = load_study(variant)
    build_cohorts(study)
    return pd.read_parquet(study.layout.cohort("synthetic"))


@cache
def typed_rows(folder):
    """All that Spark is given: the photographs, and the rows that its tasks parse."""
    study = load_study(folder / "study.toml")
    reader, files = open_reader(study, "synthetic"), photograph_files(study.cohorts["synthetic"])
    photographs = list_photographs(study, "synthetic", reader, files).photographs
    parts = [(table, None) for table in range(len(reader.tables))]
    scan = Scan(reader, Roster.of(photographs)[0], parts)
    parsed = [rows for n, _ in parts for rows in scan.parse(n, scan.stored_rows(n), Quality())]
    rows = [row for table in parsed for row in table.to_pylist()]
    return photographs.drop_columns("image_uri").to_pylist(), sorted(map(repr, rows))


@pytest.mark.parametrize("format", [name for name in FORMATS if name not in ONE_OF_EACH_LAYOUT])
def test_another_spelling_of_an_export_gives_spark_the_same_rows(export, format):
    plain = "ukb-records" if format == "ukb-rap-records" else format.partition("-")[0]
    photographs, rows = typed_rows(export(format))
    assert len(rows) > 1000
    assert (photographs, rows) == typed_rows(export(plain))


@pytest.mark.parametrize("format", ONE_OF_EACH_LAYOUT)
def test_every_layout_gives_the_true_cohort(spark, export, tmp_path, format):
    folder = export(format)
    found, truth = spark_cohort(folder, tmp_path, THREE_OUTCOMES), truth_of(folder)
    assert disagreements(found, truth) == {}
    found, truth = (rows.set_index("image_id").sort_index() for rows in (found, truth))
    for column in FURTHER_COLUMNS.names:
        pd.testing.assert_series_equal(found[column], truth[column], rtol=1e-4)


@pytest.mark.parametrize("format", PANDAS_READERS)
def test_pandas_gives_the_true_cohort(export, format):
    found = build_cohort(PANDAS_READERS[format](export(format)), Rules())
    assert disagreements(found, truth_of(export(format))) == {}


def test_pandas_gives_the_true_cohort_with_the_pyarrow_parser(export):
    found = build_cohort(read_biobank(export("ukb-records"), "pyarrow"), Rules())
    assert disagreements(found, truth_of(export("ukb-records"))) == {}


@pytest.mark.parametrize("name", OTHER_RULES)
@pytest.mark.parametrize("format", PANDAS_READERS)
def test_spark_and_pandas_agree_under_other_definitions(spark, export, tmp_path, format, name):
    folder, (settings, rules) = export(format), OTHER_RULES[name]
    truth = truth_of(folder)
    expected = build_cohort(PANDAS_READERS[format](folder), rules)
    expected = expected.merge(truth[["image_id", "history"]])
    assert {"label", "event", "exclusion"} <= disagreements(expected, truth).keys()
    assert disagreements(spark_cohort(folder, tmp_path, settings), expected) == {}


def test_all_biobank_dialects_hold_the_same_people(export):
    for format in FORMATS:
        if format.startswith("ukb"):
            pd.testing.assert_frame_equal(truth_of(export(format)), truth_of(export("ukb")))


@pytest.mark.parametrize("format", ["manifest", "omop", "ukb"])
def test_formats_hold_the_same_people_but_for_what_only_one_can_record(export, format):
    tables, other = (truth_of(export(name)).drop(columns="image_id") for name in ("tables", format))
    apart = {"unknown_person", "records_start_next_day", "records_start_that_day", "did_not_know"}
    apart |= {"reported_cvd", "reported_cvd_at_second_visit", "case_who_reported_it"}
    people = pd.concat([tables, other]).query("history in @apart")["person_id"]
    shared = [
        rows[~rows["person_id"].isin(people)].reset_index(drop=True) for rows in (tables, other)
    ]
    assert len(shared[0]) > 1000
    pd.testing.assert_frame_equal(*shared)


def test_a_difference_in_any_kind_of_column_is_noticed(export):
    truth = truth_of(export("tables"))
    changed = truth.copy()
    row = truth.index[truth["history"] == "cvd_next_day"][0]
    changed.loc[row, ["label", "exclusion", "first_cvd_date"]] = [None, "under_18", None]
    changed.loc[row, "time_years"] += 1 / 365.25
    columns = ["label", "exclusion", "first_cvd_date", "time_years"]
    assert disagreements(changed, truth) == {column: ["cvd_next_day"] for column in columns}
    assert list(disagreements(truth.drop(row), truth)) == ["image_id"]


def test_an_export_of_30000_columns_gives_the_true_cohort(spark, tmp_path):
    folder = Path(write_export(tmp_path / "export", "ukb", 60, images="empty")).parent
    narrow = (folder / "records/participants_1.csv").rename(folder / "narrow.csv")
    widen(narrow, folder / "records/wide.csv", 30_000)
    assert disagreements(spark_cohort(folder, tmp_path / "out"), truth_of(folder)) == {}
