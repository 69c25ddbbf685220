"""The field of view and the quality gate."""

import cv2
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_sample_images

from cvd_ray.photographs.decoding import decode
from cvd_ray.photographs.field import find_field
from cvd_ray.photographs.preparation import inspect, prepare
from tests.photographs.pictures import difference, fundus, saved, verdict

RETINA = fundus(size=640)[110:530, 110:530]  # wholly inside the drawn field
NOISE = np.random.default_rng(0)


def framed(x=400, y=300, radius=280, surround=0, shape=(600, 800)):
    """A frame whose field is known exactly."""
    pad = 2 * radius
    frame = np.full((shape[0] + 2 * pad, shape[1] + 2 * pad, 3), surround, np.uint8)
    retina = cv2.resize(RETINA, (2 * radius, 2 * radius), interpolation=cv2.INTER_AREA)
    offset = np.arange(2 * radius) + 0.5 - radius
    inside = np.hypot(offset[:, None], offset) <= radius
    frame[y + radius : y + 3 * radius, x + radius : x + 3 * radius][inside] = retina[inside]
    return frame[pad:-pad, pad:-pad].copy()


def padded(pixels, level, width=90):
    return np.pad(pixels, ((width, 2 * width), (3 * width, width), (0, 0)), constant_values=level)


def lettered(pixels):
    return cv2.putText(pixels, "ID 0042", (5, 40), 0, 1.2, (255, 255, 255), 3)


def barred(pixels):
    return cv2.rectangle(pixels, (670, 0), (720, 600), (255, 255, 255), -1)


FRAMES = {
    "white surround": framed(surround=255),
    "grey surround": framed(surround=128),
    "nearly black surround": framed(surround=14),
    "small and off centre": framed(x=130, y=450, radius=90),
    "small, on white": framed(x=600, y=150, radius=90, surround=255),
    "burnt-in text": lettered(framed()),
    "a bright bar that touches the field": barred(framed()),
    "black borders": padded(framed(), 0),
    "white borders round a black surround": padded(framed(), 255),
}


@pytest.mark.parametrize("case", FRAMES)
def test_the_crop_does_not_depend_on_what_surrounds_the_field(case):
    assert difference(prepare(saved(FRAMES[case], "TIFF"), 64), prepare(saved(framed()), 64)) < 2


@given(
    x=st.integers(340, 460),
    y=st.integers(270, 330),
    radius=st.integers(60, 390),
    surround=st.sampled_from([0, 10, 128, 255]),
)
def test_the_circle_is_found_even_where_the_frame_cuts_it(x, y, radius, surround):
    field = find_field(framed(x, y, radius, surround))
    assert field.is_round
    assert field.aspect == 1
    assert (field.x, field.y, field.radius) == pytest.approx((x, y, radius), abs=0.02 * radius)


@pytest.mark.parametrize("surround", [0, 255])
def test_a_cut_circle_is_padded_with_black_and_not_stretched(surround):
    cut = framed(radius=380, surround=surround)
    crop, whole = (
        prepare(saved(pixels, "TIFF"), 100)
        for pixels in (padded(cut, surround), framed(400, 400, 380, shape=(800, 800)))
    )
    assert not crop[:9].any()
    assert not crop[-9:].any()
    assert difference(crop[12:-12], whole[12:-12]) < 2


@given(
    aspect=st.floats(0.55, 1.8), radius=st.integers(120, 370), surround=st.sampled_from([0, 255])
)
def test_a_field_that_resizing_made_elliptical_is_made_round_again(aspect, radius, surround):
    whole = framed(radius=radius, surround=surround)
    resized = cv2.resize(whole, None, fx=1, fy=aspect)
    assert find_field(resized).aspect == pytest.approx(aspect, rel=0.03)
    assert difference(*(prepare(saved(pixels, "TIFF"), 64) for pixels in (resized, whole))) < 3


