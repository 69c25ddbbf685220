"""What the driver hands to the workers: a job for each model and fold, and no identifiers."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from cvd_core import storage
from cvd_core.errors import InputError
from cvd_core.outputs.backbone_spec import BackboneSpec
from cvd_core.outputs.model_folder import StoredFile
from cvd_core.outputs.model_index import ModelIndex, Recipe
from cvd_core.provenance import fingerprint
from cvd_core.settings.training import TrainingSettings
from cvd_core.splits import DEVELOPMENT
from cvd_ray import backbones
from cvd_ray.training import recipes
from cvd_ray.training.plan import ModelPlan, Plan
from cvd_ray.training.rows import VALIDATION
from cvd_ray.training.sampling import undersample

UNUSED, TRAINING, STOPPING, SCORED = range(4)
CROP, FEATURE_ROW = " crop", " feature row"
"""The columns of a run's rows that say where a photograph's crop and its features are."""
_UNUSABLE, _UNEXAMINED = -1, -2
_SECONDS_A_STEP, _SECONDS_A_HEAD_ROW = 3e-4, 1.5e-6
_SECONDS_A_REGRESSION_ROW = {"logistic": 1e-5, "cox": 3e-4}


@dataclass(frozen=True)
class Job:
    """One fit: of a model, or of a fold of it."""

    title: str
    index: ModelIndex
    """All that is known before training. Its counts are still exact."""
    covariates: tuple[str, ...]
    imputes: bool
    columns: dict[str, str]
    """The columns of the run's rows that it reads, each with the name that its target knows."""
    roles: np.ndarray
    """What each of the run's rows is to this job."""
    destination: str
    """A model folder, or the file of a fold's scores."""
    fold: int | None = None

    @property
    def trains_backbone(self) -> bool:
        return self.index.uses_photograph and not self.index.frozen

    @property
    def recipe(self) -> Recipe:
        if self.index.recipe is None:
            raise ValueError("A regression has no recipe.")
        return self.index.recipe

    @property
    def core_seconds(self) -> float:
        """Roughly what a job that trains no backbone takes."""
        index, recipe = self.index, self.index.recipe
        width = backbones.feature_count(index.backbone) if index.backbone else 0
        if recipe is None:
            return self.row_count * _SECONDS_A_REGRESSION_ROW[index.method] * (1 + width / 256)
        epochs = min(recipe.epochs, 3 * (recipe.patience or recipe.epochs))
        a_row = _SECONDS_A_STEP / recipe.batch_size + _SECONDS_A_HEAD_ROW * (1 + width / 256)
        return self.row_count * epochs * a_row

    @property
    def row_count(self) -> int:
        return int((self.roles == TRAINING).sum())


@dataclass(frozen=True)
class Run:
    """All the work of one trainer."""

    settings: TrainingSettings
    seed: int
    passes: int
    """Of MC dropout, for the scores of folds."""
    backbone: BackboneSpec | None = None
    start: str | None = None
    """The location of the backbone's first weights; None for random ones."""
    pretraining: np.ndarray | None = None
    """If given, the autoencoder learns from these crops and its encoder becomes `start`."""
    rows: pd.DataFrame = field(default_factory=pd.DataFrame)
    jobs: list[Job] = field(default_factory=list)
    features: str | None = None
    """The location of the matrix of the starting backbone's features."""
    frozen_files: dict[str, StoredFile] = field(default_factory=dict)
    """The starting backbone's files, for the folders of models that leave it as it is."""

    @property
    def trains_backbone(self) -> bool:
        return self.pretraining is not None or any(job.trains_backbone for job in self.jobs)

    @property
    def head_core_seconds(self) -> float:
        return sum(job.core_seconds for job in self.jobs if not job.trains_backbone)


def reads_features(index: ModelIndex) -> bool:
    """Whether a model of the photograph needs the features of the backbone as it starts."""
    return index.frozen or bool(index.recipe and index.recipe.starts_from_probe)


