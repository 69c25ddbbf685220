from itertools import permutations

import numpy as np
import pytest

from cvd_ray.explain.shapley import Inputs, attribute, summarise_background


def random_head(seed, width):
    """A small network with interactions, whose three passes differ."""
    rng = np.random.default_rng(seed)
    first, second = rng.normal(size=(width, 6)), rng.normal(size=(6, 3))

    def head(features, risk_factors):
        inputs = np.hstack([part for part in (features, risk_factors) if part is not None])
        return 1 / (1 + np.exp(-np.tanh(inputs @ first) @ second))

    return head


@pytest.mark.parametrize("seed", range(10))
def test_values_are_the_mean_gain_over_every_order_of_joining(seed):
    head = random_head(seed, 4 + 3)
    own, other = np.random.default_rng(seed).normal(size=(2, 7)).astype(np.float32)
    columns = [[0, 1, 2, 3], [4], [5], [6]]
    expected = np.zeros(4)
    for order in permutations(range(4)):
        row = other.copy()
        for player in order:
            before = head(row[None], None).mean()
            row[columns[player]] = own[columns[player]]
            expected[player] += (head(row[None], None).mean() - before) / 24

    found = attribute(head, Inputs(own[:4], own[4:]), [Inputs(other[:4], other[4:])])

    np.testing.assert_allclose(found.values, expected, atol=1e-9)
    assert found.base_value + found.values.sum() == pytest.approx(head(own[None], None).mean())


@pytest.mark.parametrize(
    ("people", "averages"), [(2, [0.5]), (9, [4]), (10, [2, 7]), (40, [4.5, 14.5, 24.5, 34.5])]
)
def test_the_background_averages_groups_of_people_with_like_scores(people, averages):
    ages = np.random.default_rng(0).permutation(people)[:, None]
    background = summarise_background(np.empty((people, 0)), ages, scores=ages[:, 0] / 100)
    assert [(row.features, row.risk_factors.item()) for row in background] == [
        (None, average) for average in averages
    ]


def test_a_photograph_alone_gets_the_whole_difference():
    found = attribute(
        lambda f, _: f, Inputs(np.array([0.75]), None), [Inputs(np.array([0.5]), None)]
    )
    assert (found.base_value, found.values.tolist()) == (0.5, [0.25])


def test_risk_factors_alone_get_their_own_terms_of_a_sum():
    person, *background = (Inputs(None, np.array(row)) for row in ([1, 5], [0, 0], [0, 2]))
    found = attribute(lambda _, factors: factors @ [[2], [3]], person, background)
    assert found.values.tolist() == [2, 12]
