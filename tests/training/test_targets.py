"""Each target's arithmetic, and the encoding of covariates."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import expm
from scipy.stats import bernoulli

from cvd_core.covariates import encode, learn_covariate
from cvd_core.targets import Incident, Numeric, Prevalent
from cvd_core.targets.target import NUMPY_OPS
from cvd_ray.networks.predictor import Predictor
from tests.training.hazards import followed
from tests.training.made_up import made_up_index, made_up_model
from tests.training.studies import people


def test_the_loss_of_prevalent_disease_is_cross_entropy():
    logits, labels = np.array([[-2.0], [0.3], [5]]), np.array([[0], [1], [0]])
    expected = -bernoulli.logpmf(labels, 1 / (1 + np.exp(-logits)))[:, 0]
    np.testing.assert_allclose(Prevalent().loss(NUMPY_OPS, logits, labels), expected)


@given(st.lists(st.floats(-8, 2), min_size=8, max_size=8))
def test_a_risk_is_the_chance_of_reaching_the_event_in_a_markov_chain(outputs):
    target = Incident(horizon_years=9, intervals=3, learns_past_horizon=True)
    state = np.array([1.0, 0, 0])
    for event, death in np.exp(outputs).reshape(2, 4).T[:3]:
        state = state @ expm(np.array([[-event - death, event, death], [0, 0, 0], [0, 0, 0]]))
    assert target.score(NUMPY_OPS, np.array(outputs)) == pytest.approx(state[1])


def test_the_loss_of_incident_disease_counts_the_time_at_risk_exactly():
    target = Incident(horizon_years=10, intervals=2)
    rows = pd.DataFrame({"time_years": [2.5, 7.5, 10, 12], "event": [0, 2, 1, 1]})
    outputs = np.tile(np.log([0.1, 0.2, 0.03, 0.04]), (4, 1))
    expected = [0.13 / 2, 0.13 + 0.24 / 2 - np.log(0.04), 0.37 - np.log(0.2), 0.37]
    np.testing.assert_allclose(target.loss(NUMPY_OPS, outputs, target.labels(rows)), expected)


@pytest.mark.parametrize("count", [80, 300, 3000])
def test_no_interval_describes_fewer_than_five_people(count):
    rows = followed(count)
    target = Incident(horizon_years=10).fitted_to(rows, is_network=False)
    for cause in range(1, target.causes + 1):
        assert np.histogram(rows["time_years"][rows["event"] == cause], target.edges)[0].min() >= 5


def test_the_gap_is_free_of_regression_to_the_mean():
    random = np.random.default_rng(0)
    age, own = random.normal(55, 8, 4000), random.normal(0, 2, 4000)
    predicted = 22 + 0.6 * age + own
    target = Numeric(name="age").after_training(pd.DataFrame({"age": age}), predicted)
    gap = target.derived(predicted, predicted, predicted, {"age": age})["gap"]
    np.testing.assert_allclose(gap, own, atol=0.3)


TRAINING = pd.DataFrame(
    {
        "person_id": range(22),
        "centre": ["a"] * 6 + ["b"] * 9 + ["rare"] * 2 + [None] * 5,
        "bmi": [20.0, 30.0] * 10 + [None] * 2,
    }
)
NEW = pd.DataFrame({"centre": ["a", "b", "rare", None, "a"], "bmi": [22, np.nan, 23, 24, np.inf]})
UNSEEN = "a value not seen in training for"


@pytest.mark.parametrize("form", [pd.DataFrame, pa.Table.from_pandas])
def test_a_missing_input_or_an_unseen_category_is_a_reason(form):
    encoded = encode([learn_covariate(name, TRAINING, impute=False) for name in NEW], form(NEW))
    reasons = [None, "missing bmi", f"{UNSEEN} centre", "missing centre", f"{UNSEEN} bmi"]
    assert encoded.reasons().to_pylist() == reasons
    assert encoded.matrix[0].tolist() == [0, 22]
    assert np.isnan(encoded.matrix[1:]).all()


def test_imputation_fills_from_the_training_rows_and_says_so():
    covariates = [learn_covariate(name, TRAINING, impute=True) for name in NEW]
    encoded = encode(covariates, NEW)
    assert encoded.matrix[encoded.complete].tolist() == [[0, 0, 22], [1, 0, 25], [1, 1, 24]]
    assert {name: rows.sum() for name, rows in encoded.imputed.items()} == {"centre": 1, "bmi": 1}
    assert set(encode(covariates, NEW[["centre"]][:2]).reasons().to_pylist()) == {"missing bmi"}


def test_a_category_is_known_whether_a_cohort_holds_it_as_text_or_as_a_number():
    training = pd.DataFrame({"person_id": range(15), "site": ["1", "2", "x"] * 5})
    encoded = encode(
        [learn_covariate("site", training, impute=False)], pd.DataFrame({"site": [2.0]})
    )
    assert encoded.matrix.tolist() == [[1, 0]]


@pytest.mark.parametrize("target", ["prevalent", "incident", "severity"])
def test_a_score_does_not_depend_on_its_neighbours_and_summarises_the_passes(tmp_path, target):
    made_up_model(tmp_path, made_up_index("model", target=target))
    predictor, rows = Predictor(str(tmp_path)), people(37)
    matrix = predictor.encode(rows).matrix
    passes = predictor.passes(None, matrix)
    np.testing.assert_array_equal(predictor.passes(None, matrix[:4:-1]), passes[:4:-1])
    summary, ordered = predictor.summarise(passes, rows), np.sort(passes)
    np.testing.assert_allclose(summary.score, passes.mean(axis=1), rtol=1e-5)
    np.testing.assert_allclose([summary.low, summary.high], ordered[:, [2, 97]].T, rtol=1e-5)
    assert np.isnan(summary.confident).all() == (target != "prevalent")
    assert np.isnan(summary.gap).all() == (target != "severity")
