"""Ray Data over partitions that the driver has made, each kept whole."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

import pyarrow as pa
from threadpoolctl import threadpool_limits

from cvd_core.errors import CvdError
from cvd_ray import ray_internals, resources
from cvd_ray.cluster import unwrapping_errors
from cvd_ray.threads import map_on_threads

if TYPE_CHECKING:
    import ray.data

Work = Callable[[pa.Table], pa.Table]

WHOLE_BATCHES = {"batch_size": None, "batch_format": "pyarrow"}
_SECONDS_BETWEEN_CHECKS = 2


def map_in_order(
    work: Work,
    partitions: Iterable[pa.Table],
    *,
    core_seconds: float,
    workers: int | None,
    runs_a_backbone: bool = False,
) -> Iterator[pa.Table]:
    """Yield what `work` makes of each partition, once and in order."""
    if resources.stays_in_process(core_seconds, runs_a_backbone=runs_a_backbone):
        # As in a Ray task, so that sums are taken in the same order.
        with threadpool_limits(1, "blas"):
            yield from map_on_threads(work, partitions, threads=resources.local_cpus(workers))
    elif listed := list(partitions):
        resources.require_cpus(workers)
        resources.require_free("CPU", "this stage")
        dataset = map_on_cpus(work, listed, workers)
        del listed  # Ray has its own copy
        pa.default_memory_pool().release_unused()
        dataset.context.execution_options.preserve_order = True
        yield from results(dataset)


def map_on_cpus(work: Work, partitions: list[pa.Table], workers: int | None) -> "ray.data.Dataset":
    """Tasks, unlike a pool of actors, move to whichever nodes are left or have since joined."""
    import ray.data

    dataset = ray.data.from_blocks(partitions)
    dataset.context.enable_progress_bars = False
    dataset.context.print_on_execution_start = False
    dataset.context.raise_original_map_exception = True
    pool = ray.data.TaskPoolStrategy(size=workers)
    return dataset.map_batches(work, compute=pool, num_cpus=1, **WHOLE_BATCHES)


def results(
    dataset: "ray.data.Dataset",
    needed: tuple[str, ...] = ("CPU",),
    has_begun: Callable[[], bool] = lambda: True,
) -> Iterator[pa.Table]:
    """Yield the dataset's blocks, or fail where Ray would wait half an hour for a resource."""
    ray_internals.on_each_step(dataset, _Watchdog(needed, has_begun))
    with unwrapping_errors():
        yield from dataset.iter_batches(prefetch_batches=0, **WHOLE_BATCHES)


class _Watchdog:
    def __init__(self, needed: tuple[str, ...], has_begun: Callable[[], bool]) -> None:
        self._needed, self._has_begun = needed, has_begun
        self._checked = self._served = time.monotonic()

    def __call__(self) -> None:
        if time.monotonic() - self._checked < _SECONDS_BETWEEN_CHECKS:
            return
        self._checked = time.monotonic()
        if not (shortage := self._shortage()):
            self._served = self._checked
        elif self._checked - self._served > resources.PATIENCE_SECONDS:
            raise shortage

    def _shortage(self) -> CvdError | None:
        for resource in self._needed:
            if not resources.total(resource):
                return resources.lack_of(resource)
        if not resources.free("CPU") and not self._has_begun():
            return resources.all_held("CPU", "encoding")
        return None
