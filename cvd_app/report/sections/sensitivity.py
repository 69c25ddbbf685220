"""How far results depend on the quality of photographs, the eye and the latent period."""

from collections.abc import Iterator

from cvd_app.report.blocks import Row, Section, Table, by_group
from cvd_app.report.evidence import Evidence
from cvd_app.report.questions import Question
from cvd_app.report.sections.added_value import ADDED_C
from cvd_app.report.sections.subgroups import LATENT
from cvd_core.results import ALL, NO_OUTCOME, SHARP


def _quality_rows(evidence: Evidence, question: Question) -> Iterator[Row]:
    for at in evidence.answering(question):
        if not (model := question.lead_at(at)):
            continue
        baseline = question.models[model].baseline or ""
        prevalent = {
            "AUROC": ("auroc", ""),
            f"Gain in AUROC over {baseline}": ("auroc_difference", baseline),
        }
        at_horizon = {
            f"AUC at {evidence.horizon}": ("auc_at_horizon", ""),
            "Observed/expected": ("observed_over_expected_at_horizon", ""),
        }
        measures = (prevalent if question.kind == "probability" else at_horizon) | {
            "Harrell's C": ("harrell_c", ""),
            f"Gain in C over {baseline}": (ADDED_C, baseline),
            "Mean absolute error": ("mae", ""),
        }
        for title, (statistic, term) in measures.items():
            whole, sharp = (at.estimate(model, statistic, term, of) for of in (ALL, SHARP))
            if sharp:
                yield Row([model, title, whole.cell(), sharp.cell()], at.group)


def _picture_quality(evidence: Evidence) -> Table:
    rows = [row for question in evidence.own_questions for row in _quality_rows(evidence, question)]
    return Table(
        "picture-quality",
        "The main estimates without the least sharp fifth of the photographs",
        ["Model", "Measure", "All photographs (95% CI)", "Sharper photographs (95% CI)"],
        by_group(rows),
        "If the two differ much, the model may be reading picture quality, such as cataract.",
    )


def _eyes(evidence: Evidence) -> Table:
    rows = [
        Row([model, agreement.count_cell(), agreement.cell()], at.group)
        for at in evidence.evaluations(NO_OUTCOME)
        for model in at.listing("eye_agreement", evidence.facts.models)
        for agreement in [at.estimate(model, "eye_agreement")]
    ]
    return Table(
        "eye-agreement",
        "Agreement between a person's two eyes",
        ["Model", "Pairs of eyes", "Intraclass correlation (95% CI)"],
        rows,
        "Inputs that both eyes share, such as age, raise it whatever the photographs show.",
    )


def _latent_periods(evidence: Evidence) -> Table:
    evaluations = evidence.evaluations(evidence.primary)
    found = {subset for at in evaluations for subset in at.subsets if subset.startswith(LATENT)}
    subsets = sorted(found, key=lambda subset: int(subset.removeprefix(LATENT)))
    rows = [
        Row([model, *(auroc.cell() for auroc in aurocs)], at.group)
        for at in evaluations
        for model, facts in evidence.facts.models.items()
        for aurocs in [[at.estimate(model, "auroc", subset=subset) for subset in subsets]]
        if facts.score_kind == "probability" and any(aurocs)
    ]
    return Table(
        "latent-period",
        "AUROC by latent period",
        ["Model", *(f"{subset.removeprefix(LATENT)} months" for subset in subsets)],
        rows,
        "A case was diagnosed at least this long before the index date. The models are the same; "
        "only the labels of the validation rows change.",
    )


def sensitivity(evidence: Evidence) -> Section:
    tables = [_picture_quality(evidence), _eyes(evidence), _latent_periods(evidence)]
    return Section("Sensitivity analyses", tables)
