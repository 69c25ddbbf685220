"""How far bfloat16 moves the scores of ImageNet DenseNet-121 with heads fitted on real photographs.

Needs CVD_REFERENCE_DATA, and timm/densenet121.tv_in1k in the Hugging Face cache.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cvd_app import stages
from cvd_core.outputs.model_folder import read_index
from cvd_core.settings.scoring import ScoringSettings
from cvd_core.study import Study
from cvd_ray.features.cpu_backbone import CpuBackbone
from cvd_ray.features.encoders import Encoder
from cvd_ray.photographs.preparation import prepare
from cvd_ray.runtime import cpu_has_bfloat16
from cvd_ray.scoring.precision import MEAN_LIMIT, TAIL_LIMIT

SIZE = 224


def linear_probes(model: str, manifest: Path) -> None:
    """Harder cases than cvd's own head, which puts a floor under each feature's scale."""
    rows = pd.read_csv(manifest)
    crops = np.stack([prepare((manifest.parent / name).read_bytes(), SIZE) for name in rows.image])
    folder = Encoder.of(model, read_index(model)).folder
    exact, fast = (CpuBackbone(folder, kind).encode(crops) for kind in ("float32", "bfloat16"))
    folds = pd.factorize(rows.person_id)[0] % 5
    for strength in (0.01, 0.1, 1):
        errors = np.empty(len(rows))
        for held in (folds == fold for fold in range(5)):
            probe = make_pipeline(StandardScaler(), LogisticRegression(C=strength, max_iter=1000))
            probe.fit(exact[~held], rows.label[~held])
            errors[held] = (probe.predict_proba(fast[held]) - probe.predict_proba(exact[held]))[
                :, 1
            ]
        mean, tail = np.abs(errors).mean(), np.percentile(np.abs(errors), 99)
        print(f"linear probe, C = {strength}, five folds by person: {mean:.4f} and {tail:.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="without the linear probes")
    options = parser.parse_args()
    if not (os.environ.get("CVD_REFERENCE_DATA") and cpu_has_bfloat16()):
        print("Skipped: this needs CVD_REFERENCE_DATA and a CPU with bfloat16.")
        return
    manifest = Path(os.environ["CVD_REFERENCE_DATA"], "fundus/rahim/manifest.csv")
    cohort = {"role": "development", "format": "manifest", "path": str(manifest)}
    frozen = {"backbone": "densenet121", "init": "imagenet", "freeze_backbone": True}
    with tempfile.TemporaryDirectory() as out:
        settings = {"output": out, "models": ["image"], "cohorts": {"rahim": cohort}}
        study = Study.model_validate(settings | {"training": frozen | {"image_size": SIZE}})
        stages.cohort(study)
        stages.train(study)
        scores = []
        for precision in ("float32", "bfloat16"):
            asked = study.model_copy(update={"scoring": ScoringSettings(precision=precision)})
            scores.append(pd.read_parquet(stages.score(asked)["rahim"]).score.dropna())
        errors = (scores[0] - scores[1]).abs()
        print(f"Mean and 99th percentile of the change; the limits are {MEAN_LIMIT}, {TAIL_LIMIT}")
        print(f"cvd's head: {errors.mean():.4f} and {errors.quantile(0.99):.4f}")
        if not options.quick:
            linear_probes(study.layout.model("image"), manifest)


if __name__ == "__main__":
    main()
