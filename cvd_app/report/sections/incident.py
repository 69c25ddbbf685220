"""Scores against incident events in the people at risk, over all of their follow-up."""

from dataclasses import dataclass

import numpy as np

from cvd_app.report import cells, names
from cvd_app.report.blocks import Block, Figure, Row, Section, Table
from cvd_app.report.cells import WITHHELD, Cell
from cvd_app.report.disclosure.life_tables import CLOSE_ENOUGH
from cvd_app.report.evaluation import REFERENCE, Estimate, Evaluation, ratio_cell
from cvd_app.report.evidence import Evidence
from cvd_app.report.forest import Entry, forest
from cvd_app.report.questions import Question
from cvd_app.report.sections.added_value import added_value_table
from cvd_app.report.sections.survival import survival_figure
from cvd_core.models import CONFIDENT_SUBSETS
from cvd_core.outputs.statistic_names import SCORE_PER_SD
from cvd_core.results import ALL, CONFIDENT, GROUPINGS, LANDMARK, MERGED_PCE_CATEGORIES

_GROUPING_TITLES = {
    "risk_groups": "by score",
    "predicted_class": "by predicted class",
    "pce_categories": "by category of 10-year risk",
    "pce_by_class": "crossed with PCE category",
}
_INCIDENCE_YEARS = 5


@dataclass(frozen=True)
class Contrast:
    """One model's division of the people at risk into groups."""

    at: Evaluation
    model: str
    subset: str
    grouping: str

    @property
    def title(self) -> str:
        label = self.at.label(self.model, self.subset, "harrell_c")
        return f"{label}, {_GROUPING_TITLES[self.grouping]}"

    def estimate(self, statistic: str, term: str) -> Estimate:
        return self.at.estimate(self.model, statistic, term, self.subset)

    def ratios(self, statistic: str) -> list[Estimate]:
        """Of each group; all blank if the statistic does not apply."""
        others = [self.estimate(statistic, group) for group in GROUPINGS[self.grouping][1:]]
        return [REFERENCE if any(ratio.applies for ratio in others) else Estimate(), *others]

    def sizes(self) -> np.ndarray:
        rows = self.at.rows("groups", self.model, self.subset, grouping=self.grouping)
        return rows[["n", "events"]].to_numpy(float)


def _followed_models(evidence: Evidence, at: Evaluation, asked: list[Question]) -> list[str]:
    """Each question's lead, and the models that the paper follows up."""
    if not evidence.study:
        return at.having("harrell_c", (model for q in asked for model in q.featured(at)))
    own = [question for question in asked if question in evidence.own_questions] or asked
    leads = [lead for question in own if (lead := question.lead_at(at))]
    in_paper = [model for model in CONFIDENT_SUBSETS if model in evidence.paper_numbers]
    return at.having("harrell_c", dict.fromkeys([*leads, *in_paper]))


def _contrasts(evidence: Evidence, at: Evaluation, models: list[str]) -> list[Contrast]:
    kinds = ((ALL, "risk_groups"), (ALL, "predicted_class"), (CONFIDENT, "predicted_class"))
    wanted = [Contrast(at, model, *kind) for model in models for kind in kinds]
    wanted.append(Contrast(at, "pce", ALL, "pce_categories"))
    if evidence.paper_numbers:
        # The paper crosses the PCE with its two final models, which come last.
        wanted += [Contrast(at, model, ALL, "pce_by_class") for model in models[-2:]]
    return [contrast for contrast in wanted if (contrast.sizes()[:, 0] > 0).any()]


def _incidence(contrast: Contrast, group: str, years: float) -> Cell:
    curve = contrast.at.survival(contrast.model, contrast.subset, contrast.grouping, group)
    then = curve[(curve["years"] == years) & (curve["error"] <= CLOSE_ENOUGH)]["incidence"].dropna()
    if then.empty:
        is_exact = contrast.at.disclosure.exact
        return cells.absent("nobody was followed that long" if is_exact else WITHHELD)
    percent = float(f"{100 * then.iloc[0]:.2g}")
    return Cell(f"{percent:g}%", {" %": percent})


def _adjustments(estimates: list[Estimate]) -> str:
    sets = dict.fromkeys(names.listed(e.covariates) for e in estimates if e and e.covariates)
    return f" Adjusted for {'; or for '.join(sets)}." if sets else ""


