"""Where a study that is the paper's differs from it, by design and by its settings."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from cvd_app.report.blocks import Items, Paragraph, Row, Section, Table
from cvd_app.report.evidence import Evidence
from cvd_app.report.study_record import StudyRecord
from cvd_core import storage
from cvd_core.outputs.model_index import ModelIndex
from cvd_core.settings import analysis, definitions
from cvd_core.settings.scoring import ScoringSettings
from cvd_core.settings.training import TrainingSettings

# docs/methods.md lists these word for word, and a test holds it to that.
IN_THE_RULES = (
    "People first diagnosed within the latent period are excluded; the paper seems to count them "
    "as at risk.",
    "Photographs outside the period of records are excluded, as are controls with an undated or "
    "unreadable diagnosis. Retinal disease is found by its codes alone, ICD-9 included; in the "
    "paper an ophthalmologist looked for it too.",
    "Diabetes and hypertension count only if recorded by the day of the photograph. In UK Biobank "
    "they come from the questionnaires, because hospital codes for them would leak the label.",
)
ALWAYS = (
    "The cohorts and the trained weights are not the paper's.",
    "A photograph is cropped to its field of view and graded by a program; in the paper it was "
    "cropped to its centre, and development photographs were graded by an ophthalmologist.",
    "Someone who lacks an input is left out only of the models that need it, not of all.",
    "The paper's text gives neither the widths of the layers nor Models 1, 2 and 7 in full. The "
    "widths were chosen, and those models inferred. Logistic regression is by maximum likelihood.",
    "The pretraining recipe, which the paper does not give, was chosen too.",
    "Augmentation multiplies brightness, which keeps the surround black. From a random start, the "
    "first convolution's filters sum to zero.",
    "All risk factors are standardised, not only the four continuous ones, and the photograph's "
    "features are centred. Frozen features, which the paper does not use, are scaled too, and a "
    "head that learns from them starts along a linear probe of the training rows.",
    "Every photograph meets the same sampled networks, so its score does not depend on chance.",
    "Where a person has several rows, intervals allow for it. The paper does not say that it did.",
    "Other latent periods relabel the validation rows, without retraining.",
    "Confident subsets are also compared in pairs, on the rows where both are confident.",
    "Shapley values are exact for up to 12 inputs, and count the photograph as one more input.",
    "Calibration, decision curves, coverage curves, subgroups, competing risks, Harrell's C, the "
    "landmark analysis, estimates at a horizon, added value, recalibration and every equation but "
    "the Pooled Cohort Equations are additions.",
)
# These change how a result is reached or what else is reported, not the paper's results.
_INCIDENTAL = {
    *("subgroups", "age_bands", "years", "landmark_years", "risk_thresholds"),
    *("runtime", "score2_region"),
}
_PAPERS_RECIPE = {
    "optimizer": "sgd",
    "learning_rate": 0.001,
    "momentum": 0.0,
    "weight_decay": 0.0,
    "decay": 0.9,
    "decay_epochs": 10,
    "batch_size": 4,
    "epochs": 20,
    "patience": None,
    "augment": True,
    "recipe": "paper",
}


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return "see the code lists"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(map(str, value)) or "none"
    # Only the name of a file: its folders may tell where data are kept.
    return "none" if value is None else storage.name(str(value))


def _differences(
    section: str, paper: BaseModel, runs: Iterable[Mapping[str, Any]]
) -> Iterator[Row]:
    runs, fields = list(runs), type(paper).model_fields
    meanings = {field.alias or key: field.description or "" for key, field in fields.items()}
    for key, theirs in paper.model_dump(mode="json", by_alias=True).items():
        ours = dict.fromkeys(_shown(run[key]) for run in runs if run.get(key, theirs) != theirs)
        if ours and key not in _INCIDENTAL:
            yield Row([f"{section}.{key}", ", ".join(ours), _shown(theirs), meanings.get(key, "")])


def _as_trained(index: ModelIndex) -> dict[str, Any]:
    """What a model was really trained with, under the keys of [training]."""
    used = {}
    if recipe := index.recipe:
        # Only the recipes for heads and for fine-tuning take these steps.
        is_auto = recipe.rescales_outputs or recipe.keeps_batch_statistics
        used = recipe.model_dump(include=set(_PAPERS_RECIPE))
        used["recipe"] = "auto" if is_auto else "paper"
    if not index.backbone:
        return {key: value for key, value in used.items() if key != "augment"}
    shape = {"backbone": index.backbone.name, "image_size": index.backbone.image_size}
    return used | shape | {"init": index.init, "freeze_backbone": index.frozen}


def _by_setting(evidence: Evidence, study: StudyRecord) -> list[Row]:
    cohorts = study.cohorts.values()
    defined = (cohort.built.settings["definitions"] for cohort in cohorts if cohort.facts.rules)
    trained = (
        model.index for name, model in study.models.items() if name in evidence.paper_numbers
    )
    recipe = TrainingSettings().model_copy(update=_PAPERS_RECIPE)
    units = ({"unit": each.unit} for each in evidence.facts.units.values())
    analysed = (evidence.analysis.settings["analysis"] | unit for unit in units)
    return [
        *_differences("definitions", definitions.Definitions(**definitions.PAPER), defined),
        *_differences("training", recipe, map(_as_trained, trained)),
        *_differences(
            "scoring", ScoringSettings(), (c.scored.settings["scoring"] for c in cohorts)
        ),
        *_differences("analysis", analysis.AnalysisSettings(**analysis.PAPER), analysed),
    ]


def departures(evidence: Evidence, study: StudyRecord) -> Section:
    table = Table(
        "departures",
        "Settings that differ from those that follow the paper",
        ["Setting", "This run", "Paper preset", "Meaning"],
        _by_setting(evidence, study),
        "Training settings are those that the models were really trained with.",
    )
    reads_records = any(cohort.facts.rules for cohort in study.cohorts.values())
    always = Items([*(IN_THE_RULES if reads_records else ()), *ALWAYS], "Whatever the settings")
    same = Paragraph("Every setting has the value that follows the paper.")
    return Section("Departures from the paper", [table or same, always])
