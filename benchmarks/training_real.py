"""What the `image` model learns from real photographs, in five folds by patient.

Needs the labelled photographs in $CVD_REFERENCE_DATA/fundus/rahim (the label is diabetic
retinopathy) and timm/densenet121.tv_in1k in the Hugging Face cache. No setting below was tuned on
these photographs.
"""

import argparse
import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cvd_core import tables
from cvd_core.catalogue import MODELS
from cvd_core.inputs.manifests import read_manifest
from cvd_core.outputs.model_folder import architecture_of, read_index
from cvd_core.outputs.provenance import Provenance
from cvd_core.settings.training import TrainingSettings
from cvd_core.study import Study
from cvd_ray.features.encoding import encode_photographs
from cvd_ray.features.store import Encoder
from cvd_ray.photographs.failures import PhotographError
from cvd_ray.photographs.preparation import content_hash, prepare
from cvd_ray.scoring.precision import read_pins
from cvd_ray.scoring.stage import feature_store, score_manifest, score_study
from cvd_ray.training.checkpoints import State
from cvd_ray.training.examples import Examples
from cvd_ray.training.feed import Feed
from cvd_ray.training.sampling import undersample
from cvd_ray.training.stage import train_models

FOLDS = 5
IMAGENET: dict[str, Any] = {"backbone": "densenet121", "init": "imagenet"}
ADAM: dict[str, Any] = {"optimizer": "adam", "batch_size": 16}
FROZEN = TrainingSettings(**IMAGENET, image_size=224, freeze_backbone=True)
SMALL_FROZEN = FROZEN.model_copy(update={"image_size": 128})
FINE_TUNED = TrainingSettings(**IMAGENET, **ADAM, image_size=128, epochs=2, learning_rate=1e-4)
SCRATCH = TrainingSettings(
    **ADAM, backbone="densenet-tiny", image_size=96, epochs=10, init="random"
)
PRETRAINED = SCRATCH.model_copy(update={"init": "autoencoder", "pretraining_epochs": 3})


def gradable_rows(manifest: Path) -> pd.DataFrame:
    rows = read_manifest(str(manifest)).select(tables.COHORT.names).to_pandas()
    hashes = {}
    for row, uri in rows["image_uri"].items():
        try:
            prepare(data := Path(uri).read_bytes(), 32)
            hashes[row] = content_hash(data)
        except PhotographError:
            continue
    print(f"{len(hashes)} of {len(rows)} photographs are gradable")
    rows = rows.loc[list(hashes)].reset_index(drop=True)
    # Two patients share their photographs, and so must share a fold.
    rows["patient"] = rows["person_id"].groupby(list(hashes.values())).transform("first")
    for fold, (_, held) in enumerate(GroupKFold(FOLDS).split(rows, groups=rows["patient"])):
        rows.loc[held, "fold"] = fold
    return rows


def folds(rows: pd.DataFrame) -> Iterator[np.ndarray]:
    return ((rows["fold"] == fold).to_numpy() for fold in range(FOLDS))


def frozen_beside_probe(rows: pd.DataFrame, folder: Path) -> dict[str, np.ndarray]:
    """Through the real training and scoring stages, with the paper's recipe."""
    cohort = {"role": "development", "format": "manifest", "path": str(folder)}
    keys = {"output": str(folder / "out"), "models": ["image"], "cohorts": {"rahim": cohort}}
    study = Study.model_validate(keys | {"training": FROZEN})
    ours, probe = np.zeros(len(rows)), np.zeros(len(rows))
    for held in folds(rows):
        divided = rows.assign(split=np.where(held, "internal", "development"))
        table = pa.Table.from_pandas(divided, tables.COHORT, preserve_index=False)
        tables.publish_table(study.layout.cohort("rahim"), table, Provenance(kind="cohort"))
        train_models(study, retrain=True)
        score_study(study)
        scores = tables.read_table(study.layout.scores("rahim")).to_pandas().set_index("image_id")
        ours[held] = scores["score"][rows["image_id"][held]]
    print_precision(study.output)
    model = study.layout.model("image")
    encoder = Encoder.of(model, read_index(model))
    encoded = encode_photographs(table, [encoder], feature_store(study.layout, "rahim"))
    numbers, parts = zip(*encoded.batches(encoder), strict=True)
    features = np.concatenate(parts)[np.argsort(np.concatenate(numbers))]
    for held in folds(rows):
        linear = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        penalties = {"logisticregression__C": [0.001, 0.01, 0.1, 1]}
        search = GridSearchCV(linear, penalties, scoring="roc_auc", cv=GroupKFold(3))
        search.fit(features[~held], rows["label"][~held], groups=rows["patient"][~held])
        probe[held] = search.predict_proba(features[held])[:, 1]
    return {"linear probe, 224 px": probe, "frozen, 224 px": ours}


