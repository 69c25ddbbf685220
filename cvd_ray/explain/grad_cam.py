"""Grad-CAM (Selvaraju et al., ICCV 2017) on the backbone's last feature map."""

import keras
import numpy as np
import tensorflow as tf

from cvd_core.outputs.model_folder import read_index, read_masks
from cvd_ray.backbones.densenet import FEATURE_MAP
from cvd_ray.networks.saving import load_network


class GradCam:
    def __init__(self, folder: str, passes: int) -> None:
        """For a model that reads photographs, under the dropout masks that it scores with."""
        # Ray leaves GPUs visible to a task that asked for none, and TensorFlow would fill them.
        tf.config.set_visible_devices([], "GPU")
        network = load_network(folder)
        backbone: keras.Model = network.backbone
        outputs = (backbone.get_layer(FEATURE_MAP).output, backbone.output)
        self._encode = keras.Model(backbone.input, outputs)
        self._head = network.head
        self._masks = tf.expand_dims(read_masks(folder, read_index(folder), passes), axis=0)

    def heat(self, crop: np.ndarray, risk_factors: np.ndarray | None, positive: bool) -> np.ndarray:
        """Where the crop speaks for the predicted class, from 0 to 1, at the map's resolution."""
        feature_map, features = self._encode(crop[None].astype(np.float32), training=False)
        inputs = {"features": features, "masks": self._masks}
        if risk_factors is not None:
            inputs["risk_factors"] = tf.constant(risk_factors[None], tf.float32)
        with tf.GradientTape() as tape:
            tape.watch(features)
            # The logit, because a probability near 0 or 1 has no gradient left in float32.
            logit = tf.reduce_mean(self._head(inputs))
        # The features are the map's spatial means, so their gradient is Grad-CAM's channel weight.
        weights = tape.gradient(logit, features).numpy()[0]
        heat = np.maximum(feature_map.numpy()[0] @ (weights if positive else -weights), 0)
        return heat / heat.max() if heat.any() else heat
