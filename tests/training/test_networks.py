"""The definition, against Keras' own DenseNet and against plain arithmetic."""

import re

import numpy as np
import pytest
import safetensors.numpy

from cvd_core.catalogue import MODELS
from cvd_core.errors import InputError
from cvd_core.outputs import model_folder
from cvd_core.outputs.model_folder import Exposure, architecture_of, describe_split
from tests.training.studies import people

pytestmark = pytest.mark.slow

PIXELS = np.random.default_rng(0).integers(0, 256, (2, 64, 64, 3)).astype(np.float32)


def network(name="multimodal", seed=0):
    from cvd_ray.networks.definition import Network

    return Network(architecture_of(MODELS[name], "densenet-tiny", 64), seed)


def loaded(name, init):
    from cvd_ray.backbones.densenet import build_densenet
    from cvd_ray.backbones.pretrained import load_pretrained

    backbone = build_densenet(name, 64, seed=5)
    return backbone, load_pretrained(backbone, name, str(init))


def keras_densenet(builder):
    """One of Keras' own, with no two BatchNorm weights alike, and its features of PIXELS."""
    import keras

    theirs = getattr(keras.applications, builder)(
        include_top=False, weights=None, input_shape=(64, 64, 3), pooling="avg"
    )
    random = np.random.default_rng(0)
    for weight in theirs.weights:
        if weight.name != "kernel":
            weight.assign(weight.numpy() + random.uniform(-0.1, 0.1, weight.shape))
    return theirs, theirs(keras.applications.densenet.preprocess_input(PIXELS.copy())).numpy()


def test_densenet169_equals_keras_own_given_its_weights_file(tmp_path):
    theirs, expected = keras_densenet("DenseNet169")
    theirs.save_weights(tmp_path / "keras.weights.h5")
    ours, _ = loaded("densenet169", tmp_path / "keras.weights.h5")
    np.testing.assert_allclose(ours(PIXELS), expected, atol=1e-4)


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
    ours, _ = loaded("densenet121", tmp_path / "timm.safetensors")
    np.testing.assert_allclose(ours(PIXELS), expected, atol=1e-4)
    with pytest.raises(InputError, match="does not hold the weights of a densenet-tiny"):
        loaded("densenet-tiny", tmp_path / "timm.safetensors")


@pytest.mark.parametrize("name", ["noise.safetensors", "noise.weights.h5", "noise.h5"])
def test_a_file_that_holds_no_weights_is_refused(tmp_path, name):
    (tmp_path / name).write_bytes(b"<html>Not found</html>")
    with pytest.raises(InputError, match=re.escape(name)):
        loaded("densenet-tiny", tmp_path / name)


def test_imagenet_is_never_downloaded_unless_hugging_face_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)
    with pytest.raises(InputError, match=r'Set init = "hf:timm/densenet-tiny\.tv_in1k"'):
        loaded("densenet-tiny", "imagenet")


def test_a_download_that_breaks_off_is_explained(tmp_path, monkeypatch):
    from huggingface_hub.errors import HTTPError

    def break_off(*arguments):
        raise HTTPError("the connection was reset")

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", break_off)
    for repository in ("timm/densenet121.tv_in1k", "timm/no--such"):
        with pytest.raises(InputError, match=f"could not fetch {repository}"):
            loaded("densenet-tiny", f"hf:{repository}")


def test_our_own_weights_carry_their_history_into_another_study(tmp_path):
    from cvd_ray.networks.saving import save_network

    seen = Exposure(cohort=describe_split("clinic", people(9), 0, 0.2), splits=("internal",))
    index = save_network(network(), str(tmp_path), "multimodal", trained_on=(seen,))
    weights = f"{model_folder.files_folder(str(tmp_path), index)}/weights.safetensors"
    backbone, history = loaded("densenet-tiny", weights)
    np.testing.assert_array_equal(backbone(PIXELS), network().backbone(PIXELS))
    assert history == (seen,)


def test_the_saved_head_is_the_papers_with_dropout_on_the_last_three_layers(tmp_path):
    from cvd_ray.networks.saving import load_network, save_network

    random, saved = np.random.default_rng(0), network(seed=3)
    saved.head.standardise["risk_factors"].set_weights([np.full(7, 2), np.full(7, 4)])
    index = save_network(saved, str(tmp_path), "multimodal")
    weights = safetensors.numpy.load(
        model_folder.read_file(str(tmp_path), index, "weights.safetensors")
    )
    masks = model_folder.read_masks(str(tmp_path), index, 100)
    features, factors = saved.backbone(PIXELS).numpy(), random.normal(size=(2, 7))

    def dense(name, x):
        return x @ weights[f"head/{name}/kernel"] + weights[f"head/{name}/bias"]

    def one_pass(mask):
        x = (factors - 2) / 4
        for depth in range(1, 6):
            x = np.maximum(dense(f"clinical{depth}", x), 0)
        x = np.hstack([features, x])
        for depth, kept in enumerate([1, *np.split(mask, [64, 128])], start=1):
            x = np.maximum(dense(f"fusion{depth}", x), 0) * kept
        return 1 / (1 + np.exp(-dense("logit", x)[:, 0]))

    inputs = {"features": features, "risk_factors": factors, "masks": masks}
    passes = load_network(str(tmp_path)).sampled_head()(inputs).numpy()
    np.testing.assert_allclose(passes, np.transpose([one_pass(m) for m in masks]), atol=1e-5)
    assert np.unique(masks) == pytest.approx([0, 1 / 0.7])
    assert passes.std(axis=1).min() > 0.01


@pytest.mark.parametrize("size", [32, 75])
def test_the_autoencoder_redraws_any_size(size):
    from cvd_ray.backbones.densenet import build_autoencoder, build_densenet

    autoencoder = build_autoencoder(build_densenet("densenet-tiny", size, 0), 0)
    assert autoencoder(np.zeros((1, size, size, 3))).shape == (1, size, size, 3)
