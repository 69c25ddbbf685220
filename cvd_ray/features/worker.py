"""What Ray runs for each batch of photographs: read, decode and crop, then encode and store."""

import ctypes
import platform
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core import storage
from cvd_core.errors import CvdError, InputError
from cvd_ray.features.reading import SHARE_IT, patiently, read_ahead, read_photograph
from cvd_ray.features.store import KEY, OUTCOME, Encoder, write_part
from cvd_ray.photographs.failures import PhotographError
from cvd_ray.photographs.guard import Taster, inspect_or_exit
from cvd_ray.photographs.preparation import Photograph, content_hash
from cvd_ray.scoring.runtime import Backbone

if TYPE_CHECKING:
    from cvd_ray.features.keras_runtime import KerasBackbone

REPORT = ["batch", "row", "status", "reason"]
_MOST_ATTEMPTS = 6
_BEGUN, _DECODED = b"b", b"d"


@dataclass(frozen=True)
class Job:
    """A batch has `batch`, `row`, `image_id`, `image_uri`, `stamp`, and a flag for each encoder."""

    encoders: tuple[Encoder, ...]
    store: str
    run: str
    """A folder that exists while the run does, and in which attempts are counted."""
    cores: int = 1
    """How many photographs one process encodes at a time. A Ray task has one core."""

    @property
    def beacon(self) -> str:
        return storage.join(self.run, "running")

    @property
    def needs_only_cpus(self) -> bool:
        return all(encoder.runtime == "openvino" for encoder in self.encoders)

    def tally(self, batch: int) -> str:
        return storage.join(self.run, f"batch-{batch}")

    def has_begun(self) -> bool:
        return patiently(lambda: storage.exists(self.tally(0)))

    def in_driver(self, batch: pa.Table) -> pa.Table:
        """Nothing would restart the driver, so a child process tries each file first."""
        numbered = batch.append_column("batch", pa.repeat(0, len(batch)))
        return self.encode(self._decoded(numbered, careful=True))

    def on_cpu(self, batch: pa.Table) -> pa.Table:
        return self.encode(self.decode(batch))

    def decode(self, batch: pa.Table) -> pa.Table:
        _keep_freed_memory()
        tally = self.tally(batch["batch"][0].as_py())
        earlier = patiently(lambda: self._begin_attempt(tally))
        # If a worker died while decoding this batch, one of its files may be the cause.
        decoded = self._decoded(batch, careful=_BEGUN in earlier)
        patiently(lambda: storage.write_bytes(tally, earlier + _DECODED))
        return decoded

    def _decoded(self, batch: pa.Table, *, careful: bool) -> pa.Table:
        """Add the outcome's columns, and one of crops for each image size."""
        sizes = {encoder.image_size for encoder in self.encoders}
        files = read_ahead(read_photograph, batch["image_uri"].to_pylist(), depth=3)
        with closing(Taster()) as taster:
            inspect = taster.inspect if careful else inspect_or_exit
            rows = [_prepare(data, sizes, inspect) for data in files]
        schema = pa.schema([*OUTCOME, *((f"crop_{size}", pa.large_binary()) for size in sizes)])
        prepared = pa.Table.from_pylist(rows, schema)
        return pa.table(batch.columns + prepared.columns, batch.column_names + schema.names)

    def encode(self, batch: pa.Table) -> pa.Table:
        """Store a decoded batch's features, and report on its rows."""
        readable = batch.filter(pc.not_equal(batch["status"], "unreadable"))
        for encoder in self.encoders:
            needed = pc.all(readable[encoder.name]).as_py()
            rows = readable if needed else readable.filter(readable[encoder.name])
            if len(rows):
                self._store(encoder, rows)
        return batch.select(REPORT)

    def _store(self, encoder: Encoder, rows: pa.Table) -> None:
        size, graded = encoder.image_size, pc.equal(rows["status"], "ok").to_numpy()
        features = np.zeros((0, 0), np.float32)
        if graded.any():
            crops = [crop.as_buffer() for crop in rows[f"crop_{size}"] if crop.is_valid]
            pixels = np.stack([np.frombuffer(c, np.uint8).reshape(size, size, 3) for c in crops])
            features = _backbones(self.encoders, self.cores)[encoder].encode(pixels)
        ends = np.cumsum([0, *graded], dtype=np.int32) * features.shape[1]
        column = pa.ListArray.from_arrays(pa.array(ends, pa.int32()), features.ravel())
        part = rows.select(KEY + OUTCOME.names).append_column("features", column)
        patiently(lambda: write_part(storage.join(self.store, encoder.name), part))

    def _begin_attempt(self, tally: str) -> bytes:
        """Returns how far each earlier attempt at the batch came, a byte each."""
        if not storage.exists(self.beacon):
            raise InputError(f"A Ray worker cannot see the output folder {self.store}. {SHARE_IT}")
        earlier = storage.read_bytes(tally) if storage.exists(tally) else b""
        if len(earlier) >= _MOST_ATTEMPTS:
            raise CvdError(
                f"Ray workers died {_MOST_ATTEMPTS} times on one batch of photographs. "
                "If memory is short, lower workers or batch_size under [scoring]."
            )
        storage.write_bytes(tally, earlier + _BEGUN)
        return earlier


class EncodingActor:
    """Holds the backbones on one GPU."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def __call__(self, batch: pa.Table) -> pa.Table:
        if not patiently(lambda: storage.exists(self._job.beacon)):
            raise InputError(f"A GPU worker cannot see the output folder. {SHARE_IT}")
        return self._job.encode(batch)


@cache
def _keep_freed_memory() -> None:
    """glibc returns each photograph's buffers to the kernel; new ones cost a tenth of decoding."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
        ctypes.CDLL(None).mallopt(trim_threshold, 256 << 20)


# Ray keeps a worker process for the next task, so the backbones are compiled once in each.
@lru_cache(maxsize=1)
def _backbones(
    encoders: tuple[Encoder, ...], cores: int
) -> "dict[Encoder, Backbone | KerasBackbone]":
    return {encoder: patiently(partial(_load, encoder, cores)) for encoder in encoders}


def _load(encoder: Encoder, cores: int) -> "Backbone | KerasBackbone":
    if not storage.exists(storage.join(encoder.folder, "backbone.xml")):
        raise InputError(f"A Ray worker cannot see the model in {encoder.folder}. {SHARE_IT}")
    if encoder.runtime == "tensorflow" and encoder.model:
        from cvd_ray.features.keras_runtime import KerasBackbone

        return KerasBackbone(encoder.model, encoder.precision)
    return Backbone(encoder.folder, encoder.precision, cores)


def _prepare(
    data: bytes, sizes: set[int], inspect: Callable[[bytes], Photograph]
) -> dict[str, Any]:
    row = {"content_hash": content_hash(data)}
    try:
        photograph = inspect(data)
    except PhotographError as error:
        return row | {"status": error.status, "reason": error.reason}
    crops = {f"crop_{size}": photograph.crop(size).tobytes() for size in sizes}
    return row | {"status": "ok"} | asdict(photograph.quality) | crops
