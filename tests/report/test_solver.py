"""A solver that tries to work exact counts back out of a report's files.

It takes each published number for a function of the exact counts, tries every count that the
rounding allows, and keeps those that give the number. Exact totals of two models, or of two
outcomes, differ by the few people whom one of them lacks.
"""

from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from cvd_app.report.build import write_scores_report
from cvd_core.results import load_results
from tests.report.conftest import Report, analysed

Z = 1.959963984540054
LACKING = {"a": 0, "b": 2, "c": 3}
"""How many cases each score lacks."""


def _agrees(candidates, published, digits=2):
    return np.abs(candidates - published) <= 0.5 * 10.0**-digits + 1e-9


def _near(rounded):
    return np.arange(max(int(rounded) - 2, 1), int(rounded) + 3)


def _width(label):
    first, _, last = str(label).partition(" to ")
    return int(last or first) - int(first) + 1


def _cells(deciles, rows):
    """Every count of cases and controls that a band of so many deciles of `rows` could have."""
    middle = round(rows * deciles / 10)
    sizes = range(middle - 3, middle + 4)
    return np.array([(cases, size - cases) for size in sizes for cases in range(1, size)]).T


def totals_from_deciles(table, rows, cases):
    """The totals of cases that one model's odds ratios and limits allow."""
    totals = set()
    for c, d in _cells(_width(table["Against decile"].iloc[0]), rows).T:
        sums = {(c, c + d)}
        for band in table.to_dict("records"):
            a, b = _cells(_width(band["Decile"]), rows)
            ratio, spread = a * d / (b * c), np.exp(Z * np.sqrt(1 / a + 1 / b + 1 / c + 1 / d))
            fits = _agrees(ratio, band["Odds ratio"])
            fits &= _agrees(ratio / spread, band["Odds ratio low"])
            fits &= _agrees(ratio * spread, band["Odds ratio high"])
            sums = {
                (s + x, n + x + y) for s, n in sums for x, y in zip(a[fits], b[fits], strict=True)
            }
            if not sums:
                break
        totals |= {total for total, n in sums if n in _near(rows)}
    return totals & set(_near(cases))


def totals_from_calibration(row, events, rows):
    """The events that the limits of observed/expected allow, where nobody is censored."""
    e, n = np.meshgrid(_near(events), _near(rows))
    spread = np.exp(Z * np.sqrt(1 / e - 1 / n))
    ratio = row["Observed/expected"] + np.linspace(-0.005, 0.005, 41)[:, None, None]
    fits = _agrees(ratio / spread, row["Observed/expected low"])
    fits &= _agrees(ratio * spread, row["Observed/expected high"])
    return set(e[fits.any(axis=0)])


def small_counts(totals):
    """The differences of 1 to 4 between totals that have a single solution."""
    exact = [min(found) for found in totals.values() if len(found) == 1]
    return {abs(one - other) for one, other in combinations(exact, 2)} & {1, 2, 3, 4}


def _people(seed, count=403):
    random = np.random.default_rng(seed)
    risk = random.normal(size=count)
    rows = pd.DataFrame({"person_id": range(count)})
    rows["one_label"] = (random.random(count) < expit(0.5 * risk - 0.2)).astype(int)
    # The second outcome's cases are the first's and one more.
    rows["two_label"] = rows["one_label"].mask(rows.index == rows["one_label"].idxmin(), 1)
    cases = rows.index[rows["one_label"] == 1]
    for model, lacking in LACKING.items():
        rows[model] = expit(risk + random.normal(0, 0.3, count))
        rows.loc[cases[:lacking], model] = np.nan
    return rows


def _across(reports, folder):
    """The totals that the deciles in `folder` allow, beside the protected report's counts."""
    totals = {}
    for outcome, report in reports.items():
        sizes = report.table("auroc").set_index("Model")[["Rows", "Cases"]]
        for model, table in report.table("deciles", folder).groupby("Model"):
            totals[outcome, model] = totals_from_deciles(table, *sizes.loc[model])
    return totals


@pytest.fixture(scope="module", params=range(2))
def of_two_outcomes(request, tmp_path_factory):
    """The rows, and a report for each of two outcomes, with the exact one beside it."""
    rows, reports = _people(request.param), {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cvd_app.report.drawing.FORMATS", {"svg": {}})
        for outcome in ("one", "two"):
            table = rows[["person_id", *LACKING]].assign(label=rows[f"{outcome}_label"])
            folder = tmp_path_factory.mktemp(outcome)
            write_scores_report(analysed(table, list(LACKING), folder), exact_counts=True)
            reports[outcome] = Report(folder)
    return rows, reports


def test_the_solver_recovers_small_counts_from_the_reports_of_release_0_2_0():
    """Its files were written by that release, from `_people(0)`."""
    folder = Path(__file__).parent / "release-0.2.0"
    totals = _across({outcome: Report(folder / outcome) for outcome in ("one", "two")}, "report")
    cases = _people(0)["one_label"].sum()
    assert [totals["one", model] for model in LACKING] == [{cases - n} for n in LACKING.values()]
    assert totals["two", "a"] == {cases + 1}
    assert small_counts(totals) == {1, 2, 3, 4}


def test_it_recovers_them_from_the_exact_report(of_two_outcomes):
    rows, reports = of_two_outcomes
    totals = _across(reports, "report-exact")
    assert totals["one", "a"] == {rows["one_label"].sum()}
    assert small_counts(totals) >= {1, 2, 3}


def test_the_protected_report_gives_none_across_models_and_outcomes(of_two_outcomes):
    totals = _across(of_two_outcomes[1], "report")
    assert len(totals) == 6
    assert not small_counts(totals)


def _followed(events):
    """Nobody is censored before the horizon, so an observed risk is a ratio of counts."""
    risk = np.linspace(0.02, 0.3, 200)
    event = np.isin(np.arange(200), np.linspace(60, 199, 14).astype(int)[-events:])
    rows = pd.DataFrame({"person_id": range(200), "event": event.astype(int), "a": risk / 3})
    return rows.assign(time_years=np.where(event, 5.0, 11.0))


def test_the_limits_of_observed_over_expected_do_not_count_the_events(tmp_path, svg_only):
    found = {"report": [], "report-exact": []}
    for events in (9, 11):
        write_scores_report(
            analysed(_followed(events), ["a"], tmp_path, horizon=10), exact_counts=True
        )
        assert load_results(str(tmp_path)).facts.samples[0].events == events
        for folder, totals in found.items():
            row = Report(tmp_path).table("horizon-calibration", folder).iloc[0]
            totals.append(totals_from_calibration(row, 10, 200))
    assert found["report-exact"] == [{9}, {11}]
    assert found["report"][0] == found["report"][1]
