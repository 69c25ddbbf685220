"""The fast path against the Keras network that defines it."""

import json
import math

import numpy as np
import pandas as pd
import pytest

from cvd_core import tables
from cvd_core.errors import InputError
from cvd_core.models import RISK_FACTORS
from cvd_core.outputs import model_folder
from cvd_ray import resources, runtime
from cvd_ray.features import hardware
from cvd_ray.features.cpu_backbone import CpuBackbone
from cvd_ray.features.encoders import Encoder
from cvd_ray.features.store import Encoded
from cvd_ray.networks.predictor import Predictor
from cvd_ray.photographs.preparation import prepare
from cvd_ray.runtime import cpu_has_bfloat16
from cvd_ray.scoring import precision
from cvd_ray.scoring.stage import score_study
from tests.photographs.pictures import fundus, saved
from tests.scoring.conftest import SIZE, Site

needs_bfloat16 = pytest.mark.skipif(not cpu_has_bfloat16(), reason="this CPU has no bfloat16")


@pytest.fixture
def large_site(tmp_path, models, monkeypatch):
    """Just enough photographs for a trial, which here seems always to pay."""
    monkeypatch.setattr(precision, "SPEED_UP", math.inf)
    return Site(tmp_path, models, precision.FEWEST_TRIED)


def test_float32_equals_a_hundred_plain_passes_of_the_whole_network(site):
    from cvd_ray.networks.saving import load_network

    folder = site.models["multimodal"]
    network = load_network(folder)
    crops = np.float32([prepare((site.photos / n).read_bytes(), SIZE) for n in site.rows.image_id])
    factors = site.rows.assign(sex=site.rows.sex == "M")[list(RISK_FACTORS)].to_numpy(np.float32)

    features = network.backbone.model(crops, training=False)
    masks = Predictor(folder).masks
    passes = np.sort([network.passes(features, factors, m[None])[:, 0] for m in masks], axis=0)
    scores = site.score().loc["multimodal"]
    assert scores.score.to_numpy() == pytest.approx(passes.mean(axis=0), abs=1e-4)
    assert scores.low.to_numpy() == pytest.approx(passes[2], abs=1e-4)
    assert scores.high.to_numpy() == pytest.approx(passes[97], abs=1e-4)
    assert scores.sd.to_numpy() == pytest.approx(passes.std(axis=0, ddof=1), abs=1e-4)
    assert list(scores.confident) == list((passes[2] > 0.5) | (passes[97] < 0.5))
    assert scores.score.std() > 0.01
    assert (scores.high - scores.low).min() > 0.001


@pytest.mark.parametrize("chosen", ["float32", pytest.param("bfloat16", marks=needs_bfloat16)])
def test_order_batches_partitions_workers_and_ray_change_no_score(
    site, ray_cluster, monkeypatch, chosen
):
    names = ("multimodal", "image", "logistic", "retinal_age")
    site.add("corrupt.png", b"not a picture")
    first = site.score(names, precision=chosen, workers=1, batch_size=1)
    site.rows = site.rows[::-1]
    monkeypatch.setattr(resources, "SMALL_JOB_SECONDS", -1)
    monkeypatch.setattr(Encoded.partitions, "__defaults__", (3,))
    second = site.score(names, "again", precision=chosen, batch_size=5)
    pd.testing.assert_frame_equal(first, second, check_exact=True)


@pytest.mark.slow
def test_both_runtimes_really_compute_in_the_precision_they_are_given(models):
    from cvd_ray.features.gpu_backbone import GpuBackbone

    folder = models["multimodal"]
    encoder = Encoder.of(folder, model_folder.read_index(folder))
    crops = np.stack([prepare(saved(fundus(seed)), SIZE) for seed in range(3)])
    exact = CpuBackbone(encoder.folder, "float32").encode(crops)
    rounded = [GpuBackbone(encoder.run_as(bits, "tensorflow")) for bits in ("bfloat16", "float16")]
    rounded += [CpuBackbone(encoder.folder, "bfloat16")] if cpu_has_bfloat16() else []
    for backbone in rounded:
        assert 1e-5 < np.abs(backbone.encode(crops) - exact).mean() / exact.mean() < 0.05


@needs_bfloat16
def test_auto_tries_bfloat16_once_and_then_keeps_its_choice(large_site, decoded, monkeypatch):
    site = large_site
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
def test_a_few_photographs_cannot_vouch_for_bfloat16(large_site):
    site = large_site
    everyone, exact = site.rows, site.score(output="exact")
    site.rows = everyone[:3]
    few = site.score(precision="auto")
    assert few.equals(exact.loc[few.index])
    site.rows = everyone
    assert site.score(precision="auto").equals(exact)


@needs_bfloat16
def test_no_trial_is_held_where_it_would_take_longer_than_float32(tmp_path, models, decoded):
    site = Site(tmp_path, models, precision.FEWEST_TRIED)
    site.score(precision="auto")
    (pin,) = precision.read_pins(str(site.folder / "out")).values()
    assert (pin.precision, pin.mean_error) == ("float32", None)
    assert len(decoded) == len(site.rows)


def test_a_gpu_without_bfloat16_is_tried_in_float16(monkeypatch):
    offered = {
        "T4": ["float32", "float16"],
        "A100": ["float32", "float16", "bfloat16"],
        "K80": ["float32"],
    }
    chosen = {}
    for gpu, native in offered.items():
        monkeypatch.setattr(hardware, "_gpu_precisions", native.copy)
        chosen[gpu] = hardware.faster_precision("tensorflow")
    assert chosen == {"T4": "float16", "A100": "bfloat16", "K80": None}


@needs_bfloat16
def test_bfloat16_that_was_pinned_on_a_few_photographs_is_chosen_afresh(site):
    site.score(precision="auto")
    pins = site.folder / "out/precision.json"
    pins.write_text(pins.read_text().replace("float32", "bfloat16"))
    site.rows = site.rows[1:]
    assert site.score(precision="auto").equals(site.score(output="exact"))


@needs_bfloat16
def test_the_largest_cohort_settles_the_precision(large_site):
    site = large_site
    study = site.study(precision="auto")
    large = study.layout.cohort("site")
    few = tables.read_table(large)[:3]
    tables.publish_table(study.layout.cohort("pilot"), few, tables.read_provenance(large))
    cohorts = dict.fromkeys(["pilot", "site"], study.cohorts["site"])
    score_study(study.model_copy(update={"cohorts": cohorts}))
    (pin,) = precision.read_pins(study.layout.root).values()
    assert (pin.precision, pin.photographs) == ("bfloat16", len(site.rows))


def test_a_cpu_without_bfloat16_refuses_it(monkeypatch):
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
