"""The feature store: immutable Parquet parts, in one folder for each encoder.

A row is found by its photograph's `image_id` and `stamp` (size, and modification time or ETag).
Parts are published whole, and a key that occurs twice is read once, so a run may die at any moment.
A folder of crops holds, beside its parts, one file a crop, named for the row's `content_hash`.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cvd_core import storage
from cvd_core.layout import Layout
from cvd_core.provenance import fingerprint

KEY = ["image_id", "stamp"]
PRETRAINING = "(pretraining)"
"""The store of a pretraining manifest's photographs. No cohort can have this name."""
READERS = 8
"""Enough threads to hide the latency of S3."""


def all_stores(layout: Layout) -> str:
    """Return the folder that holds one store for each cohort."""
    return layout.work("features")


def store_of(layout: Layout, cohort: str) -> str:
    return storage.join(all_stores(layout), cohort)


def crop_location(folder: str, content_hash: str) -> str:
    return storage.join(folder, f"{content_hash}.npy")


def locations_below(folder: str, suffix: str) -> list[str]:
    return [found for found in storage.list_locations(folder) if found.endswith(suffix)]


def write_part(folder: str, rows: pa.Table) -> None:
    # Named for its keys, so that work done twice leaves one part.
    name = fingerprint(rows.select(KEY).to_pydict())
    with storage.publishing(storage.join(folder, f"{name}.parquet")) as draft:
        pq.write_table(rows, draft, compression="none", use_dictionary=False)


def read_part(location: str, columns: list[str] | None = None) -> pa.Table:
    with storage.open_input(location) as file:
        return pq.ParquetFile(file).read(columns, use_threads=False)


def _read_if_sound(location: str, columns: list[str]) -> pa.Table | None:
    try:
        return read_part(location, columns)
    except pa.ArrowInvalid:  # cut short while out/ was being copied, say; it will be made again
        storage.delete(location)
        return None


class Parts:
    """Some text columns of every part below a folder. The features stay on disk."""

    def __init__(self, folder: str, columns: list[str]) -> None:
        listed = locations_below(folder, ".parquet")
        with ThreadPoolExecutor(READERS if storage.is_s3(folder) else 1) as threads:
            read = list(threads.map(partial(_read_if_sound, columns=columns), listed))
        found = {place: rows for place, rows in zip(listed, read, strict=True) if rows is not None}
        self.locations = list(found)
        self.starts = np.cumsum([0, *map(len, found.values())])
        """Where each part begins in `rows`."""
        empty = pa.schema(dict.fromkeys(columns, pa.string())).empty_table()
        self.rows = pa.concat_tables([empty, *found.values()]).combine_chunks()

    def remove(self, unwanted: pa.ChunkedArray) -> bool:
        """Delete the rows that this mask marks. Return whether this object is now outdated."""
        marks = unwanted.to_numpy()
        for location, gone in zip(self.locations, np.split(marks, self.starts[1:]), strict=False):
            if gone.any():
                if not gone.all():
                    write_part(storage.parent(location), read_part(location).filter(~gone))
                storage.delete(location)
        return bool(marks.any())


def keep_only(store: str, image_ids: pa.Array | pa.ChunkedArray) -> None:
    """Delete the features and crops of all other photographs."""
    _remove(store, lambda stored: pc.invert(pc.is_in(stored, image_ids)))


def forget_photographs(layout: Layout, cohort: str, image_ids: pa.Array | pa.ChunkedArray) -> None:
    """Delete the features and crops of these photographs of a cohort, as after a withdrawal."""
    _remove(store_of(layout, cohort), lambda stored: pc.is_in(stored, image_ids))
    forget_pretraining(layout)


def forget_pretraining(layout: Layout) -> None:
    """Delete the crops that no cohort's `image_id` leads to: pretraining's, and release 0.2.0's."""
    storage.delete_folder(store_of(layout, PRETRAINING))
    storage.delete_folder(layout.work("training", "crops"))


def _remove(store: str, is_unwanted: Callable[[pa.ChunkedArray], pa.ChunkedArray]) -> None:
    storage.discard_unfinished(store)
    parts = Parts(store, ["image_id"])
    parts.remove(is_unwanted(parts.rows["image_id"]))
    crops = set(locations_below(store, ".npy"))
    for folder in set(map(storage.parent, crops)):
        hashes = Parts(folder, ["content_hash"]).rows["content_hash"].to_pylist()
        crops -= {crop_location(folder, digest) for digest in hashes}
    for crop in crops:
        storage.delete(crop)
