"""The one definition of every trained model: an optional backbone under a head.

Dropout masks are an input of the head rather than a layer's hidden state. Training, the
uncertainty passes and a deterministic pass (masks of ones) are then the same arithmetic, and
sampling never needs `training=True`, which would also switch BatchNorm to batch statistics.
"""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from cvd_core.outputs.model_folder import Architecture
from cvd_ray.backbones.densenet import build_densenet, he_normal

Tensor = Any


class Standardise(keras.Layer):
    """Subtracts a mean and divides by a scale, both learnt from the training rows."""

    def build(self, shape: tuple[int, ...]) -> None:
        self.mean = self.add_weight(shape[-1:], "zeros", trainable=False, name="mean")
        self.scale = self.add_weight(shape[-1:], "ones", trainable=False, name="scale")

    def call(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.scale


class Head(keras.Layer):
    """From `features`, raw `risk_factors` and `masks` to logits [n, passes].

    `masks` is [n, 1, units] in training, where each row has its own, and [1, passes, units] in
    scoring, where all rows meet the same ones.
    """

    def __init__(self, architecture: Architecture, feature_count: int, seed: int) -> None:
        super().__init__(name="head", dtype="float32")
        widths = {"features": feature_count, "risk_factors": len(architecture.risk_factors)}
        self.input_widths = {name: width for name, width in widths.items() if width}
        self.standardise = {name: Standardise(name=name, dtype="float32") for name in widths}
        for name, width in self.input_widths.items():
            self.standardise[name].build((1, width))
        self.clinical = _stack(
            "clinical", widths["risk_factors"], architecture.clinical_widths, seed
        )
        fused = feature_count + (architecture.clinical_widths or [widths["risk_factors"]])[-1]
        self.fusion = _stack("fusion", fused, architecture.fusion_widths, seed)
        self.logit = layers.Dense(1, kernel_initializer="zeros", name="logit", dtype="float32")
        self.logit.build((1, (architecture.fusion_widths or [fused])[-1]))
        # Small enough to start near a probability of a half, large enough to pass gradients on.
        self.logit.kernel.assign(0.5 * he_normal(seed, "logit")(self.logit.kernel.shape))
        self.built = True

    def call(self, inputs: dict[str, Tensor]) -> Tensor:
        branches = {name: self.standardise[name](inputs[name]) for name in self.input_widths}
        for layer in self.clinical:
            branches["risk_factors"] = layer(branches["risk_factors"])
        x = ops.expand_dims(ops.concatenate(list(branches.values()), axis=-1), axis=1)
        used = 0
        for depth, layer in enumerate(self.fusion):
            x = layer(x)
            if depth > 0:
                x = x * inputs["masks"][:, :, used : used + layer.units]
                used += layer.units
        return ops.squeeze(self.logit(x), axis=-1)

    def named_variables(self) -> dict[str, keras.Variable]:
        standardisers = [self.standardise[name] for name in self.input_widths]
        return _by_name("head", [*standardisers, *self.clinical, *self.fusion, self.logit])


class Network:
    """A model of the family, with weights drawn from `seed`."""

    def __init__(self, architecture: Architecture, seed: int = 0) -> None:
        self.architecture = architecture
        self.seed = seed
        self.backbone: keras.Model | None = None
        feature_count = 0
        if architecture.backbone and architecture.image_size:
            self.backbone = build_densenet(architecture.backbone, architecture.image_size, seed)
            feature_count = self.backbone.output.shape[-1]
        self.head = Head(architecture, feature_count, seed)

    def sampled_head(self) -> keras.Model:
        """Probabilities [n, passes] from a dictionary of the inputs that this model has.

        They are `features` [n, d], raw `risk_factors` [n, k] and `masks` [passes, units]. A model
        without dropout takes no masks and makes one pass.
        """
        inputs = {
            name: keras.Input((width,), name=name) for name, width in self.head.input_widths.items()
        }
        fed = dict(inputs)
        if self.architecture.dropout_units:
            inputs["masks"] = keras.Input((self.architecture.dropout_units,), name="masks")
            fed["masks"] = ops.expand_dims(inputs["masks"], axis=0)
        return keras.Model(inputs, ops.sigmoid(self.head(fed)), name="sampled_head")

    def variables(self) -> dict[str, keras.Variable]:
        """Every weight, under the name that it has in a weights file."""
        backbone = backbone_variables(self.backbone) if self.backbone else {}
        return backbone | self.head.named_variables()


def backbone_variables(backbone: keras.Model) -> dict[str, keras.Variable]:
    return _by_name("backbone", backbone.layers)


def values_of(variables: dict[str, keras.Variable]) -> dict[str, np.ndarray]:
    return {name: np.array(variable.numpy()) for name, variable in variables.items()}


def assign(variables: dict[str, keras.Variable], values: dict[str, np.ndarray]) -> None:
    for name, variable in variables.items():
        variable.assign(values[name])


def _by_name(prefix: str, parts: list[keras.Layer]) -> dict[str, keras.Variable]:
    return {f"{prefix}/{part.name}/{w.name}": w for part in parts for w in part.weights}


def _stack(name: str, width: int, widths: tuple[int, ...], seed: int) -> list[layers.Dense]:
    stack = []
    for depth, units in enumerate(widths, start=1):
        layer = layers.Dense(
            units,
            activation="relu",
            kernel_initializer=he_normal(seed, f"{name}{depth}"),
            name=f"{name}{depth}",
            dtype="float32",
        )
        layer.build((1, width))
        stack.append(layer)
        width = units
    return stack
