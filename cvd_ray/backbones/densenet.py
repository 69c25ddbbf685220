"""DenseNet-BC (Huang et al., 2017), and the U-Net autoencoder that pretrains it.

Layers have the names and order of `keras.applications`, whose weight files therefore load.
"""

import zlib
from typing import NamedTuple

import keras
import numpy as np
from keras import KerasTensor, layers

FEATURE_MAP = "feature_map"

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406])
_IMAGENET_SD = np.array([0.229, 0.224, 0.225])


class Size(NamedTuple):
    blocks: tuple[int, int, int, int]
    growth: int


SIZES = {
    "densenet169": Size((6, 12, 32, 32), growth=32),
    "densenet121": Size((6, 12, 24, 16), growth=32),
    "densenet-tiny": Size((1, 2, 2, 1), growth=12),
}


def he_normal(seed: int, layer_name: str) -> keras.Initializer:
    """An initialiser that gives a layer the same start in every process."""
    return keras.initializers.HeNormal(seed=zlib.crc32(f"{seed}/{layer_name}".encode()) >> 1)


def build_densenet(name: str, image_size: int, seed: int) -> keras.Model:
    """A backbone from 0-255 RGB pixels [n, size, size, 3] to pooled features [n, d]."""
    blocks, growth = SIZES[name]
    pixels = keras.Input((image_size, image_size, 3), name="pixels")
    x = layers.Rescaling(
        (1 / (255 * _IMAGENET_SD)).tolist(),
        (-_IMAGENET_MEAN / _IMAGENET_SD).tolist(),
        name="standardise",
    )(pixels)
    x = _convolve(layers.ZeroPadding2D(3)(x), 2 * growth, 7, "conv1", seed, 2, "valid")
    x = layers.ZeroPadding2D(1)(_activate(x, "conv1"))
    x = layers.MaxPooling2D(3, strides=2, name="pool1")(x)
    for stage, depth in enumerate(blocks, start=2):
        for block in range(1, depth + 1):
            x = _grow(x, growth, f"conv{stage}_block{block}", seed)
        if stage < 5:
            x = _convolve(_activate(x, f"pool{stage}"), x.shape[-1] // 2, 1, f"pool{stage}", seed)
            x = layers.AveragePooling2D(2, name=f"pool{stage}_pool")(x)
    x = layers.ReLU(name=FEATURE_MAP)(_batch_norm("bn")(x))
    features = layers.GlobalAveragePooling2D(name="features", dtype="float32")(x)
    backbone = keras.Model(pixels, features, name="backbone")
    # Filters that sum to zero start out seeing vessels rather than the camera's colour cast.
    stem = backbone.get_layer("conv1_conv").kernel
    stem.assign(stem - keras.ops.mean(stem, axis=(0, 1), keepdims=True))
    return backbone


def build_autoencoder(backbone: keras.Model, seed: int) -> keras.Model:
    """A U-Net that shares the backbone's layers and redraws its input on a scale of 0 to 1."""
    x = backbone.get_layer(FEATURE_MAP).output
    for source in ("pool4", "pool3", "pool2", "conv1"):
        skip = backbone.get_layer(f"{source}_relu").output
        filters = max(8, skip.shape[-1] // 8)
        x = layers.Concatenate()([_enlarge(x, skip), skip])
        x = layers.ReLU()(_convolve(x, filters, 3, f"up_{source}", seed))
    x = layers.Conv2D(3, 1, kernel_initializer="zeros", name="redraw")(x)
    redrawn = layers.Activation("sigmoid", dtype="float32")(_enlarge(x, backbone.input))
    return keras.Model(backbone.input, redrawn, name="autoencoder")


def _enlarge(x: KerasTensor, like: KerasTensor) -> KerasTensor:
    return layers.Resizing(like.shape[1], like.shape[2], interpolation="nearest")(x)


def _grow(x: KerasTensor, growth: int, name: str, seed: int) -> KerasTensor:
    new = _convolve(_activate(x, f"{name}_0"), 4 * growth, 1, f"{name}_1", seed)
    new = _convolve(_activate(new, f"{name}_1"), growth, 3, f"{name}_2", seed)
    return layers.Concatenate(name=f"{name}_concat")([x, new])


def _batch_norm(name: str) -> keras.Layer:
    return layers.BatchNormalization(epsilon=1.001e-5, name=name)


def _activate(x: KerasTensor, name: str) -> KerasTensor:
    return layers.ReLU(name=f"{name}_relu")(_batch_norm(f"{name}_bn")(x))


def _convolve(
    x: KerasTensor,
    filters: int,
    kernel: int,
    name: str,
    seed: int,
    strides: int = 1,
    padding: str = "same",
) -> KerasTensor:
    return layers.Conv2D(
        filters,
        kernel,
        strides=strides,
        padding=padding,
        use_bias=False,
        kernel_initializer=he_normal(seed, name),
        name=f"{name}_conv",
    )(x)
