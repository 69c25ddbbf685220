"""What a study's scores hold, and what a later run does again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from cvd_core import risk_equations, tables
from cvd_core.errors import InputError
from cvd_ray.scoring.stage import score_manifest, score_study
from tests.photographs.pictures import dicom, fundus, saved

ALL = ("multimodal", "image", "logistic")


def test_every_photograph_and_model_gets_a_score_or_a_reason(site, decoded, capsys):
    good = (site.photos / "person000.png").read_bytes()
    twins = {
        "really a tiff.jpg": saved(fundus(0, 96), "TIFF"),
        "naïve 眼 #1 100% [a]*?.dcm": dicom(fundus(0, 96)),
        "copy.png": good,
    }
    bad = {
        "missing.png": (None, "unreadable", "missing"),
        "empty.png": (b"", "unreadable", "empty"),
        "cut.png": (good[:999], "unreadable", "truncated"),
        "huge.png": (good, "unreadable", "larger than 512 MiB"),
        "blank.png": (saved(np.zeros((96, 96, 3), np.uint8)), "ungradable", "blank"),
    }
    for name, data in (twins | {name: case[0] for name, case in bad.items()}).items():
        site.add(name, data)
    with (site.photos / "huge.png").open("r+b") as sparse:
        sparse.truncate(2**30)
    site.rows.loc[1, ["age", "hdl_mmol_l"]] = None
    scores = site.score(ALL)

    assert len(decoded) == len(set(decoded)) == len(site.rows) - 3  # one decode for both backbones
    names = [*ALL, "ensemble", "pce", "framingham"]
    assert set(scores.index) == {(model, image) for model in names for image in site.rows.image_id}
    assert (scores.score.notna() == (scores.status == "ok")).all()
    assert (scores.reason.isna() == (scores.status == "ok")).all()
    multimodal, image, logistic, ensemble = (scores.loc[name] for name in (*ALL, "ensemble"))
    for name, (_, status, reason) in bad.items():
        assert multimodal.status[name] == ensemble.status[name] == status
        assert reason in multimodal.reason[name]
        assert logistic.status[name] == "ok"
    assert multimodal.score[[*twins, "person000.png"]].nunique() == 1
    assert multimodal.content_hash[[*twins, "person000.png"]].nunique() == 3
    assert multimodal.reason["person001.png"] == "missing age, hdl_mmol_l"
    assert (ensemble.status["person001.png"], image.status["person001.png"]) == (
        "missing_input",
        "ok",
    )
    assert logistic[["low", "high", "sd", "confident"]].isna().all(axis=None)
    pd.testing.assert_series_equal(ensemble.score, (image.score + logistic.score) / 2)
    odds = multimodal.score / (1 - multimodal.score) * 0.3
    np.testing.assert_allclose(multimodal.corrected_score, odds / (1 + odds))
    assert image.vessel_visibility[image.status == "ok"].gt(0).all()
    assert image.brightness[image.status == "ok"].between(0.3, 0.9).all()
    by_image = site.rows.set_index("image_id").sort_index()
    np.testing.assert_allclose(scores.score["pce"], risk_equations.predict("pce", by_image).risk)
    news = capsys.readouterr().err
    assert "multimodal: 14 ok, 4 unreadable" in news
    assert "ungradable among" in news
    assert "person0" not in news


def test_a_refresh_costs_only_what_is_new_and_serves_nothing_stale(site, decoded, capsys):
    first = site.score()
    decoded.clear()
    site.score(workers=1)
    assert "up to date" in capsys.readouterr().err

    site.rows["age"] += 5
    older = site.score()
    assert not decoded
    assert (older.score != first.score)["multimodal"].all()

    site.add("new.png", saved(fundus(50, 96)))
    (site.photos / "person003.png").write_bytes(saved(fundus(51, 96)))
    refreshed = site.score()
    assert sorted(decoded) == ["new.png", "person003.png"]
    assert sum(pq.read_metadata(part).num_rows for part in site.parts()) == len(site.rows)
    assert refreshed.equals(site.score(output="from scratch"))

    decoded.clear()
    shutil.move(site.folder / "out", site.folder / "moved")
    site.rows["age"] -= 5
    site.score(output="moved")
    assert not decoded


def test_a_replaced_model_is_not_served_the_old_ones_features(site):
    place = site.folder / "brought"
    site.models = site.models | {"brought": str(place)}
    shutil.copytree(site.models["multimodal"], place)
    site.score(["brought"])
    shutil.rmtree(place)
    shutil.copytree(site.models["image"], place)
    scores = site.score(["brought"]).loc["brought"]
    assert scores.equals(site.score(["image"], "from scratch").loc["image"])


def test_a_photograph_that_left_the_cohort_leaves_the_store_even_if_scoring_then_fails(site):
    site.score(["image"])
    site.score(["multimodal"])  # the first backbone's features are no longer in use
    draft = site.folder / "out/work/features/site/.unfinished-0.parquet"
    shutil.copy(site.parts()[0], draft)
    site.rows = site.rows[site.rows.person_id != "person004"]
    site.photos.rename(site.folder / "elsewhere")
    with pytest.raises(InputError, match=r"None of the photographs can be read.*missing"):
        site.score()
    assert not draft.exists()
    images = {name for path in site.parts() for name in pq.read_table(path)["image_id"].to_pylist()}
    assert images == set(site.rows.image_id)


def test_features_from_an_earlier_decoder_are_deleted_and_made_again(site, decoded):
    site.score(["image"])
    (folder,) = {Path(part).parent for part in site.parts()}
    earlier = folder.rename(folder.with_name(folder.name.split("-")[0] + "-v1-float32"))
    (site.folder / "out/scores/site/scores.parquet").unlink()
    decoded.clear()
    site.score(["image"])
    assert sorted(decoded) == sorted(site.rows.image_id)
    assert not earlier.exists()


def test_a_damaged_part_is_made_again(site):
    first = site.score()
    with open(site.parts()[0], "r+b") as part:
        part.truncate(100)
    (site.folder / "out/scores/site/scores.parquet").unlink()
    assert site.score().equals(first)


def test_a_manifests_scores_equal_a_studys_and_carry_its_columns(site):
    site.rows = site.rows.assign(camera="TRC").sample(frac=1, random_state=0, ignore_index=True)
    location = score_manifest(site.models["image"], site.manifest(), str(site.folder), "float32")
    scores = tables.read_table(location).to_pandas()
    assert list(scores.score) == list(site.score(["image"]).score["image"][site.rows.image_id])
    assert (
        scores[["label", "camera"]].astype(str).equals(site.rows[["label", "camera"]].astype(str))
    )


def test_a_model_of_another_preprocessing_version_is_refused(site):
    place = shutil.copytree(site.models["image"], site.folder / "old")
    index = json.loads((place / "model.json").read_text()) | {"preprocessing_version": 0}
    (place / "model.json").write_text(json.dumps(index))
    with pytest.raises(InputError, match="preprocessing version 0"):
        score_manifest(str(place), site.manifest(), str(site.folder))


def test_a_study_without_models_or_a_region_is_told_so(site):
    study = site.study([])
    with pytest.raises(InputError, match="no model to score with"):
        score_study(study)
    with pytest.raises(InputError, match="score2_region"):
        score_study(site.study([], models=["score2"]))
