"""Heads and regressions through the whole stage, on people whose truth is known."""

import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from cvd_core import storage, tables
from cvd_core.models import RISK_FACTORS
from cvd_core.outputs import feature_store
from cvd_core.outputs.model_folder import read_index
from cvd_ray.training import stage
from cvd_ray.training.stage import train_models
from tests.training.hazards import HORIZON, INPUTS, followed, performance
from tests.training.studies import out_of_fold, people, scores, store_features, write_study

pytestmark = pytest.mark.slow

FROZEN = {"backbone": "densenet-tiny", "image_size": 32, "init": "random", "freeze_backbone": True}
WIDTH = 34
METHODS = ("network", "cox")


def risk_models(inputs):
    return {
        method: {"inputs": inputs, "target": "incident", "method": method} for method in METHODS
    }


@pytest.fixture(scope="module")
def hazard(tmp_path_factory):
    rows = followed(8000).assign(split="development")
    folder = tmp_path_factory.mktemp("hazard")
    study = write_study(folder, rows, models=risk_models(INPUTS), quick=False)
    train_models(study, retrain=True)
    return SimpleNamespace(rows=rows, model=study.layout.model, unseen=followed(10_000, seed=1))


@pytest.mark.parametrize("method", METHODS)
def test_a_known_hazard_is_recovered(hazard, method):
    unseen, risk = hazard.unseen, scores(hazard.model(method), hazard.unseen).score
    _, slope, auc = performance(unseen, risk)
    _, true_slope, true_auc = performance(unseen, unseen["true_risk"].to_numpy())
    assert risk.mean() == pytest.approx(unseen["true_risk"].mean(), rel=0.07)
    assert slope == pytest.approx(true_slope, abs=0.15)
    assert auc > true_auc - 0.01


def test_cox_risks_are_those_of_two_cause_specific_models_at_every_event_time(hazard):
    def design(rows):
        coded = pd.get_dummies(rows[INPUTS], drop_first=True).astype(float)
        return (coded - [52, 130, 0, 0, 0, 0]).to_numpy() / [7, 15, 1, 1, 1, 1]

    rows, new = hazard.rows.sort_values("time_years"), hazard.unseen[:200]
    x, jumps = design(rows), []
    for cause in (1, 2):
        ended = (rows["event"] == cause).to_numpy()

        def at_risk(beta):
            return np.cumsum(np.exp(x @ beta)[::-1])[::-1]

        beta = minimize(lambda b, e=ended: (np.log(at_risk(b)) - x @ b)[e].sum(), np.zeros(6)).x
        baseline = (ended / at_risk(beta))[rows["time_years"] <= HORIZON]
        jumps.append(np.exp(design(new) @ beta)[:, None] * baseline)
    either = sum(jumps)
    expected = (np.exp(either / 2 - np.cumsum(either, axis=1)) * jumps[0]).sum(axis=1)
    np.testing.assert_allclose(scores(hazard.model("cox"), new).score, expected, atol=5e-4)


def test_keras_gives_the_passes_that_scoring_does(hazard):
    from cvd_ray.networks.predictor import Predictor
    from cvd_ray.networks.saving import load_network

    predictor = Predictor(folder := hazard.model("network"))
    matrix = predictor.encode(hazard.unseen[:20]).matrix
    passes = predictor.passes(None, matrix)
    np.testing.assert_allclose(
        load_network(folder).passes(None, matrix, predictor.masks), passes, atol=1e-5
    )
    assert passes.std(axis=1).min() > 0


def test_no_fold_of_a_network_loses_what_age_and_sex_tell(tmp_path):
    """One such fold lowers a twin's pooled AUC, and the photograph gets the credit."""
    rows, models = followed(6000), {"twin": {"inputs": ["age", "sex"], "target": "incident"}}
    training = {"folds": 5, "epochs": 6}
    study = write_study(tmp_path, rows, models=models, training=training, quick=False)
    train_models(study, retrain=True)
    held = out_of_fold(study, rows, "twin")
    planted = expit(0.6 * (held["age"] - 52) / 7 + 0.4 * (held["sex"] == "M"))
    own, best = (performance(held, risk.to_numpy())[2] for risk in (held["score"], planted))
    assert own > best - 0.005
    spreads = held.groupby("fold")["score"].std()
    assert spreads.min() > 0.8 * spreads.max()


