"""The training stage: decide which models need training, prepare their inputs, and train them."""

import math
import os
from dataclasses import replace

import pandas as pd

from cvd_core import progress, storage
from cvd_core.catalogue import MODELS
from cvd_core.errors import InputError
from cvd_core.outputs import model_folder
from cvd_core.study import Study
from cvd_ray.cluster import connect
from cvd_ray.environment import load_tensorflow
from cvd_ray.features.crops import CropStore
from cvd_ray.features.store import forget_backbones
from cvd_ray.training.examples import ModelJob, Run
from cvd_ray.training.jobs import PhotographInputs, make_job
from cvd_ray.training.plan import HELD_OUT_OF_PRETRAINING, ModelPlan, Plan
from cvd_ray.training.pretraining import pretraining_examples
from cvd_ray.training.sampling import examine_enough


def train_models(study: Study, retrain: bool) -> None:
    """Train the missing models and, with `retrain`, the outdated ones."""
    if not study.development_cohorts:
        storage.delete_folder(_work(study))
        progress.say("Training: the study has no development cohort, so there is nothing to train.")
        return
    plan = Plan(study)
    crops = CropStore(_work(study, "crops"), study.training.image_size)
    _purge(plan, crops)
    if due := _due(plan, retrain):
        earlier = _backbones(study)
        _train(plan, due, crops)
        forget_backbones(study.layout.work("features"), earlier - _backbones(study))


def _backbones(study: Study) -> set[str]:
    """The fingerprint of each that a model has, whether or not the study now asks for it."""
    folders = [*map(study.layout.model, MODELS), *study.trained_models]
    indexes = filter(None, map(model_folder.find_index, folders))
    return {index.backbone_fingerprint for index in indexes if index.backbone_fingerprint}


def _work(study: Study, *parts: str) -> str:
    return study.layout.work("training", *parts)


def _purge(plan: Plan, crops: CropStore) -> None:
    """Leave nothing about anyone who is no longer in the study."""
    pretraining = [] if plan.pretraining is None else plan.pretraining["file"]
    crops.keep_only([*plan.rows["file"].dropna(), *pretraining])
    storage.delete_folder(_work(plan.study, "frozen"))
    storage.discard_unfinished(_work(plan.study))


def _due(plan: Plan, retrain: bool) -> list[ModelPlan]:
    study = plan.study
    stored = {
        m.kind.name: model_folder.find_index(study.layout.model(m.kind.name)) for m in plan.models
    }
    current, outdated, due = [], [], []
    for model in plan.models:
        index = stored[model.kind.name]
        if index and index.fingerprint == model.fingerprint:
            current.append(model.kind.name)
        elif index and not retrain:
            _refuse_pretraining_leak(plan, index)
            outdated.append(model.kind.name)
        else:
            due.append(model)
    impossible = [model for model in due if model.obstacle]
    if impossible and (study.models is not None or len(impossible) == len(plan.models)):
        reasons = "".join(f"\n  {model.kind.name}: {model.obstacle}." for model in impossible)
        raise InputError(f"The development data do not allow these models:{reasons}")
    for model in impossible:
        kept = " Its earlier, outdated model stays in use." * bool(stored[model.kind.name])
        progress.say(f"Skipping {model.kind.name}: {model.obstacle}.{kept}")
    if current:
        progress.say(f"Models up to date: {', '.join(current)}.")
    if outdated:
        progress.say(
            f"Models outdated by new data or settings, and still in use: {', '.join(outdated)}. "
            "`cvd train` retrains them."
        )
    return [model for model in due if not model.obstacle]


def _refuse_pretraining_leak(plan: Plan, index: model_folder.ModelIndex) -> None:
    """A refresh or a new cohort may hold out people whom the autoencoder has already seen."""
    more = plan.held_out_of_pretraining - index.counts.get(HELD_OUT_OF_PRETRAINING, math.inf)
    if more > 0:
        raise InputError(
            f"Since {index.name} was pretrained, {more} more of the pretraining manifest's "
            "photographs belong to people held out for evaluation. Run `cvd train`."
        )


def _train(plan: Plan, due: list[ModelPlan], crops: CropStore) -> None:
    from cvd_ray.training.launch import launch, place_on_cluster

    # The driver builds pretrained and frozen backbones, and must leave a GPU's memory to workers.
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    study = plan.study
    seeing = [model.rows for model in due if model.kind.uses_photograph]
    run = Run(study.training, study.seed)
    if seeing and study.training.init != "random":
        run = replace(run, start=_stage_start(plan))
    connect()
    placement = place_on_cluster(study.training)
    checkpoints = _work(study, "checkpoints")
    if run.start and plan.pretraining is not None and not storage.exists(run.start):
        run = replace(run, pretraining=pretraining_examples(study, plan.pretraining, crops))
    if seeing and study.training.freeze_backbone:
        load_tensorflow()
        from cvd_ray.training.frozen import FrozenFeatures

        if run.pretraining:
            # Encoding needs the cores that the trainer holds, so pretraining has its own run.
            launch(run, placement, checkpoints)
        frozen = FrozenFeatures(study, run.start, plan.rows, _work(study, "frozen"))
        hashes = examine_enough(seeing, study.seed, frozen.examine)
        run = replace(run, features=frozen.gather(hashes), backbone_export=frozen.export)
        jobs = _jobs(study, due, hashes, lambda rows: {"feature_rows": frozen.places(rows)})
    else:
        hashes = examine_enough(seeing, study.seed, lambda at: crops.examine(plan.rows.loc[at]))
        jobs = _jobs(study, due, hashes, lambda rows: {"crops": crops.locations(rows, hashes)})
    launch(replace(run, models=jobs), placement, checkpoints)
    storage.delete_folder(_work(study, "frozen"))


def _stage_start(plan: Plan) -> str:
    """Where the backbone's first weights lie, or will once the autoencoder has been trained."""
    study, folder = plan.study, _work(plan.study, "start")
    location = storage.join(folder, f"{plan.start_fingerprint}.safetensors")
    if not storage.exists(location):
        storage.delete_folder(folder)
        if study.training.init != "autoencoder":
            with progress.task("Loading the pretrained backbone"):
                load_tensorflow()
                from cvd_ray.training.start import import_start

                import_start(location, study.training, study.seed)
    return location


def _jobs(
    study: Study, due: list[ModelPlan], hashes: pd.Series, locate: PhotographInputs
) -> list[ModelJob]:
    jobs = [make_job(study, model, hashes, locate) for model in due]
    for job in jobs:
        counts = job.facts["counts"]
        left_out = [
            f"; left out {counts[key]:,} {why}"
            for key, why in (
                ("missing_input", "for a missing risk factor"),
                ("unusable_photographs", "for a missing, unreadable or ungradable photograph"),
            )
            if counts[key]
        ]
        progress.say(
            f"{job.name} learns from {counts['cases']:,} case and {counts['controls']:,} control "
            f"rows{''.join(left_out)}."
        )
    return jobs
