"""The leading score against each of several outcomes."""

from cvd_app.report import cells, names
from cvd_app.report.blocks import Figure, Row, Section, Table
from cvd_app.report.evaluation import Estimate, Evaluation
from cvd_app.report.evidence import Evidence
from cvd_app.report.forest import Entry, forest
from cvd_app.report.questions import Question
from cvd_app.report.sections.added_value import ADDED_C
from cvd_core.outputs.statistic_names import SCORE_PER_SD


def across_outcomes(evidence: Evidence, at: Evaluation) -> dict[str, Evaluation]:
    """The evaluations of the same cohort and split, by the title of their outcome."""
    return {
        evidence.outcome_title(outcome): other
        for outcome in evidence.facts.outcomes
        for other in evidence.evaluations(outcome)
        if (other.cohort, other.split) == (at.cohort, at.split)
    }


def hazard_ratios(
    evidence: Evidence, at: Evaluation, model: str
) -> tuple[dict[str, Estimate], str]:
    """A score's ratio per SD for each outcome, and how they are adjusted, in words."""
    each = across_outcomes(evidence, at)
    for statistic in ("hr_adjusted", "hr"):
        ratios = {title: of.estimate(model, statistic, SCORE_PER_SD) for title, of in each.items()}
        if any(ratios.values()):
            kept = dict.fromkeys(name for ratio in ratios.values() for name in ratio.covariates)
            return ratios, f"adjusted for {names.listed(kept)}" if kept else "not adjusted"
    return {}, ""


def leading_question(evidence: Evidence) -> Question | None:
    """The first whose score is set against every outcome. A predicted number's gap has its own."""
    scores = [question for question in evidence.questions if question.kind != "value"]
    return scores[0] if scores and len(evidence.facts.outcomes) > 1 else None


def _row(at: Evaluation, title: str, model: str, baseline: str, ratio: Estimate) -> Row:
    concordance = at.estimate(model, "harrell_c")
    return Row(
        [
            names.capitalised(title),
            at.estimate(model, "auroc_delong").cell(),
            concordance.count_cell("events"),
            concordance.cell(),
            ratio.cell(),
            cells.p_value(ratio.q),
            at.estimate(model, ADDED_C, baseline).cell(),
        ],
        at.captioned(model),
    )


def several_outcomes(evidence: Evidence) -> Section:
    question = leading_question(evidence)
    rows, entries, areas, adjustments, baselines = [], [], [], {}, {}
    for at in evidence.answering(question) if question else []:
        if not (question and (model := question.lead_at(at))):
            continue
        ratios, adjusted = hazard_ratios(evidence, at, model)
        baseline, each = question.models[model].baseline or "", across_outcomes(evidence, at)
        rows += [_row(of, t, model, baseline, ratios.get(t, Estimate())) for t, of in each.items()]
        heading = Entry(at.captioned(model))
        aurocs = {title: of.estimate(model, "auroc_delong") for title, of in each.items()}
        for drawn, estimates in ((entries, ratios), (areas, aurocs)):
            found = [Entry(names.capitalised(t), e) for t, e in estimates.items() if e.applies]
            drawn += [heading, *found] if found else []
        adjustments[adjusted], baselines[baseline] = None, None
    note = ""
    if entries:
        note = (
            "Hazard ratios (HR) for an incident event are per standard deviation of the score, "
            f"{names.listed(filter(None, adjustments), 'or')}."
        )
    details = " q: the P value after Benjamini and Hochberg's correction over the outcomes." * bool(
        entries
    )
    if against := [name for name in baselines if name and entries]:
        details += f" The gain in C is over {names.listed(against, 'or')}, corrected for optimism."
    columns = ["Outcome", "Prevalent AUROC (95% CI)", "Events", "Harrell's C (95% CI)"]
    columns += ["HR (95% CI)", "q", "Gain in C (95% CI)"]
    draw = forest(entries, "Hazard ratio per SD", 1) or forest(areas, "AUROC", 0.5)
    title, caption = "One score against each outcome", note or "AUROCs for prevalent disease."
    blocks = [
        Figure("outcomes", title, caption, draw),
        Table("outcomes", title, columns, rows, note + details),
    ]
    return Section("All outcomes", blocks if draw else [])
