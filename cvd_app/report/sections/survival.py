"""Kaplan-Meier curves with numbers at risk: the paper's Fig. 5."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from cvd_app.report import drawing, names
from cvd_app.report.blocks import Figure, count, p_value
from cvd_app.report.drawing import Canvas
from cvd_app.report.evaluation import Evaluation
from cvd_app.report.evidence import Evidence
from cvd_app.report.ratios import life_table
from cvd_core.catalogue import CONFIDENT_SUBSETS, THRESHOLD
from cvd_core.results import ALL, CONFIDENT, GROUPINGS

_STYLES = {"low": 0, "negative": 0, "intermediate": 2, "high": 1, "positive": 1}
_MOST_TICKS = 5
_MANY = 100


@dataclass(frozen=True)
class Panel:
    title: str
    curves: dict[str, pd.DataFrame]
    logrank_p: float


def prognostic_models(at: Evaluation) -> list[str]:
    """The report's lead, and the models that the paper follows up."""
    if not at.in_study:
        return at.featured
    wanted = dict.fromkeys([at.lead, *CONFIDENT_SUBSETS])
    return [model for model in wanted if model in at.models]


def _panel(at: Evaluation, model: str, grouping: str, subset: str, title: str) -> Panel | None:
    counts = at.rows("survival", model, subset, grouping=grouping)
    tables = {group: life_table(counts[counts["group"] == group]) for group in GROUPINGS[grouping]}
    curves = {group: table for group, table in tables.items() if len(table) > 1}
    if not any(curve["events"].any() and len(_drawn(curve)) > 1 for curve in curves.values()):
        return None
    return Panel(title, curves, at.estimate(model, "logrank", grouping, subset).p)


def _ticks(grid: np.ndarray) -> np.ndarray:
    """Round times that lie on the grid, where numbers at risk are known."""
    steps = (0.05, 0.1, 0.25, 0.5, 1, 2, 3, 4, 5, 10, 20, 50, 100, 250, 500, 1000, 2500, 5000)
    candidates = (grid[np.isclose(grid / step, np.round(grid / step))] for step in steps)
    return next((ticks for ticks in candidates if len(ticks) <= _MOST_TICKS), grid[[0, -1]])


def _drawn(curve: pd.DataFrame) -> pd.DataFrame:
    """Rounding distorts a curve once few people remain, and hidden events do so sooner."""
    least = curve["at_risk"].max() / 10 if curve["events"].any() else _MANY
    return curve[curve["at_risk"] >= least]


def _draw_panel(axes: Axes, panel: Panel, lowest: float) -> None:
    grid = max((_drawn(curve)["years"].to_numpy() for curve in panel.curves.values()), key=len)
    ticks, place = _ticks(grid), axes.get_xaxis_transform()
    axes.text(-0.5, drawing.below(axes), "Number at risk", weight="bold", transform=axes.transAxes)
    for line, (group, curve) in enumerate(panel.curves.items(), 1):
        style, drawn = drawing.series(_STYLES[group]), _drawn(curve)
        band = {"color": style["color"], "alpha": 0.13, "linewidth": 0}
        axes.fill_between(drawn["years"], drawn["ci_low"], drawn["ci_high"], **band)
        axes.plot(drawn["years"], drawn["survival"], **style)
        height, beside = drawing.below(axes, line), axes.transAxes
        axes.plot([-0.57, -0.48], [height + 0.015] * 2, clip_on=False, transform=beside, **style)
        axes.text(-0.46, height, names.GROUPS[group], size=7, transform=beside)
        at_risk = dict(zip(curve["years"], curve["at_risk"], strict=True))
        for tick in ticks:
            text = count(at_risk.get(tick, 0)).text
            axes.text(tick, height, text, size=7, ha="center", transform=place)
    axes.set(xlabel="Years of follow-up", ylabel="Share free of an event", xticks=ticks)
    axes.set(xlim=(-0.07 * grid[-1], 1.03 * grid[-1]), ylim=(lowest, 1 + (1 - lowest) * 0.03))
    if p := p_value(panel.logrank_p).text:
        text = f"Log-rank P {p.replace('<', '< ') if '<' in p else '= ' + p}"
        axes.text(0.04, 0.03, text, transform=axes.transAxes)


def _draw(panels: list[Panel]) -> Canvas:
    figure, all_axes = drawing.panels([p.title for p in panels], lines_below=4, left=1.3, height=2)
    lowest = min(low for p in panels for c in p.curves.values() for low in _drawn(c)["ci_low"])
    for axes, panel in zip(all_axes, panels, strict=True):
        _draw_panel(axes, panel, max(lowest - 0.12 * (1 - lowest), 0))
    return figure


def _panels(at: Evaluation, model: str) -> list[Panel]:
    name = drawing.shorten(model, 18)
    by_group = _panel(at, model, "risk_groups", ALL, f"{name} by score")
    confident = None
    if at.has(model, "harrell_c", subset=CONFIDENT):
        title = f"{name} by class, confident {at.coverage(model, 'harrell_c').text}"
        confident = _panel(at, model, "predicted_class", CONFIDENT, title)
    by_class = confident or _panel(at, model, "predicted_class", ALL, f"{name} by predicted class")
    return [panel for panel in (by_group, by_class) if panel]


def survival_figures(evidence: Evidence, at: Evaluation) -> list[Figure]:
    panels = [panel for model in prognostic_models(at) for panel in _panels(at, model)]
    caption = (
        "Low and high are the bottom and top fifths of the scores, with ties kept together; "
        "positive is a score of "
        f"{THRESHOLD} or more. Kaplan-Meier curves and 95% bands are smoothed from rounded counts, "
        "and end when a tenth of the group remains. A group with fewer than eight events is drawn "
        f"flat, and only while {_MANY} remain. Competing events censor."
        + " Bands and tests are not clustered by person." * at.clustered
        + evidence.like_paper("Fig. 5")
    )
    title = at.captioned("Time to a first event")
    figure = Figure(at.file_name("kaplan-meier"), title, caption, partial(_draw, panels))
    return [figure] if panels else []
