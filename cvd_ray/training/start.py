"""Where the backbone starts: pretrained weights, random ones, or the autoencoder's."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd

from cvd_core import progress, storage
from cvd_core.errors import InputError
from cvd_core.study import Study
from cvd_ray.features import cohorts
from cvd_ray.features.encoders import Cropper
from cvd_ray.photographs.preparation import content_hash
from cvd_ray.training.jobs import Run
from cvd_ray.training.plan import Plan
from cvd_ray.training.rows import FILE_SIZE, held_out_rows, photographs_of


def starting_weights(study: Study) -> str | None:
    """The autoencoder's weights, which are trained if need be; None if `init` names others."""
    settings = study.training
    if settings.init != "autoencoder" or not settings.can_fine_tune:
        return None
    if not study.development_cohorts:
        raise InputError(
            'init = "autoencoder" is trained on a development cohort, and this study has none. '
            "Name pretrained weights in training.init, or a model."
        )
    return pretrain(with_pretraining(Plan(study)), study).start


def with_pretraining(plan: Plan) -> Run:
    """A run without jobs, which trains the autoencoder if the study needs one and lacks it."""
    study = plan.study
    run = Run(study.training, study.seed, study.scoring.passes, plan.backbone)
    if plan.pretraining is None:
        return run
    folder = study.layout.work("training", "start")
    start = storage.join(folder, f"{plan.start_fingerprint}.safetensors")
    if storage.exists(start):
        return replace(run, start=start)
    storage.delete_folder(folder)
    crops = _pretraining_crops(study, plan.pretraining.rows, Cropper(plan.backbone.image_size))
    return replace(run, start=start, pretraining=crops)


def pretrain(run: Run, study: Study) -> Run:
    """Train the autoencoder now, in a run of its own. Returns what is left of the run."""
    if run.pretraining is not None:
        from cvd_ray.training.launch import launch

        launch(run, study.layout.work("training", "checkpoints"))
    return replace(run, pretraining=None)


def _pretraining_crops(study: Study, rows: pd.DataFrame, cropper: Cropper) -> np.ndarray:
    """The crops of these rows, without unusable photographs and copies of held-out ones."""
    hashes = cohorts.content_hashes(study, photographs_of(rows), cropper)
    copies = hashes.isin(_held_out_hashes(study, set(rows[FILE_SIZE])))
    kept = rows[hashes.notna() & ~copies]
    if len(kept) < len(rows):
        progress.say(
            f"Pretraining leaves out {hashes.isna().sum():,} unreadable or ungradable photographs "
            f"and {copies.sum():,} that are byte-identical to a held-out one."
        )
    if kept.empty:
        source = study.training.pretraining_manifest or "the development split"
        raise InputError(
            f"There is nothing to pretrain on: {source} has no photograph that exists, is "
            "gradable and belongs to someone who is not held out."
        )
    return cohorts.crop_locations(study, photographs_of(kept), cropper)


def _held_out_hashes(study: Study, sizes: set[int]) -> set[str]:
    """Only files of these sizes can be copies, which spares reading most."""
    files = storage.stat_many(held_out_rows(study)["image_uri"].dropna()).values()
    suspects = [file.location for file in files if file.size in sizes]
    with ThreadPoolExecutor() as pool:
        return set(pool.map(lambda uri: content_hash(storage.read_bytes(uri)), suspects))
