"""Times every command, and its Python function, on a tiny study and on a larger one."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd

from cvd_app import stages
from cvd_app.check import find_problems
from cvd_app.synthetic.export import write_export

_STAGES = ("cohort", "train", "score", "explain", "analyze", "report")
_TRAINING = """
[training]
backbone = "densenet-tiny"
image_size = 64
init = "random"
epochs = 1
batch_size = 32
"""


def write_study(folder: Path, rows: int) -> None:
    """A manifest of this many photographs, half of them cases if there are few."""
    study = Path(write_export(folder, "manifest", max(200, rows // 2), seed=41))
    study.write_text('models = ["multimodal", "pce"]\n' + study.read_text() + _TRAINING)
    (manifest,) = folder.glob("records/*.csv")
    table = pd.read_csv(manifest, dtype=str)
    if rows < len(table) // 2:
        complete = table.dropna(subset=["label", "sbp_mmhg", "hdl_mmol_l", "cholesterol_mmol_l"])
        table = complete.drop_duplicates("person_id").groupby("label").tail(rows // 2)
    table.to_csv(manifest, index=False)


def steps(folder: Path) -> dict[str, tuple[list[object], Callable[[], object]]]:
    """Each command's words, and the call that does the same."""
    study, scored, analysed = folder / "study.toml", folder / "scored", folder / "analysed"
    (manifest,) = folder.glob("records/*.csv")
    model, images = folder / "out/models/multimodal", folder / "photographs"
    scores = scored / "scores.parquet"
    return {
        "check": (["check", study], partial(find_problems, study)),
        **{name: ([name, study], partial(getattr(stages, name), study)) for name in _STAGES},
        "run, unchanged": (["run", study], partial(stages.run, study)),
        "score --manifest": (
            [
                "score",
                "--model",
                model,
                "--manifest",
                manifest,
                "--images",
                images,
                "--out",
                scored,
            ],
            partial(stages.score_manifest, model, manifest, scored, images=images),
        ),
        "analyze --scores": (
            ["analyze", "--scores", scores, "--score", "score", "--out", analysed],
            partial(stages.analyze_scores, scores, ["score"], analysed),
        ),
    }


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return round(time.perf_counter() - started, 2)


def time_command(*words: object) -> float:
    line = [Path(sys.executable).with_name("cvd"), *map(str, words)]
    return seconds(partial(subprocess.run, line, check=True, stdout=subprocess.DEVNULL))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[10, 10_000])
    sizes = parser.parse_args().rows
    timings = {}
    with tempfile.TemporaryDirectory() as scratch:
        print(f"cvd --help: {min(time_command('--help') for _ in range(5))} s")
        print(f"cvd init: {time_command('init', Path(scratch, 'study.toml'))} s")
        for rows in sizes:
            folder = Path(scratch, str(rows))
            write_study(folder, rows)
            timings[rows, "command"] = {n: time_command(*s[0]) for n, s in steps(folder).items()}
        # The functions come last, since the engines that they start stay alive.
        for rows in sizes:
            folder = Path(scratch, str(rows))
            for made in ("out", "scored", "analysed"):
                shutil.rmtree(folder / made)
            timings[rows, "function"] = {n: seconds(s[1]) for n, s in steps(folder).items()}
    print(pd.DataFrame(timings).sort_index(axis="columns").to_string())


if __name__ == "__main__":
    main()
