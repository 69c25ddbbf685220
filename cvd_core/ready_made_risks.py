"""Risks that a cohort brings with it, such as QRISK3, for `[models.NAME] column`."""

import numpy as np
import pandas as pd

from cvd_core import tables
from cvd_core.covariates import matching_column
from cvd_core.errors import InputError, suggestion
from cvd_core.study import Study


def check_ready_made_risks(study: Study) -> None:
    """Refuse a `column` that no published cohort has, or that holds anything but probabilities."""
    columns = {spec.name: spec.column for spec in study.model_specs.values() if spec.column}
    if not columns:
        return
    offered = {cohort: _column_names(study, cohort) for cohort in study.cohorts}
    for model, column in columns.items():
        found = {cohort: matching_column(column, names) for cohort, names in offered.items()}
        having = {cohort: name for cohort, name in found.items() if name}
        if not having:
            hint = suggestion(column, sorted(set().union(*offered.values())))
            raise InputError(f"models.{model}.column: no cohort has a column '{column}'. {hint}")
        for cohort, name in having.items():
            cells = tables.read_table(study.layout.cohort(cohort), [name])[name].to_pandas()
            if fault := _fault(cells.dropna()):
                raise InputError(f"models.{model}.column: in {cohort}, '{column}' {fault}")


def _column_names(study: Study, cohort: str) -> list[str]:
    with tables.open_published(study.layout.cohort(cohort)) as parquet:
        return parquet.schema_arrow.names


def _fault(cells: pd.Series) -> str | None:
    risks = pd.to_numeric(cells, errors="coerce").to_numpy(float)
    if count := np.isnan(risks).sum():
        return f"has {count:,} cells that are not numbers. A risk is a number from 0 to 1."
    if count := ((risks < 0) | (risks > 100)).sum():
        return f"has {count:,} values that no risk can have. Leave a missing risk's cell empty."
    if (risks > 1).any():
        return "has values above 1. If they are percentages, divide them by 100."
    return None