def test_logistic_is_the_maximum_likelihood_fit(tmp_path):
    rows = people(400, case_share=0.6).assign(split="development")
    study = write_study(tmp_path, rows, models=["logistic"])
    train_models(study, retrain=True)
    coded = rows.assign(
        sex=rows["sex"] == "M", age=rows["age"] / 50, sbp_mmhg=rows["sbp_mmhg"] / 100
    )
    design = coded[list(RISK_FACTORS)].assign(one=1).to_numpy(float)
    signed = design * (2 * rows[["label"]].to_numpy() - 1)
    best = minimize(lambda beta: np.logaddexp(0, -signed @ beta).sum(), np.zeros(8)).x
    expected = 1 / (1 + np.exp(-design @ best))
    np.testing.assert_allclose(
        scores(study.layout.model("logistic"), rows).score, expected, atol=1e-3
    )


def test_a_regression_on_one_category_does_not_give_its_counts_away(tmp_path):
    def odds_of_diabetics(cases):
        diabetes = [1] * cases + [0] * (60 - cases) + [1] * 11 + [0] * 29
        rows = people(100).assign(split="development", label=[1] * 60 + [0] * 40, diabetes=diabetes)
        models = {"sugar": {"inputs": ["diabetes"], "method": "logistic"}}
        train_models(study := write_study(tmp_path, rows, models=models), retrain=True)
        score = scores(study.layout.model("sugar"), rows[:1]).score[0]
        return score / (1 - score)

    assert [odds_of_diabetics(cases) for cases in (1, 2, 4)] == pytest.approx([0.5] * 3, abs=1e-3)


@pytest.fixture(scope="module")
def folded(tmp_path_factory):
    """Features that hold age, sex and a little of the label, but nothing of `noise`."""
    folder, random = tmp_path_factory.mktemp("folded"), np.random.default_rng(0)
    rows = followed(1500).assign(label=(random.random(1500) < 0.3).astype(int))
    rows = rows.assign(noise_label=random.permutation(rows["label"]), kin="common")
    rows.loc[:600, "kin"], rows.loc[601:602, "kin"], rows.loc[:1, "sbp_mmhg"] = "other", "few", None
    shown = np.column_stack([rows["age"] / 14, rows["sex"] == "M", 0.2 * rows["label"]])
    features = shown @ random.normal(size=(3, WIDTH)) + random.normal(size=(1500, WIDTH))
    models = risk_models(["photograph", "age", "sex"]) | {
        "ensemble": {},
        "probe": {"inputs": ["photograph"], "method": "logistic"},
        "noise": {"inputs": ["photograph"], "outcome": "noise"},
        "retinal_age": {"inputs": ["photograph"], "target": "age"},
        "filled": {"inputs": ["sbp_mmhg", "kin"], "method": "logistic", "impute": True},
    }
    keys = {"models": models, "outcomes": ["cvd", "noise"], "training": FROZEN | {"folds": 3}}
    study = write_study(folder, rows, quick=False, **keys)
    store_features(study, folder, rows, features)
    train_models(study, retrain=True)
    return SimpleNamespace(
        folder=folder,
        keys=keys,
        study=study,
        rows=rows,
        features=features,
        held=lambda model: out_of_fold(study, rows, model),
    )


def test_a_head_on_frozen_features_keeps_up_with_a_linear_probe(folded):
    rows = folded.rows.merge(folded.held("image")[["image_id", "fold"]])
    probe = np.empty(len(rows))
    for _, held in rows.groupby("fold"):
        others = rows.drop(held.index)
        fit = LogisticRegression(C=0.01).fit(folded.features[others.index], others["label"])
        probe[held.index] = fit.decision_function(folded.features[held.index])
    for model in ("image", "probe"):
        held = folded.held(model)
        assert (
            roc_auc_score(held["label"], held["score"])
            > roc_auc_score(rows["label"], probe) - 0.025
        )


def test_a_shuffled_outcome_teaches_nothing(folded):
    held = folded.held("noise")
    assert roc_auc_score(held["noise_label"], held["score"]) == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("method", METHODS)
def test_features_of_age_and_sex_add_nothing_to_a_twin_that_has_both(folded, method):
    pair = (folded.held(name).query("label == 0") for name in (method, f"{method}_twin"))
    own, twin = (performance(held, held["score"].to_numpy())[2] for held in pair)
    assert twin - 0.03 < own < twin + 0.01


def test_age_is_recovered_and_its_gap_does_not_depend_on_it(folded):
    held = folded.held("retinal_age")
    assert ((held["score"] - held["age"]) ** 2).mean() < 0.2 * held["age"].var()
    assert (
        abs(held["gap"].corr(held["age"])) < 0.12 < -(held["score"] - held["age"]).corr(held["age"])
    )


def test_the_ensemble_is_the_mean_of_its_members_in_each_fold(folded):
    logistic, image, both = (
        folded.held(name).set_index("image_id") for name in ("logistic", "image", "ensemble")
    )
    assert len(both) == len(folded.rows) - 2
    for column in ("score", "low"):
        np.testing.assert_allclose(
            both[column], ((logistic["score"] + image[column]) / 2)[both.index]
        )


