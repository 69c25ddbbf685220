"""Panels of curves, or of points with intervals, described as data and drawn in one way."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from cvd_app.report import drawing
from cvd_app.report.drawing import Canvas

_MARKERS = "os^Dv<>P"
Look = Literal["line", "points", "joined", "reference", "guide"]


@dataclass(frozen=True)
class Series:
    label: str
    x: ArrayLike
    y: ArrayLike
    low: ArrayLike | None = None
    high: ArrayLike | None = None
    look: Look = "line"
    """A `reference` is grey and a `guide` dotted too. Without a label it is not in the legend."""
    like: str = ""
    """Series with the same `like`, or else the same label, look the same in every panel."""


@dataclass(frozen=True)
class Panel:
    title: str
    series: Sequence[Series]
    axes: dict[str, Any] = field(default_factory=dict)
    """Labels, limits and scales, as `Axes.set` takes them."""
    counts_across: bool = False
    """Whether only whole numbers mark the horizontal axis."""

    @property
    def data(self) -> list[Series]:
        return [series for series in self.series if series.look not in ("reference", "guide")]


def diagonal(low: float = 0, high: float = 1) -> Series:
    return Series("", [low, high], [low, high], look="guide")


def level(y: float, across: Sequence[float], label: str = "") -> Series:
    return Series(label, across, [y] * len(across), look="guide")


def _draw_series(axes: Axes, series: Series, index: int) -> Line2D:
    style, marker = drawing.series(index), {"marker": _MARKERS[index % len(_MARKERS)]}
    looks: dict[str, dict[str, Any]] = {
        "line": style,
        "points": style | marker | {"linestyle": "none"},
        "joined": style | marker | {"linewidth": 1},
        "reference": {"color": drawing.GREY, "linewidth": 1},
        "guide": drawing.GUIDE,
    }
    if series.low is not None and series.high is not None:
        axes.vlines(series.x, series.low, series.high, style["color"], linewidth=1)
    return axes.plot(series.x, series.y, **looks[series.look])[0]


def _draw(panels: Sequence[Panel], height: float) -> Canvas:
    most = max(sum(bool(series.label) for series in panel.series) for panel in panels)
    titles = [panel.title for panel in panels]
    figure, all_axes = drawing.panels(titles, lines_below=most, height=height, left=0.75)
    order = list(dict.fromkeys(s.like or s.label for panel in panels for s in panel.data))
    for axes, panel in zip(all_axes, panels, strict=True):
        legend = {}
        for series in panel.series:
            index = order.index(like) if (like := series.like or series.label) in order else 0
            legend[series.label] = _draw_series(axes, series, index)
        axes.xaxis.set_major_locator(
            MaxNLocator(6, steps=[1, 2, 5, 10], integer=panel.counts_across, min_n_ticks=1)
        )
        axes.set(**panel.axes)
        if axes.get_yscale() == "log":
            drawing.log_axis(axes.yaxis, *axes.get_ylim())
        legend.pop("", None)
        if legend:
            drawing.legend(axes, list(legend.values()), list(legend))
    return figure


def chart(panels: Iterable[Panel], height: float = 2.4) -> Callable[[], Canvas] | None:
    """What draws the panels that hold data, or None if none does."""
    filled = [panel for panel in panels if panel.data]
    return partial(_draw, filled, height) if filled else None
