"""Forest plots."""

from collections.abc import Sequence
from dataclasses import dataclass

from cvd_app.report import drawing
from cvd_app.report.drawing import Canvas
from cvd_app.report.evaluation import Estimate

_ROW_HEIGHT = 0.19
_LEFT, _PLOT_WIDTH = 2.7, 2.6
REFERENCE = Estimate(1.0, note="")


@dataclass(frozen=True)
class Entry:
    label: str
    estimate: Estimate | None = None
    """None for a heading."""


def forest(entries: Sequence[Entry], measure: str, *, ratio: bool) -> Canvas:
    """Ratios on a logarithmic axis around 1, or AUROCs on a plain one around 0.5."""
    height = _ROW_HEIGHT * len(entries)
    figure = drawing.canvas(height + 0.75)
    axes = drawing.place(figure, _LEFT, 0.3, _PLOT_WIDTH, height)
    null = 1.0 if ratio else 0.5
    shown = [(y, entry.estimate) for y, entry in enumerate(entries) if entry.estimate]
    limits = [null, *(x for _, e in shown for x in (e.value, e.low, e.high) if x > 0)]
    if ratio:
        low, high = max(min(limits) / 1.25, 1e-3), min(max(*limits, 2) * 1.25, 1e4)
        axes.set_xscale("log")
        drawing.log_axis(axes.xaxis, low, high)
    else:
        low, high = max(min(limits) - 0.03, 0), 1.01
    axes.set(xlim=(low, high), ylim=(len(entries) - 0.5, -0.5), yticks=[], xlabel=measure)
    axes.spines["left"].set_visible(False)
    axes.axvline(null, **drawing.GUIDE)
    rows = [y for y, _ in shown]
    axes.hlines(rows, [e.low for _, e in shown], [e.high for _, e in shown], color=drawing.BLUE)
    axes.plot([e.value for _, e in shown], rows, "s", color=drawing.BLUE)

    def write(inches: float, row: float, text: str, weight: str = "normal") -> None:
        x = (inches - _LEFT) / _PLOT_WIDTH
        axes.text(x, row, text, transform=axes.get_yaxis_transform(), va="center", weight=weight)

    right = _LEFT + _PLOT_WIDTH + 0.2
    write(right, -1.2, "Estimate (95% CI)", "bold")
    for row, entry in enumerate(entries):
        if entry.estimate is None:
            write(0.1, row, drawing.shorten(entry.label, 60), "bold")
            continue
        write(0.25, row, drawing.shorten(entry.label, 34))
        text = entry.estimate.cell(2 if ratio else 3).text if entry.estimate else "not shown"
        write(right, row, "1 (reference)" if entry.estimate is REFERENCE else text)
    return figure
