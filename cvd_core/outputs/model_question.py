"""Whether a stored model still answers the question that the study asks under its name."""

import json
from typing import Any

from cvd_core import storage
from cvd_core.errors import InputError
from cvd_core.inputs.delimited import header_key
from cvd_core.inputs.outcomes import outcome_columns
from cvd_core.models import ModelSpec
from cvd_core.outputs.model_index import ModelIndex
from cvd_core.outputs.training_provenance import describe_cohort
from cvd_core.study import Study
from cvd_core.targets import target_of

_DEVELOPMENT_ROWS = "the development rows (the cohort's columns, codes, case sources or filters)"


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
    readings = {json.dumps(_reading(spec, study, name)) for name in study.development_cohorts}
    if chosen := sorted(readings - {"{}"}):
        records[_DEVELOPMENT_ROWS] = {"cohorts": list(map(json.loads, chosen))}
    return json.loads(json.dumps(declared | records))


def _reading(spec: ModelSpec, study: Study, cohort: str) -> dict[str, Any]:
    """The keys of a development cohort that decide what the model's columns and rows are."""
    settings, target = study.cohorts[cohort], target_of(spec.target)
    read = [*spec.covariates, *target.columns]
    prefixes = [f"{spec.outcome}_", *[""] * (spec.outcome == study.primary_outcome)]
    for prefix in prefixes if target.depends_on_outcome else ():
        read += outcome_columns(prefix) if target.score_kind == "risk" else [f"{prefix}label"]
    keys = set(map(header_key, read))
    mapped = {header_key(ours): header_key(theirs) for ours, theirs in settings.columns.items()}
    reading = {
        "columns": {ours: mapped[ours] for ours in sorted(keys & mapped.keys())},
        "event_codes": target.score_kind == "risk" and settings.event_codes,
        "filters": [one.model_dump(mode="json", exclude_defaults=True) for one in settings.filters],
        "case_sources": sorted(settings.case_sources),
        "exact_concepts": settings.exact_concepts,
        "source_vocabulary": settings.source_vocabulary,
    }
    return {key: value for key, value in reading.items() if value}


def require_same_question(index: ModelIndex, study: Study, name: str) -> None:
    """Refuse a model of the study's own that was trained to answer another question."""
    if change := changed_question(index, study, name):
        raise InputError(
            f"The model '{name}' no longer answers this study's question: {change}. "
            "Run `cvd train`, which replaces it, or change `output` to keep both."
        )


def changed_question(index: ModelIndex, study: Study, name: str) -> str | None:
    """What has changed since the study's own model was trained, if it must not be scored.

    New data or a new recipe change nothing here. Format version 1 recorded no outcome to compare.
    """
    spec = study.model_specs.get(name)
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
    return _possible_overlap(index, study)


def _possible_overlap(index: ModelIndex, study: Study) -> str | None:
    """A model names nobody, so it cannot tell whether its people were moved to a new cohort."""
    if index.external_cohorts is None:
        return None
    new = sorted(study.cohorts.keys() - {*study.development_cohorts, *index.external_cohorts})
    built = [
        name for name in study.development_cohorts if storage.exists(study.layout.cohort(name))
    ]
    if not (new and built):
        return None
    then = [seen.cohort for seen in index.trained_on]
    own = [cohort for cohort in then if cohort.cohort in study.cohorts] or then
    now = {describe_cohort(study, name).everyone for name in built}
    if all(cohort.everyone in now for cohort in own):
        return None
    return f"its development people have changed, and some may be in the new cohort {new[0]}"
