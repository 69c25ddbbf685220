"""Each formula against a slow or independent implementation, and its known traps."""

import math
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import assume, given
from hypothesis import strategies as st
from lifelines import CoxPHFitter
from lifelines.statistics import multivariate_logrank_test
from scipy.stats import binomtest, norm
from sklearn.metrics import roc_auc_score

from spark_etl.analysis.statistics import bootstrap, logistic
from spark_etl.analysis.statistics.concordance import concordance
from spark_etl.analysis.statistics.cox import fit_cox
from spark_etl.analysis.statistics.discrimination import placements
from spark_etl.analysis.statistics.inference import UndefinedError, proportion, wald
from spark_etl.analysis.statistics.quantiles import DECILES, odds_ratio, quantile_groups
from spark_etl.analysis.statistics.survival import Timeline, aalen_johansen, kaplan_meier, logrank
from tests.analysis.samples import two_eyes

small_tables = st.lists(
    st.tuples(st.integers(0, 6), st.integers(0, 5), st.booleans()), min_size=4, max_size=30
).map(lambda rows: tuple(np.array(column) for column in zip(*rows, strict=True)))


@pytest.fixture(scope="module")
def followed():
    rows = two_eyes(300).dropna().reset_index(drop=True)
    return rows.assign(ended=rows["event"] == 1, person=pd.factorize(rows["person_id"])[0])


def timeline_of(rows):
    return Timeline.of(rows["time_years"].to_numpy(), rows["ended"].to_numpy())


def terms_of(rows, *names):
    return {name: rows[name].to_numpy() for name in names}


@given(small_tables)
def test_auroc_and_delong_variance_follow_their_definitions(table):
    score, _, case = table
    assume(2 <= case.sum() <= len(case) - 2)
    wins = (np.sign(score[case, None] - score[~case]) + 1) / 2
    variance = sum(wins.mean(axis).var(ddof=1) / wins.shape[1 - axis] for axis in (0, 1))
    placed = placements(score, case)
    assert placed.value == pytest.approx(roc_auc_score(case, score))
    assert placed.variance(None) == pytest.approx(variance)
    assert placed.variance(np.arange(len(case))) == pytest.approx(variance)


def test_auroc_does_not_overflow_past_two_to_the_31_pairs():
    random = np.random.default_rng(0)
    case = np.arange(1000) % 2 == 0
    score = random.normal(case)
    many = np.tile(score, 200), np.tile(case, 200)
    assert placements(*many).value == placements(score, case).value
    resampled = bootstrap.bootstrap_auroc(*many, None, 20, 0)
    assert resampled.ci_low < resampled.estimate < resampled.ci_high < resampled.ci_low + 0.01


def test_perfect_separation_is_exactly_one_and_a_reversed_score_is_not_flipped():
    score = np.random.default_rng(0).random(100_001)
    assert placements(score, score > 0.3).value == 1
    assert placements(score, score < 0.3).value == 0


def test_scores_that_differ_in_the_last_bit_are_not_tied():
    assert placements(np.array([0.5, np.nextafter(0.5, 1)]), np.array([False, True])).value == 1


def test_a_class_of_one_has_an_auroc_but_no_interval():
    score, case = np.arange(5.0), np.arange(5) == 3
    for result in (
        placements(score, case).auroc(None),
        bootstrap.bootstrap_auroc(score, case, None, 100, 0),
    ):
        assert (result.estimate, result.ci_low, result.note) == (
            0.75,
            None,
            "too few people for an interval",
        )


def test_tiny_p_values_do_not_round_to_zero():
    assert wald(14.2, 1).p_value == pytest.approx(2 * norm.sf(14.2), rel=1e-9, abs=0)


@pytest.mark.parametrize(("people", "resamples"), [(7, 3000), (70_000, 1), (70_000, 3)])
def test_each_resample_draws_as_many_people_as_there_are_all_alike(people, resamples):
    counts = bootstrap.times_drawn(np.random.default_rng(0), people, resamples)
    assert (counts.sum(axis=1) == people).all()
    assert counts[:, -4000:].mean() == pytest.approx(1, abs=0.05)
    assert counts.var() == pytest.approx(1 - 1 / people, abs=0.04)


def test_a_resample_is_the_auroc_of_the_people_drawn():
    rows = two_eyes(60)
    score, case, person = rows["a"].to_numpy(), rows["label"].to_numpy() == 1, np.arange(120) // 2
    drawn = bootstrap.times_drawn(np.random.default_rng(3), 60, 10)
    repeats = [np.repeat(np.arange(120), counts[person]) for counts in drawn]
    expected = [roc_auc_score(case[each], score[each]) for each in repeats]
    assert bootstrap.resampled_aurocs(score, case, person, 10, 3) == pytest.approx(expected)


@given(small_tables)
def test_deciles_are_exact_and_keep_ties_together(table):
    score = table[0].astype(float)
    edges = np.quantile(score, np.arange(1, 10) / 10).round(9)
    assert quantile_groups(score, DECILES).tolist() == [(edges < each).sum() for each in score]


