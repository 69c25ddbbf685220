"""The vision transformer, against transformers' models and PyTorch's layers."""

import json

import numpy as np
import pytest
import safetensors.numpy

from cvd_core.settings.backbones import BackboneSettings
from cvd_ray import backbones
from tests.backbones import checkpoints
from tests.backbones.checkpoints import WIDTH, reference_tokens, save_pth, timm_state
from tests.backbones.running import discs, run_export

pytestmark = pytest.mark.slow


def vit(init, **keys):
    return backbones.build_start(BackboneSettings(backbone="vit", init=str(init), **keys))


def assert_level(found, expected):
    """To a thousandth of how much a feature varies from crop to crop."""
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-3 * expected.std(axis=0).mean())


@pytest.fixture
def small(tmp_path):
    safetensors.numpy.save_file(timm_state(layer_scale=True), tmp_path / "small.safetensors")
    return tmp_path / "small.safetensors"


@pytest.mark.parametrize(
    ("repository", "reference", "pooling"),
    [
        ("facebook/dinov2-small", "facebook/dinov2-small", "both"),
        ("timm/vit_small_patch14_dinov2.lvd142m", "facebook/dinov2-small", None),
        ("google/vit-base-patch16-224", "google/vit-base-patch16-224", None),
    ],
)
def test_features_equal_transformers_own(
    repository, reference, pooling, published, torch, transformers
):
    import huggingface_hub

    crops, backbone = discs(3, 224), vit(published(repository), pooling=pooling)
    published(reference)
    with open(huggingface_hub.try_to_load_from_cache(reference, "preprocessor_config.json")) as f:
        processor = json.load(f)
    pixels = (crops / 255 - processor["image_mean"]) / processor["image_std"]
    theirs = transformers.AutoModel.from_pretrained(reference, local_files_only=True)
    with torch.no_grad():
        tokens = theirs(torch.tensor(pixels).float().permute(0, 3, 1, 2)).last_hidden_state.numpy()
    expected = np.hstack([tokens[:, 0], tokens[:, 1:].mean(axis=1)]) if pooling else tokens[:, 0]
    assert_level(backbone.features(crops.astype(np.float32), False), expected)
    assert_level(run_export(backbone, crops), expected)


def test_transformers_registers_heads_and_epsilon_are_followed(tmp_path, torch, transformers):
    config = transformers.Dinov2WithRegistersConfig(
        hidden_size=48,
        num_hidden_layers=2,
        num_attention_heads=3,
        image_size=70,
        patch_size=7,
        layer_norm_eps=0.01,
        initializer_range=0.3,
    )
    torch.manual_seed(0)
    theirs = transformers.Dinov2WithRegistersModel(config).eval()
    torch.nn.init.normal_(theirs.embeddings.register_tokens)
    theirs.save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text('{"do_normalize": false}')
    crops = discs(3, 42)
    with torch.no_grad():
        tokens = theirs(torch.tensor(crops / 255).float().permute(0, 3, 1, 2)).last_hidden_state
    backbone = vit(tmp_path / "model.safetensors", image_size=42, pooling="mean")
    assert_level(backbone.features(crops, False), tokens[:, 5:].mean(1).numpy())


HALF = {"pixel_mean": [0.5] * 3, "pixel_sd": [0.5] * 3}
LAYOUTS = {
    "RETFound-MAE": (checkpoints.retfound_mae, {}, {"image_size": 48}),
    "RETFound-DINOv2": (checkpoints.retfound_dinov2, {"layer_scale": True}, {"image_size": 32}),
    "DINOv2 with registers": (
        checkpoints.retfound_dinov2,
        {"layer_scale": True, "registers": 4},
        {"image_size": 32},
    ),
    "RETFound-Green": (
        dict,
        {"layer_scale": True, "registers": 4, "class_position": False},
        {"image_size": 64, "pooling": "mean", **HALF},
    ),
    "VisionFM": (checkpoints.visionfm, {}, {"image_size": 64}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_file_in_a_retinal_models_layout_gives_pytorchs_features(layout, tmp_path, torch):
    wrap, architecture, keys = LAYOUTS[layout]
    state, crops = timm_state(**architecture), discs(3, keys["image_size"])
    backbone = vit(save_pth(torch, wrap(state), tmp_path / "weights.pth"), **keys)
    mean = keys.get("pixel_mean", [0.485, 0.456, 0.406])
    sd = keys.get("pixel_sd", [0.229, 0.224, 0.225])
    tokens = reference_tokens(torch, state, (crops / 255 - mean) / sd)
    expected = tokens[:, 5:].mean(axis=1) if "pooling" in keys else tokens[:, 0]
    assert_level(backbone.features(crops, False), expected)


def test_our_own_weights_start_another_study_as_they_were_used(tmp_path, small):
    (tmp_path / "config.json").write_text('{"num_attention_heads": 4, "layer_norm_eps": 0.001}')
    saved = vit(small, image_size=32, pooling="both", **HALF)
    (tmp_path / "config.json").unlink()
    safetensors.numpy.save_file(saved.weights(), tmp_path / "ours.safetensors", saved.metadata())
    again = vit(tmp_path / "ours.safetensors", image_size=32)
    assert (again.spec.shape["heads"], again.width) == (4, 2 * WIDTH)
    assert again.fingerprint() == saved.fingerprint()
    assert vit(small, image_size=32, pooling="both", **HALF).fingerprint() != saved.fingerprint()


def test_gradients_reach_every_unfrozen_weight_and_no_other_is_trainable(small):
    import tensorflow as tf

    backbone = vit(small, image_size=32)
    for unfrozen, layers in {
        1: {"blocks.2", "norm"},
        None: {"embedding", "blocks.0", "blocks.1", "blocks.2", "norm"},
    }.items():
        backbone.unfreeze(unfrozen)
        trainable = {name: v for name, v in backbone.variables().items() if v.trainable}
        assert {name.split("/")[1] for name in trainable} == layers
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(backbone.features(discs(2, 32), True) ** 2)
        assert all(np.any(slope) for slope in tape.gradient(loss, list(trainable.values())))
    depths = {name.split("/")[1]: depth for name, depth in backbone.depths().items()}
    assert depths == {"embedding": 3, "blocks.0": 2, "blocks.1": 1, "blocks.2": 0, "norm": 0}
    assert not backbone.batch_norms()


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "mixed_float16"])
def test_mixed_precision_gives_nearly_the_same_float32_features(small, policy):
    import keras

    expected = vit(small, image_size=32).features(discs(3, 32), False).numpy()
    keras.config.set_dtype_policy(policy)
    try:
        found = vit(small, image_size=32).features(discs(3, 32), False).numpy()
    finally:
        keras.config.set_dtype_policy("float32")
    assert found.dtype == np.float32
    assert 0 < np.abs(found - expected).mean() < 0.02 * expected.std()


@pytest.mark.parametrize("pooling", ["cls", "mean"])
def test_saliency_finds_the_spot_that_moved_the_features(published, pooling):
    backbone, plain = vit(published("facebook/dinov2-small"), pooling=pooling), discs(1, 224)[0]
    spotted = plain.copy()
    spotted[56:84, 140:168] = np.random.default_rng(0).integers(150, 256, (28, 28, 1))
    with_spot, without = backbone.features(np.stack([spotted, plain]), False).numpy()
    heat = backbone.saliency(spotted, with_spot - without)
    assert heat.shape == (16, 16)
    assert heat[4:6, 10:12].max() == 1
    assert not heat[::15, ::15].any()
