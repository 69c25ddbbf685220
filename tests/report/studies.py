"""Unlike studies, stored as far as their scores, for the real analysis and report to work on."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit

from cvd_core import splits, storage, tables
from cvd_core.covariates import Covariate
from cvd_core.models import PHOTOGRAPH
from cvd_core.outputs import freshness, model_folder
from cvd_core.outputs.cohort_facts import CohortFacts
from cvd_core.outputs.model_folder import LEARNING_CURVES
from cvd_core.outputs.model_index import Recipe
from cvd_core.outputs.scoring_facts import ScoringFacts
from cvd_core.outputs.training_provenance import TrainingProvenance, describe_cohort
from cvd_core.provenance import Provenance
from cvd_core.study import load_study
from cvd_core.targets import Prevalent
from tests.report.people import RARE, outcome_columns, simulate_people, ten_year_risk
from tests.training.made_up import made_up_index

RISK_FACTORS = ("sex", "age", "sbp_mmhg", "cholesterol_mmol_l", "hdl_mmol_l")
RISK_FACTORS += ("diabetes", "hypertension", "ethnicity")
FOLLOW_UP = ("time_years", "event")
_CURVES = b"phase,epoch,loss,validation_loss\ntraining,1,0.69,\ntraining,2,0.6,\ntraining,3,0.55,\n"


def _cohort(name, role, format):
    return f'[cohorts.{name}]\nrole = "{role}"\nformat = "{format}"\npath = "{name}"\n'


_HOSPITAL = _cohort("hospital", "development", "tables")
_BIOBANK = _cohort("biobank", "external", "ukb") + 'images = "images"\ncensor_date = 2022-10-31\n'
_CLINIC = _cohort("clinic", "development", "manifest")
_SCREENING = _cohort("screening", "external", "manifest")


@dataclass(frozen=True)
class Design:
    study: str
    people: dict
    without: tuple = ()
    """The columns that its cohorts lack."""
    sources: dict = field(default_factory=lambda: {"deaths": True, "causes_of_death": True})
    signal: float = 1.0
    """How much of what the retina shows its models read."""
    index: dict = field(default_factory=dict)
    folds: int | None = None


DESIGNS = {
    "paper": Design(
        'models = ["clinical", "multimodal", "pce", "noninvasive_all"]\n'
        + _HOSPITAL
        + _BIOBANK
        + 'withdrawals = "withdrawn.csv"\nfilters = {column = "person_id", drop = ["ID-0000007"]}\n'
        + "[definitions]\nlatent_months = 3\n[training]\nepochs = 99\n",
        {"hospital": 1201, "biobank": 2003},
        sources={"deaths": True, "causes_of_death": True, "self_report": True},
    ),
    "image only": Design(
        'models = ["image"]\n' + _CLINIC,
        {"clinic": 1503},
        without=(*RISK_FACTORS, *FOLLOW_UP),
        index={"target": Prevalent()},
    ),
    "risk factors only": Design(
        'models = ["logistic"]\noutcomes = ["stroke"]\n' + _HOSPITAL,
        {"hospital": 2002},
        sources={"deaths": False, "causes_of_death": False, "self_report": False},
    ),
    "incident": Design(
        """outcomes = ["heart_failure"]
        [models.retina_risk]
        inputs = ["photograph", "age", "sex", "cholesterol_mmol_l"]
        target = "incident"
        impute = true
        [models.cox_risk]
        inputs = ["age", "sex", "cholesterol_mmol_l"]
        target = "incident"
        method = "cox"
        [models.pce]
        [report]
        exact_counts = true
        """
        + _HOSPITAL
        + _BIOBANK,
        {"hospital": 1502, "biobank": 3001},
    ),
    "continuous": Design(
        '[models.retinal_age]\ninputs = ["photograph"]\ntarget = "age"\n' + _CLINIC,
        {"clinic": 2504},
        without=("label",),
    ),
    "several outcomes": Design(
        """outcomes = ["stroke", "heart_failure", "atrial_fibrillation"]
        [models.retina]
        inputs = ["photograph", "age", "sex"]
        """
        + _HOSPITAL,
        {"hospital": 1002},
        signal=0,
        folds=5,
    ),
    "from elsewhere": Design(
        'trained_models = ["elsewhere/theirs"]\nmodels = []\noutcomes = ["retinopathy"]\n'
        + _SCREENING,
        {"screening": 603},
        without=("sex", *FOLLOW_UP),
        index={"outcome": None},
    ),
}


def _attrition(people, reads_records, has_list):
    steps = ["listed", "withdrawn", "retinal_disease", "latent_window"]
    steps[2:] = steps[2:] if reads_records else [f"moved to the {RARE} clinic", "blurred"]
    left = people + np.array([46, 46 - 3 * has_list, 42, 0])
    return [
        {"step": step, "people": n, "photographs": 2 * n}
        | {"people_removed": gone, "photographs_removed": 2 * gone}
        for step, n, gone in zip(steps, left.tolist(), -np.diff(left, prepend=left[0]), strict=True)
    ]


def _cohort_facts(study, design, name):
    settings = study.cohorts[name]
    reads_records = settings.format != "manifest"
    sources = {"diagnoses": True, "measurements": True, **design.sources} if reads_records else {}
    outcome = {
        "attrition": _attrition(design.people[name], reads_records, bool(settings.withdrawals)),
        "has_labels": "label" not in design.without,
        "no_follow_up": "not_in_manifest" if "event" in design.without else None,
        "sources": [s for s in ("diagnoses", "causes_of_death") if sources.get(s)],
        "excludes_reported": bool(sources.get("self_report")),
    }
    rules = {
        "latent_months": study.definitions.latent_months,
        "position": "any",
        "measurement": "before",
        "measurement_months": 6,
        "censor_dates": {"all": "2022-10-31"},
    }
    matched = [*study.outcomes, "retinal_disease"] if reads_records else []
    resolved = {each: study.definitions.resolve(each) for each in matched}
    hashed = {"method": "hash", "internal_fraction": 0.2, "seed": 0}
    return CohortFacts(
        format=settings.format,
        role=settings.role,
        outcomes=dict.fromkeys(study.outcomes, outcome),
        split=hashed if settings.role == "development" else {"method": "external"},
        has_withdrawal_list=bool(settings.withdrawals),
        filters=[each.column for each in settings.filters],
        rules=rules if reads_records else None,
        sources=sources,
        definitions={
            n: {"title": d.title, "codes": d.codes.as_dict()} for n, d in resolved.items()
        },
    )


def _store_cohort(study, design, name, seed):
    people, random = simulate_people(design.people[name], seed), np.random.default_rng(seed + 9)
    if "label" in design.without:
        people = people.fillna({"time_years": 11.0, "event": 0})
    people = people.assign(**dict.fromkeys(design.without))
    for place, outcome in enumerate(study.outcomes):
        risk, own = people["known"] + people["retina"], tables.OutcomeColumns(outcome)
        if place:
            people = people.assign(
                **outcome_columns(risk, random, 0.4 * (place == 1), f"{outcome}_")
            )
        else:
            people[[own.label, own.time_years, own.event]] = people[["label", *FOLLOW_UP]]
    rows = people.merge(pd.DataFrame({"eye": ["left", "right"]}), how="cross")
    rows["image_id"] = rows["person_id"] + rows["eye"] + ".png"
    rows["split"] = "external"
    if name in study.development_cohorts:
        internal = splits.is_internal(rows["person_id"], study.seed, 0.2)
        rows["split"] = np.where(internal, "internal", "development")
    fields = [*tables.COHORT, *(f for o in study.outcomes for f in tables.OutcomeColumns(o).fields)]
    columns = {
        f.name: pa.array(rows[f.name], f.type) if f.name in rows else pa.nulls(len(rows), f.type)
        for f in fields
    }
    if study.cohorts[name].format != "manifest":
        columns["label_latent_0"] = columns["label"]
    facts = _cohort_facts(study, design, name).model_dump(mode="json")
    settings = {"definitions": study.definitions.model_dump(mode="json")}
    made = Provenance(kind="cohort", settings=settings, synthetic=True).with_facts(**facts)
    tables.publish_table(study.layout.cohort(name), pa.table(columns), made)
    return rows


def _store_model(study, design, spec):
    fill = {"fill": 1.0, "has_indicator": True} if spec.impute else {}
    inputs = [one if one == PHOTOGRAPH else Covariate(name=one, **fill) for one in spec.inputs]
    cohort = describe_cohort(study, study.development_cohorts[0])
    sizes = {"probability": {"cases": 300, "controls": 300}, "risk": {"events": 150}, "value": {}}
    fields = {
        "trained_on": [TrainingProvenance(cohort=cohort, splits=spec.trained_on)],
        "outcome": None if spec.score_kind == "value" else spec.outcome,
        "counts": {"people": 600, **sizes[spec.score_kind]},
        "imputed": {"cholesterol_mmol_l": 40} if spec.impute else {},
        "twin_of": spec.twin_of,
    }
    if spec.method == "network":
        fields["recipe"] = Recipe(optimizer="sgd", learning_rate=0.01, batch_size=32, epochs=3)
    if spec.uses_photograph:
        fields["init"] = "/secret/start.h5"
    index = made_up_index(spec.name, inputs, spec.target, spec.method, **fields)
    curves = {LEARNING_CURVES: _CURVES} if spec.method == "network" else {}
    model_folder.publish(
        study.layout.model(spec.name), index.model_copy(update=design.index), {}, curves
    )


def _scores_of(name, model, rows, design, random):
    """`model` is a trained model's index, or an equation's spec."""
    sees = design.signal * (rows["retina"] + random.normal(0, 0.4, len(rows)))
    blur = random.normal(0, 0.05 if model.method == "network" else 0.2, len(rows))
    is_informed = model.method == "equation" or len(model.inputs) > model.uses_photograph
    risk = rows["known"] * is_informed + sees * model.uses_photograph + blur
    scores = rows[["person_id", "image_id"]].assign(
        model=name, status="ok", content_hash=rows["image_id"], fold=np.arange(len(rows)) // 2 % 5
    )
    if model.score_kind == "value":
        gap = 3 * sees + random.normal(0, 2, len(rows))
        return scores.assign(score=57 + 0.8 * (rows["age"] - 57) + gap, gap=gap)
    if model.score_kind == "risk":
        return scores.assign(score=ten_year_risk(risk - 1.5 * (model.method == "equation")))
    score, kept = expit(risk), model.control_fraction
    scores = scores.assign(score=score, corrected_score=kept * score / (1 - (1 - kept) * score))
    if model.method == "network":
        scores = scores.assign(sd=0.05, confident=(score - 0.5).abs() > 0.1)
    # Two people's rows lack an input, so that the totals of two models differ by very few.
    lacking = rows["cholesterol_mmol_l"].isna() & ("cholesterol_mmol_l" in model.inputs)
    return scores.mask(lacking, scores.assign(status="missing_input", score=np.nan))


def _store_scores(study, design, name, rows):
    indexes = {n: model_folder.read_index(f) for n, f in freshness.model_folders(study).items()}
    models = indexes | {n: s for n, s in study.model_specs.items() if s.method == "equation"}
    random = np.random.default_rng(0)
    scores = pd.concat([_scores_of(n, model, rows, design, random) for n, model in models.items()])
    if any(index.uses_photograph for index in indexes.values()):
        scores["sharpness"] = np.tile(random.random(len(rows)), len(models))
    table = pa.Table.from_pandas(scores.assign(reason=""), preserve_index=False)
    facts = ScoringFacts(
        passes=100 if any(index.method == "network" for index in indexes.values()) else None,
        precision={n: "float32" for n, index in indexes.items() if index.uses_photograph},
        imputed={n: {"cholesterol_mmol_l": 4} for n, index in indexes.items() if index.imputes},
    )
    made = Provenance(kind="scores", settings={"scoring": {}}, synthetic=True)
    tables.publish_table(study.layout.scores(name), table, made.with_facts(**facts.model_dump()))
    if design.folds:
        upstream = {n: index.fingerprint for n, index in indexes.items()}
        folded = Provenance(kind="scores", settings={"folds": design.folds}, upstream=upstream)
        tables.publish_table(study.layout.cross_validation(name), table, folded)


def store_importance(study):
    nothing = pa.table({"person_id": pa.array([], pa.string())})
    made = freshness.explanations_provenance(study)
    tables.publish_table(study.layout.explanations, nothing, made)
    storage.write_bytes(
        study.layout.importance,
        b"cohort,model,feature,mean_abs_shapley,n\nbiobank,multimodal,age,0.11,203\n"
        b"biobank,multimodal,photograph,0.16,203\nbiobank,multimodal,sbp_mmhg,0.01,203\n"
        b"hospital,multimodal,age,0.1234,3\n",
    )


def store_study(folder, design):
    """Everything that comes before the analysis."""
    text = f"synthetic = true\n{design.study}\n[analysis]\nresamples = 100\n"
    (folder / "study.toml").write_text(text)
    study = load_study(folder / "study.toml")
    rows = {
        name: _store_cohort(study, design, name, seed) for seed, name in enumerate(study.cohorts)
    }
    for name, place in study.brought_models.items():
        model_folder.publish(place, made_up_index(name, [PHOTOGRAPH], **design.index), {}, {})
    for spec in study.model_specs.values():
        if spec.is_trained and study.development_cohorts:
            _store_model(study, design, spec)
    for name in study.cohorts:
        _store_scores(study, design, name, rows[name])
    return study
