"""Undersampling of controls.

Controls are taken in a seeded order until they match the cases. Only photographs that can be used
count, and only as many are opened as it takes to find them.
"""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from cvd_core.disclosure import rounded
from cvd_core.targets.target import FEWEST_PEOPLE
from cvd_ray.training.rows import UNDERSAMPLING

# Opening a few photographs too many is cheaper than another round on the cluster.
_SPARE_SHARE, _SPARE_COUNT = 0.1, 8


def undersample(rows: pd.DataFrame, unusable: pd.Index) -> tuple[pd.DataFrame, float]:
    """All usable cases with as many controls, and the share of controls that was drawn.

    The share is of rounded counts, since a ratio of exact ones gives both away.
    """
    cases = rows.index[rows["label"] == 1].difference(unusable)
    controls = _controls_in_order(rows)
    places = np.flatnonzero(~controls.isin(unusable))[: len(cases)]
    drawn = places[-1] + 1 if len(places) == len(cases) > 0 else len(controls)
    kept, among = (max(rounded(int(count)), FEWEST_PEOPLE) for count in (drawn, len(controls)))
    return rows.loc[cases.union(controls[places])], kept / among


def examine_enough(
    undersampled: Sequence[pd.DataFrame], wholly: pd.Index, examine: Callable[[pd.Index], pd.Series]
) -> pd.Series:
    """The content hash of each photograph that is `wholly` needed or that `undersample` will meet.

    It is empty for an unusable one. All rows share one index, and `examine` gives their hashes.
    """
    hashes = pd.Series([], pd.Index([], dtype=int), dtype=object)
    while True:
        unusable, needed, spare = hashes.index[hashes.isna()], wholly, wholly
        for rows in undersampled:
            sample = undersample(rows, unusable)[0].index
            others = _controls_in_order(rows).difference(sample.union(hashes.index), sort=False)
            needed = needed.union(sample)
            spare = spare.union(others[: int(_SPARE_SHARE * len(sample) / 2) + _SPARE_COUNT])
        if needed.isin(hashes.index).all():
            return hashes.sort_index()
        hashes = pd.concat([hashes, examine(needed.union(spare).difference(hashes.index))])


def _controls_in_order(rows: pd.DataFrame) -> pd.Index:
    return rows[UNDERSAMPLING][rows["label"] == 0].sort_values(kind="stable").index
