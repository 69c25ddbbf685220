"""Bringing the feature store up to date with a list of photographs, and reading it back."""

import uuid
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core import progress, storage
from cvd_core.errors import InputError, StorageError
from cvd_core.settings.scoring import ScoringSettings
from cvd_ray import resources
from cvd_ray.features.files import look_up
from cvd_ray.features.store import KEY, OUTCOME, Encoder, Parts, remove_superseded

# The work is shuffled, so this many failures with no success speak for the rest.
_HOPELESS = 300
# One core decodes this many large PNG files, twice, in about the time that Ray takes to start.
FEW_PHOTOGRAPHS = 100
# Each core needs its own copy of a backbone's maps, which fewer photographs would not repay.
_FEWEST_A_CORE = 4


@dataclass(frozen=True)
class Encoded:
    outcomes: pa.Table
    """Status, reason, content hash and quality of each photograph, in the order given."""
    store: str
    keys: pa.Table

    def batches(self, encoder: Encoder) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Row numbers and their features [n, d], a part at a time, for every `ok` photograph."""
        parts = Parts(storage.join(self.store, encoder.name), KEY)
        positions = parts.find(self.keys).fill_null(-1).to_numpy()
        graded = pc.equal(self.outcomes["status"], "ok").to_numpy()
        if (positions[graded] < 0).any():
            raise _store_changed(self.store)
        return parts.features(np.where(graded, positions, -1))


def encode_photographs(
    photographs: pa.Table,
    encoders: Sequence[Encoder],
    store: str,
    settings: ScoringSettings | None = None,
    *,
    description: str = "Encoding photographs",
    is_sample: bool = False,
) -> Encoded:
    """Encode those of `photographs` (`image_id`, `image_uri`) that `store` lacks.

    Each is decoded once for all encoders. Ray is started only for more than a few. If none can
    be read it is an InputError, unless they are only a sample.
    """
    encoders = list({encoder.name: encoder for encoder in encoders}.values())
    files = look_up(photographs)
    faults = files["fault"].to_numpy()
    sound = files["fault"].is_null().to_numpy()
    stored = {e.name: remove_superseded(storage.join(store, e.name), files) for e in encoders}
    lacking = {name: sound & ~there for name, there in stored.items()}
    rows = np.flatnonzero(np.any(list(lacking.values()), axis=0))
    any_read = is_sample or len(rows) < sound.sum()
    if len(rows):
        rows = np.random.default_rng(0).permutation(rows)
        todo = files.select(["image_uri", *KEY]).take(rows).append_column("row", [rows])
        for name, needed in lacking.items():
            todo = todo.append_column(name, [needed[rows]])
        wanted = [encoder for encoder in encoders if lacking[encoder.name].any()]
        reports = _encode(todo, wanted, store, settings or ScoringSettings())
        with progress.task(description, len(rows)) as work, closing(reports):
            for report in reports:
                failed = report.filter(pc.equal(report["status"], "unreadable"))
                faults[failed["row"].to_numpy()] = failed["reason"].to_numpy()
                any_read |= len(failed) < len(report)
                work.advance(len(report))
                if not any_read and work.done >= _HOPELESS:
                    break
    if not any_read and len(files):
        cause, count = Counter(filter(None, faults)).most_common(1)[0]
        raise InputError(
            f"None of the photographs can be read. The most common cause ({count:,}): {cause}. "
            "Check the folder that their paths are relative to (`images`)."
        )
    keys = files.select(KEY)
    return Encoded(_outcomes(keys, faults, storage.join(store, encoders[0].name)), store, keys)


def _encode(
    todo: pa.Table, encoders: list[Encoder], store: str, settings: ScoringSettings
) -> Generator[pa.Table, None, None]:
    from cvd_ray.features import hardware
    from cvd_ray.features.worker import Job

    if any(encoder.runtime == "auto" for encoder in encoders):
        has_keras = all(encoder.model for encoder in encoders)
        runtime = hardware.choose_runtime(settings.runtime) if has_keras else "openvino"
        encoders = [_settled(encoder, runtime) for encoder in encoders]
    job = Job(tuple(encoders), store, storage.join(store, "runs", uuid.uuid4().hex))
    storage.write_bytes(job.beacon, b"")
    try:
        if job.needs_only_cpus and len(todo) <= FEW_PHOTOGRAPHS and resources.only_local_cpus():
            cores = min(resources.local_cpus(settings.workers), len(todo) // _FEWEST_A_CORE or 1)
            yield replace(job, cores=cores).in_driver(todo)
        else:
            from cvd_ray.features import pipeline

            batches = pipeline.split(
                todo, resources.require_cpus(settings.workers), settings.batch_size
            )
            yield from pipeline.run(job, batches, settings.workers)
    finally:
        # Without the beacon, batches that have not begun never will.
        with suppress(StorageError):
            storage.delete(job.beacon)
            storage.delete_folder(job.run)


def _settled(encoder: Encoder, runtime: str) -> Encoder:
    return replace(encoder, runtime=runtime) if encoder.runtime == "auto" else encoder


def _outcomes(keys: pa.Table, faults: np.ndarray, folder: str) -> pa.Table:
    parts = Parts(folder, KEY + OUTCOME.names)
    reasons = pa.array(faults, pa.string())
    positions = pc.if_else(reasons.is_null(), parts.find(keys), None)
    if positions.null_count != len(reasons) - reasons.null_count:
        raise _store_changed(folder)
    outcomes = parts.rows.select(OUTCOME.names).take(positions)
    outcomes = outcomes.set_column(0, "status", outcomes["status"].fill_null("unreadable"))
    return outcomes.set_column(1, "reason", pc.coalesce(reasons, outcomes["reason"]))


def _store_changed(folder: str) -> StorageError:
    return StorageError(f"Features were deleted from {folder} during the run. Run it again.")
