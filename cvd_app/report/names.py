"""What readers see in place of the names in the result tables."""

import re
from collections.abc import Iterable, Mapping

from cvd_core.clinical.equations import EQUATIONS
from cvd_core.clinical.variables import BUILT_IN_VARIABLES
from cvd_core.outputs.analysis_facts import ModelFacts
from cvd_core.outputs.statistic_names import GAP_PER_SD, SCORE_PER_SD
from cvd_core.results import CROSS_VALIDATION

SPLITS = {
    "development": "development",
    "internal": "internal validation",
    CROSS_VALIDATION: "cross-validation",
    "external": "external validation",
}
"""From the weakest test of a model to the strongest."""
GROUPS = {
    "low": "Low score",
    "intermediate": "Intermediate",
    "high": "High score",
    "negative": "Negative",
    "positive": "Positive",
    "pce_low": "PCE low",
    "pce_borderline": "PCE borderline",
    "pce_intermediate": "PCE intermediate",
    "pce_high": "PCE high",
    "pce_low_borderline_negative": "PCE low or borderline, negative",
    "pce_low_borderline_positive": "PCE low or borderline, positive",
    "pce_intermediate_negative": "PCE intermediate, negative",
    "pce_intermediate_positive": "PCE intermediate, positive",
    "pce_high_negative": "PCE high, negative",
    "pce_high_positive": "PCE high, positive",
}
_TERMS = {"male": "male sex", SCORE_PER_SD: "score, per SD", GAP_PER_SD: "gap, per SD"}
_MOST_INPUTS_NAMED = 3


def listed(items: Iterable[object], last_word: str = "and") -> str:
    *first, last = [*map(str, items)] or ["none"]
    return f"{', '.join(first)} {last_word} {last}" if first else last


def sharing(texts: Mapping[str, str]) -> dict[str, list[str]]:
    """From each name's text to each text's names, so that nothing is said twice."""
    shared: dict[str, list[str]] = {}
    for name, text in texts.items():
        shared.setdefault(text, []).append(name)
    return shared


def capitalised(text: str) -> str:
    """With a capital first, unless the first word has its own, as eGFR does."""
    return text if text[1:2].isupper() else text[:1].upper() + text[1:]


def counted(number: float, noun: str) -> str:
    return f"{number:g} {noun}{'s' * (number != 1)}"


def years(number: float) -> str:
    return counted(number, "year")


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def variable(name: str) -> str:
    """A column or a regression's term, as it reads inside a sentence."""
    known = BUILT_IN_VARIABLES.get(name)
    return known.title if known else _TERMS.get(name, name)


def unit(name: str) -> str:
    known = BUILT_IN_VARIABLES.get(name)
    return (known and known.unit) or ""


def heading(name: str) -> str:
    """A column with its unit, as it starts a row or labels an axis."""
    return ", ".join(filter(None, [capitalised(variable(name)), unit(name)]))


def inputs(model: ModelFacts) -> str:
    """What a model is given, in a few words; empty if that is not known."""
    others = [variable(name) for name in model.inputs]
    if len(others) > _MOST_INPUTS_NAMED:
        others = [f"{len(others)} {'other ' * model.uses_photograph}inputs"]
    if model.uses_photograph:
        return listed(["the photograph", *others]) if others else "the photograph alone"
    return listed(others) if others else ""


def model(name: str, facts: ModelFacts) -> str:
    """A model as it reads inside a sentence."""
    if facts.recalibrates:
        return f"{EQUATIONS[facts.recalibrates].title} after recalibration"
    if facts.method == "equation":
        return EQUATIONS[name].title
    return f"“{name}”"


def split_title(cohort: str, split: str) -> str:
    return f"{cohort}, {SPLITS[split]}" if split in SPLITS else "All rows"


def subgroup_title(subset: str) -> str:
    column, _, value = subset.partition("=")
    if column == "pce":
        return f"PCE: {value.replace('_', ' or ')}"
    return f"{capitalised(variable(column))}: {value.replace('>=', '≥')}"


def file_part(name: str) -> str:
    """A user's name for something, fit to be part of a file's name."""
    return re.sub(r"[^\w.-]", "_", name)
