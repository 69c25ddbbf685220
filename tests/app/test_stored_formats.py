"""What format version 1 stored opens, whole, in this release."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from cvd_app import stages
from cvd_core import __version__, tables
from cvd_core.errors import InputError
from cvd_core.outputs.model_folder import read_index

STORED = Path(__file__).parents[1] / "stored/version-1"


@pytest.mark.parametrize(("kind", "schema"), [("cohort", tables.COHORT), ("scores", tables.SCORES)])
def test_a_stored_table_opens_with_all_its_columns(kind, schema):
    location = str(STORED / f"{kind}.parquet")
    rows = tables.read_table(location)
    assert rows.select(schema.names).schema.equals(schema)
    pd.testing.assert_frame_equal(rows.to_pandas(), pd.read_parquet(location))
    assert len(rows) == len(pd.read_csv(STORED / "manifest.csv"))
    assert tables.read_provenance(location).kind == kind


def test_a_stored_model_gives_its_stored_scores(ray_cluster, tmp_path):
    location = stages.score_manifest(
        STORED / "multimodal", STORED / "manifest.csv", tmp_path, precision="float32"
    )
    now, then = (
        pd.read_parquet(table).set_index("image_id").sort_index()[["score", "low", "high", "sd"]]
        for table in (location, STORED / "scores.parquet")
    )
    assert then.score.nunique() == len(then)
    pd.testing.assert_frame_equal(now, then, atol=1e-4)


@pytest.mark.slow
def test_a_stored_model_loads_into_keras():
    from safetensors.numpy import load_file

    from cvd_ray.networks.saving import load_network

    network = load_network(str(STORED / "multimodal"))
    stored = load_file(next(STORED.glob("multimodal/files-*/weights.safetensors")))
    loaded = [*network.backbone.model.get_weights(), *network.head.get_weights()]
    assert sorted(w.sum() for w in loaded) == sorted(w.sum() for w in stored.values())


def test_a_model_of_a_newer_format_is_refused(tmp_path):
    index = shutil.copytree(STORED / "multimodal", tmp_path / "model") / "model.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"format_version": 3}))
    with pytest.raises(InputError, match=r"format version 3.*Upgrade cvd"):
        read_index(str(index.parent))


def test_another_releases_cohort_is_refused_and_then_remade(tmp_path, capsys):
    study = tmp_path / "study.toml"
    study.write_text(
        f'[cohorts.a]\nrole="external"\nformat="manifest"\npath="{STORED}/manifest.csv"'
    )
    location = stages.cohort(study)["a"]
    rows, made = tables.read_table(location), tables.read_provenance(location)
    older = made.model_copy(update={"packages": {"cvd": "0.1.0"}})
    tables.publish_table(location, rows.slice(1), older)
    with pytest.raises(InputError, match=r"outdated: cvd 0\.1\.0 made it.*cvd cohort"):
        stages.score(study)
    stages.cohort(study)
    assert "from cvd 0.1.0" in capsys.readouterr().err
    assert tables.read_table(location).equals(rows)
    assert tables.read_provenance(location).release == __version__
