"""A head's weights and masks into a model folder, and back. Needs no engine."""

import io
import json
from collections.abc import Mapping, Sequence

import numpy as np
import safetensors.numpy

from cvd_core.errors import InputError
from cvd_core.outputs import model_folder
from cvd_core.outputs.backbone_spec import BackboneSpec
from cvd_core.outputs.model_folder import HEAD, MASKS, STORED_MASKS, WEIGHTS
from cvd_core.outputs.model_index import HeadShape, ModelIndex
from cvd_core.outputs.training_provenance import TrainingProvenance
from cvd_ray.backbones.interface import SPEC_KEY, Backbone
from cvd_ray.networks.head import Weights, draw_masks, scale_masks

TRAINED_ON = "trained_on"
"""Where a weights file's header says what it has seen, in case it becomes another's `init`."""


def kept_units(shape: HeadShape, seed: int) -> np.ndarray:
    """The sampled networks of every model with this shape and seed."""
    return draw_masks(shape, STORED_MASKS, np.random.default_rng(seed))


def head_files(index: ModelIndex, weights: Weights) -> dict[str, bytes]:
    plain = {name: np.ascontiguousarray(values, np.float32) for name, values in weights.items()}
    files = {HEAD: safetensors.numpy.save(plain)}
    if index.head.dropout_units:
        masks = io.BytesIO()
        np.save(masks, kept_units(index.head, index.seed))
        files[MASKS] = masks.getvalue()
    return files


def backbone_files(
    backbone: Backbone, trained_on: Sequence[TrainingProvenance] = ()
) -> dict[str, bytes]:
    """A backbone's weights and its export."""
    return {WEIGHTS: weights_file(backbone.weights(), backbone.spec, trained_on)} | backbone.files()


def weights_file(
    weights: Weights, spec: BackboneSpec, trained_on: Sequence[TrainingProvenance]
) -> bytes:
    seen = json.dumps([splits.model_dump() for splits in trained_on])
    return safetensors.numpy.save(weights, {SPEC_KEY: spec.model_dump_json(), TRAINED_ON: seen})


def trained_on_in(header: Mapping[str, str]) -> tuple[TrainingProvenance, ...]:
    return tuple(map(TrainingProvenance.model_validate, json.loads(header.get(TRAINED_ON, "[]"))))


def read_head(folder: str, index: ModelIndex) -> Weights:
    content = model_folder.read_file(folder, index, HEAD if HEAD in index.files else WEIGHTS)
    return {n: w for n, w in safetensors.numpy.load(content).items() if n.startswith("head/")}


def read_masks(folder: str, index: ModelIndex, passes: int) -> np.ndarray | None:
    """The first `passes` dropout masks, [passes, units], ready to multiply by; None without."""
    if not index.head.dropout_units:
        return None
    kept = np.load(io.BytesIO(model_folder.read_file(folder, index, MASKS)), allow_pickle=False)
    if not 1 <= passes <= len(kept):
        raise InputError(f"passes must be from 1 to {len(kept)}, the masks that {folder} holds.")
    return scale_masks(kept[:passes], index.head)
