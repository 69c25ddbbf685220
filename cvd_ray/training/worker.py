"""What each Ray Train worker does: pretrain if asked, then train and publish each model in turn.

After a failure Ray calls `train` again. Whatever has been published is skipped, and the model that
was under way goes on from its last checkpoint.
"""

import os
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

import keras
import numpy as np
import ray.train
import tensorflow as tf
from ray.train.collective import barrier, broadcast_from_rank_zero

from cvd_core import storage
from cvd_core.errors import InputError
from cvd_core.outputs import model_folder
from cvd_core.outputs.model_folder import Architecture
from cvd_core.settings.training import TrainingSettings
from cvd_ray.backbones.densenet import build_densenet
from cvd_ray.networks.definition import Network, assign, values_of
from cvd_ray.networks.saving import save_network
from cvd_ray.training import card, checkpoints, closed_form
from cvd_ray.training.epochs import Hooks, best_epoch, run_epochs
from cvd_ray.training.examples import Examples, ModelJob, Run
from cvd_ray.training.feed import Feed
from cvd_ray.training.learner import Learner, Objective, classification, reconstruction
from cvd_ray.training.news import News
from cvd_ray.training.start import Start, read_start, write_start
from cvd_ray.training.team import Team


def train(run: Run, news: News, threads: int) -> None:
    # Ray sets this for Keras 2, which is not installed.
    os.environ.pop("TF_USE_LEGACY_KERAS", None)
    tf.config.threading.set_intra_op_parallelism_threads(threads)
    if not ray.get_gpu_ids():
        tf.config.set_visible_devices([], "GPU")
    elif not tf.config.list_physical_devices("GPU"):
        news.refuse(
            "Ray has a GPU that TensorFlow cannot use. Install tensorflow[and-cuda], "
            'or set training.device = "cpu".'
        )
        return
    context = ray.train.get_context()
    team = Team.join(context.get_world_rank(), context.get_world_size())
    news = news if team.rank == 0 else News()
    try:
        with ExitStack() as files:
            features = None
            if run.features:
                features = np.load(files.enter_context(storage.local_copy(run.features)), "r")
            _Worker(run, team, news, features).work()
    except InputError as error:
        # Raising would only make Ray try again. All workers see the same loss, so all end here.
        news.refuse(str(error))
    except Exception:
        # Ray's own logs go with its scratch folder, and a restart would hide what happened.
        news.log(traceback.format_exc())
        raise


class _Worker:
    def __init__(self, run: Run, team: Team, news: News, features: np.ndarray | None) -> None:
        self.run, self.team, self.news, self.features = run, team, news, features
        self.saved = checkpoints.saved_states()

    def work(self) -> None:
        self.news.ready()
        run = self.run
        if run.pretraining and run.start and not self._agree(storage.exists(run.start)):
            self._pretrain(run.pretraining, run.start)
        start = read_start(run.start) if run.start else Start()
        for job in run.models:
            published = model_folder.find_index(job.folder)
            if not self._agree(published is not None and published.fingerprint == job.fingerprint):
                self._train(job, start if job.architecture.backbone else Start())

    def _agree(self, value: float) -> float:
        return broadcast_from_rank_zero(value) if self.team.size > 1 else value

    def _pretrain(self, examples: Examples, location: str) -> None:
        settings = self.run.settings.for_pretraining()
        with self._task("Pretraining the backbone", len(examples) * settings.epochs):
            with self._precision():
                backbone = build_densenet(settings.backbone, settings.image_size, self.run.seed)
                objective = reconstruction(backbone, self.run.seed)
            name = storage.name(location)
            curves = self._fit(objective, settings, Architecture(), examples, Examples(), name)
            if self.team.rank == 0:
                write_start(location, backbone, curves=curves, photographs=len(examples))
            barrier()

    def _train(self, job: ModelJob, start: Start) -> None:
        settings, is_network = self.run.settings, bool(job.architecture.fusion_widths)
        with self._task(f"Training {job.name}", len(job.training) * settings.epochs):
            with self._precision():
                network = Network(job.architecture, self.run.seed)
            start.apply(network.backbone)
            closed_form.learn_normalisation(network, job.training, self.features)
            curves = []
            if is_network:
                objective = classification(network, frozen=settings.freeze_backbone)
                rows = job.training, job.validation
                curves = self._fit(objective, settings, job.architecture, *rows, job.fingerprint)
            else:
                closed_form.fit_logistic(network, job.training)
            if self.team.rank == 0:
                self._publish(job, network, start, curves)

    def _fit(
        self,
        objective: Objective,
        settings: TrainingSettings,
        architecture: Architecture,
        training: Examples,
        validation: Examples,
        fingerprint: str,
    ) -> list[dict[str, float]]:
        # A head's step is quicker than any exchange of gradients, so heads are not shared out.
        team = self.team if objective.backbone else Team()
        feed = Feed(
            training,
            architecture,
            settings.batch_size,
            self.run.seed,
            settings.augment,
            self.features,
            team.rank,
            team.size,
        )
        state = self.saved.pop(fingerprint, checkpoints.State())
        if state.curves:
            self.news.say(f"Resuming after epoch {len(state.curves)}.")
        save = partial(checkpoints.save_state, fingerprint=fingerprint)
        return run_epochs(
            Learner(objective, settings, team),
            feed,
            replace(feed, examples=validation) if validation else None,
            state,
            Hooks(self.news.count, save, self._agree),
        )

    def _publish(
        self, job: ModelJob, trained: Network, start: Start, curves: list[dict[str, float]]
    ) -> None:
        # Whatever precision it was trained in, a model is stored and exported in float32.
        network = Network(job.architecture, self.run.seed)
        assign(network.variables(), values_of(trained.variables()))
        counts = job.facts["counts"] | {"pretraining_photographs": start.photographs}
        counts["epoch_kept"] = best_epoch(curves) if curves else 0
        export = self.run.backbone_export if network.backbone else {}
        save_network(
            network,
            job.folder,
            job.name,
            documents=partial(card.documents, curves=curves, pretraining_curves=start.curves),
            backbone_export={name: storage.read_bytes(place) for name, place in export.items()},
            fingerprint=job.fingerprint,
            trained_on=job.trained_on + start.trained_on,
            **job.facts | {"counts": counts},
        )

    @contextmanager
    def _task(self, description: str, total: int) -> Iterator[None]:
        self.news.begin(description, total)
        try:
            yield
        except InputError as error:
            raise InputError(f"{description}: {error} Earlier models are intact.") from None
        self.news.end()

    @contextmanager
    def _precision(self) -> Iterator[None]:
        """Layers built in this block compute in float16 on a GPU. The head opts out."""
        mixed = self.run.settings.mixed_precision and ray.get_gpu_ids()
        keras.config.set_dtype_policy("mixed_float16" if mixed else "float32")
        try:
            yield
        finally:
            keras.config.set_dtype_policy("float32")