def in_process(rows: pd.DataFrame, folder: Path, settings: TrainingSettings) -> np.ndarray:
    """The workers' loop without Ray, so that five folds share one traced step."""
    from cvd_ray.backbones.pretrained import load_pretrained
    from cvd_ray.networks.definition import Network, assign, values_of
    from cvd_ray.networks.saving import save_network
    from cvd_ray.training.closed_form import learn_normalisation
    from cvd_ray.training.epochs import Hooks, run_epochs
    from cvd_ray.training.learner import Learner, classification, reconstruction
    from cvd_ray.training.team import Team

    network = Network(architecture_of(MODELS["image"], settings.backbone, settings.image_size))
    backbone, shape = network.backbone, network.architecture
    if settings.init == "imagenet":
        load_pretrained(backbone, settings.backbone, settings.init)
    crops = np.stack(
        [prepare(Path(u).read_bytes(), settings.image_size) for u in rows["image_uri"]]
    )
    paths = np.array([str(folder / f"{row}.npy") for row in rows.index], object)
    for path, crop in zip(paths, crops, strict=True):
        np.save(path, crop)
    examples, features = Examples(rows["label"].to_numpy(np.float32), crops=paths), None
    if settings.freeze_backbone:
        features = backbone.predict(crops, verbose=0)
        examples = replace(examples, crops=None, feature_rows=rows.index.to_numpy())
    learner = Learner(classification(network, frozen=settings.freeze_backbone), settings, Team())
    learners = [learner]
    if settings.init == "autoencoder":
        learners.append(Learner(reconstruction(backbone, 0), settings.for_pretraining(), Team()))
    first = [values_of(each.state()) for each in learners]
    scores = np.zeros(len(rows))
    for held in folds(rows):
        for each, state in zip(learners, first, strict=True):
            assign(each.state(), state)
        feed = Feed(Examples(crops=paths[~held]), shape, settings.batch_size, 0, True, features)
        for autoencoder in learners[1:]:
            run_epochs(autoencoder, feed, None, State(), Hooks())
        training = examples.take(undersample(rows[~held], 0, pd.Index([]))[0].index.to_numpy())
        learn_normalisation(network, training, features)
        run_epochs(learner, replace(feed, examples=training), None, State(), Hooks())
        encoded = backbone.predict(crops[held], verbose=0) if features is None else features[held]
        inputs = {"features": encoded, "masks": np.ones((1, shape.dropout_units), np.float32)}
        scores[held] = network.sampled_head()(inputs).numpy()[:, 0]
    if features is None:
        with tempfile.TemporaryDirectory() as out:
            save_network(network, f"{out}/model", "image")
            listed = rows[held].rename(columns={"image_uri": "image"})[["person_id", "image"]]
            listed.to_csv(f"{out}/manifest.csv", index=False)
            score_manifest(f"{out}/model", f"{out}/manifest.csv", out, "auto")
            print_precision(out)
    return scores


def print_precision(output: str) -> None:
    for pin in read_pins(output).values():
        print(f"auto picks {pin.precision}: {pin.model_dump(include={'mean_error', 'tail_error'})}")


def print_comparison(rows: pd.DataFrame, scores: dict[str, np.ndarray]) -> None:
    """Each AUROC is the mean over folds; the difference's interval resamples patients."""
    labels, patients = rows["label"].to_numpy(), pd.factorize(rows["patient"])[0]

    def auroc(score: np.ndarray, weights: np.ndarray) -> float:
        each = [roc_auc_score(labels[f], score[f], sample_weight=weights[f]) for f in folds(rows)]
        return float(np.mean(each))

    for name, score in scores.items():
        mean, pooled = auroc(score, np.ones(len(rows))), roc_auc_score(labels, score)
        print(f"{name}: AUROC {mean:.3f} (folds pooled: {pooled:.3f})")
    first, second = scores.values()
    draws = np.random.default_rng(0).poisson(1, (500, patients.max() + 1))[:, patients]
    low, high = np.percentile([auroc(second, w) - auroc(first, w) for w in draws], [2.5, 97.5])
    print(f"second minus first, 95% interval: {low:+.3f} to {high:+.3f}", flush=True)


def main() -> None:
    pairs = {
        "fine-tuning": {"frozen, 128 px": SMALL_FROZEN, "fine-tuned, 128 px": FINE_TUNED},
        "pretraining": {"tiny from random": SCRATCH, "tiny from autoencoder": PRETRAINED},
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["probe", *pairs])
    only = parser.parse_args().only
    if not (reference := os.environ.get("CVD_REFERENCE_DATA")):
        print("Skipped: CVD_REFERENCE_DATA is not set.")
        return
    rows = gradable_rows(Path(reference, "fundus/rahim/manifest.csv"))
    with tempfile.TemporaryDirectory() as scratch:
        if only in (None, "probe"):
            print_comparison(rows, frozen_beside_probe(rows, Path(scratch)))
        for name, pair in pairs.items():
            if only in (None, name):
                scores = {text: in_process(rows, Path(scratch), s) for text, s in pair.items()}
                print_comparison(rows, scores)


if __name__ == "__main__":
    main()
