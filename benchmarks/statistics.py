"""`cvd analyze --scores` beside a scikit-learn and lifelines script, and beside rapidstats.

The script's bootstrap is a plain loop, so by default 40 resamples of each score are timed and
scaled to 1,000. `--script-resamples 1000` times them all. The part `outcomes` times risks by a
horizon, with their added value, against one outcome and against twenty.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.csv
import rapidstats

from benchmarks.statistics_script import SCORES
from spark_etl.analysis.statistics.bootstrap import bootstrap_auroc
from spark_etl.analysis.statistics.cox import fit_cox
from spark_etl.analysis.statistics.quantiles import RISK_GROUPS, quantile_groups
from spark_etl.analysis.statistics.survival import Timeline
from tests.analysis.samples import simulate

RESAMPLES = 1000
PARTS = ("command", "fits", "outcomes", "scaling")
OUTCOMES = 20


def simulate_days(people: int, seed: int) -> pd.DataFrame:
    rows = simulate(people, seed, log_odds=-3, years_to_event=100, years_to_death=150)
    return rows.assign(time_years=(rows["time_years"] * 365.25).round() / 365.25)


def write_scores(path: Path, people: int, outcomes: int = 1) -> Path:
    """Two correlated eyes a person, in shuffled order, with follow-up counted in days."""
    rows = simulate_days(people, 0)
    for number in range(1, outcomes):
        further = simulate_days(people, number)[["label", "time_years", "event"]]
        rows = rows.join(further.add_prefix(f"outcome{number}_"))
    rows[list(SCORES)] = rows[["a", "b"]].round(8)
    shuffled = rows.drop(columns=["a", "b", "diabetes"]).sample(frac=1, random_state=0)
    pyarrow.csv.write_csv(pa.Table.from_pandas(shuffled, preserve_index=False), path)
    return path


def run_command(scores: Path, out: Path, *options: str) -> tuple[float, float]:
    """Seconds, and the peak resident gigabytes of all its processes together."""
    columns = [part for score in SCORES for part in ("--score", score)]
    analyze = [sys.executable, "-m", "cvd_app", "analyze"]
    command = [*analyze, "--scores", scores, *columns, *options, "--out", out]
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.2)
    if process.returncode:
        raise SystemExit("cvd analyze failed")
    return time.perf_counter() - started, peak / 1e9


def compare_with_script(scores: Path, out: Path, ours: float, resamples: int) -> None:
    command = [sys.executable, "-m", "benchmarks.statistics_script", str(scores), str(resamples)]
    started = time.perf_counter()
    script = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    rest = time.perf_counter() - started - script["bootstrap"]
    seconds = rest + script["bootstrap"] * RESAMPLES / resamples
    show(f"script ({rest:.0f} s + {resamples} resamples scaled to {RESAMPLES})", seconds, ours)
    estimates = pd.read_csv(out / "estimates.csv").query("subset == 'all'").fillna({"term": ""})
    found = estimates.set_index(["model", "statistic", "term"])["estimate"]
    gap = max(
        abs(found[score, *name.split(":")] / value - 1)
        for score, estimates in script["estimates"].items()
        for name, value in estimates.items()
    )
    print(f"largest relative difference from the script's estimates: {gap:.1e}")


def compare_outcomes(folder: Path, people: int) -> None:
    scores, first = write_scores(folder / "outcomes.csv", people, OUTCOMES), None
    for count in (1, OUTCOMES):
        options = ["--horizon=10", f"--baseline={SCORES[1]}"]
        options += [f"--outcome=outcome{number}" for number in range(count)]
        seconds, memory = run_command(scores, folder / f"outcomes-{count}", *options)
        show(f"ten-year risks, {count} outcome(s), {memory:.1f} GB", seconds, first)
        first = seconds


def compare_fits(scores: Path) -> None:
    rows = pd.read_csv(scores, engine="pyarrow").assign(
        person=lambda r: pd.factorize(r["person_id"])[0]
    )
    score, case, person = (
        rows["score_a"].to_numpy(),
        rows["label"].to_numpy() == 1,
        rows["person"].to_numpy(),
    )
    ours = timed(lambda: bootstrap_auroc(score, case, person, RESAMPLES, 0))
    show("bootstrap of people, one core", ours)
    theirs = timed(lambda: rapidstats.Bootstrap(RESAMPLES, seed=0).roc_auc(case, score))
    show("rapidstats' bootstrap of rows, all cores", theirs, ours)
    show("Cox, four terms, clustered errors, one core", timed(lambda: clustered_cox(rows[~case])))


def clustered_cox(rows: pd.DataFrame) -> None:
    group = quantile_groups(rows["score_a"].to_numpy(), RISK_GROUPS)
    timeline = Timeline.of(rows["time_years"].to_numpy(), rows["event"].to_numpy() == 1)
    covariates = {"age": rows["age"].to_numpy(), "male": rows["sex"].to_numpy() == "M"}
    fit = fit_cox(timeline, {"intermediate": group == 1, "high": group == 2}, covariates).fit
    for term in fit.terms.names:
        fit.coefficient(term, rows["person"].to_numpy())


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def show(what: str, seconds: float, reference: float | None = None) -> None:
    ratio = f"{seconds / reference:8.1f}x as long" if reference else ""
    print(f"{what:<58}{seconds:8.1f} s{ratio}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="toy size")
    parser.add_argument("--people", type=int, default=250_000, help="each has two rows")
    parser.add_argument("--only", choices=PARTS, nargs="+", default=PARTS)
    parser.add_argument("--script-resamples", type=int, default=40)
    arguments = parser.parse_args()
    people = 2_500 if arguments.quick else arguments.people
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        scores = write_scores(folder / "scores.csv", people)
        if "fits" in arguments.only:
            compare_fits(scores)
        if {"command", "scaling"} & set(arguments.only):
            ours, memory = run_command(scores, folder / "out")
            show(f"cvd analyze, {2 * people:,} rows, {memory:.1f} GB", ours)
        if "command" in arguments.only:
            compare_with_script(scores, folder / "out", ours, arguments.script_resamples)
        if "outcomes" in arguments.only:
            compare_outcomes(folder, people)
        if "scaling" in arguments.only:
            large = write_scores(folder / "large.csv", 10 * people)
            seconds, memory = run_command(large, folder / "large")
            show(f"cvd analyze, {20 * people:,} rows, {memory:.1f} GB", seconds, ours)


if __name__ == "__main__":
    main()
