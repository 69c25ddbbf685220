"""Photographs, manifests and models for the scoring benchmarks."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from cvd_app.synthetic.photographs import draw_fundus
from cvd_core.models import PHOTOGRAPH, RISK_FACTORS
from cvd_core.settings.backbones import BackboneSettings
from cvd_ray import backbones
from cvd_ray.photographs.preparation import prepare
from tests.training.made_up import made_up_index, made_up_model

_DISTINCT = 8


def pictures(width: int, height: int) -> list[Image.Image]:
    """Real photographs if there are any: their noise makes them slower to decode."""
    if reference := os.environ.get("CVD_REFERENCE_DATA"):
        paths = sorted(Path(reference, "fundus/cameras").glob("*.jpg"))[:_DISTINCT]
        return [ImageOps.fit(Image.open(path), (width, height)) for path in paths]
    drawn = (draw_fundus(0.5, seed=n, size=height, width=width) for n in range(_DISTINCT))
    return [Image.fromarray(fundus.pixels) for fundus in drawn]


def write_photographs(folder: Path, originals: list[Image.Image], suffix: str, count: int) -> None:
    """Links to a few files. Each is still read, decoded and encoded under its own name."""
    folder.mkdir()
    for number, picture in enumerate(originals[:count]):
        picture.save(folder / f"{number}{suffix}", quality=90)
    for number in range(len(originals), count):
        os.link(folder / f"{number % len(originals)}{suffix}", folder / f"{number}{suffix}")


def people(count: int, seed: int = 0) -> pd.DataFrame:
    """Another seed changes every continuous risk factor of every row."""
    random = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "person_id": [f"person{n:03}" for n in range(count)],
            "image_id": [f"person{n:03}.png" for n in range(count)],
            "sex": random.choice(["F", "M"], count),
            "age": random.uniform(41, 69, count),
            "sbp_mmhg": random.uniform(100, 180, count),
            "cholesterol_mmol_l": random.uniform(4, 7, count),
            "hdl_mmol_l": random.uniform(1, 2, count),
            **{
                flag: random.integers(0, 2, count)
                for flag in ("diabetes", "hypertension", "smoker", "bp_treated", "label")
            },
        }
    )


def write_manifest(folder: Path, suffix: str, count: int, seed: int = 0) -> str:
    path = folder / f"manifest-{count}-{seed}.csv"
    rows = people(count, seed).drop(columns=["image_id", "smoker", "bp_treated", "label"])
    rows.assign(image=[f"{number}{suffix}" for number in range(count)]).to_csv(path, index=False)
    return str(path)


def write_model(folder: Path, name: str, size: int) -> str:
    """Speed does not depend on training, but does on BatchNorm constants that are not 0 or 1."""
    start = {"backbone": name, "init": "random"}
    if name == "dinov2-small":
        start = {"backbone": "vit", "init": "hf:facebook/dinov2-small"}
    backbone = backbones.build_start(BackboneSettings(**start, image_size=size))
    random = np.random.default_rng(0)
    for layer in backbone.batch_norms():
        for variable in (layer.gamma, layer.beta):
            variable.assign_add(random.normal(0, 0.05, variable.shape))
    crops = [prepare(draw_fundus(n / 4, seed=n).encode(), size) for n in range(4)]
    features = np.asarray(backbone.features(np.float32(crops), training=False))
    # As in a trained head, no feature's scale is far below that of them all.
    spread = features.mean(axis=0) + np.array([[-1], [1]]) * features.std()
    index = made_up_index("multimodal", (PHOTOGRAPH, *RISK_FACTORS))
    made_up_model(folder, index, backbone, features=spread)
    return str(folder)
