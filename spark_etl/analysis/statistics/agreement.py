"""Agreement between two measurements of each person, such as the scores of their two eyes."""

import numpy as np
from scipy.special import fdtri

from spark_etl.analysis.statistics.inference import Estimate, UndefinedError, Z


def intraclass_correlation(first: np.ndarray, second: np.ndarray) -> Estimate:
    """ICC(1,1) with its F interval (Shrout and Fleiss, Psychol Bull 1979;86:420).

    This one-way form takes the two as interchangeable, so their order does not matter.
    """
    people = len(first)
    if people < 2:
        raise UndefinedError("too few people have both eyes")
    if np.ptp(np.r_[first, second]) == 0:
        raise UndefinedError("the score does not vary")
    between = float(np.var(first + second, ddof=1)) / 2
    within = float(np.square(first - second).mean()) / 2
    factors = (1, 1 / fdtri(people - 1, people, 0.975), fdtri(people, people - 1, 0.975))
    value, low, high = (float((f * between - within) / (f * between + within)) for f in factors)
    return Estimate(value, low, high)


def limits_of_agreement(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """Where 95% of `first - second` are expected (Bland and Altman, Lancet 1986;327:307)."""
    if len(first) < 2:
        raise UndefinedError("too few pairs")
    difference = first - second
    centre, margin = float(difference.mean()), Z * float(difference.std(ddof=1))
    return centre - margin, centre + margin
