"""A trained model's folder: its index and its files.

The folder holds no identifier and no person's row, and nothing in it is code. Each training puts
its files in a subfolder of their own and then publishes the index that points to them, so a reader
meets the old model or the new one.
"""

import hashlib
import io
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import ValidationError

from cvd_core import storage
from cvd_core.catalogue import ModelKind
from cvd_core.errors import InputError
from cvd_core.outputs.freshness import MODEL_INDEX
from cvd_core.outputs.model_index import (
    CLINICAL_WIDTHS,
    DROPOUT,
    FUSION_WIDTHS,
    Architecture,
    ModelIndex,
)
from cvd_core.outputs.provenance import fingerprint, require_known_format
from cvd_core.outputs.training_provenance import (  # noqa
    CohortSplit,
    Record,
    describe_cohort,
    describe_split,
    may_evaluate,
)
from cvd_core.outputs.training_provenance import TrainingProvenance as Exposure  # noqa
from cvd_core.outputs.training_provenance import learnt_from as exposures_to  # noqa

HEAD = "head.safetensors"
WEIGHTS = "weights.safetensors"
"""The backbone's weights. In format version 1 it holds the head's as well."""
MASKS = "masks.npy"
MODEL_CARD = "model-card.md"
LEARNING_CURVES = "learning-curves.csv"
STORED_MASKS = 1000

_FILES_PREFIX = "files-"


def architecture_of(kind: ModelKind, backbone: str, image_size: int) -> Architecture:
    shape: dict[str, Any] = {"risk_factors": kind.risk_factors}
    if kind.uses_photograph:
        shape |= {"backbone": backbone, "image_size": image_size}
    if kind.family == "network":
        clinical = CLINICAL_WIDTHS if kind.risk_factors else ()
        shape |= {"clinical_widths": clinical, "fusion_widths": FUSION_WIDTHS, "dropout": DROPOUT}
    return Architecture(**shape)


class Scale(Record):
    mean: float
    scale: float


def read_index(folder: str) -> ModelIndex:
    location = storage.join(folder, MODEL_INDEX)
    try:
        fields = json.loads(storage.read_bytes(location))
        require_known_format(fields["format_version"], location)
        return ModelIndex.model_validate(fields)
    except FileNotFoundError:
        raise InputError(f"{folder} is not a model folder (no {MODEL_INDEX}).") from None
    except (ValueError, KeyError, TypeError, ValidationError):
        raise InputError(f"{location} is damaged, or was not written by cvd.") from None


def find_index(folder: str) -> ModelIndex | None:
    """The index, or None if no model has been published here."""
    return read_index(folder) if storage.exists(storage.join(folder, MODEL_INDEX)) else None


def files_folder(folder: str, index: ModelIndex) -> str:
    """Where the weights, masks and exports of this index lie."""
    return storage.join(folder, _FILES_PREFIX + fingerprint(index.files)[:12])


def read_file(folder: str, index: ModelIndex, name: str) -> bytes:
    location = storage.join(files_folder(folder, index), name)
    try:
        content = storage.read_bytes(location)
    except FileNotFoundError:
        raise InputError(f"{location} is missing. Copy the whole model folder.") from None
    if hashlib.sha256(content).hexdigest() != index.files.get(name):
        raise InputError(f"{location} is damaged: it is not the file that {MODEL_INDEX} lists.")
    return content


def read_masks(folder: str, index: ModelIndex, passes: int) -> np.ndarray | None:
    """The first `passes` dropout masks, [passes, units], ready to multiply by; None without."""
    if not index.head.dropout_units:
        return None
    kept = np.load(io.BytesIO(read_file(folder, index, MASKS)), allow_pickle=False)
    if not 1 <= passes <= len(kept):
        raise InputError(f"passes must be from 1 to {len(kept)}, the masks that {folder} holds.")
    return scale_masks(kept[:passes], index.head)


def draw_masks(head: Any, count: int, random: np.random.Generator) -> np.ndarray:
    """Which units each of `count` sampled networks keeps."""
    return random.random((count, head.dropout_units)) >= head.dropout


def scale_masks(kept: np.ndarray, head: Any) -> np.ndarray:
    return kept.astype(np.float32) / np.float32(1 - head.dropout)


def publish(
    folder: str, index: ModelIndex, files: Mapping[str, bytes], documents: Mapping[str, bytes]
) -> ModelIndex:
    """Write the `files` that the model needs and `documents` for people, then the index."""
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    index = index.model_copy(update={"files": digests})
    here = files_folder(folder, index)
    for name, content in files.items():
        storage.write_bytes(storage.join(here, name), content)
    for name, content in documents.items():
        storage.write_bytes(storage.join(folder, name), content)
    storage.write_bytes(storage.join(folder, MODEL_INDEX), index.model_dump_json(indent=2).encode())
    for earlier in {storage.parent(file.location) for file in storage.list_files(folder)} - {here}:
        if storage.relative(earlier, folder).startswith(_FILES_PREFIX):
            storage.delete_folder(earlier)
    return index
