from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines import AalenJohansenFitter, KaplanMeierFitter
from scipy.stats import binomtest
from scipy.stats.contingency import odds_ratio

from cvd_app.report import disclosure, ratios
from cvd_app.report.disclosure import WITHHELD, protect, rounded
from cvd_core.results import TABLES, load_results
from cvd_core.settings.analysis import AnalysisSettings
from spark_etl.analysis.assembly import photograph_sample
from spark_etl.analysis.estimates.survival_curves import time_grid
from spark_etl.analysis.sample import Score
from tests.analysis.samples import as_frames, compute, two_eyes
from tests.report.conftest import store_analysis
from tests.report.studies import RARE, simulate_people

KEY = {"cohort": "scores", "split": "all", "model": "m", "subset": "all"}


@pytest.fixture(scope="module")
def results(scores_report):
    return load_results(str(scores_report))


def test_small_counts_are_hidden_and_the_rest_go_to_the_nearest_five():
    assert rounded(np.arange(19)).tolist() == [0] * 8 + [10] * 5 + [15] * 5 + [20]


@given(st.lists(st.integers(0, 60), min_size=1, max_size=6), st.integers(1, 4))
def test_no_total_and_parts_single_out_a_small_count(others, small):
    """Some other value of the small part, with others to suit, gives the very same table."""
    lowest = sum(max(rounded(n) - 2, 0) for n in others)
    highest = sum(rounded(n) + 2 if rounded(n) else 7 for n in others)
    shown_total = rounded(sum(others) + small)
    possible = {
        part
        for part in range(8)
        for rest in range(lowest, highest + 1)
        if rounded(part + rest) == shown_total
    }
    assert possible > {small}


def test_every_count_that_reaches_the_report_is_a_multiple_of_five(results):
    for name, table in protect(results).items():
        counts = table.select_dtypes("integer").drop(
            columns=["lowest", "highest", "label"], errors="ignore"
        )
        assert ((counts % 5 == 0) & (counts != 5)).all(axis=None), name


def test_ratios_and_curves_of_exact_counts_do_not_reach_the_report(results):
    safe = protect(results)
    exact = {"sensitivity", "ppv", "accuracy", "survival", "cumulative_incidence"}
    assert exact <= set(results.estimates["statistic"])
    assert not exact & set(safe["estimates"]["statistic"])
    for name in ("confusion", "roc", "survival", "decision", "groups"):
        stored = {field.name for field in TABLES[name] if field.type == pa.float64()}
        assert stored & set(safe[name]) <= {"years", "threshold"}


@pytest.mark.parametrize(("fewest", "is_shown"), [(1, False), (7, False), (8, True)])
def test_an_estimate_that_rests_on_few_people_is_withheld(results, fewest, is_shown):
    ratio = results.estimates.query("statistic == 'hr' and term == 'high'").head(1)
    shown = protect(replace(results, estimates=ratio.assign(fewest_people=fewest)))["estimates"]
    assert shown[["estimate", "ci_low", "ci_high", "p_value"]].notna().eq(is_shown).all(axis=None)
    assert (shown["note"].item() == WITHHELD) != is_shown


def test_a_rare_value_does_not_name_a_subgroup(results):
    aurocs = results.estimates.query("statistic == 'auroc'").head(2)
    named = aurocs.assign(subset=[f"site={RARE}", "site=large"], fewest_people=[7, 8])
    assert protect(replace(results, estimates=named))["estimates"]["subset"].tolist() == [
        "site=large"
    ]


def _shown_of(rows, folder):
    return protect(load_results(store_analysis(rows, ["multimodal"], folder)))


def test_what_is_withheld_does_not_tell_how_a_few_cases_divide(tmp_path):
    """Eight cases, of whom none, one, four or seven are women, must not look like four."""
    people = simulate_people(300, seed=0).drop(columns=["age", "ethnicity"])
    cases, controls = people[people["label"] == 1][:8], people[people["label"] == 0]

    def shown(women):
        sex = np.where(np.arange(8) < women, "F", "M")
        estimates = _shown_of(pd.concat([cases.assign(sex=sex), controls]), tmp_path)["estimates"]
        return estimates.query("subset == 'sex=F' and statistic == 'auroc'")[["note", "events"]]

    assert {tuple(shown(women).iloc[0]) for women in (0, 1, 4, 7)} == {(WITHHELD, 0)}


def test_a_group_without_events_looks_like_one_with_a_few(tmp_path):
    people = simulate_people(500, seed=0).query("label == 0")
    low = people.index[people["multimodal"] <= people["multimodal"].quantile(0.2)]
    for events in (0, 1, 7):
        people.loc[low, "event"] = (np.arange(len(low)) < events).astype(int)
        estimates = _shown_of(people, tmp_path)["estimates"]
        behind = estimates.query("subset == 'all' and term in ('high', 'risk_groups')")
        assert set(behind["note"]) == {WITHHELD}


