"""The rows of the scores table: one for every photograph and model, with a score or a reason."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core import risk_equations
from cvd_core.prior_correction import prior_corrected
from cvd_core.tables import SCORES
from cvd_ray.features.store import GRADING as OUTCOME
from cvd_ray.scoring.inputs import risk_factor_matrix
from cvd_ray.scoring.models import Model
from cvd_ray.scoring.runtime import Summary

_OF_THE_FILE = [field for field in OUTCOME if field.name not in SCORES.names]
SCHEMA = pa.schema([*SCORES, pa.field("corrected_score", pa.float64()), *_OF_THE_FILE])


@dataclass(frozen=True)
class Scored:
    """One model's result for every row of a cohort."""

    name: str
    figures: Summary
    corrected: np.ndarray
    lacks: pa.Array
    """Why the row's records are not enough for this model; null if they are."""
    uses_photograph: bool


def from_model(model: Model, figures: Summary, rows: pa.Table) -> Scored:
    corrected = prior_corrected(figures.score, model.index.control_fraction)
    lacks = _missing_factors(rows, model.risk_factors)
    return Scored(model.name, figures, corrected, lacks, model.encoder is not None)


def from_ensemble(name: str, logistic: Scored, image: Scored) -> Scored:
    """The mean of the two in every pass, so the interval is the image model's, halved."""
    fixed, sampled = logistic.figures.score, image.figures
    score, low, high = ((fixed + end) / 2 for end in (sampled.score, sampled.low, sampled.high))
    figures = Summary(score, low, high, np.where(np.isnan(score), np.nan, sampled.sd / 2))
    corrected = (logistic.corrected + image.corrected) / 2
    return Scored(name, figures, corrected, pc.coalesce(logistic.lacks, image.lacks), True)


def from_equation(name: str, rows: pa.Table, region: str | None) -> Scored:
    inputs = rows.select([*risk_equations.INPUTS[name], "ethnicity"]).to_pandas()
    predicted = risk_equations.predict(name, inputs, region)
    nothing = np.full(len(rows), np.nan)
    figures = Summary(predicted["risk"].to_numpy(float), nothing, nothing, nothing)
    lacks = pa.array(predicted["reason"], pa.string(), from_pandas=True)
    return Scored(name, figures, nothing, lacks, False)


def _missing_factors(rows: pa.Table, names: Sequence[str]) -> pa.Array:
    missing = np.isnan(risk_factor_matrix(rows, names))
    patterns, which = np.unique(missing @ (1 << np.arange(len(names))), return_inverse=True)
    lists = ([n for bit, n in enumerate(names) if pattern >> bit & 1] for pattern in patterns)
    reasons = ["missing " + ", ".join(absent) if absent else None for absent in lists]
    return pa.array(reasons, pa.string()).take(which)


def as_table(scored: Scored, rows: pa.Table, outcomes: pa.Table | None) -> pa.Table:
    """`outcomes` is None if no model of the run reads photographs."""
    if outcomes is None:
        outcomes = pa.table([pa.nulls(len(rows), field.type) for field in OUTCOME], OUTCOME)
    status, reason = pc.if_else(scored.lacks.is_null(), "ok", "missing_input"), scored.lacks
    if scored.uses_photograph:
        graded = pc.equal(outcomes["status"], "ok")
        status = pc.if_else(graded, status, outcomes["status"])
        reason = pc.if_else(graded, reason, outcomes["reason"])
    numbers = scored.figures._asdict() | {"corrected_score": scored.corrected}
    columns = {
        "person_id": rows["person_id"],
        "image_id": rows["image_id"],
        "model": pa.repeat(scored.name, len(rows)),
        "status": status,
        "reason": reason,
        "confident": pa.array(scored.figures.confident, mask=np.isnan(scored.figures.low)),
        **{name: pa.array(values, from_pandas=True) for name, values in numbers.items()},
        **{field.name: outcomes[field.name] for field in _OF_THE_FILE},
    }
    return pa.table(columns).select(SCHEMA.names)
