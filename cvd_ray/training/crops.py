"""Photographs decoded and cropped once, as one small file each that any worker can fetch."""

import io
from collections.abc import Iterable
from functools import partial

import numpy as np
import pandas as pd

from cvd_core import progress, storage
from cvd_core.errors import StorageError
from cvd_core.provenance import fingerprint
from cvd_ray.photographs.failures import PhotographError
from cvd_ray.photographs.preparation import content_hash, prepare
from cvd_ray.photographs.version import PREPROCESSING_VERSION

_PHOTOGRAPHS_A_TASK = 32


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

        hashes = {}
        with progress.task("Cropping photographs", len(photographs)) as work:
            blocks = -(-len(photographs) // _PHOTOGRAPHS_A_TASK)
            listed = ray.data.from_items(photographs.to_dict("records"), override_num_blocks=blocks)
            crop = partial(_store_crops, folder=self._folder, size=self._size)
            for done in listed.map_batches(crop, batch_size=None).iter_batches(batch_size=None):
                if failure := next(filter(None, done["failure"]), None):
                    raise StorageError(failure)
                hashes |= {k: h for k, h in zip(done["key"], done["hash"], strict=True) if h}
                work.advance(len(done["key"]))
        return hashes


def read_crop(location: str) -> np.ndarray:
    return np.load(io.BytesIO(storage.read_bytes(location)), allow_pickle=False)


def _location(folder: str, key: str, digest: str) -> str:
    return storage.join(folder, f"{key}-{digest}.npy")


def _store_crops(batch: dict[str, np.ndarray], folder: str, size: int) -> dict[str, list[str]]:
    keys = list(batch["key"])
    try:
        hashes = [_store_crop(*row, folder, size) for row in zip(keys, batch["uri"], strict=True)]
    except StorageError as error:
        # Returned, because Ray Data would log a raised error together with the batch's paths.
        return {"key": [""], "hash": [""], "failure": [str(error)]}
    return {"key": keys, "hash": hashes, "failure": [""] * len(keys)}


def _store_crop(key: str, uri: str, folder: str, size: int) -> str:
    """The photograph's content hash, or nothing if it cannot be used."""
    try:
        data = storage.read_bytes(uri)
        crop = prepare(data, size)
    except FileNotFoundError:
        raise StorageError(
            "A Ray worker cannot see a photograph that the driver can. "
            "Keep the photographs on s3://, or on a disk that every node mounts."
        ) from None
    except PhotographError:
        return ""
    file = io.BytesIO()
    np.save(file, crop)
    storage.write_bytes(_location(folder, key, content_hash(data)), file.getvalue())
    return content_hash(data)
