"""explanations.html: one card for each photograph that is shown."""

from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from cvd_app.report.names import capitalised
from cvd_app.report.pages import render_page
from cvd_app.report.study_record import names_outcomes
from cvd_core import storage, tables
from cvd_core.clinical.variables import Variable, variables_of
from cvd_core.models import PHOTOGRAPH
from cvd_core.outputs import freshness
from cvd_core.outputs.explanations import (
    CHOSEN,
    HIGH,
    LOW,
    PREDICTIONS,
    ExplainedModel,
    ExplanationFacts,
    is_high,
    shapley_column,
)
from cvd_core.study import Study
from cvd_core.targets.prevalent import THRESHOLD

Row = dict[str, Any]

_BINS = 40
_ORDER = [CHOSEN, *PREDICTIONS.values(), HIGH, LOW]
_SEXES = {"F": "female", "M": "male"}
_ANSWERS = {0: "no", 1: "yes"}


@dataclass(frozen=True)
class Contribution:
    name: str
    value: str
    shapley: float


@dataclass(frozen=True)
class Axis:
    """The range over which a section's passes are drawn, and how its numbers are written."""

    low: float
    high: float

    @property
    def decimals(self) -> int:
        return int(np.clip(3 - np.floor(np.log10(self.high - self.low)), 0, 4))

    def place(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)

    def write(self, value: float, sign: str = "") -> str:
        return f"{value:{sign}z.{self.decimals}f}".replace("-", "\N{MINUS SIGN}")


class _Titles:
    """What the study calls its columns and outcomes."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self.variables: Mapping[str, Variable] = variables_of(study.variables)

    def of_definition(self, name: str) -> str:
        known = name in self._study.definitions.names
        definition = self._study.definitions.resolve(name) if known else None
        return definition.title if definition else name

    def of_label(self, outcome: str) -> str:
        """Return an outcome's title. A manifest's unnamed label is not taken for CVD."""
        reads_records = any(each.format != "manifest" for each in self._study.cohorts.values())
        is_named = reads_records or names_outcomes(self._study)
        return self.of_definition(outcome) if is_named else "the manifest's outcome"

    def of_column(self, name: str) -> str:
        if name in self._study.input_definitions:
            return self.of_definition(name)
        return self.variables[name].title if name in self.variables else name

    def value(self, given: Row) -> str:
        """Return one of a row's `inputs` in words."""
        name, number, variable = given["name"], given["number"], self.variables.get(given["name"])
        is_binary = name in self._study.input_definitions or (
            variable and variable.kind == "binary"
        )
        if number is None:
            text = str(_SEXES.get(given["text"]) if name == "sex" else given["text"])
        elif is_binary and number in _ANSWERS:
            text = _ANSWERS[number]
        else:
            unit = (variable and variable.unit) or ""
            digits = np.format_float_positional(number, 3, fractional=False, trim="-")
            text = f"{digits if abs(number) < 1000 else round(number)} {unit}".strip()
        return f"{text} (imputed)" if given["imputed"] else text


def write_explanations_page(study: Study) -> str:
    """Write the page from the explanations table. Returns its location."""
    layout, titles = study.layout, _Titles(study)
    provenance = freshness.stored(layout.explanations, "explain")
    facts, table = ExplanationFacts.of(provenance), tables.read_table(layout.explanations)
    shown = table.filter(table["shown_as"].is_valid()).to_pylist()
    sections = [
        _section(list(rows), facts.models[model], titles)
        | {"cohort": cohort, "name": model, "background": facts.backgrounds[cohort][model]}
        for (cohort, model), rows in groupby(shown, lambda row: (row["cohort"], row["model"]))
    ]
    page = render_page(
        "explanations.html",
        title="Explanations of single predictions",
        synthetic=provenance.synthetic,
        sections=sections,
        notes=facts.notes(),
        threshold=THRESHOLD,
        primary_outcome=titles.of_label(study.primary_outcome),
    )
    location = layout.explanations_page
    if not storage.exists(location) or storage.read_bytes(location) != page:
        storage.write_bytes(location, page)
    return location


def _section(rows: list[Row], model: ExplainedModel, titles: _Titles) -> Row:
    axis = _axis(rows, model)
    ordered = sorted(rows, key=lambda row: _ORDER.index(row["shown_as"]))
    cards = [_card(row, model, axis, titles) for row in ordered]
    return {
        "model": model,
        "outcome": model.outcome and titles.of_label(model.outcome),
        "target": titles.of_column(model.target),
        "cards": cards,
        "axis": axis,
        "scale": max(abs(part.shapley) for card in cards for part in card["contributions"]) or 1,
    }


def _axis(rows: list[Row], model: ExplainedModel) -> Axis:
    if model.score_kind == "probability":
        return Axis(0, 1)
    passes = np.concatenate([row["passes"] for row in rows])
    low = 0 if model.score_kind == "risk" else passes.min()
    step = 10 ** np.floor(np.log10(passes.max() - low or 1))
    start = np.floor(low / step) * step
    return Axis(start, max(np.ceil(passes.max() / step) * step, start + step))


def _card(row: Row, model: ExplainedModel, axis: Axis, titles: _Titles) -> Row:
    values = {PHOTOGRAPH: ""} | {given["name"]: titles.value(given) for given in row["inputs"]}
    contributions = [
        Contribution(capitalised(titles.of_column(name)), values[name], row[shapley_column(name)])
        for name in model.inputs
    ]
    counts, _ = np.histogram(
        np.clip(row["passes"], axis.low, axis.high), _BINS, (axis.low, axis.high)
    )
    return row | {
        "title": capitalised(row["shown_as"].replace("_", " ")),
        "contributions": sorted(contributions, key=lambda part: -abs(part.shapley)),
        "bars": (counts / counts.max()).tolist(),
        "is_high": is_high(row["score"], row["base_value"], model.score_kind),
        "has_heat": row["grad_cam"] is not None and bool(np.any(row["grad_cam"])),
        "crop": _data_address(row["crop_jpeg"]),
        "overlay": _data_address(row["overlay_jpeg"]),
    }


def _data_address(jpeg: bytes | None) -> str | None:
    return f"data:image/jpeg;base64,{b64encode(jpeg).decode()}" if jpeg else None
