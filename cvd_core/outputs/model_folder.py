"""A trained model's folder: its index, its files, and the splits that it may be evaluated on.

The folder holds no identifier and no person's row, and nothing in it is code. Each training puts
its files in a subfolder of their own and then publishes the index that points to them, so a reader
meets the old model or the new one.
"""

import hashlib
import io
import json
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from cvd_core import storage, tables
from cvd_core.catalogue import ModelKind
from cvd_core.errors import InputError
from cvd_core.outputs.freshness import MODEL_INDEX
from cvd_core.outputs.provenance import (
    FORMAT_VERSION,
    fingerprint,
    package_versions,
    require_known_format,
)
from cvd_core.splits import EXTERNAL, INTERNAL, is_internal
from cvd_core.study import Study

WEIGHTS = "weights.safetensors"
MASKS = "masks.npy"
MODEL_CARD = "model-card.md"
LEARNING_CURVES = "learning-curves.csv"
STORED_MASKS = 1000

# The paper gives the number of layers but not their widths.
CLINICAL_WIDTHS = (16, 16, 16, 16, 16)
FUSION_WIDTHS = (128, 64, 64, 32)
DROPOUT = 0.3

_FILES_PREFIX = "files-"


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Architecture(Record):
    """The shape of a network. With no widths it is a logistic regression."""

    backbone: Literal["densenet169", "densenet121", "densenet-tiny"] | None = None
    image_size: int | None = None
    risk_factors: tuple[str, ...] = ()
    clinical_widths: tuple[int, ...] = ()
    fusion_widths: tuple[int, ...] = ()
    dropout: float = 0.0

    @property
    def dropout_units(self) -> int:
        """The length of a mask: dropout follows every fusion layer but the first."""
        return sum(self.fusion_widths[1:])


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


class CohortSplit(Record):
    """How a cohort was divided, told without naming anyone."""

    cohort: str
    seed: int
    internal_fraction: float
    seeded: bool
    """False if a manifest brought its own split."""
    everyone: str
    """One digest of all the cohort's people together."""
    people: dict[str, str]
    """The same for each split."""


class Exposure(Record):
    """Splits of a cohort that a model was trained or pretrained on."""

    cohort: CohortSplit
    splits: tuple[str, ...]


class ModelIndex(Record):
    format_version: int = FORMAT_VERSION
    name: str
    fingerprint: str
    """Of the training rows and the settings."""
    architecture: Architecture
    normalisation: dict[str, Scale] = {}
    """For the reader: the head applies it itself."""
    backbone_fingerprint: str | None = None
    preprocessing_version: int | None = None
    seed: int = 0
    trained_on: tuple[Exposure, ...] = ()
    control_fraction: float = 1.0
    """The share of controls kept. Adding its logarithm to a logit restores the prevalence."""
    synthetic: bool = False
    settings: dict[str, Any] = {}
    counts: dict[str, int] = {}
    packages: dict[str, str] = Field(default_factory=package_versions)
    files: dict[str, str] = {}
    """The SHA-256 of each file."""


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
    if not index.architecture.dropout_units:
        return None
    kept = np.load(io.BytesIO(read_file(folder, index, MASKS)), allow_pickle=False)
    if not 1 <= passes <= len(kept):
        raise InputError(f"passes must be from 1 to {len(kept)}, the masks that {folder} holds.")
    return scale_masks(kept[:passes], index.architecture)


def draw_masks(architecture: Architecture, count: int, random: np.random.Generator) -> np.ndarray:
    """Which units each of `count` sampled networks keeps."""
    return random.random((count, architecture.dropout_units)) >= architecture.dropout


def scale_masks(kept: np.ndarray, architecture: Architecture) -> np.ndarray:
    return kept.astype(np.float32) / np.float32(1 - architecture.dropout)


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


def describe_split(name: str, rows: pd.DataFrame, seed: int, fraction: float) -> CohortSplit:
    """From the `person_id` and `split` columns of a cohort."""
    people = rows[["person_id", "split"]].dropna().drop_duplicates().sort_values("person_id")
    divided = people[people["split"] != EXTERNAL]
    by_seed = is_internal(divided["person_id"], seed, fraction)
    return CohortSplit(
        cohort=name,
        seed=seed,
        internal_fraction=fraction,
        seeded=bool((by_seed == (divided["split"] == INTERNAL)).all()),
        everyone=fingerprint(people["person_id"].tolist()),
        people={str(s): fingerprint(ids.tolist()) for s, ids in people.groupby("split").person_id},
    )


def describe_cohort(study: Study, name: str) -> CohortSplit:
    rows = tables.read_table(study.layout.cohort(name), ["person_id", "split"]).to_pandas()
    return describe_split(name, rows, study.seed, study.definitions.internal_fraction)


def exposures_to(
    index: ModelIndex, cohort: CohortSplit, *, brought: bool = False
) -> list[Exposure]:
    """What the model has learnt from this cohort, which is known by its name or by its people.

    A development cohort may have been both renamed and refreshed. So unless the model was
    `brought` from another study, one that it does not know is taken to be one that it does.
    """
    known = [
        seen
        for seen in index.trained_on
        if seen.cohort.cohort == cohort.cohort or seen.cohort.everyone == cohort.everyone
    ]
    return known if known or brought or EXTERNAL in cohort.people else list(index.trained_on)


def may_evaluate(
    index: ModelIndex, cohort: CohortSplit, split: str, *, brought: bool = False
) -> bool:
    """Whether nobody in this split can have been used to train or pretrain the model."""
    return all(
        split not in seen.splits and split != EXTERNAL and _same_division(seen.cohort, cohort)
        for seen in exposures_to(index, cohort, brought=brought)
    )


def _same_division(then: CohortSplit, now: CohortSplit) -> bool:
    """Whether everyone who is held out now was held out then, or had not yet arrived.

    It is enough that one of the two splits still has exactly the same people.
    """
    if then.people.items() & now.people.items():
        return True
    same_hash = (then.seed, then.internal_fraction) == (now.seed, now.internal_fraction)
    return then.seeded and now.seeded and same_hash
