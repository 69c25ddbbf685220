"""Reading anyone's scores, and analysing them on Spark."""

import json
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cvd_app import stages
from cvd_core import tables
from cvd_core.errors import InputError
from cvd_core.outputs.provenance import Provenance
from cvd_core.results import load_results
from spark_etl.analysis import plan, stage
from spark_etl.analysis.plan import compute_on_spark
from tests.analysis.samples import OPTIONS, compute, figure, read, saved, two_eyes


@pytest.mark.parametrize(
    ("column", "cell", "cause"),
    [
        ("a", "inf", "not a finite number"),
        ("a", "-Infinity", "not a finite number"),
        ("a", "NaN", "not a finite number"),
        ("a", "1e999", "not a finite number"),
        ("a", "secret", "not a finite number"),
        ("image_id", "P00000-L", "same photograph"),
        ("time_years", "-0.25", "from 0 to 120"),
        ("time_years", "3650", "number of years"),
        ("time_years", "", "only one of"),
        ("event", "3", "censored"),
        ("label", "maybe", "1 or 0"),
        ("person_id", "", "empty"),
    ],
)
def test_a_bad_cell_is_refused_by_row_without_its_value(tmp_path, column, cell, cause):
    rows = two_eyes(10).assign(label=0, time_years=1.5, event=0).astype(object)
    rows.loc[6, column] = cell
    with pytest.raises(InputError, match=cause) as refusal:
        stage.analyze_scores(str(saved(rows, tmp_path)), ["a"], str(tmp_path / "out"))
    message = str(refusal.value).replace(str(tmp_path), "")
    assert column in message
    assert " 7" in message
    assert len(cell) < 2 or cell not in message
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda r: r.drop(columns="a"), {}, "no column 'a'"),
        (lambda r: r.drop(columns="event"), {}, "no column 'event'"),
        (lambda r: r[["person_id", "a"]], {}, "needs a column 'label'"),
        (lambda r: r.assign(label=None, time_years=None, event=None), {}, "no row has an outcome"),
        (lambda r: r[["person_id", "a"]].assign(lable=1), {}, "If 'lable' is label"),
        (lambda r: r.rename(columns={"event": "Status"}), {}, "If 'Status' is event"),
        (lambda r: r[:0], {}, "no rows"),
        (lambda r: r.assign(a=None), {}, "every cell is empty"),
        (lambda r: r, {"subgroups": ["b"]}, "too many groups"),
        (lambda r: r, {"subgroups": ["person_id"]}, "identifies people"),
        (lambda r: r, {"control_fraction": 20}, "at most 1"),
        (lambda r: r, {"seed": -1}, "0 or more"),
    ],
)
def test_a_wrong_table_or_option_is_refused(tmp_path, change, options, cause):
    path = saved(change(two_eyes(40)), tmp_path)
    with pytest.raises(InputError, match=cause):
        stage.analyze_scores(str(path), ["a"], str(tmp_path / "out"), **options)


@pytest.mark.parametrize(
    ("headers", "cost"),
    [
        ({"label": "lable"}, "no AUROC"),
        ({"time_years": "Follow-up years", "event": "Status"}, "no survival analysis"),
        ({"age": "Age (years)", "sex": "Gender"}, "no such adjustment"),
    ],
)
def test_a_misnamed_column_is_mentioned_with_its_cost(tmp_path, capsys, headers, cost):
    rows = two_eyes(20)
    read(saved(rows.rename(columns=headers), tmp_path), ["a"])
    said = capsys.readouterr().err
    used = re.search(r"Columns used: (.*)\.", said)[1].split(", ")
    assert set(used) == set(rows) - {"b", *headers}
    assert f"Without {', '.join(headers)}: {cost}" in said
    assert re.findall(r"If '(.*?)' is (\w+)", said) == [(h, name) for name, h in headers.items()]


def test_a_dataframe_gives_the_figures_of_its_file_and_leaves_no_rows_behind(tmp_path):
    rows, out = two_eyes(60).astype({"sex": "category"}), tmp_path / "out"
    rows.loc[3, "a"] = np.nan
    rows["site"] = [1, "north"] * 60
    path = str(saved(rows, tmp_path))
    expected = stage.analyze_scores(path, ["a"], str(tmp_path), subgroups=["site"]).estimates
    stage.analyze_scores(rows[:50], "a", str(out), subgroups="site")
    ours = stages.analyze_scores(rows.rename(columns=str.upper), "a", out, subgroups="site")
    pd.testing.assert_frame_equal(ours.estimates, expected)
    assert "site=north" in set(expected["subset"])
    files = [file for file in out.rglob("*.*") if file.suffix != ".png"]
    assert {file.suffix for file in files} <= {".csv", ".json", ".html", ".svg", ".log"}
    assert not any("P000" in file.read_text() for file in files)


