"""Cohort rows as a head's input."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa


def risk_factor_matrix(rows: pd.DataFrame | pa.Table, names: Sequence[str]) -> np.ndarray:
    """Raw values, float32 [rows, names]. Male and yes are 1; a missing value is NaN."""
    frame = rows.select(list(names)).to_pandas() if isinstance(rows, pa.Table) else rows
    matrix = np.empty((len(rows), len(names)), np.float32)
    for position, name in enumerate(names):
        column = frame[name]
        if name == "sex":
            column = column.astype(object).map({"F": 0.0, "M": 1.0})
        matrix[:, position] = column.astype("Float64").to_numpy(float, na_value=np.nan)
    return matrix
