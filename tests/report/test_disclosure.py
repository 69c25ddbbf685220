from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from scipy.stats.contingency import odds_ratio

from cvd_app.report.cells import WITHHELD
from cvd_app.report.disclosure.bands import prevalent_bands
from cvd_app.report.disclosure.counts import wilson
from cvd_app.report.disclosure.tables import Disclosure
from cvd_core.disclosure import rounded
from cvd_core.results import load_results
from tests.report.conftest import UNLIKE, analysed
from tests.report.people import RARE, simulate_people

protect = Disclosure(exact=False).tables
COUNTS = "^(n|count|events|cases|controls|at_risk|competing|people|photographs|unscored|analysed)$"


@pytest.fixture
def results(report):
    return report("follow-up only").results


def _shown_of(rows, folder, column="multimodal", **options):
    return protect(load_results(analysed(rows, [column], folder, **options)))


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


@pytest.mark.parametrize("name", UNLIKE)
def test_every_count_that_reaches_the_report_is_a_multiple_of_five(report, name):
    for title, table in protect(report(name).results).items():
        counts = table.filter(regex=COUNTS).fillna(0)
        assert ((counts % 5 == 0) & (counts != 5)).all(axis=None), title


def test_a_statistic_that_has_not_been_judged_reaches_no_report(results):
    unknown = results.estimates.head(3).assign(statistic="new")
    assert protect(replace(results, estimates=unknown))["estimates"].empty
    assert "cumulative_incidence" not in set(protect(results)["estimates"]["statistic"])


@pytest.mark.parametrize(("fewest", "is_shown"), [(1, False), (7, False), (8, True)])
def test_an_estimate_that_rests_on_few_people_is_withheld(results, fewest, is_shown):
    ratio = results.estimates.query("statistic == 'hr' and term == 'high'").head(1)
    shown = protect(replace(results, estimates=ratio.assign(fewest_people=fewest)))["estimates"]
    assert shown[["estimate", "ci_low", "ci_high", "p_value"]].notna().eq(is_shown).all(axis=None)
    assert (shown["note"].item() == WITHHELD) != is_shown


def test_no_note_tells_that_an_adjusted_fit_lost_two_people(report):
    results = report("incident").results
    query = "statistic == 'hr_risk_factors' and split == 'external' and subset == 'all'"
    assert results.estimates.query(query)["note"].any()
    assert not protect(results)["estimates"].query(query)["note"].any()


def test_a_rare_value_does_not_name_a_subgroup(results):
    two = results.estimates.query("statistic == 'harrell_c'").head(2)
    named = two.assign(subset=[f"site={RARE}", "site=large"], fewest_people=[7, 8])
    shown = protect(replace(results, estimates=named))["estimates"]
    assert shown["subset"].tolist() == ["site=large"]


def test_what_is_withheld_does_not_tell_how_a_few_cases_divide(tmp_path):
    """Eight cases, of whom none, one, four or seven are women, must not look like four."""
    people = simulate_people(300, seed=0)[["person_id", "sex", "label", "multimodal"]]
    cases, controls = people[people["label"] == 1][:8], people[people["label"] == 0]
    for women in (0, 1, 4, 7):
        sex = np.where(np.arange(8) < women, "F", "M")
        estimates = _shown_of(pd.concat([cases.assign(sex=sex), controls]), tmp_path)["estimates"]
        shown = estimates.query("subset == 'sex=F' and statistic == 'auroc'")
        assert list(shown["note"]) in ([], [WITHHELD])
        assert shown["events"].isna().all()
        assert shown.empty == estimates.query("subset == 'sex=M'").empty


def test_a_group_without_events_looks_like_one_with_a_few(tmp_path):
    people = simulate_people(500, seed=0).query("label == 0")
    low = people.index[people["multimodal"] <= people["multimodal"].quantile(0.2)]
    for events in (0, 1, 7):
        people.loc[low, "event"] = (np.arange(len(low)) < events).astype(int)
        estimates = _shown_of(people, tmp_path)["estimates"]
        behind = estimates.query("subset == 'all' and term in ('high', 'risk_groups')")
        assert set(behind["note"]) == {WITHHELD}


def test_the_points_of_an_roc_curve_do_not_count_its_rows(tmp_path):
    assert len(_shown_of(simulate_people(60, seed=0), tmp_path)["roc"]) < 15


