"""Undersampling of controls, and the people held out for early stopping.

Controls are taken in a seeded order until they match the cases. Only photographs that can be used
count, and only as many are opened as it takes to find them.
"""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from cvd_core.splits import DEVELOPMENT, uniform

# Opening a few photographs too many is cheaper than another round on the cluster.
_SPARE_SHARE, _SPARE_COUNT = 0.1, 8


def undersample(rows: pd.DataFrame, seed: int, unusable: pd.Index) -> tuple[pd.DataFrame, float]:
    """All usable cases with as many controls, and the share of controls that was drawn."""
    cases = rows[rows["label"] == 1].drop(unusable, errors="ignore")
    controls = _controls_in_order(rows, seed)
    kept = controls.drop(unusable, errors="ignore")[: len(cases)]
    ran_out = len(kept) < len(cases) or kept.empty
    drawn = len(controls) if ran_out else list(controls).index(kept[-1]) + 1
    return rows.loc[cases.index.union(kept)], drawn / len(controls)


def examine_enough(
    candidates: Sequence[pd.DataFrame], seed: int, examine: Callable[[pd.Index], pd.Series]
) -> pd.Series:
    """The content hash of every photograph that `undersample` will meet; empty if unusable.

    `candidates` are each model's rows, under one shared index. `examine` gives rows' hashes.
    """
    hashes: dict[int, str | None] = {}
    while True:
        unusable = pd.Index([row for row, digest in hashes.items() if pd.isna(digest)], dtype=int)
        needed: set[int] = set()
        spare: set[int] = set()
        for rows in candidates:
            sample, _ = undersample(rows, seed, unusable)
            needed.update(sample.index)
            others = _controls_in_order(rows, seed).drop(sample.index, errors="ignore")
            unopened = [row for row in others if row not in hashes]
            spare.update(unopened[: int(_SPARE_SHARE * len(sample) / 2) + _SPARE_COUNT])
        if needed <= hashes.keys():
            return pd.Series(hashes, dtype=object)
        hashes |= examine(pd.Index(sorted((needed | spare) - hashes.keys()))).to_dict()


def hold_out(rows: pd.DataFrame, seed: int, fraction: float) -> np.ndarray:
    """Which rows belong to validation people. `internal` never decides when to stop."""
    drawn = uniform(rows["person_id"], seed, "validation") < fraction
    return drawn & (rows["split"] == DEVELOPMENT).to_numpy()


def _controls_in_order(rows: pd.DataFrame, seed: int) -> pd.Index:
    controls = rows[rows["label"] == 0]
    draws = uniform(controls["image_id"], seed, "undersampling")
    return controls.index[np.argsort(draws, kind="stable")]
