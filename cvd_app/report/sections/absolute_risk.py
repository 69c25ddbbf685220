"""Risks by the horizon: added value, discrimination, calibration, net benefit, reclassification."""

from collections.abc import Iterator
from itertools import pairwise, starmap

import numpy as np

from cvd_app.report import cells, names
from cvd_app.report.blocks import Block, Figure, Paragraph, Row, Section, Table, prose
from cvd_app.report.cells import Cell
from cvd_app.report.charts import Panel, Series, chart
from cvd_app.report.evaluation import Evaluation
from cvd_app.report.evidence import Evidence
from cvd_app.report.prediction_charts import OWN_ROWS, calibration_panel, decision_panel
from cvd_app.report.questions import Question
from cvd_app.report.sections.added_value import added_value_figure, added_value_table, pairs
from cvd_app.report.sections.deciles import span
from cvd_app.report.wording.equations import endpoints

_CALIBRATION = {
    "Observed/expected (95% CI)": "observed_over_expected_at_horizon",
    "Slope (95% CI)": "calibration_slope_at_horizon",
    "Brier score (95% CI)": "brier_at_horizon",
    "IPA": "ipa_at_horizon",
}
_NRI = {
    "NRI (95% CI)": "nri",
    "Events (95% CI)": "nri_events",
    "Non-events (95% CI)": "nri_nonevents",
}
_WIDEST_THRESHOLD = 0.5
_MOST_CALIBRATED = 2
"""In one panel, where more intervals would hide each other."""


def _models(evidence: Evidence, question: Question) -> list[str]:
    """Its own, then those of another outcome or kind that they are measured against."""
    others = (other for model in question.models.values() for other in model.comparators)
    return list(dict.fromkeys([*question.models, *others]))


def _discrimination(evidence: Evidence, question: Question) -> Table:
    rows = []
    for at in evidence.answering(question):
        lead = question.lead_at(at) or ""
        for model in at.listing("auc_at_horizon", _models(evidence, question)):
            auc = at.estimate(model, "auc_at_horizon")
            gap = at.estimate(lead, "auc_at_horizon_difference", model)
            sizes = [auc.count_cell(), auc.count_cell("events")]
            rows.append(Row([model, *sizes, auc.cell(), gap.cell(), gap.p_cell()], at.group))
    compared = any(isinstance(row.cells[4], Cell) and row.cells[4].text for row in rows)
    return Table(
        f"horizon-discrimination{question.suffix}",
        f"Discrimination at {evidence.horizon}",
        [
            "Model",
            evidence.unit_heading,
            "Events",
            "AUC (95% CI)",
            "First minus this (95% CI)",
            "P",
        ],
        rows,
        f"AUC: time-dependent area under the ROC curve. Events are those within {evidence.horizon}."
        + " Differences from the first model are on the rows that both scored." * compared,
    )


def _calibration(evidence: Evidence, question: Question) -> Table:
    rows = [
        Row([model, *(at.estimate(model, s).cell() for s in _CALIBRATION.values())], at.group)
        for at in evidence.answering(question)
        for model in at.listing("calibration_slope_at_horizon", _models(evidence, question))
    ]
    return Table(
        f"horizon-calibration{question.suffix}",
        f"Calibration at {evidence.horizon}",
        ["Model", *_CALIBRATION],
        rows,
        "A calibrated risk has observed/expected and a slope of 1. Observed/expected below 1 means "
        "that risks are too high, and a slope below 1 that they are too extreme. IPA: index of "
        "prediction accuracy, the share by which the Brier score beats that of the mean risk."
        + evidence.if_rounded(" Observed/expected and the Brier score follow the rounded counts."),
    )


def _calibration_panel(at: Evaluation, models: list[str]) -> Panel:
    series = [
        Series(model, of["mean_risk"], of["observed"], of["ci_low"], of["ci_high"], "joined")
        for model in models[:_MOST_CALIBRATED]
        for of in [at.rows("calibration", model)]
        if of["observed"].count() > 1
    ]
    return calibration_panel(at.title, series, "risk")


