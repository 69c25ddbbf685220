"""Methods, written from the settings stored with each result and not from the study file."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from cvd_app.report import names
from cvd_app.report.blocks import Paragraph, Row, Section, Table, count
from cvd_app.report.disclosure import rounded
from cvd_app.report.evidence import Evidence, StudyRecord
from cvd_core import storage
from cvd_core.catalogue import THRESHOLD
from cvd_core.outputs.model_folder import ModelIndex
from cvd_core.outputs.provenance import Provenance

_FORMATS = {
    "manifest": "a manifest whose labels and follow-up were taken as given",
    "tables": "tables of hospital records",
    "ukb": "a UK Biobank export",
    "omop": "OMOP tables",
}
_STARTS = {
    "autoencoder": "was pretrained as the encoder of an autoencoder",
    "random": "started from random weights",
    "imagenet": "started from ImageNet weights",
}


def listed(items: Iterable[object]) -> str:
    *first, last = [*map(str, items)] or ["none"]
    return f"{', '.join(first)} and {last}" if first else last


def codes(code_set: dict[str, Any]) -> str:
    systems = {"icd10": "ICD-10", "icd9": "ICD-9", "concepts": "OMOP concepts"}
    given = {name: code_set[key] for key, name in systems.items() if code_set.get(key)}
    return (
        "; ".join(f"{name} {', '.join(map(str, of))}" for name, of in given.items()) or "no codes"
    )


def rules_applied(study: StudyRecord) -> dict[str, Any] | None:
    """The definitions, unless every cohort came with its labels."""
    built = (cohort.built.settings for cohort in study.cohorts.values())
    return next((s["definitions"] for s in built if s["cohort"]["format"] != "manifest"), None)


def _cohort(name: str, built: Provenance) -> Iterator[str]:
    cohort = built.settings["cohort"]
    yield f"The {cohort['role']} cohort, {name}, was read from {_FORMATS[cohort['format']]}."
    if isinstance(end := cohort["censor_date"], dict):
        end = listed(f"{day} in {country.capitalize()}" for country, day in end.items())
    if end:
        yield f"Its records end on {end}."
    if cohort["case_sources"]:
        sources = listed(source.replace("_", " ") for source in cohort["case_sources"])
        yield f"Cases were also taken from {sources}."
    if cohort["filters"]:
        # Not the values, which may be identifiers.
        yield f"It was filtered on {listed(dict.fromkeys(f['column'] for f in cohort['filters']))}."
    if bad_cells := sum(built.facts.get("bad_cells", {}).values()):
        yield f"Unusable cells in its files: {count(rounded(bad_cells)).text}."
    # A note with a digit names a file, and a file's name may hold an identifier.
    yield from (note for note in built.facts.get("notes", []) if not re.search(r"\d", note))
    if cohort["role"] == "development":
        share, seed = built.settings["definitions"]["internal_fraction"], built.settings["seed"]
        unless = "Unless the manifest gave a split, a" if cohort["format"] == "manifest" else "A"
        yield f"{unless} hash (seed {seed}) held out {100 * share:g}% of its people for validation."


def _definitions(rules: dict[str, Any]) -> Iterator[str]:
    months = rules["latent_months"]
    where = "in any position" if rules["position"] == "any" else "as the primary diagnosis"
    yield f"Time zero was the day of the photograph. CVD was {codes(rules['cvd'])}, {where}."
    yield (
        f"Cases were diagnosed {f'at least {months} months before' if months else 'on or before'} "
        "time zero, and controls had no diagnosis by then."
    )
    excluded = ["people under 18", f"earlier retinal disease ({codes(rules['retinal_disease'])})"]
    excluded += ["photographs outside the period of records", "undated or unreadable diagnoses"]
    excluded += [f"a first diagnosis within those {months} months"] if months else []
    excluded += ["controls who had reported CVD"] if rules["exclude_reported_cvd"] else []
    yield f"Excluded were {listed(excluded)}."
    if rules["measurement"] == "before":
        yield "Each measurement was the latest in the six months up to time zero."
    else:
        yield "Each measurement was the nearest within six months, before or after time zero."
    endpoint = "a diagnosis of CVD" if rules["endpoint"] == "cvd" else codes(rules["hard_cvd"])
    yield (
        f"Controls were followed to an event ({endpoint}, or death from CVD), other death, loss to "
        "follow-up or the end of records."
    )
    if rules["old_event_censors"]:
        yield f"A first code for an older event ({codes(rules['old_event'])}) was censored."


def _training(index: ModelIndex) -> Iterator[str]:
    shape, used = index.architecture, index.settings
    if not shape.fusion_widths:
        yield "Logistic regression on the standardised risk factors."
        return
    if shape.backbone:
        init = used.get("init", "")
        start = _STARTS.get(init, f"started from {storage.name(init) or 'stored weights'}")
        frozen = ", and was then frozen" if used.get("freeze_backbone") else ""
        yield (
            f"The photograph, cropped to its field of view at {shape.image_size} pixels, was read "
            f"by {shape.backbone}, which {start}{frozen}."
        )
        if used.get("augment"):
            yield "Training photographs were randomly flipped, rotated, zoomed and brightened."
    if shape.clinical_widths:
        yield f"Risk factors passed through dense layers of {listed(shape.clinical_widths)} units."
    yield f"The head had {listed(shape.fusion_widths)} units, and dropout {shape.dropout:g}."
    if "epochs" in used:
        patience = used.get("patience")
        stop = (
            f", stopping after {patience} without improvement in held-out people"
            if patience
            else ""
        )
        yield (
            f"Binary cross-entropy was minimised by {used['optimizer'].upper()} at a learning rate "
            f"of {used['learning_rate']:g}, multiplied by {used['decay']:g} every "
            f"{used['decay_epochs']} epochs, in batches of {used['batch_size']} for "
            f"{used['epochs']} epochs{stop}."
        )


def _models(study: StudyRecord) -> Iterator[Paragraph]:
    alike: dict[str, list[str]] = {}
    for name, model in study.models.items():
        alike.setdefault(" ".join(_training(model.index)), []).append(name)
    for text, models in alike.items():
        yield Paragraph(text, f"{'Models' if models[1:] else 'Model'} {listed(models)}")


def _scoring(evidence: Evidence, study: StudyRecord) -> Iterator[str]:
    scored = [cohort.scored for cohort in study.cohorts.values()]
    if study.models:
        yield (
            "The risk factors were sex, age, systolic blood pressure, total and HDL cholesterol, "
            "diabetes and hypertension; a model of five leaves out the cholesterols. Controls were "
            "undersampled to match the cases for training. Splits that a model is recorded to have "
            "learnt from, and copies of their photographs, were left out of its evaluation."
        )
    if any(model.index.architecture.dropout for model in study.models.values()):
        yield (
            f"A network's score was the mean of {scored[0].settings['scoring']['passes']} passes "
            "with dropout, the same for every photograph. It was confident if their central 95% "
            f"excluded {THRESHOLD}."
        )
    if used := sorted({p for made in scored for p in made.facts.get("precision", {}).values()}):
        yield f"Photographs were encoded in {listed(used)}."
    for model, description in names.DERIVED_MODELS.items():
        if model in evidence.analysis.facts["models"] and model not in study.models:
            yield f"Model {model} is {description}."
    if "score2" in evidence.analysis.facts["models"]:
        region = str(scored[0].settings["scoring"]["score2_region"]).replace("_", " ")
        yield f"SCORE2 was calibrated to the {region}-risk region."


def _statistics(evidence: Evidence) -> Iterator[str]:
    used = evidence.settings
    if used["unit"] == "person":
        yield (
            "Each person was analysed once, at their first eligible visit, with the scores of its "
            "photographs averaged; they were confident only if all were, on the same side."
        )
    elif any(at.clustered for at in evidence.evaluations):
        yield (
            "Every row was analysed, with intervals clustered by person. Kaplan-Meier curves and "
            "the log-rank and proportional-hazards tests are not clustered."
        )
    else:
        yield "Every row was analysed, and nobody had more than one."
    if used["balance_internal"]:
        yield "The controls of internal validation were undersampled to match its cases."
    yield (
        f"AUROC intervals are percentiles of {used['resamples']:,} bootstrap samples of people "
        f"(seed {evidence.analysis.settings['seed']}), and AUROCs were compared by DeLong's test. "
        "Deciles and the 20/60/20 risk groups were cut at each sample's exact quantiles, with ties "
        "kept together. Cox models used Efron's method for ties and censored competing events. "
        "Missing values were not imputed. Intervals are 95% and P values two-sided."
    )
    if used["adjust_for"]:
        yield f"Models with the risk factors were also adjusted for {listed(used['adjust_for'])}."
    if fraction := evidence.analysis.settings.get("control_fraction"):
        yield f"Corrected scores assume that training kept {100 * fraction:g}% of the controls."


def methods(evidence: Evidence) -> Section:
    paragraphs = []
    if study := evidence.study:
        cohorts = (s for name, cohort in study.cohorts.items() for s in _cohort(name, cohort.built))
        paragraphs.append(Paragraph(" ".join(cohorts), "Cohorts"))
        if rules := rules_applied(study):
            paragraphs.append(Paragraph(" ".join(_definitions(rules)), "Definitions"))
        paragraphs += [Paragraph(" ".join(_scoring(evidence, study)), "Scores"), *_models(study)]
    else:
        given = (
            f"The scores ({listed(evidence.analysis.facts['models'])}), labels and follow-up were "
            "taken as given, with a higher score meaning more risk. Whether the models had been "
            "trained on these people could not be checked."
        )
        paragraphs.append(Paragraph(given, "Data"))
    return Section(
        "Methods", [*paragraphs, Paragraph(" ".join(_statistics(evidence)), "Statistics")]
    )


def versions(evidence: Evidence) -> Section:
    stages: dict[str, list[dict[str, str]]] = {}
    if study := evidence.study:
        stages["Cohorts"] = [cohort.built.packages for cohort in study.cohorts.values()]
        stages["Training"] = [model.index.packages for model in study.models.values()]
        stages["Scoring"] = [cohort.scored.packages for cohort in study.cohorts.values()]
    stages["Analysis"] = [evidence.analysis.packages]
    packages = sorted({package for runs in stages.values() for run in runs for package in run})
    rows = [
        Row([p, *(", ".join(sorted({r[p] for r in runs if p in r})) for runs in stages.values())])
        for p in packages
    ]
    note = f"The analysis finished at {evidence.analysis.facts['finished']}."
    title = "Software installed where each stage ran"
    return Section("Versions", [Table("versions", title, ["Package", *stages], rows, note)])
