"""A study that is the paper's, beside the estimates that the paper states in its text."""

from dataclasses import replace
from typing import NamedTuple

from cvd_app.report import cells
from cvd_app.report.blocks import Row, Section, Table
from cvd_app.report.evaluation import Estimate, Evaluation
from cvd_app.report.evidence import Evidence
from cvd_core.models import CONFIDENT_SUBSETS
from cvd_core.results import ALL, CONFIDENT

CITATION = "Lee et al., npj Digital Medicine, 2023"


class Published(NamedTuple):
    split: str
    model: str
    limits: tuple[float, float, float]
    measure: str = "AUROC"
    statistic: str = "auroc"
    term: str = ""
    subset: str = ALL


_TOP_DECILE = ("Odds ratio, decile 10 against 1", "decile_or", "10")
_PUBLISHED = (
    Published("internal", "clinical", (0.766, 0.747, 0.783)),
    Published("internal", "ensemble", (0.788, 0.772, 0.804)),
    Published("internal", "multimodal", (0.781, 0.766, 0.798)),
    Published("internal", "clinical", (21.58, 14.13, 32.94), *_TOP_DECILE),
    Published("internal", "multimodal", (43.51, 26.99, 70.15), *_TOP_DECILE),
    Published("external", "clinical", (0.849, 0.830, 0.868)),
    Published("external", "multimodal", (0.872, 0.857, 0.886)),
    Published("external", "pce", (0.677, 0.658, 0.696)),
    Published(
        "external",
        "noninvasive_all",
        (5.24, 4.02, 6.82),
        "Hazard ratio, positive with high PCE",
        "hr",
        "pce_high_positive",
    ),
    Published(
        "external",
        "noninvasive_all",
        (2.10, 1.24, 3.54),
        "Hazard ratio, positive with low or borderline PCE",
        "hr",
        "pce_low_borderline_positive",
    ),
    Published(
        "external",
        "noninvasive_all",
        (6.28, 4.72, 8.34),
        "Hazard ratio, positive against negative",
        "hr",
        "positive",
        CONFIDENT,
    ),
)
_THEIR_COHORTS = {"internal": "Samsung Medical Center", "external": "UK Biobank"}


def _ours(at: Evaluation, theirs: Published) -> Estimate:
    ours = at.estimate(theirs.model, theirs.statistic, theirs.term, theirs.subset)
    if theirs.statistic == "decile_or" and ours:
        pooled = int(at.rows("deciles", theirs.model)["highest"].iloc[0])
        if pooled > 1:
            return replace(ours, note=f"against deciles 1 to {pooled}, which had to be pooled")
    return ours


def beside_the_paper(evidence: Evidence) -> Section:
    rows = []
    for at in evidence.evaluations(evidence.primary):
        for theirs in (each for each in _PUBLISHED if each.split == at.split):
            ours = _ours(at, theirs)
            if not (ours.applies and theirs.model in evidence.paper_numbers):
                continue
            numbers = CONFIDENT_SUBSETS if theirs.subset == CONFIDENT else evidence.paper_numbers
            name = f"{numbers[theirs.model]}: {at.label(theirs.model, theirs.subset, 'harrell_c')}"
            quoted = cells.interval(*theirs.limits, 3 if theirs.statistic == "auroc" else 2)
            group = f"{at.title} (the paper: {_THEIR_COHORTS[at.split]})"
            rows.append(Row([name, theirs.measure, quoted, ours.cell()], group))
    table = Table(
        "paper",
        "The paper's published estimates beside this run's",
        ["Model", "Measure", "Published in the paper (95% CI)", "This run (95% CI)"],
        rows,
        f"The third column is quoted from the text of {CITATION}, and was not computed here. The "
        "cohorts, weights and some rules differ, so neither column is a test of the other.",
    )
    return Section("Beside the paper", [table])
