"""A network into a model folder, and back."""

import hashlib
import io
import json
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
import safetensors.numpy

from cvd_core.errors import InputError
from cvd_core.outputs import model_folder
from cvd_core.outputs.model_folder import MASKS, STORED_MASKS, WEIGHTS, ModelIndex, Scale
from cvd_ray import backbones
from cvd_ray.backbones.interface import Backbone
from cvd_ray.export import export_backbone, export_head
from cvd_ray.networks import network
from cvd_ray.networks.definition import Network, backbone_variables, values_of
from cvd_ray.networks.head import Head
from cvd_ray.networks.stored import read_head
from cvd_ray.photographs.version import PREPROCESSING_VERSION


def backbone_fingerprint(backbone: keras.Model) -> str:
    """The same for any two backbones that turn a crop into the same features."""
    weights = safetensors.numpy.save(values_of(backbone_variables(backbone)))
    return hashlib.sha256(f"{backbone.input.shape}".encode() + weights).hexdigest()[:32]


def save_network(
    network: Network,
    folder: str,
    name: str,
    *,
    documents: Callable[[ModelIndex], Mapping[str, bytes]] = lambda index: {},
    backbone_export: Mapping[str, bytes] | None = None,
    **facts: Any,
) -> ModelIndex:
    """Publish a model folder. `facts` are further fields of its index.

    `backbone_export` saves exporting again a backbone that several models share.
    """
    # The weights say what they have seen, in case they become another study's `init`.
    exposure = json.dumps([seen.model_dump() for seen in facts.get("trained_on", ())])
    weights = safetensors.numpy.save(values_of(network.variables()), {"trained_on": exposure})
    files = {WEIGHTS: weights} | export_head(network.sampled_head())
    if network.architecture.dropout_units:
        files[MASKS] = _masks_file(network)
    if network.backbone:
        files |= backbone_export or export_backbone(network.backbone)
        facts["backbone_fingerprint"] = backbone_fingerprint(network.backbone)
        facts["preprocessing_version"] = PREPROCESSING_VERSION
    facts.setdefault("fingerprint", hashlib.sha256(weights).hexdigest()[:32])
    index = ModelIndex(
        name=name,
        architecture=network.architecture,
        normalisation=_normalisation(network),
        seed=network.seed,
        **facts,
    )
    return model_folder.publish(folder, index, files, documents(index))


def load_network(folder: str) -> network.Network:
    """The model in `folder` as Keras layers, with its weights."""
    index = model_folder.read_index(folder)
    head = network.HeadLayer(Head.of(index), read_head(folder, index))
    return network.Network(load_backbone(folder) if index.backbone else None, head, index.target)


def load_backbone(folder: str) -> Backbone:
    """The backbone of the model in `folder`, with its weights."""
    index = model_folder.read_index(folder)
    if index.backbone is None:
        raise InputError(f"The model in {folder} does not read photographs.")
    backbone = backbones.build(index.backbone, index.seed)
    backbone.assign(safetensors.numpy.load(model_folder.read_file(folder, index, WEIGHTS)))
    return backbone


def _masks_file(network: Network) -> bytes:
    random = np.random.default_rng(network.seed)
    file = io.BytesIO()
    np.save(file, model_folder.draw_masks(network.architecture, STORED_MASKS, random))
    return file.getvalue()


def _normalisation(network: Network) -> dict[str, Scale]:
    names = network.architecture.risk_factors
    if not names:
        return {}
    means, scales = network.head.standardise["risk_factors"].get_weights()
    return {
        name: Scale(mean=mean, scale=scale)
        for name, mean, scale in zip(names, means.tolist(), scales.tolist(), strict=True)
    }
