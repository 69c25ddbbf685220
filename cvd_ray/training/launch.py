"""Starting the one Ray Train run that trains every model."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import ray
import ray.train

from cvd_core import storage
from cvd_core.errors import CvdError, InputError
from cvd_ray import gpus, ray_internals, resources
from cvd_ray.cluster import connect
from cvd_ray.environment import cluster_address
from cvd_ray.features.reading import SHARE_IT
from cvd_ray.training import relay
from cvd_ray.training.jobs import Run

# A small batch gains nothing from more.
_MOST_CORES = 16
# Ray waits a minute for workers on each attempt; a lost node needs some to come back.
_ATTEMPTS_TO_PLACE = 5
_SMALL_CROP = 128


@dataclass(frozen=True)
class Placement:
    workers: int
    cores: int
    """For each worker."""
    use_gpu: bool


def place_workers(workers: int, nodes: list[dict[str, float]], *, use_gpu: bool) -> Placement:
    """Share out the nodes' resources, or refuse at once what Ray would wait for for ever."""

    def room(cores: int) -> int:
        return sum(
            int(min(node.get("CPU", 0) // cores, node.get("GPU", 0) if use_gpu else workers))
            for node in nodes
        )

    fitting = [cores for cores in range(1, _MOST_CORES + 1) if room(cores) >= workers]
    if not fitting:
        cpus, cards = (int(sum(node.get(kind, 0) for node in nodes)) for kind in ("CPU", "GPU"))
        raise InputError(
            f"training.workers is {workers} and each needs a {'GPU and a ' * use_gpu}CPU core, but "
            f"Ray has {cpus} cores and {cards} GPUs. Change training.workers or training.device."
        )
    return Placement(workers, fitting[-1], use_gpu)


def place_on_cluster(run: Run) -> Placement:
    """Only a backbone is worth a GPU."""
    connect()
    use_gpu = run.trains_backbone and gpus.use_gpus(run.settings.device)

    def place() -> Placement:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        return place_workers(run.settings.workers, nodes, use_gpu=use_gpu)

    def fits() -> bool:
        with suppress(InputError):
            return bool(place())
        return False

    if cluster_address():
        resources.wait_for(fits)
    return place()


def free_cores(placement: Placement) -> int:
    """For each worker. Cores that another job holds are shared with it rather than waited for."""

    def share() -> int:
        has_gpus = not placement.use_gpu or resources.free("GPU") >= placement.workers
        return resources.free("CPU") // placement.workers if has_gpus else 0

    if not (cores := resources.wait_for(share)):
        raise resources.all_held("CPU or GPU" if placement.use_gpu else "CPU", "training")
    return cores


def launch(run: Run, checkpoints: str) -> None:
    """Do the run's work, going on from the last checkpoint in the folder `checkpoints`."""
    placement = place_on_cluster(run)
    # No epoch is shorter than the time between two polls, but polling often slows long ones.
    brief = run.trains_backbone and run.backbone and run.backbone.image_size <= _SMALL_CROP
    os.environ["RAY_TRAIN_HEALTH_CHECK_INTERVAL_S"] = "0.1" if brief else "2"
    # Only a cluster's nodes can be reclaimed, and watching for it takes a process.
    os.environ["RAY_TRAIN_ENABLE_PREEMPTION_WATCHER"] = "1" if len(ray.nodes()) > 1 else "0"
    filesystem, path = storage.arrow_filesystem(storage.parent(checkpoints))
    each = {"CPU": min(placement.cores, free_cores(placement)), "GPU": int(placement.use_gpu)}
    device = "GPU" if placement.use_gpu else "CPU"
    starting = f"Starting {placement.workers} {device} worker{'s' * (placement.workers > 1)}"
    with relay.from_workers(starting) as sender:
        trainer = _trainer_for(placement)(
            _train_on_worker,
            train_loop_config={"run": ray.put(run), "relay": sender, "cores": placement.cores},
            scaling_config=ray.train.ScalingConfig(
                num_workers=placement.workers,
                use_gpu=placement.use_gpu,
                resources_per_worker=each,
            ),
            run_config=ray.train.RunConfig(
                name=storage.name(checkpoints),
                storage_path=path,
                storage_filesystem=filesystem,
                checkpoint_config=ray.train.CheckpointConfig(num_to_keep=1),
                failure_config=ray.train.FailureConfig(
                    max_failures=run.settings.max_failures,
                    controller_failure_limit=_ATTEMPTS_TO_PLACE - 1,
                ),
            ),
        )
        try:
            with _interruptible():
                trainer.fit()
        except (ray.train.TrainingFailedError, ray.exceptions.RayError) as error:
            raise _explain(str(error), checkpoints) from error
    storage.delete_folder(checkpoints)


def _trainer_for(placement: Placement) -> Any:
    """All that `TensorflowTrainer` adds to its base class is to tell workers of each other.

    It also imports TensorFlow in the driver and in Ray's controller, which doubles the start-up.
    """
    if placement.workers == 1:
        return ray_internals.plain_trainer()
    from ray.train.tensorflow import TensorflowTrainer

    return TensorflowTrainer


def _explain(failure: str, checkpoints: str) -> CvdError:
    """Ray hands back only the text of what went wrong."""
    if "Unable to set up cluster storage" in failure:
        return InputError(f"A Ray worker cannot see the output folder {checkpoints}. {SHARE_IT}")
    if "worker group startup timed out" in failure:
        return InputError("Other work holds the CPUs or GPUs that training needs.")
    return CvdError(
        f"Training failed: {failure.strip().splitlines()[-1]}\nFinished models are intact. "
        f"Run again to resume, or delete {checkpoints} to begin this model afresh."
    )


def _train_on_worker(config: dict[str, Any]) -> None:
    from cvd_ray.training.worker import train_on_ray

    train_on_ray(ray.get(config["run"]), config["relay"], config["cores"])


@contextmanager
def _interruptible() -> Iterator[None]:
    """Ray Train keeps Ctrl-C for itself afterwards, and answers it by exiting with success."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit:
        raise KeyboardInterrupt from None
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, handler)
