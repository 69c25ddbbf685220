"""Results within subgroups."""

from typing import NamedTuple

from cvd_app.report import names
from cvd_app.report.blocks import Block, Figure, Row, Section, Table
from cvd_app.report.evaluation import Evaluation
from cvd_app.report.evidence import Evidence
from cvd_app.report.forest import Entry, forest
from cvd_app.report.questions import Question
from cvd_core.outputs.statistic_names import SCORE_PER_SD
from cvd_core.results import ALL

LATENT = "latent_months="
_MOST_IN_A_FIGURE = 20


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


def _blocks(evidence: Evidence, question: Question) -> list[Block]:
    stem, counted, measures = _TABLES[question.kind]
    rows, entries, drawn = [], [], None
    for at in evidence.answering(question):
        for place, model in enumerate(
            question.featured(at)[:2] if evidence.study else question.featured(at)
        ):
            found = {
                title: estimates
                for subset, title in _subgroups(at).items()
                for estimates in [
                    [at.estimate(model, m.statistic, m.term, subset) for m in measures]
                ]
                if any(estimate.applies for estimate in estimates)
            }
            if not any(any(estimates) for estimates in list(found.values())[1:]):
                continue
            for title, estimates in found.items():
                first = next(estimate for estimate in estimates if estimate.applies)
                sizes = [first.count_cell(), *[estimates[0].count_cell("events")] * bool(counted)]
                rows.append(
                    Row([title, *sizes, *(e.cell() for e in estimates)], at.captioned(model))
                )
            if drawn is None:
                drawn = next(i for i in range(len(measures)) if any(e[i] for e in found.values()))
            points = [Entry(title, each[drawn]) for title, each in found.items() if each[drawn]]
            if points and not place:
                entries += [Entry(at.captioned(model)), *points[:_MOST_IN_A_FIGURE]]
    measure, name = measures[drawn or 0], stem + question.suffix
    subject = evidence.subject(question)
    note = "With 95% intervals." + evidence.if_rounded(
        " A subgroup too small for any estimate is not named."
    )
    if _HR in measures and any(getattr(row.cells[-1], "text", "") for row in rows):
        note += (
            " HR: crude hazard ratio for an incident event, per standard deviation of the score."
        )
    columns = ["Subgroup", evidence.unit_heading, *filter(None, [counted])]
    columns += [f"{measure.heading} (95% CI)" for measure in measures]
    caption = "With 95% intervals. The table below also has the subgroups that are not drawn."
    return [
        Figure(
            name,
            f"{measure.heading} by subgroup: {subject}",
            caption,
            forest(entries, measure.heading, measure.null),
        ),
        Table(name, f"Results by subgroup: {subject}", columns, rows, note, folded=bool(entries)),
    ]


def subgroups(evidence: Evidence) -> Section:
    return Section(
        "Subgroups", [block for q in evidence.own_questions for block in _blocks(evidence, q)]
    )
