"""A study whose cohorts, models and scores are made up, so that only its analysis is run."""

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit, logit

from cvd_core import tables
from cvd_core.outputs import model_folder
from cvd_core.outputs.training_provenance import TrainingProvenance, describe_cohort
from cvd_core.provenance import Provenance
from cvd_core.splits import is_internal
from cvd_core.study import load_study
from tests.analysis.samples import two_eyes
from tests.training.made_up import made_up_index

SCORE = "score:"
"""Begins the name of a column of made-up scores; the model's name follows."""
_OF_THE_FILE = ["content_hash", "sharpness"]


def people(name, count, seed, role="external"):
    rows = two_eyes(count, seed).drop(columns="image_id")
    internal = np.where(is_internal(rows["person_id"], 0, 0.2), "internal", "development")
    return rows.assign(
        image_id=[f"{name}-{number}" for number in range(len(rows))],
        eye=["left", "right"] * count,
        split=internal if role == "development" else role,
        content_hash=lambda rows: rows["image_id"],
        sharpness=np.random.default_rng(seed).random(len(rows)),
    )


def scored(rows, **columns):
    """The rows with each model's scores: those of a column, or else an equation's."""
    small = expit(logit(rows["b"]) / 2 - 2.2).groupby(rows["person_id"]).transform("first")
    return rows.assign(**{SCORE + m: rows[c] if c else small for m, c in columns.items()})


def as_cohort(rows):
    given = pa.Table.from_pandas(rows, preserve_index=False)
    columns = dict(zip(given.column_names, given.columns, strict=True))
    typed = {f.name: columns.get(f.name, pa.nulls(len(rows))).cast(f.type) for f in tables.COHORT}
    return pa.table(columns | typed)


def as_scores(study, rows, *also):
    wide = rows.rename(columns=lambda name: name.removeprefix(SCORE))
    models = [name.removeprefix(SCORE) for name in rows if name.startswith(SCORE)]
    long = wide.melt(["image_id", "age", *_OF_THE_FILE, *also], models, "model", "score")
    specs = [study.model_specs.get(model) for model in long["model"]]
    is_probability = np.array([not spec or spec.score_kind == "probability" for spec in specs])
    is_sampled = is_probability & [bool(spec) and spec.method == "network" for spec in specs]
    long = long.assign(
        status=np.where(long["score"].isna(), "ungradable", "ok"),
        corrected_score=(long["score"] / 4).where(is_probability),
        sd=np.where(is_sampled, 0.05, np.nan),
        confident=((long["score"] - 0.5).abs() > 0.1).astype("boolean").where(is_sampled),
        gap=long["score"] - long["age"],
    )
    return pa.Table.from_pandas(long.sample(frac=1, random_state=0), preserve_index=False)


def write_study(folder, cohorts, top="", sections="", *, train=True):
    """The study, with its cohorts and scores published, and a model for each trained spec."""
    text = f"{top}\n{sections}\n" + ("" if "[analysis]" in sections else "[analysis]\n")
    text += "resamples = 100\n"
    for name, rows in cohorts.items():
        role = "external" if (rows["split"] == "external").all() else "development"
        text += f'[cohorts.{name}]\nrole = "{role}"\nformat = "manifest"\npath = "{name}.csv"\n'
    (folder / "study.toml").write_text(text)
    study = load_study(folder / "study.toml")
    for name, rows in cohorts.items():
        own = [c for c in rows if not c.startswith(SCORE) and c not in _OF_THE_FILE]
        tables.publish_table(
            study.layout.cohort(name), as_cohort(rows[own]), Provenance(kind="cohort")
        )
        made = Provenance(kind="scores", settings={"study": text})
        tables.publish_table(study.layout.scores(name), as_scores(study, rows), made)
    for name, spec in study.model_specs.items():
        if train and spec.is_trained and study.development_cohorts:
            publish_model(study.layout.model(name), index_of(study, spec))
    return study


def index_of(study, spec, **fields):
    learnt = [
        TrainingProvenance(cohort=describe_cohort(study, name), splits=spec.trained_on)
        for name in study.development_cohorts
    ]
    index = made_up_index(spec.name, spec.inputs, spec.target, spec.method, trained_on=learnt)
    own = {"outcome": index.outcome and spec.outcome, "twin_of": spec.twin_of}
    return index.model_copy(update=own | fields)


def publish_model(folder, index):
    model_folder.publish(str(folder), index, {}, {})


def by_person(rows):
    """The eyes averaged, and each model's scores under its own name."""
    averaged = rows.groupby("person_id").mean(numeric_only=True)
    return pd.DataFrame(averaged).rename(columns=lambda name: name.removeprefix(SCORE))
