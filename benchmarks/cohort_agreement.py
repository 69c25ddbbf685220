"""Whether two cohorts are the same, and if not, where they part."""

import numpy as np
import pandas as pd
import pyarrow as pa

from cvd_app.synthetic.hospital import LABELLED_COLUMNS
from cvd_core.tables import COHORT

# Lipids pass through mg/dL in some exports, and that factor is known to four figures.
_RELATIVE_TOLERANCE = {"cholesterol_mmol_l": 1e-4, "hdl_mmol_l": 1e-4}


def disagreements(found: pd.DataFrame, expected: pd.DataFrame) -> dict[str, list[str]]:
    """For each column that differs, the `history` of the rows where it does, or else their ids."""
    found, expected = (rows.set_index("image_id").sort_index() for rows in (found, expected))
    if not found.index.equals(expected.index):
        return {"image_id": found.index.symmetric_difference(expected.index).tolist()[:10]}
    names = expected.get("history", expected.index.to_series())
    differences = {}
    for column in set(LABELLED_COLUMNS) - {"image_id"}:
        same = _same(column, found[column], expected[column])
        if not same.all():
            differences[column] = sorted(set(names[~same]))[:10]
    return differences


def _same(column: str, *pair: pd.Series) -> np.ndarray:
    kind = COHORT.field(column).type
    if pa.types.is_string(kind):
        first, second = (cells.astype("string").fillna("") for cells in pair)
        return (first == second).to_numpy(bool)
    if pa.types.is_date(kind):
        pair = tuple((pd.to_datetime(cells) - pd.Timestamp(0)).dt.days for cells in pair)
    first, second = (cells.astype(float) for cells in pair)
    return np.isclose(first, second, _RELATIVE_TOLERANCE.get(column, 1e-9), equal_nan=True)
