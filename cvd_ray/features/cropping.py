"""The Ray tasks that fill the crop store. Plain tasks spare the start of Ray Data's own actors."""

import io
from collections.abc import Callable
from contextlib import closing

import numpy as np
import ray

from cvd_core import progress, storage
from cvd_core.errors import CvdError
from cvd_ray import resources
from cvd_ray.cluster import unwrapping_errors
from cvd_ray.features.crops import crop_location
from cvd_ray.features.reading import patiently, read_ahead, read_photograph
from cvd_ray.photographs.failures import PhotographError
from cvd_ray.photographs.guard import Taster, inspect_or_exit
from cvd_ray.photographs.preparation import Photograph, content_hash

_PHOTOGRAPHS_A_TASK = 64
_CAREFUL_RETRIES = 3

Batch = list[tuple[str, str]]
"""Each photograph's key in the store, and its location."""


def crop_all(photographs: dict[str, str], folder: str, size: int) -> dict[str, str]:
    """Store a crop under each key. Returns the content hashes of those that could be used."""
    listed = list(photographs.items())
    hashes: dict[str, str] = {}
    step = min(_PHOTOGRAPHS_A_TASK, -(-len(listed) // resources.require_cpus(None)))
    resources.require_free("CPU", "training")
    running: dict[ray.ObjectRef, tuple[Batch, bool]] = {}

    def submit(batch: Batch, *, careful: bool) -> None:
        task = _crop.options(max_retries=_CAREFUL_RETRIES if careful else 0)
        running[task.remote(batch, folder, size, careful)] = batch, careful

    for first in range(0, len(listed), step):
        submit(listed[first : first + step], careful=False)
    try:
        with progress.task("Cropping photographs", len(listed)) as work:
            while running:
                finished = _next_finished(list(running))
                batch, careful = running.pop(finished)
                try:
                    with unwrapping_errors():
                        hashes |= ray.get(finished)
                    work.advance(len(batch))
                except ray.exceptions.RayTaskError:
                    raise
                except ray.exceptions.RayError as error:
                    if careful:
                        raise CvdError("Ray workers keep dying. Is memory short?") from error
                    # The worker died, perhaps of one of these files.
                    submit(batch, careful=True)
    finally:
        for task in running:
            ray.cancel(task)
    return hashes


def _next_finished(tasks: list[ray.ObjectRef]) -> ray.ObjectRef:
    while not (finished := ray.wait(tasks, timeout=2)[0]):
        resources.require_cpus(None)  # which fails once the last worker node has gone
    return finished[0]


@ray.remote
def _crop(batch: Batch, folder: str, size: int, careful: bool) -> dict[str, str]:
    keys, locations = zip(*batch, strict=True)
    files = zip(keys, read_ahead(read_photograph, locations, depth=3), strict=True)
    with closing(Taster()) as taster:
        inspect = taster.inspect if careful else inspect_or_exit
        hashes = {key: _store(key, data, folder, size, inspect) for key, data in files}
    return {key: digest for key, digest in hashes.items() if digest}


def _store(
    key: str, data: bytes, folder: str, size: int, inspect: Callable[[bytes], Photograph]
) -> str | None:
    file = io.BytesIO()
    try:
        np.save(file, inspect(data).crop(size))
    except PhotographError:
        return None
    digest = content_hash(data)
    patiently(lambda: storage.write_bytes(crop_location(folder, key, digest), file.getvalue()))
    return digest
