"""The trained models: what they learnt from, how training went, and which inputs they use."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from cvd_app.report import cells, drawing, names
from cvd_app.report.blocks import Block, Figure, Row, Section, Table
from cvd_app.report.charts import Panel, Series, chart
from cvd_app.report.drawing import Canvas
from cvd_app.report.evidence import Evidence
from cvd_app.report.study_record import ModelRecord, StudyRecord

_COUNTS = {"people": "People", "cases": "Case rows", "controls": "Control rows"}
_EVENTS = {"events": "Event rows"}
_MOST_CURVES = 8


def _describe(name: str, model: ModelRecord, counts: Iterable[str]) -> Row:
    index = model.index
    sources = (
        f"{seen.cohort.cohort} {split}" for seen in index.trained_on for split in seen.splits
    )
    sizes = [cells.stored_count(index.counts[n]) if n in index.counts else "" for n in counts]
    inputs = ", ".join(map(names.variable, index.inputs))
    return Row([name, inputs, ", ".join(dict.fromkeys(sources)), *sizes])


def _trained(study: StudyRecord) -> Table:
    indexes = [model.index for model in study.models.values()]
    has_events = any("events" in index.counts for index in indexes)
    counts = _COUNTS | _EVENTS if has_events else _COUNTS
    note = "A person has a row for each of their photographs."
    if any(index.control_fraction < 1 for index in indexes):
        note += " Control rows are counted after undersampling."
    if has_events:
        note += " Events are those by the model's horizon."
    return Table(
        "models",
        "Trained models",
        ["Model", "Inputs", "Learnt from", *counts.values()],
        [_describe(name, model, counts) for name, model in study.models.items()],
        note,
    )


def _draw_importance(panels: dict[str, pd.DataFrame]) -> Canvas:
    height = 0.22 * max(map(len, panels.values()))
    figure, all_axes = drawing.panels(list(panels), left=1.55, height=height)
    for axes, rows in zip(all_axes, panels.values(), strict=True):
        labels = [
            drawing.shorten(names.capitalised(names.variable(name)), 24) for name in rows["feature"]
        ]
        axes.barh(
            range(len(rows)),
            rows["mean_abs_shapley"].round(4),
            color=drawing.BLUE,
            tick_label=labels,
        )
        axes.invert_yaxis()
        axes.set_xlabel("Mean absolute Shapley value")
        axes.xaxis.set_major_locator(MaxNLocator(4))
    return figure


def _importance(evidence: Evidence, study: StudyRecord) -> list[Block]:
    if study.importance is None:
        return []
    shown = study.importance.assign(n=evidence.disclosure.counts(study.importance["n"]))
    ranked = shown[shown["n"] > 0].sort_values("mean_abs_shapley", ascending=False, kind="stable")
    panels = {
        f"{model}, {cohort}": rows for (cohort, model), rows in ranked.groupby(["cohort", "model"])
    }
    rows = [
        Row([feature, cells.interval(value, digits=4), cells.count(n)], title)
        for title, part in panels.items()
        for name, value, n in part[["feature", "mean_abs_shapley", "n"]].to_numpy()
        for feature in [names.capitalised(names.variable(name))]
    ]
    title = "Mean importance of each input"
    caption = (
        "How far each input moves the score, up or down, on average over a sample of people. It "
        "describes the model, not the causes of disease."
    )
    if study.sampled_shapley:
        caption += f" For {names.listed(study.sampled_shapley)} the values are sampled, not exact."
    columns = ["Input", "Mean absolute Shapley value", "People"]
    return [
        Figure("importance", title, caption, partial(_draw_importance, panels) if rows else None),
        Table("importance", title, columns, rows, folded=True),
    ]


def _learning_panel(study: StudyRecord, title: str, phase: str, column: str) -> Panel:
    curves: dict[tuple, list[str]] = {}
    for name, model in study.models.items():
        if model.curves is not None:
            points = model.curves.loc[model.curves["phase"] == phase, ["epoch", column]].dropna()
            if len(points):
                # Models that were pretrained together have the same curve, which is drawn once.
                curves.setdefault((tuple(points["epoch"]), tuple(points[column])), []).append(name)
    series = [
        Series(
            ", ".join(models),
            epochs,
            np.round(losses, 3),
            look="line" if len(epochs) > 1 else "points",
            model=models[0],
        )
        for (epochs, losses), models in curves.items()
    ]
    axes = {"xlabel": "Epoch", "ylabel": "Loss"}
    return Panel(title, series[:_MOST_CURVES], axes, counts_across=True)


def _learning_curves(evidence: Evidence, study: StudyRecord) -> Figure:
    panels = [
        _learning_panel(study, "Training rows", "training", "loss"),
        _learning_panel(study, "People held out from training", "training", "validation_loss"),
        _learning_panel(study, "Autoencoder pretraining", "pretraining", "loss"),
    ]
    caption = (
        "Each model's own loss after each epoch. A falling training loss does not show that a "
        "model generalises."
    )
    draw = chart(panels, evidence.model_order, 1.9)
    return Figure("learning-curves", "Learning curves", caption, draw)


def models(evidence: Evidence) -> Section:
    if not (study := evidence.study):
        return Section("Models", [])
    blocks = [_trained(study), *_importance(evidence, study), _learning_curves(evidence, study)]
    return Section("Models", blocks)
