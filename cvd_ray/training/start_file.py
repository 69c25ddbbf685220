"""The backbone's first weights, kept in the work folder where every worker can read them."""

import json
from dataclasses import dataclass

import safetensors.numpy
from safetensors import safe_open

from cvd_core import storage
from cvd_ray.networks.head import Weights
from cvd_ray.training.curves import Curves

_PRETRAINING = "pretraining"


@dataclass(frozen=True)
class Pretrained:
    """What the autoencoder did."""

    curves: Curves
    photographs: int


def write_start(location: str, weights: Weights, pretrained: Pretrained) -> None:
    header = {_PRETRAINING: json.dumps([pretrained.curves, pretrained.photographs])}
    storage.write_bytes(location, safetensors.numpy.save(weights, header))


def read_weights(location: str) -> Weights:
    return safetensors.numpy.load(storage.read_bytes(location))


def read_pretrained(location: str) -> Pretrained:
    with storage.local_copy(location) as path, safe_open(path, "numpy") as file:
        return Pretrained(*json.loads(file.metadata()[_PRETRAINING]))
