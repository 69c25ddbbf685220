"""Categorical net reclassification (NRI) at a horizon (Pencina et al., Stat Med 2011;30:11)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from spark_etl.analysis.statistics.bootstrap import times_drawn
from spark_etl.analysis.statistics.horizon import Horizon
from spark_etl.analysis.statistics.inference import TOO_FEW_PEOPLE, Estimate, UndefinedError
from spark_etl.analysis.statistics.survival import incidence_steps

_DOWN, _SAME, _UP = range(3)
# Small samples take many resamples a pass, to spread the cost of each NumPy call.
_CELLS_A_PASS = 2**18


class Reclassification(NamedTuple):
    nri_events: Estimate
    nri_nonevents: Estimate
    nri: Estimate


def risk_categories(risk: np.ndarray, thresholds: Sequence[float]) -> np.ndarray:
    """Each row's category from 0: the number of thresholds at or below its risk."""
    return np.searchsorted(np.sort(thresholds), risk, side="right")


def net_reclassification(
    new: np.ndarray,
    old: np.ndarray,
    horizon: Horizon,
    person: np.ndarray | None,
    resamples: int,
    seed: int,
) -> Reclassification:
    """The NRI from `old` to `new` categories, with percentile intervals by resampling people."""
    horizon.require_cases_and_controls()
    move = _SAME + np.sign(new - old)
    for moved in (move == _UP, move == _DOWN):
        if moved.any() and not horizon.reached[moved].any():
            raise UndefinedError("nobody who moves up, or down, is followed up to the horizon")
    cells = _cells_by_person(move, horizon, person)
    people = cells.shape[1]
    values = _indices(cells, np.ones((1, people)))[0].tolist()
    if not resamples or people < 2:
        note = TOO_FEW_PEOPLE if resamples else ""
        return Reclassification(*(Estimate(value, note=note) for value in values))

    random = np.random.default_rng(seed)
    a_pass = min(resamples, max(1, _CELLS_A_PASS // max(cells.shape)))
    passes = range(0, resamples, a_pass)
    drawn = np.concatenate([_indices(cells, times_drawn(random, people, a_pass)) for _ in passes])
    return Reclassification(*map(_percentile, values, drawn[:resamples].T))


def _cells_by_person(move: np.ndarray, horizon: Horizon, person: np.ndarray | None) -> csc_array:
    """How many rows each person has for each way of ending, move and time: [cells, people]."""
    timeline = horizon.timeline
    ending = timeline.event.astype(int) + horizon.case  # censored, competing, event
    times = len(timeline.times) + 1
    cell = (3 * ending + move) * times + timeline.survived
    column = np.arange(len(cell)) if person is None else np.unique(person, return_inverse=True)[1]
    return csc_array((np.ones(len(cell)), (cell, column)), shape=(9 * times, column.max() + 1))


def _indices(cells: csc_array, counts: np.ndarray) -> np.ndarray:
    """The three indices for each resample, from how often it holds each person: [resamples, 3]."""
    tally = (cells @ counts.T.astype(float)).T.reshape(len(counts), 3, 3, -1)
    # The unmoved rows matter only as part of everyone, who take their place.
    tally[:, :, _SAME] += tally[:, :, _UP] + tally[:, :, _DOWN]
    censored, competing, events = np.moveaxis(tally, 1, 0)
    ended = competing + events
    at_risk = np.cumsum((censored + ended)[..., ::-1], axis=-1)[..., ::-1]
    rows = at_risk[..., 0]
    cases = rows * incidence_steps(at_risk, ended, events).sum(axis=-1)
    free = rows - cases
    with np.errstate(invalid="ignore", divide="ignore"):
        of_events = (cases[:, _UP] - cases[:, _DOWN]) / cases[:, _SAME]
        of_nonevents = (free[:, _DOWN] - free[:, _UP]) / free[:, _SAME]
        return np.column_stack([of_events, of_nonevents, of_events + of_nonevents])


def _percentile(value: float, resampled: np.ndarray) -> Estimate:
    defined = resampled[np.isfinite(resampled)]
    if len(defined) < 2:
        return Estimate(value, note=TOO_FEW_PEOPLE)
    low, high = np.quantile(defined, [0.025, 0.975]).tolist()
    note = "resamples with only one class were left out" if len(defined) < len(resampled) else ""
    return Estimate(value, low, high, se=float(defined.std(ddof=1)), note=note)
