"""DenseNet-BC (Huang et al., 2017), and the U-Net autoencoder that pretrains it.

Layers have the names and order of `keras.applications`, whose weight files therefore load.
"""

import re
import zlib
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cvd_core.errors import InputError
from cvd_core.outputs.backbone_spec import BackboneSpec
from cvd_core.settings.backbones import BackboneSettings
from cvd_ray.backbones.interface import (
    Autoencoder,
    Backbone,
    Tensor,
    named_variables,
    pixel_scaling,
)
from cvd_ray.backbones.weight_files import Shape, WeightFile, open_weights

if TYPE_CHECKING:
    import keras
    import openvino as ov

    from cvd_ray.backbones.densenet_step import ForwardPass

_DECODED_MAPS = ("bn", "pool4_bn", "pool3_bn", "pool2_bn", "conv1_bn")


class Size(NamedTuple):
    title: str
    blocks: tuple[int, int, int, int]
    growth: int


SIZES = {
    "densenet169": Size("DenseNet-169", (6, 12, 32, 32), growth=32),
    "densenet121": Size("DenseNet-121", (6, 12, 24, 16), growth=32),
    "densenet-tiny": Size("tiny DenseNet", (1, 2, 2, 1), growth=12),
}

_TORCH_NORM = {
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}


class DenseNet(Backbone):
    names = tuple(SIZES)
    saliency_method = "Grad-CAM"
    model: "keras.Model"

    def __init__(self, spec: BackboneSpec, seed: int) -> None:
        super().__init__(spec, seed)
        self.model = _network(spec, seed)

    @classmethod
    def check_keys(cls, settings: BackboneSettings) -> None:
        if settings.init == "imagenet" and settings.backbone == "densenet-tiny":
            raise InputError(
                "training.init: densenet-tiny has no ImageNet weights. Use densenet121."
            )
        if settings.pooling not in (None, "mean"):
            raise InputError(
                f'training.pooling: "{settings.pooling}" needs a class token, which a vit has.'
            )

    @classmethod
    def describe(cls, settings: BackboneSettings) -> BackboneSpec:
        scaling: dict[str, Any] = {}
        if settings.is_pretrained:
            with open_weights(settings) as file:
                _check(file, settings.backbone)
                if file.spec:
                    scaling = file.spec.model_dump(include={"pixel_mean", "pixel_sd"})
        scaling |= settings.model_dump(include={"pixel_mean", "pixel_sd"}, exclude_none=True)
        return BackboneSpec(name=settings.backbone, image_size=settings.image_size, **scaling)

    @classmethod
    def title(cls, spec: BackboneSpec) -> str:
        return SIZES[spec.name].title

    @classmethod
    def feature_count(cls, spec: BackboneSpec) -> int:
        *_, last = _weights(SIZES[spec.name])
        return last.shape[0]

    @classmethod
    def block_count(cls, spec: BackboneSpec) -> int:
        return len(SIZES[spec.name].blocks)

    def load_pretrained(self, settings: BackboneSettings) -> None:
        with open_weights(settings) as file:
            if _is_keras(file):
                try:
                    self.model.load_weights(file.path)
                except (ValueError, KeyError):
                    raise file.misfit(self.spec.name, "Keras cannot match its layers") from None
            elif _is_ours(file):
                self.assign({name: file.read(name) for name in self.variables()})
            else:
                weights = _weights(SIZES[self.spec.name])
                self.assign({w.name: _channels_last(file.read(w.torch_name)) for w in weights})

    def blocks(self) -> list[list["keras.Layer"]]:
        """A dense block comes with the transition, or the last BatchNorm, that follows it."""
        blocks: list[list[keras.Layer]] = [[] for _ in range(self.block_count(self.spec) + 1)]
        for layer in self.model.layers:
            if layer.weights:
                stage = re.match(r"(?:conv|pool)(\d)", layer.name)
                blocks[int(stage[1]) - 1 if stage else -1].append(layer)
        return blocks

    def features(self, pixels: Tensor, training: bool) -> Tensor:
        return self._forward(pixels, training).features

    def batch_moments(self, pixels: Tensor) -> Tensor:
        import tensorflow as tf

        moments = self._forward(pixels, True).moments
        return tf.concat([part for n in self.batch_norms() for part in moments[n.name]], axis=1)

    def autoencoder(self, seed: int) -> Autoencoder:
        decoder = _decoder(self.model, seed)

        def redraw(pixels: Tensor, training: bool) -> Tensor:
            maps = self._forward(pixels, training).maps
            return decoder([maps[name] for name in _DECODED_MAPS])

        return Autoencoder(self.variables() | named_variables(decoder.layers), redraw)

    def exported(self) -> "ov.Model":
        from cvd_ray.backbones.densenet_rewrites import rewrite_backbone
        from cvd_ray.backbones.export import convert

        converted = convert(self.model)
        rewrite_backbone(converted)
        return converted

    def _evidence(self, crop: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Grad-CAM (Selvaraju et al., 2017) on the last map.

        The features are the map's spatial means, so their gradient is each channel's weight.
        """
        return self._forward(crop[None], False).maps["bn"].numpy()[0] @ gradient

    def _forward(self, pixels: Tensor, training: bool) -> "ForwardPass":
        from cvd_ray.backbones.densenet_step import ForwardPass

        return ForwardPass(self.model, SIZES[self.spec.name].blocks, pixels, training)


class _Weight(NamedTuple):
    name: str
    torch_name: str
    """As torchvision and timm have it."""
    shape: Shape


def _weights(size: Size) -> Iterator[_Weight]:
    """Every weight, listed without building the network."""

    def norm(ours: str, theirs: str, width: int) -> Iterator[_Weight]:
        for own, their in _TORCH_NORM.items():
            yield _Weight(f"backbone/{ours}/{own}", f"features.{theirs}.{their}", (width,))

    def kernel(ours: str, theirs: str, side: int, fed: int, made: int) -> _Weight:
        shape = (side, side, fed, made)
        return _Weight(f"backbone/{ours}_conv/kernel", f"features.{theirs}.weight", shape)

    width, growth = 2 * size.growth, size.growth
    yield kernel("conv1", "conv0", 7, 3, width)
    yield from norm("conv1_bn", "norm0", width)
    for stage, depth in enumerate(size.blocks, start=2):
        for layer in range(1, depth + 1):
            ours, theirs = f"conv{stage}_block{layer}", f"denseblock{stage - 1}.denselayer{layer}"
            yield from norm(f"{ours}_0_bn", f"{theirs}.norm1", width)
            yield kernel(f"{ours}_1", f"{theirs}.conv1", 1, width, 4 * growth)
            yield from norm(f"{ours}_1_bn", f"{theirs}.norm2", 4 * growth)
            yield kernel(f"{ours}_2", f"{theirs}.conv2", 3, 4 * growth, growth)
            width += growth
        if stage < 5:
            yield from norm(f"pool{stage}_bn", f"transition{stage - 1}.norm", width)
            yield kernel(f"pool{stage}", f"transition{stage - 1}.conv", 1, width, width // 2)
            width //= 2
    yield from norm("bn", "norm5", width)


def _is_keras(file: WeightFile) -> bool:
    return file.path.suffix.lower() == ".h5"


def _is_ours(file: WeightFile) -> bool:
    return "backbone/conv1_conv/kernel" in file.shapes


def _check(file: WeightFile, name: str) -> None:
    weights = list(_weights(SIZES[name]))
    if _is_keras(file):
        # Keras matches layers by their order, whatever they are called.
        lacking = Counter(weight.shape for weight in weights) - Counter(file.shapes.values())
        if lacking:
            raise file.misfit(name, f"a weight of shape {list(next(iter(lacking)))} is missing")
    elif _is_ours(file):
        file.require({weight.name: weight.shape for weight in weights}, name)
    else:
        file.require({w.torch_name: w.shape[:1:-1] + w.shape[:2] for w in weights}, name)


def _channels_last(weight: np.ndarray) -> np.ndarray:
    return weight.transpose(2, 3, 1, 0) if weight.ndim == 4 else weight


def _network(spec: BackboneSpec, seed: int) -> "keras.Model":
    import keras
    from keras import layers

    _, blocks, growth = SIZES[spec.name]
    scale, offset = pixel_scaling(spec)
    pixels = keras.Input((spec.image_size, spec.image_size, 3), name="pixels")
    x = layers.Rescaling(scale.tolist(), offset.tolist(), name="standardise")(pixels)
    x = _convolve(layers.ZeroPadding2D(3)(x), 2 * growth, 7, "conv1", seed, 2, "valid")
    x = layers.ZeroPadding2D(1)(_activate(x, "conv1_bn", "conv1_relu"))
    x = layers.MaxPooling2D(3, strides=2, name="pool1")(x)
    for stage, depth in enumerate(blocks, start=2):
        for block in range(1, depth + 1):
            name = f"conv{stage}_block{block}"
            new = _activate(x, f"{name}_0_bn", f"{name}_0_relu")
            new = _convolve(new, 4 * growth, 1, f"{name}_1", seed)
            new = _activate(new, f"{name}_1_bn", f"{name}_1_relu")
            new = _convolve(new, growth, 3, f"{name}_2", seed)
            x = layers.Concatenate(name=f"{name}_concat")([x, new])
        if stage < 5:
            x = _activate(x, f"pool{stage}_bn", f"pool{stage}_relu")
            x = _convolve(x, x.shape[-1] // 2, 1, f"pool{stage}", seed)
            x = layers.AveragePooling2D(2, name=f"pool{stage}_pool")(x)
    x = _activate(x, "bn", "feature_map")
    features = layers.GlobalAveragePooling2D(name="features", dtype="float32")(x)
    network = keras.Model(pixels, features, name="backbone")
    # Filters that sum to zero start out seeing vessels rather than the camera's colour cast.
    stem = network.get_layer("conv1_conv").kernel
    stem.assign(stem - keras.ops.mean(stem, axis=(0, 1), keepdims=True))
    return network


def _decoder(network: "keras.Model", seed: int) -> "keras.Model":
    """The rising half of a U-Net, from the network's maps to its input on a scale of 0 to 1."""
    import keras
    from keras import layers

    def enlarge(x: Tensor, like: Tensor) -> Tensor:
        return layers.Resizing(like.shape[1], like.shape[2], interpolation="nearest")(x)

    outputs = [network.get_layer(name).output for name in _DECODED_MAPS]
    maps = [keras.Input(output.shape[1:], dtype=output.dtype) for output in outputs]
    x = maps[0]
    for name, skip in zip(_DECODED_MAPS[1:], maps[1:], strict=True):
        x = layers.Concatenate()([enlarge(x, skip), skip])
        filters = max(8, skip.shape[-1] // 8)
        x = layers.ReLU()(_convolve(x, filters, 3, f"up_{name.removesuffix('_bn')}", seed))
    x = layers.Conv2D(3, 1, kernel_initializer="zeros", name="redraw")(x)
    redrawn = layers.Activation("sigmoid", dtype="float32")(enlarge(x, network.input))
    return keras.Model(maps, redrawn, name="decoder")


def _activate(x: Tensor, norm_name: str, relu_name: str) -> Tensor:
    from keras import layers

    from cvd_ray.backbones.densenet_step import EPSILON

    normalised = layers.BatchNormalization(epsilon=EPSILON, name=norm_name)(x)
    return layers.ReLU(name=relu_name)(normalised)


def _convolve(
    x: Tensor,
    filters: int,
    kernel: int,
    name: str,
    seed: int,
    strides: int = 1,
    padding: str = "same",
) -> Tensor:
    from keras import initializers, layers

    # A seed of its own gives the layer the same start in every process.
    start = initializers.HeNormal(seed=zlib.crc32(f"{seed}/{name}".encode()) >> 1)
    return layers.Conv2D(
        filters,
        kernel,
        strides=strides,
        padding=padding,
        use_bias=False,
        kernel_initializer=start,
        name=f"{name}_conv",
    )(x)
