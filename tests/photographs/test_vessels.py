"""No score comes from a picture that shows no retina, and every picture that shows one passes."""

from pathlib import Path

import cv2
import numpy as np
import pytest

from cvd_ray.photographs.decoding import decode
from cvd_ray.photographs.preparation import inspect
from tests.photographs.pictures import fundus, saved, verdict

NO_DETAIL = "no retinal detail"
SIDE = 384
DISC = cv2.circle(np.zeros((SIDE, SIDE), np.uint8), (192, 192), 180, 1, -1)[..., None]


def degraded(pixels, *, blur=0.0, gain=1.0, noise=0.0, grain=0.0, haze=0.0):
    """The field blurred by a share of its height, veiled, darkened and given sensor noise."""
    field = (pixels.max(axis=2, keepdims=True) > 14).astype(np.float32)
    light = pixels * field
    if blur:
        light, spread = (cv2.GaussianBlur(x, (0, 0), blur * len(pixels)) for x in (light, field))
        light /= spread[..., None] + 1e-6
    speckle = np.random.default_rng(0).standard_normal(pixels.shape, np.float32)
    if grain:
        speckle = cv2.GaussianBlur(speckle, (0, 0), grain)
    light = gain * ((1 - haze) * light + haze * 180) + noise * speckle / speckle.std()
    return np.clip(np.rint(light * field), 0, 255).astype(np.uint8)


VISIBLE = {
    "dark": {"gain": 1 / 3, "noise": 1},
    "soft": {"blur": 0.004},
    "noisy": {"noise": 4},
    "hazy": {"haze": 0.3},
}
LOST = {
    "out of focus": {"blur": 0.04},
    "out of focus and noisy": {"blur": 0.04, "noise": 6},
    "out of focus and very noisy": {"blur": 0.04, "noise": 25},
    "out of focus and grainy": {"blur": 0.04, "noise": 3, "grain": 1.2},
    "nearly black": {"blur": 0.04, "gain": 0.15, "noise": 3},
    "nearly black and grainy": {"blur": 0.04, "gain": 0.15, "noise": 2, "grain": 2},
}


def visibility(pixels):
    return inspect(saved(pixels, "TIFF")).quality.vessel_visibility


@pytest.fixture(params=["drawn", "real"])
def photographs(request):
    if request.param == "drawn":
        return [fundus(seed) for seed in range(3)]
    folder = request.getfixturevalue("reference_data") / "fundus/rahim"
    return [decode(path.read_bytes()) for path in sorted(folder.glob("*.jpg"))[::60]]


@pytest.mark.parametrize("fault", VISIBLE)
def test_a_poor_photograph_with_visible_vessels_passes(photographs, fault):
    assert {verdict(degraded(pixels, **VISIBLE[fault])) for pixels in photographs} == {"ok"}


@pytest.mark.parametrize("fault", LOST)
def test_a_photograph_whose_vessels_are_lost_is_rejected(photographs, fault):
    assert "ok" not in {verdict(degraded(pixels, **LOST[fault])) for pixels in photographs}


def test_hiding_half_of_the_retina_about_halves_the_visibility(photographs):
    for pixels in photographs:
        lower = np.linspace(-8, 8, len(pixels)).clip(-0.5, 0.5)[:, None, None] + 0.5
        half = (lower * degraded(pixels, blur=0.04) + (1 - lower) * pixels).astype(np.uint8)
        assert 0.3 < visibility(half) / visibility(pixels) < 0.7


def test_a_lit_field_without_detail_is_not_called_blank():
    glow = 1 - 0.3 * np.hypot(*np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j])[..., None] ** 2
    assert verdict((glow * (200, 105, 45) * DISC).astype(np.uint8)) == NO_DETAIL
    assert verdict(0 * DISC.repeat(3, axis=2)) == "blank frame"


def test_an_eye_seen_from_outside_is_rejected_though_lashes_are_thin_and_dark():
    eye = np.full((SIDE, SIDE, 3), (205, 150, 120), np.uint8)
    cv2.ellipse(eye, (192, 200), (165, 85), 0, 0, 360, (225, 205, 195), -1)
    cv2.circle(eye, (192, 200), 80, (105, 65, 40), -1)
    cv2.circle(eye, (192, 200), 35, (170, 60, 25), -1)  # the red reflex
    for across in range(-140, 141, 14):
        root = (192 + across, round(200 - 85 * np.sqrt(1 - (across / 165) ** 2)))
        cv2.line(eye, root, (root[0] + across // 5, root[1] - 45), (70, 50, 40), 2)
    assert verdict(cv2.GaussianBlur(eye, (0, 0), 1.5) * DISC) == NO_DETAIL


def test_the_photographs_that_the_first_release_scored_still_pass():
    paths = list((Path(__file__).parents[1] / "stored/version-1").glob("*.png"))
    assert paths
    assert all(inspect(path.read_bytes()).quality.vessel_visibility > 0.5 for path in paths)
