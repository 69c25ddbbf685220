"""The alternative: the paper's unclustered estimates from pandas, scikit-learn and lifelines.

Usage: python -m benchmarks.statistics_script SCORES.csv RESAMPLES. Prints JSON.
"""

import json
import sys
import time

import numpy as np
import pandas as pd
from lifelines import CoxPHFitter, KaplanMeierFitter
from lifelines.statistics import multivariate_logrank_test
from scipy.stats import norm, rankdata
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix, roc_auc_score, roc_curve

SCORES = ("score_a", "score_b")


def bootstrap(label: np.ndarray, score: np.ndarray, resamples: int) -> list[float]:
    random = np.random.default_rng(0)
    drawn = (random.integers(len(label), size=len(label)) for _ in range(resamples))
    aurocs = [roc_auc_score(label[rows], score[rows]) for rows in drawn]
    return np.percentile(aurocs, [2.5, 97.5]).tolist()


def delong_p(case: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
    def placed(score: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return (rankdata(score)[rows] - rankdata(score[rows])) / (~rows).sum()

    gaps = [placed(first, rows) - placed(second, rows) for rows in (case, ~case)]
    se = sum(gap.var(ddof=1) / len(gap) for gap in gaps) ** 0.5
    return float(2 * norm.sf(abs(gaps[0].mean()) / se))


def prevalent(rows: pd.DataFrame, score: str) -> dict[str, float]:
    roc_curve(rows["label"], rows[score])
    (tn, fp), (fn, tp) = confusion_matrix(rows["label"], rows[score] >= 0.5)
    LogisticRegression(C=np.inf, solver="newton-cholesky").fit(
        rows[[score, "age", "male"]], rows["label"]
    )
    deciles = pd.crosstab(pd.qcut(rows[score], 10, labels=False), rows["label"])
    odds = deciles[1] / deciles[0]
    return {
        "auroc:": roc_auc_score(rows["label"], rows[score]),
        "sensitivity:": tp / (tp + fn),
        "specificity:": tn / (tn + fp),
        "decile_or:10": odds[9] / odds[0],
    }


def incident(rows: pd.DataFrame, score: str) -> dict[str, float]:
    follow_up = rows[["time_years"]].assign(ended=rows["event"] == 1)
    groupings = {
        "risk_groups": pd.qcut(rows[score], [0, 0.2, 0.8, 1], ["low", "intermediate", "high"]),
        "predicted_class": pd.cut(rows[score], [0, 0.5, 1], False, ["negative", "positive"]),
    }
    estimates = {}
    for name, group in groupings.items():
        for _, members in follow_up.groupby(group, observed=True):
            KaplanMeierFitter().fit(members["time_years"], members["ended"])
        test = multivariate_logrank_test(follow_up["time_years"], group, follow_up["ended"])
        estimates[f"logrank_naive:{name}"] = test.test_statistic
        terms = pd.get_dummies(group, drop_first=True)
        for statistic, covariates in (("hr", []), ("hr_adjusted", ["age", "male"])):
            data = pd.concat([follow_up, terms, rows[covariates]], axis=1)
            ratios = CoxPHFitter().fit(data, "time_years", "ended").hazard_ratios_
            estimates |= {f"{statistic}:{term}": ratios[term] for term in terms}
    return estimates


def main(path: str, resamples: int) -> None:
    rows = pd.read_csv(path).assign(male=lambda rows: rows["sex"] == "M")
    case, at_risk = rows["label"].to_numpy() == 1, rows.dropna(subset="time_years")
    estimates = {s: prevalent(rows, s) | incident(at_risk, s) for s in SCORES}
    p_value = delong_p(case, *(rows[score].to_numpy() for score in SCORES))
    started = time.perf_counter()
    intervals = [bootstrap(case, rows[score].to_numpy(), resamples) for score in SCORES]
    seconds = time.perf_counter() - started
    print(
        json.dumps(
            {"estimates": estimates, "p": p_value, "intervals": intervals, "bootstrap": seconds}
        )
    )


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
