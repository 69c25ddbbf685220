"""Methods, from what each stage recorded that it did."""

from cvd_app.report import names
from cvd_app.report.blocks import Paragraph, Section, prose
from cvd_app.report.evidence import Evidence
from cvd_app.report.study_record import StudyRecord
from cvd_app.report.wording import cohorts, models, statistics


def _alike(texts: dict[str, str], heading: str) -> list[Paragraph]:
    shared = names.sharing(texts).items()
    return [Paragraph(text, f"{heading} {names.listed(of)}") for text, of in shared]


def _study(evidence: Evidence, study: StudyRecord) -> list[Paragraph]:
    sources = [
        prose(cohorts.source(evidence, cohort), f"Cohort {name}")
        for name, cohort in study.cohorts.items()
    ]
    rules = {
        name: " ".join(cohorts.rules(evidence, cohort.facts))
        for name, cohort in study.cohorts.items()
    }
    fits = {name: " ".join(models.fitting(model.index)) for name, model in study.models.items()}
    return [
        *sources,
        *_alike(rules, "Outcomes in"),
        prose(models.questions(evidence, study), "Models"),
        *_alike(fits, "Training of"),
        prose(models.scoring(evidence, study), "Scores"),
    ]


def _statistics(evidence: Evidence) -> list[Paragraph]:
    kinds = {question.kind for question in evidence.questions}
    reported = {
        statistics.PREVALENT: "probability" in kinds,
        statistics.AT_HORIZON: "risk" in kinds,
    }
    paragraphs = [
        prose(
            statistics.methods(evidence, heading),
            heading if reported.get(heading, True) else f"{heading}, in estimates.csv",
        )
        for heading in sorted(statistics.METHODS, key=lambda each: not reported.get(each, True))
    ]
    return [*paragraphs, prose(statistics.conventions(evidence), "Reporting")]


def methods(evidence: Evidence) -> Section:
    study = evidence.study
    data = _study(evidence, study) if study else [prose(models.given(evidence), "Data")]
    sample = prose(statistics.sample(evidence), "Analysed rows")
    return Section("Methods", [*data, sample, *_statistics(evidence)])
