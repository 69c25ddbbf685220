"""A model in Keras: an optional backbone under a head."""

from collections.abc import Mapping

import keras
import numpy as np
import tensorflow as tf

from cvd_core.targets.target import Target, Tensor
from cvd_ray.backbones.interface import Backbone
from cvd_ray.networks.head import MASKS, Head, Weights, is_learnt_by_descent

Variables = dict[str, keras.Variable]


class HeadLayer(keras.Layer):
    """The head with weights that Keras can train. It stays in float32 under mixed precision."""

    def __init__(self, head: Head, weights: Weights) -> None:
        super().__init__(name="head", dtype="float32")
        self.head = head
        self.named_variables: Variables = {
            name: self.add_weight(
                values.shape,
                "zeros",
                trainable=is_learnt_by_descent(name),
                name=name.replace("/", "_"),
            )
            for name, values in sorted(weights.items())
        }
        assign(self.named_variables, weights)
        self.built = True

    def call(self, inputs: dict[str, Tensor]) -> Tensor:
        weights = {name: variable.value for name, variable in self.named_variables.items()}
        return self.head.outputs(keras.ops, weights, inputs)


class Network:
    def __init__(self, backbone: Backbone | None, head: HeadLayer, target: Target) -> None:
        self.backbone, self.head, self.target = backbone, head, target

    def variables(self) -> Variables:
        """Every weight, under the name that it has in a weights file."""
        of_backbone = self.backbone.variables() if self.backbone else {}
        return of_backbone | dict(self.head.named_variables)

    def passes(
        self, features: Tensor | None, matrix: Tensor | None, masks: np.ndarray | None
    ) -> Tensor:
        """What `Predictor.passes` gives, as a tensor that gradients pass through."""
        return self.target.score(keras.ops, self._outputs(features, matrix, masks))

    def feature_gradients(
        self, features: np.ndarray, matrix: np.ndarray | None, masks: np.ndarray | None
    ) -> np.ndarray:
        """The direction in which each row's features raise its score, [n, d]."""
        watched = tf.constant(features, tf.float32)
        with tf.GradientTape() as tape:
            tape.watch(watched)
            outputs = self._outputs(watched, matrix, masks)
            # A lone output rises with the score, and unlike a probability it never saturates.
            is_lone = outputs.shape[-1] == 1
            rising = outputs[..., 0] if is_lone else self.target.score(keras.ops, outputs)
            means = tf.reduce_mean(rising, axis=1)
        return np.asarray(tape.gradient(means, watched))

    def _outputs(
        self, features: Tensor | None, matrix: Tensor | None, masks: np.ndarray | None
    ) -> Tensor:
        read = self.head.head.inputs(features, matrix)
        inputs = {name: tf.cast(values, tf.float32)[:, None] for name, values in read.items()}
        return self.head(inputs if masks is None else inputs | {MASKS: tf.constant(masks)})


def values_of(variables: Mapping[str, keras.Variable]) -> Weights:
    return {name: np.array(variable.numpy()) for name, variable in variables.items()}


def assign(variables: Mapping[str, keras.Variable], values: Mapping[str, np.ndarray]) -> None:
    for name, variable in variables.items():
        variable.assign(values[name])
