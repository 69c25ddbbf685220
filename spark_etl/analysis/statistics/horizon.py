"""Who had the event by a horizon, with inverse-probability-of-censoring weights (IPCW).

Cases have the event by the horizon, or exactly at it. Controls are followed beyond it, or have
the competing event first. Everyone else was censored, and the weights stand in for them. Where
times tie, events of both kinds leave before censorings. The conventions are riskRegression's.
"""

from functools import cached_property

import numpy as np

from spark_etl.analysis.statistics.inference import Estimate, UndefinedError
from spark_etl.analysis.statistics.survival import CENSORED, EVENT, Incidence, Timeline

NOT_FOLLOWED = "nobody is followed up to the horizon"


class Horizon:
    """Some rows' follow-up as it stands after `years`. Build it once and use it for every score."""

    def __init__(self, time: np.ndarray, outcome: np.ndarray, years: float) -> None:
        self.years = years
        self.reached = time >= years
        if not self.reached.any():
            raise UndefinedError(NOT_FOLLOWED if len(time) else "nobody is followed up")
        within = time <= years
        if within.all():
            # Follow-up was cut at the horizon, so those censored there are the event-free.
            within = ~self.reached | (outcome != CENSORED)
        self.case = within & (outcome == EVENT)
        self._censored = within & (outcome == CENSORED)
        self._ended = within & ~self._censored
        self._times, steps = np.unique(time[within], return_inverse=True)
        # Each row's place among the distinct times; one past them if it goes beyond the horizon.
        self._step = np.full(len(time), len(self._times))
        self._step[within] = steps
        self._at_risk = self._from_each_time(np.bincount(self._step))[:-1]
        self._endings, self._censorings = map(self._tally, (self._ended, self._censored))

    def __len__(self) -> int:
        return len(self.case)

    def _tally(self, rows: np.ndarray) -> np.ndarray:
        return np.bincount(self._step[rows], minlength=len(self._times))

    def _from_each_time(self, by_step: np.ndarray) -> np.ndarray:
        padded = np.pad(by_step, (0, len(self._times) + 1 - len(by_step)))
        return np.cumsum(padded[::-1])[::-1]

    @cached_property
    def weight(self) -> np.ndarray:
        """One over the chance of having stayed uncensored; 0 for a censored row."""
        censoring = self._censorings / np.maximum(self._at_risk - self._endings, 1)
        return np.r_[1, 1 / np.cumprod(1 - censoring)][self._step] * ~self._censored

    def influence(self, contribution: np.ndarray) -> np.ndarray:
        """Each row's influence on the mean of weighted terms, given that weights are estimated."""
        later = self._from_each_time(np.bincount(self._step, contribution))[1:] / self._at_risk
        expected = np.cumsum(np.append(later * self._censorings / self._at_risk, 0))
        return (
            contribution + self._censored * np.append(later, 0)[self._step] - expected[self._step]
        )

    def require_cases(self) -> None:
        if not self.case.any():
            raise UndefinedError("no events by the horizon")

    def require_cases_and_controls(self) -> None:
        self.require_cases()
        if (self.case | self._censored).all():
            raise UndefinedError("nobody is free of the event at the horizon")

    @cached_property
    def timeline(self) -> Timeline:
        """Follow-up to the horizon, whose events are those of either kind."""
        kept = self._endings > 0
        return Timeline(self._times[kept], np.cumsum(np.append(kept, 0))[self._step], self._ended)

    def incidence(self, rows: np.ndarray | None = None) -> Incidence:
        """The Aalen-Johansen curve up to the horizon, of the rows marked True or of all."""
        if rows is None:
            return Incidence(self.timeline, self.case)
        if not (self.reached & rows).any():
            raise UndefinedError(NOT_FOLLOWED if rows.any() else "the group is empty")
        return Incidence(self.timeline.take(rows), self.case[rows])

    def risk(self, rows: np.ndarray | None = None) -> float:
        """The observed risk by the horizon."""
        return float(self.incidence(rows).curve[-1])

    def observed_risk(self, person: np.ndarray | None, rows: np.ndarray | None = None) -> Estimate:
        """The observed risk with its log-log interval. `person` covers every row."""
        person = person if person is None or rows is None else person[rows]
        return self.incidence(rows).estimates(np.array([len(self.timeline.times)]), person)[0]
