"""Where in a photograph a model found its evidence, by the backbone's own method."""

import threading
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from cvd_core.outputs.model_index import ModelIndex
from cvd_ray import backbones
from cvd_ray.environment import load_tensorflow
from cvd_ray.scoring.models import Model

if TYPE_CHECKING:
    from cvd_ray.networks.network import Network

_keras_in_use = threading.Lock()


def saliency_method(index: ModelIndex) -> str | None:
    return backbones.family_of(index.backbone.name).saliency_method if index.backbone else None


def saliency(
    model: Model, crop: np.ndarray, features: np.ndarray, matrix: np.ndarray, *, raising: bool
) -> np.ndarray:
    """Return a coarse grid, from 0 to 1, of where the crop raises or else lowers the score."""
    with _keras_in_use:
        # Only gradients need TensorFlow, so most workers never import it.
        load_tensorflow()
        import tensorflow as tf

        # Ray leaves GPUs visible to a task that asked for none.
        with tf.device("/CPU:0"):
            network = _network(model.folder, model.identity)
            assert network.backbone
            slope = network.feature_gradients(features[None], matrix[None], model.predictor.masks)
            return np.asarray(network.backbone.saliency(crop, slope[0] if raising else -slope[0]))


@lru_cache(maxsize=1)
def _network(folder: str, identity: str) -> "Network":
    from cvd_ray.networks.saving import load_network

    return load_network(folder)
