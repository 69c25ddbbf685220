"""Odds of prevalent disease by decile of the score."""

from typing import NamedTuple

from cvd_app.report.blocks import Block, Figure, Row, Table
from cvd_app.report.charts import Panel, Series, chart, level
from cvd_app.report.evaluation import REFERENCE, Estimate, Evaluation
from cvd_app.report.evidence import Evidence
from cvd_app.report.questions import Question
from cvd_core.disclosure import SMALLEST_COUNT


class Band(NamedTuple):
    lowest: int
    highest: int
    ratio: Estimate

    @property
    def label(self) -> str:
        return span(self.lowest, self.highest)


def span(lowest: int, highest: int) -> str:
    return f"{lowest:g}" if lowest == highest else f"{lowest:g} to {highest:g}"


def _bands(at: Evaluation, model: str) -> list[Band]:
    """The reference first; none unless there is something to compare with it."""
    spans = at.rows("deciles", model)[["lowest", "highest"]].to_numpy(int)
    bands = [
        Band(low, high, at.estimate(model, "decile_or", str(low)) if place else REFERENCE)
        for place, (low, high) in enumerate(spans)
    ]
    return bands if any(band.ratio for band in bands[1:]) else []


def _panel(at: Evaluation, models: dict[str, list[Band]]) -> Panel:
    series = [level(1, (0.4, 10.6))]
    for index, (model, bands) in enumerate(models.items()):
        shift = 0.2 * (index - (len(models) - 1) / 2)
        middles = [(band.lowest + band.highest) / 2 + shift for band in bands]
        values, lows, highs = zip(
            *((b.ratio.value, b.ratio.low, b.ratio.high) for b in bands), strict=True
        )
        label = f"{model}, against {bands[0].label}"
        series.append(Series(label, middles, values, lows, highs, look="points", model=model))
    axes = {"xlabel": "Decile of the score", "ylabel": "Odds ratio", "yscale": "log"}
    return Panel(at.title, series, axes | {"xticks": range(1, 11), "xlim": (0.4, 10.6)})


def decile_blocks(evidence: Evidence, question: Question, models: list[str]) -> list[Block]:
    panels, rows = [], []
    for at in evidence.answering(question):
        found = {model: bands for model in models if (bands := _bands(at, model))}
        panels.append(_panel(at, {m: found[m] for m in question.featured(at) if m in found}))
        for model, (reference, *bands) in found.items():
            rows += [
                Row([model, b.label, reference.label, b.ratio.cell()], at.group) for b in bands
            ]
    pooling = evidence.if_rounded(
        f" A decile with fewer than {SMALLEST_COUNT} cases or controls is pooled with its "
        f"neighbours.{evidence.recomputed_note}"
    )
    name = f"deciles{question.suffix}"
    title = f"Odds of {evidence.disease('prevalent', question.outcome)} by decile of the score"
    caption = "Odds ratios against the lowest scores, with 95% intervals, on a logarithmic axis."
    caption += pooling + evidence.like_paper("Fig. 3")
    columns = ["Model", "Decile", "Against decile", "Odds ratio (95% CI)"]
    return [
        Figure(name, title, caption, chart(panels, evidence.model_order)),
        Table(name, title, columns, rows, pooling.strip(), folded=True),
    ]
