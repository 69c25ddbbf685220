"""Follow-up, q-values, agreement and prediction error, against hand work, R and other libraries."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import f, false_discovery_control
from sklearn.metrics import r2_score

from spark_etl.analysis.statistics.agreement import intraclass_correlation, limits_of_agreement
from spark_etl.analysis.statistics.false_discovery import q_values
from spark_etl.analysis.statistics.follow_up import event_rate, median_follow_up
from spark_etl.analysis.statistics.inference import UndefinedError, Z
from spark_etl.analysis.statistics.near_ties import merge_near_ties
from spark_etl.analysis.statistics.prediction_error import bias, mae, r_squared
from spark_etl.analysis.statistics.survival import Timeline, kaplan_meier, logrank


def test_times_that_differ_by_rounding_tie_as_in_r():
    time = np.array([65.1 - 60.1, 5, 5 + 1e-6, 0.1 + 0.2, 0.3, np.nan])
    assert time[0] < 5
    np.testing.assert_array_equal(
        merge_near_ties(time), [time[0], time[0], 5 + 1e-6, 0.3, 0.3, np.nan]
    )


def test_an_event_a_rounding_error_after_a_reporting_year_counts_in_it():
    time = np.array([64.4 - 59.4, 65.1 - 60.1, 0.3 - 0.1 - 0.2, 9])
    assert time[0] > 5 > time[1] > 0 > time[2]
    merged = merge_near_ties(time, [1, 5])
    assert merged.tolist() == [5, 5, 0, 9]
    (survival,) = kaplan_meier(merged, np.array([True, False, False, False]), np.array([5]))
    assert survival.estimate == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("outcome", "median"),
    [([1, 0, 2, 0], 4), ([1, 0, 0, 0], 3), ([0, 0, 0, 0], 2.5), ([0, 0, 1, 2], 3)],
)
def test_median_follow_up_by_reverse_kaplan_meier(outcome, median):
    assert median_follow_up(np.array([1.0, 2, 3, 4]), np.array(outcome)).estimate == median


def test_there_is_no_median_follow_up_where_nearly_all_end_in_an_event():
    with pytest.raises(UndefinedError, match="too many"):
        median_follow_up(np.array([1.0, 2, 3]), np.array([0, 1, 1]))


def test_the_event_rate_has_the_interval_of_rs_poisson_test():
    rate = event_rate(np.array([3.0, 8, 12]), np.array([True, True, False]), None)
    expected = (2000 / 23, 10.5308381976, 314.1168551184)
    assert (rate.estimate, rate.ci_low, rate.ci_high) == pytest.approx(expected)


def test_the_event_rate_by_person():
    # One person has all the events and half of the time: their influence on the log is 1 - 1/2.
    rate = event_rate(np.ones(4), np.array([True, True, False, False]), np.array([0, 0, 1, 1]))
    assert (rate.estimate, rate.se) == pytest.approx((500, 0.5**0.5))


def test_the_log_rank_test_by_person_is_rs_robust_score_test():
    time = np.array([1.0, 2, 2, 3, 3, 4, 5, 5, 6, 7, 8, 9])
    event = np.array([1, 1, 1, 0, 1, 1, 0, 1, 1, 0, 1, 0]) == 1
    group = np.array([2, 1, 2, 0, 1, 2, 1, 0, 1, 2, 0, 0])
    person = np.array([0, 0, 1, 1, 2, 3, 2, 3, 4, 4, 5, 5])
    assert logrank(Timeline.of(time, event), group, person).estimate == pytest.approx(
        2.192228854615
    )
    with pytest.raises(UndefinedError, match="too few people"):
        logrank(Timeline.of(time, event), group, person // 3)


def test_q_values_by_hand():
    found = q_values(np.array([0.04, np.nan, 0.01, 0.03]))
    assert found == pytest.approx([0.04, np.nan, 0.03, 0.04], nan_ok=True)


@given(st.lists(st.sampled_from([0.0, 0.01, 1.0]) | st.floats(0, 1), min_size=1))
def test_q_values_equal_scipys(p_values):
    assert q_values(np.array(p_values)) == pytest.approx(false_discovery_control(p_values))


def test_agreement_between_eyes():
    # The mean squares are 14 between people, on 2 degrees of freedom, and 4/3 within, on 3.
    left, right = np.array([1.0, 3, 8]), np.array([3.0, 3, 6])
    ratios = 10.5 / f.ppf([0.975, 0.025], 2, 3)
    found = intraclass_correlation(left, right)
    assert found.estimate == pytest.approx(9.5 / 11.5)
    assert [found.ci_low, found.ci_high] == pytest.approx((ratios - 1) / (ratios + 1))
    assert limits_of_agreement(left, right) == pytest.approx((-2 * Z, 2 * Z))


def test_the_errors_of_a_predicted_number():
    true, predicted = np.array([50.0, 60, 70]), np.array([53.0, 59, 74])
    found = bias(predicted, true, None)
    assert (found.estimate, found.se) == pytest.approx((2, (7 / 3) ** 0.5))
    assert mae(predicted, true, None).estimate == pytest.approx(8 / 3)
    assert r_squared(predicted, true, None).estimate == pytest.approx(1 - 26 / 200)


def test_the_standard_error_of_r_squared_is_its_spread_over_samples():
    true, error = np.random.default_rng(0).normal(size=(2, 500, 400))
    predicted = 0.6 * true + 0.5 * error + 0.2
    spread = np.std(r2_score(true.T, predicted.T, multioutput="raw_values"))
    errors = [r_squared(*pair, None).se for pair in zip(predicted, true, strict=True)]
    assert np.mean(errors) == pytest.approx(spread, rel=0.1)
