"""Who was studied: baseline characteristics, missing values and ungradable photographs."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from cvd_core.results import TABLES

_MEASURED = ("age", "sbp_mmhg", "cholesterol_mmol_l", "hdl_mmol_l")
_YES_OR_NO = ("diabetes", "hypertension", "smoker", "bp_treated")
_CATEGORIES = ("sex", "ethnicity")

Row = dict[str, Any]


def _characteristics(people: pd.DataFrame) -> Iterator[Row]:
    yield {"variable": "people", "count": len(people)}
    for name in _MEASURED:
        values = people[name].astype(float)
        yield {"variable": name, "count": values.count(), "mean": values.mean(), "sd": values.std()}
    for name in _YES_OR_NO:
        yield {"variable": name, "count": people[name].count()}
        yield {"variable": name, "level": "yes", "count": (people[name] == 1).sum()}
    for name in _CATEGORIES:
        yield {"variable": name, "count": people[name].count()}
        for level, count in sorted(people[name].value_counts().items()):
            yield {"variable": name, "level": level, "count": count}


def _quality(photographs: pd.DataFrame) -> Iterator[Row]:
    yield {"variable": "photographs", "count": len(photographs)}
    if "ungradable" in photographs:
        # In people, since it is the number of people that must not be small when it is shown.
        affected = photographs.loc[photographs["ungradable"].eq(True), "person_id"]
        yield {
            "variable": "ungradable",
            "n": photographs["person_id"].nunique(),
            "count": affected.nunique(),
        }


def describe_cohort(name: str, photographs: pd.DataFrame, analysed: pd.DataFrame) -> pd.DataFrame:
    """The `baseline` table of one cohort, by split and label.

    Whatever the unit of analysis, a person counts once under each of their labels, at their first
    photograph. `n` is the size of the group. `count` is how many have `level` or, where that is
    empty, any value. `ungradable` counts the people with at least one such photograph.
    """
    order = [column for column in ("photo_date", "image_id") if column in analysed]
    people = analysed.sort_values(order).drop_duplicates(["split", "label", "person_id"])
    rows = [
        {"cohort": name, "split": split, "label": int(label), "level": "", "n": len(group)} | row
        for table, describe in ((people, _characteristics), (photographs, _quality))
        for (split, label), group in table.groupby(["split", "label"], observed=True)
        for row in describe(group)
    ]
    return pd.DataFrame(rows, columns=TABLES["baseline"].names)
