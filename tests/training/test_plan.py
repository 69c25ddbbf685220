"""What is decided before any engine starts."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from cvd_core import tables
from cvd_core.covariates import encode, learn_covariate
from cvd_core.errors import InputError
from cvd_core.outputs import freshness, model_folder
from cvd_core.settings.training import TrainingSettings
from cvd_ray.training import recipes, stage
from cvd_ray.training.checks import check_training
from cvd_ray.training.launch import Placement, place_workers
from cvd_ray.training.plan import Plan
from cvd_ray.training.preparation import prepare
from tests.training.hazards import followed
from tests.training.studies import people, touch_photographs, write_study

SEEING = {"image", "multimodal", "multimodal_all", "noninvasive_all"}
TWIN = "noninvasive_all_twin"
EVERYONE = {"clinical_all", "multimodal_all", "noninvasive_all", TWIN}
NETWORKS = SEEING | {"clinical", "clinical_all", TWIN}
VERSION_1 = Path(__file__).parents[1] / "stored/version-1/multimodal"


@pytest.fixture
def rows(tmp_path):
    rows = people(60)
    touch_photographs(tmp_path, rows)
    return rows


@pytest.fixture
def trained(monkeypatch):
    """The names of the models that the stage sets out to train."""
    names = []

    def note(plan, due, folded):
        names.extend(model.spec.name for model in due)
        return prepare(plan, [], [])

    monkeypatch.setattr(stage, "prepare", note)
    return names


def fingerprints(study):
    return {model.spec.name: model.index.fingerprint for model in Plan(study).models}


def changed(before, study):
    return {name for name, value in fingerprints(study).items() if value != before[name]}


def pretend_trained(study):
    plan = Plan(study)
    for model in plan.models:
        spec = model.spec
        known = {
            "covariates": [
                learn_covariate(c, plan.rows, impute=spec.impute) for c in spec.covariates
            ],
            "backbone": plan.backbone if spec.uses_photograph else None,
        }
        known["covariates"] = tuple(known["covariates"])
        index = model.index.model_copy(update=known)
        model_folder.publish(study.layout.model(spec.name), index, {}, {})


def recipes_of(folder, rows, **keys):
    models = Plan(write_study(folder, rows, quick=False, **keys)).models
    return {model.spec.name: model.index.recipe for model in models}


def test_a_backbone_gets_the_papers_recipe_and_so_does_a_head_under_the_preset(tmp_path, rows):
    paper = {"optimizer": "sgd", "learning_rate": 0.001, "decay": 0.9, "decay_epochs": 10}
    paper |= {"epochs": 20, "batch_size": 4, "patience": None, "weight_decay": 0}
    usual, preset = recipes_of(tmp_path, rows), recipes_of(tmp_path, rows, preset="paper")
    for recipe in (usual["multimodal"], preset["multimodal"], preset["clinical"]):
        assert recipe.model_dump(include=set(paper)) == paper
    head = usual["clinical"]
    assert head.optimizer == "adamw"
    assert head.weight_decay and head.patience and head.batch_size > 4


def test_a_key_that_the_user_sets_wins_over_any_recipe(tmp_path, rows):
    keys = {"optimizer": "adam", "batch_size": 7, "epochs": 3, "patience": 0}
    for preset in ("recommended", "paper"):
        chosen = recipes_of(tmp_path, rows, preset=preset, training=keys)
        for recipe in (chosen["clinical"], chosen["image"]):
            assert recipe.model_dump(include=set(keys)) == keys | {"patience": None}


def test_a_vit_is_fine_tuned_with_a_recipe_of_its_own():
    recipe = recipes.backbone_recipe(TrainingSettings(backbone="vit", init="hf:owner/name"))
    assert (recipe.optimizer, recipe.layer_decay) == ("adamw", 0.65)
    assert recipe.warmup_epochs and recipe.weight_decay and recipe.starts_from_probe


@pytest.mark.parametrize(
    ("training", "message"),
    [
        ({"init": "imagnet"}, "Did you mean 'imagenet'"),
        ({"unfrozen_blocks": 1, "freeze_backbone": True}, "only used with"),
        ({"folds": 1}, "training.folds"),
        ({"init": "https://example.org/w.h5"}, "local or s3"),
        ({"init": "hf:densenet"}, "must look like"),
        ({"pretraining_manifest": "more.csv"}, "only used with"),
        ({"momentum": 0.9}, "only used with"),
        ({"epochs": 0}, "training.epochs"),
    ],
)
def test_settings_that_cannot_work_are_refused(tmp_path, training, message):
    with pytest.raises(InputError, match=message):
        write_study(tmp_path, training=training)


def test_check_finds_missing_files(tmp_path):
    assert "w.h5" in check_training(write_study(tmp_path, training={"init": "w.h5"}))[0]
    pretraining = {"init": "autoencoder", "pretraining_manifest": "more.csv"}
    assert "more.csv" in check_training(write_study(tmp_path, training=pretraining))[0]
    assert check_training(write_study(tmp_path)) == []


def test_check_finds_what_would_stop_training(tmp_path, rows):
    def problems(**keys):
        return " ".join(check_training(write_study(tmp_path, **keys)))

    assert "the autoencoder would learn" in problems(training={"init": "autoencoder", "folds": 5})
    assert "this machine has" in problems(training={"workers": 10_000})
    study = write_study(tmp_path, rows, models={"risk": {"inputs": ["age"], "target": "incident"}})
    cohort = study.layout.cohort("clinic")
    tables.publish_table(
        cohort, tables.read_table(cohort), freshness.cohort_provenance(study, "clinic")
    )
    assert "risk: there is no follow-up" in check_training(study)[0]


@pytest.mark.parametrize(
    ("model", "keys", "obstacle"),
    [
        ({"target": "incident"}, {"horizon_years": 15}, "nobody was followed for"),
        ({"target": "incident"}, {"horizon_years": 0.01}, "fewer than 5 events"),
        ({"target": "centre"}, {}, "other than finite numbers"),
        ({"target": "height"}, {}, "no value in the column 'height'"),
        ({"target": "incident", "inputs": ["age", "height"]}, {}, "no eligible row has height"),
        ({"target": "incident", "inputs": ["note"]}, {}, "'note' holds text"),
    ],
)
def test_the_data_must_support_the_target_and_the_inputs(tmp_path, model, keys, obstacle):
    rows = followed(300).assign(note=lambda rows: rows["person_id"])
    study = write_study(tmp_path, rows, models={"own": {"inputs": ["age"]} | model}, **keys)
    with pytest.raises(InputError, match=obstacle):
        stage.train_models(study, retrain=True)


STROKE = {"definitions": {"cvd": {"icd10": ["I63"]}}}
RISK = {"inputs": ["age", "sex"], "target": "incident"}


@pytest.mark.parametrize(
    ("model", "keys", "change"),
    [
        ({}, {"definitions": {"cvd": {"icd10": ["I50"]}}}, "the definition of cvd changed"),
        ({}, {"horizon_years": 5}, "within 10 years' to 'incident within 5"),
        ({"target": "sbp_mmhg"}, {}, "its target changed"),
        ({"inputs": ["age"]}, {}, "its inputs changed"),
        ({"method": "cox"}, {}, "its method changed"),
        ({"impute": True}, {}, "its impute changed"),
        ({}, {"cohort": {"columns": {"event": "stroke"}}}, "the development rows"),
        ({}, {"cohort": {"event_codes": [1, 2]}}, "the development rows"),
        ({}, {"cohort": {"filters": [{"column": "age", "min": 50}]}}, "the development rows"),
        ({}, {"outcomes": ["death", "cvd"]}, "its outcome changed"),
    ],
)
def test_a_model_of_another_question_stops_a_run_until_it_is_retrained(
    tmp_path, trained, model, keys, change
):
    pretend_trained(write_study(tmp_path, followed(300), models={"risk": RISK}, **STROKE))
    study = write_study(tmp_path, models={"risk": RISK | model}, **STROKE | keys)
    with pytest.raises(InputError, match=f"{change}.*`cvd train`"):
        stage.train_models(study, retrain=False)
    stage.train_models(study, retrain=True)
    assert trained == ["risk"]


@pytest.mark.parametrize(
    ("records", "key"),
    [
        ({"format": "ukb"}, {"case_sources": ["self_report"]}),
        ({"format": "omop"}, {"exact_concepts": True}),
        ({"format": "omop"}, {"source_vocabulary": "ICD9"}),
    ],
)
def test_other_sources_of_cases_make_another_question(tmp_path, trained, records, key):
    records = records | {"censor_date": "2022-10-31", "images": "photographs"}
    pretend_trained(write_study(tmp_path, followed(300), models={"risk": RISK}, cohort=records))
    study = write_study(tmp_path, models={"risk": RISK}, cohort=records | key)
    with pytest.raises(InputError, match=r"case sources.*`cvd train`"):
        stage.train_models(study, retrain=False)


def test_a_refresh_or_another_order_of_inputs_is_the_same_question(tmp_path, trained, capsys):
    pretend_trained(write_study(tmp_path, followed(300), models={"risk": RISK}))
    study = write_study(tmp_path, followed(400), models={"risk": RISK | {"inputs": ["sex", "age"]}})
    stage.train_models(study, retrain=False)
    assert not trained
    assert "still in use: risk" in capsys.readouterr().err


def test_people_moved_to_a_new_external_cohort_stop_a_run(tmp_path, trained):
    def with_external(rows):
        study = write_study(tmp_path, rows, models={"risk": RISK})
        external = study.cohorts["clinic"].model_copy(update={"role": "external"})
        return study.model_copy(update={"cohorts": study.cohorts | {"moved": external}})

    pretend_trained(write_study(tmp_path, rows := followed(300), models={"risk": RISK}))
    stage.train_models(with_external(rows), retrain=False)
    with pytest.raises(InputError, match=r"new cohort moved.*`cvd train`"):
        stage.train_models(with_external(rows[:200]), retrain=False)
    stage.train_models(with_external(rows[:200]), retrain=True)
    assert trained == ["risk"]


def test_an_input_is_found_in_any_letter_case(tmp_path):
    rows = followed(300).assign(Waist=lambda rows: rows["sbp_mmhg"])
    plan = Plan(write_study(tmp_path, rows, models={"risk": RISK | {"inputs": ["waist"]}}))
    assert plan.models[0].obstacle is None
    assert encode([learn_covariate("waist", plan.rows, impute=False)], rows).complete.all()


def test_people_whom_a_filter_sets_aside_do_not_pretrain(tmp_path, rows):
    rows = rows.assign(split="development", exclusion=["filter_age", "under_18", *[None] * 58])
    keys = {
        "cohort": {"filters": [{"column": "age", "min": 50}]},
        "training": {"init": "autoencoder"},
    }
    assert len(Plan(write_study(tmp_path, rows, **keys)).pretraining.rows) == 58


def test_a_twin_beside_an_outdated_model_does_not_claim_its_rows(tmp_path, rows):
    study = write_study(tmp_path, rows, models=["multimodal"])
    shutil.copytree(VERSION_1, study.layout.model("multimodal"))
    (twin,), _ = stage._due(Plan(study), retrain=False)
    assert (twin.spec.twin_of, twin.index.twin_of) == ("multimodal", None)


def test_a_model_of_format_version_1_stays_in_use(tmp_path, rows, trained):
    study = write_study(tmp_path, rows, models=["multimodal"], **STROKE)
    folder = shutil.copytree(VERSION_1, Path(study.layout.model("multimodal")))
    stage.train_models(study, retrain=False)
    assert trained == ["clinical"]
    assert json.loads((folder / "model.json").read_text())["format_version"] == 1
    assert model_folder.read_index(str(folder)).outcome is None


def test_fingerprints_ignore_location_and_row_order(tmp_path, rows, tmp_path_factory):
    before = fingerprints(write_study(tmp_path, rows))
    elsewhere = shutil.copytree(tmp_path, tmp_path_factory.mktemp("moved") / "study")
    assert fingerprints(write_study(elsewhere, rows[::-1])) == before


@pytest.mark.parametrize(
    ("training", "outdated"),
    [
        ({"max_failures": 9, "device": "cpu", "folds": 3}, set()),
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
    assert changed(before, write_study(tmp_path, rows)) == SEEING | {TWIN}


def test_excluded_unlabelled_and_incomplete_rows_are_not_learnt_from(tmp_path, rows):
    rows = rows.assign(split="development", exclusion=None)
    rows.loc[0, "exclusion"], rows.loc[1, "label"], rows.loc[2, "hdl_mmol_l"] = (
        "under_18",
        None,
        None,
    )
    (tmp_path / "photographs" / rows.loc[3, "image_id"]).unlink()
    models = {model.spec.name: model for model in Plan(write_study(tmp_path, rows)).models}
    left_out = {name: set(range(60)) - set(model.rows) for name, model in models.items()}
    assert left_out["clinical"] == {0, 1, 2}
    assert left_out["image"] == left_out["noninvasive_all"] == {0, 1, 3}
    assert left_out["multimodal"] == {0, 1, 2, 3}


def test_by_default_models_that_the_data_do_not_allow_are_skipped(tmp_path, rows, trained, capsys):
    stage.train_models(write_study(tmp_path, rows.assign(hdl_mmol_l=None)), retrain=True)
    assert trained == ["image", "noninvasive_all", TWIN]
    assert "Skipping multimodal: no eligible row has hdl_mmol_l." in capsys.readouterr().err


def test_a_named_model_that_the_data_do_not_allow_is_an_error(tmp_path, rows):
    study = write_study(tmp_path, rows.assign(hdl_mmol_l=None), models=["image", "clinical"])
    with pytest.raises(InputError, match="clinical: no eligible row has hdl_mmol_l"):
        stage.train_models(study, retrain=True)


def test_one_class_is_an_error_that_leaves_earlier_models(tmp_path, rows):
    pretend_trained(study := write_study(tmp_path, rows))
    before = model_folder.read_index(study.layout.model("image"))
    with pytest.raises(InputError, match="no cases among the eligible development rows"):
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
    assert set(Plan(study).pretraining.rows["person_id"]) == development
    training = {"init": "autoencoder", "pretraining_manifest": "more.csv"}
    study = write_study(tmp_path, training=training, cohort={"withdrawals": "withdrawn.csv"})
    assert set(Plan(study).pretraining.rows["person_id"]) == development | set(everyone[-5:-1])

    pretend_trained(study)
    arrival = strangers[:1].assign(split="internal")
    study = write_study(tmp_path, pd.concat([rows, arrival]), training=training)
    with pytest.raises(InputError, match="held out for evaluation have changed"):
        stage.train_models(study, retrain=False)


@pytest.mark.parametrize(
    ("nodes", "placement"),
    [
        ([{"CPU": 2}], Placement(1, 2, False)),
        ([{"CPU": 8}, {"CPU": 4}, {}], Placement(3, 4, False)),
        ([{"CPU": 64}, {"CPU": 8, "GPU": 2}], Placement(2, 4, True)),
        ([{"CPU": 8, "GPU": 2}], Placement(1, 8, False)),
    ],
)
def test_workers_are_placed_from_the_clusters_resources(nodes, placement):
    assert place_workers(placement.workers, nodes, use_gpu=placement.use_gpu) == placement


@pytest.mark.parametrize(("workers", "use_gpu"), [(3, False), (1, True)])
def test_more_workers_than_the_cluster_has_are_refused(workers, use_gpu):
    with pytest.raises(InputError, match="Ray has 2 cores and 0 GPUs"):
        place_workers(workers, [{"CPU": 2}], use_gpu=use_gpu)
