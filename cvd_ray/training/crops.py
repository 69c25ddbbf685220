"""Photographs decoded and cropped once, as one small file each that any worker can fetch."""

import io
from collections.abc import Iterable
from functools import cache, partial

import numpy as np
import pandas as pd
import pyarrow as pa

from cvd_core import progress, storage
from cvd_core.provenance import fingerprint
from cvd_ray.photographs.failures import PhotographError
from cvd_ray.photographs.guard import Taster
from cvd_ray.photographs.preparation import content_hash
from cvd_ray.photographs.version import PREPROCESSING_VERSION
from cvd_ray.scoring.reading import patiently
from cvd_ray.scoring.worker import or_failure, raise_if_failed, read_photograph

_PHOTOGRAPHS_A_TASK = 64
_WHOLE_BLOCKS = {"batch_size": None, "batch_format": "pyarrow"}


class CropStore:
    """A crop is named for its photograph's `file` key and content hash, so a listing tells all."""

    def __init__(self, folder: str, image_size: int) -> None:
        self._folder, self._size = folder, image_size

    def examine(self, rows: pd.DataFrame) -> pd.Series:
        """Store the crops that are missing. Returns content hashes, empty where unusable."""
        keys = rows["file"].map(self._key)
        hashes = self._stored()
        missing = pd.DataFrame({"key": keys, "uri": rows["image_uri"]})[~keys.isin(hashes)]
        if len(missing):
            hashes |= self._crop_all(missing.drop_duplicates("key"))
        return keys.map(hashes.get)

    def locations(self, rows: pd.DataFrame, hashes: pd.Series) -> np.ndarray:
        named = zip(rows["file"].map(self._key), hashes[rows.index], strict=True)
        return np.array([_location(self._folder, *name) for name in named], dtype=object)

    def keep_only(self, files: Iterable[str]) -> None:
        """Delete every other crop, such as those of people who have withdrawn."""
        wanted = set(map(self._key, files))
        for key, digest in self._stored().items():
            if key not in wanted:
                storage.delete(_location(self._folder, key, digest))

    def _key(self, file: str) -> str:
        return fingerprint([file, self._size, PREPROCESSING_VERSION])

    def _stored(self) -> dict[str, str]:
        names = (storage.name(file.location) for file in storage.list_files(self._folder))
        parts = (name.removesuffix(".npy").partition("-") for name in names)
        return {key: digest for key, _, digest in parts}

    def _crop_all(self, photographs: pd.DataFrame) -> dict[str, str]:
        import ray.data

        hashes: dict[str, str] = {}
        with progress.task("Cropping photographs", len(photographs)) as work:
            blocks = -(-len(photographs) // _PHOTOGRAPHS_A_TASK)
            listed = ray.data.from_items(photographs.to_dict("records"), override_num_blocks=blocks)
            crop = partial(_store_crops, folder=self._folder, size=self._size)
            for done in listed.map_batches(crop, **_WHOLE_BLOCKS).iter_batches(**_WHOLE_BLOCKS):
                raise_if_failed(done)
                hashes |= {row["key"]: row["hash"] for row in done.to_pylist() if row["hash"]}
                work.advance(len(done))
        return hashes


def read_crop(location: str) -> np.ndarray:
    return np.load(io.BytesIO(patiently(lambda: storage.read_bytes(location))), allow_pickle=False)


def _location(folder: str, key: str, digest: str) -> str:
    return storage.join(folder, f"{key}-{digest}.npy")


def _store_crops(batch: pa.Table, folder: str, size: int) -> pa.Table:
    def store() -> pa.Table:
        hashes = [_store_crop(row["key"], row["uri"], folder, size) for row in batch.to_pylist()]
        return pa.table({"key": batch["key"], "hash": hashes})

    return or_failure(store)


def _store_crop(key: str, uri: str, folder: str, size: int) -> str:
    """The photograph's content hash, or nothing if it cannot be used."""
    data, file = read_photograph(uri), io.BytesIO()
    try:
        np.save(file, _taster().inspect(data).crop(size))
    except PhotographError:
        return ""
    digest = content_hash(data)
    patiently(lambda: storage.write_bytes(_location(folder, key, digest), file.getvalue()))
    return digest


@cache
def _taster() -> Taster:
    """Ray would retry for ever a file that crashes the decoder. Decoding twice, once, is cheap."""
    return Taster()
