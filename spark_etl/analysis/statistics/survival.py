"""Kaplan-Meier, Aalen-Johansen and the log-rank test. A row is at risk at t if its time is >= t."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from spark_etl.analysis.statistics.inference import (
    TOO_FEW_PEOPLE,
    Estimate,
    UndefinedError,
    Z,
    chi_square,
    covariance_of_sums,
)

CENSORED, EVENT, COMPETING = 0, 1, 2


@dataclass(frozen=True)
class Timeline:
    """Follow-up reduced to order: the distinct event times, and how many each row reached."""

    times: np.ndarray
    survived: np.ndarray
    event: np.ndarray

    @classmethod
    def of(cls, time: np.ndarray, event: np.ndarray) -> "Timeline":
        times = np.unique(time[event])
        return cls(times, np.searchsorted(times, time, side="right"), event)

    def take(self, rows: np.ndarray) -> "Timeline":
        return self if rows.all() else Timeline(self.times, self.survived[rows], self.event[rows])

    def require_events(self) -> None:
        if not self.event.any():
            raise UndefinedError("no events" if len(self.event) else "nobody is followed up")

    def tally(self) -> tuple[np.ndarray, np.ndarray]:
        """The numbers at risk, and of events, at each time."""
        events = np.bincount(self.survived[self.event] - 1, minlength=len(self.times))
        return still_at_risk(self.survived, len(self.times)), events

    @cached_property
    def events_in_order(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each event's row, its time's index, and the share of its ties that comes before it."""
        rows = np.flatnonzero(self.event)
        rows = rows[np.argsort(self.survived[rows], kind="stable")]
        time = self.survived[rows] - 1
        return (
            rows,
            time,
            (np.arange(len(time)) - np.searchsorted(time, time)) / np.bincount(time)[time],
        )


def still_at_risk(
    survived: np.ndarray, times: int, weights: np.ndarray | None = None
) -> np.ndarray:
    return np.cumsum(np.bincount(survived, weights, times + 1)[::-1])[::-1][1:]


def survival_before(at_risk: np.ndarray, events: np.ndarray) -> np.ndarray:
    """The product-limit estimate just before each time, which runs along the last axis."""
    before = np.ones(events.shape)
    np.cumprod((1 - events / np.maximum(at_risk, 1))[..., :-1], axis=-1, out=before[..., 1:])
    return before


def incidence_steps(at_risk: np.ndarray, ended: np.ndarray, events: np.ndarray) -> np.ndarray:
    """What each time adds to the cumulative incidence of `events`, which are among the `ended`."""
    return survival_before(at_risk, ended) * events / np.maximum(at_risk, 1)


class Incidence:
    """The Aalen-Johansen curve of one cause, on a timeline whose events are those of any cause.

    `reached` is how many of the timeline's times have passed. Both variances are the
    infinitesimal jackknife's.
    """

    def __init__(self, timeline: Timeline, of_cause: np.ndarray) -> None:
        self.timeline, self.of_cause = timeline, of_cause
        at_risk, self.ended = timeline.tally()
        self.at_risk = np.maximum(at_risk, 1)
        self.events = np.bincount(timeline.survived[of_cause] - 1, minlength=len(at_risk))
        self.steps = incidence_steps(at_risk, self.ended, self.events)
        self.curve = np.r_[0, np.cumsum(self.steps)]

    def estimates(self, reached: np.ndarray, person: np.ndarray | None) -> list[Estimate]:
        pairs = zip(self.curve[reached].tolist(), self.variances(reached, person), strict=True)
        return [_log_log(*pair) for pair in pairs]

    def variances(self, reached: np.ndarray, person: np.ndarray | None) -> list[float]:
        if person is None:
            return self._independent_variances()[reached].tolist()
        return self._clustered_variances(reached, person).tolist()

    def _independent_variances(self) -> np.ndarray:
        """The sum of squared influences at every time at once, multiplied out into running sums."""
        before, hazard = survival_before(self.at_risk, self.ended), self.events / self.at_risk
        greenwood = self.ended / self.at_risk / np.maximum(self.at_risk - self.ended, 1)
        cross, so_far = self.steps / self.at_risk, self.curve[1:]
        own = before * cross * (1 - hazard)
        variance = (
            so_far**2 * np.cumsum(greenwood)
            - 2 * so_far * np.cumsum(so_far * greenwood + cross)
            + np.cumsum(so_far**2 * greenwood + 2 * so_far * cross + own)
        )
        return np.r_[0, variance]

    def _clustered_variances(self, reached: np.ndarray, person: np.ndarray) -> np.ndarray:
        """The same for people's summed influences, which change only as one of their rows ends.

        With F the curve, a row that has ended has the influence `a + F b`, and all that are still
        followed have the same `c`. So the variance is a quadratic form in (1, F, c).
        """
        if not len(person) or person.min() == person.max():
            return np.full(len(reached), np.nan)
        # An event adds at its own time; an ending of either kind takes from what is added later.
        gain = np.r_[0, survival_before(self.at_risk, self.ended) / self.at_risk]
        loss = np.r_[0, 1 / np.maximum(self.at_risk - self.ended, 1)]
        hazard, ending = np.r_[0, self.events / self.at_risk], np.r_[0, self.ended / self.at_risk]
        expected_b = np.cumsum(loss * ending)
        expected_a = np.cumsum(gain * hazard + self.curve * loss * ending)
        last, ended = self.timeline.survived, self.timeline.event
        a = self.of_cause * gain[last] + ended * (self.curve * loss)[last] - expected_a[last]
        b = expected_b[last] - ended * loss[last]
        form = np.stack([np.ones(len(gain)), self.curve, self.curve * expected_b - expected_a])
        products = _products_by_person(a, b, last, person, len(gain))[..., reached]
        return np.einsum("it,ijt,jt->t", form[:, reached], products, form[:, reached])


