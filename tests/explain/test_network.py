"""Both methods on a trained network that has been loaded from disk."""

import cv2
import numpy as np
import pytest

from cvd_app.synthetic.photographs import draw_fundus
from cvd_core.catalogue import RISK_FACTORS
from cvd_ray.explain.overlay import overlay
from cvd_ray.photographs.field import crop
from cvd_ray.photographs.preparation import inspect
from tests.explain.conftest import AVERAGE, IGNORED, SIZE, SPREAD, new_network

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def diseased():
    """Crops that the network has not seen, each with its planted region and its field of view."""
    result = []
    for seed in range(1000, 1016):
        eye = draw_fundus(1, seed=seed, size=SIZE, eye=("left", "right")[seed % 2])
        photograph = inspect(eye.encode())
        mask = np.repeat(eye.signal_mask[..., None], 3, axis=2).astype(np.uint8) * 255
        pixels = photograph.crop(SIZE)
        result.append(
            (pixels, crop(mask, photograph.field, SIZE)[..., 0] > 127, pixels[..., 0] > 10)
        )
    return result


def test_shapley_values_are_those_of_shap_on_the_whole_keras_network(trained_model, diseased):
    from benchmarks.shapley import ours, with_shap

    crops = np.stack([diseased[0][0], inspect(draw_fundus(0.3, seed=1).encode()).crop(SIZE)])
    factors = np.stack([AVERAGE + SPREAD * [1, 1.5, -1, 2, 2, 2, -0.8], AVERAGE])

    base_value, values = with_shap(trained_model, crops, factors)()
    found = ours(trained_model, crops, factors)()

    np.testing.assert_allclose(found.values, values, atol=1e-5)
    assert found.base_value == pytest.approx(base_value, abs=1e-5)
    assert np.flatnonzero(found.values == 0).tolist() == [1 + RISK_FACTORS.index(IGNORED)]


def heat_maps(folder, diseased, positive=True):
    from cvd_ray.explain.grad_cam import GradCam

    cam = GradCam(folder, 100)
    return [cv2.resize(cam.heat(each[0], AVERAGE, positive), (SIZE, SIZE)) for each in diseased]


def contrasts(maps, diseased):
    pairs = zip(maps, diseased, strict=True)
    return np.array(
        [h[planted].mean() - h[field & ~planted].mean() for h, (_, planted, field) in pairs]
    )


def test_grad_cam_finds_the_planted_signal_only_with_trained_weights(
    trained_model, diseased, tmp_path
):
    from cvd_ray.networks.saving import save_network

    save_network(new_network("multimodal", seed=1), str(tmp_path), "multimodal")
    trained = heat_maps(trained_model, diseased)
    # Random weights may speak for one class only, and a blank map would prove nothing.
    untrained = max(
        (heat_maps(str(tmp_path), diseased, each) for each in (True, False)), key=np.sum
    )

    assert (contrasts(trained, diseased) > 0.1).all()
    assert np.sum(untrained) > 0
    assert contrasts(untrained, diseased).mean() < contrasts(trained, diseased).mean() / 2
    assert np.abs(np.subtract(trained, untrained)).mean() > 0.1


@pytest.mark.parametrize("positive", [True, False])
def test_grad_cam_is_the_textbook_gradient_through_the_feature_map(
    trained_model, diseased, positive
):
    import keras
    import tensorflow as tf

    from cvd_core.outputs.model_folder import read_index, read_masks
    from cvd_ray.explain.grad_cam import GradCam
    from cvd_ray.networks.saving import load_network

    network, pixels = load_network(trained_model), diseased[0][0]
    to_map = keras.Model(network.backbone.input, network.backbone.layers[-2].output)
    feature_map = to_map(pixels[None].astype(np.float32))
    masks = read_masks(trained_model, read_index(trained_model), 100)[None]
    with tf.GradientTape() as tape:
        tape.watch(feature_map)
        features = network.backbone.layers[-1](feature_map)
        logits = network.head({"features": features, "risk_factors": AVERAGE[None], "masks": masks})
        target = tf.reduce_mean(logits) * (1 if positive else -1)
    weights = tape.gradient(target, feature_map).numpy().mean(axis=(1, 2))
    expected = np.maximum((feature_map.numpy() * weights).sum(axis=-1)[0], 0)

    found = GradCam(trained_model, 100).heat(pixels, AVERAGE, positive)
    np.testing.assert_allclose(found, expected / (expected.max() or 1), atol=1e-4)


def test_heat_is_drawn_yellow_where_it_lies(diseased):
    heat = np.zeros((4, 4))
    heat[0, 3] = 1
    pixels = overlay(diseased[0][0], heat).astype(int)
    yellowness = pixels[..., 1] - pixels[..., 2]
    assert yellowness[5, -5] > 80
    assert max(yellowness[5, 5], yellowness[-5, 5], yellowness[-5, -5]) < 0
