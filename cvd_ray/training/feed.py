"""Batches for one worker.

Every worker computes the same order from the seed and takes its own slice of each step. So all
take the same number of steps, and an epoch is the same whether or not the run was interrupted.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cvd_core.outputs.model_folder import Architecture, draw_masks, scale_masks
from cvd_ray.features.crops import read_crop
from cvd_ray.features.reading import read_ahead
from cvd_ray.training.augmentation import augment
from cvd_ray.training.examples import Examples

Batch = dict[str, np.ndarray]

# Enough to hide the latency of S3 from a GPU.
_READERS = 8
_ORDER, _MASKS, _AUGMENTATION = range(3)


@dataclass(frozen=True)
class Feed:
    examples: Examples
    architecture: Architecture
    batch_size: int
    seed: int
    augments: bool = False
    features: np.ndarray | None = None
    rank: int = 0
    workers: int = 1

    @property
    def step_size(self) -> int:
        return self.batch_size * self.workers

    def training(self, epoch: int) -> Iterator[Batch]:
        """Every row once, shuffled, with dropout and augmentation."""
        return self._batches(self._random(_ORDER, epoch).permutation(len(self.examples)), epoch)

    def plain(self, limit: int | None = None) -> Iterator[Batch]:
        """Up to `limit` rows, always the same ones, as scoring would present them."""
        return self._batches(self._random(_ORDER, 0).permutation(len(self.examples))[:limit], None)

    def _random(self, *key: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *key])

    def _batches(self, order: np.ndarray, epoch: int | None) -> Iterator[Batch]:
        shape = (-(-len(order) // self.step_size), self.workers, self.batch_size)
        # The last step is filled with repeats of zero weight: BatchNorm needs real photographs.
        rows = np.resize(order, shape)[:, self.rank]
        weights = (np.arange(np.prod(shape)) < len(order)).reshape(shape)[:, self.rank]

        def batch(step: int) -> Batch:
            return self._batch(rows[step], weights[step], epoch, step)

        if self.examples.crops is None:
            return map(batch, range(len(rows)))
        return read_ahead(batch, range(len(rows)), depth=_READERS)

    def _batch(self, rows: np.ndarray, weights: np.ndarray, epoch: int | None, step: int) -> Batch:
        examples = self.examples
        batch = {"weights": weights.astype(np.float32)}
        if examples.labels is not None:
            batch["labels"] = examples.labels[rows]
            batch["masks"] = self._masks(epoch, step)
        if examples.risk_factors is not None:
            batch["risk_factors"] = examples.risk_factors[rows]
        if examples.feature_rows is not None and self.features is not None:
            batch["features"] = self.features[examples.feature_rows[rows]]
        if examples.crops is not None:
            crops = [read_crop(location) for location in examples.crops[rows]]
            if self.augments and epoch is not None:
                randoms = [self._random(_AUGMENTATION, epoch, row) for row in rows]
                crops = list(map(augment, crops, randoms))
            batch["pixels"] = np.stack(crops)
        return batch

    def _masks(self, epoch: int | None, step: int) -> np.ndarray:
        if epoch is None:
            return np.ones((self.batch_size, 1, self.architecture.dropout_units), np.float32)
        kept = draw_masks(self.architecture, self.step_size, self._random(_MASKS, epoch, step))
        mine = kept[self.rank * self.batch_size : (self.rank + 1) * self.batch_size]
        return scale_masks(mine, self.architecture)[:, None]
