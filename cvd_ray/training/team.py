"""The workers that share each step."""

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
        if self.strategy is None:
            return tensors
        return self.strategy.run(_add_up, ([tf.convert_to_tensor(value) for value in tensors],))


def _add_up(tensors: list[tf.Tensor]) -> list[tf.Tensor]:
    return tf.distribute.get_replica_context().all_reduce("SUM", tensors)
