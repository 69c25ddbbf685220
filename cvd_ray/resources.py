"""What Ray has to work with, and how long a stage waits for it."""

import shutil
import time
from collections.abc import Callable
from typing import TypeVar

from cvd_core.cores import usable_cores
from cvd_core.errors import InputError
from cvd_ray.cluster import connect, is_private

Found = TypeVar("Found")

PATIENCE_SECONDS = 40
# Starting Ray and its workers takes about ten seconds, a large share of any shorter job.
SMALL_JOB_SECONDS = 90


def stays_in_process(core_seconds: float, *, runs_a_backbone: bool) -> bool:
    """Return whether a job of about this much work is done sooner without Ray.

    A backbone goes to a cluster or a GPU whenever there is one: the driver's CPU may lack the
    precision that was chosen for the workers.
    """
    return core_seconds <= SMALL_JOB_SECONDS and (only_local_cpus() or not runs_a_backbone)


def only_local_cpus() -> bool:
    """Return whether Ray would bring nothing but this machine's cores."""
    return is_private() and not any(map(shutil.which, ("nvidia-smi", "rocm-smi")))


def local_cpus(workers: int | None) -> int:
    """Return how many of this process's allotted cores to use, given `[scoring] workers`."""
    return min(usable_cores(), workers or usable_cores())


def total(resource: str) -> int:
    import ray

    return int(ray.cluster_resources().get(resource, 0))


def free(resource: str) -> int:
    import ray

    return int(ray.available_resources().get(resource, 0))


def wait_for(look: Callable[[], Found]) -> Found:
    """The first true answer, or the last one once patience has run out.

    A new cluster's workers join a little after its head, and a stage that has just ended takes a
    moment to hand back its cores. Ray itself would wait for ever.
    """
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := look()) and time.monotonic() < deadline:
        time.sleep(0.2)
    return found


def lack_of(resource: str) -> InputError:
    return InputError(f"The Ray cluster has no {resource}. Start a worker node.")


def all_held(resource: str, work: str) -> InputError:
    return InputError(
        f"Other work holds every {resource} of the Ray cluster, so {work} cannot start."
    )


def require_cpus(workers: int | None) -> int:
    """How many cores to use, given `[scoring] workers`."""
    connect()
    if not (cpus := wait_for(lambda: total("CPU"))):
        raise lack_of("CPU")
    if workers and workers > cpus:
        raise InputError(f"[scoring] workers is {workers}, but the Ray cluster has {cpus} CPUs.")
    return workers or cpus


def require_free(resource: str, work: str) -> None:
    if not wait_for(lambda: free(resource)):
        raise all_held(resource, work)
