"""Both methods on a trained network that has been loaded from disk."""

import cv2
import numpy as np
import pytest

from cvd_app.synthetic.photographs import draw_fundus
from cvd_core.models import RISK_FACTORS
from cvd_ray.explain.overlay import overlay
from cvd_ray.explain.saliency import saliency
from cvd_ray.features.cpu_backbone import CpuBackbone
from cvd_ray.photographs.field import crop
from cvd_ray.photographs.preparation import inspect
from cvd_ray.scoring.models import open_model
from tests.explain.conftest import AVERAGE, IGNORED, SIZE, SPREAD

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


@pytest.mark.parametrize("raising", [True, False])
def test_saliency_finds_the_planted_signal_among_what_raises_the_score(
    trained_model, diseased, raising
):
    model = open_model("net", trained_model, 100)
    backbone, contrasts = CpuBackbone(model.encoder.folder), []
    for pixels, planted, field in diseased:
        heat = saliency(model, pixels, backbone.encode(pixels[None])[0], AVERAGE, raising=raising)
        heat = cv2.resize(heat, (SIZE, SIZE))
        contrasts.append(heat[planted].mean() - heat[field & ~planted].mean())
    assert min(contrasts) > 0.1 if raising else np.mean(contrasts) <= 0


def test_heat_is_drawn_yellow_where_it_lies_and_never_outside_the_field(diseased):
    heat = np.zeros((4, 4))
    heat[:2, 2:] = 1
    pixels = overlay(diseased[0][0], heat).astype(int)
    yellowness = pixels[..., 1] - pixels[..., 2]
    assert yellowness[40, -40] > 80
    assert max(yellowness[40, 40], yellowness[-40, 40], yellowness[-40, -40]) < 0
    assert not pixels[:10, -10:].any()
