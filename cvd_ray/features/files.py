"""What can be told of the photographs without opening them."""

import os
from collections import Counter
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from cvd_core import storage
from cvd_core.errors import StorageError
from cvd_ray.features.reading import patiently
from cvd_ray.photographs.decoding import size_fault

MISSING = "the file is missing"
_SLICE = 20_000
# One person's folder may simply have been emptied; this many point to a share that is not there.
_MISSING_BELOW_A_MOUNT = 20


def look_up(photographs: pa.Table) -> pa.Table:
    """`image_id` and `image_uri`, with the `stamp` of each file or the `fault` that it has."""
    return patiently(lambda: _look_up(photographs.select(["image_id", "image_uri"])))


def total_bytes(files: pa.Table) -> int:
    """Return the size of all the files, which their stamps begin with."""
    sizes = pc.list_element(pc.split_pattern(files["stamp"], ":", max_splits=1), 0)
    return pc.sum(sizes.cast(pa.int64()), min_count=0).as_py()


def _look_up(photographs: pa.Table) -> pa.Table:
    uris = photographs["image_uri"]
    # S3 is listed a folder at a time, which slices would repeat.
    remote = any(storage.is_s3(uri) for uri in uris.drop_null()[:1].to_pylist())
    step = len(uris) if remote else _SLICE
    text = partial(pa.array, type=pa.string())
    stamps, faults, missing = [], [], Counter[str]()
    for start in range(0, len(uris), step):
        wanted = uris[start : start + step].to_pylist()
        found = storage.stat_many(filter(None, wanted))
        infos = [found.get(uri) for uri in wanted]
        stamps.append(text([f"{info.size}:{info.version}" if info else None for info in infos]))
        faults.append(text([size_fault(info.size) if info else MISSING for info in infos]))
        absent = (uri for uri in wanted if uri and uri not in found and not storage.is_s3(uri))
        missing.update(os.path.dirname(os.path.realpath(uri)) for uri in absent)
    _refuse_unmounted_shares(missing)
    stamped = photographs.append_column("stamp", pa.chunked_array(stamps, pa.string()))
    return stamped.append_column("fault", pa.chunked_array(faults, pa.string()))


def _refuse_unmounted_shares(missing: Counter[str]) -> None:
    """An unmounted share looks like an empty folder, with every file below it missing."""
    below = Counter[str]()
    for folder, count in missing.items():
        while not os.path.isdir(folder):
            folder = os.path.dirname(folder)
        below[folder] += count
    for folder, count in below.items():
        if count >= _MISSING_BELOW_A_MOUNT and not os.listdir(folder):
            # The folder itself may be named for a person.
            raise StorageError(
                f"{count:,} photographs should lie below one empty folder in "
                f"{os.path.dirname(folder)}. Is a share not mounted?"
            )
