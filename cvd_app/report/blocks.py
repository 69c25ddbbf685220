"""What a report is made of: sections of paragraphs, tables and figures."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from string import ascii_lowercase
from typing import TYPE_CHECKING, Literal

import pandas as pd

from cvd_app.report.cells import Cell

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas


@dataclass(frozen=True)
class Paragraph:
    text: str
    heading: str = ""
    role: Literal["text", "note", "heading"] = "text"
    kind = "paragraph"

    def __bool__(self) -> bool:
        return bool(self.text) or self.role == "heading"


@dataclass(frozen=True)
class Items:
    items: Sequence[str]
    heading: str = ""
    kind = "items"

    def __bool__(self) -> bool:
        return bool(self.items)


@dataclass(frozen=True)
class Figure:
    name: str
    title: str
    caption: str
    draw: Callable[[], "Canvas"] | None
    """None if there is nothing to draw."""
    kind = "figure"

    def __bool__(self) -> bool:
        return self.draw is not None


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
    kind = "table"

    def __bool__(self) -> bool:
        return bool(self.rows)

    @property
    def on_page(self) -> dict[int, bool]:
        """Whether each column is numeric, by position. Blank ones are only in the CSV file."""
        columns = zip(*(row.cells for row in self.rows), strict=True)
        return {
            position: any(isinstance(cell, Cell) for cell in column)
            for position, column in enumerate(columns)
            if any(cell.text if isinstance(cell, Cell) else cell for cell in column)
        }

    @property
    def footnotes(self) -> dict[str, str]:
        """The mark of each note that a cell has."""
        cells = (cell for row in self.rows for cell in row.cells if isinstance(cell, Cell))
        notes = dict.fromkeys(cell.note for cell in cells if cell.note)
        return {note: ascii_lowercase[i % 26] * (i // 26 + 1) for i, note in enumerate(notes)}

    def to_frame(self) -> pd.DataFrame:
        """The table for a CSV file, with interval limits and notes in columns of their own."""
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
    return cell.values | ({" note": cell.note} if cell.note else {})


Block = Paragraph | Items | Figure | Table


class Section:
    """Leaves out the blocks that are empty, and is itself empty, or false, without any."""

    def __init__(self, title: str, blocks: Iterable[Block], anchor: str = "") -> None:
        self.title = title
        self.blocks = [block for block in blocks if block]
        self.anchor = anchor or title.lower().replace(" ", "-")

    def __bool__(self) -> bool:
        return bool(self.blocks)


def by_group(rows: Iterable[Row]) -> list[Row]:
    """The rows with each group's together, in the order in which the groups first appear."""
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(row.group, []).append(row)
    return [row for group in groups.values() for row in group]


def prose(sentences: Iterable[str], heading: str = "") -> Paragraph:
    return Paragraph(" ".join(filter(None, sentences)), heading)


def saved_blocks(sections: Iterable[Section]) -> list[Figure | Table]:
    """The blocks that are also files of their own."""
    return [b for section in sections for b in section.blocks if isinstance(b, Figure | Table)]


def labels(sections: Iterable[Section]) -> dict[tuple[str, str], str]:
    """What each block is called, by kind and name: "Figure 1", "Table 1" or "Table S1"."""
    series: dict[str, list[Figure | Table]] = {"Figure ": [], "Table ": [], "Table S": []}
    for block in saved_blocks(sections):
        prefix = "Figure " if isinstance(block, Figure) else "Table " + "S" * block.folded
        series[prefix].append(block)
    return {
        (block.kind, block.name): f"{prefix}{number}"
        for prefix, blocks in series.items()
        for number, block in enumerate(blocks, 1)
    }
