"""The stage on Ray Train. Each trainer takes a while to start, so one run serves many tests."""

import re
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from sklearn.metrics import roc_auc_score

from cvd_core.errors import InputError
from cvd_core.outputs.model_folder import read_index
from cvd_ray.training.sampling import undersample
from cvd_ray.training.stage import train_models
from tests.training.studies import draw_photographs, people, predict, write_study

FOLDERS = ["logistic", "image", "clinical", "multimodal"]
FOLDERS += ["clinical_all", "multimodal_all", "noninvasive_all"]
RECIPE = {"init": "autoencoder", "pretraining_epochs": 2, "epochs": 8}


@pytest.fixture(scope="module")
def unseen(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("unseen"), people(400, seed=1)
    draw_photographs(folder, rows)
    return SimpleNamespace(
        rows=rows, score=lambda model: predict(model, rows, folder / "photographs")
    )


@pytest.fixture(scope="module")
def family(ray_cluster, tmp_path_factory):
    """All models, from rows that include a corrupt photograph and a copy of a held-out one."""
    folder, rows = tmp_path_factory.mktemp("family"), people(301)
    draw_photographs(folder, rows)
    development = rows[rows["split"] == "development"]
    corrupt, copy = (
        folder / "photographs" / name for name in development.query("label == 1")["image_id"][:2]
    )
    corrupt.write_bytes(corrupt.read_bytes()[:200])
    held_out = rows.query("split == 'internal' and label == 1")["image_id"].iloc[0]
    copy.write_bytes((folder / "photographs" / held_out).read_bytes())
    study = write_study(folder, rows, training=RECIPE, synthetic=True)
    with redirect_stderr(StringIO()) as news:
        train_models(study, retrain=True)
    return SimpleNamespace(
        folder=folder,
        rows=rows,
        development=development,
        study=study,
        model=study.layout.model,
        news=news.getvalue(),
    )


@pytest.mark.parametrize("name", FOLDERS)
def test_every_model_learns_what_was_planted(family, unseen, name):
    assert roc_auc_score(unseen.rows["label"], unseen.score(family.model(name))) > 0.75


def test_scores_of_a_short_run_fall_on_both_sides_of_a_half(family, unseen):
    assert ((unseen.score(family.model("image")) > 0.5) == unseen.rows["label"]).mean() > 0.75


def test_one_trainer_does_everything_and_the_driver_hears_of_it(family):
    assert len(re.findall("Starting 1 CPU worker: done", family.news)) == 1
    assert re.findall(r"Training (\w+): done", family.news) == FOLDERS
    assert "person0x" not in family.news


def test_logistic_is_the_maximum_likelihood_fit_on_the_balanced_rows(family, unseen):
    sample, fraction = undersample(family.development, 0, pd.Index([]))
    index = read_index(family.model("logistic"))

    def design(rows):
        coded = rows.assign(sex=rows["sex"] == "M", age=rows["age"] / 50, one=1)
        coded["sbp_mmhg"] /= 100
        return coded[[*index.architecture.risk_factors, "one"]].to_numpy(float)

    signed = design(sample) * (2 * sample["label"].to_numpy() - 1)[:, None]
    best = minimize(lambda beta: np.logaddexp(0, -signed @ beta).sum(), np.zeros(8)).x
    expected = 1 / (1 + np.exp(-design(unseen.rows) @ best))
    np.testing.assert_allclose(unseen.score(family.model("logistic")), expected, atol=1e-3)
    assert index.control_fraction == fraction < 1
    assert index.normalisation["age"].mean == pytest.approx(sample["age"].mean())


def test_a_corrupt_photograph_is_counted_and_the_classes_still_match(family):
    cases = family.development["label"].sum()
    counts = read_index(family.model("multimodal")).counts
    assert counts["unusable_photographs"] == 1
    assert counts["cases"] == counts["controls"] == cases - 1
    assert read_index(family.model("clinical")).counts["cases"] == cases


def test_pretraining_learns_and_skips_the_copy_of_a_held_out_photograph(family):
    counts = read_index(family.model("image")).counts
    assert counts["pretraining_photographs"] == len(family.development) - 2
    curves = pd.read_csv(Path(family.model("image"), "learning-curves.csv"))
    assert curves["phase"].value_counts().to_dict() == {"training": 8, "pretraining": 2}
    assert curves["loss"][1] < curves["loss"][0]


def test_model_folders_hold_no_identifier_path_or_pickle(family):
    files = [file for file in (family.folder / "out/models").rglob("*") if file.is_file()]
    kinds = {".json", ".md", ".csv", ".safetensors", ".npy", ".xml", ".bin"}
    assert {file.suffix for file in files} == kinds
    for file in files:
        assert b"person0x" not in file.read_bytes()
        assert bytes(family.folder) not in file.read_bytes()
    assert "synthetic data" in Path(family.model("image"), "model-card.md").read_text()
    assert read_index(family.model("clinical_all")).trained_on[0].splits[-1] == "internal"


def test_a_loss_that_is_not_finite_is_one_message_and_earlier_models_stay(family):
    before = read_index(family.model("clinical"))
    training = {"optimizer": "sgd", "learning_rate": 1e20}
    study = write_study(family.folder, models=["clinical"], training=training)
    with pytest.raises(InputError, match="Training clinical: the loss was not finite in epoch 1"):
        train_models(study, retrain=True)
    assert read_index(family.model("clinical")) == before


def test_a_withdrawn_persons_crop_is_purged_without_retraining(family):
    crops = family.folder / "out/work/training/crops"
    before = set(crops.iterdir())
    rows = family.rows.drop(family.development.index[-1])
    train_models(write_study(family.folder, rows, training=RECIPE, synthetic=True), retrain=False)
    assert len(before - set(crops.iterdir())) == 1


def test_shuffled_labels_teach_nothing(ray_cluster, tmp_path):
    rows = people(800, case_share=0.5)
    rows["label"] = np.random.default_rng(0).permutation(rows["label"])
    rows["split"] = ["development"] * 200 + ["internal"] * 600
    draw_photographs(tmp_path, rows)
    study = write_study(tmp_path, rows, models=["multimodal"], training={"epochs": 8})
    train_models(study, retrain=True)
    scores = predict(study.layout.model("multimodal"), rows[200:], tmp_path / "photographs")
    assert roc_auc_score(rows["label"][200:], scores) == pytest.approx(0.5, abs=0.07)


def test_a_frozen_backbone_is_shared_and_unchanged(family, unseen, tmp_path):
    (weights,) = Path(family.model("image")).rglob("weights.safetensors")
    rows = people(150, seed=2)
    draw_photographs(tmp_path, rows)
    training = {"init": str(weights), "freeze_backbone": True, "epochs": 10, "patience": 3}
    study = write_study(tmp_path, rows, models=["image", "multimodal"], training=training)
    train_models(study, retrain=True)
    source = read_index(family.model("image"))
    for name in study.models:
        index = read_index(study.layout.model(name))
        assert index.backbone_fingerprint == source.backbone_fingerprint
        assert index.trained_on[1:] == source.trained_on
        assert roc_auc_score(unseen.rows["label"], unseen.score(study.layout.model(name))) > 0.8
    assert not (tmp_path / "out/work/training/crops").exists()

    (features,) = (tmp_path / "out/work/features").glob("*/*-float32")
    for models, kept in ((["image"], True), (["multimodal"], False)):
        train_models(write_study(tmp_path, models=models, training={"epochs": 1}), retrain=True)
        assert features.exists() == kept  # until the last model with that backbone is replaced
