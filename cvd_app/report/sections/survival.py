"""Kaplan-Meier curves with numbers at risk."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from cvd_app.report import drawing, names
from cvd_app.report.blocks import Figure
from cvd_app.report.cells import count, p_stated
from cvd_app.report.disclosure.life_tables import CLOSE_ENOUGH, trusted_part
from cvd_app.report.drawing import Canvas
from cvd_app.report.evaluation import Evaluation
from cvd_app.report.evidence import Evidence
from cvd_app.report.wording.statistics import survival_bands
from cvd_core.results import ALL, CONFIDENT, GROUPINGS
from cvd_core.targets.prevalent import THRESHOLD

_STYLES = {"low": 0, "negative": 0, "intermediate": 2, "high": 1, "positive": 1}
_MOST_TICKS = 5


@dataclass(frozen=True)
class Panel:
    title: str
    curves: dict[str, pd.DataFrame]
    logrank_p: float
    exact: bool

    @cached_property
    def drawn(self) -> dict[str, pd.DataFrame]:
        parts = {
            g: curve if self.exact else trusted_part(curve) for g, curve in self.curves.items()
        }
        return {group: part for group, part in parts.items() if len(part) > 1}

    @property
    def notes(self) -> str:
        """These go inside the picture, which may be published without its caption."""
        error = math.ceil(100 * max(part["error"].max() for part in self.drawn.values())) / 100
        notes = [] if self.exact else [f"From rounded counts: within {error:.2f} of exact"]
        if not math.isnan(self.logrank_p):
            notes.append(f"Log-rank {p_stated(self.logrank_p)}")
        return "\n".join(notes)


def _panel(at: Evaluation, model: str, grouping: str, subset: str, title: str) -> Panel | None:
    tables = {group: at.survival(model, subset, grouping, group) for group in GROUPINGS[grouping]}
    curves = {group: table for group, table in tables.items() if len(table)}
    test = at.estimate(model, "logrank", grouping, subset)
    panel = Panel(title, curves, test.p, at.disclosure.exact)
    has_events = any(part["events"].any() for part in panel.drawn.values())
    # One curve alone, out of several, compares nothing.
    return panel if has_events and len(panel.drawn) >= min(len(curves), 2) else None


def _ticks(grid: np.ndarray) -> np.ndarray:
    """Round times that lie on the grid, where numbers at risk are known."""
    steps = (0.05, 0.1, 0.25, 0.5, 1, 2, 3, 4, 5, 10, 20, 50, 100, 250, 500, 1000, 2500, 5000)
    candidates = (grid[np.isclose(grid / step, np.round(grid / step))] for step in steps)
    return next((ticks for ticks in candidates if len(ticks) <= _MOST_TICKS), grid[[0, -1]])


def _draw_curve(axes: Axes, curve: pd.DataFrame, style: dict[str, Any]) -> None:
    band = {"color": style["color"], "alpha": 0.13, "linewidth": 0, "step": "post"}
    axes.fill_between(curve["years"], curve["ci_low"], curve["ci_high"], **band)
    axes.step(curve["years"], curve["survival"], where="post", **style)


def _draw_panel(axes: Axes, panel: Panel, lowest: float) -> None:
    grid = max((curve["years"].to_numpy() for curve in panel.drawn.values()), key=len)
    ticks, place, beside = _ticks(grid), axes.get_xaxis_transform(), axes.transAxes
    axes.text(-0.5, drawing.below(axes), "Number at risk", weight="bold", transform=beside)
    for line, (group, curve) in enumerate(panel.curves.items(), 1):
        style, height = drawing.series(_STYLES[group]), drawing.below(axes, line)
        axes.text(-0.46, height, names.GROUPS[group], size=7, transform=beside)
        if group not in panel.drawn:
            text = f"{count(curve['at_risk'].iloc[0]).text}, too few to draw"
            axes.text(0.02, height, text, size=7, transform=beside)
            continue
        _draw_curve(axes, panel.drawn[group], style)
        axes.plot([-0.57, -0.48], [height + 0.015] * 2, clip_on=False, transform=beside, **style)
        at_risk = dict(zip(curve["years"], curve["at_risk"], strict=True))
        for tick in ticks:
            text = count(at_risk.get(tick, 0 if panel.exact else math.nan)).text
            axes.text(tick, height, text, size=7, ha="center", transform=place)
    axes.set(xlabel="Years of follow-up", ylabel="Event-free survival", xticks=ticks)
    axes.set(xlim=(-0.07 * grid[-1], 1.03 * grid[-1]), ylim=(lowest, 1 + (1 - lowest) * 0.03))
    axes.text(0.04, 0.03, panel.notes, size=7, transform=beside)


def _draw(panels: list[Panel]) -> Canvas:
    figure, all_axes = drawing.panels([p.title for p in panels], lines_below=4, left=1.3, height=2)
    curves = pd.concat(curve for panel in panels for curve in panel.drawn.values())
    lowest = curves[["ci_low", "survival"]].stack().min()
    for axes, panel in zip(all_axes, panels, strict=True):
        _draw_panel(axes, panel, max(lowest - 0.2 * (1 - lowest), 0))
    return figure


def _panels(at: Evaluation, model: str) -> list[Panel]:
    name = drawing.shorten(model, 18)
    by_group = _panel(at, model, "risk_groups", ALL, f"{name} by score")
    confident = None
    if at.estimate(model, "harrell_c", subset=CONFIDENT):
        title = f"{name} by class, confident {at.coverage(model, 'harrell_c').text}"
        confident = _panel(at, model, "predicted_class", CONFIDENT, title)
    by_class = confident or _panel(at, model, "predicted_class", ALL, f"{name} by predicted class")
    return [panel for panel in (by_group, by_class) if panel]


def survival_figure(evidence: Evidence, at: Evaluation, models: list[str], suffix: str) -> Figure:
    panels = [panel for model in models for panel in _panels(at, model)]
    has_classes = any("positive" in panel.curves for panel in panels)
    caption = (
        "Kaplan-Meier curves with 95% bands, which step on a grid of round times. Low and high are "
        "the bottom and top fifths of the scores, with ties kept together"
        + f"; positive is a score of {THRESHOLD} or more" * has_classes
        + ". Competing events censor."
        + evidence.if_rounded(
            " Each panel states how far at most its curves lie from the exact ones. A curve ends "
            f"when a tenth of its group is left or before it could be {CLOSE_ENOUGH} out. With "
            "fewer than eight events it is flat, and its band shows how low it may lie."
        )
        + f" {survival_bands(evidence)}" * (at.design_effect > 1)
        + evidence.like_paper("Fig. 5")
    )
    name, title = at.file_name("kaplan-meier") + suffix, at.captioned("Event-free survival")
    return Figure(name, title, caption, partial(_draw, panels) if panels else None)
