"""Times that differ only by floating-point rounding, made equal as R's survival makes them."""

from collections.abc import Sequence

import numpy as np

_TOLERANCE = float(np.sqrt(np.finfo(float).eps))


def merge_near_ties(time: np.ndarray, reported: Sequence[float] = ()) -> np.ndarray:
    """`time` with each run of near-equal values set to its least, as by `aeqSurv`. NaN stays.

    A run that reaches zero or one of the `reported` times (years, horizon, landmark) takes that.
    """
    known = np.isfinite(time)
    if not known.any():
        return time
    anchors = np.array([0.0, *reported])
    distinct, place = np.unique(np.r_[anchors, time[known]], return_inverse=True)
    tolerance = _TOLERANCE * max(1.0, float(np.abs(distinct).mean()))
    starts = np.r_[True, np.diff(distinct) > tolerance]
    run = (np.cumsum(starts) - 1)[place]
    value = distinct[starts]
    value[run[: len(anchors)]] = anchors
    merged = time.astype(float)
    merged[known] = value[run[len(anchors) :]]
    return merged
