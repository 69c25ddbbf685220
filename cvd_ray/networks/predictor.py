"""A trained model as scoring and explanations see it, without TensorFlow."""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from cvd_core import covariates
from cvd_core.covariates import Encoded, Rows
from cvd_core.outputs import model_folder
from cvd_core.outputs.model_index import ModelIndex
from cvd_core.targets.target import NUMPY_OPS
from cvd_ray.networks import stored
from cvd_ray.networks.head import MASKS, Head, Weights

# So many stay in a core's cache.
_PASSES_AT_ONCE = 1000


class Summary(NamedTuple):
    """One float a row for each column of the scores table; NaN where it does not apply."""

    score: np.ndarray
    low: np.ndarray
    high: np.ndarray
    sd: np.ndarray
    confident: np.ndarray
    """1, 0 or NaN."""
    corrected_score: np.ndarray
    gap: np.ndarray

    def columns(self) -> dict[str, pa.Array]:
        """The same with the table's types, and null for NaN."""
        arrays = {name: pa.array(v, from_pandas=True) for name, v in self._asdict().items()}
        return arrays | {"confident": arrays["confident"].cast(pa.bool_())}


class Predictor:
    """The sampled networks, or the regression, of the model in `folder`. Always in float32."""

    def __init__(self, folder: str, passes: int = 100) -> None:
        index = model_folder.read_index(folder)
        self._hold(index, stored.read_head(folder, index), stored.read_masks(folder, index, passes))

    @classmethod
    def of(cls, index: ModelIndex, weights: Weights, masks: np.ndarray | None) -> Self:
        """The predictor of a model that is not in a folder."""
        predictor = cls.__new__(cls)
        predictor._hold(index, weights, masks)
        return predictor

    def _hold(self, index: ModelIndex, weights: Weights, masks: np.ndarray | None) -> None:
        self.index, self.masks = index, masks
        self.pass_count = 1 if masks is None else len(masks)
        self._head, self._weights = Head.of(index), weights

    @property
    def columns(self) -> tuple[str, ...]:
        """The cohort columns that it reads. A table may lack any: those rows are `missing`."""
        return (*(c.name for c in self.index.covariates), *self.index.target.columns)

    def encode(self, rows: Rows) -> Encoded:
        return covariates.encode(self.index.covariates, rows)

    def missing(self, rows: Rows) -> pa.Array:
        """Why each row's records are not enough for this model; null where they are."""
        return self.encode(rows).reasons()

    def passes(self, features: np.ndarray | None, matrix: np.ndarray | None) -> np.ndarray:
        """Scores [n, pass_count] from features and `encode`'s matrix.

        An input that this model does not have is ignored. A row with a NaN gets NaN.
        """
        read = self._head.inputs(features, matrix)
        given = {name: np.asarray(values, np.float32) for name, values in read.items()}
        masks = {} if self.masks is None else {MASKS: self.masks}
        result = np.empty((len(next(iter(given.values()))), self.pass_count), np.float32)
        step = max(1, _PASSES_AT_ONCE // self.pass_count)
        with np.errstate(invalid="ignore"):
            for start in range(0, len(result), step):
                # Each row has products of its own, so its score cannot depend on its neighbours.
                inputs = {name: rows[start : start + step, None] for name, rows in given.items()}
                outputs = self._head.outputs(NUMPY_OPS, self._weights, inputs | masks)
                result[start : start + step] = self.index.target.score(NUMPY_OPS, outputs)
        return result

    def summarise(self, passes: np.ndarray, rows: Rows) -> Summary:
        """The mean of the passes and Hazen's 2.5% and 97.5%. One pass gives no interval."""
        values, target = passes.astype(np.float64), self.index.target
        score = values.mean(axis=1)
        low = high = sd = nothing = np.full(len(values), np.nan)
        if values.shape[1] > 1 and len(values):
            low, high = np.quantile(np.sort(values), [0.025, 0.975], axis=1, method="hazen")
            sd = values.std(axis=1, ddof=1)
        truths = {name: covariates.numbers_in(rows, name) for name in target.columns}
        known = {"score": score, "low": low, "high": high, "sd": sd}
        known |= target.derived(score, low, high, truths)
        return Summary(**dict.fromkeys(Summary._fields, nothing) | known)
