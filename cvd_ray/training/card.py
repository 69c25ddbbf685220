"""The documents in a model folder that are for people: its card and its learning curves."""

import pandas as pd

from cvd_core.outputs.model_folder import LEARNING_CURVES, MODEL_CARD, ModelIndex

_CURVE_COLUMNS = ["phase", "epoch", "learning_rate", "loss", "validation_loss", "seconds"]
_COUNTS = {
    "people": "People",
    "cases": "Case rows",
    "controls": "Control rows, after undersampling",
    "validation_rows": "Of these rows, held out for early stopping",
    "missing_input": "Rows left out for a missing risk factor",
    "unusable_photographs": "Photographs left out as missing, unreadable or ungradable",
    "pretraining_photographs": "Photographs that pretrained the backbone",
    "epoch_kept": "Epoch whose weights were kept",
}


def documents(
    index: ModelIndex, curves: list[dict[str, float]], pretraining_curves: list[dict[str, float]]
) -> dict[str, bytes]:
    phases = {"pretraining": pretraining_curves, "training": curves}
    points = [{"phase": phase, **point} for phase, curve in phases.items() for point in curve]
    table = pd.DataFrame(points, columns=_CURVE_COLUMNS)
    return {MODEL_CARD: _card(index).encode(), LEARNING_CURVES: table.to_csv(index=False).encode()}


def _card(index: ModelIndex) -> str:
    notice = "Research software, not a medical device."
    if index.synthetic:
        notice += " **Trained on synthetic data: its scores say nothing about real people.**"
    counts = {text: f"{index.counts[key]:,}" for key, text in _COUNTS.items() if index.counts[key]}
    sections = [
        f"# Model card: {index.name}",
        notice,
        "## Use",
        "The score tells cases from controls as the development cohort labelled them. It is not a "
        "risk of future disease. Validate it on your own population and cameras before use. "
        f"Training kept {index.control_fraction:.1%} of the controls; add "
        f"ln({index.control_fraction:.4g}) to a score's logit to restore the cohort's prevalence.",
        "```\ncvd score --model THIS_FOLDER --manifest photographs.csv --out scores\n```",
        "## Network",
        _table({k: v for k, v in index.architecture.model_dump().items() if v}),
        "## Training data",
        "\n".join(
            f"- {' and '.join(seen.splits)} of `{seen.cohort.cohort}` (seed {seen.cohort.seed}, "
            f"{seen.cohort.internal_fraction:.0%} held out)"
            for seen in index.trained_on
        ),
        "The model is never evaluated on these splits. The study's report gives its performance.",
        _table(counts),
        "## Settings",
        _table({"seed": index.seed} | index.settings),
    ]
    return "\n\n".join(sections) + "\n"


def _table(rows: dict) -> str:
    cells = {k: ", ".join(map(str, v)) if isinstance(v, tuple) else v for k, v in rows.items()}
    return "\n".join(["| | |", "|---|---|", *(f"| {key} | {v} |" for key, v in cells.items())])
