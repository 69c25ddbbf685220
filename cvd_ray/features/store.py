"""The feature store: immutable Parquet parts, in one folder for each encoder.

A row is found by its photograph's `image_id` and `stamp` (size, and modification time or ETag).
Parts are published whole, and a key that occurs twice is read once, so a run may die at any moment.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cvd_core import storage
from cvd_core.outputs.model_folder import ModelIndex, files_folder
from cvd_core.outputs.provenance import fingerprint
from cvd_ray.features.reading import read_ahead
from cvd_ray.photographs.quality import Quality
from cvd_ray.photographs.version import CROPS_VERSION

QUALITY_COLUMNS = [field.name for field in fields(Quality)]
KEY = ["image_id", "stamp"]
OUTCOME = pa.schema(
    dict.fromkeys(["status", "reason", "content_hash"], pa.string())
    | dict.fromkeys(QUALITY_COLUMNS, pa.float32())
)
"""What became of a photograph, whichever model reads it."""


@dataclass(frozen=True)
class Encoder:
    """A backbone, and how it is run."""

    folder: str
    """Holds backbone.xml and backbone.bin."""
    fingerprint: str
    image_size: int
    precision: str = "float32"
    runtime: str = "auto"
    model: str | None = None
    """A model folder with the same backbone, without which TensorFlow cannot run it."""

    @classmethod
    def of(cls, model: str, index: ModelIndex) -> Self:
        size = index.architecture.image_size
        if not (index.backbone_fingerprint and size):
            raise ValueError("This model does not read photographs.")
        return cls(files_folder(model, index), index.backbone_fingerprint, size, model=model)

    @property
    def name(self) -> str:
        """Equal for encoders whose features can stand in for each other."""
        # The runtimes agree in float32, but round bfloat16 in different places.
        rounding = self.precision + ("" if self.precision == "float32" else f"-{self.runtime}")
        return f"{self.fingerprint}-{CROPS_VERSION}-{rounding}"


def write_part(folder: str, rows: pa.Table) -> None:
    # Named for its keys, so that work done twice leaves one part.
    name = fingerprint(rows.select(KEY).to_pydict())
    with storage.publishing(storage.join(folder, f"{name}.parquet")) as draft:
        pq.write_table(rows, draft, compression="none", use_dictionary=False)


def _part_locations(folder: str) -> list[str]:
    return [f.location for f in storage.list_files(folder) if f.location.endswith(".parquet")]


def _read_part(location: str, columns: list[str] | None = None) -> pa.Table:
    with storage.open_input(location) as file:
        return pq.ParquetFile(file).read(columns, use_threads=False)


def _read_if_sound(location: str, columns: list[str]) -> pa.Table | None:
    try:
        return _read_part(location, columns)
    except pa.ArrowInvalid:  # cut short while out/ was being copied, say; it will be made again
        storage.delete(location)
        return None


class Parts:
    """Some small columns of every part below a folder. The features stay on disk."""

    def __init__(self, folder: str, columns: list[str]) -> None:
        listed = _part_locations(folder)
        read = read_ahead(partial(_read_if_sound, columns=columns), listed, depth=8)
        found = {place: rows for place, rows in zip(listed, read, strict=True) if rows is not None}
        self.locations = list(found)
        self._starts = np.cumsum([0, *map(len, found.values())])
        schema = pa.unify_schemas([pa.schema(dict.fromkeys(KEY, pa.string())), OUTCOME])
        empty = schema.empty_table().select(columns)
        self.rows = pa.concat_tables([empty, *found.values()])

    def _slices(self, values: np.ndarray) -> list[tuple[str, np.ndarray]]:
        return list(zip(self.locations, np.split(values, self._starts[1:-1]), strict=False))

    def find(self, photographs: pa.Table) -> pa.ChunkedArray:
        """Each photograph's position in `rows`; null if it is not stored as it now is."""
        return pc.index_in(_keys(photographs), _keys(self.rows))

    def remove(self, unwanted: np.ndarray) -> None:
        """Delete the rows that this mask marks. The object is outdated afterwards."""
        for location, gone in self._slices(unwanted):
            if gone.any():
                if not gone.all():
                    write_part(storage.parent(location), _read_part(location).filter(~gone))
                storage.delete(location)

    def features(self, positions: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Part by part: indices into `positions`, and their features. -1 asks for nothing."""
        asked = np.flatnonzero(positions >= 0)
        asker = np.full(len(self.rows), -1)
        asker[positions[asked]] = asked
        needed = [(place, rows) for place, rows in self._slices(asker) if (rows >= 0).any()]
        parts = read_ahead(lambda part: _read_part(part[0], ["features"]), needed, depth=8)
        for (_, rows), part in zip(needed, parts, strict=True):
            values = pc.list_flatten(part["features"].filter(rows >= 0)).to_numpy()
            yield rows[rows >= 0], values.reshape((rows >= 0).sum(), -1)


def _keys(rows: pa.Table) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(rows["stamp"], rows["image_id"], "/")


def keep_only(store: str, image_ids: pa.ChunkedArray) -> None:
    """Delete features of other photographs, such as a withdrawn person's, and of old crops."""
    storage.discard_unfinished(store)
    _delete_encoders(store, lambda name: f"-{CROPS_VERSION}-" not in name)
    parts = Parts(store, ["image_id"])
    parts.remove(pc.invert(pc.is_in(parts.rows["image_id"], image_ids)).to_numpy())


def forget_backbones(stores: str, fingerprints: set[str]) -> None:
    """Delete these backbones' features, in every precision, from all stores below a folder."""
    if fingerprints:
        _delete_encoders(stores, lambda name: name.partition("-")[0] in fingerprints)


def _delete_encoders(below: str, is_unwanted: Callable[[str], bool]) -> None:
    for folder in set(map(storage.parent, _part_locations(below))):
        if is_unwanted(storage.name(folder)):
            storage.delete_folder(folder)


def remove_superseded(folder: str, photographs: pa.Table) -> np.ndarray:
    """Delete the rows of files that have since changed. Returns which photographs are stored."""
    parts = Parts(folder, KEY)
    present = photographs.filter(photographs["stamp"].is_valid())
    same_name = pc.is_in(parts.rows["image_id"], present["image_id"])
    parts.remove(pc.and_not(same_name, pc.is_in(_keys(parts.rows), _keys(present))).to_numpy())
    return parts.find(photographs).is_valid().to_numpy()
