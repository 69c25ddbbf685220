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
    model: str = ""
    """Whose colour it has, in every figure. By default the label is the model's name."""
    is_variant: bool = False
    """A model's second series has the colour of the first, but another dash and open markers."""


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


def _draw_series(axes: Axes, series: Series, models: Sequence[str]) -> Line2D:
    model = series.model or series.label
    index = models.index(model) if model in models else 0
    style = drawing.series(index, is_variant=series.is_variant)
    marker = {"marker": _MARKERS[index % len(_MARKERS)]}
    if series.is_variant:
        marker["markerfacecolor"] = "white"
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


def _draw(panels: Sequence[Panel], models: Sequence[str], height: float) -> Canvas:
    most = max(sum(bool(series.label) for series in panel.series) for panel in panels)
    titles = [panel.title for panel in panels]
    figure, all_axes = drawing.panels(titles, lines_below=most, height=height, left=0.75)
    for axes, panel in zip(all_axes, panels, strict=True):
        legend = {series.label: _draw_series(axes, series, models) for series in panel.series}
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


def chart(
    panels: Iterable[Panel], models: Sequence[str], height: float = 2.4
) -> Callable[[], Canvas] | None:
    """What draws the panels that hold data, or None if none does.

    A model's place in `models` gives it its colour, dash and marker.
    """
    filled = [panel for panel in panels if panel.data]
    return partial(_draw, filled, models, height) if filled else None
