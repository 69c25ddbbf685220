"""Simulated people, and the analysis of a table without Spark."""

import numpy as np
import pandas as pd
from scipy.special import expit

from cvd_core.results import TABLES
from cvd_core.settings.analysis import AnalysisSettings
from spark_etl.analysis.plan import merge, plan
from spark_etl.analysis.sample import Options
from spark_etl.analysis.scores_file import read_scores

OPTIONS = Options(seed=0, resamples=1000, years=(1, 2, 4, 5, 10), landmark_years=2)


def two_eyes(people, seed=0):
    """Two rows a person, with one outcome, correlated scores, tied times and competing deaths."""
    random = np.random.default_rng(seed)
    age, male = random.uniform(40, 80, people).round(), random.random(people) < 0.5
    risk = (age - 60) / 15 + 0.4 * male + random.normal(size=people)
    label = random.random(people) < expit(risk - 1.5)
    ends = [
        random.uniform(3, 12, people),
        random.exponential(15 * np.exp(-0.6 * risk)),
        random.exponential(40, people),
    ]
    rows = pd.DataFrame(
        {
            "person_id": [f"P{number:05}" for number in range(people)],
            "label": label.astype(int),
            "time_years": np.where(label, np.nan, np.min(ends, axis=0).round(1)),
            "event": np.where(label, np.nan, np.argmin(ends, axis=0)),
            "age": age,
            "sex": np.where(male, "M", "F"),
            "diabetes": (random.random(people) < 0.3).astype(int),
        }
    )
    rows = rows.loc[rows.index.repeat(2)].reset_index(drop=True)
    return rows.assign(
        image_id=rows["person_id"] + np.tile(["-L", "-R"], people),
        a=expit(risk.repeat(2) + random.normal(0, 0.3, 2 * people)).clip(0.01, 0.99).round(2),
        b=expit(risk.repeat(2) + random.normal(0, 1.5, 2 * people)),
    )


def as_frames(records):
    return {
        table: pd.DataFrame(records[table], columns=schema.names)
        for table, schema in TABLES.items()
    }


def compute(samples, options=OPTIONS):
    return merge(piece.compute(samples, options) for piece in plan(samples))


def read(path, models, control_fraction=None, **settings):
    return read_scores(str(path), models, AnalysisSettings(**settings), control_fraction)


def saved(rows, folder):
    rows.to_csv(folder / "scores.csv", index=False)
    return folder / "scores.csv"


def analyse(rows, folder, models=("a",), **settings):
    return as_frames(compute([read(saved(rows, folder), models, **settings)]))


def figure(estimates, statistic, term="", model="a", subset="all", **others):
    wanted = {"statistic": statistic, "term": term, "model": model, "subset": subset} | others
    found = estimates[(estimates[list(wanted)] == pd.Series(wanted)).all(axis=1)]
    assert len(found) == 1, f"{len(found)} rows for {wanted}"
    return found.iloc[0]
