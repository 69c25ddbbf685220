"""The workers that share each step."""

import math
from dataclasses import dataclass
from typing import Any, Self

import tensorflow as tf


@dataclass(frozen=True)
class Team:
    """Each worker keeps ordinary variables; the strategy only adds tensors up across workers.

    Equal starts and equal gradients keep the weights equal, and one worker can save or export
    them without the others, which mirrored variables do not allow.
    """

    rank: int = 0
    size: int = 1
    strategy: tf.distribute.Strategy | None = None

    @classmethod
    def join(cls, rank: int, size: int) -> Self:
        """Call this before any other TensorFlow operation."""
        # The strategy's server listens on every interface, so a lone worker goes without.
        return cls(rank, size, tf.distribute.MultiWorkerMirroredStrategy() if size > 1 else None)

    def sum(self, tensors: list[Any]) -> list[Any]:
        """Each tensor added up over the workers. All must have one type."""
        if self.strategy is None:
            return tensors
        # One exchange of one vector is quicker than one for each of some hundreds of layers.
        flat = tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], 0)
        (total,) = self.strategy.experimental_local_results(self.strategy.run(_add_up, (flat,)))
        parts = tf.split(total, [math.prod(tensor.shape) for tensor in tensors])
        return [tf.reshape(part, like.shape) for part, like in zip(parts, tensors, strict=True)]


def _add_up(values: tf.Tensor) -> tf.Tensor:
    # The copy gives the tensor this replica's device, without which it cannot be reduced.
    return tf.distribute.get_replica_context().all_reduce("SUM", tf.identity(values))
