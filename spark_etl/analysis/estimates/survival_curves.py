"""The size, survival and cumulative incidence of one group of people at risk."""

from functools import partial

import numpy as np

from spark_etl.analysis.estimates.builder import Basis, ResultBuilder
from spark_etl.analysis.sample import Rows, count_people
from spark_etl.analysis.statistics.inference import Estimate
from spark_etl.analysis.statistics.survival import COMPETING, EVENT, aalen_johansen, kaplan_meier

_MOST_POINTS = 100
FINEST_GRID = 20
"""Points a year; every coarser grid is a part of this one."""


def time_grid(time: np.ndarray) -> np.ndarray:
    """Round times, whole years among them, so that no person's own time is published.

    The step suits nine people in ten: one very long follow-up must not coarsen every curve.
    """
    usual, longest = np.nanquantile(time, [0.9, 1])
    a_year = next((n for n in (FINEST_GRID, 10, 4, 2) if n * usual <= _MOST_POINTS), 1)
    return np.arange(int(longest * a_year) + 1) / a_year


def describe_group(builder: ResultBuilder, grouping: str, group: str, rows: Rows) -> None:
    builder.record(
        "groups",
        grouping=grouping,
        group=group,
        n=len(rows),
        people=count_people(rows.person),
        events=int(rows.event.sum()),
        competing=int((rows.status == COMPETING).sum()),
        fewest_people=rows.fewest_people(rows.status),
        person_years=float(rows.time.sum()),
    )
    if len(rows):
        _record_curves(builder, grouping, group, rows)
        _at_reporting_years(builder, group, rows)


def _record_curves(builder: ResultBuilder, grouping: str, group: str, rows: Rows) -> None:
    grid = time_grid(builder.sample.time)
    at = grid[grid <= rows.time.max()]
    person = rows.person if builder.sample.clustered else None
    survival = kaplan_meier(rows.time, rows.event, at, person)
    incidence, competing = (
        aalen_johansen(rows.time, rows.status, c, at) for c in (EVENT, COMPETING)
    )
    at_risk = len(rows) - np.sort(rows.time).searchsorted(at, side="left")
    events, deaths = (
        np.sort(rows.time[rows.status == cause]).searchsorted(at, side="right")
        for cause in (EVENT, COMPETING)
    )
    for i in range(len(at)):
        builder.record(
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


def _at_reporting_years(builder: ResultBuilder, group: str, rows: Rows) -> None:
    years = np.array([year for year in builder.options.years if year <= rows.time.max()])
    curves = {
        "survival": partial(kaplan_meier, rows.time, rows.event, years),
        "cumulative_incidence": partial(aalen_johansen, rows.time, rows.status, EVENT, years),
        "competing_incidence": partial(aalen_johansen, rows.time, rows.status, COMPETING, years),
    }
    bases = [_basis_by(rows, year) for year in years]
    for statistic, curve in curves.items():
        naive = curve(None)
        clustered = curve(rows.person) if builder.sample.clustered else naive
        for year, basis, by_person, by_row in zip(years, bases, clustered, naive, strict=True):
            twin = partial(_twin, by_person, by_row)
            builder.add_twins(statistic, f"{group}@{year:g}", basis, twin)


def _twin(clustered: Estimate, naive: Estimate, person: np.ndarray | None) -> Estimate:
    return naive if person is None else clustered


def _basis_by(rows: Rows, year: float) -> Basis:
    # Cells: censored, event and competing by then, and still followed.
    cell = np.where(rows.time > year, COMPETING + 1, rows.status)
    return Basis(rows, len(rows), int((cell == EVENT).sum()), rows.fewest_people(cell))
