"""The training stage: decide which models need training, prepare their inputs, and train them."""

import math
from dataclasses import replace

from cvd_core import progress, storage
from cvd_core.cores import usable_cores
from cvd_core.errors import InputError
from cvd_core.outputs import feature_store, model_folder
from cvd_core.outputs.freshness import MODEL_INDEX
from cvd_core.outputs.model_index import ModelIndex
from cvd_core.outputs.model_question import changed_question, require_same_question
from cvd_core.provenance import fingerprint
from cvd_core.study import Study
from cvd_ray import resources
from cvd_ray.features.store import forget_backbones
from cvd_ray.training import checks, cross_validation, relay
from cvd_ray.training.jobs import STOPPING, TRAINING, Job, Run
from cvd_ray.training.plan import ModelPlan, Plan, view
from cvd_ray.training.preparation import FOLDS, FROZEN, prepare


def train_models(study: Study, retrain: bool) -> None:
    """Train and cross-validate the missing models and, with `retrain`, the outdated ones."""
    if not study.development_cohorts:
        storage.delete_folder(_work(study))
        progress.say("Training: the study has no development cohort, so there is nothing to train.")
        return
    checks.refuse_folds_after_pretraining(study)
    storage.delete_folder(_work(study, FROZEN))
    storage.discard_unfinished(_work(study))
    plan = Plan(study)
    due, outdated = _due(plan, retrain)
    folded, kept = _due_for_folds(plan, outdated)
    earlier = _backbones(study)
    prepared = prepare(plan, due, folded)
    if prepared.run.jobs:
        _train(prepared.run, study)
    cross_validation.publish(plan, kept, prepared.folds, prepared.hashes)
    for folder in (FROZEN, FOLDS):
        storage.delete_folder(_work(study, folder))
    forget_backbones(feature_store.all_stores(study.layout), earlier - _backbones(study))


def _work(study: Study, *parts: str) -> str:
    return study.layout.work("training", *parts)


def _backbones(study: Study) -> set[str]:
    """The backbone fingerprints of all stored models, even those that the study no longer has."""
    files = storage.list_locations(storage.parent(study.layout.model("any")))
    folders = [storage.parent(file) for file in files if storage.name(file) == MODEL_INDEX]
    indexes = filter(None, map(model_folder.find_index, [*folders, *study.trained_models]))
    return {index.backbone_fingerprint for index in indexes if index.backbone_fingerprint}


def _due(plan: Plan, retrain: bool) -> tuple[list[ModelPlan], list[str]]:
    """The models to train now, and the names of the outdated ones that stay in use."""
    study = plan.study
    current, outdated, due, stored = [], [], [], {}
    for model in plan.models:
        name = model.spec.name
        index = stored[name] = model_folder.find_index(study.layout.model(name))
        is_same = index and index.fingerprint == model.index.fingerprint
        if index and is_same and not changed_question(index, study, name):
            current.append(name)
        elif index and not retrain:
            _refuse_unusable(plan, name, index)
            outdated.append(name)
        else:
            due.append(model)
    checks.refuse_impossible(plan, due)
    for model in due:
        if model.obstacle:
            fate = _fate_of_earlier(study, model.spec.name, stored[model.spec.name])
            progress.say(f"Skipping {model.spec.name}: {model.obstacle}.{fate}")
    if current:
        progress.say(f"Models up to date: {', '.join(current)}.")
    if outdated:
        progress.say(
            f"Models outdated by new data, settings or a new release, and still in use: "
            f"{', '.join(outdated)}. `cvd train` retrains them."
        )
    return [_unpaired(model, outdated) for model in due if not model.obstacle], outdated


def _unpaired(model: ModelPlan, outdated: list[str]) -> ModelPlan:
    """The model, no longer marked as a twin if its partner stays trained on older rows."""
    if model.spec.twin_of not in outdated:
        return model
    # Another fingerprint has it retrained along with that model.
    changes = {"twin_of": None, "fingerprint": fingerprint([model.index.fingerprint, "alone"])}
    return replace(model, index=model.index.model_copy(update=changes))


def _refuse_unusable(plan: Plan, name: str, index: ModelIndex) -> None:
    require_same_question(index, plan.study, name)
    if _was_pretrained_on_held_out_people(plan, index):
        raise InputError(
            f"Since {name} was pretrained, the pretraining manifest's people who are held out for "
            "evaluation have changed. Run `cvd train`."
        )


def _was_pretrained_on_held_out_people(plan: Plan, index: ModelIndex) -> bool:
    """A refresh or a new cohort may hold out people whom the autoencoder has already seen."""
    if not (index.uses_photograph and plan.pretraining and plan.pretraining.held_out):
        return False
    if index.kept_from_pretraining:
        return not set(index.kept_from_pretraining) & set(plan.pretraining.digests)
    # Format version 1 kept their number instead.
    return plan.pretraining.held_out > index.counts.get("held_out_of_pretraining", math.inf)


def _fate_of_earlier(study: Study, name: str, index: ModelIndex | None) -> str:
    """What to tell of the stored model that a skipped one would have replaced."""
    if index is None:
        return ""
    if change := changed_question(index, study, name):
        raise InputError(
            f"The model '{name}' no longer answers this study's question ({change}), and the data "
            f"do not allow a new one. Move {study.layout.model(name)} away, or list the models."
        )
    return " Its earlier, outdated model stays in use."


def _due_for_folds(plan: Plan, outdated: list[str]) -> tuple[list[ModelPlan], dict[str, str]]:
    """The models to cross-validate now, and the fingerprints of those whose stored folds stay."""
    if not plan.settings.folds:
        return [], {}
    stored = cross_validation.stored_fingerprints(plan.study)
    folded, kept = [], {}
    for model in plan.models:
        name = model.spec.name
        if name in stored and (name in outdated or stored[name] == model.folds_fingerprint):
            kept[name] = stored[name]
        elif name in outdated:
            progress.say(f"{name} is not cross-validated until `cvd train` has retrained it.")
        elif not model.obstacle:
            folded.append(model)
    if any(model.spec.uses_photograph for model in folded):
        checks.refuse_folds_of_known_people(plan)
    return folded, kept


def _train(run: Run, study: Study) -> None:
    for job in run.jobs:
        if not job.fold:
            progress.say(_describe_rows(job, run))
    is_small = resources.stays_in_process(run.head_core_seconds, runs_a_backbone=False)
    if is_small and not run.trains_backbone:
        from cvd_ray.training.worker import train_in_process

        with relay.in_process() as sender:
            train_in_process(run, sender, usable_cores())
    else:
        from cvd_ray.training.launch import launch

        launch(run, _work(study, "checkpoints"))


def _describe_rows(job: Job, run: Run) -> str:
    is_used = (job.roles == TRAINING) | (job.roles == STOPPING)
    rows = view(run.rows, job.columns)[is_used]
    among = [
        f"{count:,} {what.replace('_', ' ')}"
        for what, count in job.index.target.counts(rows).items()
    ]
    reasons = {
        "missing_input": "a missing input",
        "unusable_photographs": "a missing, unreadable or ungradable photograph",
    }
    counts = job.index.counts
    left_out = "".join(
        f"; left out {counts[k]:,} for {why}" for k, why in reasons.items() if counts[k]
    )
    kinds = f" ({', '.join(among)})" if among else ""
    return f"{job.title} learns from {len(rows):,} rows{kinds}{left_out}."
