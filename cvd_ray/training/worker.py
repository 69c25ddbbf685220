"""A run's work: pretrain if asked, fine-tune together, then share out the heads and regressions.

After a failure Ray calls `train_on_ray` again. Finished jobs are skipped, and a backbone that was
under way goes on from its last checkpoint.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from cvd_core import storage
from cvd_core.errors import InputError, traceback_for_log
from cvd_ray.environment import load_tensorflow
from cvd_ray.training.head_jobs import HeadJobs
from cvd_ray.training.jobs import Run
from cvd_ray.training.relay import Relay


def train_in_process(run: Run, relay: Relay, cores: int) -> None:
    """Do a run that trains no backbone. Regressions alone need no TensorFlow."""
    if any(job.index.recipe for job in run.jobs):
        load_tensorflow()
    with _features(run) as features:
        HeadJobs(run, features).do(relay, cores)


def train_on_ray(run: Run, relay: Relay, cores: int) -> None:
    # Ray sets this for Keras 2, which is not installed.
    os.environ.pop("TF_USE_LEGACY_KERAS", None)
    load_tensorflow()
    import ray.train
    import tensorflow as tf

    from cvd_ray.training.backbone_jobs import BackboneJobs
    from cvd_ray.training.strategy import Strategy

    tf.config.threading.set_intra_op_parallelism_threads(cores)
    if not (on_gpu := bool(ray.get_gpu_ids())):
        tf.config.set_visible_devices([], "GPU")
    context = ray.train.get_context()
    rank, size = context.get_world_rank(), context.get_world_size()
    try:
        if not rank:
            relay.ready()
        with _features(run) as features:
            heads = HeadJobs(run, features)
            if run.trains_backbone:
                strategy = Strategy.join(rank, size, on_gpus=on_gpu)
                BackboneJobs(heads, strategy, Relay() if rank else relay, on_gpu=on_gpu).do()
            heads.do(relay, cores, rank, size)
    except InputError as error:
        # Raising would only make Ray try again. Workers that share steps all see the same loss.
        relay.refuse(str(error))
    except Exception as error:
        # Ray's own logs go with its scratch folder, and a restart would hide what happened.
        relay.log(traceback_for_log(error))
        raise


@contextmanager
def _features(run: Run) -> Iterator[np.ndarray | None]:
    """The matrix is mapped rather than loaded, so it need not fit in memory."""
    with ExitStack() as files:
        path = run.features and files.enter_context(storage.local_copy(run.features))
        yield np.asarray(np.load(path, "r")) if path else None
