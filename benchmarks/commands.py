"""Times every command, and its Python function, on a small study and on a larger one.

A command pays for its imports and engines. The functions share a process, which starts them once.
"""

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

import cvd
from cvd_app.synthetic.export import write_export

_OUTCOMES = 'outcomes = ["cvd", "heart_failure", "death"]\n'
# The backbone is tiny, so that its time, which `scoring` and `training` measure, hides no other.
_QUESTIONS = """
[training]
backbone = "densenet-tiny"
image_size = 64
init = "random"
freeze_backbone = true
folds = 3

[models]
multimodal = {}
prevent = {}
base_risk = { inputs = ["age", "sex"], target = "incident", method = "cox" }
retina_risk = { inputs = ["photograph", "age", "sex"], target = "incident", baseline = "base_risk" }
retinal_age = { inputs = ["photograph"], target = "age" }
"""
_STAGES = ("cohort", "train", "score", "embed", "explain", "analyze", "report")

Step = tuple[list[object], Callable[[], object]]


def write_study(folder: Path, people: int, seed: int) -> None:
    """A UK Biobank export with two photographs a person, and a manifest of the same people."""
    study = Path(write_export(folder, "ukb", people, seed))
    study.write_text(_OUTCOMES + study.read_text() + _QUESTIONS)
    wanted = ["person_id", "image_id", "age", "sex", "time_years", "event"]
    listed = pd.read_parquet(folder / "truth.parquet", columns=wanted).dropna()
    listed.rename(columns={"image_id": "image"}).to_csv(folder / "manifest.csv", index=False)


def steps(folder: Path) -> dict[str, Step]:
    """Each command's words, and the call that does the same."""
    study, model = folder / "study.toml", folder / "out/models/retina_risk"
    manifest, images = folder / "manifest.csv", folder / "photographs"
    scored, analysed = folder / "scored", folder / "analysed"
    scores = scored / "scores.parquet"
    return {
        "check": (["check", study], partial(cvd.find_problems, study)),
        **{name: ([name, study], partial(getattr(cvd, name), study)) for name in _STAGES},
        "run, unchanged": (["run", study], partial(cvd.run, study)),
        "score --manifest": (
            ["score", *options(model=model, manifest=manifest, images=images, out=scored)],
            partial(cvd.score_manifest, model, manifest, scored, images=images),
        ),
        "analyze --scores": (
            ["analyze", *options(scores=scores, score="score", horizon=10, out=analysed)],
            partial(cvd.analyze_scores, scores, "score", analysed, horizon=10),
        ),
    }


def options(**values: object) -> list[str]:
    return [f"--{name}={value}" for name, value in values.items()]


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return round(time.perf_counter() - started, 2)


def time_command(*words: object) -> float:
    line = [sys.executable, "-m", "cvd_app", *map(str, words)]
    return seconds(partial(subprocess.run, line, check=True, stdout=subprocess.DEVNULL))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, nargs="+", default=[300, 4000])
    parser.add_argument("--seed", type=int, default=43)
    given = parser.parse_args()
    timings = {}
    with tempfile.TemporaryDirectory() as scratch:
        print(f"cvd --help: {min(time_command('--help') for _ in range(5))} s")
        print(f"cvd init: {time_command('init', Path(scratch, 'study.toml'))} s")
        for people in given.people:
            folder = Path(scratch, str(people))
            write_study(folder, people, given.seed)
            timings[people, "command"] = {n: time_command(*s[0]) for n, s in steps(folder).items()}
        # The functions come last, since the engines that they start stay alive.
        for people in given.people:
            folder = Path(scratch, str(people))
            for made in ("out", "scored", "analysed"):
                shutil.rmtree(folder / made)
            timings[people, "function"] = {n: seconds(s[1]) for n, s in steps(folder).items()}
    print(pd.DataFrame(timings).sort_index(axis="columns").to_string())


if __name__ == "__main__":
    main()
