"""Photographs decoded and cropped once, as one small file each that any worker can fetch."""

import io
from collections.abc import Iterable

import numpy as np
import pandas as pd

from cvd_core import storage
from cvd_core.outputs.provenance import fingerprint
from cvd_ray.features.reading import patiently
from cvd_ray.photographs.version import CROPS_VERSION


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
            from cvd_ray.features.cropping import crop_all

            hashes |= crop_all(dict(missing.to_numpy()), self._folder, self._size)
        return keys.map(hashes.get)

    def locations(self, rows: pd.DataFrame, hashes: pd.Series) -> np.ndarray:
        named = zip(rows["file"].map(self._key), hashes[rows.index], strict=True)
        return np.array([crop_location(self._folder, *name) for name in named], dtype=object)

    def keep_only(self, files: Iterable[str]) -> None:
        """Delete every other crop, such as those of people who have withdrawn."""
        wanted = set(map(self._key, files))
        for key, digest in self._stored().items():
            if key not in wanted:
                storage.delete(crop_location(self._folder, key, digest))

    def _key(self, file: str) -> str:
        return fingerprint([file, self._size, CROPS_VERSION])

    def _stored(self) -> dict[str, str]:
        names = (storage.name(file.location) for file in storage.list_files(self._folder))
        parts = (name.removesuffix(".npy").partition("-") for name in names)
        return {key: digest for key, _, digest in parts}


def read_crop(location: str) -> np.ndarray:
    return np.load(io.BytesIO(patiently(lambda: storage.read_bytes(location))), allow_pickle=False)


def crop_location(folder: str, key: str, digest: str) -> str:
    return storage.join(folder, f"{key}-{digest}.npy")
