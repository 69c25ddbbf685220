"""A predicted number, such as age: its errors, and the hazard ratios of its gap."""

from collections.abc import Iterator

from cvd_app.report import names
from cvd_app.report.blocks import Block, Figure, Row, Section, Table
from cvd_app.report.charts import Panel, Series, chart, diagonal, level
from cvd_app.report.disclosure.counts import Z
from cvd_app.report.evaluation import Estimate, Evaluation
from cvd_app.report.evidence import Evidence
from cvd_app.report.forest import forest, headed
from cvd_app.report.questions import Question
from cvd_core.outputs.statistic_names import GAP_PER_SD

_ERRORS = {"MAE (95% CI)": "mae", "Bias (95% CI)": "bias", "R² (95% CI)": "r_squared"}
_LIMITS = {"Lower limit": "lower", "Upper limit": "upper"}


def _errors(evidence: Evidence, question: Question, target: str) -> Table:
    rows = [
        Row(
            [
                *(model, at.estimate(model, "mae").count_cell()),
                *(at.estimate(model, statistic).cell() for statistic in _ERRORS.values()),
                *(at.estimate(model, "limit_of_agreement", t).cell() for t in _LIMITS.values()),
            ],
            at.group,
        )
        for at in evidence.answering(question)
        for model in at.listing("mae", question.models)
    ]
    unit = names.unit(target)
    return Table(
        f"prediction-error{question.suffix}",
        f"Error in predicted {names.variable(target)}{f', in {unit}' * bool(unit)}",
        ["Model", evidence.unit_heading, *_ERRORS, *_LIMITS],
        rows,
        "MAE: mean absolute error. Bias: the mean of predicted minus true. The limits of agreement "
        "are expected to hold 95% of those differences.",
    )


def _bins(at: Evaluation, table: str, model: str, columns: list[str]) -> Iterator[Series]:
    x, y, sd = (at.rows(table, model)[column] for column in columns)
    if len(x) > 1:
        yield Series(model, x, y, y - Z * sd, y + Z * sd, look="points")


def _predicted_panel(at: Evaluation, model: str, label: str) -> Panel:
    points = list(_bins(at, "predicted", model, ["mean_true", "mean_predicted", "sd_predicted"]))
    true = at.rows("predicted", model)["mean_true"]
    axes = {"xlabel": f"True {label}", "ylabel": f"Predicted {label}"}
    return Panel(at.title, [diagonal(true.min(), true.max()), *points], axes)


def _agreement_panel(at: Evaluation, model: str, label: str) -> Panel:
    columns = ["mean_value", "mean_difference", "sd_difference"]
    means = at.rows("bland_altman", model)["mean_value"]
    across, bias = (means.min(), means.max()), at.estimate(model, "bias").value
    limits = (at.estimate(model, "limit_of_agreement", term).value for term in _LIMITS.values())
    series = [
        *_bins(at, "bland_altman", model, columns),
        Series("Bias", across, [bias] * 2, look="reference"),
        *(level(limit, across, "Limits of agreement") for limit in limits),
    ]
    axes = {"xlabel": f"Mean of predicted and true {label}", "ylabel": "Predicted minus true"}
    return Panel(at.title, series, axes)


def _figures(evidence: Evidence, question: Question, target: str) -> list[Figure]:
    leads = [(at, lead) for at in evidence.answering(question) if (lead := question.lead_at(at))]
    label = ", ".join(filter(None, [names.variable(target), names.unit(target)]))
    points = "Each point is the mean of a tenth of the rows, so that nobody's own values are shown,"
    points += " and its bar spans 1.96 SD either way."
    return [
        Figure(
            f"predicted{question.suffix}",
            f"Predicted against true {names.variable(target)}",
            f"{points} The dotted diagonal is a perfect prediction.",
            chart([_predicted_panel(at, lead, label) for at, lead in leads], evidence.model_order),
        ),
        Figure(
            f"bland-altman{question.suffix}",
            "Bland-Altman plot",
            points,
            chart([_agreement_panel(at, lead, label) for at, lead in leads], evidence.model_order),
        ),
    ]


def _gap_ratios(evidence: Evidence, question: Question) -> Iterator[tuple[str, str, Estimate]]:
    """Each with the heading of its model and evaluation, and the title of its outcome."""
    for where in evidence.evaluations(evidence.primary):
        for model in question.models:
            for title, at in evidence.across_outcomes(where).items():
                if (ratio := at.estimate(model, "hr_adjusted", GAP_PER_SD)).applies:
                    yield at.captioned(model), names.capitalised(title), ratio


def _gap(evidence: Evidence, question: Question, target: str) -> list[Block]:
    found = list(_gap_ratios(evidence, question))
    if not any(ratio for *_, ratio in found):
        return []
    rows = [
        Row([title, of.count_cell(), of.count_cell("events"), of.cell(), of.p_cell()], heading)
        for heading, title, of in found
    ]
    covariates = dict.fromkeys(name for *_, ratio in found for name in ratio.covariates)
    name, title = f"gap{question.suffix}", f"Hazard ratios of the {names.variable(target)} gap"
    note = (
        "The gap is the predicted minus the true value, less its trend on the true value. Hazard "
        f"ratios for an event are per SD of the gap, adjusted for {names.listed(covariates)}."
    )
    columns = ["Outcome", evidence.unit_heading, "Events", "HR per SD (95% CI)", "P"]
    draw = forest(headed(found), "Hazard ratio per SD", 1) if found[1:] else None
    return [Table(name, title, columns, rows, note), Figure(name, title, note, draw)]


def numeric(evidence: Evidence, question: Question) -> Section:
    target = question.target or ""
    blocks = [
        _errors(evidence, question, target),
        *_figures(evidence, question, target),
        *_gap(evidence, question, target),
    ]
    return Section(f"Predicted {names.variable(target)}", blocks, f"predicted{question.suffix}")
