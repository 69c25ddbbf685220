"""One step of gradient descent, for a classifier or for the autoencoder.

Keras 3's `model.fit` fails on several workers, hence this loop body of our own.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

from cvd_core.settings.training import TrainingSettings
from cvd_ray.backbones.densenet import build_autoencoder
from cvd_ray.networks.definition import Network, Tensor, backbone_variables
from cvd_ray.training.feed import Batch
from cvd_ray.training.team import Team


@dataclass(frozen=True)
class Objective:
    variables: dict[str, keras.Variable]
    """All that training changes, BatchNorm's statistics included."""
    losses: Callable[[dict[str, Tensor], bool], Tensor]
    """Each row's loss, given a batch and whether this is training."""
    backbone: keras.Model | None


def classification(network: Network, *, frozen: bool) -> Objective:
    backbone = None if frozen else network.backbone

    def cross_entropy(batch: dict[str, Tensor], training: bool) -> Tensor:
        inputs = {
            name: batch[name] for name in ("features", "risk_factors", "masks") if name in batch
        }
        if backbone:
            inputs["features"] = backbone(_pixels(batch), training=training)
        return tf.nn.sigmoid_cross_entropy_with_logits(batch["labels"], network.head(inputs)[:, 0])

    variables = network.variables() if backbone else network.head.named_variables()
    return Objective(variables, cross_entropy, backbone)


def reconstruction(backbone: keras.Model, seed: int) -> Objective:
    autoencoder = build_autoencoder(backbone, seed)

    def squared_error(batch: dict[str, Tensor], training: bool) -> Tensor:
        redrawn = autoencoder(_pixels(batch), training=training)
        return tf.reduce_mean(tf.square(redrawn - _pixels(batch) / 255), axis=(1, 2, 3))

    return Objective(backbone_variables(autoencoder), squared_error, backbone)


def _pixels(batch: dict[str, Tensor]) -> Tensor:
    return tf.cast(batch["pixels"], tf.float32)


def learning_rate(settings: TrainingSettings, epoch: int, workers: int) -> float:
    """The rate in an epoch counted from 1, raised to suit the larger batch of several workers."""
    growth = workers if settings.optimizer == "sgd" else workers**0.5
    return (
        growth * settings.learning_rate * settings.decay ** ((epoch - 1) // settings.decay_epochs)
    )


class Learner:
    def __init__(self, objective: Objective, settings: TrainingSettings, team: Team) -> None:
        self.objective, self.settings, self.team = objective, settings, team
        self._trainable = [v for v in objective.variables.values() if v.trainable]
        layers = objective.backbone.layers if objective.backbone else []
        self._norms = [n for n in layers if isinstance(n, keras.layers.BatchNormalization)]
        for norm in self._norms:
            # The moving statistics then hold the last batch's, which `calibrate` pools.
            norm.momentum = 0.0
        self._optimizer = _optimizer(settings)
        if any(layer.compute_dtype == "float16" for layer in layers):
            self._optimizer = keras.optimizers.LossScaleOptimizer(self._optimizer)
        self._optimizer.build(self._trainable)
        self._step = tf.function(self._descend, autograph=False)
        self._loss = tf.function(self._summed_loss, autograph=False)
        self._moments = tf.function(self._batch_moments, autograph=False)

    def state(self) -> dict[str, keras.Variable]:
        """Everything that an interrupted run needs to go on."""
        optimizer = {f"optimizer/{n}": v for n, v in enumerate(self._optimizer.variables)}
        return self.objective.variables | optimizer

    def begin_epoch(self, epoch: int) -> float:
        rate = learning_rate(self.settings, epoch, self.team.size)
        self._optimizer.learning_rate = rate
        return rate

    def step(self, batch: Batch) -> float:
        """Learn from this worker's batch and the others'. Returns their summed loss."""
        return float(self._step(batch))

    def total_loss(self, batches: Iterable[Batch]) -> float:
        mine = sum(float(self._loss(batch, False)) for batch in batches)
        return float(self.team.sum([np.float32(mine)])[0])

    def calibrate(self, batches: Iterable[Batch]) -> None:
        """Measure BatchNorm's statistics afresh, over all workers, for the weights as they are.

        A moving average would lag behind the weights, badly so after a short run, and would differ
        from worker to worker.
        """
        if not self._norms:
            return
        sums, count = np.zeros(()), 0
        for batch in batches:
            mean, variance = self._moments(batch).numpy().astype(np.float64)
            sums, count = sums + np.stack([mean, variance + mean**2]), count + 1
        mean, square = np.asarray(self.team.sum([sums / (count * self.team.size)])[0])
        pooled = np.stack([mean, np.maximum(square - mean**2, 0)]).astype(np.float32)
        ends = np.cumsum([norm.moving_mean.shape[0] for norm in self._norms])
        for norm, own in zip(self._norms, np.split(pooled, ends[:-1], axis=1), strict=True):
            norm.moving_mean.assign(own[0])
            norm.moving_variance.assign(own[1])

    def _summed_loss(self, batch: dict[str, Tensor], training: bool) -> Tensor:
        return tf.reduce_sum(batch["weights"] * self.objective.losses(batch, training))

    def _descend(self, batch: dict[str, Tensor]) -> Tensor:
        with tf.GradientTape() as tape:
            loss = self._summed_loss(batch, True)
            share = self._optimizer.scale_loss(loss / (self.settings.batch_size * self.team.size))
        loss, *gradients = self.team.sum([loss, *tape.gradient(share, self._trainable)])
        self._optimizer.apply(gradients, self._trainable)
        return loss

    def _batch_moments(self, batch: dict[str, Tensor]) -> Tensor:
        self.objective.losses(batch, True)
        means = tf.concat([norm.moving_mean.value for norm in self._norms], 0)
        variances = tf.concat([norm.moving_variance.value for norm in self._norms], 0)
        return tf.stack([means, variances])


def _optimizer(settings: TrainingSettings) -> keras.Optimizer:
    if settings.optimizer == "sgd":
        return keras.optimizers.SGD(momentum=settings.momentum)
    return keras.optimizers.Adam() if settings.optimizer == "adam" else keras.optimizers.AdamW()
