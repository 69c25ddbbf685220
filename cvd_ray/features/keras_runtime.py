"""The Keras backbone itself, for GPUs. It also runs, slowly, on a CPU."""

import keras
import numpy as np
import tensorflow as tf

from cvd_core.errors import InputError
from cvd_ray.networks.saving import load_backbone

_BATCH = 16
_POLICIES = {"float32": "float32", "bfloat16": "mixed_bfloat16"}


def gpu_precisions() -> list[str]:
    """The precisions that this process's GPU computes natively; none if it sees no GPU."""
    gpus = tf.config.list_physical_devices("GPU")
    if not gpus:
        return []
    capability = tf.config.experimental.get_device_details(gpus[0]).get("compute_capability", (0,))
    return ["float32", "bfloat16"] if capability >= (8,) else ["float32"]


class KerasBackbone:
    def __init__(self, model_folder: str, precision: str) -> None:
        if (native := gpu_precisions()) and precision not in native:
            raise InputError(f'A GPU does not have {precision}. Set precision = "float32".')
        # By default a recent GPU computes "float32" with 11 significant bits.
        tf.config.experimental.enable_tensor_float_32_execution(False)
        tf.config.experimental.enable_op_determinism()
        before = keras.config.dtype_policy()
        keras.config.set_dtype_policy(_POLICIES[precision])
        try:
            network = load_backbone(model_folder)
        finally:
            keras.config.set_dtype_policy(before)
        self._run = tf.function(
            lambda crops: network(tf.cast(crops, tf.float32), training=False), autograph=False
        )

    def encode(self, crops: np.ndarray) -> np.ndarray:
        """uint8 [n, size, size, 3] to float32 [n, d]."""
        # Always a whole batch: the choice of kernel, and so the rounding, follows the shape.
        batch = np.zeros((_BATCH, *crops.shape[1:]), np.uint8)
        features = []
        for start in range(0, len(crops), _BATCH):
            rows = crops[start : start + _BATCH]
            batch[: len(rows)] = rows
            features.append(self._run(batch).numpy()[: len(rows)])
        return np.concatenate(features)
