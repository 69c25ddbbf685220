"""The Keras backbone itself, for GPUs. It also runs, slowly, on a CPU."""

import keras
import numpy as np
import tensorflow as tf

from cvd_core.errors import InputError
from cvd_ray.features.encoders import Encoder
from cvd_ray.gpus import own_gpu_precisions

_BATCH = 16
_POLICIES = {"float32": "float32", "bfloat16": "mixed_bfloat16", "float16": "mixed_float16"}


class GpuBackbone:
    def __init__(self, encoder: Encoder) -> None:
        native = own_gpu_precisions()
        if native and encoder.precision not in native:
            raise InputError(f'A GPU does not have {encoder.precision}. Set precision = "float32".')
        # By default a recent GPU computes "float32" with 11 significant bits.
        tf.config.experimental.enable_tensor_float_32_execution(False)
        tf.config.experimental.enable_op_determinism()
        before = keras.config.dtype_policy()
        keras.config.set_dtype_policy(_POLICIES[encoder.precision])
        try:
            backbone = encoder.backbone()
        finally:
            keras.config.set_dtype_policy(before)
        self._run = tf.function(
            lambda crops: backbone.features(tf.cast(crops, tf.float32), training=False),
            autograph=False,
        )

    def encode(self, crops: np.ndarray) -> np.ndarray:
        """Return float32 [n, width] for uint8 [n, size, size, 3]."""
        # Always a whole batch: the choice of kernel, and so the rounding, follows the shape.
        batch = np.zeros((_BATCH, *crops.shape[1:]), np.uint8)
        features = []
        for start in range(0, len(crops), _BATCH):
            rows = crops[start : start + _BATCH]
            batch[: len(rows)] = rows
            features.append(self._run(batch).numpy()[: len(rows)])
        return np.concatenate(features)
