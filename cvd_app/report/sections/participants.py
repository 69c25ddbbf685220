"""Who was studied: the flow of each cohort, its characteristics, follow-up and what was missing."""

from functools import partial

import pandas as pd

from cvd_app.report import cells, names
from cvd_app.report.blocks import Block, Figure, Row, Section, Table, by_group
from cvd_app.report.evaluation import Evaluation
from cvd_app.report.evidence import Evidence
from cvd_app.report.flow_diagram import draw_flow
from cvd_app.report.sections.characteristics import (
    Group,
    characteristics,
    groups_of,
    missing_values,
)
from cvd_app.report.study_record import StudyRecord
from cvd_app.report.wording.cohorts import step_title
from cvd_core.outputs.cohort_facts import CohortFacts

_COUNTED = ["people", "photographs"]
_LEFT = ["Step", "People left", "Photographs left"]


def attrition(evidence: Evidence, cohort: CohortFacts, outcome: str) -> pd.DataFrame:
    """What each step removed is a difference of the counts shown, so it tells nothing further."""
    steps = pd.DataFrame([step.model_dump() for step in cohort.outcomes[outcome].attrition])
    steps = steps[(steps["step"] != "withdrawn") | cohort.has_withdrawal_list]
    left = evidence.disclosure.counts(steps[_COUNTED])
    is_common = evidence.disclosure.difference(left["people"].shift(), left["people"]) > 0
    titles = [
        step_title(step, outcome, is_common=common or evidence.disclosure.exact)
        for step, common in zip(steps["step"], is_common, strict=True)
    ]
    table = left.assign(step=titles)
    if not cohort.rules:
        # A manifest has a reason only if someone has it, so listing it would tell of a few people.
        is_given = steps["step"].str.fullmatch("listed|withdrawn|filter_.*")
        table = table[is_given | left.fillna(0).diff().any(axis=1)]
    table = table[table["step"] != table["step"].shift(-1)]
    removed = evidence.disclosure.difference(table[_COUNTED].shift(), table[_COUNTED])
    return table.assign(people_removed=removed[:, 0], photographs_removed=removed[:, 1])


def _left(steps: pd.DataFrame, group: str = "") -> list[Row]:
    return [
        Row([step, *map(cells.count, counts)], group)
        for step, *counts in steps[["step", *_COUNTED]].to_numpy()
    ]


def _flow(evidence: Evidence, name: str, cohort: CohortFacts, groups: list[Group]) -> list[Block]:
    steps = attrition(evidence, cohort, evidence.primary)
    splits: dict[str, list[str]] = {}
    for group in groups:
        people, photographs = (cells.count(group.count(what)).text for what in _COUNTED)
        line = f"{people} {group.noun}, {photographs} photographs"
        splits.setdefault(names.SPLITS[group.split], []).append(line)
    is_balanced = any(s.balanced for s in evidence.facts.samples if s.cohort == name)
    caption = (
        "A person is excluded when their last photograph is." * (len(steps) > 1)
        + " The lowest boxes count each person once"
        + (", after the controls of internal validation were undersampled." if is_balanced else ".")
        + f" This is the flow for {evidence.outcome_title(evidence.primary)}."
        * (len(evidence.facts.outcomes) > 1)
        + evidence.if_rounded(" Counts are rounded one by one, so parts may not add up exactly.")
        + evidence.if_rounded(f" {cells.DIFFERENCES}") * (len(steps) > 1)
    )
    others = [
        row
        for outcome in evidence.facts.outcomes[1:]
        if outcome in cohort.outcomes
        for title in [names.capitalised(evidence.outcome_title(outcome))]
        for row in _left(attrition(evidence, cohort, outcome), title)
    ]
    draw, further = partial(draw_flow, name, steps, splits), f"Attrition for other outcomes: {name}"
    return [
        Figure(f"flow-{name}", f"Flow of participants: {name}", caption.strip(), draw),
        Table(f"flow-{name}", f"Attrition: {name}", _LEFT, _left(steps), folded=True),
        Table(f"outcome-flow-{name}", further, _LEFT, others, folded=True),
    ]