def test_nan_in_parquet_is_refused(tmp_path):
    pq.write_table(
        pa.table({"person_id": [1, 2], "label": [0, 1], "a": [0.1, np.nan]}), tmp_path / "s"
    )
    with pytest.raises(InputError, match="row 2: the score is not a finite"):
        read(tmp_path / "s", ["a"])


def test_parquet_and_a_european_spreadsheet_give_the_same_figures(tmp_path):
    rows = two_eyes(60)
    rows.to_parquet(tmp_path / "scores.parquet")
    rows.rename(columns=str.upper).to_csv(
        tmp_path / "excel.csv",
        sep=";",
        decimal=",",
        encoding="utf-8-sig",
        na_rep="NaN",
        index=False,
    )
    plain = compute([read(saved(rows, tmp_path), ["b"])])
    for name in ("scores.parquet", "excel.csv"):
        assert compute([read(tmp_path / name, ["b"])]) == plain


def test_people_with_the_disease_are_not_at_risk_even_if_given_a_time(tmp_path):
    rows = two_eyes(40)
    sample = read(saved(rows.fillna(1), tmp_path), ["a"])
    assert np.isfinite(sample.time).sum() == (rows["label"] == 0).sum()


@pytest.mark.parametrize("partitions", [1, 7, 200])
def test_row_order_and_partitions_change_nothing(spark, tmp_path, partitions):
    rows = two_eyes(150)
    expected = compute([read(saved(rows, tmp_path), ["a", "b"])])
    shuffled = read(saved(rows.sample(frac=1, random_state=partitions), tmp_path), ["a", "b"])
    assert compute_on_spark([shuffled], OPTIONS, partitions) == expected


def test_a_small_table_is_analysed_without_starting_spark(tmp_path):
    check = (
        "import sys; from spark_etl.analysis.stage import analyze_scores as analyse; "
        "analyse(sys.argv[1], ['a'], sys.argv[2]); "
        "assert not {'pyspark', 'scipy.stats'} & set(sys.modules)"
    )
    scores = saved(two_eyes(50), tmp_path)
    subprocess.run([sys.executable, "-c", check, scores, tmp_path], check=True)
    assert figure(load_results(str(tmp_path)).estimates, "auroc")["n"] == 100


@pytest.mark.parametrize(("resamples", "submitted"), [(100_000, False), (100, True)])
def test_much_work_or_a_submitted_job_runs_on_spark(
    spark, tmp_path, monkeypatch, resamples, submitted
):
    if submitted:
        monkeypatch.setenv("PYSPARK_GATEWAY_PORT", "0")
    sample, jobs = read(saved(two_eyes(40), tmp_path), ["a", "b"]), f"{resamples} resamples"
    spark.sparkContext.setJobGroup(jobs, "")
    plan.compute([sample], replace(OPTIONS, resamples=resamples))
    assert len(spark.sparkContext.statusTracker().getJobIdsForGroup(jobs)) == 1


def test_results_are_published_loaded_and_kept_until_the_file_changes(tmp_path):
    rows, out = two_eyes(100).rename(columns={"a": "=a+1"}), tmp_path / "out"

    def analyse():
        return stage.analyze_scores(str(tmp_path / "scores.csv"), ["=a+1"], str(out))

    saved(rows, tmp_path)
    assert figure(analyse().estimates, "auroc", model="=a+1")["n"] == 200
    written = pd.read_csv(out / "estimates.csv")
    fixed = "cohort split model subset statistic term estimate ci_low ci_high p_value n method note"
    assert " ".join(written.columns).startswith(fixed)
    assert set(written["model"]) == {"'=a+1"}
    assert json.loads((out / "analysis.json").read_text())["facts"]["clustered"] == ["scores/all"]
    assert not any("P000" in file.read_text() for file in out.rglob("*.*"))

    published = (out / "estimates.csv").stat().st_mtime_ns
    analyse()
    assert (out / "estimates.csv").stat().st_mtime_ns == published
    saved(rows[:150], tmp_path)
    assert figure(analyse().estimates, "auroc", model="=a+1")["n"] == 150
    (out / "curves" / "roc.csv").unlink()
    with pytest.raises(InputError, match="no finished analysis"):
        load_results(str(out))


@pytest.mark.parametrize("synthetic", [True, False])
def test_scores_of_a_model_that_learnt_from_synthetic_data_stay_marked(tmp_path, synthetic):
    scores, made = str(tmp_path / "scores.parquet"), Provenance(kind="scores")
    rows = pa.Table.from_pandas(two_eyes(30), preserve_index=False)
    tables.publish_table(scores, rows, made.with_facts(synthetic=synthetic))
    assert stage.analyze_scores(scores, ["a"], str(tmp_path)).provenance.synthetic == synthetic
