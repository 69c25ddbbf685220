"""The pipeline that fills the feature store: on Ray Data, or for a small job on threads."""

import uuid
import warnings
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from queue import SimpleQueue
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from cvd_core import storage
from cvd_core.errors import StorageError
from cvd_core.settings.scoring import ScoringSettings
from cvd_ray import datasets, resources
from cvd_ray.features import hardware
from cvd_ray.features.decoder import ChildDecoder
from cvd_ray.features.encoders import Cropper, Encoder
from cvd_ray.features.files import total_bytes
from cvd_ray.features.worker import EncodingActor, Job

if TYPE_CHECKING:
    import ray.data

# Roughly what a core takes to grade a photograph, and to decode a byte of PNG or JPEG.
_GRADING_SECONDS, _SECONDS_A_BYTE = 0.005, 1.5e-8
# Each core needs its own decoder and copy of a backbone's maps, which fewer would not repay.
_SMALLEST_BATCH = 4
# A thread cannot be interrupted, so Ctrl-C waits for the end of its batch.
_LARGEST_BATCH_ON_A_THREAD = 16
_RESTARTS = 3


def run(
    todo: pa.Table, encoders: Sequence[Encoder | Cropper], store: str, settings: ScoringSettings
) -> Generator[pa.Table, None, None]:
    """Yield reports that cover every row once, whichever workers or nodes die meanwhile."""
    job = Job(
        _with_runtime(encoders, settings), store, storage.join(store, "runs", uuid.uuid4().hex)
    )
    each = _GRADING_SECONDS + sum(e.core_seconds() for e in encoders if isinstance(e, Encoder))
    core_seconds = each * len(todo) + _SECONDS_A_BYTE * total_bytes(todo)
    if job.needs_only_cpus and resources.stays_in_process(core_seconds, runs_a_backbone=True):
        cores = min(resources.local_cpus(settings.workers), len(todo) // _SMALLEST_BATCH or 1)
        batches = split(todo, cores, min(settings.batch_size, _LARGEST_BATCH_ON_A_THREAD))
        yield from _on_threads(replace(job, cores=cores), batches)
        return
    batches = split(todo, resources.require_cpus(settings.workers), settings.batch_size)
    storage.write_bytes(job.beacon, b"")
    try:
        yield from _on_ray(job, batches, settings.workers)
    finally:
        # Without the beacon, batches that have not begun never will.
        with suppress(StorageError):
            storage.delete(job.beacon)
            storage.delete_folder(job.run)


def _with_runtime(
    encoders: Sequence[Encoder | Cropper], settings: ScoringSettings
) -> tuple[Encoder | Cropper, ...]:
    undecided = [e for e in encoders if isinstance(e, Encoder) and e.runtime == "auto"]
    runtime = hardware.choose_runtime(settings.runtime) if undecided else "auto"
    decided: dict[object, Encoder] = {e: e.run_as(e.precision, runtime) for e in undecided}
    return tuple(decided.get(encoder, encoder) for encoder in encoders)


def split(todo: pa.Table, workers: int, largest: int) -> dict[int, pa.Table]:
    """Return numbered batches that shrink towards the end, so that workers finish together."""
    batches: dict[int, pa.Table] = {}
    start = 0
    while start < len(todo):
        size = min(largest, max(_SMALLEST_BATCH, (len(todo) - start) // (2 * workers)))
        rows = todo.slice(start, size)
        batches[start] = rows.append_column("batch", pa.repeat(start, len(rows)))
        start += size
    return batches


def _on_threads(job: Job, batches: dict[int, pa.Table]) -> Iterator[pa.Table]:
    """Nothing would restart the driver, so each thread has its files decoded by a child process."""
    idle: SimpleQueue[ChildDecoder] = SimpleQueue()

    def work(batch: pa.Table) -> pa.Table:
        child = idle.get()
        try:
            decoded = job.decoded(batch, child.prepare)
        finally:
            idle.put(child)
        return job.encode(decoded)

    with ExitStack() as stack:
        for _ in range(job.cores):
            idle.put(stack.enter_context(closing(ChildDecoder())))
        threads = ThreadPoolExecutor(job.cores)
        stack.callback(threads.shutdown, cancel_futures=True)
        reports = [threads.submit(work, batch) for batch in batches.values()]
        job.backbones()  # compiled while the first batches are decoded
        for report in as_completed(reports):
            yield report.result()


def _on_ray(job: Job, batches: dict[int, pa.Table], workers: int | None) -> Iterator[pa.Table]:
    import ray

    unfinished, failures = dict(batches), 0
    on_gpus = resources.total("GPU") > 0 and not job.needs_only_cpus
    needed = ("CPU", "GPU") if on_gpus else ("CPU",)
    while unfinished:
        gpus = max(resources.total("GPU"), 1) if on_gpus else 0
        dataset = _dataset(job, list(unfinished.values()), workers, gpus)
        try:
            for report in datasets.results(dataset, needed, job.has_begun):
                number, failures = report["batch"][0].as_py(), 0
                rows = unfinished.pop(number)
                # Ray may have divided a batch of large crops between the two stages.
                rest = rows.filter(~pc.field("row").isin(report["row"].to_pylist()))
                if len(rest):
                    unfinished[number] = rest
                yield report
        except ray.exceptions.RayError as error:
            failures += 1
            if isinstance(error, ray.exceptions.RayTaskError) or failures > _RESTARTS:
                raise


def _dataset(
    job: Job, batches: list[pa.Table], workers: int | None, gpus: int
) -> "ray.data.Dataset":
    import ray.data

    if job.needs_only_cpus:
        return datasets.map_on_cpus(job.on_cpu, batches, workers)
    with warnings.catch_warnings(action="ignore"):  # Ray has no new name for the last two yet
        return datasets.map_on_cpus(job.decode, batches, workers).map_batches(
            EncodingActor,
            fn_constructor_args=(job,),
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=max(gpus, 1)),
            num_gpus=min(gpus, 1),
            num_cpus=0,  # or the actors could hold every core and starve their own decoders
            # Ray would wait for ever to restart a dead node's actor; `_on_ray` starts afresh.
            max_restarts=0,
            max_task_retries=0,
            **datasets.WHOLE_BATCHES,
        )
