"""Which runtime and precisions the machines that will score can offer."""

from cvd_core import progress
from cvd_core.errors import InputError
from cvd_ray import resources
from cvd_ray.scoring.runtime import cpu_has_bfloat16


def choose_runtime(wanted: str) -> str:
    if wanted != "auto":
        return wanted
    return "tensorflow" if _gpu_precisions() else "openvino"


def gains_from_bfloat16(runtime: str) -> bool:
    """Whether the hardware that would run the backbone has it, on every node."""
    if runtime == "tensorflow":
        return "bfloat16" in _gpu_precisions()
    if resources.only_local_cpus():
        return cpu_has_bfloat16()
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    resources.require_cpus(None)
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
    from cvd_ray.features.keras_runtime import gpu_precisions

    return gpu_precisions()


def _gpu_precisions() -> list[str]:
    """Ray counts a GPU even where TensorFlow was installed without the libraries to use it."""
    if resources.only_local_cpus():
        return []
    import ray

    # Asked before a new cluster's workers have joined, this would pin the CPUs for good.
    resources.require_cpus(None)
    if not resources.total("GPU"):
        return []
    if not resources.wait_for(lambda: resources.free("GPU")):
        raise InputError(
            "Other work holds every GPU of the Ray cluster. To score on its CPUs, set "
            'runtime = "openvino" under [scoring].'
        )
    precisions = ray.get(ray.remote(num_cpus=0, num_gpus=1)(_probe_gpu).remote())
    if not precisions:
        progress.say("TensorFlow cannot use the cluster's GPUs, so the CPUs will score.")
    return precisions