def trimmed_to_a_square(pixels):
    rows, columns = np.nonzero(pixels.max(axis=2) > 30)
    trimmed = pixels[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
    return cv2.resize(trimmed, (512, 512), interpolation=cv2.INTER_AREA)


def test_a_cut_field_that_was_trimmed_and_made_square_keeps_its_crop():
    cut = framed(radius=360)
    assert difference(prepare(saved(trimmed_to_a_square(cut)), 64), prepare(saved(cut), 64)) < 2


def test_a_real_field_that_was_trimmed_and_made_square_keeps_its_crop(reference_data):
    data = (reference_data / "fundus/cameras/idrid_10005.jpg").read_bytes()
    square = saved(trimmed_to_a_square(decode(data)))
    assert difference(prepare(square, 112), prepare(data, 112)) < 2


def test_a_dark_exposure_keeps_its_field_and_is_scored():
    photograph = inspect(saved(framed() // 7, "JPEG", quality=90))
    assert photograph.field.radius == pytest.approx(280, rel=0.02)
    assert photograph.quality.brightness < 0.12


def test_a_red_free_picture_and_one_without_a_surround_are_scored():
    assert verdict(framed()[..., 1]) == "ok"
    assert verdict(RETINA) == "ok"


def test_blur_is_measured_and_not_rejected():
    sharp, soft = (inspect(saved(p)).quality for p in (framed(), cv2.blur(framed(), (15, 15))))
    assert soft.sharpness < 0.6 * sharp.sharpness


def page():
    sheet = np.full((600, 800, 3), 255, np.uint8)
    for line in range(40, 580, 30):
        cv2.putText(sheet, "Referral letter, continued overleaf. " * 2, (20, line), 0, 0.7, 0, 2)
    return sheet


def in_a_circle(pixels):
    return cv2.resize(pixels, (800, 600)) * framed().any(axis=2, keepdims=True)


ORANGE = np.full((600, 800, 3), (190, 90, 40), np.uint8)
RAMP = (np.linspace(0.3, 1, 800)[:, None] * ORANGE).astype(np.uint8)
PAGODA, FLOWER = load_sample_images().images
HOPELESS = {
    "black": np.zeros_like(ORANGE),
    "white": np.full_like(ORANGE, 255),
    "one colour": ORANGE,
    "a gradient": RAMP,
    "an empty disc": in_a_circle(ORANGE),
    "sensor noise": NOISE.integers(0, 6, ORANGE.shape, np.uint8),
    "noise": NOISE.integers(0, 256, ORANGE.shape, np.uint8),
    "nearly black": framed() // 24,
    "burnt out": cv2.add(framed(), in_a_circle(np.full_like(ORANGE, 235))),
    "text on black": lettered(np.zeros_like(ORANGE)),
    "a letter": page(),
    "a building": PAGODA,
    "a building through a round hole": in_a_circle(PAGODA),
    "an orange flower": FLOWER,
    "one pixel": ORANGE[:1, :1],
    "a strip": RETINA[:3],
}


@pytest.mark.parametrize("case", HOPELESS)
def test_blank_frames_other_pictures_and_hopeless_exposures_are_ungradable(case):
    for pixels in (HOPELESS[case], padded(HOPELESS[case], 0)):
        assert verdict(pixels) != "ok"


@pytest.mark.parametrize("size", [96, 224, 448, 2000])
def test_the_verdict_does_not_depend_on_resolution(size):
    def resized(pixels):
        return cv2.resize(pixels, (size * 4 // 3, size), interpolation=cv2.INTER_AREA)

    assert verdict(resized(framed())) == "ok"
    for case in ("nearly black", "noise", "a building", "a letter"):
        assert verdict(resized(HOPELESS[case])) != "ok"


@given(st.integers(0, 10_000), st.sampled_from([64, 128]))
def test_synthetic_photographs_pass_the_gate(seed, size):
    assert verdict(fundus(seed, size)) == "ok"


def test_real_photographs_of_usable_quality_are_not_rejected(reference_data):
    folder = reference_data / "fundus"
    grades = pd.read_csv(folder / "quality/labels.csv")
    for name in grades.file[grades.grade != "bad"]:
        pixels = decode((folder / "quality" / name).read_bytes())
        small = cv2.resize(pixels, (224, 224), interpolation=cv2.INTER_AREA)
        variants = (pixels, small, padded(pixels, 0), padded(pixels, 255), pixels // 3)
        assert [verdict(variant) for variant in variants] == ["ok"] * len(variants)
    verdicts = [verdict(decode(path.read_bytes())) for path in folder.glob("rahim/*.jpg")]
    assert verdicts == ["ok"] * 600


def test_real_cameras_fields_are_round_and_fill_the_crop(reference_data):
    folder = reference_data / "fundus/cameras"
    for name in pd.read_csv(folder / "index.csv").file:
        photograph = inspect((folder / name).read_bytes())
        assert photograph.field.is_round
        assert photograph.field.aspect == 1
        assert photograph.crop(100)[50].max(axis=1).min() > 10
