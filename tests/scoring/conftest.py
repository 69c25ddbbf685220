import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from benchmarks.scoring_inputs import people
from cvd_core import storage, tables
from cvd_core.covariates import Covariate
from cvd_core.models import PHOTOGRAPH, RISK_FACTORS
from cvd_core.outputs.backbone_spec import BackboneSpec
from cvd_core.provenance import Provenance, fingerprint
from cvd_core.study import Study
from cvd_ray import backbones, resources
from cvd_ray.features import reading
from cvd_ray.networks import stored
from cvd_ray.photographs.preparation import prepare
from tests.photographs.pictures import fundus, saved
from tests.training.made_up import made_up_index, made_up_model

SIZE = 64
CAMERA = Covariate(name="camera", categories=("Canon", "Topcon", "Zeiss"))
WAIST = Covariate(name="waist_cm", fill=1.5, has_indicator=True)


def publish(folder, size, seed, indexes):
    """Publish models on one backbone, none of whose BatchNorm constants is at its start."""
    backbone = backbones.build(BackboneSpec(name="densenet-tiny", image_size=size), seed)
    random = np.random.default_rng(seed)
    for layer in backbone.batch_norms():
        for variable in layer.weights:
            variable.assign_add(random.normal(0, 0.05, variable.shape))
    crops = np.float32([prepare(saved(fundus(n, 96)), size) for n in range(8)])
    features = np.asarray(backbone.features(crops, training=False))
    spread = features.mean(axis=0) + np.array([[-1], [1]]) * features.std()
    files = stored.backbone_files(backbone)
    for index in indexes:
        made_up_model(folder / index.name, index, backbone, backbone_files=files, features=spread)


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """Folders by name. `image` has a backbone and an image size of its own."""
    folder = tmp_path_factory.mktemp("models")
    sharing = [
        made_up_index("multimodal", (PHOTOGRAPH, *RISK_FACTORS)),
        made_up_index("risk", (PHOTOGRAPH, "age", CAMERA, WAIST), "incident"),
        made_up_index("retinal_age", (PHOTOGRAPH,), "age"),
    ]
    publish(folder, SIZE, 0, sharing)
    publish(folder, 48, 1, [made_up_index("image", (PHOTOGRAPH,))])
    made_up_model(folder / "logistic", made_up_index("logistic", method="logistic"))
    return {path.name: str(path) for path in folder.iterdir()}


class Site:
    """A folder of photographs, and a cohort of them that a test may change."""

    def __init__(self, folder, models, count):
        self.folder, self.models, self.rows = folder, models, people(count)
        self.photos = folder / "photos"
        self.photos.mkdir()
        for seed, name in enumerate(self.rows.image_id):
            (self.photos / name).write_bytes(saved(fundus(seed, 96)))

    def add(self, name, data):
        if data is not None:
            (self.photos / name).write_bytes(data)
        row = self.rows[:1].assign(person_id=f"owner of {name}", image_id=name)
        self.rows = pd.concat([self.rows, row], ignore_index=True)

    def study(self, names=("multimodal",), output="out", models=None, **scoring):
        """A study of models from elsewhere, with its cohort published as the rows now are."""
        study = Study.model_validate(
            {
                "output": str(self.folder / output),
                "models": models,
                "trained_models": [self.models[name] for name in names],
                "cohorts": {"site": {"role": "external", "format": "manifest", "path": "m.csv"}},
                "scoring": {"precision": "float32"} | scoring,
            }
        )
        rows = self.rows.assign(image_uri=[str(self.photos / name) for name in self.rows.image_id])
        rows = rows.assign(**{name: None for name in tables.COHORT.names if name not in rows})
        made = Provenance(kind="cohort", upstream={"rows": fingerprint(rows.to_csv())})
        table = pa.Table.from_pandas(rows, tables.COHORT, preserve_index=False)
        for name in rows.columns.difference(tables.COHORT.names):
            table = table.append_column(name, pa.array(rows[name], from_pandas=True))
        tables.publish_table(study.layout.cohort("site"), table, made)
        return study

    def score(self, *arguments, **settings):
        from cvd_ray.scoring.stage import score_study

        study = self.study(*arguments, **settings)
        score_study(study)
        scores = tables.read_table(study.layout.scores("site")).to_pandas()
        return scores.set_index(["model", "image_id"], verify_integrity=True).sort_index()

    def manifest(self):
        path = self.photos / "manifest.csv"
        self.rows.rename(columns={"image_id": "image"}).to_csv(path, index=False)
        return str(path)

    def parts(self, output="out"):
        files = storage.list_files(str(self.folder / output / "work"))
        return [file.location for file in files if file.location.endswith(".parquet")]


@pytest.fixture
def site(tmp_path, models):
    return Site(tmp_path, models, 12)


@pytest.fixture
def on_ray(ray_cluster, monkeypatch):
    """No job is small enough to stay in the process."""
    monkeypatch.setattr(resources, "SMALL_JOB_SECONDS", -1)


@pytest.fixture
def decoded(monkeypatch):
    """The photographs that have entered the pipeline."""
    from cvd_ray.features import pipeline

    seen, split = [], pipeline.split

    def spy(todo, *arguments):
        seen.extend(todo["image_id"].to_pylist())
        return split(todo, *arguments)

    monkeypatch.setattr(pipeline, "split", spy)
    return seen


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr(reading, "RETRY_SECONDS", (0, 0, 0))
