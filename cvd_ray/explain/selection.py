"""Which of a cohort's scored photographs are explained."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from cvd_core.outputs.explanations import CHOSEN, HIGH, LOW, PREDICTIONS
from cvd_core.settings.explanations import ExplanationSettings
from cvd_core.splits import uniform
from cvd_core.targets.prevalent import THRESHOLD
from cvd_core.targets.target import ScoreKind

FEWEST_PEOPLE = 2
"""The average of one person would be that person's own row."""


def select(
    scored: pd.DataFrame,
    held_out: Collection[str],
    kind: ScoreKind,
    settings: ExplanationSettings,
    seed: int,
) -> pd.DataFrame:
    """Return the rows to explain, with `shown_as`, `in_sample` and `in_background`.

    Samples take one photograph a person, from the `held_out` splits, by a seeded hash: a refresh
    that adds or withdraws a few people changes few of the others.
    """
    rows = scored.assign(
        person_draw=uniform(scored["person_id"], seed, "explain"),
        image_draw=uniform(scored["image_id"], seed, "explain"),
    ).sort_values(["person_draw", "image_draw"], ignore_index=True)
    eligible = rows[rows["split"].isin(held_out) & rows["exclusion"].isna()]
    if kind == "risk":  # prevalent cases are not at risk
        eligible = eligible[eligible["label"].fillna(0) == 0]
    eligible = eligible.drop_duplicates("person_id")

    sample = eligible.index[: settings.people]
    everyone = rows.drop_duplicates("person_id").index[: settings.people]
    rows["in_sample"] = rows.index.isin(sample)
    rows["in_background"] = rows.index.isin(sample if len(sample) >= FEWEST_PEOPLE else everyone)
    if settings.images:
        rows["shown_as"] = pd.Series(CHOSEN, rows.index[rows["image_id"].isin(settings.images)])
    else:
        groups = _by_prediction(eligible) if kind == "probability" else _by_tenth(eligible)
        rows["shown_as"] = groups.groupby(groups).head(settings.per_outcome)
    return rows[rows["in_background"] | rows["in_sample"] | rows["shown_as"].notna()]


def _by_prediction(rows: pd.DataFrame) -> pd.Series:
    labelled = rows["label"].notna()
    groups = pd.Series(None, rows.index, dtype=object)
    for (positive, label), name in PREDICTIONS.items():
        # Unlabelled rows stand in only where a cohort has no labels at all.
        has_label = not labelled.any() if label is None else labelled & (rows["label"] == label)
        groups[((rows["score"] >= THRESHOLD) == positive) & has_label] = name
    return groups


def _by_tenth(rows: pd.DataFrame) -> pd.Series:
    rank, tenth = rows["score"].rank(method="first"), np.ceil(len(rows) / 10)
    groups = pd.Series(None, rows.index, dtype=object)
    return groups.mask(rank <= tenth, LOW).mask(rank > len(rows) - tenth, HIGH)
