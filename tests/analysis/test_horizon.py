"""Absolute risk and added value, on cases small enough to work by hand."""

from dataclasses import astuple, replace
from math import log

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chi2

from benchmarks.horizon_coverage import YEARS, covered, false_gains, shares, simulate, true_values
from spark_etl.analysis.statistics.added_value import AddedValue
from spark_etl.analysis.statistics.brier import brier_at_horizon, ipa_at_horizon
from spark_etl.analysis.statistics.concordance import concordance
from spark_etl.analysis.statistics.cox import fit_cox
from spark_etl.analysis.statistics.horizon import Horizon
from spark_etl.analysis.statistics.inference import UndefinedError
from spark_etl.analysis.statistics.net_benefit import net_benefit, net_benefit_of_treating_all
from spark_etl.analysis.statistics.recalibration import cloglog, cross_fitted, fit_recalibration
from spark_etl.analysis.statistics.reclassification import net_reclassification, risk_categories
from spark_etl.analysis.statistics.risk_calibration import (
    calibration_slope_at_horizon,
    observed_over_expected_at_horizon,
)
from spark_etl.analysis.statistics.survival import Timeline
from spark_etl.analysis.statistics.time_dependent_auc import time_dependent_auc

# One of the five people at risk is censored at 2, so the four after them weigh 5/4 each.
# The first and fourth are the cases at 5 years: 2.25 of 6, a risk of 3/8.
TIME = np.array([1.0, 2, 3, 4, 6, 7])
OUTCOME = np.array([1, 0, 2, 1, 0, 1])
RISK = np.array([0.8, 0.5, 0.6, 0.4, 0.4, 0.1])
HORIZON = Horizon(TIME, OUTCOME, 5)
BRIER = (0.2**2 + 1.25 * (0.6**2 + 0.6**2 + 0.4**2 + 0.1**2)) / 6
# The observed risks are 1/2.25 among the first three, and 1/3 among the others.
TWO_RISKS = np.repeat([0.8, 0.2], 3)


def test_the_weights_and_the_observed_risk():
    assert HORIZON.weight == pytest.approx([1, 0, 1.25, 1.25, 1.25, 1.25])
    assert HORIZON.risk() == pytest.approx(3 / 8)


def test_the_observed_risk_of_a_group_without_censoring_is_binomial():
    observed = HORIZON.observed_risk(None, TIME > 2)
    assert (observed.estimate, observed.se) == pytest.approx((1 / 4, (1 / 4 * 3 / 4 / 4) ** 0.5))


def test_the_auc_and_its_difference():
    # The first case outranks all three controls. The second loses, ties and wins.
    auc = time_dependent_auc(RISK, HORIZON)
    assert auc.value == pytest.approx((1 + 1.25 / 2) / 2.25)
    # With two risks the first case ties and wins twice, and the second loses and ties twice.
    difference = auc.minus(time_dependent_auc(TWO_RISKS, HORIZON), None)
    assert difference.estimate == pytest.approx(auc.value - (5 / 6 + 1.25 / 3) / 2.25)


def test_the_brier_score_and_ipa():
    assert brier_at_horizon(RISK, HORIZON, None).estimate == pytest.approx(BRIER)
    assert ipa_at_horizon(RISK, HORIZON).estimate == pytest.approx(1 - BRIER / (3 / 8 * 5 / 8))


def test_observed_over_expected_and_the_slope():
    ratio = observed_over_expected_at_horizon(RISK, HORIZON, None)
    assert ratio.estimate == pytest.approx(2.25 / 2.8)
    # The observed odds rise from 1/2 to 4/5 as the predicted ones rise from 1/4 to 4.
    slope = calibration_slope_at_horizon(TWO_RISKS, HORIZON, None)
    assert slope.estimate == pytest.approx(log(0.8 / 0.5) / log(16))


def test_net_benefit_counts_a_risk_at_the_threshold_as_positive():
    # Among the five positives the risk is 1/5 + 4/5 x 1/3, and a false positive costs 2/3.
    assert net_benefit(RISK, HORIZON, 0.4).estimate == pytest.approx(5 / 6 * (7 - 8 * 2 / 3) / 15)
    assert net_benefit(RISK, HORIZON, 0.9).estimate == 0
    assert net_benefit_of_treating_all(HORIZON, 0.4).estimate == pytest.approx((3 - 5 * 2 / 3) / 8)


