"""Features and crops for rows of a study's cohorts, as training asks for them.

`rows` has `cohort`, `image_id` and `image_uri`, and an index without repeats. Whatever the store
lacks is made first, so asking again costs only a look at the files' stamps.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core.outputs.feature_store import store_of
from cvd_core.study import Study
from cvd_ray.features.encoders import Cropper, Encoder
from cvd_ray.features.encoding import encode_photographs
from cvd_ray.features.store import Encoded

_PHOTOGRAPH = pa.schema({"image_id": pa.string(), "image_uri": pa.string()})


def content_hashes(study: Study, rows: pd.DataFrame, encoder: Encoder | Cropper) -> pd.Series:
    """Return each row's content hash; None where its photograph cannot be used."""
    hashes = np.full(len(rows), None, object)
    for positions, encoded in _by_cohort(study, rows, encoder):
        grading = encoded.grading(encoder)
        usable = pc.if_else(pc.equal(grading["status"], "ok"), grading["content_hash"], None)
        hashes[positions] = usable.to_numpy()
    return pd.Series(hashes, rows.index, dtype=object)


def feature_batches(
    study: Study, rows: pd.DataFrame, encoder: Encoder
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield positions in `rows` with their features [n, width], once for each usable photograph."""
    for positions, encoded in _by_cohort(study, rows, encoder):
        for numbers, features in encoded.batches(encoder):
            yield positions[numbers], features


def crop_locations(study: Study, rows: pd.DataFrame, cropper: Cropper) -> np.ndarray:
    """Return what to give `read_crop` for each row; None where its photograph cannot be used."""
    locations = np.full(len(rows), None, object)
    for positions, encoded in _by_cohort(study, rows, cropper):
        locations[positions] = encoded.crop_locations(cropper)
    return locations


def _by_cohort(
    study: Study, rows: pd.DataFrame, encoder: Encoder | Cropper
) -> Iterator[tuple[np.ndarray, Encoded]]:
    verb = "Cropping" if isinstance(encoder, Cropper) else "Encoding"
    for cohort, positions in rows.groupby("cohort", observed=True).indices.items():
        listed = rows[_PHOTOGRAPH.names].iloc[positions]
        encoded = encode_photographs(
            pa.Table.from_pandas(listed, _PHOTOGRAPH, preserve_index=False),
            [encoder],
            store_of(study.layout, str(cohort)),
            study.scoring,
            description=f"{verb} photographs",
            is_sample=True,
        )
        yield positions, encoded
