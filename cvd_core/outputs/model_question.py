"""Whether a stored model still answers the question that the study asks under its name."""

import json
from typing import Any

from cvd_core.models import ModelSpec
from cvd_core.outputs.model_index import ModelIndex
from cvd_core.study import Study
from cvd_core.targets import target_of


def definitions_of(spec: ModelSpec, study: Study) -> dict[str, Any]:
    """What defines the model's outcome, and those of its columns that the study defines."""
    target = target_of(spec.target)
    columns = (*spec.covariates, *target.columns)
    inputs = [name for name in study.input_definitions if name in columns]
    records = {name: study.definitions.record(name, follow_up=False) for name in inputs}
    if target.depends_on_outcome:
        follow_up = target.score_kind == "risk"
        records[spec.outcome] = study.definitions.record(spec.outcome, follow_up=follow_up)
    declared = {n: v.model_dump(mode="json") for n, v in study.variables.items() if n in columns}
    return json.loads(json.dumps(declared | records))


def changed_question(index: ModelIndex, study: Study, name: str | None = None) -> str | None:
    """What has changed since the study's own model was trained, if it must not be scored.

    New data or a new recipe change nothing here. Format version 1 recorded no outcome to compare.
    """
    spec = study.model_specs.get(name or index.name)
    if spec is None:
        return None
    asked = target_of(spec.target, study.horizon_years)
    definitions = definitions_of(spec, study)
    comparisons = [
        ("target", index.target.question, asked.question),
        ("method", index.method, spec.method),
        ("inputs", ", ".join(sorted(index.inputs)), ", ".join(sorted(spec.inputs))),
        ("impute", str(index.imputes).lower(), str(spec.impute and bool(spec.covariates)).lower()),
        ("outcome", index.outcome or spec.outcome, spec.outcome),
    ]
    for what, then, now in comparisons:
        if then != now:
            return f"its {what} changed from '{then}' to '{now}'"
    for defined in sorted(index.definitions.keys() | definitions):
        if index.format_version > 1 and index.definitions.get(defined) != definitions.get(defined):
            return f"the definition of {defined} changed"
    return None
