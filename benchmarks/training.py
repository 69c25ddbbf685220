"""Training the paper-size network on 2048 x 1536 PNG files: cvd beside stock Keras."""

import argparse
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import scoring_inputs
from benchmarks.scoring import seconds
from cvd_core.catalogue import MODELS
from cvd_core.outputs.model_folder import architecture_of
from cvd_core.settings.training import TrainingSettings
from cvd_ray.training.examples import Examples
from cvd_ray.training.feed import Feed

BATCH = 4
PAPER_EPOCHS = 20


@dataclass(frozen=True)
class Bench:
    folder: Path
    backbone: str
    size: int

    def study(self, name: str, count: int, training: str) -> Path:
        """An `image` model on `count` photographs, balanced so that all are trained on."""
        rows = "".join(f"{n},{n}.png,{n % 2},development\n" for n in range(count))
        (self.folder / f"{name}.csv").write_text("person_id,image,label,split\n" + rows)
        path = self.folder / f"{name}.toml"
        path.write_text(
            f'output = "{name}"\nmodels = ["image"]\n'
            f'[cohorts.all]\nrole = "development"\nformat = "manifest"\npath = "{name}.csv"\n'
            f'images = "png"\n[training]\nbackbone = "{self.backbone}"\n'
            f'image_size = {self.size}\ninit = "random"\n{training}\n'
        )
        return path

    def network(self) -> Any:
        from cvd_ray.networks.definition import Network

        return Network(architecture_of(MODELS["image"], self.backbone, self.size))


def command(stage: str, study: Path) -> float:
    """The seconds that a cvd command takes from a cold start."""
    arguments = [sys.executable, "-m", "cvd_app", stage, study]
    return seconds(lambda: subprocess.run(arguments, check=True))


def from_memory(bench: Bench, steps: int) -> float:
    """Photographs a second for cvd's own step, given one batch again and again."""
    from cvd_ray.training.learner import Learner, classification
    from cvd_ray.training.team import Team

    network = bench.network()
    learner = Learner(classification(network, frozen=False), TrainingSettings(), Team())
    labelled = Examples(labels=np.arange(BATCH, dtype=np.float32) % 2)
    batch = next(Feed(labelled, network.architecture, BATCH, 0).training(1))
    shape = (BATCH, bench.size, bench.size, 3)
    batch["pixels"] = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    for _ in range(2):
        learner.step(batch)
    return BATCH * steps / seconds(lambda: [learner.step(batch) for _ in range(steps)])


def stock_fit(bench: Bench, count: int, epochs: int, *, frozen: bool) -> float:
    """Photographs a second after the first epoch, for `model.fit` on tf.data."""
    import keras
    import tensorflow as tf
    from keras import layers

    backbone = bench.network().backbone
    backbone.trainable = not frozen
    head = [layers.Dense(128, "relu")]
    for width in (64, 64, 32):
        head += [layers.Dense(width, "relu"), layers.Dropout(0.3)]
    model = keras.Sequential([backbone, *head, layers.Dense(1, "sigmoid")])
    model.compile(keras.optimizers.SGD(0.001), "binary_crossentropy")
    changes = [layers.RandomFlip(), layers.RandomRotation(30 / 360), layers.RandomZoom(0.1)]
    augment = keras.Sequential([*changes, layers.RandomBrightness(0.1)])

    def load(path: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        pixels = tf.io.decode_png(tf.io.read_file(path), 3)
        square = tf.image.resize_with_crop_or_pad(pixels, 1536, 1536)
        return tf.image.resize(square, (bench.size, bench.size)), label

    paths = [str(bench.folder / "png" / f"{number}.png") for number in range(count)]
    data = tf.data.Dataset.from_tensor_slices((paths, np.arange(count) % 2)).shuffle(count)
    data = data.map(load, tf.data.AUTOTUNE).batch(BATCH, drop_remainder=True)
    if not frozen:
        data = data.map(lambda crops, labels: (augment(crops), labels), tf.data.AUTOTUNE)
    ends = []
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    model.fit(
        data.prefetch(tf.data.AUTOTUNE), epochs=epochs, callbacks=[clock], verbose=0, shuffle=False
    )
    return count * (epochs - 1) / (ends[-1] - ends[0])


def fine_tuning(bench: Bench, count: int) -> list[str]:
    study = bench.study("tuned", count, "epochs = 3")
    command("cohort", study)
    whole = command("train", study)
    curves = pd.read_csv(bench.folder / "tuned/models/image/learning-curves.csv")
    ours = count / curves["seconds"][1:].mean()
    memory = from_memory(bench, 2 * count // BATCH)
    stock = stock_fit(bench, count, 3, frozen=False)
    return [
        f"Fine-tuning {count} photographs, epochs 2 and 3, photographs a second",
        f"  cvd train, checkpoints included: {ours:.2f} (the whole command: {whole:.0f} s)",
        f"  the same step fed from memory:   {memory:.2f} (cvd runs at {ours / memory:.0%})",
        f"  stock model.fit on tf.data:      {stock:.2f} (cvd is {ours / stock:.2f}x)",
    ]


def frozen_backbone(bench: Bench, count: int) -> list[str]:
    study = bench.study("frozen", count, f"freeze_backbone = true\nepochs = {PAPER_EPOCHS}")
    taken = {stage: command(stage, study) for stage in ("cohort", "train", "score")}
    timed = min(count, 64)
    rate = stock_fit(bench, timed, 2, frozen=True)
    stock, whole = PAPER_EPOCHS * count / rate, sum(taken.values())
    return [
        f"A frozen backbone, {count} photographs, {PAPER_EPOCHS} epochs",
        f"  stock model.fit: {stock:.0f} s, projected from {rate:.1f} a second over {timed}",
        f"  cvd train from a cold start: {taken['train']:.0f} s ({stock / taken['train']:.1f}x)",
        f"  cvd cohort, train and score: {whole:.0f} s ({stock / whole:.1f}x)",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tiny network and few photographs")
    parser.add_argument("--only", choices=["fine-tuning", "frozen"])
    options = parser.parse_args()
    shape, many = (("densenet-tiny", 64), 24) if options.quick else (("densenet169", 448), 600)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), *shape)
        originals = scoring_inputs.pictures(2048, 1536)
        scoring_inputs.write_photographs(bench.folder / "png", originals, ".png", many)
        if options.only != "frozen":
            print("\n".join(fine_tuning(bench, 24)), flush=True)
        if options.only != "fine-tuning":
            print("\n".join(frozen_backbone(bench, many)))


if __name__ == "__main__":
    main()
