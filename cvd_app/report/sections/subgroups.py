"""Results within subgroups, and under other latent periods."""

from functools import partial

from cvd_app.report import names
from cvd_app.report.blocks import Block, Figure, Gap, Row, Section, Table, count
from cvd_app.report.evaluation import Evaluation
from cvd_app.report.evidence import Evidence
from cvd_app.report.forest import Entry, forest
from cvd_app.report.sections.outcomes import PER_SD
from cvd_core.results import ALL

_LATENT = "latent_months="
_MOST_IN_A_FIGURE = 20


def _subgroups(at: Evaluation) -> dict[str, str]:
    subsets = [subset for subset in at.subsets if "=" in subset and not subset.startswith(_LATENT)]
    titles = {subset: names.subgroup_title(subset) for subset in subsets}
    return {ALL: "Everyone"} | titles if titles else {}


def _subgroup_blocks(evidence: Evidence) -> list[Block]:
    rows, entries = [], []
    for at in evidence.evaluations:
        subgroups = _subgroups(at)
        for model in at.featured if subgroups else []:
            heading, drawn = at.captioned(model), []
            for subset, title in subgroups.items():
                auroc = at.estimate(model, "auroc", subset=subset)
                ratio = at.estimate(model, "hr", PER_SD, subset)
                cells = [count(auroc.n), count(auroc.events), auroc.cell(3), ratio.cell()]
                rows.append(Row([title, *cells], heading))
                drawn += [Entry(title, auroc)] if auroc else []
            if drawn and model == at.lead:
                entries += [Entry(heading), *drawn[:_MOST_IN_A_FIGURE]]
    if not rows:
        return [Gap("There are no subgroups: none is recorded, or each is too small to show.")]
    figure = Figure(
        "subgroups",
        "AUROC for present disease by subgroup",
        "With bootstrap 95% intervals; the dotted line is chance. The table below also lists "
        "subgroups that are not drawn. Expect less within an age band, where age helps little.",
        partial(forest, entries, "AUROC", ratio=False),
    )
    table = Table(
        "subgroups",
        "Results by subgroup",
        ["Subgroup", evidence.unit_heading, "Cases", "AUROC (95% CI)", "HR per SD (95% CI)"],
        rows,
        "HR: crude hazard ratio for a future event, per standard deviation of the score. A "
        "subgroup too small for any estimate is not named.",
        folded=bool(entries),
    )
    return [figure, table] if entries else [table]


def _latent_periods(evidence: Evidence) -> Block:
    subsets = sorted(
        {s for at in evidence.evaluations for s in at.subsets if s.startswith(_LATENT)}
    )
    rows = [
        Row([model, *(at.estimate(model, "auroc", subset=s).cell(3) for s in subsets)], at.group)
        for at in evidence.evaluations
        for model in at.scores
        if set(subsets) & set(at.subsets)
    ]
    if not rows:
        return Gap(
            "The latent period is not varied: the labels came ready-made, or cases are too few."
        )
    return Table(
        "latent-period",
        "AUROC by latent period",
        ["Model", *(f"{subset.removeprefix(_LATENT)} months" for subset in subsets)],
        rows,
        "A case was diagnosed at least this long before the photograph. The models are the same; "
        "only the labels of the validation rows change.",
    )


def subgroups(evidence: Evidence) -> Section:
    latent = [_latent_periods(evidence)] if evidence.study else []
    return Section("Subgroups", [*_subgroup_blocks(evidence), *latent])
