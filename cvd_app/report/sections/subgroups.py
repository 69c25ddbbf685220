"""Results within subgroups."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from cvd_app.report import names
from cvd_app.report.blocks import Block, Figure, Row, Section, Table
from cvd_app.report.evaluation import Estimate, Evaluation
from cvd_app.report.evidence import Evidence
from cvd_app.report.forest import forest, headed
from cvd_app.report.questions import Question
from cvd_core.outputs.statistic_names import SCORE_PER_SD
from cvd_core.results import ALL

LATENT = "latent_months="
_MOST_DRAWN = 20


class Measure(NamedTuple):
    heading: str
    statistic: str
    term: str = ""
    null: float = 0.5


_HR = Measure("HR per SD", "hr", SCORE_PER_SD, 1)
# For each kind of question: its files' name, what its `events` are, and its measures.
_TABLES = {
    "probability": ("subgroups", "Cases", (Measure("AUROC", "auroc"), _HR)),
    "risk": (
        "subgroups-risk",
        "Events",
        (
            Measure("Harrell's C", "harrell_c"),
            Measure("AUC at the horizon", "auc_at_horizon"),
            Measure("Observed/expected", "observed_over_expected_at_horizon", null=1),
        ),
    ),
    "value": ("subgroups", "", (Measure("MAE", "mae", null=0), Measure("Bias", "bias", null=0))),
}


def _subgroups(at: Evaluation) -> dict[str, str]:
    subsets = [subset for subset in at.subsets if "=" in subset and not subset.startswith(LATENT)]
    return {ALL: "Everyone"} | {subset: names.subgroup_title(subset) for subset in subsets}


def _models(evidence: Evidence, question: Question, at: Evaluation) -> list[str]:
    """All of a user's own scores; of a study's models, the lead and what it is measured against."""
    return question.featured(at)[: 2 if evidence.study else None]


def _results(at: Evaluation, model: str, measures: Sequence[Measure]) -> dict[str, list[Estimate]]:
    """Each subgroup's estimates by its title; none unless some subgroup has a value."""
    found = {
        title: [at.estimate(model, each.statistic, each.term, subset) for each in measures]
        for subset, title in _subgroups(at).items()
    }
    if not any(any(estimates) for estimates in list(found.values())[1:]):
        return {}
    return {title: row for title, row in found.items() if any(each.applies for each in row)}


def _figure(evidence: Evidence, question: Question) -> Figure:
    """Of the lead, by the first of the measures that it has."""
    stem, _, measures = _TABLES[question.kind]
    leads = [(at, lead) for at in evidence.answering(question) if (lead := question.lead_at(at))]
    for measure in measures:
        points = [
            (at.captioned(lead), title, estimate)
            for at, lead in leads
            for title, (estimate,) in islice(_results(at, lead, [measure]).items(), _MOST_DRAWN)
            if estimate
        ]
        if points:
            break
    return Figure(
        stem + question.suffix,
        f"{measure.heading} by subgroup: {evidence.subject(question)}",
        "With 95% intervals. The table below also has the subgroups that are not drawn.",
        forest(headed(points), measure.heading, measure.null),
    )


def _table(evidence: Evidence, question: Question, *, folded: bool) -> Table:
    (stem, counted, measures), rows, has_ratios = _TABLES[question.kind], [], False
    for at in evidence.answering(question):
        for model in _models(evidence, question, at):
            for title, estimates in _results(at, model, measures).items():
                sizes = [next(each for each in estimates if each.applies).count_cell()]
                sizes += [estimates[0].count_cell("events")] * bool(counted)
                values = [estimate.cell() for estimate in estimates]
                rows.append(Row([title, *sizes, *values], at.captioned(model)))
                has_ratios |= measures[-1] == _HR and estimates[-1].applies
    note = "HR: crude hazard ratio for an incident event, per SD of the score." * has_ratios
    note += evidence.if_rounded(" A subgroup too small for any estimate is not named.")
    columns = ["Subgroup", evidence.unit_heading, *filter(None, [counted])]
    columns += [f"{measure.heading} (95% CI)" for measure in measures]
    title = f"Results by subgroup: {evidence.subject(question)}"
    return Table(stem + question.suffix, title, columns, rows, note.strip(), folded)


def subgroups(evidence: Evidence) -> Section:
    blocks: list[Block] = []
    for question in evidence.own_questions:
        figure = _figure(evidence, question)
        blocks += [figure, _table(evidence, question, folded=bool(figure))]
    return Section("Subgroups", blocks)
