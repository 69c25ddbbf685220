"""Simulated studies with two correlated eyes a person: do intervals and tests hold their level?"""

import argparse
from dataclasses import dataclass

import numpy as np
from sklearn.metrics import roc_auc_score

from spark_etl.analysis.statistics.added_value import AddedValue
from spark_etl.analysis.statistics.brier import brier_at_horizon
from spark_etl.analysis.statistics.horizon import Horizon
from spark_etl.analysis.statistics.recalibration import cloglog
from spark_etl.analysis.statistics.risk_calibration import observed_over_expected_at_horizon
from spark_etl.analysis.statistics.survival import CENSORED, COMPETING, EVENT, Timeline
from spark_etl.analysis.statistics.time_dependent_auc import time_dependent_auc

YEARS = 10.0


@dataclass(frozen=True)
class Study:
    """Two rows a person, who share their follow-up. `case` is the truth that censoring hides."""

    time: np.ndarray
    outcome: np.ndarray
    case: np.ndarray
    new: np.ndarray
    old: np.ndarray
    noise: np.ndarray


def _hazards(frailty: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return 0.015 * np.exp(0.7 * frailty), 0.012 * np.exp(0.3 * frailty)


def _risk_seen(random: np.random.Generator, frailty: np.ndarray, share: float) -> np.ndarray:
    """Each eye's risk, from a reading of which `share` is frailty. Its mean is the true risk."""
    error = 0.7**0.5 * random.normal(size=len(frailty)).repeat(2)
    error += 0.3**0.5 * random.normal(size=len(error))
    event, death = _hazards(share**0.5 * frailty.repeat(2) + (1 - share) ** 0.5 * error)
    return event / (event + death) * -np.expm1(-(event + death) * YEARS)


def simulate(random: np.random.Generator, people: int) -> Study:
    frailty = random.normal(size=people)
    event, death = (random.exponential(1 / hazard) for hazard in _hazards(frailty))
    ends = np.stack([random.uniform(3, 16, people), event, death])
    outcome = np.array([CENSORED, EVENT, COMPETING])[ends.argmin(axis=0)]
    case = (event <= YEARS) & (event < death)
    risks = (_risk_seen(random, frailty, share) for share in (0.8, 0.6, 0.0))
    return Study(ends.min(axis=0).repeat(2), outcome.repeat(2), case.repeat(2), *risks)


def true_values(people: int) -> dict[str, float]:
    """From one very large study without censoring."""
    study = simulate(np.random.default_rng(1), people)
    new, old = (roc_auc_score(study.case[::2], risk[::2]) for risk in (study.new, study.old))
    brier = float(np.square(study.case - study.new).mean())
    return {"AUC": new, "AUC difference": new - old, "observed/expected": 1.0, "Brier": brier}


def covered(study: Study, truth: dict[str, float], person: np.ndarray | None) -> dict[str, bool]:
    horizon = Horizon(study.time, study.outcome, YEARS)
    new, old = (time_dependent_auc(risk, horizon) for risk in (study.new, study.old))
    found = {
        "AUC": new.estimate(person),
        "AUC difference": new.minus(old, person),
        "observed/expected": observed_over_expected_at_horizon(study.new, horizon, person),
        "Brier": brier_at_horizon(study.new, horizon, person),
    }
    return {name: each.ci_low <= truth[name] <= each.ci_high for name, each in found.items()}


def false_gains(study: Study) -> dict[str, bool]:
    """Whether pure noise seems to add to the baseline: on both eyes, and on one row a person."""
    person = np.arange(len(study.time)) // 2
    both, one = (
        AddedValue(
            cloglog(study.noise[rows]),
            cloglog(study.old[rows]),
            Timeline.of(study.time[rows], study.outcome[rows] == EVENT),
        )
        for rows in (slice(None), slice(None, None, 2))
    )
    return {
        "robust Wald test, two eyes": both.robust_wald(person).p_value < 0.05,
        "likelihood ratio, one row": one.likelihood_ratio().p_value < 0.05,
        "corrected added C above 0": both.harrell_c_added_corrected(person).ci_low > 0,
    }


def shares(results: list[dict[str, bool]]) -> dict[str, float]:
    return {name: float(np.mean([each[name] for each in results])) for name in results[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=2000)
    parser.add_argument("--people", type=int, default=1500)
    options = parser.parse_args()
    random, truth = np.random.default_rng(0), true_values(3_000_000)
    person = np.arange(2 * options.people) // 2
    clustered, naive, gains = [], [], []
    for _ in range(options.studies):
        study = simulate(random, options.people)
        clustered.append(covered(study, truth, person))
        naive.append(covered(study, truth, None))
        gains.append(false_gains(study))
    for title, results in (
        ("Coverage, clustered by person", clustered),
        ("Coverage, were the eyes taken as independent", naive),
        ("Noise shows a significant gain", gains),
    ):
        print(
            title, *(f"  {name}: {share:.1%}" for name, share in shares(results).items()), sep="\n"
        )


if __name__ == "__main__":
    main()
