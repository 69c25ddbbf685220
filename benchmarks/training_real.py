"""What the `image` model learns from real photographs, in five folds by patient.

Needs the labelled photographs in $CVD_REFERENCE_DATA/fundus/rahim (the label is diabetic
retinopathy), and facebook/dinov2-small and timm/densenet121.tv_in1k in the Hugging Face cache. The
settings below were fixed before any of them was run on these photographs. The head's recipe was
not: it was revised once after falling short of the probe here.
"""

import argparse
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cvd_core import tables
from cvd_core.inputs.manifests import read_manifest
from cvd_core.provenance import Provenance
from cvd_core.study import Study
from cvd_ray.features.cohorts import feature_batches
from cvd_ray.features.encoders import starting_encoder
from cvd_ray.training.stage import train_models

DINOV2 = {"backbone": "vit", "init": "hf:facebook/dinov2-small", "pooling": "both"}
DENSENET = {"backbone": "densenet121", "init": "imagenet", "image_size": 128}
BRIEFLY = {"optimizer": "adam", "learning_rate": 0.0001, "batch_size": 16, "epochs": 2}
FINE_TUNINGS: dict[str, tuple[dict[str, Any], dict[str, dict[str, Any]]]] = {
    "dinov2": (DINOV2, {"last two blocks fine-tuned": {"unfrozen_blocks": 2, "epochs": 3}}),
    "densenet": (
        DENSENET,
        {
            "fine-tuned under a random head": BRIEFLY | {"recipe": "paper"},
            "fine-tuned under a trained head": BRIEFLY,
        },
    ),
}


def out_of_fold(
    rows: pd.DataFrame, folder: str, training: dict[str, Any]
) -> tuple[Study, pd.DataFrame]:
    cohort = {"role": "development", "format": "manifest", "path": folder}
    keys = {"output": folder, "models": ["image"], "cohorts": {"rahim": cohort}}
    study = Study.model_validate(keys | {"training": training | {"folds": 5}})
    table = pa.Table.from_pandas(rows, tables.COHORT, preserve_index=False)
    tables.publish_table(study.layout.cohort("rahim"), table, Provenance(kind="cohort"))
    train_models(study, retrain=True)
    scores = tables.read_table(study.layout.cross_validation("rahim")).to_pandas()
    return study, rows.merge(scores, on=["person_id", "image_id"])


def linear_probe(study: Study, held: pd.DataFrame) -> np.ndarray:
    encoder = starting_encoder(study)
    features, scores = np.empty((len(held), encoder.width)), np.empty(len(held))
    for places, batch in feature_batches(study, held.assign(cohort="rahim"), encoder):
        features[places] = batch
    for _, fold in held.groupby("fold"):
        # Two patients share their photographs.
        others = held[~held["content_hash"].isin(fold["content_hash"])]
        probe = make_pipeline(StandardScaler(), LogisticRegression(C=0.003, max_iter=1000))
        probe.fit(features[others.index], others["label"])
        scores[fold.index] = probe.predict_proba(features[fold.index])[:, 1]
    return scores


def compare(held: pd.DataFrame, name: str, score: np.ndarray, other: str, base: np.ndarray) -> None:
    """AUROCs pool the folds, and the interval of their difference resamples patients."""
    labels, patients = held["label"].to_numpy(), pd.factorize(held["person_id"])[0]

    def gain(weights: np.ndarray) -> float:
        ours, theirs = (roc_auc_score(labels, s, sample_weight=weights) for s in (score, base))
        return ours - theirs

    draws = np.random.default_rng(0).poisson(1, (1000, patients.max() + 1))[:, patients]
    low, high = np.percentile(list(map(gain, draws)), [2.5, 97.5])
    print(
        f"{name} {roc_auc_score(labels, score):.3f}, {other} {roc_auc_score(labels, base):.3f}; "
        f"95% interval of the difference {low:+.3f} to {high:+.3f} ({len(held)} photographs)",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=FINE_TUNINGS, nargs="+", default=list(FINE_TUNINGS))
    parser.add_argument("--frozen", action="store_true", help="Leave out the fine-tuning.")
    parser.add_argument("--keep", help="A folder for the features and models. Default: temporary.")
    options = parser.parse_args()
    if not (reference := os.environ.get("CVD_REFERENCE_DATA")):
        print("Skipped: CVD_REFERENCE_DATA is not set.")
        return
    manifest = read_manifest(str(Path(reference, "fundus/rahim/manifest.csv")))
    rows = manifest.select(tables.COHORT.names).to_pandas().assign(split="development")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.only:
            start, fine_tunings = FINE_TUNINGS[name]
            folder = str(Path(options.keep or scratch, name))
            study, frozen = out_of_fold(rows, folder, start | {"freeze_backbone": True})
            base = frozen["score"].to_numpy()
            compare(frozen, f"{name}, frozen", base, "linear probe", linear_probe(study, frozen))
            for title, keys in {} if options.frozen else fine_tunings.items():
                tuned = out_of_fold(rows, f"{folder}, {title}", start | keys)[1]["score"].to_numpy()
                compare(frozen, f"{name}, {title}", tuned, "frozen", base)


if __name__ == "__main__":
    main()
