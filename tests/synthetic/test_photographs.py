import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvd_app.synthetic.photographs import draw_fundus
from cvd_ray.photographs.preparation import prepare

SEEDS = st.integers(0, 2**60)
AGES = st.none() | st.floats(0, 120)
EYES = st.sampled_from(["left", "right"])


@given(SEEDS, EYES, st.integers(64, 200))
def test_severity_darkens_only_the_masked_region(seed, eye, size):
    healthy, ill = (draw_fundus(severity, seed=seed, size=size, eye=eye) for severity in (0, 1))
    change = ill.pixels.astype(int) - healthy.pixels
    assert np.array_equal(healthy.signal_mask, ill.signal_mask)
    assert not change[~ill.signal_mask].any()
    assert change[ill.signal_mask].mean() < -5
    assert 0.1 < ill.signal_mask.mean() < 0.2


@given(
    SEEDS, st.floats(0, 1), st.sampled_from([".png", ".jpg"]), st.sampled_from([64, 128, 300]), AGES
)
def test_every_photograph_is_gradable(seed, severity, suffix, size, age):
    data = draw_fundus(severity, seed=seed, size=size, width=size * 4 // 3, age=age).encode(suffix)
    red, green, blue = prepare(data, 64).mean(axis=(0, 1))
    assert red > green > blue


def test_the_disc_is_on_the_nasal_side():
    for eye, side in (("left", -1), ("right", 1)):
        fundus = draw_fundus(0, seed=1, size=96, width=128, eye=eye)
        assert fundus.pixels.shape == (96, 128, 3)
        row, column = np.unravel_index(fundus.pixels[..., 1].argmax(), (96, 128))
        assert np.sign(column - 64) == side
        assert fundus.signal_mask[row, column]


def test_the_seed_fixes_the_eye():
    first, again, other = (draw_fundus(0.5, seed=seed).encode() for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("wrong", [{"severity": 1.1}, {"severity": 0.5, "eye": "L"}])
def test_impossible_arguments_are_refused(wrong):
    with pytest.raises(ValueError, match="must be"):
        draw_fundus(seed=0, **wrong)
