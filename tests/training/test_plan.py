"""What is decided before any engine starts."""

import shutil

import pandas as pd
import pytest

from cvd_core.errors import InputError
from cvd_core.outputs import model_folder
from cvd_core.outputs.model_folder import ModelIndex
from cvd_core.settings.training import TrainingSettings
from cvd_ray.training import stage
from cvd_ray.training.launch import Placement, place_workers
from cvd_ray.training.plan import Plan, check_training
from tests.training.studies import people, touch_photographs, write_study

SEEING = {"image", "multimodal", "multimodal_all", "noninvasive_all"}
EVERYONE = {"clinical_all", "multimodal_all", "noninvasive_all"}
NETWORKS = SEEING | {"clinical", "clinical_all"}


@pytest.fixture
def rows(tmp_path):
    rows = people(60)
    touch_photographs(tmp_path, rows)
    return rows


@pytest.fixture
def trained(monkeypatch):
    """The names of the models that the stage sets out to train."""
    names = []
    monkeypatch.setattr(stage, "_train", lambda _, due, __: names.extend(m.kind.name for m in due))
    return names


def fingerprints(study):
    return {model.kind.name: model.fingerprint for model in Plan(study).models}


def changed(before, study):
    return {name for name, value in fingerprints(study).items() if value != before[name]}


def pretend_trained(study):
    for model in Plan(study).models:
        name, shape = model.kind.name, model.architecture
        index = ModelIndex(
            name=name, fingerprint=model.fingerprint, architecture=shape, counts=model.counts
        )
        model_folder.publish(study.layout.model(name), index, {}, {})


def test_defaults_are_the_papers_recipe():
    paper = {"backbone": "densenet169", "image_size": 448, "init": "autoencoder", "epochs": 20}
    paper |= {"optimizer": "sgd", "learning_rate": 0.001, "decay": 0.9, "decay_epochs": 10}
    paper |= {"batch_size": 4, "augment": True, "patience": None, "workers": 1}
    assert TrainingSettings().model_dump(include=set(paper)) == paper


@pytest.mark.parametrize(
    ("training", "message"),
    [
        ({"init": "imagnet"}, "Did you mean 'imagenet'"),
        ({"init": "weights.pth"}, "safetensors"),
        ({"init": "https://example.org/w.h5"}, "local or s3"),
        ({"init": "hf:densenet"}, "must look like"),
        ({"init": "imagenet"}, "no ImageNet weights"),
        ({"pretraining_manifest": "more.csv"}, "only used with"),
        ({"momentum": 0.9}, "only used with"),
        ({"epochs": 0}, "training.epochs"),
    ],
)
def test_settings_that_cannot_work_are_refused(tmp_path, training, message):
    with pytest.raises(InputError, match=message):
        write_study(tmp_path, training=training)


def test_check_finds_missing_files(tmp_path):
    assert "no file at" in check_training(write_study(tmp_path, training={"init": "w.h5"}))[0]
    pretraining = {"init": "autoencoder", "pretraining_manifest": "more.csv"}
    assert "more.csv" in check_training(write_study(tmp_path, training=pretraining))[0]
    assert check_training(write_study(tmp_path)) == []


def test_fingerprints_ignore_location_and_row_order(tmp_path, rows, tmp_path_factory):
    before = fingerprints(write_study(tmp_path, rows))
    elsewhere = shutil.copytree(tmp_path, tmp_path_factory.mktemp("moved") / "study")
    assert fingerprints(write_study(elsewhere, rows[::-1])) == before


@pytest.mark.parametrize(
    ("training", "outdated"),
    [
        ({"max_failures": 9, "device": "cpu"}, set()),
        ({"epochs": 3}, NETWORKS),
        ({"image_size": 96}, SEEING),
        ({"workers": 2}, SEEING),
        ({"init": "autoencoder"}, SEEING),
    ],
)
def test_a_setting_outdates_only_the_models_it_bears_on(tmp_path, rows, training, outdated):
    before = fingerprints(write_study(tmp_path, rows))
    assert changed(before, write_study(tmp_path, training=training)) == outdated


def test_a_row_outdates_only_the_models_that_learn_from_it(tmp_path, rows):
    before = fingerprints(write_study(tmp_path, rows))
    internal = rows.index[rows["split"] == "internal"][0]
    rows.loc[internal, "age"] += 1
    assert changed(before, write_study(tmp_path, rows)) == EVERYONE
    rows.loc[internal, "age"] -= 1
    replaced = rows[rows["split"] == "development"]["image_id"].iloc[0]
    (tmp_path / "photographs" / replaced).write_bytes(b"another photograph")
    assert changed(before, write_study(tmp_path, rows)) == SEEING


