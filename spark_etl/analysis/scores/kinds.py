"""What a user's score is, from its values: a probability, a risk by the horizon, or a ranking."""

import numpy as np

from cvd_core.errors import InputError
from cvd_core.outputs.analysis_facts import ScoreKind
from cvd_core.progress import say

_MOST_MISSING_CODES = 3
_NINES = (-99, -999, -9999, -99999, 99, 999, 9999, 99999)


def kind_of(values: np.ndarray, where: str, *, has_horizon: bool, only_ranks: bool) -> ScoreKind:
    """The kind of a column of scores. Refuses percentages, and codes for a missing score."""
    distinct = np.unique(values[~np.isnan(values)])
    codes = _far_nines(distinct)
    if not len(codes) and not only_ranks:
        codes = _codes_among_probabilities(distinct)
    if len(codes):
        raise InputError(
            f"{where}, data row {np.isin(values, codes).argmax() + 1}: this looks like a code for "
            "a missing value, since it lies far outside the other scores. Leave "
            "such cells empty"
        )
    if only_ranks:
        return "ranking"
    if distinct[0] >= 0 and distinct[-1] <= 1:
        return "risk" if has_horizon else "probability"
    if has_horizon and distinct[0] >= 0 and distinct[-1] <= 100:
        raise InputError(
            f"{where}: risks lie between 0 and 1, and these look like percentages. Divide them by "
            "100 or, if the score only ranks people, name it with --ranking"
        )
    say(f"{where}: not all between 0 and 1, so it is taken for a ranking, and is not calibrated.")
    return "ranking"


def _codes_among_probabilities(distinct: np.ndarray) -> np.ndarray:
    """A few round values well outside 0 to 1, where all the others are inside."""
    outside = distinct[(distinct < 0) | (distinct > 1)]
    are_codes = ((outside < 0) & (outside % 1 == 0)) | (np.abs(outside) >= 9)
    fractions = np.count_nonzero((distinct > 0) & (distinct < 1))
    is_mixed = len(outside) <= min(_MOST_MISSING_CODES, int(fractions) - 1) and are_codes.all()
    return outside if is_mixed else outside[:0]


def _far_nines(distinct: np.ndarray) -> np.ndarray:
    """Values such as -999 that are further from the others than those are from each other."""
    is_nines = np.isin(distinct, _NINES)
    nines, others = distinct[is_nines], distinct[~is_nines]
    if len(others) < 2:
        return nines[:0]
    spread = others[-1] - others[0]
    return nines[(nines < others[0] - spread) | (nines > others[-1] + 2 * spread)]
