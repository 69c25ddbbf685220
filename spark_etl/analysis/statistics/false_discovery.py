"""Q-values by Benjamini and Hochberg (J R Stat Soc B 1995;57:289)."""

import numpy as np


def q_values(p_values: np.ndarray) -> np.ndarray:
    """The adjusted p-values of one family of tests. NaN is no test, and stays NaN."""
    tested = np.flatnonzero(~np.isnan(p_values))
    descending = tested[np.argsort(-p_values[tested])]
    scaled = p_values[descending] * len(tested) / np.arange(len(tested), 0, -1)
    adjusted = np.full(len(p_values), np.nan)
    adjusted[descending] = np.minimum.accumulate(scaled)
    return adjusted
