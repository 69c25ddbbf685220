"""DenseNet, against Keras' own and against its plain layers."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from cvd_core.errors import InputError
from cvd_core.outputs.backbone_spec import BackboneSpec
from cvd_core.settings.backbones import BackboneSettings
from cvd_ray import backbones
from tests.backbones.running import discs, run_export

pytestmark = pytest.mark.slow

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 64, 64, 3)).astype(np.float32)
STORED = Path(__file__).parents[1] / "stored/version-1/multimodal"


def loaded(name, init, **keys):
    return backbones.build_start(
        BackboneSettings(backbone=name, image_size=64, init=str(init), **keys), seed=5
    )


def disturb(weights):
    """Make no two BatchNorm weights alike."""
    random = np.random.default_rng(0)
    for weight in weights:
        if weight.name != "kernel":
            weight.assign(weight.numpy() + random.uniform(-0.1, 0.1, weight.shape))


def tiny(size=64, **keys):
    backbone = backbones.build(BackboneSpec(name="densenet-tiny", image_size=size, **keys))
    disturb(backbone.model.weights)
    return backbone


def keras_densenet(builder):
    """One of Keras' own, and its features of PIXELS."""
    import keras

    theirs = getattr(keras.applications, builder)(
        include_top=False, weights=None, input_shape=(64, 64, 3), pooling="avg"
    )
    disturb(theirs.weights)
    return theirs, theirs(keras.applications.densenet.preprocess_input(PIXELS.copy())).numpy()


def test_densenet169_equals_keras_own_given_its_weights_file(tmp_path):
    theirs, expected = keras_densenet("DenseNet169")
    theirs.save_weights(tmp_path / "keras.weights.h5")
    ours = loaded("densenet169", tmp_path / "keras.weights.h5")
    np.testing.assert_allclose(ours.model(PIXELS), expected, atol=1e-4)
    np.testing.assert_allclose(ours.features(PIXELS, False), expected, atol=1e-4)
    assert ours.width == 1664
    with pytest.raises(InputError, match="does not hold the weights of a densenet-tiny"):
        backbones.check(
            BackboneSettings(backbone="densenet-tiny", init=str(tmp_path / "keras.weights.h5"))
        )


def test_densenet121_equals_keras_own_given_weights_in_torchvisions_layout(tmp_path):
    theirs, expected = keras_densenet("DenseNet121")
    names = ["conv0", "norm0"]
    for block, depth in enumerate((6, 12, 24, 16), start=1):
        for layer in range(1, depth + 1):
            parts = ("norm1", "conv1", "norm2", "conv2")
            names += [f"denseblock{block}.denselayer{layer}.{part}" for part in parts]
        names += [f"transition{block}.norm", f"transition{block}.conv"] if block < 4 else ["norm5"]
    tensors = {}
    for name, layer in zip(names, [each for each in theirs.layers if each.weights], strict=True):
        weights = layer.get_weights()
        if "conv" in name:
            weights = [np.einsum("hwio->oihw", weights[0]).copy()]
        kinds = ("weight", "bias", "running_mean", "running_var")
        tensors |= {f"features.{name}.{kind}": w for kind, w in zip(kinds, weights, strict=False)}
    safetensors.numpy.save_file(tensors, tmp_path / "timm.safetensors")
    ours = loaded("densenet121", tmp_path / "timm.safetensors")
    np.testing.assert_allclose(ours.features(PIXELS, False), expected, atol=1e-4)
    with pytest.raises(InputError, match=r"densenet169: features.denseblock3.denselayer25"):
        loaded("densenet169", tmp_path / "timm.safetensors")


def test_a_version_1_model_keeps_its_fingerprint():
    (weights,) = STORED.glob("files-*/weights.safetensors")
    stored = json.loads((STORED / "model.json").read_text())["backbone_fingerprint"]
    assert loaded("densenet-tiny", weights).fingerprint() == stored
    rescaled = loaded("densenet-tiny", weights, pixel_mean=[0.5] * 3, pixel_sd=[0.5] * 3)
    assert rescaled.fingerprint() != stored


def test_our_own_weights_bring_their_pixel_scaling_and_history(tmp_path):
    saved = tiny(pixel_mean=(0.4, 0.3, 0.1), pixel_sd=(0.3, 0.2, 0.1))
    path = tmp_path / "weights.safetensors"
    safetensors.numpy.save_file(saved.weights(), path, saved.metadata() | {"trained_on": "[]"})
    assert loaded("densenet-tiny", path).fingerprint() == saved.fingerprint()
    settings = BackboneSettings(backbone="densenet-tiny", init=str(path))
    assert backbones.start_metadata(settings)["trained_on"] == "[]"


