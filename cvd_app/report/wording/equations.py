"""Risk equations in words: what they predict, and how they were recalibrated."""

from collections.abc import Iterable, Iterator

from cvd_app.report import names
from cvd_app.report.evidence import Evidence
from cvd_core.clinical.definitions import BUILT_IN_DEFINITIONS
from cvd_core.clinical.equations import EQUATIONS

_FITTED_ON = {
    "development": "on the development people",
    "cross_fitted": "by cross-fitting within the evaluated people",
}


def _equations(evidence: Evidence, models: Iterable[str]) -> list[str]:
    return [model for model in models if evidence.facts.models[model].method == "equation"]


def _is_its_endpoint(evidence: Evidence, equation: str, outcome: str) -> bool:
    """A study may give a built-in outcome other codes."""
    if EQUATIONS[equation].outcome != outcome or not evidence.study:
        return False
    matched = evidence.study.definitions.get(outcome, {}).get("codes")
    built_in = BUILT_IN_DEFINITIONS[outcome].codes.icd10
    return matched is None or tuple(matched.get("icd10", ())) == built_in


def endpoints(evidence: Evidence, models: Iterable[str], outcome: str) -> Iterator[str]:
    """Where an equation among `models` has another endpoint or horizon than the study."""
    used = _equations(evidence, models)
    differing = [EQUATIONS[name] for name in used if not _is_its_endpoint(evidence, name, outcome)]
    for equation in differing:
        yield f"The endpoint of {equation.title} is {equation.endpoint}."
    if differing:
        own = evidence.named_outcome(outcome)
        relation = f"differs from this study's, {own}" if own else "may differ from this study's"
        yield (
            f"{'Each' if differing[1:] else 'That'} {relation}, so miscalibration as published "
            "need not be a fault of the equation."
        )
    for equation in map(EQUATIONS.__getitem__, used):
        if equation.horizon_years != evidence.facts.horizon_years:
            yield (
                f"The horizon of {equation.title} is {names.years(equation.horizon_years)}, so as "
                f"published it only ranks people at {evidence.horizon}."
            )


def described(evidence: Evidence, models: Iterable[str], region: str | None) -> Iterator[str]:
    for name in _equations(evidence, models):
        equation = EQUATIONS[name]
        where = (
            f", for the {region.replace('_', ' ')}-risk region"
            if region and equation.regions
            else ""
        )
        yield f"“{name}” is {equation.title} ({equation.source}){where}."
    fits = [fit for fit in evidence.facts.recalibrations if fit.model in evidence.computed.models]
    if fits:
        ways = names.listed(dict.fromkeys(_FITTED_ON[fit.fitted_on] for fit in fits), "or")
        yield (
            "A recalibrated equation has a new intercept and slope on the complementary log-log "
            f"scale, fitted {ways}."
        )
