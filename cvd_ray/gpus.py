"""Whether TensorFlow can use the GPUs that Ray counts, and in which precisions."""

from functools import cache

from cvd_core import progress
from cvd_core.errors import InputError
from cvd_ray import cluster, resources

_LEAST_CAPABILITY = {"float32": (0,), "float16": (7,), "bfloat16": (8,)}


def own_gpu_precisions() -> list[str]:
    """Return the precisions that this process's GPU computes natively; none without a GPU."""
    import tensorflow as tf

    gpus = tf.config.list_physical_devices("GPU")
    if not gpus:
        return []
    capability = tf.config.experimental.get_device_details(gpus[0]).get("compute_capability", (0,))
    return [precision for precision, least in _LEAST_CAPABILITY.items() if capability >= least]


def gpu_precisions() -> list[str]:
    """Return the precisions of Ray's GPUs; none if TensorFlow cannot use them.

    Ray counts Apple Silicon as a GPU, and an NVIDIA card whether or not CUDA's libraries are there.
    """
    import ray

    # Asked before a new cluster's workers have joined, this would settle on the CPUs for good.
    resources.require_cpus(None)
    if not resources.total("GPU"):
        return []
    if not resources.wait_for(lambda: resources.free("GPU")):
        raise InputError(
            "Other work holds every GPU of the Ray cluster. To use its CPUs, set "
            'device = "cpu" under [training] and runtime = "openvino" under [scoring].'
        )
    context = ray.get_runtime_context()
    return _probe(context.get_node_id(), context.get_job_id())


@cache
def _probe(*connection: str) -> list[str]:
    """Ask once for each connection to Ray, since the worker has to import TensorFlow."""
    import ray

    precisions = ray.get(ray.remote(num_cpus=0, num_gpus=1)(own_gpu_precisions).remote())
    if not precisions:
        progress.say("TensorFlow cannot use the GPUs that Ray has found.")
    return precisions


def use_gpus(device: str) -> bool:
    """Return whether `[training] device` means GPUs here. Only "gpu" insists on them."""
    if device == "cpu":
        return False
    if device == "gpu":
        resources.require_cpus(None)
        resources.wait_for(lambda: resources.total("GPU") or cluster.is_private())
    usable = bool(gpu_precisions())
    if device == "gpu" and not usable:
        raise InputError(
            'training.device is "gpu", but Ray has no GPU that TensorFlow can use. '
            'Install tensorflow[and-cuda], or set device = "auto".'
        )
    return usable
