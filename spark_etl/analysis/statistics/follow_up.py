"""How long people were followed, and how often events came."""

import math
from dataclasses import replace

import numpy as np
from scipy.special import gammaincinv

from spark_etl.analysis.statistics.inference import (
    Estimate,
    UndefinedError,
    exponentiated,
    variance_of_sum,
    wald,
)
from spark_etl.analysis.statistics.survival import CENSORED, Incidence, Timeline

PER_PERSON_YEARS = 1000


def median_follow_up(time: np.ndarray, outcome: np.ndarray) -> Estimate:
    """By reverse Kaplan-Meier (Schemper and Smith, Control Clin Trials 1996;17:343).

    Where the curve rests at exactly a half, it is the middle of that stretch, as in R.
    """
    if not len(time):
        raise UndefinedError("nobody is followed up")
    timeline = Timeline.of(time, outcome == CENSORED)
    censored = Incidence(timeline, timeline.event).curve[1:]
    first, last = np.searchsorted(censored, [0.5 - 1e-9, 0.5 + 1e-9])
    if first == len(censored):
        raise UndefinedError("too many follow-ups end in an event for a median")
    return Estimate(float(np.append(timeline.times, time.max())[[first, last]].mean()))


def event_rate(time: np.ndarray, event: np.ndarray, person: np.ndarray | None) -> Estimate:
    """Events per 1,000 person-years, with the exact Poisson interval or the sandwich by person."""
    events, years = int(event.sum()), float(time.sum())
    if not years:
        raise UndefinedError("nobody is followed up")
    scale = PER_PERSON_YEARS / years
    if person is None or not events:
        low = float(gammaincinv(events, 0.025)) if events else 0.0
        return Estimate(events * scale, low * scale, float(gammaincinv(events + 1, 0.975)) * scale)
    variance = variance_of_sum(event / events - time / years, person)
    return replace(exponentiated(wald(math.log(events * scale), variance)), p_value=None)