def test_net_reclassification():
    new = risk_categories(RISK, [0.6, 0.1])
    assert new.tolist() == [2, 1, 2, 1, 1, 1]
    # Up go a case and a control, and down one control: of 2.25 cases and 3.75 controls.
    found = net_reclassification(new, np.array([0, 1, 2, 1, 2, 0]), HORIZON, None, 0, 0)
    assert [each.estimate for each in found] == pytest.approx([1 / 2.25, 0, 1 / 2.25])
    found = net_reclassification(new, np.array([2, 1, 2, 1, 2, 2]), HORIZON, None, 0, 0)
    assert [each.estimate for each in found] == pytest.approx([0, 2 / 3.75, 2 / 3.75])


def test_recalibrating_two_risks_gives_their_observed_risks():
    recalibrated = fit_recalibration(TWO_RISKS, HORIZON).apply(np.array([0.8, 0.2, np.nan]))
    assert recalibrated == pytest.approx([1 / 2.25, 1 / 3, np.nan], nan_ok=True)


def test_added_c_and_the_likelihood_ratio():
    """One event, at (0, 0), is outlasted by rows at 1 and -1 on either axis.

    The hazard ratios are the square roots of 4 and 9, so the risk set weighs 1 + 4 + 10 on the
    baseline alone, and 1 + 4 + 6 on both. The event's predictor is above 4 rows and tied with 10
    at first, and then above 13 of the 15.
    """
    baseline = np.repeat([0.0, 1, -1, 0, 0], [1, 1, 4, 1, 9])
    score = np.repeat([0.0, 0, 0, 1, -1], [1, 1, 4, 1, 9])
    added = AddedValue(score, baseline, Timeline.of(np.arange(16.0), np.arange(16) == 0))
    assert added.harrell_c_added(None).estimate == pytest.approx((13 - 9) / 15)
    ratio = added.likelihood_ratio()
    assert ratio.estimate == pytest.approx(2 * log(15 / 11))
    assert ratio.p_value == pytest.approx(chi2.sf(ratio.estimate, 1))


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 2)), max_size=30), st.integers(0, 2))
def test_the_weights_restore_the_cohort_however_times_tie(rows, last):
    time, outcome = np.array([*rows, (4, last)]).T
    horizon = Horizon(time.astype(float), outcome, 4)
    assert horizon.weight.mean() == pytest.approx(1)
    assert (horizon.weight * horizon.case).mean() == pytest.approx(horizon.risk())


def estimates(study, rows, person):
    time, outcome, new, old = (
        each[rows] for each in (study.time, study.outcome, study.new, study.old)
    )
    horizon = Horizon(time, outcome, YEARS)
    found = [
        time_dependent_auc(new, horizon).estimate(person),
        time_dependent_auc(new, horizon).minus(time_dependent_auc(old, horizon), person),
        brier_at_horizon(new, horizon, person),
        observed_over_expected_at_horizon(new, horizon, person),
        calibration_slope_at_horizon(new, horizon, person),
        horizon.observed_risk(person, new > 0.15),
        *net_reclassification(
            *(risk_categories(r, [0.15]) for r in (new, old)), horizon, person, 50, 0
        ),
    ]
    return np.array([astuple(each)[:3] for each in found])


STUDY = simulate(np.random.default_rng(0), 400)
FIRST_EYES = np.arange(0, 800, 2)


