"""The explanations stage."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from cvd_core import progress, storage, tables
from cvd_core.errors import InputError, suggestion
from cvd_core.outputs import freshness, model_folder
from cvd_core.outputs.explanations import (
    ExplainedModel,
    ExplanationFacts,
    explanations_schema,
    shapley_column,
)
from cvd_core.outputs.model_index import ModelIndex
from cvd_core.outputs.scoring_facts import ScoringFacts
from cvd_core.study import Study
from cvd_ray import datasets
from cvd_ray.explain.saliency import saliency_method
from cvd_ray.explain.shapley import sampled_orders
from cvd_ray.explain.subjects import gather
from cvd_ray.explain.worker import Subject, explain_partition
from cvd_ray.scoring import precision
from cvd_ray.scoring.models import open_model

_PARTITION_ROWS = 25


def explain_study(study: Study) -> None:
    """Publish the explanations table and the mean importance of each input, if outdated."""
    layout = study.layout
    expected = freshness.explanations_provenance(study)
    if tables.is_current(layout.explanations, expected) and storage.exists(layout.importance):
        progress.say("The explanations are up to date.")
        return
    facts, subjects = ExplanationFacts(), list[Subject]()
    pins = precision.read_pins(layout.root) if study.scoring.precision != "float32" else {}
    for name, folder in _models_to_explain(study).items():
        model = precision.as_pinned(open_model(name, folder, study.scoring.passes), pins)
        facts.models[name] = _describe(model.index)
        subjects += filter(None, [gather(study, cohort, model, facts) for cohort in study.cohorts])
    schema = explanations_schema(name for model in facts.models.values() for name in model.inputs)
    explained = pa.concat_tables([schema.empty_table(), *_explain(study, subjects, schema)])
    explained = explained.sort_by([(key, "ascending") for key in ("cohort", "model", "image_id")])

    # Not an error: a name that is gone may be that of someone who has withdrawn.
    found = set(explained["image_id"].to_pylist())
    chosen = enumerate(study.explanations.images, 1)
    facts.absent_images = [place for place, image in chosen if image not in found]
    for note in facts.notes():
        progress.say(note)
    tables.write_csv(layout.importance, _importance(explained, facts))
    provenance = expected.with_facts(**facts.model_dump(mode="json"))
    tables.publish_table(layout.explanations, explained, provenance)


def _models_to_explain(study: Study) -> dict[str, str]:
    folders = freshness.model_folders(study)
    if study.explanations.models is not None:
        for name in study.explanations.models:
            if name not in folders:
                hint = suggestion(name, list(folders)) if folders else ""
                raise InputError(f"explanations.models: '{name}' is not a trained model. {hint}")
        return {name: folders[name] for name in study.explanations.models}

    scores = [freshness.stored(study.layout.scores(cohort), "score") for cohort in study.cohorts]

    def merit(name: str) -> tuple[bool, bool, int, bool]:
        index = model_folder.read_index(folders[name])
        scored = any(ScoringFacts.of(made).counts.get(name, {}).get("ok") for made in scores)
        return scored, index.uses_photograph, len(index.inputs), bool(index.head.dropout)

    return {name: folders[name] for name in sorted(folders, key=merit, reverse=True)[:1]}


def _describe(index: ModelIndex) -> ExplainedModel:
    return ExplainedModel(
        score_kind=index.score_kind,
        target=index.target.name,
        outcome=index.outcome,
        horizon_years=index.horizon_years,
        inputs=index.inputs,
        sampled_orders=sampled_orders(len(index.inputs)),
        saliency_method=saliency_method(index),
    )


def _explain(study: Study, subjects: list[Subject], schema: pa.Schema) -> Iterator[pa.Table]:
    if not subjects:
        return
    explained = datasets.map_in_order(
        partial(explain_partition, subjects=subjects, schema=schema),
        _partitions(subjects),
        core_seconds=sum(subject.core_seconds for subject in subjects),
        workers=study.scoring.workers,
        runs_a_backbone=any(subject.crops for subject in subjects),
    )
    with progress.task("Explaining predictions", sum(len(s.numbers) for s in subjects)) as work:
        for rows in explained:
            work.advance(len(rows))
            yield rows


def _partitions(subjects: list[Subject]) -> Iterator[pa.Table]:
    """Rows that are shown go together, so that few workers have to load the Keras network."""
    for number, subject in enumerate(subjects):
        shown = np.isin(np.arange(len(subject.numbers)), list(subject.crops))
        for group in map(np.flatnonzero, (shown, ~shown)):
            for start in range(0, len(group), _PARTITION_ROWS):
                rows = group[start : start + _PARTITION_ROWS]
                yield pa.table({"subject": pa.repeat(number, len(rows)), "row": rows})


def _importance(explained: pa.Table, facts: ExplanationFacts) -> pd.DataFrame:
    """A model with one input has nothing to share out, and is left out."""
    sharing = {name: model for name, model in facts.models.items() if len(model.inputs) > 1}
    columns = {shapley_column(name): name for model in sharing.values() for name in model.inputs}
    sample = explained.filter(explained["in_sample"]).select(["cohort", "model", *columns])
    wide = sample.to_pandas().loc[lambda rows: rows["model"].isin(sharing)]
    values = wide.melt(["cohort", "model"], var_name="feature").dropna()
    keys = [values["cohort"], values["model"], values["feature"].map(columns)]
    sizes = values["value"].astype(float).abs().groupby(keys)
    return sizes.agg(mean_abs_shapley="mean", n="size").reset_index()
