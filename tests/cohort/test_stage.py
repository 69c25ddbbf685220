"""The stage as a whole: splits, extra columns, attrition, and running unattended."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cvd_core import splits, tables
from cvd_core.errors import InputError
from spark_etl.cohort import stage
from spark_etl.cohort.check import check_cohort
from spark_etl.sources import records
from tests.cohort.exports import HOSPITAL, build, edited, facts_of, make_study, refusal, write_files

MANIFEST = """
    person_id,image,age,label,camera
    007,7l.png,60,1,Topcon
    007,7r.png,60,1,Canon
    8,8l.png,45,0,Topcon
    9,9l.png,70,0,
"""


def manifest(folder, text=MANIFEST, files=None, **options):
    files = {"m.csv": text} | (files or {})
    return make_study(folder, files, "manifest", path="records/m.csv", **options)


def counts(study, name):
    return pd.read_csv(Path(study.layout.cohort_folder("c"), f"{name}.csv"))


def test_a_fifth_of_people_are_held_out_whoever_else_is_there():
    ids = [str(number) for number in range(20_000)]
    held_out = splits.is_internal(ids, 0, 0.2)
    assert held_out.mean() == pytest.approx(0.2, abs=0.01)
    assert (splits.is_internal(ids[::-7], 0, 0.2) == held_out[::-7]).all()
    assert abs(np.corrcoef(held_out, splits.is_internal(ids, 1, 0.2))[0, 1]) < 0.03
    assert abs(np.corrcoef(held_out, splits.uniform(ids, 0, "sampling"))[0, 1]) < 0.03


def test_all_of_a_persons_photographs_fall_on_one_side(tmp_path):
    lines = [f"{person},{person}{eye}.png" for person in range(100) for eye in "lr"]
    rows = build(manifest(tmp_path, "\n".join(["person_id,image", *lines]), role="development"))
    assert set(rows["split"]) == {"development", "internal"}
    assert rows.groupby("person_id")["split"].nunique().max() == 1


def test_a_manifests_own_split_is_kept_unless_it_divides_a_person(tmp_path):
    text = "person_id,image,split\n1,a.png,internal\n1,b.png,\n2,c.png,Development"
    rows = build(manifest(tmp_path, text, role="development"))
    assert rows["split"].tolist() == ["internal", "internal", "development"]
    with pytest.raises(InputError, match="in both development and internal"):
        build(manifest(tmp_path, text.replace("2,c", "1,c"), role="development"))


def test_extra_columns_are_joined_and_filtered_on_with_each_loss_counted(tmp_path):
    files = {
        "grades.csv": "image,grade\n7l.png,1\n7r.png,3\n8l.png,1\n9l.png,1",
        "drugs.csv": "eid,statin\n007,yes\n8,no",
    }
    keys = """
        extras = [{ file = "records/grades.csv", by = "image" }, { file = "records/drugs.csv" }]
        filters = [
            { column = "grade", keep = [1, 2] },
            { column = "age", min = 50 },
            { column = "camera", drop = "canon" },
        ]
    """
    study = manifest(tmp_path, files=files, keys=keys)
    rows = build(study).fillna("")
    assert rows["statin"].tolist() == ["yes", "yes", "no", ""]
    assert rows["exclusion"].tolist() == ["", "filter_grade", "filter_age", ""]
    assert rows["label"].tolist() == [1, "", "", 0]
    assert counts(study, "attrition").to_numpy().tolist() == [
        ["listed", 3, 4, 0, 0],
        ["withdrawn", 3, 4, 0, 0],
        ["filter_grade", 3, 3, 0, 1],
        ["filter_age", 2, 2, 1, 1],
        ["filter_camera", 2, 2, 0, 0],
    ]


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("person_id,statin\n8,1\n8,0", "data rows 1 and 2 are about the same person"),
        ("person_id,statin\n1,1", "no cell matches a person"),
        ("person_id,statin\n7,1\n8,1", "only in leading zeros"),
        ("person_id,Age\n8,1", "a column of this name already"),
        ("person_id,statins\n8,1", "no column 'statin'. Did you mean 'statins'"),
    ],
)
def test_faulty_extra_columns_are_refused(tmp_path, extra, message):
    keys = 'extras.file = "records/x.csv"\nfilters = { column = "statin", keep = 1 }'
    assert message in refusal(manifest(tmp_path, files={"x.csv": extra}, keys=keys))


def test_an_extra_column_never_replaces_one_of_the_manifest(tmp_path):
    text, extra = "person_id,image,bmi\n8,a.png,30", {"x.csv": "person_id,bmi\n8,25"}
    study = manifest(tmp_path, text, files=extra, keys='extras.file = "records/x.csv"')
    assert "a column of this name already" in refusal(study)


def test_an_extra_column_spelt_like_a_variable_takes_its_name(tmp_path):
    extra = {"x.csv": "person_id,BMI,eGFR,Waist\n8,25,90,80"}
    rows = build(manifest(tmp_path, files=extra, keys='extras.file = "records/x.csv"'))
    assert rows.loc[2, ["bmi", "egfr", "Waist"]].tolist() == [25, 90, 80]


def test_a_row_of_units_leaves_an_extra_column_numeric(tmp_path):
    extra = {"x.csv": "person_id,bmi\n,kg/m2\n007,21.5\n8,30"}
    rows = build(manifest(tmp_path, files=extra, keys='extras.file = "records/x.csv"'))
    assert rows["bmi"].dropna().tolist() == [21.5, 21.5, 30]


@pytest.mark.parametrize("value", ["1", "true"])
def test_a_filter_on_a_column_of_booleans_takes_numbers_too(tmp_path, value):
    flags = pd.DataFrame({"person_id": ["007", "8"], "statin": [True, False]}).to_parquet()
    keys = f'extras.file = "records/x.parquet"\nfilters = {{ column = "statin", drop = {value} }}'
    rows = build(manifest(tmp_path, files={"x.parquet": flags}, keys=keys))
    assert rows["exclusion"].notna().tolist() == [True, True, False, False]


def test_a_code_for_missing_is_no_number_and_a_filter_may_still_name_it(tmp_path):
    text = "person_id,image,waist\n1,a.png,90\n2,b.png,-999\n3,c.png,101"
    extra = {"x.csv": "person_id,hip\n1,-99\n2,100.5\n3,99"}
    keys = 'extras.file = "records/x.csv"\nfilters = { column = "waist", drop = -999 }'
    rows = build(manifest(tmp_path, text, files=extra, keys=keys))
    assert rows[["waist", "hip"]].fillna(0).to_numpy().tolist() == [[90, 0], [0, 100.5], [101, 99]]
    assert rows["exclusion"].notna().tolist() == [False, True, False]


def test_eyes_that_differ_in_label_are_no_problem(tmp_path):
    assert (
        check_cohort(manifest(tmp_path, "person_id,image,label\n1,l.png,0\n1,r.png,1"), "c") == []
    )


def test_check_samples_the_whole_manifest_for_absent_photographs(tmp_path, capsys):
    text = "\n".join(["person_id,image", *(f"{n},{n:03}.png" for n in range(400))])
    problems = check_cohort(manifest(tmp_path, text), "c", find_photographs=True)
    assert "none of a sample" in problems[0]
    study = manifest(tmp_path, text, files={f"{n:03}.png": b"" for n in range(300)})
    assert check_cohort(study, "c", find_photographs=True) == []
    absent = re.search(r"(\d+) of 200 sampled photographs do not exist", capsys.readouterr().err)
    assert 35 < int(absent[1]) < 65


def test_a_manifest_gives_each_outcome_its_own_columns_and_attrition(tmp_path):
    text = """
        ID,image,age,label,gout_time_days,gout_event,gout_exclusion
        1,a.png,60,1,365.25,2,
        2,b.png,70,0,730.5,1,unsure
        3,c.png,30,0,730.5,1,
    """
    keys = """
        columns.person_id = "ID"
        event_codes = [1, 2]
        filters = { column = "AGE", min = 40 }
    """
    study = manifest(tmp_path, text, keys=keys, top='outcomes = ["dr", "gout"]')
    rows = build(study).fillna("")
    assert rows["label"].tolist() == rows["dr_label"].tolist() == [1, 0, ""]
    assert (rows["gout_time_years"].tolist(), rows["gout_event"].tolist()) == (
        [1, "", ""],
        [1, "", ""],
    )
    assert counts(study, "attrition-gout")["step"].tolist()[2:] == ["unsure", "filter_AGE"]
    dr, gout = facts_of(study).outcomes.values()
    assert (dr.has_labels, dr.no_follow_up) == (True, "not_in_manifest")
    assert (gout.has_labels, gout.no_follow_up, gout.attrition[-1].people) == (False, None, 1)
    assert not facts_of(study).has_withdrawal_list


def test_an_empty_cohort_says_which_rule_emptied_it(tmp_path):
    with pytest.raises(InputError, match="the rule filter_age excluded the last 4 of 4"):
        build(manifest(tmp_path, keys='filters = { column = "age", max = 20 }'))


def test_an_unchanged_rerun_does_nothing_and_says_so(tmp_path, capsys):
    study = manifest(tmp_path)
    build(study)
    written = {path: path.stat().st_mtime_ns for path in (tmp_path / "out").rglob("*.*")}
    build(study)
    assert "up to date" in capsys.readouterr().err
    assert {path: path.stat().st_mtime_ns for path in (tmp_path / "out").rglob("*.*")} == written


def test_a_refresh_records_what_changed_and_forgets_the_withdrawn(tmp_path):
    study = manifest(tmp_path, files={"w1.csv": b""}, keys='withdrawals = "records/w*.csv"')
    build(study)
    grown = MANIFEST.replace("45,0", "45,1") + "    10,10l.png,50,0,\n"
    write_files(tmp_path / "records", {"m.csv": grown, "w2.csv": "7"})
    assert build(study)["person_id"].tolist() == ["10", "8", "9"]
    change = counts(study, "changes").iloc[-1]
    assert change[["new_photographs", "new_cases", "withdrawals"]].tolist() == [1, 1, 1]
    assert counts(study, "attrition").iloc[1].tolist() == ["withdrawn", 3, 3, 1, 2]


def with_withdrawals(folder, people, listed):
    text = "\n".join(["person_id,image", *(f"{id},{id}.png" for id in people.split())])
    return manifest(folder, text, {"w.csv": listed}, keys='withdrawals = "records/w.csv"')


@pytest.mark.parametrize(
    ("people", "listed", "message"),
    [
        ("ZQ1000066 ZQ1000067", "eid\n1000099", "1 id(s) have another shape"),
        ("ZQ1000066 ZQ1000067", "ZQ1000067\n1000066", "1 id(s) have another shape"),
        ("1000066 1000067", "ZQ1000099", "1 id(s) have another shape"),
        ("1000023 1000067", "1000023,2020-01-01", "one id a line"),
    ],
)
def test_a_list_that_would_miss_its_people_is_refused(tmp_path, people, listed, message):
    study = with_withdrawals(tmp_path, people, listed)
    assert message in refusal(study)
    with pytest.raises(InputError) as caught:
        build(study)
    assert message in str(caught.value) and "1000" not in str(caught.value).rpartition("w.csv")[2]


@pytest.mark.parametrize(
    ("people", "listed", "ids", "matched"),
    [
        ("1000023 1000067", "999\n1.000.023", 2, 1),
        ("1000023 1000067", "1 000 023\n1 000 099", 2, 1),
        ("1000066 1000067", "1000098\n1000099", 2, 0),
        ("1000066 1000067", "eid", 1, 0),
        ("ZQ1 ZQ2", "zq1\nZQ1\nZQ3", 2, 1),
        ("3fa9-c1 b07e-55", "77ab-0d", 1, 0),
        ("anne bert", "anne\ncarl", 2, 1),
    ],
)
def test_a_list_may_match_nobody_and_is_counted(tmp_path, capsys, people, listed, ids, matched):
    assert len(build(with_withdrawals(tmp_path, people, listed))) == 2 - matched
    assert f"{ids} id(s) listed, matching {matched} of" in capsys.readouterr().err


@pytest.mark.parametrize("unit", ["person", "photograph"])
def test_check_refuses_a_column_of_too_many_categories(tmp_path, unit):
    text = "\n".join(["person_id,image,postcode", *(f"{n},{n}.png,P{n}" for n in range(200))])
    keys = f'[analysis]\nunit = "{unit}"\nadjust_for = ["postcode"]'
    assert "'postcode': it has more than" in refusal(manifest(tmp_path, text, keys=keys))


def test_of_two_overlapping_runs_one_publishes_and_the_other_says_so(tmp_path, monkeypatch, capsys):
    study, assemble = manifest(tmp_path), stage.assemble

    def overtaken(*arguments):
        monkeypatch.undo()
        stage.build_cohorts(study)
        return assemble(*arguments)

    monkeypatch.setattr(stage, "assemble", overtaken)
    assert len(build(study)) == 4
    assert "another run published it first" in capsys.readouterr().err
    assert len(counts(study, "changes")) == 1


def test_a_failed_run_leaves_the_last_good_cohort(tmp_path):
    study = manifest(tmp_path)
    good = build(study)
    write_files(tmp_path / "records", {"m.csv": "person_id,age\n1,50"})
    with pytest.raises(InputError):
        build(study)
    pd.testing.assert_frame_equal(pd.read_parquet(study.layout.cohort("c")), good)


@pytest.mark.slow
@pytest.mark.parametrize(("killed_at", "rows_left"), [(1, 4), (2, 5)])
def test_a_run_killed_while_publishing_blocks_nothing(tmp_path, killed_at, rows_left):
    study = manifest(tmp_path)
    build(study)
    write_files(tmp_path / "records", {"m.csv": MANIFEST + "    10,10l.png,50,0,\n"})
    script = f"""if True:
        import itertools, os
        from cvd_core.study import load_study
        from spark_etl.cohort.stage import build_cohorts
        calls = itertools.count(1)
        os.fsync = lambda _: next(calls) == {killed_at} and os.kill(os.getpid(), 9)
        build_cohorts(load_study("study.toml"))
    """
    assert (
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -signal.SIGKILL
    )
    assert len(tables.read_table(study.layout.cohort("c"))) == rows_left
    assert len(build(study)) == counts(study, "attrition")["photographs"][0] == 5
    left = os.listdir(study.layout.cohort_folder("c"))
    assert rows_left == 5 or sorted(left) == ["attrition.csv", "changes.csv", "cohort.parquet"]


def test_ansi_mode_and_the_division_of_work_change_nothing(spark, tmp_path, monkeypatch, capfd):
    files = edited("diagnoses.csv", "2010-04-03", "2010-13-45")
    files = edited("people.csv", ",end_date", ",other", files)
    files |= {"own.csv": "person_id,BMI,creatinine_umol_l\n101,high,61.88"}
    keys = 'extras.file = "records/own.csv"'
    one = make_study(tmp_path / "one", files, keys=keys)
    expected = build(one)
    monkeypatch.setattr(records, "SMALLEST_PART_BYTES", 30)
    ansi = spark.conf.get("spark.sql.ansi.enabled")
    spark.conf.set("spark.sql.ansi.enabled", str(ansi != "true"))
    try:
        found = build(many := make_study(tmp_path / "many", files, keys=keys))
    finally:
        spark.conf.set("spark.sql.ansi.enabled", ansi)
    pd.testing.assert_frame_equal(*(rows.drop(columns="image_uri") for rows in (found, expected)))
    assert (found["bmi"][0], round(found["egfr"][0])) == ("high", 96)
    for study in (one, many):
        assert list(facts_of(study).bad_cells.values()) == [1]
        assert facts_of(study).primary.no_follow_up == "no_end_of_records"
    assert "2010-13-45" not in "".join(capfd.readouterr())


def test_a_fault_met_in_a_task_is_one_plain_error(spark, tmp_path):
    files = HOSPITAL | {"diagnoses.csv": 'person_id,code,icd_version,date\n101,"I21,10,2010-01-01'}
    with pytest.raises(InputError, match=r"^\S+diagnoses.csv, line 2: a quote is opened[^\n]*$"):
        build(make_study(tmp_path, files))
