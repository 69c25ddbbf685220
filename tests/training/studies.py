"""Small studies whose cohort tables are written directly, so that no Spark is needed."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa

from cvd_app.synthetic.photographs import draw_fundus
from cvd_core import tables
from cvd_core.outputs.provenance import Provenance
from cvd_core.splits import is_internal
from cvd_core.study import load_study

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
        (folder / "photographs" / name).touch()


def write_study(folder, rows=None, *, training=None, cohort=None, **keys):
    """Write `study.toml` and, if `rows` are given, the cohort that Spark would have built."""
    sections = {
        "": keys,
        "[cohorts.clinic]": {"role": "development", "format": "manifest", "path": "manifest.csv"}
        | (cohort or {}),
        "[training]": QUICK | (training or {}),
    }
    lines = [
        line
        for heading, values in sections.items()
        for line in (heading, *(f"{key} = {json.dumps(value)}" for key, value in values.items()))
    ]
    (folder / "study.toml").write_text("\n".join(lines))
    study = load_study(folder / "study.toml")
    if rows is not None:
        rows = rows.assign(image_uri=f"{folder}/photographs/" + rows["image_id"])
        absent = dict.fromkeys(set(tables.COHORT.names) - set(rows))
        table = pa.Table.from_pandas(rows.assign(**absent), tables.COHORT, preserve_index=False)
        tables.publish_table(study.layout.cohort("clinic"), table, Provenance(kind="cohort"))
    return study


def predict(folder, rows, photographs=None):
    """A deterministic Keras pass of a published model."""
    from cvd_ray.networks.saving import load_network
    from cvd_ray.photographs.preparation import prepare

    network = load_network(folder)
    shape, inputs = network.architecture, {}
    if shape.risk_factors:
        coded = rows.assign(sex=rows["sex"] == "M")
        inputs["risk_factors"] = coded[list(shape.risk_factors)].to_numpy(np.float32)
    if shape.backbone:
        crops = [
            prepare((photographs / n).read_bytes(), shape.image_size) for n in rows["image_id"]
        ]
        inputs["features"] = network.backbone(np.stack(crops).astype(np.float32)).numpy()
    if shape.dropout_units:
        inputs["masks"] = np.ones((1, shape.dropout_units), np.float32)
    return network.sampled_head()(inputs).numpy()[:, 0]
