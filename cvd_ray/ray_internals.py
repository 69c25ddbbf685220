"""Every use of a Ray name that is not public. Check this file first when upgrading Ray."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import ray.data


def start_on_loopback(scratch: str, **options: Any) -> None:
    """Start a local Ray that keeps its files in `scratch` and listens on loopback alone."""
    import ray
    from ray._private import ray_constants

    # The variable that `prepare_environment` sets comes too late if the caller imported Ray first.
    ray_constants.ENABLE_RAY_CLUSTER = False
    ray.init("local", _temp_dir=scratch, **options)


def on_each_step(dataset: "ray.data.Dataset", check: Callable[[], None]) -> None:
    """Have the dataset's executor call `check` as it schedules. An exception fails the dataset."""
    from ray.data._internal.execution.execution_callback import ExecutionCallback

    class Check(ExecutionCallback):
        def on_execution_step(self, executor: object) -> None:
            check()

    dataset.context.custom_execution_callback_classes = [Check]


def plain_trainer() -> Any:
    """Return the class of Ray Train's that all its frameworks' trainers extend."""
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    return DataParallelTrainer
