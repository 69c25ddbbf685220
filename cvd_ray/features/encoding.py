"""Bringing the feature store up to date with a list of photographs."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core import progress
from cvd_core.errors import InputError
from cvd_core.outputs.feature_store import KEY
from cvd_core.settings.scoring import ScoringSettings
from cvd_ray.features import pipeline
from cvd_ray.features.encoders import Cropper, Encoder
from cvd_ray.features.files import look_up
from cvd_ray.features.store import Encoded, locate

# The work begins with this many photographs drawn at random, whose failure speaks for the rest.
_HOPELESS = 300


def encode_photographs(
    photographs: pa.Table,
    encoders: Sequence[Encoder | Cropper],
    store: str,
    settings: ScoringSettings | None = None,
    *,
    description: str = "Encoding photographs",
    is_sample: bool = False,
) -> Encoded:
    """Return where `store` holds `photographs` (`image_id`, `image_uri`), adding those it lacks.

    Each is decoded once for all encoders. If none can be read it is an InputError, unless they
    are only a sample.
    """
    by_name = {encoder.name: encoder for encoder in encoders}
    files = look_up(photographs)
    faults, sound = files["fault"].to_numpy(), files["fault"].is_null().to_numpy()
    found = {name: locate(store, encoder, files) for name, encoder in by_name.items()}
    lacking = {name: sound & places["part"].is_null().to_numpy() for name, places in found.items()}
    todo = _todo(files, lacking)
    any_read = is_sample or len(todo) < sound.sum()
    if wanted := [by_name[name] for name, rows in lacking.items() if rows.any()]:
        reports = pipeline.run(todo, wanted, store, settings or ScoringSettings())
        with progress.task(description, len(todo)) as work, closing(reports):
            for report in reports:
                failed = report.filter(pc.equal(report["status"], "unreadable"))
                faults[failed["row"].to_numpy()] = failed["reason"].to_numpy()
                any_read |= len(failed) < len(report)
                work.advance(len(report))
                if not any_read and work.done >= _HOPELESS:
                    break
    if not any_read and len(files):
        raise _nothing_readable(faults)
    found |= {encoder.name: locate(store, encoder, files) for encoder in wanted}
    pa.default_memory_pool().release_unused()  # matching millions of keys leaves much behind
    return Encoded.of(store, files["image_id"], pa.array(faults, pa.string()), found)


def _todo(files: pa.Table, lacking: dict[str, np.ndarray]) -> pa.Table:
    """Return the files that an encoder lacks: a random few, and the rest in order of name."""
    rows = np.flatnonzero(np.any(list(lacking.values()), axis=0))
    rows = rows[pc.sort_indices(files["image_id"].take(rows)).to_numpy()]
    drawn = np.random.default_rng(0).permutation(len(rows))[:_HOPELESS]
    rows = np.concatenate([rows[drawn], np.delete(rows, drawn)])
    todo = files.select(["image_uri", *KEY]).take(rows).append_column("row", [rows])
    for name, needed in lacking.items():
        todo = todo.append_column(name, [needed[rows]])
    return todo


def _nothing_readable(faults: np.ndarray) -> InputError:
    cause, count = Counter(filter(None, faults)).most_common(1)[0]
    return InputError(
        f"None of the photographs can be read. The most common cause ({count:,}): {cause}. "
        "Check the folder that their paths are relative to (`images`)."
    )
