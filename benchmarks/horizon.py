"""The statistics at a horizon beside scikit-survival and, if it is installed, R's riskRegression.

Each side gets two risks and its data in memory, and is timed on one core. cvd and riskRegression
give both AUCs, their difference and both Brier scores with standard errors, and both IPAs.
scikit-survival has no standard errors and no competing events, so it does less.
"""

import argparse
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from sksurv.metrics import brier_score, cumulative_dynamic_auc
from sksurv.util import Surv
from threadpoolctl import threadpool_limits

from benchmarks.horizon_coverage import YEARS, simulate
from spark_etl.analysis.statistics.added_value import AddedValue
from spark_etl.analysis.statistics.brier import brier_at_horizon, ipa_at_horizon
from spark_etl.analysis.statistics.horizon import Horizon
from spark_etl.analysis.statistics.recalibration import cloglog, cross_fitted
from spark_etl.analysis.statistics.reclassification import net_reclassification, risk_categories
from spark_etl.analysis.statistics.risk_calibration import calibration_slope_at_horizon
from spark_etl.analysis.statistics.survival import EVENT, Timeline
from spark_etl.analysis.statistics.time_dependent_auc import time_dependent_auc

RISKS = ("new", "old")
R_SCRIPT = f"""
for (name in c("riskRegression", "prodlim", "survival", "data.table"))
  suppressMessages(library(name, character.only = TRUE))
setDTthreads(1)
rows <- fread(commandArgs(TRUE)[1])
seconds <- system.time(scored <- Score(
  list(new = rows$new, old = rows$old), Hist(time, outcome) ~ 1, data = rows[, .(time, outcome)],
  times = {YEARS}, cause = 1, summary = "ipa", cens.model = "km", contrasts = list(c(1, 2))
))
first <- scored$AUC$score[1]
cat(seconds[["user.self"]] + seconds[["sys.self"]], first$AUC, first$se)
"""


def cohort(rows: int) -> pd.DataFrame:
    """One row a person, with follow-up counted in days."""
    study = simulate(np.random.default_rng(0), rows)
    years = np.ceil(study.time * 365.25) / 365.25
    columns = {"time": years, "outcome": study.outcome, "new": study.new, "old": study.old}
    return pd.DataFrame(columns).iloc[::2].copy()


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    taken = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        taken.append(time.process_time() - start)
    return min(taken)


def with_cvd(rows: pd.DataFrame) -> tuple[float, float | None]:
    horizon = Horizon(rows["time"].to_numpy(), rows["outcome"].to_numpy(), YEARS)
    aucs = []
    for risk in (rows[name].to_numpy() for name in RISKS):
        aucs.append(time_dependent_auc(risk, horizon))
        brier_at_horizon(risk, horizon, None)
        ipa_at_horizon(risk, horizon)
    aucs[0].minus(aucs[1], None)
    first, _ = (auc.estimate(None) for auc in aucs)
    return first.estimate, first.se


def with_scikit_survival(rows: pd.DataFrame, follow_up: np.ndarray) -> None:
    for risk in (rows[name].to_numpy() for name in RISKS):
        cumulative_dynamic_auc(follow_up, follow_up, risk, [YEARS])
        brier_score(follow_up, follow_up, 1 - risk, [YEARS])


def with_risk_regression(rows: pd.DataFrame, rscript: str, limit: float) -> list[float]:
    """Its seconds, and the first AUC with its standard error."""
    with tempfile.TemporaryDirectory() as folder:
        table, script = Path(folder, "rows.csv"), Path(folder, "score.R")
        rows.to_csv(table, index=False)
        script.write_text(R_SCRIPT)
        command = [rscript, str(script), str(table)]
        printed = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=limit).stdout
    return [float(word) for word in printed.split()]


def without_a_peer(rows: pd.DataFrame, resamples: int) -> dict[str, Callable[[], object]]:
    years, outcome, new, old = (rows[name].to_numpy() for name in ("time", "outcome", *RISKS))
    horizon, timeline = Horizon(years, outcome, YEARS), Timeline.of(years, outcome == EVENT)
    categories = [risk_categories(risk, (0.075, 0.2)) for risk in (new, old)]
    return {
        "calibration slope": lambda: calibration_slope_at_horizon(new, horizon, None),
        "cross-fitted recalibration": lambda: cross_fitted(old, horizon, None, 0),
        "corrected added C": lambda: AddedValue(
            cloglog(new), cloglog(old), timeline
        ).harrell_c_added_corrected(None),
        f"NRI, {resamples} resamples": lambda: net_reclassification(
            *categories, horizon, None, resamples, 0
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--resamples", type=int, default=1000)
    parser.add_argument("--rscript", default=shutil.which("Rscript"), help="with riskRegression")
    parser.add_argument("--r-seconds", type=float, default=120, help="when R is stopped")
    options = parser.parse_args()
    rows = cohort(options.rows)
    ours = seconds(lambda: with_cvd(rows))
    print("cvd: {:.3f} s; AUC {:.8f}, SE {:.8f}".format(ours, *with_cvd(rows)))
    follow_up = Surv.from_arrays(rows["outcome"] == EVENT, rows["time"])
    theirs = seconds(lambda: with_scikit_survival(rows, follow_up))
    print(f"scikit-survival: {theirs:.2f} s, {theirs / ours:.1f}x")
    if not options.rscript:
        print("riskRegression: not run, as there is no Rscript")
    else:
        try:
            theirs, auc, se = with_risk_regression(rows, options.rscript, options.r_seconds)
            print(f"riskRegression: {theirs:.2f} s, {theirs / ours:.0f}x; AUC {auc}, SE {se}")
        except subprocess.TimeoutExpired:
            print(f"riskRegression: unfinished after {options.r_seconds:.0f} s")
    for name, work in without_a_peer(rows, options.resamples).items():
        print(f"cvd, {name}: {seconds(work, repeats=1):.2f} s")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
