"""Exact Shapley values, with the photograph as one player beside the risk factors.

Lundberg and Lee, NeurIPS 2017. The photograph reaches the score only through the backbone's
features, so all 2^8 coalitions are work for the head alone, and the backbone never runs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import comb

import numpy as np

_MOST_GROUPS = 4
_SMALLEST_GROUP = 5

Passes = Callable[[np.ndarray | None, np.ndarray | None], np.ndarray]
"""From features [n, d] and risk factors [n, k] to probabilities [n, passes]."""


@dataclass(frozen=True)
class Inputs:
    """One row of what a head takes. A model may lack either part."""

    features: np.ndarray | None
    risk_factors: np.ndarray | None


@dataclass(frozen=True)
class Attribution:
    base_value: float
    """The background's mean score. With `values` it adds up to the mean of `passes`."""
    values: np.ndarray
    """The photograph's first, if the model reads one, and then each risk factor's."""
    passes: np.ndarray


def summarise_background(
    features: np.ndarray, risk_factors: np.ndarray, scores: np.ndarray
) -> list[Inputs]:
    """Averages of groups of people with like scores, so that no row is a real person's.

    One average of everyone would be an input unlike any, with a score far from the mean score.
    A part that the model lacks has no columns.
    """
    count = min(max(len(scores) // _SMALLEST_GROUP, 1), _MOST_GROUPS)
    return [
        Inputs(
            *(part[group].mean(axis=0) if part.size else None for part in (features, risk_factors))
        )
        for group in np.array_split(np.argsort(scores, kind="stable"), count)
    ]


def attribute(head: Passes, person: Inputs, background: Sequence[Inputs]) -> Attribution:
    """Share out a score. An absent player takes its value from each background row in turn."""
    photographs = int(person.features is not None)
    players = photographs + (0 if person.risk_factors is None else len(person.risk_factors))
    present = (np.arange(2**players)[:, None] >> np.arange(players) & 1).astype(bool)
    passes = [
        head(
            _mix(present[:, :photographs], person.features, other.features),
            _mix(present[:, photographs:], person.risk_factors, other.risk_factors),
        )
        for other in background
    ]
    scores = np.hstack(passes).mean(axis=1, dtype=np.float64)
    return Attribution(float(scores[0]), _shapley_values(scores, present), passes[0][-1])


def _mix(
    present: np.ndarray, own: np.ndarray | None, other: np.ndarray | None
) -> np.ndarray | None:
    if own is None or other is None:
        return None
    return np.where(present, own, other).astype(np.float32)


def _shapley_values(scores: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Each player's gain on joining a coalition, averaged over all orders of joining."""
    players = present.shape[1]
    weight_by_size = np.array([1 / (players * comb(players - 1, n)) for n in range(players)])
    values = np.empty(players)
    for player in range(players):
        without = np.flatnonzero(~present[:, player])
        gains = scores[without + (1 << player)] - scores[without]
        values[player] = weight_by_size[present[without].sum(axis=1)] @ gains
    return values
