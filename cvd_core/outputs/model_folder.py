"""A trained model's folder: its index and its files.

The folder holds no identifier and no person's row, and nothing in it is code. Each training puts
its files in a subfolder of their own and then publishes the index that points to them, so a reader
meets the old model or the new one.
"""

import hashlib
import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from pydantic import ValidationError

from cvd_core import storage
from cvd_core.errors import InputError
from cvd_core.outputs.freshness import MODEL_INDEX
from cvd_core.outputs.model_index import (
    ModelIndex,
)
from cvd_core.provenance import fingerprint, require_known_format

HEAD = "head.safetensors"
WEIGHTS = "weights.safetensors"
"""The backbone's weights. In format version 1 it holds the head's as well."""
MASKS = "masks.npy"
MODEL_CARD = "model-card.md"
LEARNING_CURVES = "learning-curves.csv"
STORED_MASKS = 1000

_FILES_PREFIX = "files-"


@dataclass(frozen=True)
class StoredFile:
    """A file that several models share, such as a frozen backbone's."""

    location: str
    digest: str

    @classmethod
    def at(cls, location: str) -> Self:
        return cls(location, _digest(storage.read_bytes(location)))

    def copy_to(self, location: str) -> None:
        """On one disk the copy is a hard link, so thirty models do not hold thirty backbones."""
        with storage.local_copy(self.location) as source, storage.publishing(location) as draft:
            draft.unlink(missing_ok=True)
            try:
                draft.hardlink_to(source)
            except OSError:
                shutil.copyfile(source, draft)


def _digest(content: bytes | StoredFile) -> str:
    return (
        content.digest if isinstance(content, StoredFile) else hashlib.sha256(content).hexdigest()
    )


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


def publish(
    folder: str,
    index: ModelIndex,
    files: Mapping[str, bytes | StoredFile],
    documents: Mapping[str, bytes],
) -> ModelIndex:
    """Write the `files` that the model needs and `documents` for people, then the index."""
    digests = {name: _digest(content) for name, content in files.items()}
    index = index.model_copy(update={"files": digests})
    here = files_folder(folder, index)
    for name, content in files.items():
        if isinstance(content, StoredFile):
            content.copy_to(storage.join(here, name))
        else:
            storage.write_bytes(storage.join(here, name), content)
    for name, content in documents.items():
        storage.write_bytes(storage.join(folder, name), content)
    storage.write_bytes(storage.join(folder, MODEL_INDEX), index.model_dump_json(indent=2).encode())
    for earlier in {storage.parent(file.location) for file in storage.list_files(folder)} - {here}:
        if storage.relative(earlier, folder).startswith(_FILES_PREFIX):
            storage.delete_folder(earlier)
    return index
