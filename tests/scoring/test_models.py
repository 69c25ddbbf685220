"""Scores of other targets and inputs than the paper's, and of models without a folder."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from cvd_core import risk_equations, tables
from cvd_core.errors import InputError
from cvd_core.outputs.scoring_facts import ScoringFacts
from cvd_ray.networks.predictor import Predictor
from cvd_ray.networks.saving import load_backbone
from cvd_ray.photographs.preparation import prepare
from cvd_ray.scoring.stage import score_manifest
from tests.scoring.conftest import SIZE

pytestmark = pytest.mark.slow

QRISK = {"qrisk3": {"column": "qrisk3"}}


def facts(site):
    return ScoringFacts.of(
        tables.read_provenance(str(site.folder / "out/scores/site/scores.parquet"))
    )


def test_a_risk_and_a_number_are_scored_from_inputs_of_the_models_own(site):
    site.rows["camera"] = ["Zeiss", "Nidek", None, *["Canon", "Topcon", "Zeiss"] * 3]
    site.rows["waist_cm"] = [None, None, 1.0, None, *np.linspace(0, 2, 8)]
    scores = site.score(["risk", "retinal_age"], models=[])
    risk, age = scores.loc["risk"], scores.loc["retinal_age"]

    assert list(risk.status[:4]) == ["ok", "missing_input", "missing_input", "ok"]
    assert list(risk.reason[1:3]) == ["a value not seen in training for camera", "missing camera"]
    crop = np.float32([prepare((site.photos / "person000.png").read_bytes(), SIZE)])
    features = load_backbone(site.models["risk"]).model(crop).numpy()
    by_hand = [[site.rows.age[0], 0, 1, 1.5, 1]]  # Zeiss, and an imputed waist
    expected = Predictor(site.models["risk"]).passes(features, by_hand).mean()
    assert risk.score.iloc[0] == pytest.approx(expected, abs=1e-5)
    truth = site.rows.age.to_numpy()
    np.testing.assert_allclose(age.gap, age.score - truth - (5.8 - 0.1 * truth))
    assert (age.low < age.high).all()
    assert scores[["confident", "corrected_score"]].isna().all(axis=None)
    assert risk.gap.isna().all()
    assert facts(site) == ScoringFacts(
        counts={"risk": {"ok": 10, "missing_input": 2}, "retinal_age": {"ok": 12}},
        imputed={"risk": {"waist_cm": 2}},
        passes=100,
        precision={"risk": "float32", "retinal_age": "float32"},
    )


def test_columns_are_found_whatever_their_letter_case(site, capsys):
    site.rows = site.rows.assign(camera="Zeiss", waist_cm=1.0, qrisk3=0.25)
    expected = site.score(["risk"], models=QRISK)
    site.rows = site.rows.rename(
        columns={"camera": "Camera", "waist_cm": "Waist cm", "qrisk3": "QRISK3"}
    )
    pd.testing.assert_frame_equal(site.score(["risk"], models=QRISK), expected)
    assert set(expected.status) == {"ok"}
    assert "can score no row" not in capsys.readouterr().err


def test_an_input_that_the_cohort_lacks_is_missing_and_never_imputed(site, capsys):
    site.rows["camera"] = "Canon"
    assert set(site.score(["risk"]).reason["risk"]) == {"missing waist_cm"}
    assert "risk can score no row: none has waist_cm" in capsys.readouterr().err


def test_a_manifest_is_read_with_the_range_that_the_models_study_declared(site):
    folder = shutil.copytree(site.models["risk"], site.folder / "risk")
    index = json.loads((folder / "model.json").read_text())
    index["definitions"] = {"waist_cm": {"range": [0, 200]}}
    (folder / "model.json").write_text(json.dumps(index))
    site.rows = site.rows.assign(camera="Canon", waist_cm=[-999, *[1] * 11])
    location = score_manifest(str(folder), site.manifest(), str(site.folder), "float32")
    assert ScoringFacts.of(tables.read_provenance(location)).imputed == {"risk": {"waist_cm": 1}}


def test_ready_made_risks_and_equations_need_no_photograph_and_no_trained_model(site):
    site.rows["qrisk3"] = [None, *np.linspace(0, 1, 11)]
    site.photos.rename(site.folder / "elsewhere")
    scores = site.score([], models=QRISK | {"score2": {}, "prevent": {}}, score2_region="low")

    np.testing.assert_array_equal(scores.score["qrisk3"], site.rows.qrisk3)
    assert list(scores.reason["qrisk3"][:2]) == ["missing qrisk3", None]
    expected = risk_equations.predict("score2", site.rows, "low").risk
    np.testing.assert_array_equal(scores.score["score2"], expected)
    assert scores.reason["prevent"].str.startswith("missing").all()
    assert (facts(site).score2_region, facts(site).passes) == ("low", None)


@pytest.mark.parametrize(
    ("column", "values", "message"),
    [
        ("QRISK3", [0.4, 12.5], "percentages, divide them by 100"),
        ("qrisk3", [0.1, -999], "6 values that no risk can have"),
        ("qrisk3", ["0.1", "12%"], "6 cells that are not numbers"),
        ("qrisk_3", [0.1, 0.2], "no cohort has a column 'qrisk3'.*qrisk_3"),
    ],
)
def test_a_ready_made_risk_must_be_a_probability(site, column, values, message):
    site.rows[column] = pd.Series(values * 6)
    with pytest.raises(InputError, match=message):
        site.score([], models=QRISK)
    assert not (site.folder / "out/scores").exists()


def test_an_empty_cohort_gives_an_empty_table(site):
    site.rows = site.rows[:0]
    assert site.score(["multimodal", "logistic"], precision="auto").empty
