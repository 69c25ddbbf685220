from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from benchmarks.cohort_agreement import disagreements
from benchmarks.cohort_pandas import Rules, build_cohort
from benchmarks.cohort_pandas_readers import read_biobank
from cvd_app.synthetic import export as exports
from cvd_app.synthetic.demo import write_demo
from cvd_app.synthetic.export import write_export
from cvd_app.synthetic.histories import HISTORIES
from cvd_core import storage
from cvd_core.errors import InputError
from cvd_core.models import RISK_FACTORS
from cvd_core.study import load_study
from cvd_ray.photographs.preparation import prepare


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.*")}


def test_every_history_and_exclusion_occurs(export):
    truth = pd.concat(pd.read_parquet(export(name) / "truth.parquet") for name in ("tables", "ukb"))
    assert set(truth["history"]) == HISTORIES.keys() - {"withdrawn"}
    assert set(truth["exclusion"].dropna()) == {
        "no_record",
        "outside_records",
        "under_18",
        "retinal_disease",
        "latent_window",
        "undated_diagnosis",
        "reported_cvd",
    }


def test_withdrawn_people_have_photographs_but_no_truth(export):
    folder = export("ukb")
    withdrawn = (folder / "withdrawals.csv").read_text().split()
    assert len(withdrawn) == 2
    assert all(list(folder.rglob(f"{person}_*.png")) for person in withdrawn)
    assert not pd.read_parquet(folder / "truth.parquet")["person_id"].isin(withdrawn).any()


def test_risk_lies_in_both_vessels_and_risk_factors_and_events_follow_it(tmp_path):
    write_export(tmp_path, "manifest", 3000, images="empty")
    rows = pd.read_parquet(tmp_path / "truth.parquet").drop_duplicates("person_id")
    rows = rows.assign(sex=rows["sex"] == "M").dropna(subset=[*RISK_FACTORS, "label"])

    def auroc(*columns):
        inputs = rows[list(columns)].astype(float)
        model = LogisticRegression(solver="newton-cholesky").fit(inputs, rows["label"])
        return roc_auc_score(rows["label"], model.decision_function(inputs))

    both = auroc(*RISK_FACTORS, "severity")
    assert 0.62 < auroc(*RISK_FACTORS) < both - 0.1
    assert auroc("severity") < both - 0.01
    assert rows["label"].mean() == pytest.approx(rows["true_risk"].mean(), abs=0.03)
    controls = rows[rows["label"] == 0]
    low, middle, high = (
        (third["event"] == 1).sum() / third["time_years"].sum()
        for _, third in controls.groupby(pd.qcut(controls["true_risk"], 3, labels=False))
    )
    assert low < middle < high
    assert high > 3 * low


def test_further_outcomes_have_every_course_and_follow_the_vessels(export):
    truth = pd.read_parquet(export("tables") / "truth.parquet")
    for name in ("heart_failure", "revascularisation"):
        assert set(truth[f"{name}_event"].dropna()) == {0, 1, 2}
        assert "latent_window" in set(truth[f"{name}_exclusion"])
        ill = (truth[f"{name}_label"] == 1) | (truth[f"{name}_event"] == 1)
        assert roc_auc_score(ill, truth["severity"]) > 0.7


def test_a_seed_gives_the_people_that_it_gave_in_the_last_release(export):
    truth = pd.read_parquet(export("tables") / "truth.parquet")
    totals = truth[["sbp_mmhg", "label", "event", "time_years", "severity"]].sum()
    assert totals.tolist() == pytest.approx([153325.0, 340.0, 246.0, 7696.6242, 579.3496])


