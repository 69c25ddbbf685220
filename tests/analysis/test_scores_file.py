"""Reading anyone's table of scores."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cvd_app import stages
from cvd_core import tables
from cvd_core.errors import InputError
from cvd_core.provenance import Provenance
from cvd_core.results import load_results
from tests.analysis.samples import analyse, analyze_table, one, saved, two_eyes


@pytest.mark.parametrize(
    ("column", "cell", "cause"),
    [
        ("a", "inf", "not a finite number"),
        ("a", "-Infinity", "not a finite number"),
        ("a", "NaN", "not a finite number"),
        ("a", "1e999", "not a finite number"),
        ("a", "secret", "not a finite number"),
        ("a", "-999", "code for a missing value"),
        ("a", "-1", "code for a missing value"),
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
        analyze_table(str(saved(rows, tmp_path)), ["a"], str(tmp_path / "out"))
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
        (lambda r: r.assign(time_years=r["time_years"] * 0), {}, "every time is 0"),
        (lambda r: r.assign(a=(r["a"] * 80).mask(r.index == 3, -999)), {}, "missing value"),
        (lambda r: r.assign(a=r["a"] * 100), {"horizon": 5}, "percentages"),
        (lambda r: r.drop(columns=["time_years", "event"]), {"horizon": 5}, "judged by follow-up"),
        (lambda r: r, {"horizon": 0}, "horizon: .* greater than 0"),
        (lambda r: r, {"horizon": 5, "risk_thresholds": [7.5]}, "write 7.5% as 0.075"),
        (lambda r: r, {"risk_thresholds": [0.1]}, "needs a horizon"),
        (lambda r: r, {"baseline": "a"}, "besides the baseline"),
        (lambda r: r, {"adjust": "bmi"}, "no column 'bmi'"),
        (lambda r: r, {"adjust": "event"}, "outcome"),
        (lambda r: r, {"event_codes": [1, 1]}, "all different"),
        (lambda r: r, {"outcome": ["mi", "stroke"]}, "'stroke_label'"),
        (lambda r: r, {"column_names": {"person": "image_id"}}, "Did you mean 'person_id'"),
    ],
)
def test_a_wrong_table_or_option_is_refused(tmp_path, change, options, cause):
    path = saved(change(two_eyes(40)), tmp_path)
    with pytest.raises(InputError, match=cause):
        analyze_table(str(path), ["a"], str(tmp_path / "out"), **options)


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
    analyse(rows.rename(columns=headers), tmp_path)
    said = capsys.readouterr().err
    used = re.search(r"Columns used: (.*)\.", said)[1].split(", ")
    assert set(used) == set(rows) - {"b", *headers}
    assert f"Without {', '.join(headers)}: {cost}" in said
    assert re.findall(r"If '(.*?)' is (\w+)", said) == [(h, name) for name, h in headers.items()]


def test_a_dataframe_gives_the_estimates_of_its_file_and_leaves_no_rows_behind(tmp_path):
    rows, out = two_eyes(60).astype({"sex": "category"}), tmp_path / "out"
    rows.loc[3, "a"] = np.nan
    rows["site"] = [1, "north"] * 60
    path = str(saved(rows, tmp_path))
    expected = analyze_table(path, ["a"], str(tmp_path), subgroups=["site"]).estimates
    analyze_table(rows[:50], "a", str(out), subgroups="site")
    ours = stages.analyze_scores(rows.rename(columns=str.upper), "a", out, subgroups="site")
    pd.testing.assert_frame_equal(ours.estimates, expected)
    assert "site=north" in set(expected["subset"])
    files = [file for file in out.rglob("*.*") if file.suffix not in (".png", ".pdf")]
    assert {file.suffix for file in files} <= {".csv", ".json", ".html", ".svg", ".log"}
    assert not any("P000" in file.read_text() for file in files)


def test_nan_in_parquet_is_refused(tmp_path):
    pq.write_table(
        pa.table({"person_id": [1, 2], "label": [0, 1], "a": [0.1, np.nan]}), tmp_path / "s"
    )
    with pytest.raises(InputError, match="row 2: the score is not a finite"):
        analyse(tmp_path / "s", tmp_path)


def test_parquet_and_a_european_spreadsheet_give_the_same_estimates(tmp_path):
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
    plain = analyse(rows, tmp_path, "b").estimates
    for name in ("scores.parquet", "excel.csv"):
        pd.testing.assert_frame_equal(analyse(tmp_path / name, tmp_path, "b").estimates, plain)


def test_people_with_the_disease_are_not_at_risk_even_if_given_a_time(tmp_path):
    rows = two_eyes(40)
    estimates = analyse(rows.fillna(1), tmp_path).estimates
    assert one(estimates, "harrell_c")["n"] == (rows["label"] == 0).sum()


def test_events_coded_as_in_r_are_refused_until_the_codes_are_given(tmp_path):
    rows = two_eyes(60).replace({"event": {2: 0}})
    expected, as_in_r = analyse(rows, tmp_path).estimates, rows.assign(event=rows["event"] + 1)
    with pytest.raises(InputError, match="--event-codes 1,2"):
        analyse(as_in_r, tmp_path)
    pd.testing.assert_frame_equal(
        analyse(as_in_r, tmp_path, event_codes=[1, 2]).estimates, expected
    )


def test_spaces_that_look_alike_make_one_subgroup(tmp_path):
    rows = two_eyes(10).assign(site=["North\xa0clinic", "North  clinic"] + ["North clinic"] * 18)
    estimates = analyse(rows, tmp_path, subgroups="site").estimates
    assert one(estimates, "auroc", subset="site=North clinic")["n"] == 20


def test_all_of_a_files_problems_come_in_one_message(tmp_path):
    rows = two_eyes(20).rename(columns={"person_id": "eid", "time_years": "futime"})
    rows = rows.assign(event=rows["event"].clip(0, 1) + 1, b=rows["b"].mask(rows.index == 4, -999))
    with pytest.raises(InputError) as refusal:
        analyse(rows, tmp_path, ["a", "b", "c"])
    for part in (
        '--column person_id="eid"',
        '--column time_years="futime"',
        "--event-codes",
        "'b', data row 5",
        "no column 'c'",
    ):
        assert part in str(refusal.value)


def test_a_file_is_taken_as_it_is(tmp_path):
    rows = two_eyes(80).assign(bmi=np.linspace(20, 35, 160), centre=[1, 1, 2, 2] * 40)
    options = {"horizon": 5, "adjust": ["bmi", "centre"], "outcome": "stroke"}
    expected = analyse(rows, tmp_path, **options).estimates
    theirs = rows.assign(
        time_years=rows["time_years"] * 12, event=rows["event"].map({0: "no", 1: "yes", 2: "died"})
    ).rename(columns={"person_id": "eid", "time_years": "futime", "event": "status", "bmi": "BMI"})
    names = {"person_id": "eid", "time_months": "futime", "event": "status"}
    ours = analyse(
        theirs, tmp_path, column_names=names, event_codes=["no", "yes", "died"], **options
    )
    pd.testing.assert_frame_equal(ours.estimates, expected)
    adjusted = one(ours.estimates, "hr_risk_factors", "score_per_sd", outcome="stroke")
    assert adjusted["covariates"] == "sex;age;diabetes;bmi;centre"


def test_results_are_published_loaded_and_kept_until_the_file_changes(tmp_path):
    rows, out = two_eyes(100).rename(columns={"a": "=a+1"}), tmp_path / "out"

    def run():
        return analyze_table(str(tmp_path / "scores.csv"), ["=a+1"], str(out))

    saved(rows, tmp_path)
    assert one(run().estimates, "auroc", model="=a+1")["n"] == 200
    written = pd.read_csv(out / "estimates.csv")
    fixed = "cohort split model subset statistic term estimate ci_low ci_high p_value n method note"
    assert " ".join(written.columns).startswith(fixed)
    assert set(written["model"]) == {"'=a+1"}
    assert [(s.rows, s.people) for s in load_results(str(out)).facts.samples] == [(200, 100)]
    assert not any("P000" in file.read_text() for file in out.rglob("*.*"))

    published = (out / "estimates.csv").stat().st_mtime_ns
    run()
    assert (out / "estimates.csv").stat().st_mtime_ns == published
    saved(rows[:150], tmp_path)
    assert one(run().estimates, "auroc", model="=a+1")["n"] == 150
    (out / "curves" / "roc.csv").unlink()
    with pytest.raises(InputError, match="no finished analysis"):
        load_results(str(out))


@pytest.mark.parametrize("synthetic", [True, False])
def test_scores_of_a_model_that_learnt_from_synthetic_data_stay_marked(tmp_path, synthetic):
    scores, made = str(tmp_path / "scores.parquet"), Provenance(kind="scores")
    rows = pa.Table.from_pandas(two_eyes(30), preserve_index=False)
    tables.publish_table(scores, rows, made.with_facts(synthetic=synthetic))
    assert analyze_table(scores, ["a"], str(tmp_path)).provenance.synthetic == synthetic
