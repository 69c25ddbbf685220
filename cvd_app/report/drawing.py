"""The look of every figure, and its file formats.

Layouts are fixed in inches, because matplotlib's layout engines draw each figure several times.
"""

import io
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from string import ascii_lowercase
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from cvd_app.report.fonts import font_families, with_installed_families

WIDTH = 7.2
LINE_HEIGHT = 0.17
BLUE = "#0072b2"
# Okabe and Ito's colours, with a dark red in place of their yellow, which is faint on white.
COLOURS = (BLUE, "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#000000", "#882255", "#56b4e9")
GREY = "#6b7480"
GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 0.7, "linestyle": ":"}
# One more than the colours, so that a colour that comes round again has another pattern.
_DASHES = (
    (),
    (5, 1.5),
    (5, 1.2, 1, 1.2),
    (3, 1),
    (8, 1.5),
    (4, 1, 1, 1, 1, 1),
    (1.5, 1),
    (8, 1.5, 3, 1.5),
    (12, 3),
)
_DASHES_OF_VARIANT = (1, 2.5)
_TITLE_HEIGHT, _AXIS_HEIGHT, _STAMP_HEIGHT = 0.34, 0.5, 0.2
_STYLE: dict[Any, Any] = {
    "font.size": 8,
    "font.sans-serif": ["DejaVu Sans", "Arial", "Helvetica"],
    "axes.titlesize": 8.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.unicode_minus": True,
    "legend.frameon": False,
    "legend.fontsize": 7.5,
    "lines.linewidth": 1.4,
    "lines.markersize": 4,
    "pdf.fonttype": 42,  # TrueType, since journals refuse the default of Type 3.
    "svg.fonttype": "none",
    "text.parse_math": False,  # Users' names may hold dollar signs.
}
# Without dates or versions, so that the same results give the same bytes.
FORMATS: dict[str, dict[str, Any]] = {
    "svg": {"metadata": dict.fromkeys(("Creator", "Date", "Format", "Type"))},
    "png": {"metadata": {"Software": None}, "dpi": 300, "pil_kwargs": {"compress_level": 1}},
    "pdf": {"metadata": dict.fromkeys(("Creator", "Producer", "CreationDate"))},
}


@dataclass(frozen=True)
class Picture:
    files: dict[str, bytes]
    """By extension."""

    @property
    def inline(self) -> str:
        """The SVG for use inside a page, where ids must not repeat."""
        text = self.files["svg"].decode()
        return re.sub(r'<g id="[^"]*"', "<g", text[text.index("<svg") :])


def series(index: int, *, is_variant: bool = False) -> dict[str, Any]:
    """A colour and a dash pattern, so that lines can also be told apart in greyscale."""
    dashes = _DASHES_OF_VARIANT if is_variant else _DASHES[index % len(_DASHES)]
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": (0, dashes) if dashes else "-"}


def shorten(text: str, length: int) -> str:
    """Printable text of at most `length` characters. Names tend to differ at their ends."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    tail = length // 3
    return text if len(text) <= length else f"{text[: length - tail - 1]}…{text[-tail:]}"


def canvas(height: float) -> Canvas:
    return Canvas(figsize=(WIDTH, height + _STAMP_HEIGHT))


def place(figure: Canvas, left: float, top: float, width: float, height: float) -> Axes:
    """Axes at a position in inches from the top left corner."""
    total = figure.get_figheight()
    return figure.add_axes(
        (left / WIDTH, 1 - (top + height) / total, width / WIDTH, height / total)
    )


def panels(
    titles: Sequence[str],
    *,
    lines_below: int = 0,
    height: float = 2.3,
    left: float = 0.65,
    columns: int = 2,
) -> tuple[Canvas, list[Axes]]:
    """Lettered panels in rows, each with room for a legend or a table below it."""
    step = _TITLE_HEIGHT + height + _AXIS_HEIGHT + LINE_HEIGHT * lines_below
    figure = canvas(step * -(-len(titles) // columns))
    across = WIDTH / columns
    margin = (WIDTH - across * min(len(titles), columns)) / 2
    made = []
    for index, title in enumerate(titles):
        row, column = divmod(index, columns)
        x, y = margin + column * across + left, row * step + _TITLE_HEIGHT
        axes = place(figure, x, y, across - left - 0.2, height)
        letter = f"({ascii_lowercase[index % 26]}) " if len(titles) > 1 else ""
        axes.set_title(letter + shorten(title, 42), x=(0.1 - left) / (across - left - 0.2), pad=9)
        made.append(axes)
    return figure, made


def below(axes: Axes, lines: float = 0) -> float:
    """The height, as a fraction of the axes, of a line of text under the axis label."""
    inches = axes.get_position().height * axes.figure.bbox.height / axes.figure.dpi
    return -(_AXIS_HEIGHT + LINE_HEIGHT * lines) / inches


def legend(axes: Axes, lines: Sequence[Line2D], labels: Sequence[str]) -> None:
    axes.legend(
        lines,
        [shorten(label, 48) for label in labels],
        loc="upper left",
        bbox_to_anchor=(-0.15, below(axes, -0.4)),
        borderaxespad=0,
        handlelength=2.8,
    )


def log_axis(axis: Any, low: float, high: float) -> None:
    multiples = (1.0, 2.0, 5.0) if high / low < 150 else (1.0,)
    axis.set_major_locator(LogLocator(subs=multiples, numticks=12 if len(multiples) > 1 else 5))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_locator(NullLocator())


def render(name: str, draw: Callable[[], Canvas], stamp: str) -> Picture:
    """The figure in each format, with `stamp` in its corner, since it may travel alone."""
    files = {}
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE | {"font.family": font_families(), "svg.hashsalt": name})
        # The SVG keeps such letters as text, for the browser's fonts to draw.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = draw()
        corner = (0.99, 0.05 / figure.get_figheight())
        figure.text(*corner, stamp, ha="right", color="#8a4b00", weight="bold")
        for extension, options in FORMATS.items():
            figure.savefig(file := io.BytesIO(), format=extension, **options)
            files[extension] = file.getvalue()
    return Picture(files | {"svg": with_installed_families(files["svg"])})
