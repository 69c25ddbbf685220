"""A head's MC-dropout passes under XLA: twice as quick as NumPy's, once TensorFlow is loaded."""

from collections.abc import Callable
from functools import lru_cache

import keras
import numpy as np
import tensorflow as tf

from cvd_core.targets.target import Target, Tensor
from cvd_ray.networks.head import MASKS, Head, Weights

_ROWS_AT_ONCE = 256


def compiled_passes(
    head: Head,
    target: Target,
    weights: Weights,
    masks: np.ndarray,
    features: np.ndarray | None,
    matrix: np.ndarray | None,
) -> np.ndarray:
    """What `Predictor.passes` gives, but for rounding."""
    given = {name: np.asarray(v, np.float32) for name, v in head.inputs(features, matrix).items()}
    count, scores = len(next(iter(given.values()))), _compiled(head, target)
    # XLA compiles for one shape, so the last batch is filled with repeats.
    batches = np.resize(np.arange(count), (-(-count // _ROWS_AT_ONCE), _ROWS_AT_ONCE))
    with tf.device("CPU"):
        fixed = tf.nest.map_structure(tf.constant, (weights, masks))
        pieces = [scores(*fixed, {n: v[rows, None] for n, v in given.items()}) for rows in batches]
    return np.vstack(pieces)[:count]


@lru_cache
def _compiled(head: Head, target: Target) -> Callable[..., Tensor]:
    def scores(weights: dict[str, Tensor], masks: Tensor, inputs: dict[str, Tensor]) -> Tensor:
        return target.score(keras.ops, head.outputs(keras.ops, weights, inputs | {MASKS: masks}))

    return tf.function(scores, autograph=False, jit_compile=True)
