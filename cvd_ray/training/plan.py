"""Which models a study's data allow, and what each would be trained on. Needs no engine."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from cvd_core import storage
from cvd_core.covariates import encode, learn_covariate
from cvd_core.models import ModelSpec
from cvd_core.outputs.backbone_spec import BackboneSpec
from cvd_core.outputs.model_index import HeadShape, ModelIndex, Recipe
from cvd_core.outputs.model_question import definitions_of
from cvd_core.outputs.training_provenance import TrainingProvenance, describe_split
from cvd_core.provenance import fingerprint
from cvd_core.splits import DEVELOPMENT
from cvd_core.study import Study
from cvd_core.targets import Target, target_of
from cvd_core.targets.target import FEWEST_PEOPLE
from cvd_ray import backbones
from cvd_ray.photographs.version import CROPS_VERSION, PREPROCESSING_VERSION
from cvd_ray.training import recipes
from cvd_ray.training.rows import (
    COHORT,
    FILE,
    FOLD_DRAW,
    PERSON,
    UNDERSAMPLING,
    VALIDATION,
    Pretraining,
    columns_of,
    development_rows,
    folds_of,
    pretraining_rows,
)

MOST_CATEGORIES = 100


@dataclass(frozen=True)
class ModelPlan:
    spec: ModelSpec
    index: ModelIndex
    """All that is known before training."""
    columns: dict[str, str]
    """The cohort columns that it learns from, each with the name that its target knows."""
    rows: pd.Index
    """Eligible, with every input, and not yet undersampled."""
    fold_rows: pd.Index
    """The same from both splits."""
    left_out: dict[str, int]
    folds_fingerprint: str
    obstacle: str | None
    """Why the data do not allow it, if they do not."""
    needs_photograph: bool
    """True also of a twin, which learns from the rows of a model that does."""


class Plan:
    def __init__(self, study: Study) -> None:
        self.study, self.settings = study, study.training
        self.rows = development_rows(study)
        self.specs = study.model_specs
        self._hashes: dict[str, np.ndarray] = {}
        self._folds: dict[str, pd.Series] = {}
        divided = self.rows[["person_id", "split"]].groupby(self.rows[COHORT])
        fraction = study.definitions.internal_fraction
        self._cohorts = [describe_split(str(n), rows, study.seed, fraction) for n, rows in divided]
        self.models = [self._model(spec) for spec in self.specs.values() if spec.is_trained]

    @cached_property
    def pretraining(self) -> Pretraining | None:
        is_wanted = self.settings.init == "autoencoder" and self.settings.can_fine_tune
        return pretraining_rows(self.study, self.rows) if is_wanted else None

    @cached_property
    def start_fingerprint(self) -> str:
        """Of all that decides the backbone's first weights."""
        sources: list[object] = [backbones.start_fingerprint(self.settings), self.study.seed]
        if self.pretraining:
            sources.append(recipes.pretraining_recipe(self.settings).model_dump())
            sources += [self.pretraining.rows[FILE].tolist(), CROPS_VERSION]
        return fingerprint(sources)

    @cached_property
    def backbone(self) -> BackboneSpec:
        """Only asked for when a model is due, since it may download weights."""
        return backbones.describe(self.settings)

    def provenance(self, splits: tuple[str, ...]) -> tuple[TrainingProvenance, ...]:
        return tuple(TrainingProvenance(cohort=cohort, splits=splits) for cohort in self._cohorts)

    def table(self, columns: dict[str, str]) -> pd.DataFrame:
        """Every row with these columns, renamed, and with people numbered instead of named."""
        own = {PERSON: "person_id", **{name: name for name in ("split", UNDERSAMPLING, VALIDATION)}}
        return view(self.rows, columns | own)

    def folds(self, outcome: str) -> pd.Series:
        """Each row's fold. All models of an outcome share them, so that they can be compared."""
        if outcome not in self._folds:
            columns = columns_of(outcome, self.study.primary_outcome)
            rows = view(self.rows, columns | {PERSON: PERSON, FOLD_DRAW: FOLD_DRAW})
            self._folds[outcome] = folds_of(rows, self.settings.folds or 1)
        return self._folds[outcome]

    def _model(self, spec: ModelSpec) -> ModelPlan:
        target = target_of(spec.target, self.study.horizon_years)
        columns = columns_of(spec.outcome, self.study.primary_outcome)
        columns |= {name: name for name in (*spec.covariates, *target.columns)}
        needs_photograph = spec.uses_photograph or spec.twin_of is not None
        table = self.table(columns)
        eligible = table[target.eligible(table) & (table["exclusion"].fillna("") == "")]
        is_own = eligible["split"].isin(spec.trained_on)
        complete, lack = _with_every_input(spec, eligible, eligible[is_own])
        found = complete
        if needs_photograph:
            found = complete[self.rows[FILE].notna()[complete.index]]
        stages = [rows[is_own[rows.index]] for rows in (eligible, complete, found)]
        index = self._index(spec, target, stages[-1])
        read = [name for name, plain in columns.items() if plain in _read_by(spec, target)]
        read += ["person_id", "image_id", "split", *[FILE] * needs_photograph]
        question = self._question(spec, index)
        # A model is retrained whenever it could otherwise no longer be evaluated.
        splits = [
            c.internal_fraction if c.seeded else c.people.get(DEVELOPMENT) for c in self._cohorts
        ]
        own = [question, spec.name, splits, self._digest(read, stages[-1].index)]
        plan = ModelPlan(
            spec=spec,
            index=index.model_copy(update={"fingerprint": fingerprint(own)}),
            columns=columns,
            rows=stages[-1].index,
            fold_rows=found.index,
            left_out={
                "missing_input": len(stages[0]) - len(stages[1]),
                "unusable_photographs": len(stages[1]) - len(stages[2]),
            },
            folds_fingerprint="",
            obstacle=_obstacle(spec, target, stages, lack),
            needs_photograph=needs_photograph,
        )
        if not self.settings.folds:
            return plan
        everyone = self._digest([*read, *columns], self.rows.index)
        return replace(
            plan, folds_fingerprint=fingerprint([question, self.settings.folds, everyone])
        )

    def _index(self, spec: ModelSpec, target: Target, rows: pd.DataFrame) -> ModelIndex:
        settings = self.settings
        photograph = {}
        if spec.uses_photograph:
            own_file = settings.init_file or (not settings.can_fine_tune and settings.backbone)
            photograph = {
                "init": storage.name(own_file) if own_file else settings.init,
                "frozen": settings.freeze_backbone or spec.method != "network",
                "preprocessing_version": PREPROCESSING_VERSION,
                "kept_from_pretraining": self.pretraining.digests if self.pretraining else (),
            }
        return ModelIndex.model_validate(
            {
                "name": spec.name,
                "fingerprint": "",
                "method": spec.method,
                "target": target,
                "outcome": spec.outcome if target.depends_on_outcome else None,
                "definitions": definitions_of(spec, self.study),
                "head": HeadShape.of(spec.method, has_covariates=bool(spec.covariates)),
                "recipe": self._recipe(spec, target, rows) if spec.method == "network" else None,
                "seed": self.study.seed,
                "trained_on": self.provenance(spec.trained_on),
                "external_cohorts": sorted(
                    {*self.study.cohorts} - {*self.study.development_cohorts}
                ),
                "twin_of": spec.twin_of,
                "synthetic": self.study.synthetic,
            }
            | photograph
        )

    def _recipe(self, spec: ModelSpec, target: Target, rows: pd.DataFrame) -> Recipe:
        settings = self.settings
        if spec.uses_photograph and not settings.freeze_backbone:
            recipe = recipes.backbone_recipe(settings)
        else:
            count = 2 * int((rows["label"] == 1).sum()) if target.undersamples else len(rows)
            recipe = recipes.head_recipe(settings, count, reads_features=spec.uses_photograph)
        if target.needs_held_out_rows:
            held_out = {"validation_fraction": settings.validation_fraction, "refits": False}
            return recipe.model_copy(update=held_out)
        return recipe

    def _question(self, spec: ModelSpec, index: ModelIndex) -> list[object]:
        """All but the rows that decides a fit."""
        unnamed = {"name", "trained_on", "packages", "twin_of", "init", "kept_from_pretraining"}
        unnamed.add("external_cohorts")
        question = [index.model_dump(mode="json", exclude=unnamed), spec.inputs, spec.impute]
        if spec.uses_photograph:
            is_mixed = self.settings.mixed_precision and not index.frozen
            question += [self.start_fingerprint, CROPS_VERSION, is_mixed]
        return question

    def _digest(self, columns: list[str], rows: pd.Index) -> str:
        digest = hashlib.sha256()
        for name in columns:
            if name not in self._hashes:
                values = self.rows[name]
                values = values.astype(float) if values.dtype.kind in "biuf" else values
                self._hashes[name] = pd.util.hash_pandas_object(values, index=False).to_numpy()
            digest.update(self._hashes[name][rows].tobytes())
        return digest.hexdigest()


