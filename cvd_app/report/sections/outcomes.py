"""The leading score against each of several outcomes."""

from collections.abc import Iterator
from dataclasses import dataclass

from cvd_app.report import cells, names
from cvd_app.report.blocks import Figure, Row, Section, Table
from cvd_app.report.evaluation import Estimate, Evaluation
from cvd_app.report.evidence import Evidence
from cvd_app.report.forest import forest, headed
from cvd_app.report.sections.added_value import ADDED_C
from cvd_core.outputs.statistic_names import SCORE_PER_SD


@dataclass(frozen=True)
class Comparison:
    """One score in one cohort and split, against every outcome."""

    at: Evaluation
    model: str
    baseline: str
    outcomes: dict[str, Evaluation]
    """By title."""

    @property
    def ratios(self) -> dict[str, Estimate]:
        """Per standard deviation, and adjusted where the score has such ratios."""
        adjusted, crude = (
            {
                title: at.estimate(self.model, name, SCORE_PER_SD)
                for title, at in self.outcomes.items()
            }
            for name in ("hr_adjusted", "hr")
        )
        return adjusted if any(adjusted.values()) else crude

    @property
    def adjustment(self) -> str:
        kept = dict.fromkeys(name for ratio in self.ratios.values() for name in ratio.covariates)
        return f"adjusted for {names.listed(kept)}" if kept else "not adjusted"

    def rows(self) -> Iterator[Row]:
        for (title, at), ratio in zip(self.outcomes.items(), self.ratios.values(), strict=True):
            concordance = at.estimate(self.model, "harrell_c")
            estimates = [
                at.estimate(self.model, "auroc_delong").cell(),
                *(concordance.count_cell("events"), concordance.cell()),
                *(ratio.cell(), cells.p_value(ratio.q)),
                at.estimate(self.model, ADDED_C, self.baseline).cell(),
            ]
            yield Row([names.capitalised(title), *estimates], self.at.captioned(self.model))


def comparisons(evidence: Evidence) -> list[Comparison]:
    """Of the first question's lead. A predicted number's gap has a section of its own."""
    scores = [question for question in evidence.own_questions if question.kind != "value"]
    return [
        Comparison(at, model, question.models[model].baseline or "", evidence.across_outcomes(at))
        for question in scores[:1]
        for at in evidence.answering(question)
        if (model := question.lead_at(at)) and len(evidence.facts.outcomes) > 1
    ]


def several_outcomes(evidence: Evidence) -> Section:
    found = comparisons(evidence)
    ratios, areas = [], []
    for each in found:
        for (title, at), ratio in zip(each.outcomes.items(), each.ratios.values(), strict=True):
            labels = (at.captioned(each.model), names.capitalised(title))
            ratios.append((*labels, ratio))
            areas.append((*labels, at.estimate(each.model, "auroc_delong")))
    note, details = "AUROCs for prevalent disease, with 95% intervals.", ""
    if draw := forest(headed(ratios), "Hazard ratio per SD", 1):
        adjustments = names.listed(dict.fromkeys(each.adjustment for each in found), "or")
        note = f"Hazard ratios (HR) for an incident event, per SD of the score, {adjustments}."
        details = " q: the P value after Benjamini and Hochberg's correction over the outcomes."
        if against := dict.fromkeys(each.baseline for each in found if each.baseline):
            details += f" The gain in C is over {names.listed(against, 'or')}, less its optimism."
    elif not (draw := forest(headed(areas), "AUROC", 0.5)):
        return Section("All outcomes", [])
    title, rows = "One score against each outcome", [row for each in found for row in each.rows()]
    columns = ["Outcome", "Prevalent AUROC (95% CI)", "Events", "Harrell's C (95% CI)"]
    columns += ["HR (95% CI)", "q", "Gain in C (95% CI)"]
    table = Table("outcomes", title, columns, rows, note + details)
    return Section("All outcomes", [Figure("outcomes", title, note, draw), table])
