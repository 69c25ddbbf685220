"""Scoring 2048 x 1536 photographs with the paper-size network: cvd beside stock Keras.

cvd's rates are whole calls of what `cvd score --manifest` runs, from reading the manifest to
publishing the scores, once Ray is up. Start-up is timed apart, with the command itself.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import scoring_inputs as inputs
from cvd_core.outputs.model_folder import read_index, read_masks
from cvd_ray.features.encoding import FEW_PHOTOGRAPHS
from cvd_ray.features.store import Encoder
from cvd_ray.photographs.decoding import decode
from cvd_ray.photographs.preparation import content_hash, prepare
from cvd_ray.scoring.runtime import Backbone, cpu_has_bfloat16
from cvd_ray.scoring.stage import score_manifest

SUFFIXES = (".png", ".jpg")
PASSES = 100
KERAS_BATCH = 4
TIMED_PASSES = 4
STOCK_SCRIPT = (
    "import pathlib, sys; from benchmarks.scoring import StockKeras; "
    "StockKeras(sys.argv[1], pathlib.Path(sys.argv[2])).run('.jpg', int(sys.argv[3]))"
)


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


class StockKeras:
    """tf.data in float32, with the backbone once and the head once a pass."""

    def __init__(self, model: str, folder: Path) -> None:
        import tensorflow as tf

        from cvd_ray.networks.saving import load_network

        network, index = load_network(model), read_index(model)
        head, factors = network.sampled_head(), tf.ones((KERAS_BATCH, 7))
        self.folder, self.size = folder, index.architecture.image_size
        self.masks = read_masks(model, index, PASSES)

        @tf.function
        def score(crops: tf.Tensor, masks: tf.Tensor) -> tf.Tensor:
            features = network.backbone(crops, training=False)
            return head({"features": features, "risk_factors": factors, "masks": masks})

        self.score = score

    def batches(self, suffix: str, count: int) -> Iterable[Any]:
        import tensorflow as tf

        def load(path: tf.Tensor) -> tf.Tensor:
            pixels = tf.io.decode_image(tf.io.read_file(path), 3, expand_animations=False)
            square = tf.image.resize_with_crop_or_pad(pixels, 1536, 1536)
            return tf.image.resize(square, (self.size, self.size))

        paths = [str(self.folder / suffix[1:] / f"{number}{suffix}") for number in range(count)]
        crops = tf.data.Dataset.from_tensor_slices(paths).map(load, tf.data.AUTOTUNE)
        return crops.batch(KERAS_BATCH, drop_remainder=True).prefetch(tf.data.AUTOTUNE)

    def run(self, suffix: str, count: int) -> None:
        for crops in self.batches(suffix, count):
            self.score(crops, self.masks).numpy()

    def best_rates(self, count: int) -> dict[str, float]:
        self.run(".jpg", 2 * KERAS_BATCH)
        rounds = [{s: seconds(partial(self.run, s, count)) for s in SUFFIXES} for _ in (1, 2)]
        return {suffix: count / min(times[suffix] for times in rounds) for suffix in SUFFIXES}

    def looped_rate(self) -> float:
        """With the whole network run once a pass."""
        crops, masks = next(iter(self.batches(".jpg", KERAS_BATCH))), self.masks[:TIMED_PASSES]
        self.score(crops, masks[:1])
        timed = seconds(lambda: [self.score(crops, mask[None]).numpy() for mask in masks])
        return KERAS_BATCH * TIMED_PASSES / (PASSES * timed)


def cold_starts(model: str, folder: Path) -> list[str]:
    """Fresh processes, with the default precision. cvd starts Ray only for the largest number."""
    lines = []
    for count in (12, 48, 200):
        manifest = inputs.write_manifest(folder / "jpg", ".jpg", count)
        ours, _ = inputs.run_command(model, manifest, folder / f"cold-{count}", "auto")
        script = [sys.executable, "-c", STOCK_SCRIPT, model, folder, str(count)]
        stock = seconds(partial(subprocess.run, script, check=True, capture_output=True))
        lines.append(
            f"{count} photographs from a cold start: cvd {ours:.1f} s, "
            f"stock Keras {stock:.1f} s ({stock / ours:.2f}x)"
        )
    return lines


def profile(model: str, folder: Path, precisions: list[str]) -> list[str]:
    """What one core spends on each step, alone."""
    encoder = Encoder.of(model, read_index(model))

    def each(step: Callable[..., object], items: list) -> float:
        rounds = (seconds(lambda: deque(map(step, items), maxlen=0)) for _ in range(3))
        return 1000 * min(rounds) / len(items)

    lines = []
    for suffix in SUFFIXES:
        files = [(folder / suffix[1:] / f"{number}{suffix}").read_bytes() for number in range(8)]
        decoding = each(decode, files)
        rest = each(partial(prepare, size=encoder.image_size), files) - decoding
        lines.append(
            f"{suffix}: decode {decoding:.1f} ms, field, grade and crop {rest:.1f} ms, "
            f"hash {each(content_hash, files):.1f} ms"
        )
    crops = [prepare(data, encoder.image_size)[np.newaxis] for data in files[:4]]
    for precision in precisions:
        backbone = Backbone(encoder.folder, precision)
        lines.append(f"backbone in {precision}: {each(backbone.encode, crops):.1f} ms")
    return lines


def compare(folder: Path, model: str, counts: dict[str, int]) -> list[str]:
    precisions = ["bfloat16", "float32"] if cpu_has_bfloat16() else ["float32"]
    manifest = partial(inputs.write_manifest, folder / "jpg", ".jpg")
    lines, keras = cold_starts(model, folder), StockKeras(model, folder)
    stock, looped = keras.best_rates(counts["keras"]), keras.looped_rate()
    lines += [f"stock Keras {suffix}: {rate:.1f} a second" for suffix, rate in stock.items()]
    lines.append(f"whole network {PASSES} times (from {TIMED_PASSES}): {looped:.3f} a second")
    for precision in precisions:
        count = counts[precision]
        score_manifest(
            model, manifest(2 * FEW_PHOTOGRAPHS), str(folder / f"warm-{precision}"), precision
        )
        for suffix in SUFFIXES:
            listed = inputs.write_manifest(folder / suffix[1:], suffix, count)
            out = str(folder / f"out-{precision}{suffix}")
            first = seconds(partial(score_manifest, model, listed, out, precision))
            rate = count / first
            lines.append(
                f"cvd {precision} {suffix}: {rate:.1f} a second, "
                f"{rate / stock[suffix]:.2f}x stock, "
                f"{rate / looped:.0f}x the looped network"
            )
        if precision == precisions[0]:
            refreshed = manifest(count + count // 100, seed=1)
            again = seconds(partial(score_manifest, model, refreshed, out, precision))
            lines.append(
                f"new risk factors and 1% new photographs: {again:.2f} s, "
                f"{again / first:.1%} of the first run's {first:.1f} s"
            )
    return lines + profile(model, folder, precisions)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tiny network and few photographs")
    parser.add_argument("--model", help="a multimodal model folder to time instead of a new one")
    options = parser.parse_args()
    counts = {"keras": 80, "bfloat16": 1000, "float32": 200}
    shape = ("densenet169", 448)
    if options.quick:
        counts, shape = {"keras": 8, "bfloat16": 100, "float32": 32}, ("densenet-tiny", 64)
    with tempfile.TemporaryDirectory() as scratch:
        folder, originals = Path(scratch), inputs.pictures(2048, 1536)
        for suffix in SUFFIXES:
            inputs.write_photographs(folder / suffix[1:], originals, suffix, 2 * counts["bfloat16"])
        model = options.model or inputs.write_model(folder / "model", *shape)
        print("\n".join(compare(folder, model, counts)))


if __name__ == "__main__":
    main()
