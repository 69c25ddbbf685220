"""What is gained by abstaining on uncertain rows."""

from functools import partial

import pandas as pd

from cvd_app.report import drawing
from cvd_app.report.blocks import Block, Figure, Gap, Row, Section, Table
from cvd_app.report.drawing import Canvas
from cvd_app.report.evaluation import Evaluation
from cvd_app.report.evidence import Evidence
from cvd_core.catalogue import THRESHOLD
from cvd_core.results import CONFIDENT

_RULES = {"uncertainty": "least uncertain", "distance": f"furthest from {THRESHOLD}"}


def _curves(at: Evaluation) -> dict[str, pd.DataFrame]:
    curves = {}
    for model in at.featured:
        for rule, wording in _RULES.items():
            rows = at.rows("coverage", model, rule=rule)
            if rows["auroc"].count() > 1:
                curves[f"{model}, {wording}"] = rows.assign(kept=100 * rows["n"] / rows["n"].max())
    return curves


def _draw(panels: list[tuple[Evaluation, dict[str, pd.DataFrame]]]) -> Canvas:
    most = max(len(curves) for _, curves in panels)
    figure, all_axes = drawing.panels([at.title for at, _ in panels], lines_below=most, left=0.75)
    for axes, (_, curves) in zip(all_axes, panels, strict=True):
        lines = [
            axes.plot(curve["kept"], curve["auroc"].round(3), **drawing.series(index))[0]
            for index, curve in enumerate(curves.values())
        ]
        axes.set(xlabel="Coverage: share of rows kept, %", ylabel="AUROC", xlim=(0, 100))
        drawing.legend(axes, lines, list(curves))
    return figure


def _table(evidence: Evidence) -> Block:
    rows = [
        Row(
            [
                model,
                at.estimate(model, "auroc_delong").cell(3),
                at.coverage(model),
                at.estimate(model, "auroc_delong", subset=CONFIDENT).cell(3),
                at.estimate(model, "auroc_same_coverage", subset=CONFIDENT).cell(3),
            ],
            at.group,
        )
        for at in evidence.evaluations
        for model, subset in at.with_confident(at.models)
        if subset == CONFIDENT
    ]
    if not rows:
        return Gap("There is no confident subset, because no score has an uncertainty interval.")
    return Table(
        "confident-subsets",
        "AUROC on the confident subset",
        ["Model", "All rows", "Coverage", "Confident rows", f"As many, {_RULES['distance']}"],
        rows,
        "With DeLong 95% intervals. If the last two columns agree, the uncertainty interval picks "
        "out easy rows no better than the score alone does.",
    )


def coverage(evidence: Evidence) -> Section:
    panels = [(at, curves) for at in evidence.evaluations if (curves := _curves(at))]
    figure = Figure(
        "coverage",
        "AUROC against coverage",
        "Moving left, more of the least certain rows are set aside. Curves end where few cases or "
        "controls are left.",
        partial(_draw, panels),
    )
    gap = Gap(evidence.why_not("There are no curves of AUROC against coverage", "brier"))
    return Section("Uncertainty", [_table(evidence), figure if panels else gap])
