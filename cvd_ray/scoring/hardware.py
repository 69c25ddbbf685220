"""What the Ray cluster has to score with."""

import time

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cvd_core import progress
from cvd_core.errors import InputError
from cvd_ray.cluster import connect
from cvd_ray.scoring.runtime import cpu_has_bfloat16

PATIENCE_SECONDS = 40


def lack_of(resource: str) -> InputError:
    return InputError(f"The Ray cluster has no {resource} for scoring. Start a worker node.")


def count(resource: str) -> int:
    return int(ray.cluster_resources().get(resource, 0))


def require_cpus(workers: int | None) -> int:
    """How many cores scoring will use."""
    connect()
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not count("CPU"):  # a new cluster's workers join a little after its head
        if time.monotonic() > deadline:
            raise lack_of("CPU")
        time.sleep(1)
    if workers and workers > count("CPU"):
        raise InputError(
            f"[scoring] workers is {workers}, but the Ray cluster has {count('CPU')} CPUs."
        )
    return workers or count("CPU")


def choose_runtime(wanted: str) -> str:
    if wanted != "auto":
        return wanted
    connect()
    return "tensorflow" if _gpu_precisions() else "openvino"


def gains_from_bfloat16(runtime: str) -> bool:
    """Whether the hardware that would run the backbone has it, on every node."""
    require_cpus(None)
    if runtime == "tensorflow":
        return "bfloat16" in _gpu_precisions()
    probe = ray.remote(num_cpus=0)(cpu_has_bfloat16)
    asked = [
        probe.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
        ).remote()
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get("CPU")
    ]
    return all(ray.get(asked))


def _probe_gpu() -> list[str]:
    from cvd_ray.scoring.keras_runtime import gpu_precisions

    return gpu_precisions()


def _gpu_precisions() -> list[str]:
    """Ray counts a GPU even where TensorFlow was installed without the libraries to use it."""
    if not count("GPU"):
        return []
    deadline = time.monotonic() + PATIENCE_SECONDS
    while ray.available_resources().get("GPU", 0) < 1:
        if time.monotonic() > deadline:
            raise InputError(
                "Other work holds every GPU of the Ray cluster. To score on its CPUs, set "
                'runtime = "openvino" under [scoring].'
            )
        time.sleep(1)
    precisions = ray.get(ray.remote(num_cpus=0, num_gpus=1)(_probe_gpu).remote())
    if not precisions:
        progress.say("TensorFlow cannot use the cluster's GPUs, so the CPUs will score.")
    return precisions
