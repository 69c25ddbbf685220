from itertools import permutations

import numpy as np
import pytest

from cvd_ray.explain import shapley
from cvd_ray.explain.shapley import Game, summarise_background


def random_head(seed, width):
    """A small network with interactions, whose three passes differ."""
    rng = np.random.default_rng(seed)
    first, second = rng.normal(size=(width, 6)) / width**0.5, rng.normal(size=(6, 3))
    return lambda rows: 1 / (1 + np.exp(-np.tanh(rows @ first) @ second))


@pytest.mark.parametrize("seed", range(10))
def test_values_are_the_mean_gain_over_every_order_of_joining(seed):
    head = random_head(seed, 8)
    own, other = np.random.default_rng(seed).normal(size=(2, 8))
    columns = [[0, 1, 2, 3], [4], [5, 6], [7]]
    expected = np.zeros(4)
    for order in permutations(range(4)):
        row = other.copy()
        for player in order:
            before = head(row[None]).mean()
            row[columns[player]] = own[columns[player]]
            expected[player] += (head(row[None]).mean() - before) / 24

    found = Game([4, 1, 2, 1]).attribute(head, own, other[None])

    np.testing.assert_allclose(found.values, expected, atol=1e-9)
    assert found.base_value + found.values.sum() == pytest.approx(head(own[None]).mean())


@pytest.mark.parametrize("seed", range(5))
def test_sampled_values_add_up_and_lie_near_the_exact_ones(seed, monkeypatch):
    head = random_head(seed, 14)
    own, *others = np.random.default_rng(seed).normal(size=(3, 14))
    game = Game([1] * 14, seed)
    sampled = game.attribute(head, own, others)
    monkeypatch.setattr(shapley, "MOST_EXACT_PLAYERS", 14)
    exact = Game([1] * 14).attribute(head, own, others)

    assert len(game) < 2**12
    assert sampled.base_value == pytest.approx(exact.base_value)
    assert sampled.values.sum() == pytest.approx(exact.values.sum())
    np.testing.assert_allclose(sampled.passes, exact.passes)
    np.testing.assert_allclose(sampled.values, exact.values, atol=0.1 * np.abs(exact.values).max())


def test_sampling_is_exact_where_inputs_interact_only_in_pairs():
    def head(rows):
        return (rows @ np.arange(40) + 6 * rows[:, 0] * rows[:, 1])[:, None]

    found = Game([1] * 40).attribute(head, np.ones(40), np.zeros((1, 40)))
    np.testing.assert_allclose(found.values, [3, 4, *range(2, 40)])


@pytest.mark.parametrize(
    ("people", "averages"), [(2, [0.5]), (9, [4]), (10, [2, 7]), (40, [4.5, 14.5, 24.5, 34.5])]
)
def test_the_background_averages_groups_of_people_with_like_scores(people, averages):
    ages = np.random.default_rng(0).permutation(people)[:, None]
    assert summarise_background(ages, scores=ages[:, 0] / 100)[:, 0].tolist() == averages


def test_one_input_gets_the_whole_difference():
    found = Game([1]).attribute(lambda rows: rows, np.array([0.75]), np.array([[0.5]]))
    assert (found.base_value, found.values.tolist()) == (0.5, [0.25])
