"""The one definition of the head, which Keras differentiates and NumPy scores with.

Dropout masks are an input rather than a layer's hidden state. Training, the MC-dropout passes and
a deterministic pass are then the same arithmetic, and sampling never needs `training=True`, which
would also switch BatchNorm to batch statistics.
"""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from cvd_core.outputs.model_index import HeadShape, ModelIndex
from cvd_core.targets.target import Ops, Tensor
from cvd_ray import backbones

FEATURES, COVARIATES, MASKS = "features", "risk_factors", "masks"
"""The head's inputs, under the names that stored weights use."""
OUTPUT = "logit"

Weights = dict[str, np.ndarray]


@dataclass(frozen=True)
class Head:
    """Standardises its inputs, passes covariates through the clinical layers, and fuses both."""

    shape: HeadShape
    feature_count: int
    covariate_count: int
    output_count: int

    @classmethod
    def of(cls, index: ModelIndex) -> Self:
        features = backbones.feature_count(index.backbone) if index.backbone else 0
        covariates = sum(covariate.width for covariate in index.covariates)
        return cls(index.head, features, covariates, index.target.output_count)

    @property
    def input_widths(self) -> dict[str, int]:
        widths = {FEATURES: self.feature_count, COVARIATES: self.covariate_count}
        return {name: width for name, width in widths.items() if width}

    def inputs(self, features: Tensor | None, matrix: Tensor | None) -> dict[str, Tensor]:
        """Those of the two that this head reads, by name."""
        offered = {FEATURES: features, COVARIATES: matrix}
        return {name: offered[name] for name in self.input_widths}

    @property
    def clinical_layers(self) -> list[str]:
        return [f"clinical{n}" for n, _ in enumerate(self.shape.clinical_widths, start=1)]

    @property
    def fused_layers(self) -> list[str]:
        """The fusion layers, then the output layer."""
        return [*(f"fusion{n}" for n, _ in enumerate(self.shape.fusion_widths, start=1)), OUTPUT]

    def outputs(
        self, ops: Ops, weights: Mapping[str, Tensor], inputs: Mapping[str, Tensor]
    ) -> Tensor:
        """Outputs [n, output_count] from `features` [n, d] and raw `risk_factors` [n, k].

        `masks` is [n, units] in training, where each row has its own. In scoring all rows meet the
        same ones, [passes, units]: inputs are then [n, 1, width] and outputs [n, passes, count].
        """

        def dense(layer: str, x: Tensor) -> Tensor:
            return x @ weights[f"head/{layer}/kernel"] + weights[f"head/{layer}/bias"]

        first, *later = self.fused_layers
        x, kernel = weights[f"head/{first}/bias"], weights[f"head/{first}/kernel"]
        # Two products, since joining the branches would cost a gradient for every frozen feature.
        if self.feature_count:
            x = x + standardised(weights, FEATURES, inputs) @ kernel[: self.feature_count]
        if self.covariate_count:
            clinical = standardised(weights, COVARIATES, inputs)
            for layer in self.clinical_layers:
                clinical = ops.relu(dense(layer, clinical))
            x = x + clinical @ kernel[self.feature_count :]
        used = 0
        for depth, (layer, units) in enumerate(zip(later, self.shape.fusion_widths, strict=True)):
            x = ops.relu(x)
            if depth and MASKS in inputs:
                x, used = x * inputs[MASKS][..., used : used + units], used + units
            x = dense(layer, x)
        return x

    def initial_weights(self, seed: int) -> Weights:
        """He's normal kernels, which are the same in every process, and no standardisation."""
        weights: Weights = {}
        for name, width in self.input_widths.items():
            weights |= {f"head/{name}/mean": np.zeros(width), f"head/{name}/scale": np.ones(width)}
        for layer, fed, made in self._layers():
            random = np.random.default_rng([seed, zlib.crc32(layer.encode())])
            weights[f"head/{layer}/kernel"] = random.normal(0, np.sqrt(2 / fed), (fed, made))
            weights[f"head/{layer}/bias"] = np.zeros(made)
        # Small enough to start near the null model, large enough to pass gradients on.
        weights[f"head/{OUTPUT}/kernel"] *= 0.5
        return {name: values.astype(np.float32) for name, values in weights.items()}

    def _layers(self) -> Iterator[tuple[str, int, int]]:
        clinical = (self.covariate_count, *self.shape.clinical_widths)
        yield from zip(self.clinical_layers, clinical, clinical[1:], strict=False)
        fused = (self.feature_count + clinical[-1], *self.shape.fusion_widths, self.output_count)
        yield from zip(self.fused_layers, fused, fused[1:], strict=False)


def standardised(weights: Mapping[str, Tensor], name: str, inputs: Mapping[str, Tensor]) -> Tensor:
    return (inputs[name] - weights[f"head/{name}/mean"]) / weights[f"head/{name}/scale"]


def is_learnt_by_descent(name: str) -> bool:
    return name.endswith(("/kernel", "/bias"))


def draw_masks(shape: HeadShape, count: int, random: np.random.Generator) -> np.ndarray:
    """Which units each of `count` sampled networks keeps."""
    draws = random.integers(1 << 16, size=(count, shape.dropout_units), dtype=np.uint16)
    return draws >= round(shape.dropout * (1 << 16))


def scale_masks(kept: np.ndarray, shape: HeadShape) -> np.ndarray:
    return kept.astype(np.float32) / np.float32(1 - shape.dropout)
