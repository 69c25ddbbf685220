"""From the models that are due to a run: their photographs examined, and their jobs."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import safetensors.numpy

from cvd_core import storage
from cvd_core.outputs.model_folder import WEIGHTS, StoredFile
from cvd_core.outputs.training_provenance import TrainingProvenance
from cvd_core.provenance import fingerprint
from cvd_core.splits import DEVELOPMENT
from cvd_ray import backbones
from cvd_ray.features import cohorts
from cvd_ray.features.encoders import EXPORT, Cropper, Encoder, starting_encoder
from cvd_ray.networks import stored
from cvd_ray.training import start
from cvd_ray.training.jobs import CROP, FEATURE_ROW, Job, Run, fold_jobs, model_job, reads_features
from cvd_ray.training.plan import ModelPlan, Plan
from cvd_ray.training.rows import FILE, PERSON, photographs_of
from cvd_ray.training.sampling import examine_enough

FROZEN, FOLDS = "frozen", "folds"
"""The folders below the stage's work folder that hold people's rows while it runs."""


@dataclass(frozen=True)
class Prepared:
    run: Run
    folds: dict[str, list[Job]]
    """Each cross-validated model's jobs. Models that differ only in their splits share them."""
    hashes: pd.Series
    """The content hash of each photograph examined; empty where one is unusable."""


def prepare(plan: Plan, due: list[ModelPlan], folded: list[ModelPlan]) -> Prepared:
    """`due` are to be trained and `folded` cross-validated."""
    study = plan.study
    run = Run(study.training, study.seed, study.scoring.passes)
    hashes, encoder = pd.Series([], pd.Index([], dtype=int), dtype=object), None
    if any(model.needs_photograph for model in (*due, *folded)):
        run, encoder = _start(plan, [*due, *folded])
        hashes = _examine(plan, due, folded, encoder or Cropper(plan.backbone.image_size))
    folder = study.layout.work("training", FOLDS)
    folds = {model.spec.name: list(fold_jobs(plan, model, hashes, folder)) for model in folded}
    distinct = {job.destination: job for jobs in folds.values() for job in jobs}
    seen = stored.trained_on_in(backbones.start_metadata(plan.settings)) if encoder else ()
    jobs = [_after_start(model_job(plan, model, hashes), seen, encoder) for model in due]
    jobs += distinct.values()
    columns = dict.fromkeys(name for job in jobs for name in (*job.columns, PERSON))
    run = replace(run, jobs=jobs, rows=plan.rows[list(columns)].copy())
    if tuned := [job.roles for job in jobs if job.trains_backbone]:
        rows = photographs_of(plan.rows[np.any(tuned, axis=0)])
        crops = cohorts.crop_locations(study, rows, Cropper(plan.backbone.image_size))
        run.rows[CROP] = pd.Series(crops, rows.index)
    if encoder and any(job.index.uses_photograph for job in jobs):
        usable = hashes.dropna().index
        run.rows[FEATURE_ROW] = usable.get_indexer(run.rows.index)
        files = _frozen_files(plan, encoder, seen)
        run = replace(run, features=_gather(plan, usable, encoder), frozen_files=files)
    return Prepared(run, folds, hashes)


def _start(plan: Plan, models: list[ModelPlan]) -> tuple[Run, Encoder | None]:
    """A run that knows where its backbone starts, and that backbone if its features are needed."""
    study = plan.study
    names = {model.spec.twin_of or model.spec.name for model in models if model.needs_photograph}
    seeing = [model.index for model in plan.models if model.spec.name in names]
    if plan.settings.init == "autoencoder" and not any(m.spec.uses_photograph for m in models):
        # A twin only needs to know which photographs can be used.
        return Run(study.training, study.seed, study.scoring.passes), None
    run = start.with_pretraining(plan)
    if not (plan.settings.is_pretrained or any(map(reads_features, seeing))):
        return run, None
    # Encoding needs the cores that the trainer holds, so pretraining has its own run.
    run = start.pretrain(run, study)
    encoder = starting_encoder(study, run.start)
    return replace(run, start=run.start or storage.join(encoder.folder, WEIGHTS)), encoder


def _examine(
    plan: Plan, due: list[ModelPlan], folded: list[ModelPlan], encoder: Encoder | Cropper
) -> pd.Series:
    is_needed = np.zeros(len(plan.rows), bool)
    undersampled = []
    for model in (model for model in due if model.needs_photograph):
        if model.index.target.undersamples:
            undersampled.append(plan.table(model.columns).loc[model.rows])
        else:
            is_needed[model.rows] = True
    if any(model.needs_photograph for model in folded):
        is_needed, undersampled = plan.rows[FILE].notna().to_numpy(), []

    def hashes(rows: pd.Index) -> pd.Series:
        return cohorts.content_hashes(plan.study, photographs_of(plan.rows).loc[rows], encoder)

    return examine_enough(undersampled, plan.rows.index[is_needed], hashes)


def _after_start(job: Job, seen: tuple[TrainingProvenance, ...], encoder: Encoder | None) -> Job:
    """The job, whose model has also learnt from whatever its first weights had."""
    if not job.index.uses_photograph:
        return job
    known: dict[str, object] = {"trained_on": job.index.trained_on + seen}
    if encoder and job.index.frozen:
        known["backbone_fingerprint"] = encoder.fingerprint
    return replace(job, index=job.index.model_copy(update=known))


def _gather(plan: Plan, usable: pd.Index, encoder: Encoder) -> str:
    """Stream these rows' features into one file, which workers map rather than load."""
    # Named for its content, so that an overlapping run can never swap in rows of its own.
    content = fingerprint([encoder.name, plan.rows[FILE][usable].tolist()])
    location = plan.study.layout.work("training", FROZEN, f"features-{content}.npy")
    rows = photographs_of(plan.rows).loc[usable]
    with storage.publishing(location) as draft:
        matrix = np.lib.format.open_memmap(draft, "w+", np.float32, (len(usable), encoder.width))
        for places, features in cohorts.feature_batches(plan.study, rows, encoder):
            matrix[places] = features
        matrix.flush()
    return location


def _frozen_files(
    plan: Plan, encoder: Encoder, seen: tuple[TrainingProvenance, ...]
) -> dict[str, StoredFile]:
    """The starting backbone's files, whose weights say whom they have learnt from."""
    places = {name: storage.join(encoder.folder, name) for name in (*EXPORT, WEIGHTS)}
    seen += plan.provenance((DEVELOPMENT,)) if plan.pretraining else ()
    if seen:
        content = stored.weights_file(safetensors.numpy.load(encoder.weights()), encoder.spec, seen)
        places[WEIGHTS] = plan.study.layout.work(
            "training", FROZEN, f"{encoder.fingerprint}.safetensors"
        )
        storage.write_bytes(places[WEIGHTS], content)
    return {name: StoredFile.at(location) for name, location in places.items()}
