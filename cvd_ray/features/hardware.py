"""Which runtime and precisions the machines that will encode can offer."""

from cvd_ray import resources
from cvd_ray.gpus import gpu_precisions
from cvd_ray.runtime import cpu_has_bfloat16


def choose_runtime(wanted: str) -> str:
    if wanted != "auto":
        return wanted
    return "tensorflow" if _gpu_precisions() else "openvino"


def faster_precision(runtime: str) -> str | None:
    """Return the 16-bit type of the hardware that would run the backbone, if it has one."""
    if runtime == "tensorflow":
        native = _gpu_precisions()
        return next((name for name in ("bfloat16", "float16") if name in native), None)
    return "bfloat16" if _every_cpu_has_bfloat16() else None


def _gpu_precisions() -> list[str]:
    return [] if resources.only_local_cpus() else gpu_precisions()


def _every_cpu_has_bfloat16() -> bool:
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
