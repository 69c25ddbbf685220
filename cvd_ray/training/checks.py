"""What would stop training, found before any engine starts."""

from cvd_core import progress, tables
from cvd_core.cores import usable_cores
from cvd_core.errors import InputError, noting_refusal
from cvd_core.inputs.manifests import read_manifest
from cvd_core.outputs import freshness, model_folder
from cvd_core.outputs.training_provenance import learnt_from
from cvd_core.study import Study
from cvd_ray import backbones, cluster
from cvd_ray.networks.stored import trained_on_in
from cvd_ray.training.plan import ModelPlan, Plan


def check_training(study: Study) -> list[str]:
    """The problems of [training] and, if the cohorts are up to date, of the models' rows."""
    problems: list[str] = []
    with noting_refusal(problems):
        backbones.check_keys(study.training)  # `cvd embed` needs no development cohort
    if not study.development_cohorts:
        return problems
    for check in (refuse_folds_after_pretraining, _check_files, _check_workers, _check_rows):
        with noting_refusal(problems):
            check(study)
    return list(dict.fromkeys(problems))


def refuse_folds_after_pretraining(study: Study) -> None:
    settings = study.training
    pretrains = settings.init == "autoencoder" and settings.can_fine_tune and _sees(study)
    if settings.folds and pretrains and not settings.pretraining_manifest:
        raise InputError(
            "training.folds: the autoencoder would learn from the photographs of every fold. Set "
            'init to pretrained weights or "random", or give a pretraining_manifest.'
        )


def refuse_folds_of_known_people(plan: Plan) -> None:
    """Weights given as `init` may have learnt from this very cohort."""
    seen = trained_on_in(backbones.start_metadata(plan.settings))
    start = plan.models[0].index.model_copy(update={"trained_on": seen})
    if any(learnt_from(start, own.cohort, brought=True) for own in plan.provenance(())):
        raise InputError(
            "training.folds: the weights in training.init were trained on these people, so no fold "
            "would be held out. Start from other weights."
        )


def refuse_impossible(plan: Plan, due: list[ModelPlan]) -> None:
    """A model that the data do not allow is skipped, unless it was named or no other is left."""
    impossible = [model for model in due if model.obstacle]
    if impossible and (plan.study.names_models or len(impossible) == len(plan.models)):
        reasons = "".join(f"\n  {model.spec.name}: {model.obstacle}." for model in impossible)
        raise InputError(f"The development data do not allow these models:{reasons}")


def _sees(study: Study) -> bool:
    return any(spec.is_trained and spec.uses_photograph for spec in study.model_specs.values())


def _check_files(study: Study) -> None:
    settings = study.training
    if _sees(study) and (settings.init_file or not settings.can_fine_tune):
        progress.say(backbones.check(settings))
    if settings.pretraining_manifest:
        read_manifest(settings.pretraining_manifest, settings.pretraining_images)


def _check_workers(study: Study) -> None:
    workers, cores = study.training.workers, usable_cores()
    if workers > cores and cluster.is_private():
        raise InputError(
            f"training.workers is {workers}, but this machine has {cores} cores. "
            "Lower it, or set RAY_ADDRESS to a cluster."
        )


def _check_rows(study: Study) -> None:
    is_current = (
        tables.is_current(study.layout.cohort(name), freshness.cohort_provenance(study, name))
        for name in study.cohorts
    )
    if all(is_current):
        plan, folder = Plan(study), study.layout.model
        missing = [m for m in plan.models if not model_folder.find_index(folder(m.spec.name))]
        refuse_impossible(plan, missing)
