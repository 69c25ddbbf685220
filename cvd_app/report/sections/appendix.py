"""The codes of every definition, and the versions of the software."""

from collections.abc import Iterator
from typing import Any

from cvd_app.report import names
from cvd_app.report.blocks import Row, Section, Table
from cvd_app.report.evidence import Evidence

_VOCABULARIES = {
    "icd10": "ICD-10",
    "icd9": "ICD-9",
    "opcs4": "OPCS-4",
    "concepts": "OMOP concepts",
    "self_report": "UK Biobank self-report",
}
_ROLES = {
    "codes": "Any record",
    "death_codes": "A cause of death only",
    "old_event": "Those that tell of an older event",
    "endpoint": "Those that end follow-up as an event",
}


def _code_rows(name: str, definition: dict[str, Any]) -> Iterator[Row]:
    title = f"{names.capitalised(definition.get('title', name))} ({name})"
    if definition.get("any_death"):
        yield Row(["Every death", "", ""], title)
    for key, role in _ROLES.items():
        for vocabulary, heading in _VOCABULARIES.items():
            if codes := (definition.get(key) or {}).get(vocabulary):
                yield Row([role, heading, ", ".join(map(str, codes))], title)


def _codes(evidence: Evidence) -> Table:
    study = evidence.study
    definitions = study.definitions if study else {}
    for name, model in study.models.items() if study else []:
        if model.brought:
            own = model.index.definitions.items()
            definitions |= {f"{key}, as {name} learnt it": {"title": key} | of for key, of in own}
    return Table(
        "codes",
        "Code lists",
        ["Counts as", "Vocabulary", "Codes"],
        [row for name, definition in definitions.items() for row in _code_rows(name, definition)],
        "ICD and OPCS codes match by prefix, each in its own vocabulary. Methods says in which "
        "kinds of record each outcome was found.",
    )


def _versions(evidence: Evidence) -> Table:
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
    note = f"The analysis finished at {evidence.facts.finished}."
    title = "Software installed where each stage ran"
    return Table("versions", title, ["Package", *stages], rows, note, folded=True)


def appendix(evidence: Evidence) -> Section:
    return Section("Appendix", [_codes(evidence), _versions(evidence)])
