"""The jobs that train a backbone, in which all of Ray Train's workers share every step."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cached_property, partial

import numpy as np
from ray.train.collective import barrier, broadcast_from_rank_zero

from cvd_core import storage
from cvd_ray.networks import stored
from cvd_ray.runtime import cpu_has_bfloat16
from cvd_ray.training import checkpoints, recipes, results, start_file
from cvd_ray.training.curves import epochs_run
from cvd_ray.training.epochs import Hooks
from cvd_ray.training.examples import dataset_of
from cvd_ray.training.fine_tuning import BackboneTrainer
from cvd_ray.training.head_jobs import HeadJobs, naming
from cvd_ray.training.jobs import Job
from cvd_ray.training.relay import Relay
from cvd_ray.training.results import Fitted
from cvd_ray.training.strategy import Strategy

_SECONDS_TO_TIME, _SECONDS_WORTH_TELLING = 5, 120


class BackboneJobs:
    def __init__(self, heads: HeadJobs, strategy: Strategy, relay: Relay, *, on_gpu: bool) -> None:
        self._heads, self._run, self._strategy, self._relay = heads, heads.run, strategy, relay
        self._on_gpu, self._saved = on_gpu, checkpoints.saved_states()
        self._rows_left = 0
        self._timed_from: tuple[float, int] | None = None

    @cached_property
    def _trainer(self) -> BackboneTrainer:
        settings, spec = self._run.settings, self._run.backbone
        if spec is None:
            raise ValueError("This run has no backbone.")
        precision = "float32"
        if settings.mixed_precision and (self._on_gpu or cpu_has_bfloat16()):
            precision = "float16" if self._on_gpu else "bfloat16"
        xla = self._on_gpu and settings.xla
        return BackboneTrainer(spec, self._run.seed, self._strategy, precision=precision, xla=xla)

    def do(self) -> None:
        run = self._run
        tuned = [job for job in run.jobs if job.trains_backbone]
        due = [job for job in tuned if not self._agree(results.is_finished(job))]
        self._rows_left = sum(job.row_count * job.recipe.epochs for job in due)
        if run.start and run.pretraining is not None and not self._agree(storage.exists(run.start)):
            self._pretrain(run.pretraining, run.start)
        elif run.start and due:
            self._trainer.start = start_file.read_weights(run.start)
        for job in due:
            self._fine_tune(job)

    def _pretrain(self, crops: np.ndarray, location: str) -> None:
        recipe = recipes.pretraining_recipe(self._run.settings)
        self._rows_left += (rows := len(crops) * recipe.epochs)
        with self._task("Pretraining the backbone", rows, storage.name(location)) as (state, hooks):
            curves = self._trainer.pretrain(crops, recipe, state, hooks)
            if not self._strategy.rank:
                pretrained = start_file.Pretrained(curves, len(crops))
                start_file.write_start(location, self._trainer.start, pretrained)
            barrier()

    def _fine_tune(self, job: Job) -> None:
        trainer, recipe = self._trainer, job.recipe
        rows = job.row_count * recipe.epochs
        with self._task(f"Training {job.title}", rows, job.index.fingerprint) as (state, hooks):
            data = dataset_of(job, self._run.rows)
            head, phases = trainer.fine_tune(data, recipe, self._heads.fitter, state, hooks)
            if self._strategy.rank:
                return
            files: dict[str, bytes] = {}
            facts: dict[str, object] = {
                "recipe": recipe.model_copy(update={"precision": trainer.precision})
            }
            if not job.fold:
                backbone = trainer.in_float32()
                files = stored.backbone_files(backbone, job.index.trained_on)
                facts["backbone_fingerprint"] = backbone.fingerprint()
            self._heads.finish(
                job, Fitted(data, head, trainer.encoder(recipe), phases, facts), files
            )

    def _agree(self, value: float) -> float:
        return broadcast_from_rank_zero(value) if self._strategy.size > 1 else value

    @contextmanager
    def _task(self, work: str, rows: int, key: str) -> Iterator[tuple[checkpoints.State, Hooks]]:
        self._relay.begin(work, rows)
        state = self._saved.pop(key, checkpoints.State())
        if state.curves:
            self._relay.say(f"Resuming after epoch {epochs_run(state.curves)}.")
        save = partial(checkpoints.save_state, fingerprint=key)
        with naming(work):
            yield state, Hooks(self._stepped, save, self._agree)
        self._rows_left, self._timed_from = max(self._rows_left - rows, 0), None
        self._relay.end()

    def _stepped(self, done: int) -> None:
        """Show progress and, once the first few steps have been timed, how long all will take."""
        self._relay.count(done)
        self._timed_from = began, before = self._timed_from or (time.monotonic(), done)
        if self._rows_left and (spent := time.monotonic() - began) > _SECONDS_TO_TIME:
            seconds = (self._rows_left - done) * spent / (done - before)
            self._rows_left = 0
            if seconds > _SECONDS_WORTH_TELLING:
                about = timedelta(minutes=round(seconds / 60))
                self._relay.say(
                    f"At this speed, training the backbones will take about {about}, or less if "
                    "they stop early. freeze_backbone = true reads each photograph only once."
                )
