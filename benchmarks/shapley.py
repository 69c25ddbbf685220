"""Exact Shapley values of one prediction: cvd beside `shap` run on the whole network.

Both start from two crops, the person's and the background's, and explain the mean of the same 100
passes. `shap` is given the cheap way to those: the backbone once a coalition, the head 100 times.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from cvd_app.synthetic.photographs import draw_fundus
from cvd_core.catalogue import MODELS
from cvd_core.outputs.model_folder import architecture_of, read_index, read_masks
from cvd_ray.explain.shapley import Attribution, Inputs, attribute
from cvd_ray.features.store import Encoder
from cvd_ray.photographs.preparation import prepare
from cvd_ray.scoring.runtime import Backbone, Head

PASSES = 100
KERAS_BATCH = 4
FACTORS = np.array([[1, 68, 152, 6.4, 1.0, 1, 1], [0.5, 58, 135, 5.2, 1.4, 0.2, 0.4]], np.float32)


def ours(folder: str, crops: np.ndarray, factors: np.ndarray) -> Callable[[], Attribution]:
    """Row 0 of `crops` and `factors` is the person, and row 1 the background."""
    head = Head(folder, PASSES)
    backbone = Backbone(Encoder.of(folder, head.index).folder, "float32")

    def explain() -> Attribution:
        person, background = map(Inputs, backbone.encode(crops), factors)
        return attribute(head.passes, person, [background])

    return explain


def with_shap(
    folder: str, crops: np.ndarray, factors: np.ndarray
) -> Callable[[], tuple[float, np.ndarray]]:
    import shap
    import tensorflow as tf

    from cvd_ray.networks.saving import load_network

    network = load_network(folder)
    backbone: Any = network.backbone
    head, masks = network.sampled_head(), read_masks(folder, read_index(folder), PASSES)

    @tf.function(autograph=False, reduce_retracing=True)
    def score(pixels: tf.Tensor, risk_factors: tf.Tensor) -> tf.Tensor:
        inputs = {"features": backbone(pixels), "risk_factors": risk_factors}
        return tf.reduce_mean(head(inputs | {"masks": tf.constant(masks)}), axis=1)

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
    from cvd_ray.networks.definition import Network
    from cvd_ray.networks.saving import save_network

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tiny network")
    backbone, size = ("densenet-tiny", 64) if parser.parse_args().quick else ("densenet169", 448)
    crops = np.stack(
        [prepare(draw_fundus(1 - n, seed=n, size=size).encode(), size) for n in (0, 1)]
    )
    network = Network(architecture_of(MODELS["multimodal"], backbone, size))
    # Untrained features are huge, and would leave the sigmoid nothing to explain.
    encode: Any = network.backbone
    features = encode(crops.astype(np.float32)).numpy()
    for name, values in (("features", features), ("risk_factors", FACTORS)):
        scale = np.maximum(np.abs(values).max(axis=0), 1e-3) / 4
        network.head.standardise[name].set_weights([values[1], scale])

    seconds: list[float] = []
    results: list[Any] = []
    with tempfile.TemporaryDirectory() as folder:
        save_network(network, folder, "multimodal")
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
