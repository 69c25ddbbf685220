"""explanations.html: one card for each photograph that is shown."""

from base64 import b64encode
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from cvd_app.report.names import VARIABLES
from cvd_app.report.pages import render_page
from cvd_core import storage, tables
from cvd_core.catalogue import THRESHOLD
from cvd_core.outputs import freshness
from cvd_core.outputs.explanations import CHOSEN, OUTCOMES, PHOTOGRAPH, PLAYERS, shapley_column
from cvd_core.study import Study

Row = dict[str, Any]

_BINS = 40
_ORDER = [CHOSEN, *OUTCOMES.values()]
_DECIMALS = {"age": 1, "sbp_mmhg": 0, "cholesterol_mmol_l": 1, "hdl_mmol_l": 2}
_WORDS = {"F": "female", "M": "male", 0: "no", 1: "yes"}


@dataclass(frozen=True)
class Contribution:
    name: str
    value: str
    shapley: float


def write_explanations_page(study: Study) -> str:
    """Write the page from the explanations table alone. Returns its location."""
    layout = study.layout
    provenance = freshness.stored(layout.explanations, "explain")
    table = tables.read_table(layout.explanations)
    shown = table.filter(table["shown_as"].is_valid()).to_pylist()
    sections = [
        _section(cohort, model, list(rows), provenance.facts["backgrounds"][cohort][model])
        for (cohort, model), rows in groupby(shown, lambda row: (row["cohort"], row["model"]))
    ]
    page = render_page(
        "explanations.html",
        title="Explanations of single predictions",
        synthetic=provenance.synthetic,
        sections=sections,
        notes=provenance.facts["notes"],
        threshold=THRESHOLD,
    )
    location = layout.explanations_page
    if not storage.exists(location) or storage.read_bytes(location) != page:
        storage.write_bytes(location, page)
    return location


def _section(cohort: str, model: str, rows: list[Row], background: Row) -> Row:
    cards = [_card(row) for row in sorted(rows, key=lambda row: _ORDER.index(row["shown_as"]))]
    largest = max(abs(part.shapley) for card in cards for part in card["contributions"])
    return {
        "cohort": cohort,
        "model": model,
        "cards": cards,
        "scale": largest or 1,
        "background": background,
    }


def _card(row: Row) -> Row:
    contributions = [
        _contribution(player, row) for player in PLAYERS if row[shapley_column(player)] is not None
    ]
    counts, _ = np.histogram(row["passes"], _BINS, (0, 1))
    return row | {
        "title": row["shown_as"].replace("_", " ").capitalize(),
        "contributions": sorted(contributions, key=lambda part: -abs(part.shapley)),
        "bars": (counts / counts.max()).tolist(),
        "has_heat": row["grad_cam"] is not None and bool(np.any(row["grad_cam"])),
        "crop": _data_address(row["crop_jpeg"]),
        "overlay": _data_address(row["overlay_jpeg"]),
    }


def _contribution(player: str, row: Row) -> Contribution:
    name, _, unit = VARIABLES[player].partition(", ")
    if player in _DECIMALS:
        value = f"{row[player]:.{_DECIMALS[player]}f} {unit}"
    else:
        value = "" if player == PHOTOGRAPH else _WORDS[row[player]]
    return Contribution(name, value, row[shapley_column(player)])


def _data_address(jpeg: bytes | None) -> str | None:
    return f"data:image/jpeg;base64,{b64encode(jpeg).decode()}" if jpeg else None
