"""From a job's rows to arrays, with all that is learnt on the way taken from its training rows."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import pandas as pd

from cvd_core.covariates import encode, learn_covariate
from cvd_core.disclosure import rounded
from cvd_core.errors import InputError
from cvd_core.outputs.model_index import ModelIndex
from cvd_core.targets.target import people_in
from cvd_ray.training.jobs import CROP, FEATURE_ROW, SCORED, STOPPING, TRAINING, Job
from cvd_ray.training.plan import view
from cvd_ray.training.rows import PERSON


@dataclass(frozen=True)
class Examples:
    """Arrays with one entry a row. A model has only those that it needs."""

    labels: np.ndarray | None = None
    covariates: np.ndarray | None = None
    crops: np.ndarray | None = None
    """The location of each row's stored crop."""
    feature_rows: np.ndarray | None = None
    """Each row's place in the matrix of frozen features."""

    def _arrays(self) -> dict[str, np.ndarray]:
        arrays = {column.name: getattr(self, column.name) for column in fields(self)}
        return {name: array for name, array in arrays.items() if array is not None}

    def __len__(self) -> int:
        return len(next(iter(self._arrays().values()), ()))

    def followed_by(self, others: Self) -> Self:
        pairs = ((name, (own, getattr(others, name))) for name, own in self._arrays().items())
        return type(self)(**{name: np.concatenate(pair) for name, pair in pairs})

    def take(self, rows: np.ndarray | slice) -> Self:
        return type(self)(**{name: array[rows] for name, array in self._arrays().items()})


@dataclass(frozen=True)
class Part:
    """Rows that have every input, and the same as arrays."""

    rows: pd.DataFrame
    examples: Examples


@dataclass(frozen=True)
class Dataset:
    index: ModelIndex
    """With its covariates' encoding, its target's constants and its counts."""
    training: Part
    validation: Part
    scored: Part
    """A fold's held-out rows, which need no labels."""

    def with_nobody_held_out(self) -> Self:
        rows = pd.concat([self.training.rows, self.validation.rows])
        everyone = Part(rows, self.training.examples.followed_by(self.validation.examples))
        return replace(self, training=everyone, validation=Part(rows[:0], Examples()))


def dataset_of(job: Job, everyone: pd.DataFrame) -> Dataset:
    places = {name: name for name in (CROP, FEATURE_ROW) if name in everyone}
    table = view(everyone, job.columns | places | {PERSON: "person_id"})
    offered = {role: table[job.roles == role] for role in (TRAINING, STOPPING, SCORED)}
    covariates = [learn_covariate(n, offered[TRAINING], impute=job.imputes) for n in job.covariates]
    encoded = {role: encode(covariates, rows) for role, rows in offered.items()}
    kept = {role: rows[encoded[role].complete] for role, rows in offered.items()}
    if problem := job.index.target.obstacle(kept[TRAINING]):
        raise InputError(f"{problem} among its rows that have all its inputs.")
    if covariates and not any(covariate.width for covariate in covariates):
        raise InputError("its inputs have only one category of enough people.")
    target = job.index.target.fitted_to(kept[TRAINING], is_network=job.index.method == "network")

    def part(role: int) -> Part:
        rows, sees = kept[role], job.index.uses_photograph
        examples = Examples(
            labels=None if role == SCORED else target.labels(rows),
            covariates=encoded[role].matrix[encoded[role].complete] if covariates else None,
            crops=rows[CROP].to_numpy() if job.trains_backbone else None,
            feature_rows=rows[FEATURE_ROW].to_numpy() if sees and FEATURE_ROW in rows else None,
        )
        return Part(rows, examples)

    used = pd.concat([kept[TRAINING], kept[STOPPING]]) if len(kept[STOPPING]) else kept[TRAINING]
    counts = job.index.counts | target.counts(used)
    counts |= {"people": people_in(used), "rows": len(used), "validation_rows": len(kept[STOPPING])}
    counts["missing_input"] += len(offered[TRAINING]) + len(offered[STOPPING]) - len(used)
    filled = {name: int(rows.sum()) for name, rows in encoded[TRAINING].imputed.items()}
    learnt = {
        "covariates": tuple(covariates),
        "target": target,
        "counts": {name: rounded(count) for name, count in counts.items()},
        "imputed": {name: rounded(count) for name, count in filled.items() if job.imputes},
    }
    return Dataset(job.index.model_copy(update=learnt), *map(part, (TRAINING, STOPPING, SCORED)))