def test_an_export_written_in_chunks_has_the_size_asked_for_and_agrees_with_its_truth(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(exports, "_CHUNK", 700)
    write_export(tmp_path, "ukb-records", 1401, images="empty", photographed=0.3, diagnoses=30)
    truth = pd.read_parquet(tmp_path / "truth.parquet")
    assert disagreements(build_cohort(read_biobank(tmp_path), Rules()), truth) == {}
    assert truth["person_id"].nunique() == pytest.approx(0.3 * 1401, rel=0.1)
    lines = (tmp_path / "records/hesin_diag.txt").read_text().splitlines()
    assert len(lines) == pytest.approx(30 * 1401, rel=0.03)


@pytest.mark.parametrize("format", ["tables-parquet", "mimic", "omop", "ukb-rap", "ukb-parquet"])
def test_a_last_chunk_of_one_person_is_written(tmp_path, monkeypatch, format):
    monkeypatch.setattr(exports, "_CHUNK", 50)
    write_export(tmp_path, format, 51, images="empty", diagnoses=0)
    assert pd.read_parquet(tmp_path / "truth.parquet")["person_id"].nunique() == 50


def test_the_seed_fixes_every_byte(tmp_path):
    for name, seed in (("first", 1), ("again", 1), ("other", 2)):
        write_export(tmp_path / name, "ukb-split-gzip", 8, seed, image_size=64)
    first, again, other = (contents(tmp_path / name) for name in ("first", "again", "other"))
    assert first == again
    assert first["truth.parquet"] != other["truth.parquet"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"format": "ukb-rp"}, "Did you mean 'ukb-rap'"),
        ({"people": 0}, "people must be"),
        ({"people": 10**9}, "people must be"),
        ({"seed": -1}, "seed"),
        ({"photographed": 0}, "photographed"),
        ({"diagnoses": 500}, "diagnoses"),
        ({"image_size": 10**6}, "image_size"),
        ({"images": "real"}, "images"),
    ],
)
def test_impossible_requests_are_refused_before_anything_is_written(tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        write_export(tmp_path, **{"format": "ukb", "people": 10} | arguments)
    assert contents(tmp_path) == {}


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "study.toml").write_text("seed = 1")
    with pytest.raises(InputError, match="holds other files"):
        write_demo(tmp_path)
    assert contents(tmp_path) == {"study.toml": b"seed = 1"}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return Path(write_demo(tmp_path_factory.mktemp("demo"), people=50))


def test_the_demo_is_marked_synthetic_and_validates_on_other_people(demo):
    study = load_study(demo)
    assert study.synthetic
    assert {name: (it.role, it.format) for name, it in study.cohorts.items()} == {
        "hospital": ("development", "tables"),
        "biobank": ("external", "ukb"),
    }
    hospital, biobank = (
        pd.read_parquet(demo.parent / it / "truth.parquet") for it in study.cohorts
    )
    assert not set(hospital["person_id"]) & set(biobank["person_id"])
    assert not set(hospital["severity"]) & set(biobank["severity"])


def test_the_photographs_on_disk_show_their_owners_severity(demo):
    truth = pd.read_parquet(demo.parent / "hospital/truth.parquet")

    def depth_of_vessels(image_id):
        data = (demo.parent / "hospital/photographs" / image_id).read_bytes()
        green = prepare(data, 64)[16:48, 8:56, 1]
        return 1 - np.percentile(green, 2) / np.median(green)

    assert spearmanr(truth["image_id"].map(depth_of_vessels), truth["severity"]).statistic > 0.9


def test_the_photographs_on_disk_show_their_owners_age(demo):
    truth = pd.read_parquet(demo.parent / "hospital/truth.parquet").dropna(subset="age")

    def spots_at_the_macula(row):
        green = prepare((demo.parent / "hospital/photographs" / row.image_id).read_bytes(), 64)[
            ..., 1
        ]
        green = green if row.eye == "right" else green[:, ::-1]
        return green[22:42, 16:32].mean() / np.median(green[8:56, 8:56])

    assert spearmanr(truth.apply(spots_at_the_macula, axis=1), truth["age"]).statistic > 0.6


def test_a_second_demo_keeps_edits_and_finishes_what_the_first_left(demo):
    demo.write_text(demo.read_text() + "# an edit\n")
    before = contents(demo.parent)
    finished = demo.parent / "hospital/truth.parquet"
    written_at = finished.stat().st_mtime_ns
    for name in ("withdrawals.csv", "truth.parquet"):
        (demo.parent / "biobank" / name).unlink()
    write_demo(demo.parent, people=50)
    assert contents(demo.parent) == before
    assert finished.stat().st_mtime_ns == written_at
    with pytest.raises(InputError, match="holds other files"):
        write_demo(demo.parent, people=60)


@pytest.mark.slow
def test_an_export_to_s3_equals_a_local_one(new_s3_folder, tmp_path):
    bucket = new_s3_folder()
    for folder in (tmp_path, bucket):
        write_export(folder, "ukb-records", 8, images="empty")
    uploaded = [file.location for file in storage.list_files(bucket)]
    assert {storage.relative(it, bucket): storage.read_bytes(it) for it in uploaded} == contents(
        tmp_path
    )
