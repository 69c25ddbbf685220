"""Features, crops and embeddings, all from the one pipeline."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from cvd_core.errors import InputError
from cvd_core.outputs import feature_store
from cvd_core.settings.training import TrainingSettings
from cvd_ray import backbones
from cvd_ray.features import cohorts
from cvd_ray.features.encoders import Cropper, starting_encoder
from cvd_ray.features.store import read_crop
from cvd_ray.networks.saving import load_backbone
from cvd_ray.photographs.preparation import prepare
from cvd_ray.scoring.embeddings import embed_study
from tests.photographs.pictures import fundus, saved
from tests.scoring.conftest import SIZE

pytestmark = pytest.mark.slow


def crops_of(site, size=SIZE):
    return np.stack([prepare((site.photos / n).read_bytes(), size) for n in site.rows.image_id])


def listed(site):
    uris = [str(site.photos / name) for name in site.rows.image_id]
    return site.rows.assign(cohort="site", image_uri=uris)


def test_crops_are_stored_once_follow_their_files_and_leave_with_their_owner(site, decoded):
    site.rows = site.rows[:4][::-1]
    study, cropper = site.study(), Cropper(SIZE)

    def stored():
        return cohorts.crop_locations(study, listed(site), cropper)

    first = stored()
    decoded.clear()
    Path(first[0]).unlink()
    (site.photos / "person001.png").write_bytes(saved(fundus(77, 96)))
    np.testing.assert_array_equal(list(map(read_crop, stored())), crops_of(site))
    assert sorted(decoded) == ["person001.png", "person003.png"]

    kept = stored()[:3]
    feature_store.forget_photographs(study.layout, "site", pa.array(["person000.png"]))
    assert sorted(map(str, site.folder.rglob("*.npy"))) == sorted(kept)
    assert not any(b"person000" in Path(part).read_bytes() for part in site.parts())


def test_a_models_embeddings_are_its_backbones_features_from_the_store(site, decoded):
    crops = crops_of(site)
    site.add("z corrupt.png", b"not a picture")
    site.score(["multimodal", "logistic"])
    decoded.clear()
    study = site.study(["multimodal", "logistic"])
    table = pd.read_parquet(embed_study(study, "multimodal")["site"])

    expected = load_backbone(site.models["multimodal"]).model(np.float32(crops)).numpy()
    features = [f"f{n}" for n in range(expected.shape[1])]
    assert list(table.columns) == ["person_id", "image_id", "status", *features]
    assert list(table.person_id) == list(site.rows.person_id)
    np.testing.assert_allclose(table[features][:-1], expected, atol=1e-3 * expected.std())
    assert (table.status.iloc[-1], table[features].iloc[-1].count()) == ("unreadable", 0)
    assert decoded == ["z corrupt.png"]
    with pytest.raises(InputError, match="reads no photograph"):
        embed_study(study, "logistic")
    with pytest.raises(InputError, match="Did you mean 'multimodal'"):
        embed_study(study, "multimodel")


def test_training_and_embeddings_share_the_starting_backbones_features(site, decoded):
    settings = TrainingSettings(backbone="densenet-tiny", image_size=32, init="random")
    site.rows = site.rows[::-1].drop(columns="label")
    study = site.study([]).model_copy(update={"training": settings})
    table = pd.read_parquet(embed_study(study)["site"]).set_index("image_id")
    decoded.clear()

    encoder = starting_encoder(study)
    matrix = np.empty((len(site.rows), encoder.width), np.float32)
    for positions, features in cohorts.feature_batches(study, listed(site), encoder):
        matrix[positions] = features
    assert not decoded
    np.testing.assert_array_equal(matrix, table.loc[site.rows.image_id, "f0":])
    expected = backbones.build_start(settings, study.seed).model(np.float32(crops_of(site, 32)))
    np.testing.assert_allclose(matrix, expected, atol=1e-3 * matrix.std())
