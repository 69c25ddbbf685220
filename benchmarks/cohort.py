"""`cvd cohort` beside plain pandas on a UK Biobank export, with one outcome and with twenty.

python -m benchmarks.cohort [--people N] [--inputs FOLDER] [--scales 1 10] [--rounds 3] [--prepare]

Ten times the usual export takes about 7 GB of disk. `--inputs` keeps the exports for another run.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import suppress
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import pandas as pd
import psutil

from benchmarks.cohort_agreement import disagreements
from benchmarks.cohort_pandas import Further, Rules, build_cohort
from benchmarks.cohort_pandas_readers import read_biobank
from cvd_app.synthetic.export import write_export
from cvd_app.synthetic.hospital import LABELLED_COLUMNS
from cvd_core.splits import is_internal
from cvd_core.study import load_study

PEOPLE = 500_000
# A smaller export is read by one worker, and would leave the others unstarted.
WARM_UP_PEOPLE = 5000
DIAGNOSES_EACH = 30
PHOTOGRAPHED = 0.192  # Gives about 190,000 names for 500,000 people.
COHORT_FILE = "cohorts/synthetic/cohort.parquet"
# Each is two categories of ICD-10 and one of ICD-9, which about one person in twenty has.
FURTHER: Further = {
    f"outcome_{n}": {
        10: tuple(f"{'JKLMN'[n % 5]}{4 * n + 10 + k}" for k in (0, 1)),
        9: (f"{500 + n}",),
    }
    for n in range(19)
}


def make_export(inputs: Path, people: int) -> Path:
    options = {"images": "empty", "photographed": PHOTOGRAPHED, "diagnoses": DIAGNOSES_EACH}
    return Path(write_export(inputs / str(people), "ukb-records", people, **options)).parent


def study_with(export: Path, further: Further) -> Path:
    lines = [f"outcomes = {['cvd', *further]}"]
    for name, codes in further.items():
        lines.append(
            f"definitions.{name} = {{ icd10 = {list(codes[10])}, icd9 = {list(codes[9])} }}"
        )
    study = export / f"study-{len(further) + 1}.toml"
    study.write_text("\n".join([*lines, (export / "study.toml").read_text()]))
    return study


def run_cvd(export: Path, output: Path, further: Further, warm_up: Path) -> dict[str, float]:
    """Start-up is the session and a first, small cohort, which starts the Python workers."""
    started = time.perf_counter()
    from spark_etl.cohort.stage import build_cohorts

    def build(folder: Path, into: Path) -> None:
        study = load_study(study_with(folder, further))
        build_cohorts(study.model_copy(update={"output": str(into)}))

    build(warm_up, output / "warm-up")
    ready = time.perf_counter()
    build(export, output)
    return {"start-up s": ready - started, "seconds": time.perf_counter() - ready}


def run_pandas(export: Path, output: Path, further: Further, engine: str) -> dict[str, float]:
    started = time.perf_counter()
    rows = build_cohort(read_biobank(export, engine), Rules(), further)
    rows = rows[LABELLED_COLUMNS + [name for name in rows if "outcome_" in name]]
    rows = rows.assign(internal=is_internal(rows["person_id"].astype(str), 0, 0.2))
    (output / COHORT_FILE).parent.mkdir(parents=True)
    rows.to_parquet(output / COHORT_FILE)
    return {"seconds": time.perf_counter() - started}


def _memory_of_children() -> int:
    total = 0
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += child.memory_info().rss
    return total


def measure(
    run: Callable[..., dict[str, float]], export: Path, further: Further, option: object
) -> dict[str, float]:
    """Time one contender in a fresh process, and check its cohort against the truth.

    The generator knows no truth of the further outcomes, so their sums are left to compare.
    """
    with tempfile.TemporaryDirectory() as output:
        peak = 0
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            job = pool.submit(run, export, Path(output), further, option)
            while wait([job], timeout=0.25).not_done:
                peak = max(peak, _memory_of_children())
        timings = job.result()
        cohort = pd.read_parquet(Path(output, COHORT_FILE))
    if differences := disagreements(cohort, pd.read_parquet(export / "truth.parquet")):
        raise SystemExit(f"{run.__name__} departs from the truth: {differences}")
    sums = {
        f"further {part}": float(cohort[[f"{name}_{part}" for name in further]].sum().sum())
        for part in ("label", "event", "time_years")
    }
    return {"photographs": len(cohort), **timings, "peak GB": peak / 1e9, **sums}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=PEOPLE)
    parser.add_argument("--inputs", type=Path, help="a folder in which to keep the exports")
    parser.add_argument("--scales", type=int, nargs="+", default=[1, 10])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--prepare", action="store_true", help="write the exports and stop")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        inputs = arguments.inputs or Path(scratch)
        warm_up = make_export(inputs, WARM_UP_PEOPLE)
        sizes = [arguments.people * scale for scale in arguments.scales]
        exports = {people: make_export(inputs, people) for people in sizes}
        if arguments.prepare:
            return
        os.sync()  # or the first contender would share the disk with the exports' writing
        contenders = [("cvd cohort", run_cvd, warm_up)]
        contenders += [(f"pandas, {each} parser", run_pandas, each) for each in ("c", "pyarrow")]
        runs = []
        for people, export in exports.items():
            trials = list(product(range(arguments.rounds), ({}, FURTHER), contenders))
            for _, further, (name, run, option) in (
                trials if people == arguments.people else trials[:1]
            ):
                row = {"people": people, "outcomes": len(further) + 1, "contender": name}
                runs.append(row | measure(run, export, further, option))
    table = pd.DataFrame(runs).groupby(["people", "outcomes", "contender"], sort=False).median()
    sums = table.filter(like="further").query("outcomes > 1").round(3)
    if sums.nunique().max() > 1:
        raise SystemExit(f"The contenders differ in the further outcomes:\n{sums}")
    table = table.drop(columns=sums.columns)
    table["time / first row"] = table["seconds"] / table["seconds"].iloc[0]
    print(table.round(2).to_string(na_rep=""))


if __name__ == "__main__":
    main()
