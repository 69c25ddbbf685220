"""Whether scores can be read as probabilities, and whether acting on them would help."""

from functools import partial

import pandas as pd

from cvd_app.report import drawing
from cvd_app.report.blocks import Block, Figure, Gap, Row, Section, Table
from cvd_app.report.drawing import Canvas
from cvd_app.report.evaluation import Evaluation
from cvd_app.report.evidence import Evidence
from cvd_app.report.ratios import smoothed

Panel = tuple[Evaluation, dict[str, pd.DataFrame]]
_CORRECTED = (
    "A corrected score is shifted to undo the undersampling of controls in training; it restores "
    "the training cohort's share of cases, not necessarily this one's."
)


def _table(evidence: Evidence) -> Block:
    rows = []
    for at in evidence.evaluations:
        for model in at.scores:
            for suffix, scale in (("", "as given"), ("_corrected", "corrected")):
                brier = at.estimate(model, "brier" + suffix)
                fits = (f"calibration_{part}{suffix}" for part in ("intercept", "slope"))
                cells = [at.estimate(model, statistic).cell() for statistic in fits]
                if brier or not suffix:
                    rows.append(Row([model, scale, *cells, brier.cell(3)], at.group))
    if not rows:
        return Gap("Calibration is not reported: risk equations do not predict present disease.")
    note = "A calibrated score has an intercept of 0 and a slope of 1; a negative intercept means "
    note += "that it is too high. A lower Brier score is better. "
    corrected = any(row.cells[1] == "corrected" for row in rows)
    note += (
        _CORRECTED if corrected else evidence.why_not("No score is corrected", "brier_corrected")
    )
    columns = ["Model", "Score", "Intercept (95% CI)", "Slope (95% CI)", "Brier score (95% CI)"]
    return Table("calibration", "Calibration for present disease", columns, rows, note)


def _calibration_curves(at: Evaluation) -> dict[str, pd.DataFrame]:
    curves = {}
    for model in at.featured:
        bands = at.rows("calibration", model)
        observed = bands["cases"] / (bands["cases"] + bands["controls"])
        for column, suffix, label in (
            ("mean_score", "", model),
            ("mean_corrected", "_corrected", f"{model}, corrected"),
        ):
            if len(bands) > 1 and at.estimate(model, "brier" + suffix):
                curves[label] = pd.DataFrame({"predicted": bands[column], "observed": observed})
    return curves


def _draw_calibration(panels: list[Panel]) -> Canvas:
    most = max(len(curves) for _, curves in panels)
    figure, all_axes = drawing.panels([at.title for at, _ in panels], lines_below=most, height=2.5)
    for axes, (_, curves) in zip(all_axes, panels, strict=True):
        axes.plot([0, 1], [0, 1], **drawing.GUIDE)
        lines = [
            axes.plot(c["predicted"], c["observed"], marker="os^D"[i % 4], **drawing.series(i))[0]
            for i, c in enumerate(curves.values())
        ]
        top = min(1.08 * max(curve.to_numpy().max() for curve in curves.values()), 1)
        axes.set(xlabel="Mean score", ylabel="Share with disease", xlim=(0, top), ylim=(0, top))
        drawing.legend(axes, lines, list(curves))
    return figure


def _decision_curves(at: Evaluation) -> dict[str, pd.DataFrame]:
    curves = {}
    for model in at.featured:
        counts, label = at.rows("decision", model, scale="corrected"), f"{model}, corrected"
        if counts.empty:
            counts, label = at.rows("decision", model, scale="score"), model
        counts = counts.iloc[::-1]  # So that the counts rise.
        referred = (counts["tp"] + counts["fp"]).to_numpy()
        true, false = (smoothed(counts[side], referred) for side in ("tp", "fp"))
        n = counts["cases"] + counts["controls"]
        odds = counts["threshold"] / (1 - counts["threshold"])
        curve = counts[["threshold"]].assign(
            benefit=((true - false * odds) / n).where(counts["tp"] > 0),
            everyone=(counts["cases"] - counts["controls"] * odds) / n,
        )
        if curve["benefit"].count() > 1 and counts["controls"].all():
            curves[label] = curve
    return curves


def _draw_decisions(panels: list[Panel]) -> Canvas:
    most = max(len(curves) for _, curves in panels) + 2
    figure, all_axes = drawing.panels([at.title for at, _ in panels], lines_below=most, left=0.75)
    for axes, (_, curves) in zip(all_axes, panels, strict=True):
        lines = [
            axes.plot(curve["threshold"], curve["benefit"], **drawing.series(index))[0]
            for index, curve in enumerate(curves.values())
        ]
        first = next(iter(curves.values()))
        lines += axes.plot(first["threshold"], first["everyone"], color=drawing.GREY, linewidth=1)
        lines.append(axes.axhline(0, **drawing.GUIDE))
        every = pd.concat(curves.values())
        top = 1.1 * max(every["benefit"].max(), every["everyone"].max(), 0.001)
        useful = every.loc[every["benefit"] > -0.2 * top, "threshold"].to_numpy().max(initial=0.05)
        axes.set(xlabel="Threshold probability", ylabel="Net benefit")
        axes.set(xlim=(0, min(useful + 0.05, 1)), ylim=(-0.2 * top, top))
        drawing.legend(axes, lines, [*curves, "Refer everyone", "Refer nobody"])
    return figure


def calibration(evidence: Evidence) -> Section:
    calibrated = [(at, c) for at in evidence.evaluations if (c := _calibration_curves(at))]
    decided = [(at, c) for at in evidence.evaluations if (c := _decision_curves(at))]
    curves = Figure(
        "calibration",
        "Calibration curves",
        "Each point is a decile of the score, pooled with its neighbours where it has few cases or "
        "controls. Points below the dotted diagonal are scores that overstate the probability.",
        partial(_draw_calibration, calibrated),
    )
    decisions = Figure(
        "decision-curves",
        "Decision curves",
        "Net benefit, in true positives for each row, of referring those who score at or above the "
        "threshold. A model helps where its curve is above both referring everyone and referring "
        "nobody. Curves are from rounded counts, and end where few cases are left.",
        partial(_draw_decisions, decided),
    )
    return Section(
        "Calibration and net benefit",
        [
            _table(evidence),
            curves
            if calibrated
            else Gap(evidence.why_not("There are no calibration curves", "brier")),
            decisions
            if decided
            else Gap(evidence.why_not("There are no decision curves", "brier")),
        ],
    )