def _by_group(evidence: Evidence, at: Evaluation, contrasts: list[Contrast], suffix: str) -> Table:
    counts = at.tables["survival"]
    longest = counts.loc[counts["at_risk"] > 0, "years"].max()
    years = min(_INCIDENCE_YEARS, longest // 1 or longest)
    rows = [
        Row(
            [
                names.GROUPS[group],
                *map(cells.count, sizes),
                _incidence(contrast, group, years),
                *map(ratio_cell, ratios),
            ],
            contrast.title,
        )
        for contrast in contrasts
        for group, sizes, *ratios in zip(
            GROUPINGS[contrast.grouping],
            contrast.sizes(),
            contrast.ratios("hr"),
            contrast.ratios("hr_adjusted"),
            strict=True,
        )
    ]
    columns = ["Group", evidence.unit_heading, "Events", f"Incidence by year {years:g}"]
    columns += ["Crude HR (95% CI)", "Adjusted HR (95% CI)"]
    note = (
        "HR: hazard ratio from a Cox model."
        + _adjustments([ratio for c in contrasts for ratio in c.ratios("hr_adjusted")])
        + " Incidence is cumulative (Aalen-Johansen)"
        + evidence.if_rounded(", from rounded counts")
        + "."
        + evidence.like_paper("Table 3")
    )
    title = at.captioned("Incident events by risk group")
    return Table(at.file_name("hazard-ratios") + suffix, title, columns, rows, note)


def _forest(at: Evaluation, contrasts: list[Contrast], suffix: str) -> Figure:
    entries = []
    for contrast in contrasts:
        ratios = contrast.ratios("hr")
        if any(ratios[1:]):
            groups = (names.GROUPS[group] for group in GROUPINGS[contrast.grouping])
            entries += [Entry(contrast.title), *map(Entry, groups, ratios)]
    return Figure(
        at.file_name("hazard-ratios") + suffix,
        at.captioned("Crude hazard ratios for an incident event"),
        "From the table above, on a logarithmic axis.",
        # A single contrast is read as easily from the table.
        forest(entries, "Hazard ratio", 1) if len(contrasts) > 1 else None,
    )


def _within_pce(evaluations: list[Evaluation], models: list[str], suffix: str) -> Table:
    subsets = [f"pce={category}" for category in MERGED_PCE_CATEGORIES]
    rows = [
        Row([model, *(ratio.cell() for ratio in ratios)], at.group)
        for at in evaluations
        for model in models
        for ratios in [[at.estimate(model, "hr", "positive", subset) for subset in subsets]]
        if any(ratios)
    ]
    return Table(
        f"within-pce{suffix}",
        "Predicted positive against predicted negative, within each PCE category",
        ["Model", *map(names.subgroup_title, subsets)],
        rows,
        "Crude hazard ratios with 95% intervals. PCE: the Pooled Cohort Equations' 10-year risk.",
    )


def _per_sd(evidence: Evidence, outcome: str, models: list[str], suffix: str) -> Table:
    rows, fits, has_landmark = [], [], False
    for at in evidence.evaluations(outcome):
        for model in at.listing("harrell_c", models):
            crude = [at.estimate(model, "harrell_c"), at.estimate(model, "hr", SCORE_PER_SD)]
            full, late = (
                at.estimate(model, "hr_risk_factors", SCORE_PER_SD, s) for s in (ALL, LANDMARK)
            )
            adjusted = [full.count_cell(), full.cell(), late.cell()]
            rows.append(Row([model, *(each.cell() for each in crude), *adjusted], at.group))
            fits.append(full)
            has_landmark |= late.applies
    note = "Hazard ratios (HR) are per standard deviation of the score, with 95% intervals."
    if adjustments := _adjustments(fits):
        unit = evidence.unit_heading.lower()
        note += f"{adjustments} That takes the “complete” {unit}, who have every covariate."
    if has_landmark:
        early = names.years(evidence.facts.landmark_years)
        note += f" The landmark analysis leaves out the first {early}, when an event may be "
        note += "disease that was already there."
    columns = ["Model", "Harrell's C (95% CI)", "Crude HR", "Complete", "Adjusted HR"]
    title = "Harrell's C and hazard ratios of each score"
    return Table(f"added-value{suffix}", title, [*columns, "Adjusted HR, landmark"], rows, note)


def _c_differences(evidence: Evidence, outcome: str, question: Question, suffix: str) -> Table:
    rows = [
        Row([model, other, gap.count_cell(), gap.cell(), gap.p_cell()], at.group)
        for at in evidence.evaluations(outcome)
        for model in at.having("harrell_c", question.featured(at)[:1])
        for other in at.terms(model, "harrell_c_difference")
        for gap in [at.estimate(model, "harrell_c_difference", other)]
    ]
    return Table(
        f"c-differences{suffix}",
        "Paired differences in Harrell's C",
        ["Model", "Minus", evidence.unit_heading, "Difference (95% CI)", "P"],
        rows,
        "Of the scores alone, on the rows at risk that both models scored.",
    )


def _tests(contrasts: list[Contrast], suffix: str) -> Table:
    statistics = ("logrank", "proportional_hazards", "proportional_hazards_adjusted")
    rows = [
        Row([contrast.title, *(test.p_cell() for test in tests)], contrast.at.group)
        for contrast in contrasts
        for tests in [[contrast.estimate(name, contrast.grouping) for name in statistics]]
        if any(tests)
    ]
    return Table(
        f"survival-tests{suffix}",
        "P values of log-rank and proportional-hazards tests",
        ["Groups", "Log-rank", "Proportional hazards, crude", "Proportional hazards, adjusted"],
        rows,
        "A small P for proportional hazards means that the ratio changes with time, and the one "
        "reported is an average.",
        folded=True,
    )


def incident(evidence: Evidence, outcome: str) -> Section:
    """For the models that predict this outcome, whether as prevalent disease or as a risk."""
    asked = [q for q in evidence.questions if q.outcome == outcome and q.kind != "value"]
    if not asked:
        return Section("", [])
    suffix = asked[0].suffix
    models = [model for model in evidence.facts.models if any(model in q.models for q in asked)]
    blocks: list[Block] = [
        added_value_table(evidence, question, "incremental-value")
        for question in asked
        if question.kind != "risk"
    ]
    blocks.append(_per_sd(evidence, outcome, models, suffix))
    blocks.append(_c_differences(evidence, outcome, asked[0], suffix))
    all_contrasts = []
    for at in evidence.evaluations(outcome):
        if followed := _followed_models(evidence, at, asked):
            contrasts = _contrasts(evidence, at, followed)
            all_contrasts += contrasts
            blocks.append(survival_figure(evidence, at, followed, suffix))
            blocks += [_by_group(evidence, at, contrasts, suffix), _forest(at, contrasts, suffix)]
    blocks.append(_within_pce(evidence.evaluations(outcome), models, suffix))
    blocks.append(_tests(all_contrasts, suffix))
    title = names.capitalised(evidence.disease("incident", outcome))
    return Section(title, blocks, f"incident{suffix}")
