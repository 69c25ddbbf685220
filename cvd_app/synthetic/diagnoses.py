"""Hospital episodes: the diagnoses that a history calls for, hidden among unrelated ones."""

import numpy as np
import pandas as pd

from cvd_app.synthetic.codes import draw_codes
from cvd_app.synthetic.histories import HISTORIES, VISIT
from cvd_app.synthetic.people import dates_of, days

MAX_MEAN_DIAGNOSES = 60
# With these limits one person's codes always fit UK Biobank's summary arrays.
_MAX_UNRELATED_EPISODES = 40
_MAX_CODES_AN_EPISODE = 5
_ICD9_SHARE = 0.12
_NEAR_MISS_SHARE = 0.05
_CODES_AN_EPISODE = _ICD9_SHARE + (1 - _ICD9_SHARE) * (1 + _MAX_CODES_AN_EPISODE) / 2


def draw_diagnoses(
    rng: np.random.Generator, people: pd.DataFrame, mean_diagnoses: float
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Episodes (person_id, episode, date) and diagnoses (the same, with position and code)."""
    planted = _planted_episodes(rng, people)
    mean_unrelated = max(mean_diagnoses / _CODES_AN_EPISODE - len(planted) / len(people), 0)
    episodes = pd.concat([planted, _unrelated_episodes(rng, people, mean_unrelated)])
    episodes = episodes.sort_values("person_id", kind="stable", ignore_index=True)
    episodes["episode"] = episodes.groupby("person_id").cumcount()

    is_icd9 = rng.random(len(episodes)) < _ICD9_SHARE
    sizes = np.where(is_icd9, 1, rng.integers(1, _MAX_CODES_AN_EPISODE + 1, len(episodes)))
    firsts = np.cumsum(sizes) - sizes
    parent = np.repeat(np.arange(len(episodes)), sizes)
    planted_at = firsts + rng.integers(0, sizes)
    is_near_miss = rng.random(len(parent)) < _NEAR_MISS_SHARE
    codes = np.empty(len(parent), np.int16)
    for version, in_version in ((9, is_icd9), (10, ~is_icd9)):
        rows = {
            "unrelated": np.flatnonzero(in_version[parent]),
            "near_miss": np.flatnonzero(in_version[parent] & is_near_miss),
        }
        for meaning, at in episodes.groupby("meaning").indices.items():
            rows[str(meaning)] = planted_at[at[in_version[at]]]
        for meaning, at in rows.items():
            codes[at] = draw_codes(rng, meaning, version, len(at))

    episodes = episodes.drop(columns="meaning")
    diagnoses = episodes.take(parent).reset_index(drop=True)
    diagnoses["position"] = np.arange(len(parent)) - firsts[parent] + 1
    diagnoses["code"] = codes
    return episodes, diagnoses


def _planted_episodes(rng: np.random.Generator, people: pd.DataFrame) -> pd.DataFrame:
    parts = []

    def plant(group: pd.DataFrame, meaning: str, dates: np.ndarray) -> None:
        parts.append(group[["person_id"]].assign(date=dates, meaning=meaning))

    for name, group in people.groupby("history"):
        history = HISTORIES[str(name)]
        for meaning, day in history.diagnoses:
            plant(group, meaning, dates_of(group, day))
        for condition in ("diabetes", "hypertension") if history.comorbid is None else ():
            ill = group[group[condition]]
            plant(ill, condition, dates_of(ill, VISIT) - days(rng.integers(30, 3000, len(ill))))
    return pd.concat(parts)


def _unrelated_episodes(
    rng: np.random.Generator, people: pd.DataFrame, mean: float
) -> pd.DataFrame:
    counts = np.minimum(rng.poisson(mean, len(people)), _MAX_UNRELATED_EPISODES)
    start = people["start"].clip(lower=pd.Timestamp("1992-01-01")).to_numpy("datetime64[D]")
    span = (people["end"].to_numpy("datetime64[D]") - start).astype(int).clip(min=0)
    start, span = start.repeat(counts), span.repeat(counts)
    return pd.DataFrame(
        {
            "person_id": people["person_id"].to_numpy().repeat(counts),
            "date": start + days(rng.integers(0, span + 1)),
        }
    )
