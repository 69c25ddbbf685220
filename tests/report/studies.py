"""Stored cohorts, models and scores of a simulated study, for the real analysis to work on."""

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit

from cvd_core import splits, storage, tables
from cvd_core.catalogue import MODELS
from cvd_core.outputs import freshness, model_folder
from cvd_core.outputs.model_folder import LEARNING_CURVES, Exposure, ModelIndex
from cvd_core.outputs.provenance import Provenance
from cvd_core.study import load_study

MARKUP = '<img src=x onerror="console.error(1)">$a$'
FORMULA = "=HYPERLINK(1)"
RARE = "Tristanian"
TRAINED = ("clinical", "multimodal", "noninvasive_all")
_STUDY = """
synthetic = true
models = ["clinical", "multimodal", "pce", "noninvasive_all"]
[cohorts.hospital]
role = "development"
format = "tables"
path = "hospital"
[cohorts.biobank]
role = "external"
format = "tables"
path = "biobank"
censor_date = 2022-10-31
filters = {column = "person_id", drop = ["ID-0000007"]}
[definitions]
latent_months = 3
[training]
epochs = 99
[analysis]
resamples = 100
"""


def simulate_people(count, seed):
    random = np.random.default_rng(seed)
    age, retina = random.uniform(40, 75, count), random.normal(size=count)
    risk = (age - 57) / 12 + retina
    label = random.random(count) < expit(risk - 1.8)
    event_time = random.exponential(25 * np.exp(-0.6 * risk))
    end = np.minimum(random.exponential(60, count), random.uniform(6, 11, count))
    ethnicity = random.choice(["White", MARKUP, FORMULA], count, p=[0.6, 0.2, 0.2]).astype(object)
    ethnicity[:3] = RARE
    return pd.DataFrame(
        {
            "person_id": [f"ID-{seed}{number:06}" for number in range(count)],
            "age": age,
            "sex": random.choice(["F", "M"], count),
            "sbp_mmhg": random.normal(135, 15, count),
            "cholesterol_mmol_l": np.r_[[np.nan] * 2, random.normal(5.5, 1, count - 2)],
            "hdl_mmol_l": random.normal(1.4, 0.2, count),
            "diabetes": random.binomial(1, 0.1, count),
            "hypertension": random.binomial(1, 0.3, count),
            "ethnicity": ethnicity,
            "label": label.astype(int),
            "time_years": np.where(label, np.nan, np.minimum(event_time, end)),
            "event": np.where(label, np.nan, np.select([event_time < end, end < 6], [1, 2], 0)),
            "multimodal": expit(risk + random.normal(0, 0.3, count)),
            "noninvasive_all": expit(risk + random.normal(0, 0.5, count)),
            "clinical": expit((age - 57) / 12),
            "pce": expit((age - 57) / 10 - 2.3 + random.normal(0, 0.4, count)),
        }
    )


def _store_cohort(study, name, people):
    rows = people.merge(pd.DataFrame({"eye": ["left", "right"]}), how="cross")
    rows["image_id"] = rows["person_id"] + rows["eye"] + ".png"
    rows["split"] = "external"
    if name in study.development_cohorts:
        internal = splits.is_internal(rows["person_id"], study.seed, 0.2)
        rows["split"] = np.where(internal, "internal", "development")
    columns = {
        f.name: pa.array(rows[f.name], f.type) if f.name in rows else pa.nulls(len(rows), f.type)
        for f in tables.COHORT
    }
    table = pa.table(columns | {"label_latent_0": columns["label"]})
    provenance = freshness.cohort_provenance(study, name)
    tables.publish_table(study.layout.cohort(name), table, provenance)
    left = len(people) + np.array([46, 43, 42, 12, 0])
    steps = [
        "listed",
        "withdrawn",
        f"moved to the {RARE} clinic",
        "retinal_disease",
        "latent_window",
    ]
    attrition = pd.DataFrame({"step": steps, "people": left, "photographs": 2 * left})
    tables.write_csv(study.layout.attrition(name), attrition)
    return rows


def _store_model(study, name):
    index = ModelIndex(
        name=name,
        fingerprint=name,
        architecture=model_folder.architecture_of(MODELS[name], "densenet-tiny", 64),
        trained_on=(
            Exposure(
                cohort=model_folder.describe_cohort(study, "hospital"),
                splits=MODELS[name].trained_on,
            ),
        ),
        control_fraction=0.3,
        settings=study.training.model_dump() | {"epochs": 3, "init": "/secret/start.h5"},
        counts={"people": 303, "cases": 301, "controls": 301},
    )
    curves = (
        b"phase,epoch,loss,validation_loss\ntraining,1,0.69,\ntraining,2,0.6,\ntraining,3,0.55,\n"
    )
    model_folder.publish(study.layout.model(name), index, {}, {LEARNING_CURVES: curves})


def _store_scores(study, name, rows):
    scores = rows.melt(["person_id", "image_id"], study.wanted_models, "model", "score")
    uncertain = scores["model"] != "pce"
    scores = scores.assign(
        status="ok",
        reason=None,
        low=None,
        high=None,
        sd=np.where(uncertain, 0.05, np.nan),
        confident=((scores["score"] - 0.5).abs() > 0.1).astype("boolean").where(uncertain),
        corrected_score=(0.3 * scores["score"] / (1 - 0.7 * scores["score"])).where(uncertain),
        content_hash=scores["image_id"],
    )
    schema = pa.schema(
        [*tables.SCORES, ("corrected_score", pa.float64()), ("content_hash", pa.string())]
    )
    provenance = Provenance(kind="scores", settings={"scoring": {"passes": 100}}, synthetic=True)
    table = pa.Table.from_pandas(scores, schema)
    tables.publish_table(study.layout.scores(name), table, provenance)


def store_study(folder):
    """Everything that comes before the analysis."""
    (folder / "study.toml").write_text(_STUDY)
    study = load_study(folder / "study.toml")
    rows = {
        name: _store_cohort(study, name, simulate_people(count, seed))
        for seed, (name, count) in enumerate({"hospital": 1201, "biobank": 2003}.items())
    }
    for name in TRAINED:
        _store_model(study, name)
    for name in study.cohorts:
        _store_scores(study, name, rows[name])
    nothing = pa.table({"person_id": pa.array([], pa.string())})
    tables.publish_table(
        study.layout.explanations, nothing, freshness.explanations_provenance(study)
    )
    storage.write_bytes(
        study.layout.importance,
        b"cohort,model,feature,mean_abs_shapley,n\nbiobank,multimodal,age,0.11,203\n"
        b"biobank,multimodal,photograph,0.16,203\nbiobank,multimodal,sbp_mmhg,0.01,203\n"
        b"hospital,multimodal,age,0.1234,3\n",
    )
    return study
