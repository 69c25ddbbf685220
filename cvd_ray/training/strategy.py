"""The distribution strategy: how workers share each step."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import tensorflow as tf


@dataclass(frozen=True)
class Strategy:
    """Each worker keeps ordinary variables; TensorFlow only adds tensors up across workers.

    Equal starts and equal gradients keep the weights equal, and one worker can save or export
    them without the others, which mirrored variables do not allow.
    """

    rank: int = 0
    size: int = 1
    collective: tf.distribute.Strategy | None = None

    @classmethod
    def join(cls, rank: int, size: int, *, on_gpus: bool = False) -> Self:
        """Call this before any other TensorFlow operation."""
        # TensorFlow's server listens on every interface, so a lone worker goes without.
        if size == 1:
            return cls()
        kinds = tf.distribute.experimental.CommunicationImplementation
        options = tf.distribute.experimental.CommunicationOptions(
            implementation=kinds.NCCL if on_gpus else kinds.RING
        )
        return cls(rank, size, tf.distribute.MultiWorkerMirroredStrategy(None, options))

    def of_first(self, values: np.ndarray) -> np.ndarray:
        """The first worker's values, on every worker."""
        return np.asarray(self.sum([values * np.float32(self.rank == 0)])[0])

    def sum(self, tensors: list[Any]) -> list[Any]:
        """Each tensor added up over the workers. All must have one type."""
        if self.collective is None:
            return tensors
        # One exchange of one vector is quicker than one for each of some hundreds of layers.
        flat = tf.concat([tf.reshape(tensor, [-1]) for tensor in tensors], 0)
        (total,) = self.collective.experimental_local_results(self.collective.run(_add_up, (flat,)))
        parts = tf.split(total, [math.prod(tensor.shape) for tensor in tensors])
        return [tf.reshape(part, like.shape) for part, like in zip(parts, tensors, strict=True)]


def _add_up(values: tf.Tensor) -> tf.Tensor:
    # The copy gives the tensor this replica's device, without which it cannot be reduced.
    return tf.distribute.get_replica_context().all_reduce("SUM", tf.identity(values))
