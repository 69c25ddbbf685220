"""The trained models: what they learnt from, how training went, and which inputs they use."""

from functools import partial

import pandas as pd
from matplotlib.ticker import MaxNLocator

from cvd_app.report import cells, drawing, names
from cvd_app.report.blocks import Block, Figure, Row, Section, Table
from cvd_app.report.charts import Look, Panel, Series, chart
from cvd_app.report.drawing import Canvas
from cvd_app.report.evidence import Evidence
from cvd_app.report.study_record import ModelRecord, StudyRecord

_COUNTS = {"people": "People", "cases": "Case rows", "controls": "Control rows"}
_MOST_CURVES = 8


def _describe(name: str, model: ModelRecord) -> Row:
    index = model.index
    sources = (
        f"{seen.cohort.cohort} {split}" for seen in index.trained_on for split in seen.splits
    )
    sizes = [cells.stored_count(index.counts[n]) if n in index.counts else "" for n in _COUNTS]
    inputs = ", ".join(map(names.variable, index.inputs))
    return Row([name, inputs, ", ".join(dict.fromkeys(sources)), *sizes])


def _trained(study: StudyRecord) -> Table:
    undersampled = any(model.index.control_fraction < 1 for model in study.models.values())
    return Table(
        "models",
        "Trained models",
        ["Model", "Inputs", "Learnt from", *_COUNTS.values()],
        [_describe(name, model) for name, model in study.models.items()],
        "Control rows are counted after undersampling." * undersampled,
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
    series = []
    for name, model in study.models.items():
        if model.curves is not None:
            points = model.curves.loc[model.curves["phase"] == phase, ["epoch", column]].dropna()
            if len(points):
                epochs, losses = points["epoch"], points[column].round(3)
                look: Look = "line" if len(points) > 1 else "points"
                series.append(Series(name, epochs, losses, look=look))
    return Panel(
        title, series[:_MOST_CURVES], {"xlabel": "Epoch", "ylabel": "Loss"}, counts_across=True
    )


def _learning_curves(study: StudyRecord) -> Figure:
    panels = [
        _learning_panel(study, "Training rows", "training", "loss"),
        _learning_panel(study, "People held out from training", "training", "validation_loss"),
        _learning_panel(study, "Autoencoder pretraining", "pretraining", "loss"),
    ]
    caption = (
        "Each model's own loss after each epoch. A falling training loss does not show that a "
        "model generalises."
    )
    return Figure("learning-curves", "Learning curves", caption, chart(panels, 1.9))


def models(evidence: Evidence) -> Section:
    study = evidence.study
    blocks = (
        [_trained(study), *_importance(evidence, study), _learning_curves(study)] if study else []
    )
    return Section("Models", blocks)
