"""What is done with each batch of photographs: read, decode and crop, then encode and store."""

import io
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core import storage
from cvd_core.errors import CvdError, InputError
from cvd_core.outputs.feature_store import KEY, crop_location, write_part
from cvd_ray.features import decoder
from cvd_ray.features.encoders import Cropper, Encoder
from cvd_ray.features.reading import SHARE_IT, patiently, read_photograph
from cvd_ray.features.store import GRADING
from cvd_ray.threads import map_on_threads

REPORT = ["batch", "row", "status", "reason"]
_MOST_ATTEMPTS = 6
_BEGUN, _DECODED = b"b", b"d"


class LoadedBackbone(Protocol):
    def encode(self, crops: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class Job:
    """A batch has `batch`, `row`, `image_id`, `image_uri`, `stamp`, and a flag for each encoder."""

    encoders: tuple[Encoder | Cropper, ...]
    store: str
    run: str
    """A folder that exists while the run does, and in which attempts are counted."""
    cores: int = 1
    """How many threads of one process work on the job. A Ray task has one."""

    @property
    def beacon(self) -> str:
        return storage.join(self.run, "running")

    @property
    def needs_only_cpus(self) -> bool:
        return all(encoder.runtime != "tensorflow" for encoder in self.encoders)

    def tally(self, batch: int) -> str:
        return storage.join(self.run, f"batch-{batch}")

    def has_begun(self) -> bool:
        return patiently(lambda: storage.exists(self.tally(0)))

    def on_cpu(self, batch: pa.Table) -> pa.Table:
        return self.encode(self.decode(batch))

    def decode(self, batch: pa.Table) -> pa.Table:
        """Return `decoded`, on a Ray worker, which a file may kill."""
        decoder.suit_process()
        tally = self.tally(batch["batch"][0].as_py())
        earlier = patiently(lambda: self._begin_attempt(tally))
        with closing(decoder.ChildDecoder()) as child:
            # If a worker died while decoding this batch, one of its files may be the cause.
            decoded = self.decoded(batch, child.prepare if _BEGUN in earlier else decoder.prepare)
        patiently(lambda: storage.write_bytes(tally, earlier + _DECODED))
        return decoded

    def decoded(
        self, batch: pa.Table, prepare: Callable[[bytes, set[int]], decoder.Row]
    ) -> pa.Table:
        """Return the batch with the grading's columns, and one of crops for each image size."""
        sizes = {encoder.image_size for encoder in self.encoders}
        files = map_on_threads(read_photograph, batch["image_uri"].to_pylist(), threads=2)
        crops = [(decoder.crop_column(size), pa.large_binary()) for size in sizes]
        schema = pa.schema([*GRADING, *crops])
        prepared = pa.Table.from_pylist([prepare(data, sizes) for data in files], schema)
        return pa.table(batch.columns + prepared.columns, batch.column_names + schema.names)

    def encode(self, batch: pa.Table) -> pa.Table:
        """Store a decoded batch's features or crops, and return a report on its rows."""
        readable = _where(batch, pc.not_equal(batch["status"], "unreadable"))
        for encoder in self.encoders:
            if len(rows := _where(readable, readable[encoder.name])):
                self._store(encoder, rows)
        return batch.select(REPORT)

    def backbones(self) -> dict[Encoder, LoadedBackbone]:
        """Return the job's backbones, which a process keeps for its next batch or job."""
        wanted = [(e, self.cores) for e in self.encoders if isinstance(e, Encoder)]
        with _loading:
            for key in _loaded.keys() - set(wanted):
                del _loaded[key]
            for key in wanted:
                _loaded[key] = _loaded.get(key) or patiently(partial(_load, *key))
            return {encoder: backbone for (encoder, _), backbone in _loaded.items()}

    def _store(self, encoder: Encoder | Cropper, rows: pa.Table) -> None:
        folder, size = storage.join(self.store, encoder.name), encoder.image_size
        graded = pc.equal(rows["status"], "ok").to_numpy()
        buffers = [crop.as_buffer() for crop in rows[decoder.crop_column(size)] if crop.is_valid]
        crops = [np.frombuffer(buffer, np.uint8).reshape(size, size, 3) for buffer in buffers]
        part = rows.select(KEY + GRADING.names)
        if isinstance(encoder, Cropper):
            for digest, crop in zip(rows["content_hash"].filter(graded), crops, strict=True):
                patiently(partial(_write_crop, crop_location(folder, digest.as_py()), crop))
        else:
            features = np.zeros((0, 0), np.float32)
            if crops:
                features = self.backbones()[encoder].encode(np.stack(crops))
            ends = pa.array(np.cumsum([0, *graded]) * features.shape[1], pa.int32())
            part = part.append_column("features", pa.ListArray.from_arrays(ends, features.ravel()))
        patiently(lambda: write_part(folder, part))

    def _begin_attempt(self, tally: str) -> bytes:
        """Return how far each earlier attempt at the batch came, a byte each."""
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


_loaded: dict[tuple[Encoder, int], LoadedBackbone] = {}
_loading = threading.Lock()


def _load(encoder: Encoder, cores: int) -> LoadedBackbone:
    if not storage.exists(storage.join(encoder.folder, "backbone.xml")):
        raise InputError(f"A Ray worker cannot see the model in {encoder.folder}. {SHARE_IT}")
    if encoder.runtime == "tensorflow":
        from cvd_ray.features.gpu_backbone import GpuBackbone

        return GpuBackbone(encoder)
    from cvd_ray.features.cpu_backbone import CpuBackbone

    return CpuBackbone(encoder.folder, encoder.precision, cores)


def _where(rows: pa.Table, wanted: pa.ChunkedArray) -> pa.Table:
    """Return `rows.filter(wanted)`, without copying the crops if all are wanted."""
    return rows if pc.all(wanted).as_py() else rows.filter(wanted)


def _write_crop(location: str, crop: np.ndarray) -> None:
    file = io.BytesIO()
    np.save(file, crop)
    storage.write_bytes(location, file.getvalue())
