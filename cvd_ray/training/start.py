"""The backbone's first weights, kept in the work folder where every worker can read them."""

import json
from dataclasses import dataclass, field

import keras
import numpy as np
import safetensors.numpy
from safetensors import safe_open

from cvd_core import storage
from cvd_core.outputs.model_folder import Exposure
from cvd_core.settings.training import TrainingSettings
from cvd_ray.backbones.densenet import build_densenet
from cvd_ray.backbones.pretrained import load_pretrained
from cvd_ray.networks.definition import assign, backbone_variables, values_of


@dataclass(frozen=True)
class Start:
    weights: dict[str, np.ndarray] = field(default_factory=dict)
    """Empty for a random start."""
    trained_on: tuple[Exposure, ...] = ()
    curves: list[dict[str, float]] = field(default_factory=list)
    photographs: int = 0
    """How many the autoencoder learnt from."""

    def apply(self, backbone: keras.Model | None) -> None:
        if backbone and self.weights:
            assign(backbone_variables(backbone), self.weights)


def write_start(
    location: str,
    backbone: keras.Model,
    *,
    trained_on: tuple[Exposure, ...] = (),
    curves: list[dict[str, float]] | None = None,
    photographs: int = 0,
) -> None:
    history = [[seen.model_dump() for seen in trained_on], curves or [], photographs]
    weights = values_of(backbone_variables(backbone))
    storage.write_bytes(location, safetensors.numpy.save(weights, {"history": json.dumps(history)}))


def read_start(location: str) -> Start:
    with storage.local_copy(location) as path, safe_open(path, "numpy") as file:
        seen, curves, photographs = json.loads(file.metadata()["history"])
        weights = {name: file.get_tensor(name) for name in file.offset_keys()}
    return Start(weights, tuple(map(Exposure.model_validate, seen)), curves, photographs)


def import_start(location: str, settings: TrainingSettings, seed: int) -> None:
    """Store the weights that `init` names. Workers then need neither the file nor a network."""
    backbone = build_densenet(settings.backbone, settings.image_size, seed)
    trained_on = load_pretrained(backbone, settings.backbone, settings.init)
    write_start(location, backbone, trained_on=trained_on)
