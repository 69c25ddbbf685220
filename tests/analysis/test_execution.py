"""Where the estimates are computed changes none of them."""

import subprocess
import sys

import pandas as pd
import pytest

from cvd_core.results import TABLES, load_results
from spark_etl.analysis import execution
from tests.analysis.samples import analyse, one, saved, two_eyes

ROWS = two_eyes(300).assign(
    a_confident=lambda rows: (rows["a"] - 0.5).abs() > 0.1,
    b=lambda rows: rows["b"].mask(rows.index < 9),
    death_label=lambda rows: rows["diabetes"],
    eye=["L", "R"] * 300,
)
OPTIONS = {"horizon": 5, "baseline": "b", "outcome": ["mi", "death"]}


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(execution, "stays_in_process", lambda is_small: True)
        return analyse(ROWS, tmp_path_factory.mktemp("here"), **OPTIONS)


def assert_shuffled_rows_give(expected, folder):
    ours = analyse(ROWS.sample(frac=1, random_state=0), folder, **OPTIONS)
    for table in TABLES:
        pd.testing.assert_frame_equal(
            getattr(ours, table), getattr(expected, table), check_exact=True
        )


def test_threads_change_nothing(expected, tmp_path, monkeypatch):
    monkeypatch.setattr(execution, "_ROWS_FOR_THREADS", 0)
    monkeypatch.setattr(execution, "usable_cores", lambda: 3)
    assert_shuffled_rows_give(expected, tmp_path)


def test_every_outcome_of_a_large_job_is_in_one_grouped_apply(
    spark, expected, tmp_path, monkeypatch
):
    monkeypatch.setattr(execution, "_SMALL_JOB", 0)
    monkeypatch.setattr(execution, "parallelism", lambda spark: 5)
    spark.sparkContext.setJobGroup("analysis", "")
    assert_shuffled_rows_give(expected, tmp_path)
    assert len(spark.sparkContext.statusTracker().getJobIdsForGroup("analysis")) == 1


def test_the_callers_spark_connect_session_serves(spark_connect, expected, tmp_path, monkeypatch):
    monkeypatch.delattr(execution, "compute_here")
    assert_shuffled_rows_give(expected, tmp_path)


def test_a_small_table_is_analysed_without_starting_spark(tmp_path):
    check = (
        "import sys; from spark_etl.analysis.stage import analyze_scores as analyse; "
        "from spark_etl.analysis.scores.request import Request; "
        "analyse(sys.argv[1], Request.of(columns='a'), sys.argv[2]); "
        "assert not {'pyspark', 'scipy.stats'} & set(sys.modules)"
    )
    scores = saved(two_eyes(50), tmp_path)
    subprocess.run([sys.executable, "-c", check, scores, tmp_path], check=True)
    assert one(load_results(str(tmp_path)).estimates, "auroc")["n"] == 100
