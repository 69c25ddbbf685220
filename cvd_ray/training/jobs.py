"""From a model's plan to the arrays that its workers learn from."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from cvd_core.errors import InputError
from cvd_core.study import Study
from cvd_ray.scoring.inputs import risk_factor_matrix
from cvd_ray.training.examples import Examples, ModelJob
from cvd_ray.training.plan import ModelPlan, one_class
from cvd_ray.training.sampling import hold_out, undersample

PhotographInputs = Callable[[pd.DataFrame], dict[str, np.ndarray]]
"""Gives the field of `Examples` that says where some rows' crops or features are."""


def make_job(
    study: Study, model: ModelPlan, hashes: pd.Series, locate: PhotographInputs
) -> ModelJob:
    """`hashes` are those of the photographs examined, empty where one is unusable."""
    kind = model.kind
    if not kind.uses_photograph:
        hashes = hashes.iloc[:0]
    unusable = hashes.index[hashes.isna()].intersection(model.rows.index)
    sample, fraction = undersample(model.rows, study.seed, unusable)
    if problem := one_class(sample["label"], "the rows whose photograph is readable and gradable"):
        raise InputError(f"Cannot train {kind.name}: {problem}.")
    training, validation = _divide(study, model, sample, hashes)
    used = pd.concat([training, validation])

    def examples(rows: pd.DataFrame) -> Examples:
        inputs = locate(rows) if kind.uses_photograph else {}
        if kind.risk_factors:
            inputs["risk_factors"] = risk_factor_matrix(rows, kind.risk_factors)
        return Examples(labels=rows["label"].to_numpy(np.float32), **inputs)

    counts = model.counts | {
        "people": len(used.drop_duplicates(["cohort", "person_id"])),
        "cases": int((used["label"] == 1).sum()),
        "controls": int((used["label"] == 0).sum()),
        "validation_rows": len(validation),
        "unusable_photographs": model.counts["unusable_photographs"] + len(unusable),
    }
    return ModelJob(
        name=kind.name,
        folder=study.layout.model(kind.name),
        fingerprint=model.fingerprint,
        architecture=model.architecture,
        training=examples(training),
        validation=examples(validation) if len(validation) else Examples(),
        trained_on=model.trained_on,
        facts={
            "control_fraction": fraction,
            "synthetic": study.synthetic,
            "settings": model.settings,
            "counts": counts,
        },
    )


def _divide(
    study: Study, model: ModelPlan, sample: pd.DataFrame, hashes: pd.Series
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows to train on and those that decide when to stop."""
    if not study.training.patience or model.kind.family != "network":
        return sample, sample.iloc[:0]
    held = hold_out(sample, study.seed, study.training.validation_fraction)
    training, validation = sample[~held], sample[held]
    learnt = hashes.reindex(training.index).dropna()
    validation = validation[~hashes.reindex(validation.index).isin(learnt)]
    for rows, name in ((training, "left for training"), (validation, "held out")):
        if problem := one_class(rows["label"], f"the rows {name}"):
            raise InputError(
                f"Cannot stop {model.kind.name} early: {problem}. "
                "Change training.validation_fraction, or remove training.patience."
            )
    return training, validation
