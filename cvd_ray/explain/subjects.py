"""Gathering what it takes to explain one model in one cohort."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core import tables
from cvd_core.errors import StorageError
from cvd_core.models import RISK_FACTORS
from cvd_core.outputs import training_provenance
from cvd_core.outputs.explanations import OF_THE_OUTCOME, Background, ExplanationFacts, Unexplained
from cvd_core.outputs.feature_store import store_of
from cvd_core.study import Study
from cvd_ray.explain import overlay
from cvd_ray.explain.selection import FEWEST_PEOPLE, select
from cvd_ray.explain.shapley import summarise_background
from cvd_ray.explain.worker import Subject
from cvd_ray.features.encoders import Cropper
from cvd_ray.features.encoding import encode_photographs
from cvd_ray.scoring.cohort import columns_matching
from cvd_ray.scoring.models import Model

_DESCRIBED = ["person_id", "image_id", "split", *RISK_FACTORS]


def gather(study: Study, cohort: str, model: Model, facts: ExplanationFacts) -> Subject | None:
    """Return the subject, if anyone can be explained. What was done is added to `facts`."""
    rows, outcome = _read_cohort(study, cohort, model)
    held_out = _held_out_splits(study, cohort, model)
    scored = _with_scores(study, cohort, model, rows, outcome)
    selected = select(scored, held_out, model.index.score_kind, study.explanations, study.seed)
    in_background = selected["in_background"].to_numpy()
    wanted = (selected["in_sample"] | selected["shown_as"].notna()).to_numpy()
    if in_background.sum() < FEWEST_PEOPLE or not wanted.any():
        cause = "too_few_scored" if wanted.any() else "nobody_held_out"
        facts.unexplained.append(Unexplained(cohort=cohort, model=model.name, cause=cause))
        return None
    background = Background(people=in_background.sum(), held_out=held_out)
    facts.backgrounds.setdefault(cohort, {})[model.name] = background

    rows, outcome = (table.take(selected["row"].to_numpy()) for table in (rows, outcome))
    matrix = model.predictor.encode(rows).matrix
    numbers = np.hstack([_features(study, cohort, model, rows), matrix])
    described = {
        "cohort": pa.repeat(cohort, len(rows)),
        "model": pa.repeat(model.name, len(rows)),
        "shown_as": pa.array(selected["shown_as"].astype(object), pa.string(), from_pandas=True),
        "in_sample": selected["in_sample"].to_numpy(),
        **{name: rows[name] for name in _DESCRIBED},
        **{name: outcome[name] for name in OF_THE_OUTCOME},
    }
    shown = selected["shown_as"].notna().to_numpy()
    return Subject(
        model,
        pa.table(described).filter(wanted),
        rows.filter(wanted),
        numbers[wanted],
        summarise_background(numbers[in_background], selected["score"].to_numpy()[in_background]),
        _crops(study, cohort, model, rows.filter(wanted), np.flatnonzero(shown[wanted])),
        study.seed,
    )


def _read_cohort(study: Study, cohort: str, model: Model) -> tuple[pa.Table, pa.Table]:
    """Return the rows, and the label, follow-up and exclusion of the model's own outcome.

    Those are empty if the study does not have that outcome.
    """
    names = {part: part for part in (*OF_THE_OUTCOME, "exclusion")}
    if model.index.outcome not in (None, study.primary_outcome):
        columns = tables.OutcomeColumns(str(model.index.outcome))
        names = {part: getattr(columns, part) for part in names}
    wanted = {*_DESCRIBED, "image_uri", "exclusion", *model.columns, *names.values()}
    with tables.open_published(study.layout.cohort(cohort)) as parquet:
        rows = parquet.read(columns_matching(wanted, parquet.schema_arrow.names))
    outcome = {
        part: rows[name]
        if name in rows.column_names
        else pa.nulls(len(rows), tables.COHORT.field(part).type)
        for part, name in names.items()
    }
    return rows, pa.table(outcome)


def _held_out_splits(study: Study, cohort: str, model: Model) -> list[str]:
    division = training_provenance.describe_cohort(study, cohort)
    brought = model.name in study.brought_models
    return [
        split
        for split in division.people
        if training_provenance.may_evaluate(model.index, division, split, brought=brought)
    ]


def _with_scores(
    study: Study, cohort: str, model: Model, rows: pa.Table, outcome: pa.Table
) -> pd.DataFrame:
    """Return what `select` needs of the rows that have a score, with their numbers as `row`."""
    has_score = (pc.field("model") == model.name) & pc.field("score").is_valid()
    with tables.open_published(study.layout.scores(cohort)) as parquet:
        pieces = parquet.iter_batches(columns=["image_id", "model", "score"])
        schema = pa.schema(map(tables.SCORES.field, ("image_id", "model", "score")))
        scores = pa.Table.from_batches((piece.filter(has_score) for piece in pieces), schema)
    listed = {name: rows[name] for name in ("person_id", "image_id", "split")}
    listed |= {name: outcome[name] for name in ("label", "exclusion")}
    joined = pa.table(listed | {"row": np.arange(len(rows))}).join(
        scores.drop_columns("model"), "image_id", join_type="inner"
    )
    return joined.to_pandas(types_mapper={pa.int8(): pd.Int8Dtype()}.get)


def _features(study: Study, cohort: str, model: Model, rows: pa.Table) -> np.ndarray:
    """Return the features that were scored. Only those that the store has lost are encoded."""
    if model.encoder is None:
        return np.empty((len(rows), 0), np.float32)
    store = store_of(study.layout, cohort)
    encoded = encode_photographs(rows, [model.encoder], store, study.scoring, is_sample=True)
    _, features = encoded.read(model.encoder)
    if len(features) < len(rows):
        raise _no_longer_readable(cohort)
    return features


def _crops(
    study: Study, cohort: str, model: Model, rows: pa.Table, shown: np.ndarray
) -> dict[int, tuple[str, str]]:
    if model.encoder is None or not len(shown):
        return {}
    croppers = [Cropper(model.encoder.image_size), Cropper(overlay.SIZE)]
    encoded = encode_photographs(
        rows.take(shown),
        croppers,
        store_of(study.layout, cohort),
        study.scoring,
        description="Cropping photographs",
        is_sample=True,
    )
    seen, for_the_page = (list(filter(None, encoded.crop_locations(c))) for c in croppers)
    if min(len(seen), len(for_the_page)) < len(shown):
        raise _no_longer_readable(cohort)
    return dict(zip(shown.tolist(), zip(seen, for_the_page, strict=True), strict=True))


def _no_longer_readable(cohort: str) -> StorageError:
    return StorageError(f"A photograph that was scored in {cohort} can no longer be read.")
