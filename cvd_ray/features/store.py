"""Finding photographs in the feature store, and reading what it holds of them."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core import storage
from cvd_core.errors import StorageError
from cvd_core.outputs import feature_store
from cvd_core.outputs.feature_store import KEY, READERS, Parts, crop_location, locations_below
from cvd_ray.features.encoders import Cropper, Encoder
from cvd_ray.features.reading import SHARE_IT, patiently
from cvd_ray.photographs.quality import Quality
from cvd_ray.photographs.version import CROPS_VERSION
from cvd_ray.threads import map_on_threads

GRADING = pa.schema(
    dict.fromkeys(["status", "reason", "content_hash"], pa.string())
    | {field.name: pa.float32() for field in fields(Quality)}
)
"""What became of a photograph, whichever model reads it."""

PARTITION_ROWS = 4096
_OWN = "store:"
_FAULT = f"{_OWN}fault"


@dataclass(frozen=True)
class Encoded:
    """Where the store holds each of some photographs. Nothing is read until it is asked for."""

    store: str
    places: pa.Table
    """`image_id`, why the file is unreadable if it is, and a part and row for each encoder."""

    @classmethod
    def of(
        cls, store: str, image_ids: pa.ChunkedArray, faults: pa.Array, found: dict[str, pa.Table]
    ) -> Self:
        """`found` has what `locate` gave for each encoder's name."""
        columns = {"image_id": image_ids, _FAULT: faults}
        for name, places in found.items():
            if pc.any(pc.and_(faults.is_null(), places["part"].is_null())).as_py():
                raise _gone(store)
            columns |= {f"{_OWN}{name}:{key}": places[key] for key in ("part", "row")}
        return cls(store, pa.table(columns))

    def partitions(self, rows: pa.Table, size: int = PARTITION_ROWS) -> Iterator[pa.Table]:
        """Yield `rows`, one a photograph, in pieces that carry their places.

        `Encoded(store, piece)` reads a piece anywhere. They come in order of `image_id`, as the
        store is filled, so that each needs few parts.
        """
        for name in self.places.column_names[1:]:
            rows = rows.append_column(name, self.places[name])
        rows = rows.combine_chunks()
        order = pc.sort_indices(self.places["image_id"])
        for start in range(0, len(rows), size):
            yield _with_own_dictionaries(rows.take(order[start : start + size]))

    def read(self, encoder: Encoder) -> tuple[pa.Table, np.ndarray]:
        """Return each photograph's grading, and the features [n, width] of those that are `ok`."""
        rows = self._read(encoder.name, pa.field("features", pa.list_(pa.float32())))
        graded = pc.sum(pc.equal(rows["status"], "ok"), min_count=0).as_py()
        values = pc.list_flatten(rows["features"]).to_numpy()
        return rows.select(GRADING.names), values.reshape(graded, encoder.width)

    def grading(self, encoder: Encoder | Cropper) -> pa.Table:
        """Return each photograph's status, reason, content hash and quality."""
        return self._read(encoder.name)

    def batches(self, encoder: Encoder) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the numbers and features of the `ok` photographs, a few thousand at a time."""
        for piece in self.partitions(pa.table({"number": np.arange(len(self.places))})):
            grading, features = replace(self, places=piece).read(encoder)
            if len(features):
                yield piece["number"].filter(pc.equal(grading["status"], "ok")).to_numpy(), features

    def crop_locations(self, cropper: Cropper) -> list[str | None]:
        """Return what to give `read_crop` for each photograph; None unless it is `ok`."""
        folder, grading = storage.join(self.store, cropper.name), self.grading(cropper)
        return [
            crop_location(folder, row["content_hash"]) if row["status"] == "ok" else None
            for row in grading.select(["status", "content_hash"]).to_pylist()
        ]

    def _read(self, name: str, *further: pa.Field) -> pa.Table:
        schema, faults = pa.schema([*GRADING, *further]), self.places[_FAULT]
        wanted = pa.table(
            {key: self.places[f"{_OWN}{name}:{key}"] for key in ("part", "row")}
            | {"number": np.arange(len(faults))}
        ).filter(faults.is_null())
        groups = wanted.group_by("part", use_threads=False).aggregate(
            [("row", "list"), ("number", "list")]
        )

        def read(group: int) -> pa.Table:
            location = storage.join(self.store, name, groups["part"][group].as_py())
            try:
                part = patiently(lambda: feature_store.read_part(location, schema.names))
            except FileNotFoundError:
                raise _gone(self.store) from None
            return part.take(groups["row_list"][group].values).cast(schema)

        threads = READERS if storage.is_s3(self.store) else 1
        pieces = map_on_threads(read, range(len(groups)), threads=threads)
        found = pa.concat_tables([schema.empty_table(), *pieces])
        positions = np.full(len(faults), -1)
        positions[pc.list_flatten(groups["number_list"]).to_numpy()] = np.arange(len(found))
        rows = found.take(pa.array(positions, mask=positions < 0))
        rows = rows.set_column(0, "status", rows["status"].fill_null("unreadable"))
        return rows.set_column(1, "reason", pc.coalesce(faults, rows["reason"]))


def _with_own_dictionaries(piece: pa.Table) -> pa.Table:
    """A piece of a dictionary column would carry the whole dictionary to its worker."""
    columns = [
        column.cast(column.type.value_type).dictionary_encode()
        if pa.types.is_dictionary(column.type)
        else column
        for column in piece.columns
    ]
    return pa.table(columns, piece.column_names)


def _gone(store: str) -> StorageError:
    return StorageError(
        f"Features in {store} were deleted during the run, or a Ray worker cannot see the folder. "
        f"Run it again. {SHARE_IT}"
    )


def read_crop(location: str) -> np.ndarray:
    """Return a stored crop: uint8 RGB [size, size, 3]."""
    return np.load(io.BytesIO(patiently(lambda: storage.read_bytes(location))), allow_pickle=False)


def locate(store: str, encoder: Encoder | Cropper, files: pa.Table) -> pa.Table:
    """Return the `part` and `row` of each file as it now is; null if it is not stored.

    Rows of files that have since changed are deleted.
    """
    folder = storage.join(store, encoder.name)
    if isinstance(encoder, Cropper):
        _forget_lost_crops(folder)
    parts = Parts(folder, KEY)
    positions = pc.index_in(_keys(files), _keys(parts.rows))
    if _remove_superseded(parts, files, positions):
        parts = Parts(folder, KEY)
        positions = pc.index_in(_keys(files), _keys(parts.rows))
    absent, at = positions.is_null().to_numpy(), positions.fill_null(0).to_numpy()
    numbers = np.searchsorted(parts.starts, at, side="right") - 1
    names = pa.array(map(storage.name, parts.locations), pa.string())
    part = pa.DictionaryArray.from_arrays(pa.array(numbers, pa.int32(), mask=absent), names)
    return pa.table({"part": part, "row": pa.array(at - parts.starts[numbers], pa.int32())})


def count_lacking(store: str, encoder: Encoder, image_ids: pa.ChunkedArray) -> int:
    """Return how many of these photographs have no stored features, going by their names alone."""
    stored = Parts(storage.join(store, encoder.name), ["image_id"]).rows["image_id"]
    return len(image_ids) - pc.sum(pc.is_in(image_ids, stored), min_count=0).as_py()


def _remove_superseded(parts: Parts, files: pa.Table, positions: pa.ChunkedArray) -> bool:
    new_or_changed = files["image_id"].filter(
        pc.and_(positions.is_null(), files["stamp"].is_valid())
    )
    return parts.remove(pc.is_in(parts.rows["image_id"], new_or_changed))


def _forget_lost_crops(folder: str) -> None:
    parts = Parts(folder, ["status", "content_hash"])
    names = (storage.name(file).removesuffix(".npy") for file in locations_below(folder, ".npy"))
    lost = pc.invert(pc.is_in(parts.rows["content_hash"], pa.array(names, pa.string())))
    parts.remove(pc.and_(lost, pc.equal(parts.rows["status"], "ok")))


def _keys(rows: pa.Table) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(rows["stamp"], rows["image_id"], "/")


def forget_old_crops(store: str) -> None:
    """Delete what releases that decode or crop differently have stored."""
    _delete_encoders(store, lambda name: f"-{CROPS_VERSION}-" not in name)


def forget_backbones(stores: str, fingerprints: set[str]) -> None:
    """Delete these backbones' features, in every precision, from all stores below a folder."""
    if fingerprints:
        _delete_encoders(stores, lambda name: name.partition("-")[0] in fingerprints)


def _delete_encoders(below: str, is_unwanted: Callable[[str], bool]) -> None:
    for folder in set(map(storage.parent, locations_below(below, ".parquet"))):
        if is_unwanted(storage.name(folder)):
            storage.delete_folder(folder)