def test_a_second_identical_eye_narrows_no_interval():
    twice = estimates(STUDY, FIRST_EYES.repeat(2), np.arange(800) // 2)
    assert twice == pytest.approx(estimates(STUDY, FIRST_EYES, None))


def test_follow_up_that_was_cut_at_the_horizon_gives_the_same_estimates():
    beyond = STUDY.time > YEARS
    cut = replace(STUDY, time=np.minimum(STUDY.time, YEARS), outcome=STUDY.outcome * ~beyond)
    assert estimates(cut, FIRST_EYES, None) == pytest.approx(estimates(STUDY, FIRST_EYES, None))


def test_the_nris_bootstrap_is_that_of_resampling_the_rows():
    new, old = (risk_categories(risk, [0.1, 0.2]) for risk in (STUDY.new, STUDY.old))

    def nri(rows, resamples):
        horizon = Horizon(STUDY.time[rows], STUDY.outcome[rows], YEARS)
        return net_reclassification(new[rows], old[rows], horizon, None, resamples, 0).nri

    drawn = np.random.default_rng(0).choice(FIRST_EYES, (400, 400))
    spread = np.std([nri(rows, 0).estimate for rows in drawn])
    assert nri(FIRST_EYES, 2000).se == pytest.approx(spread, rel=0.1)


def test_the_optimism_of_added_c_is_that_of_harrells_bootstrap():
    random = np.random.default_rng(3)
    baseline, score = random.normal(size=(2, 150))
    time, event = (
        random.exponential(np.exp(-0.7 * baseline - 0.2 * score)),
        random.random(150) < 0.5,
    )

    def gain(beta, rows):
        timeline = Timeline.of(time[rows], event[rows])
        predictors = (beta[0] * baseline + beta[1] * score, baseline)
        return np.subtract(*(concordance(each[rows], timeline).value for each in predictors))

    def fitted(rows):
        timeline = Timeline.of(time[rows], event[rows])
        fit = fit_cox(timeline, {"baseline": baseline[rows], "score": score[rows]}, {}).fit
        return fit.beta / fit.terms.ranges

    everyone = np.arange(150)
    apparent, optimisms = fitted(everyone), []
    for rows in random.integers(150, size=(400, 150)):
        beta = fitted(rows)
        # What the resample does to the first fit averages to nothing, and takes most noise with it.
        chance = gain(apparent, rows) - gain(apparent, everyone)
        optimisms.append(gain(beta, rows) - gain(beta, everyone) - chance)
    added = AddedValue(score, baseline, Timeline.of(time, event))
    optimism = added.harrell_c_added(None).estimate - added.harrell_c_added_corrected(None).estimate
    assert optimism > 0.002
    assert optimism == pytest.approx(np.mean(optimisms), rel=0.25)


def test_cross_fitting_calibrates_risks_that_were_too_high_and_keeps_a_person_in_one_fold():
    study, person = simulate(np.random.default_rng(0), 5000), np.arange(10_000) // 2
    horizon = Horizon(study.time, study.outcome, YEARS)
    too_high = 1 - (1 - study.new[::2].repeat(2)) ** 2
    risk = cross_fitted(too_high, horizon, person, 0)
    assert np.array_equal(risk[::2], risk[1::2])
    assert risk.mean() == pytest.approx(horizon.risk(), rel=0.03)
    assert calibration_slope_at_horizon(risk, horizon, person).estimate == pytest.approx(
        1, abs=0.05
    )


@pytest.mark.parametrize(
    ("compute", "reason"),
    [
        (lambda: Horizon(TIME, OUTCOME, 8), "nobody is followed up to the horizon"),
        (lambda: HORIZON.observed_risk(None, TIME < 5), "nobody is followed up to the horizon"),
        (lambda: time_dependent_auc(RISK, Horizon(TIME, OUTCOME, 0.5)), "no events by"),
        (lambda: ipa_at_horizon(RISK, Horizon(TIME, np.ones(6), 7)), "nobody is free"),
        (lambda: net_reclassification(1 * (TIME < 3), 0 * OUTCOME, HORIZON, None, 0, 0), "moves"),
        (lambda: fit_recalibration(1 - TWO_RISKS, HORIZON), "reverse"),
        (lambda: fit_recalibration(np.full(6, 0.1), HORIZON), "does not vary"),
        (lambda: cloglog(np.array([0.0, 0.5])), "exactly 0 or 1"),
        (lambda: AddedValue(TIME % 2, 1 - TIME % 2, HORIZON.timeline), "determined by"),
    ],
)
def test_what_the_data_do_not_determine_has_a_reason(compute, reason):
    with pytest.raises(UndefinedError, match=reason):
        compute()


def test_intervals_cover_the_truth_with_two_eyes_a_person():
    random, truth, person = np.random.default_rng(0), true_values(200_000), np.arange(1600) // 2
    found = shares([covered(simulate(random, 800), truth, person) for _ in range(600)])
    assert found == pytest.approx(dict.fromkeys(truth, 0.95), abs=0.027)


def test_noise_seldom_seems_to_add_to_a_baseline():
    random = np.random.default_rng(0)
    assert max(shares([false_gains(simulate(random, 500)) for _ in range(200)]).values()) < 0.09


def test_noise_is_seldom_said_to_harm_a_baseline():
    random, harmful = np.random.default_rng(0), 0
    for _ in range(40):
        baseline, noise = random.normal(size=(2, 150))
        timeline = Timeline.of(random.exponential(np.exp(-baseline)), random.random(150) < 0.5)
        harmful += AddedValue(noise, baseline, timeline).harrell_c_added_corrected(None).ci_high < 0
    assert harmful <= 3
