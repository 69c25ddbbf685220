"""What a report is made of: sections of paragraphs, tables and figures."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from string import ascii_lowercase
from typing import TYPE_CHECKING

import pandas as pd

from cvd_app.report.disclosure import HIDDEN

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas


@dataclass(frozen=True)
class Cell:
    """A number as the page shows it, and as a CSV file holds it (by column suffix)."""

    text: str
    values: dict[str, object]
    reason: str = ""


def absent(reason: str) -> Cell:
    return Cell("–", {}, reason)


def count(rounded: int) -> Cell:
    return Cell(f"{rounded:,}" if rounded else HIDDEN, {"": int(rounded) or HIDDEN})


def decimal(value: float, digits: int) -> str:
    if abs(value) >= 1e5:
        return f"{value:.1e}".replace("-", "−") if math.isfinite(value) else "∞"
    return f"{value:z.{digits}f}".replace("-", "−")


def interval(value: float, low: float = math.nan, high: float = math.nan, digits: int = 2) -> Cell:
    text, values = decimal(value, digits), {"": value}
    if not (math.isnan(low) or math.isnan(high)):
        text += f" ({decimal(low, digits)} to {decimal(high, digits)})"
        values |= {" low": low, " high": high}
    # Further digits would tell more about the counts behind a figure than the page does.
    return Cell(text, {suffix: round(number, digits) for suffix, number in values.items()})


def p_value(p: float) -> Cell:
    if math.isnan(p):
        return Cell("", {})
    return Cell("<0.001" if p < 0.001 else f"{p:.3f}", {"": float(f"{p:.3g}")})


@dataclass(frozen=True)
class Paragraph:
    text: str
    heading: str = ""
    kind = "paragraph"


@dataclass(frozen=True)
class Items:
    items: Sequence[str]
    heading: str = ""
    kind = "items"


@dataclass(frozen=True)
class Gap:
    """Says why a part of the report has nothing to show."""

    text: str
    kind = "gap"


@dataclass(frozen=True)
class Figure:
    name: str
    title: str
    caption: str
    draw: Callable[[], "Canvas"]
    kind = "figure"


@dataclass(frozen=True)
class Row:
    cells: Sequence[str | Cell]
    group: str = ""


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    columns: Sequence[str]
    rows: Sequence[Row]
    note: str = ""
    folded: bool = False
    """Long tables of detail start closed on screen."""
    kind = "table"

    @property
    def numeric(self) -> list[bool]:
        columns = zip(*(row.cells for row in self.rows), strict=True)
        return [any(isinstance(cell, Cell) for cell in column) for column in columns]

    @property
    def footnotes(self) -> dict[str, str]:
        """The mark of each reason that a cell gives."""
        cells = (cell for row in self.rows for cell in row.cells if isinstance(cell, Cell))
        reasons = dict.fromkeys(cell.reason for cell in cells if cell.reason)
        return {why: ascii_lowercase[i % 26] * (i // 26 + 1) for i, why in enumerate(reasons)}

    def to_frame(self) -> pd.DataFrame:
        """The table for a CSV file, with interval limits and reasons in columns of their own."""
        columns: dict[str, list[object]] = {}
        if any(row.group for row in self.rows):
            columns["Part"] = [row.group for row in self.rows]
        for position, heading in enumerate(self.columns):
            records = [_record(row.cells[position]) for row in self.rows]
            for suffix in dict.fromkeys(["", *(key for record in records for key in record)]):
                name = heading.removesuffix(" (95% CI)") + suffix
                columns[name] = [record.get(suffix) for record in records]
        return pd.DataFrame(columns, dtype=object)


def _record(cell: str | Cell) -> dict[str, object]:
    if isinstance(cell, str):
        return {"": cell}
    return cell.values | ({" note": cell.reason} if cell.reason else {})


Block = Paragraph | Items | Gap | Figure | Table


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block] = field(default_factory=list)

    @property
    def anchor(self) -> str:
        return self.title.lower().replace(" ", "-")
