"""Batches for one worker.

Every worker computes the same order from the seed and takes its own slice of each step. So all
take the same number of steps, and an epoch is the same whether or not the run was interrupted.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cvd_core.outputs.model_index import HeadShape
from cvd_ray.features.store import read_crop
from cvd_ray.networks.head import COVARIATES, FEATURES, draw_masks
from cvd_ray.threads import map_on_threads
from cvd_ray.training.augmentation import augment
from cvd_ray.training.examples import Examples

Batch = dict[str, np.ndarray]
"""The rows of `steps_at_once` steps. Those that only fill it up have a weight of 0."""

# Enough to hide the latency of S3 from a GPU.
_READERS = 8
_ORDER, _MASKS, _AUGMENTATION = range(3)


@dataclass(frozen=True)
class Feed:
    examples: Examples
    batch_size: int
    seed: int
    head: HeadShape | None = None
    augments: bool = False
    features: np.ndarray | None = None
    """The frozen features. Without them, a model of photographs is fed their crops."""
    steps_at_once: int = 1
    rank: int = 0
    workers: int = 1

    @property
    def rows_at_once(self) -> int:
        """Over all workers."""
        return self.steps_at_once * self.workers * self.batch_size

    def training(self, epoch: int) -> Iterator[Batch]:
        """Every row once, shuffled, with dropout and augmentation."""
        return self._batches(self._random(_ORDER, epoch).permutation(len(self.examples)), epoch)

    def plain(self) -> Iterator[Batch]:
        """Every row in order, as scoring would present it."""
        return self._batches(np.arange(len(self.examples)), None)

    def sample(self, limit: int) -> Iterator[Batch]:
        """Up to `limit` rows, always the same ones, as scoring would present them."""
        return self._batches(self._random(_ORDER, 0).permutation(len(self.examples))[:limit], None)

    def _random(self, *key: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *key])

    def _batches(self, order: np.ndarray, epoch: int | None) -> Iterator[Batch]:
        count = -(-len(order) // self.rows_at_once)
        # The last is filled with repeats: BatchNorm needs real photographs, and XLA one shape.
        rows = np.resize(order, (count, self.rows_at_once))
        weights = (np.arange(rows.size) < len(order)).reshape(rows.shape).astype(np.float32)

        def batch(number: int) -> Batch:
            made = self._inputs(self._mine(rows[number]), epoch)
            if self.head and self.head.dropout_units and epoch is not None:
                random = self._random(_MASKS, epoch, number)
                made["kept"] = self._mine(draw_masks(self.head, self.rows_at_once, random))
            return made | {"weights": self._mine(weights[number])}

        if self.examples.crops is None or self.features is not None:
            return map(batch, range(count))
        return map_on_threads(batch, range(count), threads=_READERS)

    def _mine(self, values: np.ndarray) -> np.ndarray:
        by_worker = values.reshape(-1, self.workers, self.batch_size, *values.shape[1:])
        return by_worker[:, self.rank].reshape(-1, *values.shape[1:])

    def _inputs(self, rows: np.ndarray, epoch: int | None) -> Batch:
        examples = self.examples.take(rows)
        named = {"labels": examples.labels, COVARIATES: examples.covariates}
        batch = {name: values for name, values in named.items() if values is not None}
        if self.features is not None and examples.feature_rows is not None:
            batch[FEATURES] = self.features.take(examples.feature_rows, axis=0)
        elif examples.crops is not None:
            crops = list(map(read_crop, examples.crops))
            if self.augments and epoch is not None:
                randoms = [self._random(_AUGMENTATION, epoch, row) for row in rows]
                crops = list(map(augment, crops, randoms))
            batch["pixels"] = np.stack(crops)
        return batch