def _predicted_cell(risk: float) -> Cell:
    percent = float(f"{100 * risk:.3g}")
    return Cell(f"{percent:g}", {"": percent})


def _observed_cell(observed: float, low: float = np.nan, high: float = np.nan) -> Cell:
    if np.isnan(observed):
        return cells.absent("too few events, or too few followed to the horizon")
    return cells.interval(100 * observed, 100 * low, 100 * high, 1)


def _calibration_curves(evidence: Evidence, question: Question) -> list[Block]:
    featured = {at: question.featured(at) for at in evidence.answering(question)}
    rows = [
        Row(
            [
                *(model, span(band["lowest"], band["highest"])),
                *(cells.count(band["n"]), cells.count(band["events"])),
                _predicted_cell(band["mean_risk"]),
                _observed_cell(band["observed"], band["ci_low"], band["ci_high"]),
            ],
            at.group,
        )
        for at, models in featured.items()
        for model in models
        for band in at.rows("calibration", model).to_dict("records")
    ]
    name = f"horizon-calibration-curves{question.suffix}"
    title = f"Observed against predicted risk at {evidence.horizon}"
    note = "By decile of risk, with 95% intervals. Observed risks are Aalen-Johansen's."
    note += evidence.if_rounded(
        " They follow the rounded counts, and deciles with few events are pooled."
    )
    columns = ["Model", "Decile", evidence.unit_heading, "Events", "Predicted, %"]
    draw = chart(starmap(_calibration_panel, featured.items()), evidence.model_order, 2.5)
    return [
        Figure(name, title, f"{note} Points below the diagonal are risks that are too high.", draw),
        Table(name, title, [*columns, "Observed, % (95% CI)"], rows, note, folded=True),
    ]


def _benefit_cells(at: Evaluation, model: str, column: str, limits: list[float]) -> Iterator[Cell]:
    curve = at.rows("net_benefit", model)
    for threshold in limits:
        there = curve.loc[np.isclose(curve["threshold"].astype(float), threshold), column].dropna()
        few = cells.absent("too few events at or above this threshold")
        yield cells.interval(1000 * there.iloc[0], digits=0) if len(there) else few


def _net_benefit(evidence: Evidence, question: Question) -> list[Block]:
    thresholds, rows, panels = list(evidence.facts.risk_thresholds), [], []
    furthest = max(_WIDEST_THRESHOLD, 1.25 * max(thresholds, default=0))
    for at in evidence.answering(question):
        curves = {m: at.rows("net_benefit", m) for m in question.featured(at)}
        panels.append(decision_panel(at.title, curves, "Treat", furthest))
        models = [m for m in _models(evidence, question) if len(at.rows("net_benefit", m))]
        strategies = [(model, model, "net_benefit") for model in models]
        strategies += [("Treat everyone", model, "net_benefit_all") for model in models[:1]]
        rows += [
            Row([label, *_benefit_cells(at, model, column, thresholds)], at.group)
            for label, model, column in strategies
        ]
    meaning = "of treating those whose risk is at or above the threshold."
    rounding = evidence.if_rounded(" It is smoothed from rounded counts.")
    return [
        Figure(
            f"horizon-decision-curves{question.suffix}",
            f"Decision curves at {evidence.horizon}",
            f"Net benefit, in true positives for each row, {meaning} A model helps where its curve "
            f"is above both treating everyone and treating nobody. {OWN_ROWS}{rounding}",
            chart(panels, evidence.model_order),
        ),
        Table(
            f"net-benefit{question.suffix}",
            "Net benefit at the risk thresholds",
            ["Model", *(f"At {names.percent(threshold)}" for threshold in thresholds)],
            rows,
            f"The net benefit, in true positives for every 1,000 rows, {meaning} "
            f"{OWN_ROWS}{rounding}",
        ),
    ]


