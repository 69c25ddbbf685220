"""Photographs, manifests and models for the scoring benchmarks."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from PIL import Image, ImageOps

from cvd_app.synthetic.photographs import draw_fundus
from cvd_core.catalogue import MODELS
from cvd_core.outputs.model_folder import architecture_of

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


def write_model(folder: Path, backbone: str, size: int) -> str:
    """Speed does not depend on training, but does on BatchNorm constants that are not 0 or 1."""
    from cvd_ray.networks.definition import Network
    from cvd_ray.networks.saving import save_network

    network = Network(architecture_of(MODELS["multimodal"], backbone, size))
    random = np.random.default_rng(0)
    for name, variable in network.variables().items():
        if name.endswith(("/gamma", "/beta")):
            variable.assign_add(random.normal(0, 0.05, variable.shape))
    save_network(network, str(folder), "multimodal")
    return str(folder)


def run_command(model: str, manifest: str, out: Path, precision: str) -> tuple[float, float]:
    """`cvd score` from a cold start: its seconds, and the peak GB of all of its processes."""
    arguments = ["--model", model, "--manifest", manifest, "--out", out, "--precision", precision]
    started, peak = time.perf_counter(), 0
    process = subprocess.Popen([sys.executable, "-m", "cvd_app", "score", *arguments])
    while process.poll() is None:
        with suppress(psutil.Error):
            root = psutil.Process(process.pid)
            family = [root, *root.children(recursive=True)]
            peak = max(peak, sum(member.memory_full_info().pss for member in family))
        with suppress(subprocess.TimeoutExpired):
            process.wait(2)
    if process.returncode:
        raise RuntimeError("cvd score failed")
    return time.perf_counter() - started, peak / 1e9
