"""Whichever stage first sees a withdrawal removes the person from the whole output folder."""

from contextlib import suppress

import pandas as pd
import pyarrow as pa
import pytest

from cvd_app import stages
from cvd_core import tables
from cvd_core.errors import InputError
from cvd_core.inputs.withdrawals import read_withdrawals
from cvd_core.outputs import purge
from cvd_core.provenance import Provenance
from cvd_core.study import load_study

COHORT = 'role = "external"\nformat = "manifest"\npath = "m.csv"\nwithdrawals = "w.csv"\n'


@pytest.fixture
def study(tmp_path):
    (tmp_path / "m.csv").write_text("person_id,image,label\nA1,a.png,1\nB2,b.png,0\nB2,c.png,0\n")
    (tmp_path / "w.csv").write_text("C3\n")
    (tmp_path / "study.toml").write_text(f'models = ["pce"]\n[cohorts.a]\n{COHORT}')
    study = load_study(tmp_path / "study.toml")
    rows = tables.read_table(stages.cohort(study)["a"], ["person_id", "image_id"])
    for location in study.layout.person_tables("a")[:-1]:
        tables.publish_table(location, rows, Provenance(kind="scores"))
    explained = rows.append_column("cohort", pa.repeat("a", len(rows)))
    tables.publish_table(study.layout.explanations, explained, Provenance(kind="explanations"))
    (tmp_path / "out/explanations.html").write_text("B2")
    (tmp_path / "w.csv").write_text("C3\nb2\n")
    return study


def assert_purged(study, tmp_path):
    for location in study.layout.person_tables("a"):
        assert pd.read_parquet(location).person_id.tolist() == ["A1"]
    assert not list(tmp_path.glob("out/**/explanations.*"))


@pytest.mark.parametrize(
    "stage", ["cohort", "train", "score", "embed", "explain", "analyze", "report"]
)
def test_any_stage_purges_even_if_it_then_refuses_to_work(study, tmp_path, capsys, stage):
    with suppress(InputError):
        getattr(stages, stage)(study)
    assert_purged(study, tmp_path)
    assert "B2" not in capsys.readouterr().err
    stages.cohort(study)
    assert pd.read_csv(tmp_path / "out/cohorts/a/changes.csv").withdrawals.tolist() == [0, 1]


def test_a_cohort_that_cannot_be_rebuilt_is_purged_all_the_same(study, tmp_path):
    (tmp_path / "m.csv").unlink()
    with pytest.raises(InputError):
        stages.cohort(study)
    assert_purged(study, tmp_path)


def test_a_renamed_cohort_is_purged_too(study, tmp_path):
    (tmp_path / "study.toml").write_text(f"[cohorts.renamed]\n{COHORT}")
    stages.cohort(tmp_path / "study.toml")
    assert_purged(study, tmp_path)


def test_a_run_purges_once_and_again_only_when_a_list_changes(study, tmp_path, monkeypatch):
    lists, purged = tmp_path / "w.csv", []
    lists.write_text("C3\n")

    def read(patterns):
        purged.append(lists.read_text().split())
        return read_withdrawals(patterns)

    def withdraw_during_the_stage(*_, **__):
        lists.write_text("C3\nb2\n")

    monkeypatch.setattr(purge, "read_withdrawals", read)
    monkeypatch.setattr("cvd_ray.training.stage.train_models", withdraw_during_the_stage)
    (tmp_path / "a.png").touch()
    with pytest.raises(InputError, match="Run `cvd cohort` first"):
        stages.run(study)
    assert purged == [["C3"], ["C3", "b2"]]
    assert_purged(study, tmp_path)
