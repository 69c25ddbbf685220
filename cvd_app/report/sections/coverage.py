"""What is gained by abstaining on uncertain rows."""

from cvd_app.report.blocks import Figure, Row, Section, Table
from cvd_app.report.charts import Panel, Series, chart
from cvd_app.report.evaluation import Evaluation
from cvd_app.report.evidence import Evidence
from cvd_app.report.questions import Question
from cvd_core.results import CONFIDENT
from cvd_core.targets.prevalent import THRESHOLD

_RULES = {"uncertainty": "least uncertain", "distance": f"furthest from {THRESHOLD}"}


def _panel(at: Evaluation, models: list[str]) -> Panel:
    series = [
        Series(
            f"{model}, {wording}",
            100 * rows["coverage"],
            rows["auroc"],
            model=model,
            is_variant=rule == "distance",
        )
        for model in models
        for rule, wording in _RULES.items()
        for rows in [at.rows("coverage", model, rule=rule)]
        if rows["auroc"].count() > 1 and len(at.rows("coverage", model, rule="uncertainty"))
    ]
    axes = {"xlabel": "Coverage: share of rows kept, %", "ylabel": "AUROC", "xlim": (0, 100)}
    return Panel(at.title, series, axes)


def _table(evidence: Evidence, question: Question) -> Table:
    rows = [
        Row(
            [
                model,
                at.estimate(model, "auroc_delong").cell(),
                at.coverage(model),
                at.estimate(model, "auroc_delong", subset=CONFIDENT).cell(),
                at.estimate(model, "auroc_same_coverage", subset=CONFIDENT).cell(),
            ],
            at.group,
        )
        for at in evidence.answering(question)
        for model, subset in at.with_confident(at.having("auroc", evidence.facts.models))
        if subset == CONFIDENT and model in question.models
    ]
    return Table(
        f"confident-subsets{question.suffix}",
        "AUROC on the confident subset",
        ["Model", "All rows", "Coverage", "Confident rows", f"As many, {_RULES['distance']}"],
        rows,
        "With DeLong 95% intervals. If the last two columns agree, the uncertainty interval picks "
        "out easy rows no better than the score alone does.",
    )


def coverage(evidence: Evidence, question: Question) -> Section:
    panels = [_panel(at, question.featured(at)) for at in evidence.answering(question)]
    figure = Figure(
        f"coverage{question.suffix}",
        "AUROC against coverage",
        "Moving left, more of the least certain rows are set aside."
        + evidence.if_rounded(" Curves end where few cases or controls are left."),
        chart(panels, evidence.model_order),
    )
    title = evidence.qualified("Uncertainty", question)
    return Section(title, [_table(evidence, question), figure], f"uncertainty{question.suffix}")
