"""The Ray Data pipeline that fills the feature store, and the watch kept over it."""

import time
import warnings
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
import ray
import ray.data
from ray.data._internal.execution.execution_callback import ExecutionCallback

from cvd_core.errors import CvdError
from cvd_ray import datasets, resources
from cvd_ray.features.worker import EncodingActor, Job

_SMALLEST_BATCH = 8
_RESTARTS = 3


def split(todo: pa.Table, workers: int, largest: int) -> dict[int, pa.Table]:
    """Numbered batches that shrink towards the end, so that the workers finish together."""
    batches: dict[int, pa.Table] = {}
    start = 0
    while start < len(todo):
        size = min(largest, max(_SMALLEST_BATCH, (len(todo) - start) // (2 * workers)))
        rows = todo.slice(start, size)
        batches[start] = rows.append_column("batch", pa.repeat(start, len(rows)))
        start += size
    return batches


def run(job: Job, batches: dict[int, pa.Table], workers: int | None) -> Iterator[pa.Table]:
    """Yield reports that cover every row once, whichever workers or nodes die meanwhile."""
    unfinished, failures = dict(batches), 0
    on_gpus = resources.total("GPU") > 0 and any(e.runtime == "tensorflow" for e in job.encoders)
    needed = ("CPU", "GPU") if on_gpus else ("CPU",)
    while unfinished:
        gpus = max(resources.total("GPU"), 1) if on_gpus else 0
        dataset = _dataset(job, list(unfinished.values()), workers, gpus)
        dataset.context.custom_execution_callback_classes = [_watchdog(job, needed)]
        try:
            for report in datasets.results(dataset):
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


def _dataset(job: Job, batches: list[pa.Table], workers: int | None, gpus: int) -> ray.data.Dataset:
    if job.needs_only_cpus:
        return datasets.map_on_cpus(job.on_cpu, batches, workers)
    with warnings.catch_warnings(action="ignore"):  # Ray has no new name for the last two yet
        return datasets.map_on_cpus(job.decode, batches, workers).map_batches(
            EncodingActor,
            fn_constructor_args=(job,),
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=max(gpus, 1)),
            num_gpus=min(gpus, 1),
            num_cpus=0,  # or the actors could hold every core and starve their own decoders
            # Ray would wait for ever to restart a dead node's actor; `run` starts afresh instead.
            max_restarts=0,
            max_task_retries=0,
            **datasets.WHOLE_BATCHES,
        )


def _watchdog(job: Job, needed: tuple[str, ...]) -> type[ExecutionCallback]:
    class Watchdog(ExecutionCallback):
        """Fails the dataset where Ray would wait half an hour for a core."""

        def __init__(self) -> None:
            self.checked = self.served = time.monotonic()

        def on_execution_step(self, executor: object) -> None:
            if time.monotonic() - self.checked < 2:
                return
            self.checked = time.monotonic()
            if not (shortage := _shortage(job, needed)):
                self.served = self.checked
            elif self.checked - self.served > resources.PATIENCE_SECONDS:
                raise shortage

    return Watchdog


def _shortage(job: Job, needed: tuple[str, ...]) -> CvdError | None:
    for resource in needed:
        if not resources.total(resource):
            return resources.lack_of(resource)
    if not resources.free("CPU") and not job.has_begun():
        return resources.all_held("CPU", "scoring")
    return None
