"""A backbone's features of every photograph, as a table for other tools."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core import progress, tables
from cvd_core.errors import InputError, suggestion
from cvd_core.outputs import freshness
from cvd_core.outputs.feature_store import store_of
from cvd_core.provenance import Provenance
from cvd_core.study import Study
from cvd_ray import datasets
from cvd_ray.features import hardware
from cvd_ray.features.encoders import Encoder, starting_encoder
from cvd_ray.features.encoding import encode_photographs
from cvd_ray.features.store import Encoded
from cvd_ray.scoring.models import open_model

_KEY = ["person_id", "image_id"]
_CORE_SECONDS_A_FEATURE = 3e-8


def embed_study(study: Study, model: str | None = None) -> dict[str, str]:
    """Publish each cohort's embeddings, and return their locations.

    The backbone is that of `model`, or else the one that [training] starts with.
    """
    encoder, synthetic = _of_model(study, model) if model else (_of_training(study), False)
    # With no score to hold a trial on, "auto" means float32.
    if study.scoring.precision != "auto":
        runtime = hardware.choose_runtime(study.scoring.runtime)
        encoder = encoder.run_as(study.scoring.precision, runtime)
    for cohort in study.cohorts:
        provenance = Provenance(
            kind="embeddings",
            settings={"backbone": encoder.spec.model_dump(mode="json"), "model": model},
            upstream={
                "cohort": freshness.stored(study.layout.cohort(cohort), "cohort").fingerprint,
                "encoder": encoder.name,
            },
            synthetic=study.synthetic,
            facts={"precision": encoder.precision, "synthetic": synthetic},
        )
        _embed_cohort(study, cohort, encoder, provenance)
    return {cohort: study.layout.embeddings(cohort) for cohort in study.cohorts}


def _of_model(study: Study, name: str) -> tuple[Encoder, bool]:
    """Return the model's encoder, and whether it learnt from made-up data."""
    folders = freshness.model_folders(study)
    if name not in folders:
        hint = suggestion(name, list(folders)) if folders else "Run `cvd train` first."
        raise InputError(f"'{name}' is not a trained model of this study. {hint}")
    model = open_model(name, folders[name], study.scoring.passes)
    if model.encoder is None:
        raise InputError(f"The model {name} reads no photograph, so it has no embeddings.")
    return model.encoder, model.index.synthetic


def _of_training(study: Study) -> Encoder:
    if study.training.init == "autoencoder":
        from cvd_ray.training.start import starting_weights

        return starting_encoder(study, starting_weights(study))
    if study.training.init == "random":
        progress.say('With init = "random" these are the embeddings of an untrained network.')
    return starting_encoder(study)


def _embed_cohort(study: Study, cohort: str, encoder: Encoder, provenance: Provenance) -> None:
    rows = tables.read_table(study.layout.cohort(cohort), [*_KEY, "image_uri"])
    store = store_of(study.layout, cohort)
    encoded = encode_photographs(rows, [encoder], store, study.scoring)
    pieces = datasets.map_in_order(
        partial(_as_columns, encoder=encoder, store=store),
        encoded.partitions(rows.select(_KEY)),
        core_seconds=len(rows) * encoder.width * _CORE_SECONDS_A_FEATURE,
        workers=study.scoring.workers,
    )
    location, usable = study.layout.embeddings(cohort), 0
    with (
        progress.task(f"Writing the embeddings of {cohort}", len(rows)) as work,
        tables.publishing_table(location, _schema(encoder.width), provenance) as writer,
    ):
        for piece in pieces:
            writer.write(piece)
            usable += len(piece) - piece["f0"].null_count
            work.advance(len(piece))
    progress.say(f"  {usable:,} of {len(rows):,} photographs have {encoder.width:,} features.")


def _schema(width: int) -> pa.Schema:
    features = {f"f{number}": pa.float32() for number in range(width)}
    return pa.schema(dict.fromkeys([*_KEY, "status"], pa.string()) | features)


def _as_columns(rows: pa.Table, encoder: Encoder, store: str) -> pa.Table:
    grading, features = Encoded(store, rows).read(encoder)
    unusable = pc.not_equal(grading["status"], "ok").to_numpy()
    columns = np.zeros((encoder.width, len(rows)), np.float32)
    columns[:, ~unusable] = features.T
    values = [pa.array(column, mask=unusable) for column in columns]
    return pa.table([*rows.select(_KEY).columns, grading["status"], *values], _schema(len(values)))