def model_job(plan: Plan, model: ModelPlan, hashes: pd.Series) -> Job:
    """The job that trains a model. `hashes` is empty where a photograph is unusable."""
    name = model.spec.name
    rows = plan.table(model.columns).loc[model.rows]
    index, roles = _divide(plan, model, name, rows, _photograph_codes(plan, model, hashes))
    spec, folder = model.spec, plan.study.layout.model(name)
    return Job(name, index, spec.covariates, spec.impute, model.columns, roles, folder)


def fold_jobs(plan: Plan, model: ModelPlan, hashes: pd.Series, folder: str) -> Iterator[Job]:
    """A job for each fold, which scores everyone in it and learns from the others."""
    spec, folds = model.spec, plan.folds(model.spec.outcome).to_numpy()
    eligible = plan.table(model.columns).loc[model.fold_rows]
    codes = _photograph_codes(plan, model, hashes)
    for fold in range(1, folds.max() + 1):
        scored = (folds == fold) & ((codes >= 0) | (not spec.uses_photograph))
        # One photograph filed under two people would otherwise be learnt from and scored.
        is_barred = (folds == fold) | np.isin(codes, codes[scored & (codes >= 0)])
        title = f"{spec.name}, fold {fold}"
        index, roles = _divide(plan, model, title, eligible[~is_barred[eligible.index]], codes)
        roles[scored] = SCORED
        key = fingerprint([model.folds_fingerprint, fold, roles.tobytes().hex()])
        index = index.model_copy(update={"fingerprint": key})
        file = storage.join(folder, f"{key}.npy")
        yield Job(title, index, spec.covariates, spec.impute, model.columns, roles, file, fold)


def _photograph_codes(plan: Plan, model: ModelPlan, hashes: pd.Series) -> np.ndarray:
    """A number for each row that is equal for byte-identical photographs, or else negative."""
    codes = np.full(len(plan.rows), _UNEXAMINED)
    if model.needs_photograph:
        codes[hashes.index] = pd.factorize(hashes)[0]
    return codes


def _divide(
    plan: Plan, model: ModelPlan, title: str, rows: pd.DataFrame, codes: np.ndarray
) -> tuple[ModelIndex, np.ndarray]:
    """The index so far, and which rows train and which decide when to stop."""
    index, target = model.index, model.index.target
    unusable = rows.index[codes[rows.index] == _UNUSABLE]
    if target.undersamples:
        sample, fraction = undersample(rows, unusable)
        target = target.model_copy(update={"control_fraction": fraction})
    else:
        sample = rows.drop(unusable)
    if problem := target.obstacle(sample):
        usable = " whose photograph is readable and gradable" * bool(len(unusable))
        raise InputError(f"Cannot train {title}: {problem} among its rows{usable}.")
    recipe, roles = index.recipe, np.full(len(plan.rows), UNUSED, np.int8)
    roles[sample.index] = TRAINING
    if recipe and recipe.validation_fraction:
        training, validation = _hold_out(sample, recipe.validation_fraction, codes)
        problem = target.obstacle(validation) or target.obstacle(training)
        if problem and (plan.settings.patience or target.needs_held_out_rows):
            advice = ", or remove training.patience" * (not target.needs_held_out_rows)
            raise InputError(
                f"Cannot hold people out of {title}: {problem} on one side. "
                f"Change training.validation_fraction{advice}."
            )
        if problem:
            recipe = recipes.without_stopping(recipe, plan.settings)
        else:
            roles[sample.index] = UNUSED
            roles[training.index], roles[validation.index] = TRAINING, STOPPING
    counts = dict(model.left_out)
    counts["unusable_photographs"] += len(unusable)
    backbone = plan.backbone if model.spec.uses_photograph else None
    known = {"target": target, "recipe": recipe, "counts": counts, "backbone": backbone}
    return index.model_copy(update=known), roles


def _hold_out(
    sample: pd.DataFrame, fraction: float, codes: np.ndarray
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Training rows, and validation rows, none `internal` or a copy of a training photograph."""
    held = ((sample[VALIDATION] < fraction) & (sample["split"] == DEVELOPMENT)).to_numpy()
    own = codes[sample.index]
    return sample[~held], sample[held & ~np.isin(own, own[~held & (own >= 0)])]
