"""The Ray Data pipeline that fills the feature store, and the watch kept over it."""

import time
import warnings
from collections.abc import Iterator
from queue import Empty, SimpleQueue
from threading import Thread

import pyarrow as pa
import pyarrow.compute as pc
import ray
import ray.data

from cvd_core import storage
from cvd_core.errors import CvdError, InputError
from cvd_ray.scoring import hardware
from cvd_ray.scoring.worker import EncodingActor, Job

_SMALLEST_BATCH = 8
_RESTARTS = 3


def split(todo: pa.Table, workers: int, largest: int) -> dict[int, pa.Table]:
    """Numbered batches that shrink towards the end, so that the workers finish together."""
    batches: dict[int, pa.Table] = {}
    start = 0
    while start < len(todo):
        size = min(largest, max(_SMALLEST_BATCH, (len(todo) - start) // (3 * workers)))
        rows = todo.slice(start, size)
        batches[start] = rows.append_column("batch", pa.repeat(start, len(rows)))
        start += size
    return batches


def run(job: Job, batches: dict[int, pa.Table], workers: int | None) -> Iterator[pa.Table]:
    """Yield reports that cover every row once, whichever workers or nodes die meanwhile."""
    unfinished, failures = dict(batches), 0
    on_gpus = hardware.count("GPU") > 0 and any(e.runtime == "tensorflow" for e in job.encoders)
    needed = ("CPU", "GPU") if on_gpus else ("CPU",)
    while unfinished:
        gpus = max(hardware.count("GPU"), 1) if on_gpus else 0
        dataset = _dataset(job, list(unfinished.values()), workers, gpus)
        try:
            for report in _watched(dataset, job, needed):
                number, failures = report["batch"][0].as_py(), 0
                rows = unfinished.pop(number)
                # Ray may have divided a batch of large crops between the two stages.
                rest = rows.filter(~pc.field("row").isin(report["row"].to_pylist()))
                if len(rest):
                    unfinished[number] = rest
                yield report
        except ray.exceptions.RayError as error:
            if cause := _own_error(error):
                raise cause from None
            failures += 1
            if isinstance(error, ray.exceptions.RayTaskError) or failures > _RESTARTS:
                raise


def _dataset(job: Job, batches: list[pa.Table], workers: int | None, gpus: int) -> ray.data.Dataset:
    whole = {"batch_size": None, "batch_format": "pyarrow"}
    # Tasks, unlike a pool of actors, move to whichever nodes are left or have since joined.
    tasks = {"compute": ray.data.TaskPoolStrategy(size=workers), "num_cpus": 1, **whole}
    photographs = ray.data.from_blocks(batches)
    if all(encoder.runtime == "openvino" for encoder in job.encoders):
        return photographs.map_batches(job.on_cpu, **tasks)
    with warnings.catch_warnings(action="ignore"):  # Ray has no new name for the last two yet
        return photographs.map_batches(job.decode, **tasks).map_batches(
            EncodingActor,
            fn_constructor_args=(job,),
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=max(gpus, 1)),
            num_gpus=min(gpus, 1),
            num_cpus=0,  # or the actors could hold every core and starve their own decoders
            # Ray would wait for ever to restart a dead node's actor; `run` starts afresh instead.
            max_restarts=0,
            max_task_retries=0,
            **whole,
        )


def _watched(dataset: ray.data.Dataset, job: Job, needed: tuple[str, ...]) -> Iterator[pa.Table]:
    """The dataset's output, or an error where Ray would wait half an hour for a core."""
    arrivals: SimpleQueue[pa.Table | Exception | None] = SimpleQueue()

    def consume() -> None:
        try:
            for report in dataset.iter_batches(
                batch_size=None, batch_format="pyarrow", prefetch_batches=0
            ):
                arrivals.put(report)
            arrivals.put(None)
        except Exception as error:
            arrivals.put(error)

    Thread(target=consume, daemon=True).start()
    last_served = time.monotonic()
    while True:
        try:
            arrival = arrivals.get(timeout=2)
        except Empty:
            if not (shortage := _shortage(job, needed)):
                last_served = time.monotonic()
            elif time.monotonic() - last_served > hardware.PATIENCE_SECONDS:
                raise shortage from None
            continue
        if arrival is None:
            return
        if isinstance(arrival, Exception):
            raise arrival
        last_served = time.monotonic()
        yield arrival


def _shortage(job: Job, needed: tuple[str, ...]) -> CvdError | None:
    for resource in needed:
        if not hardware.count(resource):
            return hardware.lack_of(resource)
    if ray.available_resources().get("CPU", 0) < 1 and not storage.exists(job.tally(0)):
        return InputError("Other work holds every CPU of the Ray cluster, so scoring cannot start.")
    return None


def _own_error(error: BaseException | None) -> CvdError | None:
    """The error that a worker raised for the user, free of Ray's wrapping and traceback."""
    while error is not None:
        if isinstance(error, ray.exceptions.RayTaskError):
            error = error.cause
        elif isinstance(error, CvdError):
            return error
        else:
            error = error.__cause__
    return None
