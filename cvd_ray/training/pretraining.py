"""The photographs that the autoencoder learns from."""

from concurrent.futures import ThreadPoolExecutor

import pandas as pd

from cvd_core import progress, storage
from cvd_core.errors import InputError
from cvd_core.study import Study
from cvd_ray.features.crops import CropStore
from cvd_ray.photographs.preparation import content_hash
from cvd_ray.training.examples import Examples
from cvd_ray.training.rows import held_out_rows


def pretraining_examples(study: Study, rows: pd.DataFrame, crops: CropStore) -> Examples:
    """Crop these rows, without unusable photographs and copies of held-out ones."""
    hashes = crops.examine(rows)
    copies = hashes.isin(_held_out_hashes(study, set(rows["file_size"])))
    kept = rows[hashes.notna() & ~copies]
    if len(kept) < len(rows):
        progress.say(
            f"Pretraining leaves out {hashes.isna().sum():,} unreadable or ungradable photographs "
            f"and {copies.sum():,} that are byte-identical to a held-out one."
        )
    if kept.empty:
        source = study.training.pretraining_manifest or "the development split"
        raise InputError(
            f"There is nothing to pretrain on: {source} has no photograph that exists, is "
            "gradable and belongs to someone who is not held out."
        )
    return Examples(crops=crops.locations(kept, hashes))


def _held_out_hashes(study: Study, sizes: set[int]) -> set[str]:
    """Only files of these sizes can be copies, which spares reading most."""
    files = storage.stat_many(held_out_rows(study)["image_uri"].dropna()).values()
    suspects = [file.location for file in files if file.size in sizes]
    with ThreadPoolExecutor() as pool:
        return set(pool.map(lambda uri: content_hash(storage.read_bytes(uri)), suspects))
