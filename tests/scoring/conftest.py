import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from benchmarks.scoring_inputs import people
from cvd_core import storage, tables
from cvd_core.catalogue import MODELS, RISK_FACTORS
from cvd_core.outputs.model_folder import architecture_of
from cvd_core.outputs.provenance import Provenance, fingerprint
from cvd_core.study import Study
from cvd_ray.features import reading
from cvd_ray.photographs.preparation import prepare
from cvd_ray.scoring.inputs import risk_factor_matrix
from tests.scoring.pictures import fundus, saved

SIZE = 64


def trained(name, size, seed):
    """A network after enough steps that no weight or BatchNorm statistic is at its start."""
    import keras
    import tensorflow as tf

    from cvd_ray.networks.definition import Network

    kind = MODELS[name]
    network = Network(architecture_of(kind, "densenet-tiny", size), seed)
    rows = people(16)
    inputs = {"masks": np.ones((16, 1, network.architecture.dropout_units), np.float32)}
    if kind.risk_factors:
        values = inputs["risk_factors"] = risk_factor_matrix(rows, RISK_FACTORS)
        network.head.standardise["risk_factors"].set_weights([values.mean(0), values.std(0)])
    crops = np.float32([prepare(saved(fundus(n, 96)), size) for n in range(16)])
    labels = np.float32(np.arange(16) % 10 >= 5)[:, None]
    weights = [w for w in network.variables().values() if w.trainable]
    optimiser = keras.optimizers.Adam(0.003)
    for layer in network.backbone.layers if network.backbone else []:
        layer.momentum = 0.5

    @tf.function(autograph=False)
    def step():
        with tf.GradientTape() as tape:
            seen = {"features": network.backbone(crops, training=True)} if network.backbone else {}
            logits = network.head(inputs | seen)
            loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels, logits))
        optimiser.apply(tape.gradient(loss, weights), weights)

    for _ in range(12):
        step()
    return network


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """Folders by name. The two that read photographs differ in weights and in image size."""
    from cvd_ray.networks.saving import save_network

    folder = tmp_path_factory.mktemp("models")
    for seed, (name, size) in enumerate([("multimodal", SIZE), ("image", 48), ("logistic", 32)]):
        save_network(trained(name, size, seed), str(folder / name), name, control_fraction=0.25)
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

    def study(self, names=("multimodal",), output="out", **scoring):
        """A study of models from elsewhere, with its cohort published as the rows now are."""
        study = Study.model_validate(
            {
                "output": str(self.folder / output),
                "trained_models": [self.models[name] for name in names],
                "cohorts": {"site": {"role": "external", "format": "manifest", "path": "m.csv"}},
                "scoring": {"precision": "float32"} | scoring,
            }
        )
        rows = self.rows.assign(image_uri=[str(self.photos / name) for name in self.rows.image_id])
        rows = rows.assign(**{name: None for name in tables.COHORT.names if name not in rows})
        made = Provenance(kind="cohort", upstream={"rows": fingerprint(rows.to_csv())})
        table = pa.Table.from_pandas(rows, tables.COHORT, preserve_index=False)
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
def site(tmp_path, models, ray_cluster):
    return Site(tmp_path, models, 12)


@pytest.fixture
def decoded(monkeypatch):
    """The photographs that have been handed to Ray."""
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
