"""Seven models on the stored features of many photographs: the driver's memory, and the time.

The store is filled with random features, and every photograph has a file of its own to look up.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa

from benchmarks.scoring_inputs import people
from cvd_core import storage, tables
from cvd_core.models import BUILT_IN_MODELS
from cvd_core.outputs import feature_store
from cvd_core.outputs.backbone_spec import BackboneSpec
from cvd_core.provenance import Provenance
from cvd_core.study import load_study
from cvd_ray.features.encoders import EXPORT, Encoder
from cvd_ray.features.store import GRADING
from tests.training.made_up import made_up_index, made_up_model

PART_ROWS = 128
FILES_A_FOLDER = 50_000
STUDY = """
trained_models = {folders}
models = []
scoring = {{ precision = "float32", passes = {passes} }}
cohorts.all = {{ role = "external", format = "manifest", path = "unread.csv" }}
"""
DRIVER = (
    "import sys; from cvd_core.study import load_study; "
    "from cvd_ray.scoring.stage import score_study; score_study(load_study(sys.argv[1]))"
)


def write_models(folder: Path, backbone: str) -> tuple[list[str], Encoder]:
    """The paper's seven trained models. Their backbone never runs, so it has no weights."""
    shared = {"backbone": BackboneSpec(name=backbone, image_size=448), "backbone_fingerprint": "0"}
    specs = [spec for spec in BUILT_IN_MODELS.values() if spec.is_trained]
    for spec in specs:
        own = shared if spec.uses_photograph else {}
        index = made_up_index(spec.name, spec.inputs, method=spec.method, **own)
        made_up_model(folder / spec.name, index, backbone_files=dict.fromkeys(EXPORT, b""))
    return [spec.name for spec in specs], Encoder("", "0", shared["backbone"])


def write_files(folder: Path, names: list[str]) -> str:
    """Hard links to a few files of one size and time. Returns their stamp."""
    for number, name in enumerate(names):
        if not number % FILES_A_FOLDER:
            original = folder / name
            original.parent.mkdir()
            original.write_bytes(b"never read")
            os.utime(original, ns=(10**18, 10**18))
        else:
            os.link(original, f"{folder}/{name}")
    return f"{original.stat().st_size}:{original.stat().st_mtime_ns}"


def fill_store(folder: str, names: list[str], stamp: str, width: int) -> None:
    random = np.random.default_rng(0)
    for start in range(0, len(names), PART_ROWS):
        some = names[start : start + PART_ROWS]
        values = random.random(len(some) * width, np.float32)
        part = {"image_id": some, "stamp": [stamp] * len(some)}
        part |= {name: random.random(len(some), np.float32) for name in GRADING.names[3:]}
        part |= {
            "status": ["ok"] * len(some),
            "reason": pa.nulls(len(some), pa.string()),
            "content_hash": [random.bytes(16).hex() for _ in some],
            "features": pa.ListArray.from_arrays(np.arange(len(some) + 1) * width, values),
        }
        feature_store.write_part(folder, pa.table(part))


def write_study(folder: Path, count: int, backbone: str, passes: int) -> None:
    folders, encoder = write_models(folder, backbone)
    (folder / "study.toml").write_text(STUDY.format(folders=folders, passes=passes))
    layout = load_study(folder / "study.toml").layout
    names = [f"{n // FILES_A_FOLDER:03}/{n + 10**6}_21015_0_0.png" for n in range(count)]
    stamp = write_files(folder, names)
    store = storage.join(feature_store.store_of(layout, "all"), encoder.name)
    fill_store(store, names, stamp, encoder.width)
    rows = people(count).assign(image_id=names, image_uri=[f"{folder}/{name}" for name in names])
    rows = rows.assign(**{name: None for name in tables.COHORT.names if name not in rows})
    cohort = pa.Table.from_pandas(rows, tables.COHORT, preserve_index=False)
    tables.publish_table(layout.cohort("all"), cohort, Provenance(kind="cohort"))


def peak_memory(process: subprocess.Popen) -> int:
    """The process's greatest resident size, which counts what it maps of Ray's object store."""
    peak = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, psutil.Process(process.pid).memory_info().rss)
        time.sleep(0.05)
    if process.returncode:
        raise RuntimeError("Scoring failed.")
    return peak


def measure(study: Path) -> None:
    location = load_study(study).layout.scores("all")
    storage.delete(location)
    started = time.perf_counter()
    peak = peak_memory(subprocess.Popen([sys.executable, "-c", DRIVER, study]))
    seconds = time.perf_counter() - started
    with tables.open_published(location) as scores:
        rows = scores.metadata.num_rows
    print(f"{rows:,} scores in {seconds:.0f} s, with the driver at {peak / 1e9:.2f} GB or less")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photographs", type=int, default=2_000_000)
    parser.add_argument("--backbone", default="densenet-tiny", help="it sets the features' width")
    parser.add_argument("--passes", type=int, default=100)
    parser.add_argument("--folder", help="keep the study here, or use the one that is here")
    parser.add_argument("--prepare", action="store_true", help="only write the study")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        study = Path(options.folder or scratch, "study.toml").absolute()
        if not study.exists():
            write_study(study.parent, options.photographs, options.backbone, options.passes)
        if not options.prepare:
            measure(study)


if __name__ == "__main__":
    main()
