"""Forest plots."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from operator import itemgetter

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from cvd_app.report import drawing
from cvd_app.report.drawing import Canvas
from cvd_app.report.evaluation import Estimate, ratio_cell

_ROW_HEIGHT = 0.19
_LEFT, _PLOT_WIDTH = 2.7, 2.6


@dataclass(frozen=True)
class Entry:
    label: str
    estimate: Estimate | None = None
    """None for a heading."""


def headed(estimates: Iterable[tuple[str, str, Estimate]]) -> list[Entry]:
    """From each estimate's heading and label, with a heading wherever it changes."""
    entries = []
    for heading, run in groupby(estimates, key=itemgetter(0)):
        entries += [Entry(heading), *(Entry(label, estimate) for _, label, estimate in run)]
    return entries


def _scale(axes: Axes, estimates: Sequence[Estimate], null: float) -> None:
    """Ratios, whose null is 1, go on a logarithmic axis."""
    limits = [null, *(x for e in estimates for x in (e.value, e.low, e.high) if abs(x) < 1e9)]
    if null == 1:
        low = max(min(x for x in limits if x > 0) / 1.25, 1e-3)
        high = min(max(*limits, 2) * 1.25, 1e4)
        axes.set_xscale("log")
        drawing.log_axis(axes.xaxis, low, high)
    else:
        margin = 0.06 * (max(limits) - min(limits)) or 0.01
        low, high = min(limits) - margin, max(limits) + margin
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.set_xlim(low, high)


def _draw(entries: Sequence[Entry], measure: str, null: float) -> Canvas:
    height = _ROW_HEIGHT * len(entries)
    figure = drawing.canvas(height + 0.75)
    axes = drawing.place(figure, _LEFT, 0.3, _PLOT_WIDTH, height)
    shown = {y: entry.estimate for y, entry in enumerate(entries) if entry.estimate}
    rows, estimates = list(shown), list(shown.values())
    _scale(axes, estimates, null)
    axes.set(ylim=(len(entries) - 0.5, -0.5), yticks=[], xlabel=measure)
    axes.spines["left"].set_visible(False)
    axes.axvline(null, **drawing.GUIDE)
    axes.hlines(rows, [e.low for e in estimates], [e.high for e in estimates], color=drawing.BLUE)
    axes.plot([e.value for e in estimates], rows, "s", color=drawing.BLUE)

    def write(inches: float, row: float, text: str, weight: str = "normal") -> None:
        x = (inches - _LEFT) / _PLOT_WIDTH
        axes.text(x, row, text, transform=axes.get_yaxis_transform(), va="center", weight=weight)

    right = _LEFT + _PLOT_WIDTH + 0.2
    write(right, -1.2, "Estimate (95% CI)", "bold")
    for row, entry in enumerate(entries):
        if entry.estimate is None:
            write(0.1, row, drawing.shorten(entry.label, 70), "bold")
            continue
        write(0.25, row, drawing.shorten(entry.label, 38))
        write(right, row, ratio_cell(entry.estimate).text if entry.estimate else "not shown")
    return figure


def forest(entries: Sequence[Entry], measure: str, null: float) -> Callable[[], Canvas] | None:
    """What draws the entries around the value that means no effect; None without an estimate."""
    has_estimate = any(entry.estimate for entry in entries)
    return partial(_draw, entries, measure, null) if has_estimate else None
