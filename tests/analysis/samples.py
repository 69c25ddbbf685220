"""Simulated people, and the analysis of a table of their scores."""

import numpy as np
import pandas as pd
from scipy.special import expit

from spark_etl.analysis.scores.request import Request
from spark_etl.analysis.stage import analyze_scores


def simulate(people, seed=0, *, log_odds=-1.5, years_to_event=15, years_to_death=40):
    """Two rows a person, with one outcome, correlated scores and competing deaths."""
    random = np.random.default_rng(seed)
    age, male = random.uniform(40, 80, people).round(), random.random(people) < 0.5
    risk = (age - 60) / 15 + 0.4 * male + random.normal(size=people)
    label = random.random(people) < expit(risk + log_odds)
    ends = [
        random.uniform(3, 12, people),
        random.exponential(years_to_event * np.exp(-0.6 * risk)),
        random.exponential(years_to_death, people),
    ]
    rows = pd.DataFrame(
        {
            "person_id": [f"P{number:05}" for number in range(people)],
            "label": label.astype(int),
            "time_years": np.where(label, np.nan, np.min(ends, axis=0)),
            "event": np.where(label, np.nan, np.argmin(ends, axis=0)),
            "age": age,
            "sex": np.where(male, "M", "F"),
            "diabetes": (random.random(people) < 0.3).astype(int),
        }
    )
    rows = rows.loc[rows.index.repeat(2)].reset_index(drop=True)
    return rows.assign(
        image_id=rows["person_id"] + np.tile(["-L", "-R"], people),
        a=expit(risk.repeat(2) + random.normal(0, 0.3, 2 * people)),
        b=expit(risk.repeat(2) + random.normal(0, 1.5, 2 * people)),
    )


def two_eyes(people, seed=0):
    """With ties among the times, and among the scores `a`."""
    rows = simulate(people, seed)
    return rows.assign(a=rows["a"].clip(0.01, 0.99).round(2)).round({"time_years": 1})


def saved(rows, folder):
    rows.to_csv(folder / "scores.csv", index=False)
    return folder / "scores.csv"


def analyze_table(scores, columns, out, **options):
    return analyze_scores(scores, Request.of(columns=columns, **options), str(out))


def analyse(rows, folder, models=("a",), **options):
    """The results of a DataFrame, which is saved as a CSV file first, or of a file."""
    path = saved(rows, folder) if isinstance(rows, pd.DataFrame) else rows
    return analyze_table(path, models, folder / "out", **{"resamples": 100} | options)


def one(estimates, statistic, term="", model="a", subset="all", **others):
    wanted = {"statistic": statistic, "term": term, "model": model, "subset": subset} | others
    found = estimates[(estimates[list(wanted)] == pd.Series(wanted)).all(axis=1)]
    assert len(found) == 1, f"{len(found)} rows for {wanted}"
    return found.iloc[0]
