"""The stage on Ray Train. Each trainer takes a while to start, so one run serves many tests."""

import re
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from cvd_core.disclosure import rounded
from cvd_core.errors import InputError
from cvd_core.outputs.model_folder import read_index
from cvd_ray.training.stage import train_models
from tests.training.studies import (
    draw_photographs,
    out_of_fold,
    people,
    scores_of_photographs,
    write_study,
)

FOLDERS = ["logistic", "image", "clinical", "multimodal", "clinical_all"]
MODELS = {name: {} for name in FOLDERS} | {
    "vessels": {"inputs": ["photograph"], "target": "severity"}
}
RECIPE = {"init": "autoencoder", "pretraining_epochs": 2, "epochs": 8}


@pytest.fixture(scope="module")
def unseen(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("unseen"), people(200, seed=1)
    draw_photographs(folder, rows)
    return SimpleNamespace(
        rows=rows, scores=lambda model: scores_of_photographs(model, rows, folder / "photographs")
    )


@pytest.fixture(scope="module")
def family(ray_cluster, tmp_path_factory):
    """Models from rows that include a corrupt photograph and a copy of a held-out one."""
    folder, rows = tmp_path_factory.mktemp("family"), people(301)
    draw_photographs(folder, rows)
    development = rows[rows["split"] == "development"]
    corrupt, copy = (
        folder / "photographs" / name for name in development.query("label == 1")["image_id"][:2]
    )
    corrupt.write_bytes(corrupt.read_bytes()[:200])
    held_out = rows.query("split == 'internal' and label == 1")["image_id"].iloc[0]
    copy.write_bytes((folder / "photographs" / held_out).read_bytes())
    study = write_study(folder, rows, models=MODELS, training=RECIPE, synthetic=True)
    with redirect_stderr(StringIO()) as said:
        train_models(study, retrain=True)
    return SimpleNamespace(
        folder=folder,
        rows=rows,
        development=development,
        model=study.layout.model,
        said=said.getvalue(),
    )


@pytest.mark.parametrize("name", FOLDERS)
def test_every_model_learns_what_was_planted(family, unseen, name):
    score = unseen.scores(family.model(name)).score
    assert roc_auc_score(unseen.rows["label"], score) > 0.75
    assert ((score > 0.5) == unseen.rows["label"]).mean() > 0.65


def test_a_backbone_learns_a_number_that_was_planted_in_the_photographs(family, unseen):
    summary, truth = unseen.scores(family.model("vessels")), unseen.rows["severity"]
    assert ((summary.score - truth) ** 2).mean() < 0.5 * truth.var()
    assert abs(summary.gap.mean()) < 0.3 * truth.std()


def test_one_trainer_does_everything_and_the_driver_hears_of_it(family):
    assert len(re.findall("Starting 1 CPU worker: done", family.said)) == 1
    trained = ", ".join(re.findall(r"Training (.+): done", family.said)).split(", ")
    assert sorted(trained) == sorted(MODELS)
    assert "person0x" not in family.said


def test_a_corrupt_photograph_is_counted_and_the_classes_still_match(family):
    cases = family.development["label"].sum() - 1
    assert (
        f"multimodal learns from {2 * cases} rows ({cases} cases, {cases} controls); left out 1 "
        "for a missing, unreadable or ungradable photograph."
    ) in family.said
    assert read_index(family.model("multimodal")).counts["cases"] == rounded(cases)


def test_pretraining_learns_and_skips_the_copy_of_a_held_out_photograph(family):
    assert "leaves out 1 unreadable or ungradable photographs and 1 that" in family.said
    counts = read_index(family.model("image")).counts
    assert counts["pretraining_photographs"] == rounded(len(family.development) - 2)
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


def test_weights_that_have_seen_a_cohort_cannot_cross_validate_it(family):
    (weights,) = Path(family.model("image")).rglob("weights.safetensors")
    training = {"init": str(weights), "folds": 2}
    with pytest.raises(InputError, match="no fold would be held out"):
        train_models(write_study(family.folder, models=["image"], training=training), retrain=True)


def test_a_frozen_backbone_is_shared_and_unchanged(family, unseen, tmp_path):
    from safetensors import safe_open

    (weights,) = Path(family.model("image")).rglob("weights.safetensors")
    rows = people(150, seed=2)
    draw_photographs(tmp_path, rows)
    training = {"init": str(weights), "freeze_backbone": True, "epochs": 10}
    study = write_study(tmp_path, rows, models=["image", "multimodal"], training=training)
    train_models(study, retrain=True)
    source = read_index(family.model("image"))
    for name in ("image", "multimodal"):
        index = read_index(folder := study.layout.model(name))
        assert index.backbone_fingerprint == source.backbone_fingerprint
        assert index.trained_on[1:] == source.trained_on
        assert roc_auc_score(unseen.rows["label"], unseen.scores(folder).score) > 0.8
        with safe_open(next(Path(folder).rglob("weights.safetensors")), "numpy") as file:
            assert source.trained_on[0].cohort.everyone in file.metadata()["trained_on"]
    assert not list((tmp_path / "out/work").glob("training/*/*"))


def test_partial_fine_tuning_is_cross_validated_and_leaves_other_blocks_alone(family, tmp_path):
    from safetensors.numpy import load_file

    (weights,) = Path(family.model("image")).rglob("weights.safetensors")
    rows = people(120, seed=3)
    draw_photographs(tmp_path, rows)
    training = {"init": str(weights), "unfrozen_blocks": 1, "folds": 2, "patience": 0}
    study = write_study(tmp_path, rows, models=["image"], cohort_name="other", training=training)
    train_models(study, retrain=True)
    held = out_of_fold(study, rows, "image")
    assert len(held) == 120
    assert roc_auc_score(held["label"], held["score"]) > 0.8
    before = load_file(weights)
    after = load_file(next(Path(study.layout.model("image")).rglob("weights.safetensors")))
    changed = {name for name in before if (before[name] != after[name]).any()}
    assert "backbone/conv5_block1_2_conv/kernel" in changed
    assert all(re.match(r"backbone/(conv5|bn)\w*/(kernel|gamma|beta)", name) for name in changed)
