"""Steps of gradient descent, traced once and used for any number of fits.

Keras 3's `model.fit` fails on several workers, hence this loop body of our own.
"""

from collections.abc import Iterable
from functools import partial

import numpy as np
import tensorflow as tf

from cvd_core.outputs.model_index import Recipe
from cvd_core.targets.target import Tensor
from cvd_ray.networks.head import Weights
from cvd_ray.networks.network import Variables, assign, values_of
from cvd_ray.training.feed import Batch
from cvd_ray.training.objectives import Objective, pixels_of
from cvd_ray.training.optimizers import build_optimizer
from cvd_ray.training.strategy import Strategy

_traced = partial(tf.function, autograph=False)


class Learner:
    def __init__(
        self,
        objective: Objective,
        recipe: Recipe,
        strategy: Strategy | None = None,
        *,
        xla: bool = False,
        float16: bool = False,
    ) -> None:
        self.objective, self.strategy = objective, strategy or Strategy()
        self._batch_size = recipe.batch_size
        trainable = {name: v for name, v in objective.variables.items() if v.trainable}
        self._trainable = list(trainable.values())
        self._optimizer = build_optimizer(recipe, trainable, objective.rates, scales_loss=float16)
        self._sums = {
            name: tf.Variable(tf.zeros(variable.shape))
            for name, variable in trainable.items()
            if recipe.averages_weights
        }
        self._steps_summed = 0
        self._unused = values_of(self._optimizer_state())
        # XLA cannot compile an exchange between workers, so then it gets only what lies before.
        is_alone = self.strategy.size == 1
        if xla and not is_alone:
            self._gradients = _traced(self._gradients, jit_compile=True)  # type: ignore[method-assign]
        self._learn = _traced(self._descend_through, jit_compile=xla and is_alone)
        self._loss = _traced(partial(self._summed_loss, training=False))
        if backbone := objective.normalising:
            self._moments = _traced(lambda batch: backbone.batch_moments(pixels_of(batch)))

    def state(self) -> Variables:
        """Everything that an interrupted run needs to go on."""
        return self.objective.variables | self._optimizer_state()

    def start_from(self, weights: Weights) -> None:
        """Take these weights, and forget any earlier fit."""
        assign(self.state(), self._unused | weights)

    def learn(self, batch: Batch, rate: float) -> float:
        """Learn from this worker's batch and the others'. Returns their summed loss."""
        steps = max(1, int(batch["weights"][:: self._batch_size].sum()))
        self._steps_summed += steps
        return float(self._learn(batch, tf.constant(steps), tf.constant(rate, tf.float32)))

    def take_average(self) -> Weights:
        """The mean of each averaged weight over the steps since the last call."""
        steps, self._steps_summed = self._steps_summed, 0
        means = {name: total.numpy() / np.float32(steps) for name, total in self._sums.items()}
        for name, total in self._sums.items():
            total.assign(np.zeros_like(means[name]))
        return means

    def total_loss(self, batches: Iterable[Batch]) -> float:
        mine = sum(float(self._loss(batch)) for batch in batches)
        return float(self.strategy.sum([np.float32(mine)])[0])

    def calibrate(self, batches: Iterable[Batch]) -> None:
        """Measure BatchNorm's statistics afresh, over all workers, for the weights as they are.

        A moving average would lag behind the weights, badly so after a short run, and would differ
        from worker to worker.
        """
        backbone = self.objective.normalising
        if not (norms := backbone.batch_norms() if backbone else []):
            return
        sums, count = np.zeros(()), 0
        for batch in batches:
            mean, variance = self._moments({"pixels": batch["pixels"]}).numpy().astype(np.float64)
            sums, count = sums + np.stack([mean, variance + mean**2]), count + 1
        mean, square = np.asarray(self.strategy.sum([sums / (count * self.strategy.size)])[0])
        pooled = np.stack([mean, np.maximum(square - mean**2, 0)]).astype(np.float32)
        ends = np.cumsum([norm.moving_mean.shape[0] for norm in norms])
        for norm, own in zip(norms, np.split(pooled, ends[:-1], axis=1), strict=True):
            norm.moving_mean.assign(own[0])
            norm.moving_variance.assign(own[1])

    def _optimizer_state(self) -> Variables:
        return {f"optimizer/{n}": v for n, v in enumerate(self._optimizer.variables)}

    def _summed_loss(self, batch: dict[str, Tensor], training: bool) -> Tensor:
        return tf.reduce_sum(batch["weights"] * self.objective.losses(batch, training))

    def _gradients(self, batch: dict[str, Tensor]) -> list[Tensor]:
        """The summed loss, then this worker's share of the mean loss's gradients."""
        with tf.GradientTape() as tape:
            loss = self._summed_loss(batch, True)
            share = self._optimizer.scale_loss(loss / (self._batch_size * self.strategy.size))
        return [loss, *tape.gradient(share, self._trainable)]

    def _descend(self, batch: dict[str, Tensor]) -> Tensor:
        loss, *gradients = self.strategy.sum(self._gradients(batch))
        self._optimizer.apply(gradients, self._trainable)
        for name, total in self._sums.items():
            total.assign_add(self.objective.variables[name].value)
        return loss

    def _descend_through(self, batch: dict[str, Tensor], steps: Tensor, rate: Tensor) -> Tensor:
        """A head's step is quicker than a call from Python, so one call takes several."""
        self._optimizer.learning_rate = rate
        size = self._batch_size
        if batch["weights"].shape[0] == size:
            return self._descend(batch)
        by_step = {name: tf.reshape(v, (-1, size, *v.shape[1:])) for name, v in batch.items()}

        def one_more(step: Tensor, loss: Tensor) -> tuple[Tensor, Tensor]:
            return step + 1, loss + self._descend({name: v[step] for name, v in by_step.items()})

        _, loss = tf.while_loop(
            lambda step, _: step < steps, one_more, (0, 0.0), parallel_iterations=1
        )
        return loss