def _products_by_person(
    a: np.ndarray, b: np.ndarray, last: np.ndarray, person: np.ndarray, times: int
) -> np.ndarray:
    """The sum over people of v v', at each time: [3, 3, times].

    A person's v is the sum of `a`, and of `b`, over their ended rows, and the number of the others.
    """
    order = np.argsort(person.astype(np.int64) * times + last)
    rows = np.bincount(person)
    rows = rows[rows > 0]
    steps = np.stack([a[order], b[order], np.full(len(a), -1)])
    before = np.cumsum(steps, axis=1) - steps
    before -= np.repeat(before[:, np.cumsum(rows) - rows], rows, axis=1)
    before[2] += np.repeat(rows, rows)
    after, when, products = before + steps, last[order], np.empty((3, 3, times))
    for i, j in combinations_with_replacement(range(3), 2):
        change = np.bincount(when, after[i] * after[j] - before[i] * before[j], times)
        products[i, j] = products[j, i] = np.cumsum(change)
    products[2, 2] += np.square(rows).sum()
    return products


def kaplan_meier(
    time: np.ndarray, event: np.ndarray, at: np.ndarray, person: np.ndarray | None = None
) -> list[Estimate]:
    """Survival at each time of `at`, with Greenwood's log-log interval, or that by person.

    With one cause, Aalen-Johansen is its complement, and the jackknife's variance is Greenwood's.
    """
    outcome = np.where(event, EVENT, CENSORED)
    return [_complement(share) for share in aalen_johansen(time, outcome, EVENT, at, person)]


def _complement(share: Estimate) -> Estimate:
    low, high = (None if limit is None else 1 - limit for limit in (share.ci_high, share.ci_low))
    return replace(share, estimate=1 - share.estimate, ci_low=low, ci_high=high)


def aalen_johansen(
    time: np.ndarray,
    outcome: np.ndarray,
    cause: int,
    at: np.ndarray,
    person: np.ndarray | None = None,
) -> list[Estimate]:
    """Cumulative incidence of one cause, with the infinitesimal jackknife's log-log interval."""
    timeline = Timeline.of(time, outcome != CENSORED)
    reached = np.searchsorted(timeline.times, at, side="right")
    return Incidence(timeline, outcome == cause).estimates(reached, person)


def _log_log(incidence: float, variance: float) -> Estimate:
    if not 0 < incidence < 1 - 1e-12:
        return Estimate(float(round(incidence)), note="no interval at 0 or 1")
    if math.isnan(variance):
        return Estimate(incidence, note=TOO_FEW_PEOPLE)
    se, free = math.sqrt(max(variance, 0)), 1 - incidence
    power = math.exp(Z * se / (free * -math.log(free)))
    return Estimate(incidence, 1 - free ** (1 / power), 1 - free**power, se=se)


def logrank(timeline: Timeline, group: np.ndarray, person: np.ndarray | None = None) -> Estimate:
    """The chi-square test across the groups that have someone at risk at an event.

    By person it is the robust score test of a Cox model with Breslow's ties.
    """
    timeline.require_events()
    members = [
        group == level for level in np.flatnonzero(np.bincount(group[timeline.survived > 0]))
    ]
    if len(members) < 2:
        raise UndefinedError("fewer than two groups")
    tallies = [timeline.take(rows).tally() for rows in members]
    at_risk, events = np.array(tallies, float).transpose(1, 0, 2)
    everyone, all_events = at_risk.sum(axis=0), events.sum(axis=0)
    share = at_risk / np.maximum(everyone, 1)
    if person is None:
        spread = share * all_events * (everyone - all_events) / np.maximum(everyone - 1, 1)
        variance = (np.diag(spread.sum(axis=1)) - spread @ share.T)[1:, 1:]
    else:
        hazard = all_events / np.maximum(everyone, 1)
        residuals = [
            _score_residuals(timeline, hazard, rows, of_group)
            for rows, of_group in zip(members[1:], share[1:], strict=True)
        ]
        variance = covariance_of_sums(np.array(residuals), person)
    if np.linalg.matrix_rank(variance) < len(variance):
        raise UndefinedError("the variance is zero")
    excess = (events - share * all_events).sum(axis=1)[1:]
    return chi_square(float(excess @ np.linalg.solve(variance, excess)), len(excess))


def _score_residuals(
    timeline: Timeline, hazard: np.ndarray, member: np.ndarray, share: np.ndarray
) -> np.ndarray:
    """Each row's part in a group's excess of events, given the group's share of those at risk."""
    last = timeline.survived
    expected = (
        member * np.r_[0, np.cumsum(hazard)][last] - np.r_[0, np.cumsum(hazard * share)][last]
    )
    return timeline.event * (member - np.r_[0, share][last]) - expected
