"""Small studies whose cohort tables are written directly, so that no Spark is needed."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa

from cvd_app.synthetic.photographs import draw_fundus
from cvd_core import tables
from cvd_core.outputs import feature_store
from cvd_core.outputs.model_folder import read_index
from cvd_core.provenance import Provenance
from cvd_core.splits import is_internal
from cvd_core.study import load_study
from cvd_ray.networks.predictor import Predictor

QUICK = {
    "backbone": "densenet-tiny",
    "image_size": 64,
    "init": "random",
    "epochs": 2,
    "batch_size": 16,
    "optimizer": "adam",
    "learning_rate": 0.002,
}


def people(count, seed=0, case_share=0.4):
    """One row a person. Cases are older and have more severe vessels."""
    random = np.random.default_rng(seed)
    ids = [f"person{seed}x{number:05}" for number in range(count)]
    label = (random.random(count) < case_share).astype(int)
    return pd.DataFrame(
        {
            "person_id": ids,
            "image_id": [f"{person}.png" for person in ids],
            "label": label,
            "severity": 0.1 + 0.6 * label + 0.2 * random.random(count),
            "sex": random.choice(["F", "M"], count),
            "age": random.normal(52 + 10 * label, 7),
            "sbp_mmhg": random.normal(130, 15, count),
            "cholesterol_mmol_l": random.normal(5.2, 0.8, count),
            "hdl_mmol_l": random.normal(1.4, 0.2, count),
            "diabetes": random.integers(0, 2, count),
            "hypertension": random.integers(0, 2, count),
            "split": np.where(is_internal(ids, 0, 0.2), "internal", "development"),
        }
    )


def draw_photographs(folder, rows):
    (folder / "photographs").mkdir(parents=True, exist_ok=True)
    for number, row in enumerate(rows.itertuples()):
        fundus = draw_fundus(row.severity, seed=number, size=128)
        (folder / "photographs" / row.image_id).write_bytes(fundus.encode(".png"))


def touch_photographs(folder, rows):
    (folder / "photographs").mkdir(parents=True, exist_ok=True)
    for name in rows["image_id"]:
        (folder / "photographs" / name).write_bytes(b"not opened")


def write_study(
    folder, rows=None, *, training=None, cohort=None, cohort_name="clinic", quick=True, **keys
):
    """Write `study.toml` and, if `rows` are given, the cohort that Spark would have built."""
    clinic = {"role": "development", "format": "manifest", "path": "manifest.csv"} | (cohort or {})
    keys |= {
        "cohorts": {cohort_name: clinic},
        "training": (QUICK if quick else {}) | (training or {}),
    }
    (folder / "study.toml").write_text("\n".join(f"{k} = {_toml(v)}" for k, v in keys.items()))
    study = load_study(folder / "study.toml")
    if rows is not None:
        rows = rows.assign(image_uri=f"{folder}/photographs/" + rows["image_id"])
        absent = dict.fromkeys(set(tables.COHORT.names) - set(rows))
        table = pa.Table.from_pandas(rows.assign(**absent), tables.COHORT, preserve_index=False)
        for name in rows.columns.difference(table.column_names):
            table = table.append_column(name, pa.array(rows[name], from_pandas=True))
        tables.publish_table(study.layout.cohort(cohort_name), table, Provenance(kind="cohort"))
    return study


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(_toml, value))}]" if isinstance(value, list) else json.dumps(value)


def store_features(study, folder, rows, features):
    """Put made-up features in the store, as if the study's backbone had made them."""
    from cvd_ray.features.encoders import starting_encoder
    from cvd_ray.features.files import look_up
    from cvd_ray.features.store import GRADING

    touch_photographs(folder, rows)
    names, encoder = rows["image_id"], starting_encoder(study)
    files = look_up(pa.table({"image_id": names, "image_uri": f"{folder}/photographs/" + names}))
    known = {"status": pa.repeat("ok", len(rows)), "content_hash": pa.array(names)}
    part = files.select(feature_store.KEY)
    for field in GRADING:
        part = part.append_column(field, known.get(field.name, pa.nulls(len(rows), field.type)))
    ends = pa.array(np.arange(len(rows) + 1) * encoder.width, pa.int32())
    lists = pa.ListArray.from_arrays(ends, features.astype(np.float32).ravel())
    part = part.append_column("features", lists)
    store = f"{feature_store.store_of(study.layout, 'clinic')}/{encoder.name}"
    for first in range(0, len(rows), 1024):
        feature_store.write_part(store, part.slice(first, 1024))


def scores(folder, rows, features=None):
    """What scoring would publish for these rows."""
    predictor = Predictor(folder)
    return predictor.summarise(predictor.passes(features, predictor.encode(rows).matrix), rows)


def scores_of_photographs(folder, rows, photographs):
    from cvd_ray.networks.saving import load_backbone
    from cvd_ray.photographs.preparation import prepare

    features = None
    if spec := read_index(folder).backbone:
        files = ((photographs / name).read_bytes() for name in rows["image_id"])
        crops = np.stack([prepare(data, spec.image_size) for data in files]).astype(np.float32)
        features = np.asarray(load_backbone(folder).features(crops, False))
    return scores(folder, rows, features)


def out_of_fold(study, rows, model):
    """A model's cross-validation table beside the rows that it scored."""
    table = tables.read_table(study.layout.cross_validation(*study.cohorts)).to_pandas()
    return table[table["model"] == model].merge(rows, on=["person_id", "image_id"])
