"""Which models a study's data allow, and what each would be trained on. Needs no engine."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from cvd_core import storage
from cvd_core.catalogue import MODELS, ModelKind
from cvd_core.errors import InputError
from cvd_core.inputs.manifests import read_manifest
from cvd_core.outputs.model_folder import Architecture, Exposure, architecture_of, describe_split
from cvd_core.outputs.provenance import fingerprint
from cvd_core.settings.training import TrainingSettings
from cvd_core.splits import DEVELOPMENT
from cvd_core.study import Study
from cvd_ray.photographs.version import CROPS_VERSION
from cvd_ray.training.rows import development_rows, pretraining_rows

HELD_OUT_OF_PRETRAINING = "held_out_of_pretraining"

_DESCENT = {
    "epochs",
    "batch_size",
    "optimizer",
    "learning_rate",
    "momentum",
    "decay",
    "decay_epochs",
}
_EARLY_STOPPING = {"patience", "validation_fraction"}
_BACKBONE = {"backbone", "image_size", "init"}
_BACKBONE_TRAINING = {"augment", "workers", "mixed_precision"}


@dataclass(frozen=True)
class ModelPlan:
    kind: ModelKind
    architecture: Architecture
    rows: pd.DataFrame
    """Labelled, with every input, and not yet undersampled."""
    counts: dict[str, int]
    """Of the rows left out so far."""
    settings: dict[str, Any]
    """Those that bear on this model."""
    trained_on: tuple[Exposure, ...]
    fingerprint: str
    obstacle: str | None
    """Why the data do not allow it, if they do not."""


class Plan:
    def __init__(self, study: Study) -> None:
        self.study = study
        self.rows = development_rows(study)
        self.pretraining: pd.DataFrame | None
        self.pretraining, self.held_out_of_pretraining = (
            pretraining_rows(study, self.rows)
            if study.training.init == "autoencoder"
            else (None, 0)
        )
        self._cohorts = [
            describe_split(str(name), rows, study.seed, study.definitions.internal_fraction)
            for name, rows in self.rows.groupby("cohort")
        ]
        kinds = [MODELS[name] for name in study.wanted_models]
        self.models = [self._model(kind) for kind in kinds if kind.has_folder]

    @cached_property
    def start_fingerprint(self) -> str:
        """Of all that decides the backbone's first weights."""
        settings = self.study.training
        sources: list[object] = [_chosen(settings, _BACKBONE), self.study.seed]
        if self.pretraining is not None:
            sources.append(_chosen(settings.for_pretraining(), _DESCENT | _BACKBONE_TRAINING))
            sources += [self.pretraining["file"].tolist(), CROPS_VERSION]
        if settings.init_file:
            if problem := _missing_weights(settings):
                raise InputError(problem)
            sources.append(hashlib.sha256(storage.read_bytes(settings.init_file)).hexdigest())
        return fingerprint(sources)

    def _model(self, kind: ModelKind) -> ModelPlan:
        study, everyone = self.study, self.rows
        eligible = everyone["label"].notna() & (everyone["exclusion"].fillna("") == "")
        labelled = everyone[eligible & everyone["split"].isin(kind.trained_on)]
        complete = labelled.dropna(subset=list(kind.risk_factors))
        rows = complete.dropna(subset="file") if kind.uses_photograph else complete
        settings = _chosen(study.training, _keys_that_matter(kind, study.training))
        architecture = architecture_of(kind, study.training.backbone, study.training.image_size)
        content = rows[["person_id", "image_id", "split"]].join(rows["label"].astype(int))
        sources = [
            content.join(rows[list(kind.risk_factors)]).to_csv(index=False, float_format="%.9g"),
            [kind.name, architecture.model_dump(), settings, study.seed, study.synthetic],
            # A model is retrained whenever it could otherwise no longer be evaluated.
            [c.internal_fraction if c.seeded else c.people.get(DEVELOPMENT) for c in self._cohorts],
        ]
        if kind.uses_photograph:
            sources += [rows["file"].tolist(), self.start_fingerprint, CROPS_VERSION]
        counts = {
            "missing_input": len(labelled) - len(complete),
            "unusable_photographs": len(complete) - len(rows),
        }
        if kind.uses_photograph and study.training.pretraining_manifest:
            counts[HELD_OUT_OF_PRETRAINING] = self.held_out_of_pretraining
        return ModelPlan(
            kind=kind,
            architecture=architecture,
            rows=rows,
            counts=counts,
            settings=settings,
            trained_on=tuple(Exposure(cohort=c, splits=kind.trained_on) for c in self._cohorts),
            fingerprint=fingerprint(sources),
            obstacle=_obstacle(kind, labelled, complete, rows),
        )


def check_training(study: Study) -> list[str]:
    """Problems with the files that [training] names."""
    settings = study.training
    problems = list(filter(None, [_missing_weights(settings)]))
    if settings.pretraining_manifest:
        try:
            read_manifest(settings.pretraining_manifest, settings.pretraining_images)
        except InputError as error:
            problems.append(str(error))
    return problems


def one_class(labels: pd.Series, rows: str) -> str | None:
    """Says so if these `rows` lack cases or controls."""
    absent = [
        name for name, label in (("cases", 1), ("controls", 0)) if not (labels == label).any()
    ]
    return f"there are no {' and no '.join(absent)} among {rows}" if absent else None


def _obstacle(
    kind: ModelKind, labelled: pd.DataFrame, complete: pd.DataFrame, rows: pd.DataFrame
) -> str | None:
    if labelled.empty:
        return f"no eligible {' or '.join(kind.trained_on)} row has a value in the column 'label'"
    splits = f"the labelled {' and '.join(kind.trained_on)} rows"
    empty = [name for name in kind.risk_factors if labelled[name].isna().all()]
    return (
        one_class(labelled["label"], splits)
        or (f"no labelled row has {', '.join(empty)}" if empty else None)
        or one_class(complete["label"], f"{splits} that have all its risk factors")
        or one_class(rows["label"], f"{splits} whose photograph was found")
    )


def _missing_weights(settings: TrainingSettings) -> str | None:
    missing = settings.init_file and not storage.exists(settings.init_file)
    return f"training.init: there is no file at {settings.init_file}." if missing else None


def _keys_that_matter(kind: ModelKind, settings: TrainingSettings) -> set[str]:
    keys = set()
    if kind.family == "network":
        keys |= _DESCENT | (_EARLY_STOPPING if settings.patience else set())
    if kind.uses_photograph:
        keys |= _BACKBONE | {"freeze_backbone"}
        keys |= set() if settings.freeze_backbone else _BACKBONE_TRAINING
    return keys


def _chosen(settings: TrainingSettings, keys: set[str]) -> dict[str, Any]:
    chosen = settings.model_dump(mode="json", include=keys)
    if "init" in chosen and settings.init_file:
        chosen["init"] = storage.name(settings.init_file)
    return chosen
