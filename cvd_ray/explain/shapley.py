"""Shapley values, with the photograph as one player beside the other inputs.

Lundberg and Lee, NeurIPS 2017. The photograph reaches the score only through the backbone's
features, so every coalition is work for the head alone, and the backbone never runs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import comb

import numpy as np

MOST_EXACT_PLAYERS = 12
SAMPLED_ORDERS = 256
_MOST_GROUPS = 4
_SMALLEST_GROUP = 5

Passes = Callable[[np.ndarray], np.ndarray]
"""From rows of numbers [n, columns] to scores [n, passes]."""


@dataclass(frozen=True)
class Attribution:
    base_value: float
    """The background's mean score. With `values` it adds up to the mean of `passes`."""
    values: np.ndarray
    """One for each player."""
    passes: np.ndarray


def sampled_orders(players: int) -> int | None:
    """Return how many orders of joining are averaged; None if all are, so that values are exact."""
    return SAMPLED_ORDERS if players > MOST_EXACT_PLAYERS else None


def summarise_background(rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return averages of groups of people with like scores, so that no row is a real person's.

    One average of everyone would be an input unlike any, with a score far from the mean score.
    """
    count = min(max(len(scores) // _SMALLEST_GROUP, 1), _MOST_GROUPS)
    groups = np.array_split(np.argsort(scores, kind="stable"), count)
    return np.stack([rows[group].mean(axis=0) for group in groups])


class Game:
    """The coalitions to evaluate, and how their scores combine into each player's value."""

    def __init__(self, widths: Sequence[int], seed: int = 0) -> None:
        """Each player owns the next so many columns of a row."""
        players, orders = len(widths), sampled_orders(len(widths))
        present, self._gains = _sampled(players, orders, seed) if orders else _exact(players)
        self._columns = np.repeat(present, widths, axis=1)

    def __len__(self) -> int:
        return len(self._columns)

    def attribute(self, passes: Passes, person: np.ndarray, background: np.ndarray) -> Attribution:
        """Share out a score. An absent player takes its values from each background row in turn."""
        found = [passes(np.where(self._columns, person, other)) for other in background]
        scores = np.hstack(found).mean(axis=1, dtype=np.float64)
        values = np.array(
            [w @ (scores[after] - scores[before]) for before, after, w in self._gains]
        )
        return Attribution(float(scores[0]), values, found[0][-1])


Gains = list[tuple[np.ndarray, np.ndarray, np.ndarray]]
"""For each player: coalitions without it, the same with it, and the weight of each gain."""


def _exact(players: int) -> tuple[np.ndarray, Gains]:
    """Return every coalition, from the empty one to the full one."""
    present = (np.arange(2**players)[:, None] >> np.arange(players) & 1).astype(bool)
    weight_by_size = np.array([1 / (players * comb(players - 1, n)) for n in range(players)])
    gains = []
    for player in range(players):
        without = np.flatnonzero(~present[:, player])
        gains.append((without, without + (1 << player), weight_by_size[present[without].sum(1)]))
    return present, gains


def _sampled(players: int, orders: int, seed: int) -> tuple[np.ndarray, Gains]:
    """Return the coalitions along random orders of joining, from the empty one to the full one.

    Each order is also taken backwards, which makes the values exact for interactions of two
    players (Mitchell et al., JMLR 2022). Along any order the gains add up to the whole score.
    """
    random = np.random.default_rng(seed)
    turns = np.stack([random.permutation(players) for _ in range(orders // 2)])
    turns = np.vstack([turns, players - 1 - turns])
    along = turns[:, None, :] < np.arange(players + 1)[:, None]
    present, number = np.unique(along.reshape(-1, players), axis=0, return_inverse=True)
    number, each = number.reshape(orders, players + 1), np.arange(orders)
    weights = np.full(orders, 1 / orders)
    return present, [(number[each, turn], number[each, turn + 1], weights) for turn in turns.T]
