"""Harrell's C with R's rules for ties, and each row's influence on it, in O(n log n).

A pair counts if one row has the event and the other lasts longer, or is censored at the same time.
"""

from dataclasses import dataclass

import numpy as np

from spark_etl.analysis.statistics.inference import (
    Estimate,
    UndefinedError,
    variance_of_sum,
    wald,
    within_unit_range,
)
from spark_etl.analysis.statistics.survival import Timeline


@dataclass(frozen=True)
class Concordance:
    concordant: int
    discordant: int
    tied_score: int
    influence: np.ndarray

    @property
    def value(self) -> float:
        pairs = self.concordant + self.discordant + self.tied_score
        return (self.concordant + self.tied_score / 2) / pairs

    def estimate(self, person: np.ndarray | None) -> Estimate:
        return within_unit_range(self.value, variance_of_sum(self.influence, person))

    def minus(self, other: "Concordance", person: np.ndarray | None) -> Estimate:
        """The paired difference from another score on the same rows."""
        return wald(
            self.value - other.value, variance_of_sum(self.influence - other.influence, person)
        )


def concordance(score: np.ndarray, timeline: Timeline) -> Concordance:
    timeline.require_events()
    # An event is outlasted by exactly the rows with a greater step.
    step = 2 * timeline.survived - timeline.event
    order = np.argsort(step)
    step, event, score = step[order], timeline.event[order], score[order]
    # Only the order of a score against the events' scores matters: odd ranks equal one of them.
    levels = np.unique(score[event])
    position = np.searchsorted(levels, score)
    rank = 2 * position + (levels[np.minimum(position, len(levels) - 1)] == score)

    later = len(step) - np.searchsorted(step, step[event], side="right")
    if not later.any():
        raise UndefinedError("nobody outlasts an event")
    later_lower, later_equal = _count_in_prefixes(rank[::-1], later, rank[event])
    pairs = np.searchsorted(step[event], step, side="left")
    earlier_lower, earlier_equal = _count_in_prefixes(rank[event], pairs, rank)

    agreeing = pairs - earlier_lower - earlier_equal / 2
    agreeing[event] += later_lower + later_equal / 2
    pairs[event] += later
    total, concordant, tied = int(later.sum()), int(later_lower.sum()), int(later_equal.sum())
    influence = np.empty(len(step))
    influence[order] = (agreeing - (concordant + tied / 2) / total * pairs) / total
    return Concordance(concordant, total - concordant - tied, tied, influence)


def _count_in_prefixes(
    values: np.ndarray, lengths: np.ndarray, bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each query, how many of `values[:length]` are below its bound, and how many equal it.

    This walks a wavelet matrix: one stable partition of the values for each bit, from the highest,
    while every query's range narrows to the values that share its bound's leading bits.
    """
    values, bounds, end = (array.astype(np.int32) for array in (values, bounds, lengths))
    start, below = np.zeros_like(end), np.zeros_like(end)
    zeros_before = np.zeros(len(values) + 1, np.int32)
    for bit in reversed(range(int(max(values.max(), bounds.max())).bit_length())):
        zero = values & (1 << bit) == 0
        np.cumsum(zero, out=zeros_before[1:])
        one = (bounds >> bit) & 1
        zeros_to_start, zeros_to_end = zeros_before.take(start), zeros_before.take(end)
        below += one * (zeros_to_end - zeros_to_start)
        start = zeros_to_start + one * (zeros_before[-1] + start - 2 * zeros_to_start)
        end = zeros_to_end + one * (zeros_before[-1] + end - 2 * zeros_to_end)
        values = np.concatenate([values.compress(zero), values.compress(~zero)])
    return below.astype(np.int64), (end - start).astype(np.int64)
