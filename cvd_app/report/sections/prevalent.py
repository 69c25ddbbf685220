"""Discrimination of prevalent disease."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

from cvd_app.report import names
from cvd_app.report.blocks import Figure, Row, Section, Table
from cvd_app.report.charts import Panel, Series, chart, diagonal
from cvd_app.report.evaluation import Evaluation
from cvd_app.report.evidence import Evidence
from cvd_app.report.questions import Question, is_equation
from cvd_app.report.sections.deciles import decile_blocks
from cvd_core.models import CONFIDENT_SUBSETS
from cvd_core.results import ALL, CONFIDENT
from cvd_core.targets.prevalent import THRESHOLD

_CURVES_IN_A_PANEL = 8
_LAST_IN_FIG_2 = 5
_TESTED_IN_PAPER = {
    frozenset(pair)
    for pair in (
        ("clinical", "logistic"),
        ("multimodal_all", "clinical_all"),
        ("multimodal_all", "noninvasive_all"),
    )
}
_AT_THRESHOLD = {
    "Sensitivity": "sensitivity",
    "Specificity": "specificity",
    "PPV": "ppv",
    "NPV": "npv",
    "Accuracy": "accuracy",
}


def _models(evidence: Evidence, question: Question) -> list[str]:
    """The paper also holds a risk equation to prevalent disease, which it was not made for."""
    return [
        name
        for name, model in evidence.facts.models.items()
        if name in question.models or (evidence.paper_numbers and model.method == "equation")
    ]


def _paper_number(evidence: Evidence, model: str, subset: str) -> str:
    numbers = evidence.paper_numbers
    if subset == CONFIDENT and model in numbers:
        numbers = CONFIDENT_SUBSETS
    return str(numbers.get(model, ""))


def _aurocs(evidence: Evidence, question: Question) -> Table:
    rows, has_confident = [], False
    for at in evidence.answering(question):
        for model, subset in at.with_confident(at.listing("auroc", _models(evidence, question))):
            auroc, auprc = (at.estimate(model, s, subset=subset) for s in ("auroc", "auprc"))
            number = [_paper_number(evidence, model, subset)] if evidence.study else []
            sizes = [auroc.count_cell(), auroc.count_cell("events")]
            areas = [auroc.cell(), auprc.cell() if auroc else ""]
            rows.append(Row([at.label(model, subset), *number, *sizes, *areas], at.group))
            has_confident |= subset == CONFIDENT
    number = ["Paper's model"] if evidence.study else []
    columns = ["Model", *number, evidence.unit_heading, "Cases", "AUROC (95% CI)", "AUPRC"]
    note = (
        "AUROC: area under the ROC curve, with a bootstrap interval. AUPRC: area under the "
        "precision-recall curve. Each model is evaluated on the rows that it scored."
    ) + has_confident * (
        " “Confident” keeps only the stated share of them, whose uncertainty interval excludes "
        f"{THRESHOLD}; they are selected, so their AUROC is not comparable with the rest."
    )
    title = f"Discrimination of {evidence.disease('prevalent', question.outcome)}"
    note += evidence.like_paper("Table 2")
    return Table(f"auroc{question.suffix}", title, columns, rows, note)


def _differences(evidence: Evidence, question: Question) -> list[Table]:
    def row(at: Evaluation, model: str, other: str, statistic: str, subset: str) -> Row:
        gap = at.estimate(model, statistic, other, subset)
        labels = [at.label(model, subset), at.label(other, subset)]
        return Row([*labels, gap.count_cell(), gap.cell(), gap.p_cell()], at.group)

    rows: list[Row] = []
    further: list[Row] = []
    models = dict.fromkeys([*question.models, *_models(evidence, question)])
    for at in evidence.answering(question):
        lead = question.lead_at(at)
        for pair in combinations(at.having("auroc", models), 2):
            in_paper = evidence.paper_numbers and frozenset(pair) in _TESTED_IN_PAPER
            chosen = rows if pair[0] == lead or in_paper else further
            chosen.append(row(at, *pair, "auroc_difference", ALL))
        first, second = CONFIDENT_SUBSETS
        unpaired = ("auroc_difference_unpaired", CONFIDENT)
        if evidence.paper_numbers and at.estimate(first, unpaired[0], second, CONFIDENT):
            rows.append(row(at, first, second, *unpaired))
    main = Table(
        f"auroc-differences{question.suffix}",
        "Pairwise differences in AUROC",
        ["Model", "Minus", evidence.unit_heading, "Difference (95% CI)", "P"],
        rows,
        "Paired DeLong tests on the rows that both models scored. P values are not corrected for "
        "multiple comparisons.",
    )
    name = f"auroc-differences-further{question.suffix}"
    title = "Further pairwise differences in AUROC"
    return [main, replace(main, name=name, title=title, rows=further, folded=True)]


def _roc_panels(at: Evaluation, curves: list[tuple[str, str]]) -> Iterator[Panel]:
    series = []
    for model, subset in curves:
        counts = at.rows("roc", model, subset)[["false_positives", "true_positives"]]
        if len(counts) and (auroc := at.estimate(model, "auroc", subset=subset)):
            label, value = at.label(model, subset), f"{auroc.value:.{auroc.digits}f}"
            x, y = (counts[side] / counts[side].max() for side in counts)
            series.append(Series(f"{label} ({value})", x, y, model=model, is_variant=subset != ALL))
    axes = {"xlabel": "1 − specificity", "ylabel": "Sensitivity"}
    for start in range(0, len(series), _CURVES_IN_A_PANEL):
        drawn = [diagonal(), *series[start : start + _CURVES_IN_A_PANEL]]
        yield Panel(at.title, drawn, axes | {"xlim": (-0.01, 1), "ylim": (0, 1.01)})


def _roc_figures(evidence: Evidence, question: Question) -> list[Figure]:
    """The paper draws Models 1 to 5 in one figure, and the others in a second."""
    first: list[Panel] = []
    second: list[Panel] = []
    for at in evidence.answering(question):
        models = at.having("auroc", _models(evidence, question))
        later = [
            model
            for model in models
            if is_equation(evidence.facts.models[model])
            or evidence.paper_numbers.get(model, 0) > _LAST_IN_FIG_2
        ]
        confident = [model for model in CONFIDENT_SUBSETS if model in later]
        curves = [(model, CONFIDENT) for model in confident or question.featured(at)[:1]]
        first += _roc_panels(at, [(model, ALL) for model in models if model not in later])
        second += _roc_panels(at, [(model, ALL) for model in later] + curves) if later else []
    caption = "The AUROC is in brackets, and the dotted diagonal is chance." + evidence.if_rounded(
        " Curves are smoothed from rounded counts, so they may be out by a few cases or controls."
    )
    title = f"ROC curves for {evidence.disease('prevalent', question.outcome)}"
    further = "ROC curves of further models and confident subsets"
    return [
        Figure(
            name + question.suffix,
            title,
            caption + evidence.like_paper(part),
            chart(panels, evidence.model_order, 2.6),
        )
        for name, title, part, panels in (
            ("roc", title, "Fig. 2", first),
            ("roc-further", further, "Fig. 4", second),
        )
    ]


def _at_threshold(evidence: Evidence, question: Question) -> Table:
    rows = []
    for at in evidence.answering(question):
        for model, subset in at.with_confident(at.having("auroc", _models(evidence, question))):
            shares = [at.estimate(model, name, subset=subset) for name in _AT_THRESHOLD.values()]
            if any(shares):
                rows.append(Row([at.label(model, subset), *(s.cell() for s in shares)], at.group))
    note = "With Wilson's 95% intervals. PPV and NPV, the predictive values, depend on the share "
    note += "of cases." + evidence.recomputed_note
    title, columns = f"Classification at a score of {THRESHOLD}", ["Model", *_AT_THRESHOLD]
    return Table(f"threshold{question.suffix}", title, columns, rows, note)


def _with_covariates(evidence: Evidence, question: Question) -> Table:
    rows = []
    for at in evidence.answering(question):
        for model in question.featured(at):
            ratios = {
                t: at.estimate(model, "logistic_or", t) for t in at.terms(model, "logistic_or")
            }
            if len(ratios) > 1 and any(ratios.values()):
                rows += [
                    Row([model, names.heading(term), ratio.cell(), ratio.p_cell()], at.group)
                    for term, ratio in ratios.items()
                ]
    return Table(
        f"logistic-regression{question.suffix}",
        "Odds of prevalent disease by the score and covariates together",
        ["Model", "Term", "Odds ratio (95% CI)", "P"],
        rows,
        "One logistic regression for each model. Measurements are per unit.",
        folded=True,
    )


def prevalent(evidence: Evidence, question: Question) -> Section:
    blocks = [
        _aurocs(evidence, question),
        *_differences(evidence, question),
        *_roc_figures(evidence, question),
        _at_threshold(evidence, question),
        *decile_blocks(evidence, question, _models(evidence, question)),
        _with_covariates(evidence, question),
    ]
    title = names.capitalised(evidence.disease("prevalent", question.outcome))
    return Section(title, blocks, f"prevalent{question.suffix}")