def _categories(thresholds: tuple[float, ...]) -> list[str]:
    edges = [names.percent(threshold) for threshold in thresholds]
    middle = [f"{low} to <{high}" for low, high in pairwise(edges)]
    return [f"<{edges[0]}", *middle, f"≥{edges[-1]}"]


def _moves(at: Evaluation, model: str, other: str, categories: list[str]) -> Iterator[Row]:
    for cell in at.rows("reclassification", model, baseline=other).to_dict("records"):
        old, new = categories[cell["old"]], categories[cell["new"]]
        counts = [cells.count(cell["n"]), cells.count(cell["events"])]
        observed = _observed_cell(cell["observed"])
        yield Row([old, new, *counts, observed], at.captioned(f"From {other} to {model}"))


def _reclassification(evidence: Evidence, question: Question) -> list[Table]:
    categories, indices = _categories(evidence.facts.risk_thresholds), []
    moves: list[Row] = []
    others = {name: model.comparators for name, model in question.models.items()}
    for at in evidence.answering(question):
        found = list(pairs(at, others, "nri"))
        indices += [
            Row(
                [model, other, *(at.estimate(model, s, other).cell() for s in _NRI.values())],
                at.group,
            )
            for model, other in found
        ]
        moves += _moves(at, *found[0], categories) if found else []
    return [
        Table(
            f"nri{question.suffix}",
            f"Net reclassification at {evidence.horizon}",
            ["Model", "Against", *_NRI],
            indices,
            f"NRI: net reclassification improvement between risks of {names.listed(categories)}. "
            "It is the net share of those with an event who move up, plus that of the others who "
            "move down." + evidence.if_rounded(" The net numbers moved are rounded like counts."),
        ),
        Table(
            f"reclassification{question.suffix}",
            "Reclassification table",
            ["Old category", "New category", evidence.unit_heading, "Events", "Observed risk, %"],
            moves,
            f"Events and observed risks are within {evidence.horizon}.",
        ),
    ]


def _recalibration(evidence: Evidence, question: Question) -> Table:
    fitted_on = {"development": "development people", "cross_fitted": "other folds of these rows"}
    rows = [
        Row(
            [
                *(fit.model, fitted_on[fit.fitted_on]),
                *("" if x is None else cells.interval(x) for x in (fit.intercept, fit.slope)),
            ],
            at.group,
        )
        for at in evidence.answering(question)
        for fit in evidence.facts.recalibrations
        if (fit.cohort, fit.split, fit.outcome) == (at.cohort, at.split, at.outcome)
        and fit.model in at.evaluated
    ]
    return Table(
        f"recalibration{question.suffix}",
        "Recalibration of the risk equations",
        ["Model", "Fitted on", "Intercept", "Slope"],
        rows,
        "On the complementary log-log scale.",
        folded=True,
    )


def _endpoints(evidence: Evidence, question: Question) -> Paragraph:
    evaluated = {model for at in evidence.answering(question) for model in at.evaluated}
    models = [model for model in _models(evidence, question) if model in evaluated]
    return prose(endpoints(evidence, models, question.outcome), "Endpoints")


def absolute_risk(evidence: Evidence, question: Question) -> Section:
    blocks = [
        added_value_table(evidence, question, "incremental-value-risk"),
        added_value_figure(evidence, question, "incremental-value-risk"),
        _discrimination(evidence, question),
        _calibration(evidence, question),
        *_calibration_curves(evidence, question),
        *_net_benefit(evidence, question),
        *_reclassification(evidence, question),
    ]
    if any(blocks):
        blocks = [_endpoints(evidence, question), *blocks, _recalibration(evidence, question)]
    title = names.capitalised(evidence.subject(question))
    if question not in evidence.own_questions:
        title = f"Risk equations at {evidence.horizon}"
    return Section(title, blocks, f"risk{question.suffix}")
