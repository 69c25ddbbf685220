"""The flow diagram of a cohort."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from cvd_app.report import drawing
from cvd_app.report.cells import count, difference
from cvd_app.report.drawing import LINE_HEIGHT, WIDTH, Canvas

_PADDING, _GAP = 0.1, 0.28
_EDGE: dict[str, Any] = {"color": drawing.GREY, "linewidth": 0.9}


def _size(people: float, photographs: float) -> str:
    return f"{count(people).text} people, {count(photographs).text} photographs"


def _height(lines: int) -> float:
    return lines * LINE_HEIGHT + 2 * _PADDING


def _box(axes: Axes, centre: float, top: float, width: float, lines: list[str]) -> None:
    corner = (centre - width / 2, top)
    axes.add_patch(Rectangle(corner, width, _height(len(lines)), fc="#eef4f9", ec=drawing.GREY))
    for number, line in enumerate(lines):
        y = top + _PADDING + (number + 0.5) * LINE_HEIGHT
        axes.text(centre, y, line, ha="center", va="center", weight="normal" if number else "bold")


def _arrow(axes: Axes, x: tuple[float, float], y: tuple[float, float]) -> None:
    axes.plot(x, y, **_EDGE)
    tip = (x[1], y[1] - 0.035) if x[0] == x[1] else (x[1] - 0.035, y[1])
    axes.plot(*tip, "v" if x[0] == x[1] else ">", **_EDGE)


def _exclusions(axes: Axes, steps: pd.DataFrame, left: float, top: float) -> None:
    right = WIDTH - 0.1
    frame = Rectangle(
        (left, top), right - left, _height(len(steps) + 1), fc="none", ec=drawing.GREY
    )
    axes.add_patch(frame)
    rows = [("Excluded, in this order", "People", "Photographs")] + [
        (drawing.shorten(step, 44), difference(people).text, difference(photographs).text)
        for step, people, photographs in steps[
            ["step", "people_removed", "photographs_removed"]
        ].to_numpy()
    ]
    for number, row in enumerate(rows):
        y, weight = top + _PADDING + (number + 0.5) * LINE_HEIGHT, "normal" if number else "bold"
        places = ((left + _PADDING, "left"), (right - 1.1, "right"), (right - _PADDING, "right"))
        for text, (x, side) in zip(row, places, strict=True):
            axes.text(x, y, text, ha=side, va="center", weight=weight)


def draw_flow(name: str, attrition: pd.DataFrame, splits: dict[str, list[str]]) -> Canvas:
    """From all that was listed, past the exclusions, to a box of lines for each of `splits`."""
    first, steps, last = attrition.iloc[0], attrition.iloc[1:], attrition.iloc[-1]
    spine, box = 1.6, _height(2)
    excluded_top = 0.1 + box + _GAP / 2
    excluded = _height(len(steps) + 1) if len(steps) else _GAP / 2
    eligible_top = excluded_top + excluded + _GAP / 2
    splits_top = eligible_top + box + 1.5 * _GAP
    total = splits_top + _height(1 + max(map(len, splits.values()), default=0)) + 0.05
    figure = drawing.canvas(total)
    axes = drawing.place(figure, 0, 0, WIDTH, total)
    axes.set(xlim=(0, WIDTH), ylim=(total, 0))
    axes.set_axis_off()

    listed = f"Listed in {drawing.shorten(name, 22)}"
    _box(axes, spine, 0.1, 3, [listed, _size(first["people"], first["photographs"])])
    _arrow(axes, (spine, spine), (0.1 + box, eligible_top))
    if len(steps):
        _arrow(axes, (spine, 2.4), (excluded_top + excluded / 2,) * 2)
        _exclusions(axes, steps, 2.4, excluded_top)
    _box(axes, spine, eligible_top, 3, ["Eligible", _size(last["people"], last["photographs"])])
    fork = eligible_top + box + 0.6 * _GAP
    for number, (split, lines) in enumerate(splits.items()):
        across = min(3.3, (WIDTH - 0.1) / len(splits))
        centre = spine if len(splits) == 1 else 0.1 + (number + 0.5) * across - 0.15
        axes.plot([spine, spine, centre], [eligible_top + box, fork, fork], **_EDGE)
        _arrow(axes, (centre, centre), (fork, splits_top))
        _box(axes, centre, splits_top, min(3, across - 0.3), [split.capitalize(), *lines])
    return figure
