"""What descent minimises: a target's loss, or the autoencoder's."""

from collections.abc import Callable
from dataclasses import dataclass, field

import keras
import tensorflow as tf

from cvd_core.outputs.model_index import Recipe
from cvd_core.targets.target import Tensor
from cvd_ray.backbones.interface import Backbone
from cvd_ray.networks.head import COVARIATES, FEATURES, MASKS
from cvd_ray.networks.network import Network, Variables

Features = Callable[[Tensor, bool], Tensor]

# The probe has found the features' linear signal. At the full rate, their many weights would
# memorise the training rows before the rest of the head had learnt anything.
_FEATURES_RATE = 0.1


@dataclass(frozen=True)
class Objective:
    variables: Variables
    """All that training changes, BatchNorm's statistics included."""
    losses: Callable[[dict[str, Tensor], bool], Tensor]
    """Each row's loss, given a batch and whether this is training."""
    rates: dict[str, float] = field(default_factory=dict)
    """The share of the learning rate that a variable gets, where it is not all of it."""
    normalising: Backbone | None = None
    """A backbone that trains on each batch's statistics, and so needs its own measured."""


def prediction(network: Network, recipe: Recipe, features: Features | None = None) -> Objective:
    """`features` stands in for the backbone's own, so that several networks can share a trace."""
    backbone, head = network.backbone, network.head.head
    encode = features or (backbone.features if backbone else None)

    def losses(batch: dict[str, Tensor], training: bool) -> Tensor:
        inputs = {name: batch[name] for name in (FEATURES, COVARIATES) if name in batch}
        if encode:
            by_batch = training and not recipe.keeps_batch_statistics
            inputs[FEATURES] = encode(pixels_of(batch), by_batch)
        if "kept" in batch:
            inputs[MASKS] = tf.cast(batch["kept"], tf.float32) / (1 - head.shape.dropout)
        return network.target.loss(keras.ops, network.head(inputs), batch["labels"])

    if backbone:
        rates = {name: recipe.layer_decay**depth for name, depth in backbone.depths().items()}
        normalising = None if recipe.keeps_batch_statistics else backbone
        return Objective(network.variables(), losses, rates, normalising)
    is_slowed = recipe.averages_weights and head.feature_count
    rates = {f"head/{head.fused_layers[0]}/kernel": _FEATURES_RATE} if is_slowed else {}
    return Objective(network.variables(), losses, rates)


def reconstruction(backbone: Backbone, seed: int) -> Objective:
    autoencoder = backbone.autoencoder(seed)

    def squared_error(batch: dict[str, Tensor], training: bool) -> Tensor:
        redrawn = autoencoder.redraw(pixels_of(batch), training)
        return tf.reduce_mean(tf.square(redrawn - pixels_of(batch) / 255), axis=(1, 2, 3))

    return Objective(autoencoder.variables, squared_error, normalising=backbone)


def pixels_of(batch: dict[str, Tensor]) -> Tensor:
    return tf.cast(batch["pixels"], tf.float32)