def test_haldane_adds_a_half_to_all_four_cells_and_says_so():
    exposed = np.repeat([False, True, True], [10, 6, 4])
    case = np.repeat([False, False, True], [10, 6, 4])
    result = odds_ratio(case, exposed, None)
    assert result.estimate == pytest.approx(4.5 * 10.5 / (6.5 * 0.5))
    assert result.se == pytest.approx(math.sqrt(1 / 4.5 + 1 / 10.5 + 1 / 6.5 + 2))
    assert "Haldane" in result.note


@pytest.mark.parametrize("successes", [0, 7, 20])
def test_wilson_interval_and_a_repeated_row_adds_nothing_to_it(successes):
    correct = np.arange(20) < successes
    expected = binomtest(successes, 20).proportion_ci(method="wilson")
    for result in (proportion(correct, None), proportion(correct.repeat(2), np.arange(40) // 2)):
        assert (result.ci_low, result.ci_high) == pytest.approx(tuple(expected))


def test_logistic_regression_and_clustered_odds_ratios_equal_statsmodels():
    rows = two_eyes(300).assign(high=lambda rows: 1.0 * (rows["b"] > 0.5))
    case, person = rows["label"].to_numpy() == 1, np.arange(600) // 2
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": person, "use_correction": False}}
    fit = logistic.fit_logistic(case, terms_of(rows, "a"), terms_of(rows, "age"))
    for by, options in ((None, {}), (person, clustered)):
        theirs = sm.Logit(case, sm.add_constant(rows[["a", "age"]])).fit(disp=0, **options)
        for term in ("a", "age"):
            ours = fit.coefficient(term, by)
            assert (ours.estimate, ours.se) == pytest.approx(
                (theirs.params[term], theirs.bse[term])
            )
        theirs = sm.Logit(case, sm.add_constant(rows["high"])).fit(disp=0, **options)
        assert odds_ratio(case, rows["high"].to_numpy() == 1, by).se == pytest.approx(
            theirs.bse["high"]
        )


def test_cox_uses_efron_ties_like_lifelines(followed):
    theirs = CoxPHFitter().fit(
        followed[["time_years", "ended", "a", "age"]],
        "time_years",
        "ended",
        fit_options={"precision": 1e-12, "r_precision": 1e-16},
    )
    fit = fit_cox(timeline_of(followed), terms_of(followed, "a"), terms_of(followed, "age")).fit
    for term in ("a", "age"):
        ours = fit.coefficient(term, None)
        expected = (theirs.params_[term], theirs.standard_errors_[term])
        assert (ours.estimate, ours.se) == pytest.approx(expected, rel=1e-5)


def efron_gradient(time, event, x, beta, weight):
    """Of the weighted partial likelihood, as in R: one term for each event, in time order."""
    risk, terms = weight * np.exp(beta * x), []
    for moment in np.unique(time[event]):
        tied = event & (time == moment)
        for share in np.arange(tied.sum()) / tied.sum():
            in_set = risk * ((time >= moment) - share * tied)
            expected = weight[tied].sum() * (in_set @ x) / in_set.sum()
            terms.append((weight[tied] @ x[tied] - expected) / tied.sum())
    return np.array(terms)


def test_robust_errors_are_the_jackknife_of_the_efron_likelihood(followed):
    rows = followed[:80].assign(time_years=lambda rows: rows["time_years"].round())
    time, event, x, person = terms_of(rows, "time_years", "ended", "b", "person").values()
    fit = fit_cox(timeline_of(rows), {"b": x}, {}).fit
    plain = fit.coefficient("b", None)
    nudged = [1 + 1e-6 * (person == each) for each in np.unique(person)]
    at_fit = efron_gradient(time, event, x, plain.estimate, np.ones(80)).sum()
    pull = [
        (efron_gradient(time, event, x, plain.estimate, w).sum() - at_fit) / 1e-6 for w in nudged
    ]
    assert fit.coefficient("b", person).se == pytest.approx(
        plain.se**2 * np.linalg.norm(pull), rel=1e-5
    )


def test_proportional_hazards_is_the_score_test_of_a_trend(followed):
    time, event, x = terms_of(followed, "time_years", "ended", "b").values()
    cox = fit_cox(timeline_of(followed), {"b": x}, {})
    beta, ones = cox.fit.coefficient("b", None).estimate, np.ones(len(x))
    score = efron_gradient(time, event, x, beta, ones)
    information = (score - efron_gradient(time, event, x, beta + 1e-6, ones)) / 1e-6
    before = kaplan_meier(time, event, np.sort(time[event]) - 1e-9)
    g = 1 - np.array([each.estimate for each in before])
    variance = g**2 @ information - (g @ information) ** 2 / information.sum()
    each, overall = cox.proportional_hazards()
    assert each["b"].estimate == pytest.approx((g @ score) ** 2 / variance, rel=1e-4)
    assert overall.p_value == pytest.approx(each["b"].p_value)


def test_a_diverging_term_is_undefined_and_the_others_are_their_limit(followed):
    immune = ~followed["ended"] & (followed["person"] % 5 == 0)
    fit = fit_cox(timeline_of(followed), terms_of(followed, "a"), {"immune": immune.to_numpy()}).fit
    rest = followed[~immune]
    limit = fit_cox(timeline_of(rest), terms_of(rest, "a"), {}).fit.coefficient("a", None)
    ours = fit.coefficient("a", None)
    assert (ours.estimate, ours.se) == pytest.approx((limit.estimate, limit.se))
    with pytest.raises(UndefinedError, match="diverges"):
        fit.coefficient("immune", None)


def test_separation_and_collinearity_give_reasons_not_numbers():
    x = np.linspace(0, 1, 50)
    with pytest.raises(UndefinedError, match="diverges"):
        logistic.fit_logistic(x > 0.5, {"x": x}, {}).coefficient("x", None)
    with pytest.raises(UndefinedError, match="diverges"):
        fit_cox(Timeline.of(1 - x, x > 0.2), {"x": x}, {}).fit.coefficient("x", None)
    with pytest.raises(UndefinedError, match="determined by the other"):
        logistic.fit_logistic(np.arange(50) % 2 == 0, {"x": x}, {"twice": 2 * x}).coefficient(
            "x", None
        )


def test_logrank_equals_lifelines(followed):
    group = quantile_groups(followed["a"].to_numpy(), (2, 8))
    theirs = multivariate_logrank_test(followed["time_years"], group, followed["ended"])
    ours = logrank(timeline_of(followed), group)
    assert (ours.estimate, ours.p_value) == pytest.approx(
        (theirs.test_statistic, theirs.p_value), abs=0, rel=1e-9
    )


def weighted_incidence(time, outcome, weight, until):
    free, incidence = 1.0, 0.0
    for moment in np.unique(time[time <= until]):
        share = weight * (time == moment) / weight[time >= moment].sum()
        incidence += free * share[outcome == 1].sum()
        free *= 1 - share[outcome > 0].sum()
    return incidence


@given(small_tables)
def test_incidence_and_its_error_follow_their_definitions(table):
    time, outcome, ones = table[0], table[1] % 3, np.ones(len(table[0]))
    expected = weighted_incidence(time, outcome, ones, 4)
    (ours,) = aalen_johansen(time, outcome, 1, np.array([4]))
    assert ours.estimate == pytest.approx(expected)
    if ours.se is not None:
        nudged = [
            weighted_incidence(time, outcome, ones + 1e-6 * row, 4) for row in np.eye(len(ones))
        ]
        assert ours.se == pytest.approx(
            np.linalg.norm(np.subtract(nudged, expected)) / 1e-6, rel=1e-4
        )
    (survival,) = kaplan_meier(time, outcome == 1, np.array([4]))
    assert survival.estimate == pytest.approx(1 - weighted_incidence(time, outcome % 2, ones, 4))


@pytest.mark.parametrize("seed", range(5))
def test_the_error_of_incidence_by_person_is_its_derivative_by_each_persons_weight(seed):
    random = np.random.default_rng(seed)
    time, outcome = random.integers(1, 12, 60).astype(float), random.integers(0, 3, 60)
    person, at = random.integers(0, 25, 60), np.arange(2.0, 10)

    def incidence(weights):
        alive, steps = 1.0, {}
        for now in np.unique(time):
            shares = [weights @ ((time == now) & (outcome == cause)) for cause in (1, 2)]
            events, deaths = np.array(shares) / (weights @ (time >= now))
            steps[now], alive = alive * events, alive * (1 - events - deaths)
        return np.array([sum(step for now, step in steps.items() if now <= t) for t in at])

    # A complex step gives the derivative to rounding error.
    slopes = [incidence(1 + 1e-20j * (person == one)).imag * 1e20 for one in set(person)]
    found = [each.se or 0 for each in aalen_johansen(time, outcome, 1, at, person)]
    assert found == pytest.approx(np.sqrt(np.square(slopes).sum(axis=0)), abs=1e-12)


@given(small_tables)
def test_concordance_counts_each_pair_as_r_does(table):
    score, time, event = table
    pairs = [
        (i, j, np.sign(score[i] - score[j]))
        for i, j in permutations(range(len(score)), 2)
        if event[i] and (time[j] > time[i] or (time[j] == time[i] and not event[j]))
    ]
    assume(pairs)
    signs = [sign for _, _, sign in pairs]
    ours = concordance(score, Timeline.of(time, event))
    assert (ours.concordant, ours.discordant, ours.tied_score) == tuple(
        map(signs.count, (1, -1, 0))
    )
    influence = np.zeros(len(score))
    for i, j, sign in pairs:
        influence[[i, j]] += (sign - np.mean(signs)) / 2 / len(pairs)
    assert ours.influence == pytest.approx(influence)
