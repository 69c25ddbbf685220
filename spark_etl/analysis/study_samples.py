"""Names that the cohort check still imports."""

from typing import Any

analysed_rows: Any = None


def evaluated_splits(rows: object) -> list[str]:
    return []
