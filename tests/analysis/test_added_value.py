"""Risks by a horizon, what they add to a baseline, and several outcomes, from a table of scores."""

import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter
from scipy.stats import false_discovery_control

from tests.analysis.samples import analyse, one, simulate, two_eyes

BY_HAND = pd.DataFrame(
    [
        (1, 1, 0.6, 0.1),
        (2, 0, 0.3, 0.3),
        (3, 1, 0.3, 0.3),
        (4, 2, 0.4, 0.1),
        (6, 0, 0.1, 0.3),
        (7, 1, 0.5, 0.1),
    ],
    columns=["time_years", "event", "a", "b"],
).assign(person_id=range(6))


def test_six_people_by_hand(tmp_path):
    """One of five is censored at 2 years, so each later row has a weight of 5/4."""
    results = analyse(BY_HAND, tmp_path, horizon=5, baseline="b", risk_thresholds=[0.25])
    observed = (1 + 5 / 4) / 6
    brier = (0.4**2 + 5 / 4 * (0.7**2 + 0.4**2 + 0.1**2 + 0.5**2)) / 6
    # The five positives have an incidence of 1/5 + 4/5 x 1/3.
    among_positives = 7 / 15
    for (statistic, term), expected in {
        ("auc_at_horizon", ""): (1 + 5 / 4 * 1 / 3) / (1 + 5 / 4),
        ("brier_at_horizon", ""): brier,
        ("ipa_at_horizon", ""): 1 - brier / (observed * (1 - observed)),
        ("observed_over_expected_at_horizon", ""): observed / (2.2 / 6),
        ("net_benefit_at_horizon", "0.25"): 5 / 6 * (among_positives - (1 - among_positives) / 3),
        # Three move up, of whom one has the event; one moves down, and has none.
        ("nri_events", "b"): 3 / 6 * 1 / 3 / observed,
        ("nri_nonevents", "b"): (1 / 6 - 3 / 6 * 2 / 3) / (1 - observed),
    }.items():
        ours = one(results.estimates, statistic, term)
        assert (ours["estimate"], ours["n"], ours["events"]) == pytest.approx((expected, 6, 2))
    cells = results.reclassification[["old", "new", "n", "events"]].to_numpy().tolist()
    assert cells == [[0, 0, 0, 0], [0, 1, 3, 1], [1, 0, 1, 0], [1, 1, 2, 1]]
    point = results.net_benefit.query("model == 'a' and threshold == 0.25").iloc[0]
    assert (point["positives"], point["observed_positive"]) == pytest.approx((5, among_positives))
    assert point["net_benefit_all"] == pytest.approx(observed - (1 - observed) / 3)
    assert results.calibration.query("model == 'a'")[
        ["n", "events", "competing"]
    ].sum().tolist() == [6, 2, 1]


def likelihood_ratio(rows, score, baseline):
    rows = rows.assign(score=score, baseline=baseline, event=rows["event"] == 1).dropna()
    fits = [
        CoxPHFitter().fit(rows[["time_years", "event", *terms]], "time_years", "event")
        for terms in (["baseline", "score"], ["baseline"])
    ]
    return pytest.approx(2 * (fits[0].log_likelihood_ - fits[1].log_likelihood_), rel=1e-4)


def test_a_risk_enters_as_a_log_hazard_and_a_ranking_as_it_is(tmp_path):
    rows = simulate(300)[::2].assign(points=lambda rows: (rows["a"] * 20).round())
    estimates = analyse(rows, tmp_path, horizon=5, baseline="b", ranking="points").estimates
    a, b = (np.log(-np.log1p(-rows[model])) for model in "ab")
    for model, score in (("a", a), ("points", rows["points"])):
        ours = one(estimates, "likelihood_ratio_added", "b", model)
        assert ours["estimate"] == likelihood_ratio(rows, score, b)
    of_ranking = set(estimates.query("model == 'points'")["statistic"])
    assert {name for name in of_ranking if "horizon" in name or "nri" in name} == {
        "auc_at_horizon",
        "auc_at_horizon_difference",
    }
    assert not estimates.query("model == 'b'")["statistic"].str.contains("added|nri").any()


def test_with_two_eyes_a_robust_test_replaces_the_likelihood_ratio(tmp_path):
    estimates = analyse(two_eyes(200), tmp_path, baseline="b").estimates
    assert "likelihood_ratio_added" not in set(estimates["statistic"])
    assert one(estimates, "wald_added", "b")["clustered"] == 1
    apparent, corrected = (
        one(estimates, "harrell_c_added" + end, "b") for end in ("", "_corrected")
    )
    assert 0 < corrected["estimate"] < apparent["estimate"]


def test_a_horizon_past_the_follow_up_leaves_only_its_own_estimates_empty(tmp_path):
    estimates = analyse(two_eyes(100), tmp_path, horizon=20, baseline="b").estimates
    at_horizon = estimates[estimates["statistic"].str.contains("horizon|nri")]
    assert set(at_horizon["reason"]) == {"horizon_past_follow_up"}
    assert np.isfinite(one(estimates, "harrell_c_added", "b")["estimate"])


def test_each_further_outcome_is_analysed_as_it_would_be_alone_and_has_q_values(tmp_path):
    rows, parts = simulate(150), ["label", "time_years", "event"]
    others = {"stroke": simulate(150, 1)[parts], "death": simulate(150, 2)[parts]}
    wide = pd.concat([rows, *(each.add_prefix(f"{n}_") for n, each in others.items())], axis=1)
    estimates = analyse(wide, tmp_path, horizon=5, outcome=["mi", *others]).estimates
    alone = analyse(rows.assign(**others["stroke"]), tmp_path, horizon=5).estimates
    for key in (("auroc",), ("hr_adjusted", "score_per_sd"), ("auc_at_horizon",)):
        columns = ["estimate", "ci_low", "n"]
        expected = one(alone, *key)[columns].tolist()
        assert one(estimates, *key, outcome="stroke")[columns].tolist() == pytest.approx(expected)
    assert set(estimates.query("statistic == 'brier_at_horizon'")["outcome"]) == {"mi"}
    tests = estimates.query("statistic == 'hr' and term == 'score_per_sd' and subset == 'all'")
    assert tests["outcome"].tolist() == ["mi", "stroke", "death"]
    assert tests["q_value"].tolist() == pytest.approx(false_discovery_control(tests["p_value"]))
    pd.testing.assert_series_equal(alone["q_value"], alone["p_value"], check_names=False)
