"""Undoing the pull that dropout has on a trained head's outputs.

Dropout's noise grows with an output, so descent settles on outputs that are up to a third too
small. Risks would then be too close to the average, with a calibration slope above 1.
"""

import numpy as np

from cvd_core.targets.target import NUMPY_OPS, Target
from cvd_ray.networks.head import OUTPUT, Head, Weights
from cvd_ray.training.feed import Feed

_MOST_ROWS = 32_768
_NUDGE = 0.01
_LIMITS = (0.5, 1.5)


def rescaled(
    head: Head, weights: Weights, target: Target, feed: Feed, optimism: np.ndarray
) -> Weights:
    """The output layer, stretched about its mean to suit the training rows without dropout.

    On its own training rows, a calibrated model has a calibration slope of about `optimism`, so the
    stretch is divided by that. Each group of outputs, such as a cause's, has its own.
    """
    pieces = [
        (head.outputs(NUMPY_OPS, weights, batch), batch["labels"], batch["weights"])
        for batch in feed.sample(_MOST_ROWS)
    ]
    outputs, labels, counted = (
        np.concatenate(part).astype(float) for part in zip(*pieces, strict=True)
    )
    kernel, bias = (weights[f"head/{OUTPUT}/{name}"].copy() for name in ("kernel", "bias"))
    loss = target.loss(NUMPY_OPS, outputs, labels)
    for number, own in enumerate(np.split(np.arange(head.output_count), len(optimism))):
        nudge = _NUDGE * np.isin(np.arange(head.output_count), own)
        up, down = (target.loss(NUMPY_OPS, outputs + sign * nudge, labels) for sign in (1, -1))
        slope = counted * (up - down) / (2 * _NUDGE)
        curvature = counted * np.maximum(up + down - 2 * loss, 0) / _NUDGE**2 + 1e-12
        centre = curvature @ outputs[:, own] / curvature.sum()
        spread = (outputs[:, own] - centre).mean(axis=1)
        # One step of Newton's method, which is ample for a stretch so near 1.
        stretch = 1 - slope @ spread / max(curvature @ spread**2, 1e-12)
        stretch = np.clip(stretch / optimism[number], *_LIMITS)
        kernel[:, own] *= stretch
        bias[own] = centre + stretch * (bias[own] - centre)
    return {f"head/{OUTPUT}/kernel": kernel, f"head/{OUTPUT}/bias": bias}
