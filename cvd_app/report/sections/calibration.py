"""Whether scores can be read as probabilities of prevalent disease, and would help decisions."""

from cvd_app.report.blocks import Block, Figure, Row, Section, Table
from cvd_app.report.charts import Panel, Series, chart
from cvd_app.report.evaluation import Evaluation
from cvd_app.report.evidence import Evidence
from cvd_app.report.prediction_charts import OWN_ROWS, calibration_panel, decision_panel
from cvd_app.report.questions import Question

_SCALES = {"": "as given", "_corrected": "corrected"}
_CORRECTED = (
    " A corrected score is shifted to undo the undersampling of controls in training; it restores "
    "the training cohort's share of cases, not necessarily this one's."
)


def scales(evidence: Evidence, at: Evaluation, model: str) -> list[str]:
    """The suffixes of its statistics. Where every control was kept, correction changes nothing."""
    trained = evidence.study.models.get(model) if evidence.study else None
    suffixes = [""] if trained and trained.index.control_fraction == 1 else list(_SCALES)
    return [suffix for suffix in suffixes if at.estimate(model, f"brier{suffix}")]


def _table(evidence: Evidence, question: Question) -> Table:
    statistics = ("calibration_intercept", "calibration_slope", "brier")
    rows = [
        Row(
            [model, _SCALES[end], *(at.estimate(model, s + end).cell() for s in statistics)],
            at.group,
        )
        for at in evidence.answering(question)
        for model in evidence.facts.models
        if model in question.models
        for end in scales(evidence, at, model)
    ]
    note = "A calibrated score has an intercept of 0 and a slope of 1; a negative intercept means "
    note += "that it is too high. A lower Brier score is better."
    note += _CORRECTED * any(row.cells[1] == _SCALES["_corrected"] for row in rows)
    columns = ["Model", "Score", "Intercept (95% CI)", "Slope (95% CI)", "Brier score (95% CI)"]
    title = f"Calibration for {evidence.disease('prevalent', question.outcome)}"
    return Table(f"calibration{question.suffix}", title, columns, rows, note)


def _label(model: str, suffix: str) -> str:
    return f"{model}, corrected" if suffix else model


def _calibration(evidence: Evidence, at: Evaluation, models: list[str]) -> Panel:
    series = []
    for model in models:
        bands, suffixes = at.rows("deciles", model), scales(evidence, at, model)
        observed = bands["cases"] / (bands["cases"] + bands["controls"])
        series += [
            Series(
                _label(model, suffix),
                bands["mean_corrected" if suffix else "mean_score"],
                observed,
                look="joined",
                model=model,
                is_variant=suffix != suffixes[-1],
            )
            for suffix in suffixes
            if len(bands) > 1
        ]
    return calibration_panel(at.title, series, "prevalence")


def _decisions(evidence: Evidence, at: Evaluation, models: list[str]) -> Panel:
    curves, labels = {}, {}
    for model in models:
        for suffix in scales(evidence, at, model)[-1:]:
            curves[model] = at.rows("decision", model, scale="corrected" if suffix else "score")
            labels[model] = _label(model, suffix)
    return decision_panel(at.title, curves, "Refer", labels=labels)


def calibration(evidence: Evidence, question: Question) -> Section:
    featured = {at: question.featured(at) for at in evidence.answering(question)}
    order = evidence.model_order
    curves = Figure(
        f"calibration{question.suffix}",
        "Calibration curves",
        "Each point is a decile of the score"
        + evidence.if_rounded(", pooled with its neighbours where it has few cases or controls")
        + ". Points below the dotted diagonal are scores that overstate the probability.",
        chart([_calibration(evidence, *each) for each in featured.items()], order, 2.5),
    )
    decisions = Figure(
        f"decision-curves{question.suffix}",
        "Decision curves",
        "Net benefit, in true positives for each row, of referring those who score at or above the "
        "threshold. A model helps where its curve is above both referring everyone and referring "
        f"nobody. {OWN_ROWS}"
        + evidence.if_rounded(" Curves are from rounded counts, and end where few cases are left."),
        chart([_decisions(evidence, *each) for each in featured.items()], order),
    )
    blocks: list[Block] = [_table(evidence, question), curves, decisions]
    title = "Calibration and net benefit"
    return Section(evidence.qualified(title, question), blocks, f"calibration{question.suffix}")