def test_no_small_count_can_be_read_or_worked_out_from_a_model_folder(folded):
    folders = [
        Path(folded.study.layout.model(name)) for name in ("logistic", "image", "filled", "cox")
    ]
    for folder in folders:
        index = json.loads((folder / "model.json").read_text())
        counts = [
            n for key, n in (index["counts"] | index["imputed"]).items() if "epoch" not in key
        ]
        assert all(count % 5 == 0 and count != 5 for count in counts)
        card = (
            (folder / "model-card.md").read_text().split("## Training data")[1].split("## Fit")[0]
        )
        assert all(int(n.replace(",", "")) % 5 == 0 for n in re.findall(r"\| ([\d,]+) \|", card))
    assert read_index(str(folders[2])).covariates[1].categories == ("common", "other")
    # The mean of a 0/1 input would be a count over the number of rows.
    means = load_file(next(folders[0].rglob("head.safetensors")))["head/risk_factors/mean"]
    assert means[[0, 5, 6]].tolist() == [0.5] * 3


def copy_of(folded, folder):
    """The study's keys, with an output folder that holds only its cohort and features."""
    spared = shutil.ignore_patterns("models", "cross-validation.parquet")
    shutil.copytree(folded.folder / "out", folder / "out", ignore=spared)
    return folded.keys | {"output": str(folder / "out"), "quick": False}


def test_scores_do_not_depend_on_threads_other_models_or_compiled_passes(
    folded, tmp_path, monkeypatch
):
    monkeypatch.setattr("cvd_ray.training.head_jobs._LONG_CORE_SECONDS", 0)
    monkeypatch.setattr("cvd_ray.training.results._ROWS_WORTH_COMPILING", 1)
    keys = copy_of(folded, tmp_path) | {"models": ["image"]}
    train_models(study := write_study(folded.folder, **keys), retrain=True)
    alone, among = (read_index(s.layout.model("image")) for s in (study, folded.study))
    assert alone.files == among.files
    columns = ["score", "low", "high"]
    held = out_of_fold(study, folded.rows, "image")
    np.testing.assert_allclose(held[columns], folded.held("image")[columns], atol=1e-5)


def test_another_model_fold_or_outcome_encodes_nothing_again(folded, tmp_path):
    """The photographs' files hold no picture, so only stored features can give them a score."""
    probe = {"inputs": ["photograph"], "method": "logistic"}
    keys = copy_of(folded, tmp_path) | {"models": {"first": probe}, "outcomes": ["cvd"]}
    store = feature_store.store_of(write_study(folded.folder, **keys).layout, "clinic")
    before, added = storage.list_files(store), probe | {"outcome": "noise"}
    for change in (
        {},
        {"models": {"first": probe, "second": probe | {"inputs": ["photograph", "age"]}}},
        {"training": FROZEN | {"folds": 4}},
        {"models": {"first": probe, "third": added}, "outcomes": ["cvd", "noise"]},
    ):
        keys |= change
        train_models(study := write_study(folded.folder, **keys), retrain=True)
        held = out_of_fold(study, folded.rows, [*keys["models"]][-1])
        assert (len(held), held["fold"].max()) == (len(folded.rows), study.training.folds)
        assert storage.list_files(store) == before != []


def test_only_what_is_new_is_fitted_and_the_table_goes_with_the_folds(
    folded, tmp_path, monkeypatch
):
    shutil.copytree(folded.folder / "out", tmp_path / "out")
    keys = folded.keys | {"output": str(tmp_path / "out"), "quick": False}
    fitted, train = [], stage._train

    def noting(run, study):
        fitted.extend(job.title for job in run.jobs)
        train(run, study)

    monkeypatch.setattr(stage, "_train", noting)
    more = keys["models"] | {"by_age": {"inputs": ["age"], "method": "logistic"}}
    study = write_study(folded.folder, **keys | {"models": more})
    for _ in range(2):
        train_models(study, retrain=False)
    assert fitted == ["by_age", *(f"by_age, fold {fold}" for fold in (1, 2, 3))]
    assert out_of_fold(study, folded.rows, "cox").equals(folded.held("cox"))
    upstream = tables.read_provenance(study.layout.cross_validation("clinic")).upstream
    assert upstream["cox"] == read_index(study.layout.model("cox")).fingerprint
    train_models(write_study(folded.folder, **keys | {"training": FROZEN}), retrain=True)
    assert not Path(study.layout.cross_validation("clinic")).exists()
    assert len(fitted) == 4
