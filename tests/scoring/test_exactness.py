"""The fast path against the Keras network that defines it."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cvd_core import tables
from cvd_core.catalogue import RISK_FACTORS
from cvd_core.outputs import model_folder
from cvd_ray.photographs.preparation import prepare
from cvd_ray.scoring import precision
from cvd_ray.scoring.runtime import Backbone, cpu_has_bfloat16, summarise, to_bfloat16
from cvd_ray.scoring.stage import score_study
from tests.scoring.conftest import SIZE, Site
from tests.scoring.pictures import fundus, saved

needs_bfloat16 = pytest.mark.skipif(not cpu_has_bfloat16(), reason="this CPU has no bfloat16")


def test_float32_equals_a_hundred_plain_passes_of_the_whole_network(site):
    import tensorflow as tf

    from cvd_ray.networks.saving import load_network

    folder = site.models["multimodal"]
    network = load_network(folder)
    crops = np.float32([prepare((site.photos / n).read_bytes(), SIZE) for n in site.rows.image_id])
    factors = site.rows.assign(sex=site.rows.sex == "M")[list(RISK_FACTORS)].to_numpy(np.float32)

    @tf.function(autograph=False)
    def whole_network(mask):
        features = network.backbone(crops, training=False)
        inputs = {"features": features, "risk_factors": factors, "masks": mask[None, None]}
        return tf.sigmoid(network.head(inputs))[:, 0]

    masks = model_folder.read_masks(folder, model_folder.read_index(folder), 100)
    passes = np.sort([whole_network(mask).numpy() for mask in masks], axis=0)
    scores = site.score().loc["multimodal"]
    assert scores.score.to_numpy() == pytest.approx(passes.mean(axis=0), abs=1e-4)
    assert scores.low.to_numpy() == pytest.approx(passes[2], abs=1e-4)
    assert scores.high.to_numpy() == pytest.approx(passes[97], abs=1e-4)
    assert scores.sd.to_numpy() == pytest.approx(passes.std(axis=0, ddof=1), abs=1e-4)
    assert list(scores.confident) == list((passes[2] > 0.5) | (passes[97] < 0.5))
    assert scores.score.std() > 0.05
    assert (scores.high - scores.low).min() > 0.001


@pytest.mark.parametrize("chosen", ["float32", pytest.param("bfloat16", marks=needs_bfloat16)])
def test_file_order_batch_size_and_worker_count_change_no_score(site, chosen):
    first = site.score(precision=chosen, workers=1, batch_size=1)
    site.rows = site.rows[::-1]
    second = site.score(output="again", precision=chosen, batch_size=5)
    pd.testing.assert_frame_equal(first, second, check_exact=True)


def test_the_gpu_pipeline_run_on_a_cpu_gives_the_same_scores(site):
    site.add("corrupt.png", b"not a picture")
    site.add("blank.png", saved(np.zeros((96, 96, 3), np.uint8)))
    names = ("multimodal", "image")
    through_actors = site.score(names, "actors", runtime="tensorflow")
    pd.testing.assert_frame_equal(through_actors, site.score(names), atol=1e-4)


@pytest.mark.slow
def test_both_runtimes_really_compute_in_the_precision_they_are_given(models):
    from cvd_ray.features.keras_runtime import KerasBackbone

    folder = models["multimodal"]
    exported = model_folder.files_folder(folder, model_folder.read_index(folder))
    crops = np.stack([prepare(saved(fundus(seed)), SIZE) for seed in range(3)])
    exact = Backbone(exported, "float32").encode(crops)
    rounded = [KerasBackbone(folder, "bfloat16")]
    rounded += [Backbone(exported, "bfloat16")] if cpu_has_bfloat16() else []
    for backbone in rounded:
        assert 1e-5 < np.abs(backbone.encode(crops) - exact).mean() / exact.mean() < 0.05


@needs_bfloat16
def test_auto_tries_bfloat16_once_and_then_keeps_its_choice(
    tmp_path, models, ray_cluster, decoded, monkeypatch
):
    site = Site(tmp_path, models, precision.FEWEST_TRIED)
    fast = site.score(precision="auto")
    assert len(decoded) == len(site.rows)  # the trial's features were kept
    errors = (fast.score - site.score(output="exact").score).abs()["multimodal"]
    (pin,) = json.loads((site.folder / "out/precision.json").read_text()).values()
    assert (pin["precision"], pin["photographs"]) == ("bfloat16", len(site.rows))
    assert 0 < errors.mean() == pytest.approx(pin["mean_error"])

    monkeypatch.setattr(precision, "MEAN_LIMIT", errors.mean() / 2)
    site.rows = site.rows[1:]
    assert site.score(precision="auto").equals(fast.drop("person000.png", level="image_id"))
    assert site.score(output="strict", precision="auto").equals(site.score(output="exact"))


@needs_bfloat16
def test_a_few_photographs_cannot_vouch_for_bfloat16(tmp_path, models, ray_cluster, capsys):
    site = Site(tmp_path, models, precision.FEWEST_TRIED)
    everyone, exact = site.rows, site.score(output="exact")
    site.rows = everyone[:3]
    few = site.score(precision="auto")
    assert few.equals(exact.loc[few.index])
    site.rows = everyone
    assert site.score(precision="auto").equals(exact)
    assert "Delete precision.json" in capsys.readouterr().err


@needs_bfloat16
def test_bfloat16_that_was_pinned_on_a_few_photographs_is_chosen_afresh(site):
    site.score(precision="auto")
    pins = site.folder / "out/precision.json"
    pins.write_text(pins.read_text().replace("float32", "bfloat16"))
    site.rows = site.rows[1:]
    assert site.score(precision="auto").equals(site.score(output="exact"))


@needs_bfloat16
def test_the_largest_cohort_settles_the_precision(tmp_path, models, ray_cluster):
    site = Site(tmp_path, models, precision.FEWEST_TRIED)
    study = site.study(precision="auto")
    large = study.layout.cohort("site")
    few = tables.read_table(large)[:3]
    tables.publish_table(study.layout.cohort("pilot"), few, tables.read_provenance(large))
    cohorts = dict.fromkeys(["pilot", "site"], study.cohorts["site"])
    score_study(study.model_copy(update={"cohorts": cohorts}))
    (pin,) = precision.read_pins(study.layout.root).values()
    assert (pin.precision, pin.photographs) == ("bfloat16", len(site.rows))


@pytest.mark.parametrize("chosen", ["float32", pytest.param("bfloat16", marks=needs_bfloat16)])
def test_a_few_photographs_score_no_differently_on_the_commands_own_cores(
    site, decoded, monkeypatch, chosen
):
    on_ray = site.score(precision=chosen)
    decoded.clear()
    monkeypatch.setattr("cvd_ray.resources.only_local_cpus", lambda: True)
    alone = site.score(output="alone", precision=chosen)
    assert not decoded
    pd.testing.assert_frame_equal(alone, on_ray, check_exact=True)


def test_rounding_to_bfloat16_equals_tensorflows_own_type():
    import ml_dtypes

    # Every finite bfloat16 number, with the ties above it and their neighbours.
    upper = np.arange(2**16, dtype=np.uint32)[:, None] << 16
    values = (upper | np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])).view(np.float32)
    values = values[np.isfinite(values)]
    assert np.array_equal(to_bfloat16(values), values.astype(ml_dtypes.bfloat16))


def test_a_cpu_without_bfloat16_refuses_it(monkeypatch):
    from cvd_core.errors import InputError
    from cvd_ray.scoring import runtime

    monkeypatch.setattr(runtime, "cpu_has_bfloat16", lambda: False)
    with pytest.raises(InputError, match="does not have"):
        runtime.compile_model(None, "bfloat16")


@pytest.mark.parametrize(
    ("errors", "close"),
    [
        ([0.0049] * 128, True),
        ([0.0051] * 128, False),
        ([0] * 125 + [0.021] * 3, False),
        ([0] * 99, False),
        ([], False),
    ],
)
def test_a_lower_precision_must_pass_on_the_mean_and_on_the_tail(errors, close):
    assert precision.is_close(np.array(errors)) is close


@given(st.permutations(range(1, 101)), st.sampled_from([0, 0.4, 0.475, 0.6]))
def test_the_interval_is_the_third_and_ninety_eighth_pass(order, shift):
    figures = summarise(np.array([order]) / 1000 + shift)
    assert (figures.low[0], figures.high[0]) == pytest.approx((shift + 0.003, shift + 0.098))
    assert figures.confident[0] == (shift != 0.475)