def view(rows: pd.DataFrame, columns: dict[str, str]) -> pd.DataFrame:
    """These columns under their new names, without a copy."""
    return pd.DataFrame({new: rows[old] for old, new in columns.items()}, copy=False)


def _read_by(spec: ModelSpec, target: Target) -> set[str]:
    return {*spec.covariates, *target.learns_from}


def _with_every_input(
    spec: ModelSpec, eligible: pd.DataFrame, own: pd.DataFrame
) -> tuple[pd.DataFrame, str | None]:
    """The eligible rows that can be encoded, and what is wrong with an input, if anything."""
    covariates = [learn_covariate(name, own, impute=spec.impute) for name in spec.covariates]
    if empty := [name for name in spec.covariates if own[name].isna().all()]:
        return eligible[:0], f"no eligible row has {', '.join(empty)}"
    for covariate in covariates:
        is_text = own[covariate.name].dropna().infer_objects().dtype.kind not in "biuf"
        if is_text and not 2 <= len(covariate.categories) <= MOST_CATEGORIES:
            return eligible[:0], (
                f"'{covariate.name}' holds text, and so needs 2 to {MOST_CATEGORIES} categories of "
                f"at least {FEWEST_PEOPLE} people each"
            )
    return eligible[encode(covariates, eligible).complete], None


def _obstacle(
    spec: ModelSpec, target: Target, stages: list[pd.DataFrame], lack: str | None
) -> str | None:
    rows = f"among the eligible {' and '.join(spec.trained_on)} rows"
    if problem := target.obstacle(stages[0]):
        return f"{problem} {rows}"
    if lack:
        return lack
    conditions = ("that have all its inputs", "whose photograph was found")
    for remaining, condition in zip(stages[1:], conditions, strict=True):
        if problem := target.obstacle(remaining):
            return f"{problem} {rows} {condition}"
    return None
