"""Survival curves from rounded counts, against lifelines' exact ones."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines import AalenJohansenFitter, KaplanMeierFitter

from cvd_app.report.disclosure import life_tables
from cvd_core.disclosure import rounded
from spark_etl.analysis.estimates.survival_curves import time_grid


def test_a_late_event_that_tips_the_rounding_does_not_sink_the_curve():
    at_risk = np.linspace(400, 10, 40).astype(int)
    counts = pd.DataFrame({"at_risk": at_risk, "events": np.arange(40) // 3, "competing": 0})
    exact = np.prod(1 - np.diff(counts["events"]) / at_risk[:-1])
    curve = life_tables.life_table(rounded(counts).assign(years=range(40)))
    assert curve["survival"].iloc[-1] == pytest.approx(exact, abs=0.04)


def _life_table(time, outcome, grid):
    reached = time <= grid[:, None]
    counts = {
        "at_risk": (time >= grid[:, None]).sum(axis=1),
        "events": (reached & (outcome == 1)).sum(axis=1),
        "competing": (reached & (outcome == 2)).sum(axis=1),
    }
    return life_tables.life_table(rounded(pd.DataFrame(counts)).assign(years=grid))


def _true_error(curve, time, outcome):
    exact = KaplanMeierFitter().fit(time, outcome == 1).survival_function_at_times(curve["years"])
    return (curve["survival"] - exact.to_numpy()).abs()


@pytest.mark.parametrize(
    ("people", "worst"), [(30, 0.09), (80, 0.09), (140, 0.07), (300, 0.04), (1000, 0.025)]
)
def test_a_drawn_curve_is_within_the_bound_that_it_states(people, worst):
    random, errors = np.random.default_rng(people), [0]
    for shape, years, decimals in product([0.6, 1, 2], [4, 10, 30, 100], [0, 9]):
        ends = [
            random.uniform(random.choice([0, 6]), 11, people),
            years * random.weibull(shape, people),
            random.exponential(50, people),
        ]
        time, outcome = np.min(ends, axis=0).round(decimals), np.argmin(ends, axis=0)
        curve = _life_table(time, outcome, time_grid(time))
        error, drawn = _true_error(curve, time, outcome), life_tables.trusted_part(curve)
        assert (error <= curve["error"] + 1e-9).all()
        assert (drawn["error"] <= life_tables.CLOSE_ENOUGH).all()
        assert len(drawn) > 1 or people < 140
        errors += error[drawn.index].tolist()
    assert max(errors) <= worst


def test_curves_from_rounded_counts_stay_close_to_the_exact_ones():
    random, grid = np.random.default_rng(0), np.arange(81) / 10
    ends = [random.uniform(0, 14, 3000), random.exponential(20, 3000), random.exponential(25, 3000)]
    time, outcome = np.min(ends, axis=0), np.argmin(ends, axis=0)
    curve = _life_table(time, outcome, grid)
    exact = KaplanMeierFitter().fit(time, outcome == 1, timeline=grid)
    incidence = AalenJohansenFitter(calculate_variance=False).fit(time, outcome, 1).predict(grid)
    assert curve["survival"].to_numpy() == pytest.approx(exact.predict(grid), abs=0.003)
    assert curve["incidence"].to_numpy() == pytest.approx(incidence, abs=0.003)
    limits = curve[["ci_low", "ci_high"]].to_numpy()
    assert limits == pytest.approx(exact.confidence_interval_.to_numpy(), abs=0.004)


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 2), st.integers(1, 20)), min_size=1))
def test_a_curve_from_rounded_counts_is_still_a_survival_curve_within_its_bound(people):
    halves, kinds, alike = np.array(people).T
    time, outcome = halves.repeat(alike) / 2, kinds.repeat(alike)
    curve = _life_table(time, outcome, np.arange(7))
    assert (_true_error(curve, time, outcome) <= curve["error"] + 1e-6).all()
    assert curve["survival"].is_monotonic_decreasing
    assert curve[["survival", "ci_low", "ci_high", "incidence"]].stack().between(0, 1).all()
    assert (curve["ci_low"] <= curve["survival"]).all()


def test_a_second_identical_eye_does_not_narrow_a_band():
    events = np.arange(0, 500, 100)
    one = pd.DataFrame({"years": range(5), "at_risk": 2000 - events, "events": events})
    one = one.assign(competing=0)
    two = (2 * one).assign(years=one["years"])
    limits = ["ci_low", "ci_high"]
    expected = life_tables.life_table(one)[limits][1:].to_numpy()
    clustered = life_tables.life_table(two, design_effect=2)[limits][1:]
    np.testing.assert_allclose(clustered, expected, atol=1e-3)
