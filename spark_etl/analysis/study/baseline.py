"""Who was studied: baseline characteristics, missing values and ungradable photographs."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from cvd_core.models import RISK_FACTORS
from cvd_core.results import NO_LABEL, NO_OUTCOME
from spark_etl.analysis.assembly import MOST_LEVELS
from spark_etl.analysis.study.splits import Split

_ALWAYS = (*RISK_FACTORS, "smoker", "bp_treated", "ethnicity")

Row = dict[str, Any]


def describe_split(split: Split, unit: str, ungradable: np.ndarray) -> Iterator[Row]:
    """The rows of the `baseline` table for one split, by the primary outcome's label.

    Whatever the unit, a person counts once, as at their first analysed photograph, and is a case
    if any of those is. `n` is the size of the group. `count` is how many have `level` or, where
    that is empty, any value. `ungradable` counts the people with at least one such photograph.
    """
    study = split.study
    everyone = split.photographs(study.primary_outcome)
    if not everyone.is_eligible.any():
        everyone = split.photographs(NO_OUTCOME)
    index = split.analysed_rows(everyone, unit)
    labels = np.where(everyone.is_labelled, everyone.label, NO_LABEL)[index]
    label = pd.Series(labels).groupby(everyone.person[index]).max()
    first = index[np.unique(everyone.person[index], return_index=True)[1]]
    wanted = dict.fromkeys([*_ALWAYS, *study.input_columns, *study.analysis.adjust_for])
    people = split.rows.select([name for name in wanted if name in split.rows.column_names]).take(
        first
    )
    kinds = {name: _kind(people[name]) for name in people.column_names}
    for value in np.unique(label).tolist():
        members = (label == value).to_numpy()
        theirs = everyone.is_eligible & np.isin(everyone.person, label.index[members])
        key: Row = {"cohort": split.cohort, "split": split.name, "outcome": everyone.outcome}
        key |= {"label": value, "level": "", "n": int(members.sum())}
        yield key | {"variable": "people", "count": key["n"]}
        for name, kind in kinds.items():
            values = people[name].filter(members).drop_null().to_pandas()
            yield from (key | {"variable": name} | row for row in _summary(values, kind))
        yield key | {"variable": "photographs", "n": int(theirs.sum()), "count": int(theirs.sum())}
        # In people, since it is the number of people that must not be small when it is shown.
        affected = np.unique(everyone.person[theirs & ungradable])
        yield key | {"variable": "ungradable", "count": len(affected)}


def _kind(column: pa.ChunkedArray) -> str | None:
    """None for a column that is empty, or is text with too many values to be categories."""
    values = column.drop_null().unique()
    if pa.types.is_string(column.type):
        return "category" if 0 < len(values) <= MOST_LEVELS else None
    if not len(values) or pa.types.is_temporal(column.type):
        return None
    return "binary" if len(values) <= 2 and set(values.to_pylist()) <= {0, 1} else "number"


def _summary(values: pd.Series, kind: str | None) -> Iterator[Row]:
    if kind == "number":
        yield {"count": len(values), "mean": values.mean(), "sd": values.std()}
    elif kind:
        yield {"count": len(values)}
        counts = {"yes": values.sum()} if kind == "binary" else values.value_counts().to_dict()
        yield from ({"level": level, "count": int(counts[level])} for level in sorted(counts))
