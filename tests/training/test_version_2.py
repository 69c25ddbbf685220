"""What format version 2 stored opens, whole, in this release. Its fixtures are never remade."""

from pathlib import Path

import pandas as pd
import pytest

from cvd_app import stages
from cvd_core import tables
from cvd_core.outputs.model_folder import read_index

STORED = Path(__file__).parents[1] / "stored/version-2"


@pytest.mark.parametrize("name", ["cohort", "cross-validation", "retina_risk-scores"])
def test_a_stored_table_opens_with_all_its_columns(name):
    location = str(STORED / f"{name}.parquet")
    pd.testing.assert_frame_equal(
        tables.read_table(location).to_pandas(), pd.read_parquet(location)
    )
    assert tables.read_provenance(location).format_version == 2


def test_a_stored_model_still_says_what_it_answers():
    index = read_index(str(STORED / "retina_risk"))
    assert (index.outcome, index.horizon_years, index.imputes) == ("cvd", 10, True)
    assert index.inputs == ("photograph", "age", "sex", "sbp_mmhg", "centre")
    assert index.covariates[-1].categories == ("north", "south", "west")


@pytest.mark.parametrize("model", ["retina_risk", "cox_risk", "predicted_age"])
def test_a_stored_model_gives_its_stored_scores(model, tmp_path):
    location = stages.score_manifest(
        STORED / model, STORED / "manifest.csv", tmp_path, precision="float32"
    )
    columns = ["status", "score", "low", "high", "sd", "gap"]
    now, then = (
        pd.read_parquet(table).set_index("image_id").sort_index()[columns]
        for table in (location, STORED / f"{model}-scores.parquet")
    )
    assert then["score"].nunique() >= 3
    pd.testing.assert_frame_equal(now, then, atol=1e-4)