def test_a_rare_category_that_was_adjusted_for_is_not_named(tmp_path):
    people = simulate_people(400, seed=0)[["person_id", "label", "multimodal"]]
    rows = people.assign(site=[RARE] * 4 + ["East", "West"] * 198)
    exact = load_results(analysed(rows, ["multimodal"], tmp_path, adjust=["site"]))
    assert RARE in exact.estimates.to_csv()
    shown = protect(exact)["estimates"].to_csv()
    assert "site=West" in shown
    assert RARE not in shown


def test_a_score_with_two_values_does_not_give_away_its_table(tmp_path):
    """Its AUROC is the mean of sensitivity and specificity, which would count two missed cases."""
    label, positive = np.repeat([[1, 1, 0, 0], [1, 0, 1, 0]], [28, 2, 20, 150], axis=1)
    rows = pd.DataFrame({"person_id": range(200), "label": label, "a": 0.2 + 0.6 * positive})
    estimates = _shown_of(rows, tmp_path, "a")["estimates"].dropna(subset="estimate")
    assert set(estimates["statistic"]) == {"specificity", "ppv"}


def test_an_auroc_has_fewer_digits_than_would_tell_its_pairs(tmp_path):
    people = simulate_people(200, seed=0).groupby("label").head(12)
    auroc = _shown_of(people, tmp_path)["estimates"].query("statistic == 'auroc'").iloc[0]
    assert auroc["digits"] == 2
    assert auroc["estimate"] == round(auroc["estimate"], 2)


def _deciles(cases, fewest=9):
    table = pd.DataFrame({"decile": range(1, 11), "cases": cases, "controls": 51})
    return table.assign(fewest_people=fewest, mean_score=0.5, mean_corrected=0.1)


def test_deciles_with_few_cases_are_pooled_and_their_ratios_come_from_rounded_counts(report):
    results = report("labels only").results
    key = results.deciles.iloc[0][["cohort", "split", "model", "subset", "outcome"]]
    deciles = _deciles([1, 0, 4, 6, 2, 9, 10, 20, 30, 3]).assign(**key)
    shown = protect(replace(results, deciles=deciles))
    bands = [[1, 4], [5, 6], [7, 7], [8, 8], [9, 10]]
    assert shown["deciles"][["lowest", "highest"]].to_numpy().tolist() == bands
    ratios = shown["estimates"].query("statistic == 'decile_or'").dropna(subset="estimate")
    assert ratios["term"].tolist() == ["5", "7", "8", "9"]
    expected = odds_ratio([[35, 100], [10, 205]], kind="sample")
    assert ratios[["estimate", "ci_low", "ci_high"]].iloc[-1].tolist() == pytest.approx(
        [expected.statistic, *expected.confidence_interval()], abs=0.005
    )


def test_many_photographs_of_few_people_do_not_make_a_decile_large():
    bands = prevalent_bands(_deciles([8] * 10, fewest=[2, 4] + [5] * 8), clustered=True)
    assert next(bands)["highest"] == 3


def test_a_difference_tells_no_more_than_the_rounded_counts():
    disclosure = Disclosure(exact=False)
    whole, parts = disclosure.counts(103), disclosure.counts(np.array([103, 101, 98, 97, 3]))
    np.testing.assert_equal(disclosure.difference(whole, parts), [np.nan] * 3 + [10, 105])


@given(st.integers(2, 400), st.integers(2, 400))
def test_a_proportion_has_wilsons_interval(part, rest):
    expected = binomtest(part, part + rest)
    limits = expected.proportion_ci(method="wilson")
    assert wilson(part / (part + rest), part + rest) == pytest.approx([expected.statistic, *limits])


def test_estimates_from_rounded_counts_stay_close_to_the_exact_ones(report):
    results = report("incident").results
    exact, shown = (Disclosure(exact).tables(results) for exact in (True, False))
    for table, keys, column, tolerance in (
        ("net_benefit", ["model", "threshold"], "net_benefit", 0.003),
        ("calibration", ["model", "lowest", "highest"], "observed", 0.015),
        ("calibration", ["model", "lowest", "highest"], "ci_high", 0.02),
        ("estimates", ["model", "subset", "statistic", "term"], "estimate", 0.02),
    ):
        both = exact[table].merge(shown[table], on=["split", *keys]).query("split == 'external'")
        if table == "estimates":
            both = both[both["statistic"].str.match("nri|observed_over|brier_at")]
            both = both[both["subset"] == "all"]
        gaps = (both[f"{column}_x"] - both[f"{column}_y"]).dropna()
        assert len(gaps) > 10
        assert gaps.abs().max() <= tolerance * max(both[f"{column}_x"].max(), 1), table
