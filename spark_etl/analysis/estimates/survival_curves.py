"""The size, survival and cumulative incidence of one group of people at risk."""

from functools import partial

import numpy as np

from spark_etl.analysis.estimates.sheet import Basis, Sheet
from spark_etl.analysis.sample import Rows, count_people
from spark_etl.analysis.statistics.survival import COMPETING, EVENT, aalen_johansen, kaplan_meier

_MOST_POINTS = 100


def time_grid(time: np.ndarray) -> np.ndarray:
    """Round times, whole years among them, so that no person's own time is published.

    The step suits nine people in ten: one very long follow-up must not coarsen every curve.
    """
    usual, longest = np.nanquantile(time, [0.9, 1])
    a_year = next((n for n in (20, 10, 4, 2) if n * usual <= _MOST_POINTS), 1)
    return np.arange(int(longest * a_year) + 1) / a_year


def describe_group(sheet: Sheet, grouping: str, group: str, rows: Rows) -> None:
    sheet.record(
        "groups",
        grouping=grouping,
        group=group,
        n=len(rows),
        people=count_people(rows.person),
        events=int(rows.event.sum()),
        competing=int((rows.outcome == COMPETING).sum()),
        fewest_people=rows.fewest_people(rows.outcome),
        person_years=float(rows.time.sum()),
    )
    if not len(rows):
        return
    grid = time_grid(sheet.sample.time)
    at = np.union1d(grid, sheet.options.years)
    at = at[at <= rows.time.max()]
    survival = kaplan_meier(rows.time, rows.event, at)
    incidence, competing = (
        aalen_johansen(rows.time, rows.outcome, c, at) for c in (EVENT, COMPETING)
    )
    at_risk = len(rows) - np.sort(rows.time).searchsorted(at, side="left")
    events, deaths = (
        np.sort(rows.time[rows.outcome == cause]).searchsorted(at, side="right")
        for cause in (EVENT, COMPETING)
    )
    for i in np.flatnonzero(np.isin(at, grid)):
        sheet.record(
            "survival",
            grouping=grouping,
            group=group,
            years=float(at[i]),
            at_risk=int(at_risk[i]),
            events=int(events[i]),
            competing=int(deaths[i]),
            survival=survival[i].estimate,
            ci_low=survival[i].ci_low,
            ci_high=survival[i].ci_high,
            incidence=incidence[i].estimate,
            competing_incidence=competing[i].estimate,
        )
    for i in np.flatnonzero(np.isin(at, sheet.options.years)):
        # Cells: censored, event and competing by then, and still followed.
        cell = np.where(rows.time > at[i], COMPETING + 1, rows.outcome)
        basis = Basis(rows, len(rows), int(events[i]), rows.fewest_people(cell))
        for statistic, method, curve in (
            ("survival", "Kaplan-Meier, Greenwood log-log interval", survival),
            ("cumulative_incidence", "Aalen-Johansen, log-log interval", incidence),
            ("competing_incidence", "Aalen-Johansen, log-log interval", competing),
        ):
            term = f"{group}@{at[i]:g}"
            sheet.add_unclustered(statistic, term, basis, method, partial(curve.__getitem__, i))
