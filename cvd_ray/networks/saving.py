"""A model folder's weights as Keras layers."""

import safetensors.numpy

from cvd_core.errors import InputError
from cvd_core.outputs import model_folder
from cvd_ray import backbones
from cvd_ray.backbones.interface import Backbone
from cvd_ray.networks.head import Head
from cvd_ray.networks.network import HeadLayer, Network
from cvd_ray.networks.stored import read_head


def load_network(folder: str) -> Network:
    """The model in `folder`, with its weights."""
    index = model_folder.read_index(folder)
    head = HeadLayer(Head.of(index), read_head(folder, index))
    return Network(load_backbone(folder) if index.backbone else None, head, index.target)


def load_backbone(folder: str) -> Backbone:
    """The backbone of the model in `folder`, with its weights."""
    index = model_folder.read_index(folder)
    if index.backbone is None:
        raise InputError(f"The model in {folder} does not read photographs.")
    backbone = backbones.build(index.backbone, index.seed)
    weights = model_folder.read_file(folder, index, model_folder.WEIGHTS)
    backbone.assign(safetensors.numpy.load(weights))
    return backbone
