"""The model card: a model folder's index, for people."""

from collections.abc import Mapping

from cvd_core.disclosure import HIDDEN
from cvd_core.outputs.model_index import ModelIndex
from cvd_ray import backbones

_COUNTS = {
    "people": "People",
    "cases": "Case rows",
    "controls": "Control rows, after undersampling",
    "events": "Rows with an event by the horizon",
    "competing_deaths": "Rows with a competing death by the horizon",
    "validation_rows": "Rows held out to stop early or to correct the gap",
    "missing_input": "Rows left out for a missing input",
    "unusable_photographs": "Photographs left out as missing, unreadable or ungradable",
    "pretraining_photographs": "Photographs that pretrained the backbone",
}


def model_card(index: ModelIndex) -> str:
    notice = "Research software, not a medical device."
    if index.synthetic:
        notice += " **Trained on synthetic data: its scores say nothing about real people.**"
    counts = {text: index.counts[key] for key, text in _COUNTS.items() if key in index.counts}
    counts |= {f"Rows in which `{name}` was imputed": n for name, n in index.imputed.items()}
    fitting = index.recipe or index.regression
    epochs = {key: index.counts[key] for key in ("epochs_run", "epoch_kept") if key in index.counts}
    sections = [
        f"# Model card: {index.name}",
        notice,
        "## Use",
        f"{index.target.meaning()} Validate it on your own population and cameras before use.",
        "```\ncvd score --model THIS_FOLDER --manifest photographs.csv --out scores\n```",
        "## Model",
        _table(_model(index)),
        "## Training data",
        "\n".join(
            f"- {' and '.join(seen.splits)} of `{seen.cohort.cohort}` (seed {seen.cohort.seed}, "
            f"{seen.cohort.internal_fraction:.0%} held out)"
            for seen in index.trained_on
        ),
        "The model is never evaluated on these splits. The study's report gives its performance. "
        "Counts are rounded to five.",
        _table({text: f"{count:,}" if count else HIDDEN for text, count in counts.items()}),
        "## Fitting",
        _table({"seed": index.seed} | fitting.model_dump(exclude_none=True) | epochs),
    ]
    return "\n\n".join(sections) + "\n"


def _model(index: ModelIndex) -> dict[str, object]:
    facts: dict[str, object] = {
        "method": index.method,
        "target": index.target.question,
        "outcome": index.outcome,
        "inputs": index.inputs,
    }
    facts |= {f"categories of `{c.name}`": c.categories for c in index.covariates}
    if index.backbone:
        state = "frozen" if index.frozen else "trained"
        size = index.backbone.image_size
        facts["backbone"] = f"{backbones.title(index.backbone)} at {size} pixels, {state}"
        facts["init"] = index.init
    return {name: fact for name, fact in (facts | index.head.model_dump()).items() if fact}


def _table(rows: Mapping[str, object]) -> str:
    lines = (f"| {_cell(name)} | {_cell(value)} |" for name, value in rows.items())
    return "\n".join(["| | |", "|---|---|", *lines])


def _cell(value: object) -> str:
    """Categories and names are the user's text, and must stay text."""
    text = ", ".join(map(str, value)) if isinstance(value, tuple) else str(value)
    return " ".join(text.split()).translate({ord(mark): f"\\{mark}" for mark in "\\|<["})
