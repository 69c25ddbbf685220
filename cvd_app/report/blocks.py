"""What a report is made of: sections of paragraphs, tables and figures."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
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


def difference(of_rounded: int) -> Cell:
    """A difference of 0 or 5 between two rounded counts stands for any true one below 10."""
    return count(of_rounded) if of_rounded > 5 else Cell("<10", {"": "<10"})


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
    """Supplementary tables start closed on screen."""
    in_paper: int | None = None
    """The number of the paper's table that this one answers to, which it keeps."""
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
        return {why: _mark(i) for i, why in enumerate(reasons)}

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
    blocks: Sequence[Block]

    @property
    def anchor(self) -> str:
        return self.title.lower().replace(" ", "-")


def number_blocks(blocks: Sequence[Figure | Table]) -> dict[tuple[str, str], str]:
    """By kind and name: 1a, 1b, 2 for the paper's tables, then 4, 5, and S1 for supplementary."""
    figures = [block for block in blocks if isinstance(block, Figure)]
    tables = [block for block in blocks if isinstance(block, Table)]
    kept = sorted({table.in_paper for table in tables if table.in_paper})
    others = [table for table in tables if not table.in_paper]
    numbered: list[tuple[Figure | Table, object]] = [(f, n) for n, f in enumerate(figures, 1)]
    for number in kept:
        parts = [table for table in tables if table.in_paper == number]
        numbered += [(t, f"{number}{_mark(i) * (len(parts) > 1)}") for i, t in enumerate(parts)]
    main = (table for table in others if not table.folded)
    numbered += [(table, n) for n, table in enumerate(main, max(kept, default=0) + 1)]
    numbered += [(t, f"S{n}") for n, t in enumerate((t for t in others if t.folded), 1)]
    return {(block.kind, block.name): str(number) for block, number in numbered}


def _mark(index: int) -> str:
    return ascii_lowercase[index % 26] * (index // 26 + 1)