def _follow_up_row(evidence: Evidence, at: Evaluation) -> Row | None:
    """Of the people whom the leading model scored."""
    leads = (question.lead_at(at) or "" for question in evidence.questions)
    if not (models := at.having("person_years", [*leads, *evidence.facts.models])):
        return None
    years, rate, median = (
        at.estimate(models[0], name) for name in ("person_years", "event_rate", "median_follow_up")
    )
    title = names.capitalised(evidence.named_outcome(at.outcome) or "")
    sizes = [rate.count_cell(), rate.count_cell("events")]
    times = [median.cell(), cells.count(years.value)]
    return Row([title, models[0], *sizes, *times, rate.cell()], at.group)


def _follow_up(evidence: Evidence) -> Table:
    evaluations = (
        at for outcome in evidence.facts.outcomes for at in evidence.evaluations(outcome)
    )
    rows = [row for at in evaluations if (row := _follow_up_row(evidence, at))]
    return Table(
        "follow-up",
        "Follow-up of those at risk",
        [
            *("Outcome", "Scored by", evidence.unit_heading, "Events", "Median years"),
            *("Person-years", "Events per 1,000 person-years (95% CI)"),
        ],
        by_group(rows),
        "The median is by reverse Kaplan-Meier."
        * ("reverse_kaplan_meier" in evidence.computed.estimators)
        + evidence.if_rounded(" Person-years are rounded, and rates follow the rounded counts."),
    )


def _analysed(evidence: Evidence) -> Table:
    if evidence.study:
        headings = {
            "photographs": "Eligible photographs",
            "unscored": "Without a score",
            "seen_in_training": "Of people seen in training",
            "copies": "Copies of training photographs",
        }
    else:
        headings = {
            "photographs": "Rows",
            "no_outcome": "Without a label or follow-up",
            "unscored": "Without a score",
        }
    headings["people"] = "People analysed"
    rows = [
        Row([model, *map(cells.count, sizes)], at.group)
        for at in evidence.evaluations(evidence.primary)
        for model, *sizes in at.tables["samples"][["model", *headings]]
        .fillna(evidence.disclosure.counts(0))
        .to_numpy()
    ]
    title, columns = "What each model was evaluated on", ["Model", *headings.values()]
    return Table("analysed", title, columns, rows, folded=bool(evidence.study))


def _unscored(evidence: Evidence, study: StudyRecord) -> Table:
    rows = [
        Row([model, status.replace("_", " "), reason, cells.count(photographs)], name)
        for name, cohort in study.cohorts.items()
        for model, status, reason, exact in cohort.unscored.to_numpy()
        if (photographs := evidence.disclosure.counts(exact)) > 0
    ]
    return Table(
        "unscored",
        "Why photographs have no score",
        ["Model", "Status", "Reason", "Photographs"],
        rows,
        "Of all photographs, excluded ones too."
        + evidence.if_rounded(" Rare reasons are not listed."),
        folded=True,
    )


def _imputed(evidence: Evidence, study: StudyRecord) -> Table:
    """Every input of a model that imputes has a row, so that a row does not tell of anyone."""
    rows = []
    for name, model in study.models.items():
        scored = (cohort.scoring.imputed.get(name, {}) for cohort in study.cohorts.values())
        filled = [evidence.disclosure.counts(pd.Series(each, dtype=int)) for each in scored]
        for covariate in (c.name for c in model.index.covariates if c.fill is not None):
            counts = [each.get(covariate, evidence.disclosure.counts(0)) for each in filled]
            training = cells.stored_count(model.index.imputed.get(covariate, 0))
            rows.append(Row([name, names.heading(covariate), training, *map(cells.count, counts)]))
    columns = ["Model", "Input", "Training rows", *(f"Scored in {name}" for name in study.cohorts)]
    return Table("imputed", "Rows in which an input was imputed", columns, rows)


def participants(evidence: Evidence) -> Section:
    study = evidence.study
    if not study:
        return Section("Participants", [_analysed(evidence), _follow_up(evidence)])
    blocks: list[Block] = []
    for name, cohort in study.cohorts.items():
        groups = groups_of(evidence, name)
        blocks += _flow(evidence, name, cohort.facts, groups)
        blocks += [characteristics(evidence, name, groups), missing_values(evidence, name, groups)]
    blocks += [_follow_up(evidence), _imputed(evidence, study)]
    return Section("Participants", [*blocks, _analysed(evidence), _unscored(evidence, study)])
