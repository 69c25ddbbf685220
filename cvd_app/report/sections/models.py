"""The trained models: what they learnt from, how training went, and which inputs they use."""

from functools import partial

import pandas as pd
from matplotlib.ticker import MaxNLocator

from cvd_app.report import drawing, names
from cvd_app.report.blocks import Block, Figure, Gap, Row, Section, Table, count, interval
from cvd_app.report.drawing import Canvas
from cvd_app.report.evidence import Evidence, ModelRecord, StudyRecord

Curves = dict[str, pd.DataFrame]


def _describe(name: str, model: ModelRecord) -> Row:
    index, shape = model.index, model.index.architecture
    inputs = [f"{len(shape.risk_factors)} risk factors"] if shape.risk_factors else []
    if shape.backbone:
        inputs.insert(0, f"photograph ({shape.backbone}, {shape.image_size} px)")
    sources = (
        f"{seen.cohort.cohort} {split}" for seen in index.trained_on for split in seen.splits
    )
    sizes = [count(index.counts[what]) for what in ("people", "cases", "controls")]
    return Row([name, " and ".join(inputs), ", ".join(dict.fromkeys(sources)), *sizes])


def _training_table(study: StudyRecord) -> Block:
    if not study.models:
        return Gap("This study has no trained model.")
    return Table(
        "models",
        "Trained models",
        ["Model", "Inputs", "Learnt from", "People", "Case rows", "Control rows"],
        [_describe(name, model) for name, model in study.models.items()],
        "Control rows are counted after undersampling.",
    )


def _draw_importance(panels: Curves) -> Canvas:
    height = 0.22 * max(map(len, panels.values()))
    figure, all_axes = drawing.panels(list(panels), left=1.55, height=height)
    for axes, rows in zip(all_axes, panels.values(), strict=True):
        labels = [drawing.shorten(names.short(name), 24) for name in rows["feature"]]
        axes.barh(range(len(rows)), rows["mean_abs_shapley"], color=drawing.BLUE, tick_label=labels)
        axes.invert_yaxis()
        axes.set_xlabel("Mean absolute Shapley value")
        axes.xaxis.set_major_locator(MaxNLocator(4))
    return figure


def _importance(study: StudyRecord) -> list[Block]:
    if study.importance is None:
        return [Gap("There is no Shapley importance: run “cvd explain”, then “cvd report”.")]
    ranked = study.importance.sort_values("mean_abs_shapley", ascending=False, kind="stable")
    panels = {
        f"{model}, {cohort}": rows for (cohort, model), rows in ranked.groupby(["cohort", "model"])
    }
    if not panels:
        return [Gap("There is no Shapley importance, because too few people could be explained.")]
    rows = [
        Row([names.short(feature), interval(value, digits=4), count(n)], title)
        for title, part in panels.items()
        for feature, value, n in part[["feature", "mean_abs_shapley", "n"]].to_numpy()
    ]
    title = "Mean importance of each input"
    caption = (
        "How far each input moves the score, up or down, on average over a sample of people. It "
        "describes the model, not the causes of disease."
    )
    columns = ["Input", "Mean absolute Shapley value", "People"]
    return [
        Figure("importance", title, caption, partial(_draw_importance, panels)),
        Table("importance", title, columns, rows, folded=True),
    ]


def _draw_learning(panels: dict[str, Curves]) -> Canvas:
    most = max(map(len, panels.values()))
    figure, all_axes = drawing.panels(list(panels), lines_below=most, left=0.75, height=1.9)
    for axes, curves in zip(all_axes, panels.values(), strict=True):
        lines = [
            axes.plot(curve["epoch"], curve["loss"], marker=".", **drawing.series(index))[0]
            for index, curve in enumerate(curves.values())
        ]
        axes.set(xlabel="Epoch", ylabel="Loss")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        drawing.legend(axes, lines, list(curves))
    return figure


def _learning_curves(study: StudyRecord) -> Block:
    panels: dict[str, Curves] = {}
    for title, phase, column in (
        ("Training rows", "training", "loss"),
        ("People held out for early stopping", "training", "validation_loss"),
        ("Autoencoder pretraining", "pretraining", "loss"),
    ):
        for name, model in study.models.items():
            if model.curves is not None:
                points = model.curves.loc[
                    model.curves["phase"] == phase, ["epoch", column]
                ].dropna()
                if len(points):
                    panels.setdefault(title, {})[name] = points.rename(columns={column: "loss"})
    if not panels:
        return Gap("There are no learning curves, because no model's folder holds any.")
    caption = (
        "Binary cross-entropy after each epoch; for pretraining, the error of the reconstructed "
        "photograph. A falling training loss does not show that a model generalises."
    )
    return Figure("learning-curves", "Learning curves", caption, partial(_draw_learning, panels))


def models(evidence: Evidence) -> Section:
    study = evidence.study
    if not study:
        gap = Gap("Shapley importance and learning curves need a study's own models.")
        return Section("Models", [gap])
    return Section("Models", [_training_table(study), *_importance(study), _learning_curves(study)])
