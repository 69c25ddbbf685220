"""From a study's [models] tables to the full list of its models, twins and members included."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from cvd_core.clinical.equations import EQUATIONS
from cvd_core.errors import suggestion
from cvd_core.models import (
    BUILT_IN_MODELS,
    INCIDENT,
    PREVALENT,
    RECALIBRATED,
    ModelSpec,
)
from cvd_core.settings.models import ModelSettings
from cvd_core.targets import target_of

_TARGET_OF_METHOD = {"logistic": PREVALENT, "cox": INCIDENT}


def named_specs(given: Mapping[str, ModelSettings], outcomes: list[str]) -> dict[str, ModelSpec]:
    """The models that a study names. Raises ValueError for one that makes no sense."""
    specs = {}
    for name, settings in given.items():
        try:
            spec = _spec(_as_published(name), settings, outcomes)
        except ValueError as error:
            raise ValueError(f"models.{name}: {error}") from None
        specs[spec.name] = spec
    return specs


def _as_published(name: str) -> str:
    """The analysis recalibrates every equation, so to name the result is to name the equation."""
    stem = BUILT_IN_MODELS.get(name.removesuffix(RECALIBRATED))
    return stem.name if stem and stem.method == "equation" else name


def _spec(name: str, settings: ModelSettings, outcomes: list[str]) -> ModelSpec:
    outcome = settings.outcome or _usual_outcome(name, outcomes)
    if outcome not in outcomes:
        raise ValueError(f"Its outcome '{outcome}' is not in outcomes. Add it there.")
    keys = settings.model_dump(include={*settings.training_keys, "column"}, exclude_none=True)
    if "inputs" in keys:
        keys["inputs"] = tuple(keys["inputs"])
    start = _starting_point(name, settings)
    spec = replace(start, **keys)
    if spec != start:
        spec = replace(spec, paper_number=None)
    if spec.is_trained and not spec.inputs:
        raise ValueError("It needs inputs, or a column.")
    suited = _TARGET_OF_METHOD.get(spec.method)
    if suited and spec.score_kind != target_of(suited).score_kind:
        raise ValueError(f'method = "{spec.method}" needs target = "{suited}".')
    return replace(spec, outcome=outcome, baseline=settings.baseline or spec.baseline)


def _usual_outcome(name: str, outcomes: list[str]) -> str:
    """The primary outcome, unless the model is an equation whose own endpoint is in the study."""
    endpoint = EQUATIONS[name].outcome if name in EQUATIONS else None
    return endpoint if endpoint and endpoint in outcomes else outcomes[0]


def _starting_point(name: str, settings: ModelSettings) -> ModelSpec:
    if settings.column:
        return ModelSpec(name, "column", target=INCIDENT, trained_on=())
    if name not in BUILT_IN_MODELS:
        if not settings.model_fields_set:
            raise ValueError(f"Unknown model '{name}'. {suggestion(name, list(BUILT_IN_MODELS))}")
        return ModelSpec(name)
    built_in = BUILT_IN_MODELS[name]
    if settings.training_keys and not built_in.is_trained:
        raise ValueError(f"It is not trained, so it takes no {settings.training_keys[0]}.")
    return built_in


def completed(named: Mapping[str, ModelSpec], brought: Collection[str]) -> dict[str, ModelSpec]:
    """With the members, baselines and twins that the models need; built-in ones come first.

    `brought` names the models from other studies, which may serve as baselines.
    """
    specs = dict(named)
    for spec in named.values():
        _add_parts(spec, specs, brought)
    for spec in list(specs.values()):
        if spec.is_trained and spec.uses_photograph and spec.covariates and not spec.baseline:
            twin = _twin(spec, specs, brought)
            specs |= {twin.name: twin, spec.name: replace(spec, baseline=twin.name)}
    for spec in specs.values():
        _check_parts(spec, specs)
    return {name: specs[name] for name in (*BUILT_IN_MODELS, *specs) if name in specs}


def _add_parts(spec: ModelSpec, specs: dict[str, ModelSpec], brought: Collection[str]) -> None:
    baselines = [_as_published(spec.baseline)] if spec.baseline else []
    for name in (*spec.members, *baselines):
        if name in specs or (name in brought and name not in spec.members):
            continue
        if name not in BUILT_IN_MODELS:
            hint = suggestion(name, [*specs, *brought, *BUILT_IN_MODELS])
            raise ValueError(f"models.{spec.name}: its baseline '{name}' is no model. {hint}")
        specs[name] = replace(BUILT_IN_MODELS[name], outcome=spec.outcome)
        _add_parts(specs[name], specs, brought)


def _check_parts(spec: ModelSpec, specs: Mapping[str, ModelSpec]) -> None:
    for member in map(specs.__getitem__, spec.members):
        if (member.target, member.outcome) != (spec.target, spec.outcome):
            raise ValueError(f"models.{spec.name}: {member.name} has another target or outcome.")
    if spec.baseline == spec.name:
        raise ValueError(f"models.{spec.name}: it cannot be its own baseline.")
    baseline = specs.get(spec.baseline or "")
    # A baseline that learnt another disease is weaker, and would flatter the model.
    if baseline and baseline.is_trained and baseline.outcome != spec.outcome:
        raise ValueError(
            f"models.{spec.name}: its baseline {baseline.name} learns {baseline.outcome}, not "
            f"{spec.outcome}. Define a baseline for each outcome."
        )


def _question(spec: ModelSpec) -> tuple[object, ...]:
    return (spec.method, set(spec.inputs), spec.target, spec.outcome, spec.impute, spec.trained_on)


def _twin(spec: ModelSpec, specs: Mapping[str, ModelSpec], brought: Collection[str]) -> ModelSpec:
    """The same model without the photograph: the study's own, a built-in one, or a new one."""
    twin = replace(
        spec, name=f"{spec.name}_twin", inputs=spec.covariates, twin_of=spec.name, paper_number=None
    )
    unused = [
        replace(built_in, outcome=spec.outcome, twin_of=spec.name)
        for name, built_in in BUILT_IN_MODELS.items()
        if name not in specs and name not in brought
    ]
    for other in (*specs.values(), *unused):
        if _question(other) == _question(twin):
            return other
    if twin.name in specs or twin.name in brought:
        raise ValueError(f"models.{twin.name} is not {spec.name}'s twin. Give it another name.")
    return twin
