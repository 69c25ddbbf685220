"""The explanations stage."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core import progress, storage, tables
from cvd_core.catalogue import RISK_FACTORS
from cvd_core.errors import InputError, StorageError
from cvd_core.outputs import freshness, model_folder
from cvd_core.outputs.explanations import EXPLANATIONS, PLAYERS, forget_withdrawn, shapley_column
from cvd_core.settings.base import suggestion
from cvd_core.study import Study
from cvd_ray import resources
from cvd_ray.explain.selection import FEWEST_PEOPLE, select
from cvd_ray.explain.shapley import summarise_background
from cvd_ray.explain.worker import Subject, explain_batch
from cvd_ray.features.encoding import encode_photographs
from cvd_ray.scoring import precision
from cvd_ray.scoring.inputs import risk_factor_matrix
from cvd_ray.scoring.models import Model, open_model
from cvd_ray.scoring.stage import feature_store

_COLUMNS = ["person_id", "image_id", "image_uri", "split", "exclusion", "label", *RISK_FACTORS]
_BATCH_ROWS = 50
# One core explains this many in about the time that Ray takes to start.
_FEW_ROWS = 32


@dataclass
class _Plan:
    subjects: list[Subject] = field(default_factory=list)
    batches: list[pa.Table] = field(default_factory=list)
    backgrounds: dict[str, dict[str, Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def explain_study(study: Study) -> None:
    """Publish the explanations table and the mean importance of each input, if outdated."""
    layout = study.layout
    expected = freshness.explanations_provenance(study)
    if tables.is_current(layout.explanations, expected) and storage.exists(layout.importance):
        progress.say("The explanations are up to date.")
        return
    forget_withdrawn(study)
    plan = _Plan()
    pins = precision.read_pins(layout.root) if study.scoring.precision != "float32" else {}
    for name, folder in _models_to_explain(study).items():
        model = precision.as_pinned(open_model(name, folder, study.scoring.passes), pins)
        for cohort in study.cohorts:
            _add_subject(plan, study, cohort, model, folder)
    explained = pa.concat_tables([EXPLANATIONS.empty_table(), *_run(plan, study.scoring.workers)])
    explained = explained.sort_by([(key, "ascending") for key in ("cohort", "model", "image_id")])

    notes = plan.notes + _absent_images(study, explained)
    for note in notes:
        progress.say(note)
    tables.write_csv(layout.importance, _importance(explained))
    provenance = expected.with_facts(backgrounds=plan.backgrounds, notes=notes)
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
        shape = model_folder.read_index(folders[name]).architecture
        scored = any(made.facts["counts"][name].get("ok") for made in scores)
        return scored, bool(shape.backbone), len(shape.risk_factors), bool(shape.dropout)

    return {name: folders[name] for name in sorted(folders, key=merit, reverse=True)[:1]}


def _add_subject(plan: _Plan, study: Study, cohort: str, model: Model, folder: str) -> None:
    scored = _scored_rows(study, cohort, model.name)
    division = model_folder.describe_cohort(study, cohort)
    brought = folder in study.trained_models
    held_out = [
        split
        for split in division.people
        if model_folder.may_evaluate(model.index, division, split, brought=brought)
    ]
    selected = select(scored, held_out, study.explanations, study.seed)
    in_background = selected["in_background"].to_numpy()
    wanted = (selected["in_sample"] | selected["shown_as"].notna()).to_numpy()
    if in_background.sum() < FEWEST_PEOPLE or not wanted.any():
        cause = (
            "fewer than two people have a score" if wanted.any() else "nobody held out has a score"
        )
        plan.notes.append(f"{model.name} is not explained in {cohort}: {cause}.")
        return

    rows = pa.Table.from_pandas(selected, preserve_index=False).replace_schema_metadata()
    features = _features(study, cohort, model, rows)
    factors = risk_factor_matrix(rows, model.risk_factors)
    parts = (features, factors, selected["score"].to_numpy())
    background = summarise_background(*(part[in_background] for part in parts))
    added = {"cohort": cohort, "model": model.name, "subject": len(plan.subjects)}
    for name, value in added.items():
        rows = rows.append_column(name, pa.repeat(value, len(rows)))
    rows = rows.append_column("features", pa.array(list(features), pa.list_(pa.float32())))
    plan.subjects.append(Subject(folder, study.scoring.passes, background))
    plan.batches += _batches(rows.filter(wanted))
    plan.backgrounds.setdefault(cohort, {})[model.name] = {
        "people": int(in_background.sum()),
        "held_out": held_out,
    }


def _scored_rows(study: Study, cohort: str, model: str) -> pd.DataFrame:
    scores = tables.read_table(study.layout.scores(cohort), ["image_id", "model", "score"])
    scores = scores.filter((pc.field("model") == model) & pc.field("score").is_valid())
    rows = tables.read_table(study.layout.cohort(cohort), _COLUMNS)
    joined = rows.join(scores.drop_columns("model"), "image_id", join_type="inner")
    return joined.to_pandas(types_mapper={pa.int8(): pd.Int8Dtype()}.get)


def _features(study: Study, cohort: str, model: Model, rows: pa.Table) -> np.ndarray:
    """The features that were scored, [rows, d]. Only those that the store has lost are encoded."""
    if model.encoder is None:
        return np.empty((len(rows), 0), np.float32)
    store = feature_store(study.layout, cohort)
    encoded = encode_photographs(rows, [model.encoder], store, study.scoring)
    if not pc.all(pc.equal(encoded.grading(model.encoder)["status"], "ok")).as_py():
        raise StorageError(f"Photographs of {cohort} that were scored can no longer be read.")
    positions, features = map(np.concatenate, zip(*encoded.batches(model.encoder), strict=True))
    return features[np.argsort(positions)]


def _batches(rows: pa.Table) -> Iterator[pa.Table]:
    """Rows that are shown go together, so that few workers have to load the Keras network."""
    shown = rows["shown_as"].is_valid()
    for group in (rows.filter(shown), rows.filter(pc.invert(shown))):
        for start in range(0, len(group), _BATCH_ROWS):
            yield group.slice(start, _BATCH_ROWS)


def _run(plan: _Plan, workers: int | None) -> Iterator[pa.Table]:
    if not plan.batches:
        return
    explain = partial(explain_batch, subjects=plan.subjects)
    rows = sum(map(len, plan.batches))
    if rows <= _FEW_ROWS and resources.only_local_cpus():
        explained: Iterator[pa.Table] = map(explain, plan.batches)
    else:
        resources.require_cpus(workers)
        resources.require_free("CPU", "explanations")
        explained = _on_ray(explain, plan.batches, workers)
    with progress.task("Explaining predictions", rows) as work:
        for batch in explained:
            work.advance(len(batch))
            yield batch


def _on_ray(
    explain: Callable[[pa.Table], pa.Table], batches: list[pa.Table], workers: int | None
) -> Iterator[pa.Table]:
    from cvd_ray import datasets

    return datasets.results(datasets.map_on_cpus(explain, batches, workers))


def _absent_images(study: Study, explained: pa.Table) -> list[str]:
    """Not an error: a name that is gone may be that of someone who has withdrawn."""
    found = set(explained["image_id"].to_pylist())
    chosen = enumerate(study.explanations.images, 1)
    absent = [str(place) for place, image in chosen if image not in found]
    message = (
        f"Not shown from explanations.images: entry {', '.join(absent)}. "
        "No cohort has a score for such an image_id (a photograph's path below `images`)."
    )
    return [message] if absent else []


def _importance(explained: pa.Table) -> pd.DataFrame:
    columns = {shapley_column(player): player for player in PLAYERS}
    sample = explained.filter(explained["in_sample"]).select(["cohort", "model", *columns])
    wide = sample.to_pandas().rename(columns=columns)
    values = wide.melt(["cohort", "model"], var_name="feature").dropna()
    sizes = values["value"].abs().groupby([values[key] for key in ("cohort", "model", "feature")])
    return sizes.agg(mean_abs_shapley="mean", n="size").reset_index()