def test_excluded_unlabelled_and_incomplete_rows_are_not_learnt_from(tmp_path, rows):
    rows = rows.assign(split="development", exclusion=None)
    rows.loc[0, "exclusion"], rows.loc[1, "label"], rows.loc[2, "hdl_mmol_l"] = (
        "under_18",
        None,
        None,
    )
    (tmp_path / "photographs" / rows.loc[3, "image_id"]).unlink()
    models = {model.kind.name: model for model in Plan(write_study(tmp_path, rows)).models}
    left_out = {name: set(range(60)) - set(model.rows.index) for name, model in models.items()}
    assert left_out["clinical"] == {0, 1, 2}
    assert left_out["image"] == left_out["noninvasive_all"] == {0, 1, 3}
    assert left_out["multimodal"] == {0, 1, 2, 3}


def test_by_default_models_that_the_data_do_not_allow_are_skipped(tmp_path, rows, trained, capsys):
    stage.train_models(write_study(tmp_path, rows.assign(hdl_mmol_l=None)), retrain=True)
    assert trained == ["image", "noninvasive_all"]
    assert "Skipping multimodal: no labelled row has hdl_mmol_l." in capsys.readouterr().err


def test_a_named_model_that_the_data_do_not_allow_is_an_error(tmp_path, rows):
    study = write_study(tmp_path, rows.assign(hdl_mmol_l=None), models=["image", "clinical"])
    with pytest.raises(InputError, match="clinical: no labelled row has hdl_mmol_l"):
        stage.train_models(study, retrain=True)


def test_one_class_is_an_error_that_leaves_earlier_models(tmp_path, rows):
    pretend_trained(study := write_study(tmp_path, rows))
    before = model_folder.read_index(study.layout.model("image"))
    with pytest.raises(InputError, match="no cases among the labelled development rows"):
        stage.train_models(write_study(tmp_path, rows.assign(label=0)), retrain=True)
    assert model_folder.read_index(study.layout.model("image")) == before


def test_outdated_models_are_reported_and_retrained_only_on_request(
    tmp_path, rows, trained, capsys
):
    pretend_trained(write_study(tmp_path, rows))
    study = write_study(tmp_path, training={"image_size": 96})
    shutil.rmtree(study.layout.model("clinical"))
    stage.train_models(study, retrain=False)
    assert trained == ["clinical"]
    assert "still in use: image, multimodal, multimodal_all" in capsys.readouterr().err
    stage.train_models(study, retrain=True)
    assert set(trained) == SEEING | {"clinical"}


def test_pretraining_never_lists_held_out_or_withdrawn_people(tmp_path, rows):
    strangers = people(5, seed=1)
    touch_photographs(tmp_path, strangers)
    everyone = [*rows["person_id"], *strangers["person_id"]]
    listed = "".join(f"{person},photographs/{person}.png\n" for person in everyone)
    (tmp_path / "more.csv").write_text("person_id,image\n" + listed)
    (tmp_path / "withdrawn.csv").write_text(everyone[-1] + "\n")
    development = set(rows[rows["split"] == "development"]["person_id"])

    study = write_study(tmp_path, rows, training={"init": "autoencoder"})
    assert set(Plan(study).pretraining["person_id"]) == development
    training = {"init": "autoencoder", "pretraining_manifest": "more.csv"}
    study = write_study(tmp_path, training=training, cohort={"withdrawals": "withdrawn.csv"})
    assert set(Plan(study).pretraining["person_id"]) == development | set(everyone[-5:-1])

    pretend_trained(study)
    arrival = strangers[:1].assign(split="internal")
    study = write_study(tmp_path, pd.concat([rows, arrival]), training=training)
    with pytest.raises(InputError, match="1 more of the pretraining manifest's photographs"):
        stage.train_models(study, retrain=False)


@pytest.mark.parametrize(
    ("settings", "nodes", "placement"),
    [
        ({}, [{"CPU": 2}], Placement(1, 2, False)),
        ({"workers": 3}, [{"CPU": 8}, {"CPU": 4}, {}], Placement(3, 4, False)),
        ({"workers": 2}, [{"CPU": 64}, {"CPU": 8, "GPU": 2}], Placement(2, 4, True)),
        ({"device": "cpu"}, [{"CPU": 8, "GPU": 2}], Placement(1, 8, False)),
    ],
)
def test_workers_are_placed_from_the_clusters_resources(settings, nodes, placement):
    assert place_workers(TrainingSettings(**settings), nodes) == placement


@pytest.mark.parametrize("settings", [{"workers": 3}, {"device": "gpu"}])
def test_more_workers_than_the_cluster_has_are_refused(settings):
    with pytest.raises(InputError, match="Ray has 2 cores and 0 GPUs"):
        place_workers(TrainingSettings(**settings), [{"CPU": 2}])
