import numpy as np
import pandas as pd
import pytest

from cvd_core.tables import COHORT
from spark_etl.analysis.baseline import describe_cohort

ROWS = pd.DataFrame(
    [
        # person, image, label, age, sex, diabetes, ungradable
        ("a", "a1", 1, 60.0, "F", 1, True),
        ("a", "a2", 1, 65.0, "F", 1, True),
        ("b", "b1", 1, 70.0, "M", None, False),
        ("c", "c1", 0, None, "F", 0, False),
        ("d", "d1", None, 40.0, "F", 0, True),
    ],
    columns=["person_id", "image_id", "label", "age", "sex", "diabetes", "ungradable"],
).assign(split="external")


@pytest.fixture(scope="module")
def baseline():
    rows = ROWS.reindex(columns=[*COHORT.names, "ungradable"])[::-1]
    table = describe_cohort("cohort", rows, rows.dropna(subset="label"))
    return table.set_index(["label", "variable", "level"])


def test_a_person_counts_once_at_their_first_photograph(baseline):
    assert baseline.loc[(1, "people", ""), "count"] == 2
    assert baseline.loc[(1, "photographs", ""), "count"] == 3
    assert baseline.loc[(1, "age", ""), ["mean", "sd"]].tolist() == pytest.approx([65, 50**0.5])


def test_a_missing_value_is_neither_a_no_nor_a_zero(baseline):
    assert baseline.loc[(1, "diabetes", ""), ["n", "count"]].tolist() == [2, 1]
    assert baseline.loc[(1, "diabetes", "yes"), "count"] == 1
    assert baseline.loc[(0, "age", ""), "count"] == 0
    assert np.isnan(baseline.loc[(0, "age", ""), "mean"])


def test_ungradable_photographs_are_counted_in_people_by_label(baseline):
    assert baseline.loc[(1, "ungradable", ""), ["count", "n"]].tolist() == [1, 2]
    assert baseline.loc[(0, "ungradable", ""), ["count", "n"]].tolist() == [0, 1]