def test_the_points_of_an_roc_curve_do_not_count_its_rows(tmp_path):
    people = simulate_people(60, seed=0)
    assert not _shown_of(people, tmp_path)["roc"].duplicated().any()


def test_a_rare_category_that_was_adjusted_for_is_not_named(results):
    rows = two_eyes(200).assign(
        site=[RARE] * 6 + ["East", "East", "West", "West"] * 98 + ["East"] * 2
    )
    scores, settings = {"a": Score(rows["a"].to_numpy())}, AnalysisSettings(adjust_for=["site"])
    sample = photograph_sample("scores", "all", pa.Table.from_pandas(rows), scores, settings)
    exact = as_frames(compute([sample]))["estimates"]
    assert RARE in exact.to_csv()
    shown = protect(replace(results, estimates=exact))["estimates"].to_csv()
    assert "site=West" in shown
    assert RARE not in shown


def _odds(results, cases, fewest=9, clustered=()):
    deciles = pd.DataFrame({"decile": range(1, 11), "cases": cases, "controls": 50}).assign(
        **KEY, fewest_people=fewest, mean_score=0.5, mean_corrected=0.1
    )
    provenance = results.provenance.with_facts(clustered=list(clustered))
    return protect(replace(results, deciles=deciles, provenance=provenance))["odds"]


def test_deciles_with_few_cases_are_pooled_and_leave_no_small_remainder(results):
    odds = _odds(results, [1, 0, 4, 5, 2, 9, 10, 20, 30, 3])
    bands = [[1, 3], [4, 4], [5, 6], [7, 7], [8, 8], [9, 10]]
    assert odds[["lowest", "highest"]].to_numpy().tolist() == bands
    expected = odds_ratio([[33, 100], [5, 150]], kind="sample")
    assert odds[["estimate", "ci_low", "ci_high"]].iloc[-1].tolist() == pytest.approx(
        [expected.statistic, *expected.confidence_interval()]
    )


def test_the_ratio_of_a_decile_is_withheld_if_a_band_holds_it_or_the_reference(results):
    def shown(cases):
        deciles = results.deciles.head(10).assign(cases=cases, controls=50)
        stored = results.estimates.query("statistic == 'decile_or'").head(9)
        changed = replace(results, deciles=deciles, estimates=stored.assign(fewest_people=5))
        return protect(changed)["estimates"].dropna(subset="estimate")["term"].tolist()

    assert shown([9] * 8 + [2, 30]) == list("2345678")
    assert shown([0] + [9] * 9) == []


def test_a_late_event_that_tips_the_rounding_does_not_sink_the_curve():
    at_risk = np.linspace(400, 10, 40).astype(int)
    counts = pd.DataFrame({"at_risk": at_risk, "events": np.arange(40) // 3, "competing": 0})
    exact = np.prod(1 - np.diff(counts["events"]) / at_risk[:-1])
    curve = ratios.life_table(rounded(counts).assign(years=range(40)))
    assert curve["survival"].iloc[-1] == pytest.approx(exact, abs=0.04)


def test_many_photographs_of_few_people_do_not_make_a_decile_large(results):
    odds = _odds(results, [8] * 10, fewest=[2, 4] + [5] * 8, clustered=["scores/all"])
    assert odds.loc[0, "highest"] == 3


def test_what_a_step_removed_tells_no_more_than_the_rounded_counts():
    def shown(left):
        steps = pd.DataFrame({"step": ["listed", "a", "b"], "people": left, "photographs": left})
        return disclosure.protect_attrition(steps)

    pd.testing.assert_frame_equal(shown([103, 102, 101]), shown([107, 98, 98]))


@given(st.integers(2, 400), st.integers(2, 400))
def test_a_proportion_has_wilsons_interval(part, rest):
    expected = binomtest(5 * part, 5 * (part + rest))
    cell = ratios.proportion(5 * part, 5 * rest, with_interval=True)
    limits = expected.proportion_ci(method="wilson")
    assert list(cell.values.values()) == pytest.approx([expected.statistic, *limits], abs=0.00501)


def test_a_proportion_with_a_hidden_part_is_not_shown_as_all_or_none():
    assert ratios.proportion(100, 0, with_interval=True).reason == WITHHELD
    assert ratios.proportion(0, 100, with_interval=True).reason == WITHHELD


def _life_table(time, outcome, grid):
    reached = time <= grid[:, None]
    counts = {
        "at_risk": (time >= grid[:, None]).sum(axis=1),
        "events": (reached & (outcome == 1)).sum(axis=1),
        "competing": (reached & (outcome == 2)).sum(axis=1),
    }
    return ratios.life_table(rounded(pd.DataFrame(counts)).assign(years=grid))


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
        error, drawn = _true_error(curve, time, outcome), ratios.trusted_part(curve)
        assert (error <= curve["error"] + 1e-9).all()
        assert (drawn["error"] <= ratios.CLOSE_ENOUGH).all()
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
