"""The jobs that train no backbone. They are small, so workers share out jobs rather than steps."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import threadpool_limits

from cvd_core.disclosure import rounded
from cvd_core.errors import InputError
from cvd_core.outputs.model_folder import StoredFile
from cvd_ray.training import results, start_file
from cvd_ray.training.examples import Dataset, Examples, dataset_of
from cvd_ray.training.jobs import Job, Run
from cvd_ray.training.regressions import fit_regression
from cvd_ray.training.relay import Relay
from cvd_ray.training.results import Fitted

if TYPE_CHECKING:
    from cvd_ray.training.heads import HeadFitter

# Below this, tracing a head's step for a second thread costs more than it saves.
_LONG_CORE_SECONDS = 30


@contextmanager
def naming(work: str) -> Iterator[None]:
    """Put the name of the work before any refusal in the block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{work}: {error} Earlier models are intact.") from None


class HeadJobs:
    def __init__(self, run: Run, features: np.ndarray | None) -> None:
        self.run, self._features = run, features

    @cached_property
    def fitter(self) -> "HeadFitter":
        from cvd_ray.training.heads import HeadFitter

        return HeadFitter(self._features)

    @cached_property
    def pretrained(self) -> start_file.Pretrained | None:
        is_ours = self.run.start and self.run.settings.init == "autoencoder"
        return start_file.read_pretrained(str(self.run.start)) if is_ours else None

    def do(self, relay: Relay, cores: int, rank: int = 0, size: int = 1) -> None:
        """Fit this worker's share of the jobs, one on each of its cores."""
        jobs = [job for job in self.run.jobs if not job.trains_backbone]
        if not jobs:
            return
        if not rank:
            relay.begin(_describe(jobs), len(jobs))
        if size > 1:
            from ray.train.collective import barrier

            barrier()
        threads = cores if self.run.head_core_seconds > _LONG_CORE_SECONDS else 1
        # BLAS's own threads gain little on such small products, and spin when the cores are busy.
        with threadpool_limits(1), ThreadPoolExecutor(threads) as pool:
            for _ in (pool.map if threads > 1 else map)(self._fit, jobs[rank::size]):
                relay.advance()

    def finish(self, job: Job, fitted: Fitted, backbone: Mapping[str, bytes | StoredFile]) -> None:
        if job.fold:
            results.write_fold(job, fitted, self.run.passes)
            return
        if job.index.uses_photograph and self.pretrained:
            counted = {"pretraining_photographs": rounded(self.pretrained.photographs)}
            fitted = replace(
                fitted,
                phases={"pretraining": self.pretrained.curves} | fitted.phases,
                facts=fitted.facts | {"counts": fitted.data.index.counts | counted},
            )
        results.publish_model(job, fitted, backbone, self.run.passes)

    def _fit(self, job: Job) -> None:
        if results.is_finished(job):
            return
        with naming(f"Training {job.title}"):
            fitted = self._fitted(dataset_of(job, self.run.rows))
        self.finish(job, fitted, self.run.frozen_files if job.index.uses_photograph else {})

    def _fitted(self, data: Dataset) -> Fitted:
        features = self._features if data.index.uses_photograph else None

        def encode(examples: Examples) -> np.ndarray | None:
            return None if features is None else features[examples.feature_rows]

        if data.index.recipe:
            head, curves = self.fitter.fit(data, data.index.recipe)
            return Fitted(data, head, encode, {"training": curves})
        head, regression = fit_regression(data, features)
        return Fitted(data, head, encode, facts={"regression": regression})


def _describe(jobs: list[Job]) -> str:
    names = [job.title for job in jobs if not job.fold]
    parts = names if len(names) <= 8 else [f"{len(names)} models"]
    folds = len(jobs) - len(names)
    return f"Training {', '.join(parts + [f'{folds} folds'] * bool(folds))}"