def features_and_gradients(backbone, run, pixels, training):
    import tensorflow as tf

    trainable = [v for v in backbone.variables().values() if v.trainable]
    mixture = np.random.default_rng(1).normal(size=(len(pixels), backbone.width))
    with tf.GradientTape() as tape:
        features = run(pixels, training=training)
        loss = tf.reduce_sum(features * mixture)
    return [each.numpy() for each in [features, *tape.gradient(loss, trainable)]]


@pytest.mark.parametrize(
    ("training", "unfrozen", "size"), [(True, None, 64), (True, 2, 75), (False, None, 64)]
)
def test_the_training_step_has_the_plain_layers_gradients(training, unfrozen, size):
    import tensorflow as tf

    backbone = tiny(size)
    backbone.unfreeze(unfrozen)
    pixels = np.random.default_rng(2).uniform(0, 255, (3, size, size, 3)).astype(np.float32)
    # In a graph, as in training, TensorFlow swaps in other kernels.
    step = tf.function(backbone.features, autograph=False)
    found = features_and_gradients(backbone, step, pixels, training)
    expected = features_and_gradients(backbone, backbone.model, pixels, training)
    for ours, plain in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, plain, atol=2e-3 * np.abs(plain).max() + 1e-6)


def test_in_bfloat16_the_gradients_point_the_same_way():
    import keras
    import tensorflow as tf

    exact = tiny()
    keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        narrow = tiny()
    finally:
        keras.config.set_dtype_policy("float32")
    step = tf.function(narrow.features, autograph=False)
    pixels = discs(4, 64).astype(np.float32)
    found, expected = (
        np.concatenate([g.ravel() for g in features_and_gradients(b, run, pixels, True)[1:]])
        for b, run in ((narrow, step), (exact, exact.model))
    )
    assert 0.95 < np.corrcoef(found, expected)[0, 1] < 1 - 1e-6


@pytest.mark.parametrize("unfrozen", [None, 1])
def test_batch_moments_are_those_that_keras_would_store(unfrozen):
    backbone = tiny()
    backbone.unfreeze(unfrozen)
    before = backbone.fingerprint()
    found = backbone.batch_moments(PIXELS)
    assert backbone.fingerprint() == before
    for norm in backbone.batch_norms():
        norm.momentum = 0.0
    backbone.model(PIXELS, training=True)
    stored = [[n.moving_mean.numpy(), n.moving_variance.numpy()] for n in backbone.batch_norms()]
    np.testing.assert_allclose(found, np.hstack(stored), rtol=1e-3, atol=1e-4)


def test_only_the_last_dense_block_and_its_batch_norm_are_unfrozen():
    backbone = tiny()
    backbone.unfreeze(1)
    layers = {name.split("/")[1] for name, v in backbone.variables().items() if v.trainable}
    block = {f"conv5_block1_{part}" for part in ("0_bn", "1_conv", "1_bn", "2_conv")}
    assert layers == block | {"bn"}
    depths = backbone.depths()
    assert [depths[f"backbone/{n}/gamma"] for n in ("conv1_bn", "pool2_bn", "bn")] == [4, 3, 0]


def test_the_export_gives_the_keras_features():
    backbone, crops = tiny(), discs(3, 64)
    expected = backbone.model(crops.astype(np.float32)).numpy()
    np.testing.assert_allclose(run_export(backbone, crops), expected, atol=1e-3 * expected.std())


def test_saliency_is_grad_cam_without_the_corners():
    import keras
    import tensorflow as tf

    backbone, crop = tiny(224), discs(1, 224)[0]
    gradient = np.random.default_rng(0).uniform(-0.5, 1, backbone.width).astype(np.float32)
    last = backbone.model.get_layer("feature_map").output
    both = keras.Model(backbone.model.input, [last, backbone.model.output])
    with tf.GradientTape() as tape:
        maps, features = both(crop[None].astype(np.float32))
        output = tf.reduce_sum(features * gradient)
    channels = tape.gradient(output, maps).numpy()[0].mean(axis=(0, 1))
    expected = np.maximum(maps.numpy()[0] @ channels, 0)
    heat = backbone.saliency(crop, gradient)
    assert expected[0, 0] > 0
    assert not heat[::6, ::6].any()
    inner = np.s_[1:-1, 1:-1]
    np.testing.assert_allclose(heat[inner] / heat[3, 3], expected[inner] / expected[3, 3], 1e-3)


@pytest.mark.parametrize("size", [32, 75])
def test_the_autoencoder_redraws_any_size(size):
    backbone = tiny(size)
    autoencoder = backbone.autoencoder(0)
    assert autoencoder.redraw(np.zeros((2, size, size, 3)), True).shape == (2, size, size, 3)
    assert autoencoder.variables.keys() > backbone.variables().keys()
