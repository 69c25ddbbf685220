"""Whether incident, numeric and cross-validated models give right answers where those are known.

`shuffles`, `features` and `gap` need facebook/dinov2-small in the Hugging Face cache, and `nafld`
needs $CVD_REFERENCE_DATA.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from lifelines import CoxPHFitter
from lifelines.utils import concordance_index
from sklearn.metrics import roc_auc_score

from cvd_core import progress
from cvd_ray.training.stage import train_models
from tests.training import hazards, studies

FROZEN = {
    "backbone": "vit",
    "init": "hf:facebook/dinov2-small",
    "pooling": "both",
    "freeze_backbone": True,
}
WIDTH, SEEDS = 768, 3
METHODS = ("network", "cox")


def known_hazard(folder: Path, size: float) -> None:
    rows, unseen = hazards.followed(int(40_000 * size)), hazards.followed(int(32_000 * size), 1)
    models = {m: {"inputs": hazards.INPUTS, "target": "incident", "method": m} for m in METHODS}
    study = studies.write_study(folder, rows, models=models, quick=False)
    train_models(study, retrain=True)
    ended = unseen["event"][unseen["time_years"] <= hazards.HORIZON]
    print(
        f"{(ended == 1).sum():,} events evaluated, {(ended == 0).sum() / len(unseen):.0%} censored"
    )
    risks = {name: studies.scores(study.layout.model(name), unseen).score for name in METHODS}
    for name, risk in (risks | {"true risk": unseen["true_risk"].to_numpy()}).items():
        ratio, slope, auc = hazards.performance(unseen, risk)
        print(f"{name}: observed/expected {ratio:.3f}, slope {slope:.3f}, AUC {auc:.4f}")


def nafld(folder: Path, size: float) -> None:
    if not (reference := os.environ.get("CVD_REFERENCE_DATA")):
        print("Skipped: CVD_REFERENCE_DATA is not set.")
        return
    rows = pd.read_csv(Path(reference, "stats/nafld_cvd/scores.csv")).assign(split="development")
    # The table has diabetes, hypertension and the rest only as this score of them.
    rows["other_factors"] = np.log(rows["score_a"] / (1 - rows["score_a"]))
    inputs = ["age", "sex", "other_factors"]
    models = {m: {"inputs": inputs, "target": "incident", "method": m} for m in METHODS}
    study = studies.write_study(folder, rows, models=models, training={"folds": 5}, quick=False)
    train_models(study, retrain=True)
    for name in METHODS:
        held = studies.out_of_fold(study, rows, name).query("label == 0").dropna(subset="event")
        c = concordance_index(held["time_years"], -held["score"], held["event"] == 1)
        print(f"{name}: cross-validated C {c:.4f}")


def shuffled(folder: Path, size: float) -> None:
    random, rows = np.random.default_rng(0), studies.people(300)
    outcomes = [f"shuffle{number}" for number in range(max(2, int(20 * size)))]
    rows = rows.assign(**{f"{name}_label": random.permutation(rows["label"]) for name in outcomes})
    rows["label"] = rows[f"{outcomes[0]}_label"]
    models = {name: {"inputs": ["photograph"], "outcome": name} for name in outcomes}
    keys = {"models": models, "outcomes": outcomes, "training": FROZEN | {"folds": 5}}
    study = studies.write_study(folder, rows, quick=False, **keys)
    studies.store_features(study, folder, rows, random.normal(size=(300, WIDTH)))
    train_models(study, retrain=True)
    held = {name: studies.out_of_fold(study, rows, name) for name in outcomes}
    aucs = [roc_auc_score(h[f"{name}_label"], h["score"]) for name, h in held.items()]
    print(f"{len(aucs)} shuffles: mean cross-validated AUC {np.mean(aucs):.3f}")


def only_age_and_sex(folder: Path, size: float) -> None:
    aucs = pd.DataFrame(_aucs_with_twins(folder / str(seed), size, seed) for seed in range(SEEDS))
    for name in METHODS:
        own, twin = aucs[name], aucs[f"{name}_twin"]
        print(
            f"{name}: mean cross-validated AUC {own.mean():.4f}, its twin's {twin.mean():.4f}; "
            f"the gain in each seed: {' '.join(f'{gain:+.4f}' for gain in own - twin)}"
        )


def _aucs_with_twins(folder: Path, size: float, seed: int) -> dict[str, float]:
    random, rows = np.random.default_rng(seed), hazards.followed(int(6000 * size), seed)
    encoded = np.column_stack([(rows["age"] - 52) / 7, rows["sex"] == "M"])
    features = encoded @ random.normal(size=(2, WIDTH)) + random.normal(size=(len(rows), WIDTH))
    inputs = ["photograph", "age", "sex"]
    models = {m: {"inputs": inputs, "target": "incident", "method": m} for m in METHODS}
    folder.mkdir()
    study = studies.write_study(
        folder, rows, models=models, training=FROZEN | {"folds": 5}, quick=False
    )
    studies.store_features(study, folder, rows, features)
    train_models(study, retrain=True)
    held = {name: studies.out_of_fold(study, rows, name) for name in study.model_specs}
    return {name: hazards.performance(h, h["score"].to_numpy())[2] for name, h in held.items()}


def age_gap(folder: Path, size: float) -> None:
    """The vessels show age with an error that has nothing to do with the outcome."""
    rows = hazards.followed(int(1500 * size))
    shown = rows["age"] + np.random.default_rng(2).normal(0, 3, len(rows))
    rows["severity"] = np.clip((shown - 32) / 40, 0, 1)
    studies.draw_photographs(folder, rows)
    training = FROZEN | {"image_size": 112, "folds": 5}
    models = {"retinal_age": {"inputs": ["photograph"], "target": "age"}}
    study = studies.write_study(folder, rows, models=models, training=training, quick=False)
    train_models(study, retrain=True)
    held = studies.out_of_fold(study, rows, "retinal_age")
    explained = 1 - ((held["score"] - held["age"]) ** 2).mean() / held["age"].var()
    print(f"R squared {explained:.2f}, of at most {np.corrcoef(shown, rows['age'])[0, 1] ** 2:.2f}")
    terms = held[["time_years", "age"]].assign(
        gap=held["gap"] / held["gap"].std(), male=held["sex"] == "M", ended=held["event"] == 1
    )
    fit = CoxPHFitter().fit(terms, "time_years", "ended")
    low, high = np.exp(fit.confidence_intervals_.loc["gap"])
    print(
        f"hazard ratio per SD of the gap {fit.hazard_ratios_['gap']:.2f} ({low:.2f} to {high:.2f})"
    )


CHECKS = {
    "hazard": known_hazard,
    "nafld": nafld,
    "shuffles": shuffled,
    "features": only_age_and_sex,
    "gap": age_gap,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=CHECKS, nargs="+", default=list(CHECKS))
    parser.add_argument("--size", type=float, default=1, help="A share of the full size.")
    options = parser.parse_args()
    progress.console.quiet = True
    for name in options.only:
        print(f"{name}:", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            CHECKS[name](Path(folder), options.size)


if __name__ == "__main__":
    main()
