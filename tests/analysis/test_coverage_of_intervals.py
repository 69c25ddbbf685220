"""On people with two correlated eyes, 95% intervals must hold the truth about 95% of the time."""

from collections import defaultdict

import numpy as np
import pytest
from scipy.interpolate import CubicSpline
from scipy.special import expit
from scipy.stats import norm

from spark_etl.analysis.statistics import logistic
from spark_etl.analysis.statistics.added_value import AddedValue
from spark_etl.analysis.statistics.bootstrap import bootstrap_auroc
from spark_etl.analysis.statistics.concordance import concordance
from spark_etl.analysis.statistics.cox import fit_cox
from spark_etl.analysis.statistics.discrimination import placements
from spark_etl.analysis.statistics.inference import proportion
from spark_etl.analysis.statistics.quantiles import odds_ratio
from spark_etl.analysis.statistics.survival import Timeline, kaplan_meier, logrank

PEOPLE, STUDIES, LOG_HAZARD_RATIO = 400, 600, 0.5


def eyes(random, people):
    """Standard normal, with a correlation of 0.8 between a person's two."""
    return 0.8**0.5 * random.normal(size=people).repeat(2) + 0.2**0.5 * random.normal(
        size=2 * people
    )


def follow_up(random, people):
    """Each eye's hazard follows its own score, and both share the draw that times the event."""
    score = eyes(random, people)
    event_time = random.exponential(size=people).repeat(2) / np.exp(LOG_HAZARD_RATIO * score)
    end = random.uniform(0, 2, people).repeat(2)
    return score, Timeline.of(np.minimum(event_time, end), event_time <= end)


def one_study(random, true_c):
    person = np.arange(2 * PEOPLE) // 2
    case = (random.random(PEOPLE) < 0.5).repeat(2)
    strong, weak = case + eyes(random, PEOPLE), 0.5 * case + eyes(random, PEOPLE)
    placed, auroc = placements(strong, case), norm.cdf(1 / 2**0.5)
    gap, caught = placed - placements(weak, case), norm.cdf(0.5)
    line = logistic.calibration_line(expit(strong - 0.5), case)
    score, timeline = follow_up(random, PEOPLE)
    cox, pairs = fit_cox(timeline, {"x": score}, {}).fit, concordance(score, timeline)
    for by in (person, None):
        yield {
            "bootstrap": (bootstrap_auroc(strong, case, by, 400, 0), auroc),
            "delong": (placed.auroc(by), auroc),
            "difference": (gap.difference(by), auroc - norm.cdf(0.5 / 2**0.5)),
            "sensitivity": (
                proportion(strong[case] > 0.5, None if by is None else by[case]),
                caught,
            ),
            "odds ratio": (odds_ratio(case, strong > 0.5, by), (caught / (1 - caught)) ** 2),
            "calibration slope": (line.coefficient(logistic.SLOPE, by), 1),
            "hazard ratio": (cox.coefficient("x", by), LOG_HAZARD_RATIO),
            "harrell_c": (pairs.estimate(by), true_c),
        }


def coverage():
    """For each estimate, how often its clustered, and naive, interval held the truth."""
    random = np.random.default_rng(0)
    true_c = concordance(*follow_up(random, 200_000)).value
    held = defaultdict(list)
    for _ in range(STUDIES):
        for estimates in one_study(random, true_c):
            for name, (result, truth) in estimates.items():
                held[name].append(result.ci_low <= truth <= result.ci_high)
    return {name: np.reshape(each, (-1, 2)).mean(axis=0) for name, each in held.items()}


def test_clustered_intervals_cover_the_truth_and_naive_ones_do_not():
    for name, (clustered, naive) in coverage().items():
        assert clustered == pytest.approx(0.95, abs=0.027), name
        assert naive < 0.91, name


def test_clustered_curves_and_tests_hold_their_level_and_naive_ones_do_not():
    random, person = np.random.default_rng(0), np.arange(2 * PEOPLE) // 2
    right = []
    for _ in range(STUDIES):
        time, end = random.exponential(size=PEOPLE), random.uniform(0, 2, PEOPLE)
        time, event = np.minimum(time, end).repeat(2), (time <= end).repeat(2)
        noise, timeline = eyes(random, PEOPLE), Timeline.of(time, event)
        cox = fit_cox(timeline, {"x": noise}, {})
        for by in (person, None):
            (survival,) = kaplan_meier(time, event, np.array([1.0]), by)
            tests = (
                logrank(timeline, np.digitize(noise, [-1, 1]), by),
                cox.proportional_hazards(by)[1],
            )
            covered = survival.ci_low <= np.exp(-1) <= survival.ci_high
            right.append([covered, *(test.p_value > 0.05 for test in tests)])
    clustered, naive = np.reshape(right, (-1, 2, 3)).mean(axis=0)
    assert clustered == pytest.approx([0.95] * 3, abs=0.027)
    assert (naive < 0.91).all()


@pytest.mark.parametrize("log_hazard_ratio", [0, 0.5], ids=["useless", "useful"])
def test_the_corrected_gain_in_c_covers_the_fitted_models_gain_in_new_people(log_hazard_ratio):
    random = np.random.default_rng(0)

    def people(count):
        score, baseline = random.normal(size=(2, count))
        time = random.exponential(4, count) / np.exp(0.7 * baseline + log_hazard_ratio * score)
        end = random.uniform(0.5, 1.5, count)
        return score, baseline, Timeline.of(np.minimum(time, end), time <= end)

    # The gain depends only on the ratio of the two coefficients.
    score, baseline, timeline = people(50_000)
    ratios = np.linspace(-1, 2, 25)
    c = np.array([concordance(baseline + ratio * score, timeline).value for ratio in ratios])
    true_gain = CubicSpline(ratios, c - concordance(baseline, timeline).value)
    covered = []
    for _ in range(200):
        score, baseline, timeline = people(PEOPLE)
        fit = fit_cox(timeline, {"score": score}, {"baseline": baseline}).fit
        ours, theirs = (fit.coefficient(term, None).estimate for term in ("score", "baseline"))
        gain = AddedValue(score, baseline, timeline).harrell_c_added_corrected(None)
        covered.append(gain.ci_low <= true_gain(ours / theirs) <= gain.ci_high)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.04)
