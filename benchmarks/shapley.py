"""Exact Shapley values of one prediction: cvd beside `shap` run on the whole network.

Both start from two crops, the person's and the background's, and explain the mean of the same 100
passes. `shap` is given the cheap way to those: the backbone once a coalition, the head 100 times.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.scoring_inputs import write_model
from cvd_app.synthetic.photographs import draw_fundus
from cvd_ray.explain.shapley import Attribution, Game
from cvd_ray.features.cpu_backbone import CpuBackbone
from cvd_ray.features.encoders import Encoder
from cvd_ray.networks.predictor import Predictor
from cvd_ray.photographs.preparation import prepare

PASSES = 100
KERAS_BATCH = 4
FACTORS = np.array([[1, 68, 152, 6.4, 1.0, 1, 1], [0.5, 58, 135, 5.2, 1.4, 0.2, 0.4]], np.float32)


def ours(folder: str, crops: np.ndarray, factors: np.ndarray) -> Callable[[], Attribution]:
    """Row 0 of `crops` and `factors` is the person, and row 1 the background."""
    predictor = Predictor(folder, PASSES)
    encoder = Encoder.of(folder, predictor.index)
    backbone = CpuBackbone(encoder.folder)

    def passes(rows: np.ndarray) -> np.ndarray:
        return predictor.passes(*np.hsplit(rows, [encoder.width]))

    def explain() -> Attribution:
        rows = np.hstack([backbone.encode(crops), factors]).astype(np.float32)
        return Game([encoder.width, *[1] * factors.shape[1]]).attribute(passes, rows[0], rows[1:])

    return explain


def with_shap(
    folder: str, crops: np.ndarray, factors: np.ndarray
) -> Callable[[], tuple[float, np.ndarray]]:
    import shap
    import tensorflow as tf

    from cvd_ray.networks.saving import load_network

    network = load_network(folder)
    backbone: Any = network.backbone
    masks = Predictor(folder, PASSES).masks

    @tf.function(autograph=False, reduce_retracing=True)
    def score(pixels: tf.Tensor, risk_factors: tf.Tensor) -> tf.Tensor:
        features = backbone.model(pixels, training=False)
        return tf.reduce_mean(network.passes(features, risk_factors, masks), axis=1)

    def whole_network(rows: np.ndarray) -> np.ndarray:
        """The first column says which crop the network is shown."""
        batches = np.array_split(rows.astype(np.float32), -(-len(rows) // KERAS_BATCH))
        pixels = crops.astype(np.float32)
        return np.concatenate([score(pixels[b[:, 0].astype(int)], b[:, 1:]) for b in batches])

    person, background = np.column_stack([[0, 1], factors])
    # Tracing the network and compiling shap's own loops are kept out of the timing.
    whole_network(np.tile(person, (KERAS_BATCH, 1)))
    shap.ExactExplainer(lambda rows: rows.sum(axis=1, dtype="f4"), background[None])(person[None])

    def explain() -> tuple[float, np.ndarray]:
        found = shap.ExactExplainer(whole_network, background[None])(person[None])
        return float(found.base_values[0]), found.values[0]

    return explain


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tiny network")
    backbone, size = ("densenet-tiny", 64) if parser.parse_args().quick else ("densenet169", 448)
    crops = np.stack(
        [prepare(draw_fundus(1 - n, seed=n, size=size).encode(), size) for n in (0, 1)]
    )
    seconds: list[float] = []
    results: list[Any] = []
    with tempfile.TemporaryDirectory() as folder:
        write_model(Path(folder), backbone, size)
        for method in (ours, with_shap):
            explain = method(folder, crops, FACTORS)
            started = time.perf_counter()
            results.append(explain())
            seconds.append(time.perf_counter() - started)
    values, (_, expected) = results[0].values, results[1]
    print(f"{backbone} at {size} px, 8 players, {PASSES} passes")
    print(f"cvd, one core       {seconds[0]:8.2f} s")
    print(f"shap, every core    {seconds[1]:8.2f} s  ({seconds[1] / seconds[0]:.0f}x)")
    print(f"largest value       {np.abs(expected).max():8.1e}")
    print(f"largest difference  {np.abs(values - expected).max():8.1e}")


if __name__ == "__main__":
    main()
