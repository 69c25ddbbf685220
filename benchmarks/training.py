"""One fine-tuning step on a batch in memory: cvd beside PyTorch and stock Keras.

Each side runs alone, in a process of its own, on every core and at the same precision. A rate is
from the median of the steps after the first two. `--command` also times `cvd train` on PNG files.
"""

import argparse
import importlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

BATCH = 4
SIZES = {"densenet169": 448, "dinov2-small": 224, "densenet-tiny": 64}
# Importing cvd_ray sets variables, such as oneDNN's, that the other sides must not inherit.
_ENVIRONMENT = dict(os.environ)

Step = Callable[[], float]


def _start(name: str) -> dict[str, object]:
    if name == "dinov2-small":
        return {"backbone": "vit", "init": "hf:facebook/dinov2-small", "batch_size": BATCH}
    return {"backbone": name, "init": "random", "image_size": SIZES[name], "batch_size": BATCH}


def _batch(name: str) -> tuple[np.ndarray, np.ndarray]:
    pixels = np.random.default_rng(0).integers(0, 256, (BATCH, *[SIZES[name]] * 2, 3), np.uint8)
    return pixels, np.arange(BATCH, dtype=np.float32) % 2


def _set_policy(precision: str) -> None:
    import keras

    keras.config.set_dtype_policy("float32" if precision == "float32" else f"mixed_{precision}")


def cvd_step(name: str, precision: str) -> Step:
    from cvd_core.settings.training import TrainingSettings
    from cvd_ray import backbones
    from cvd_ray.networks.head import Head, draw_masks
    from cvd_ray.networks.network import HeadLayer, Network
    from cvd_ray.training.learner import Learner
    from cvd_ray.training.objectives import prediction
    from cvd_ray.training.recipes import backbone_recipe
    from tests.training.made_up import made_up_index

    # Only now, as cvd_ray must set TensorFlow's variables first.
    tf = importlib.import_module("tensorflow")
    settings = TrainingSettings(**_start(name))
    _set_policy(precision)
    backbone, recipe = backbones.build_start(settings), backbone_recipe(settings)
    _set_policy("float32")
    index = made_up_index("image", ["photograph"], backbone=backbone.spec)
    head = Head.of(index)
    network = Network(backbone, HeadLayer(head, head.initial_weights(0)), index.target)
    features = tf.function(backbone.features, autograph=False)
    learner = Learner(prediction(network, recipe, features), recipe)
    pixels, labels = _batch(name)
    batch = {"pixels": pixels, "labels": labels[:, None], "weights": np.ones(BATCH, np.float32)}
    batch["kept"] = draw_masks(index.head, BATCH, np.random.default_rng(0))
    return lambda: learner.learn(batch, 1e-4)


def pytorch_step(name: str, precision: str) -> Step:
    from benchmarks import peers

    return peers.training_step(name, SIZES[name], precision, BATCH)


def keras_step(name: str, precision: str) -> Step:
    """`keras.applications`' DenseNet-169 under the same head, with TensorFlow's defaults."""
    import keras
    from keras import layers

    _set_policy(precision)
    pixels, labels = _batch(name)
    parts = [
        keras.applications.DenseNet169(False, None, input_shape=pixels.shape[1:], pooling="avg"),
        layers.Dense(128, "relu"),
    ]
    for width in (64, 64, 32):
        parts += [layers.Dense(width, "relu"), layers.Dropout(0.3)]
    model = keras.Sequential([*parts, layers.Dense(1, "sigmoid", dtype="float32")])
    model.compile(keras.optimizers.SGD(1e-4), "binary_crossentropy")
    scaled = keras.applications.densenet.preprocess_input(pixels.astype(np.float32))
    return lambda: float(model.train_on_batch(scaled, labels))


SIDES = {"cvd": cvd_step, "PyTorch": pytorch_step, "stock Keras": keras_step}


def time_steps(step: Step, count: int) -> float:
    """Photographs a second."""
    seconds = []
    for _ in range(2 + count):
        started = time.perf_counter()
        if not np.isfinite(step()):
            raise ArithmeticError("The loss is not finite.")
        seconds.append(time.perf_counter() - started)
    return BATCH / statistics.median(seconds[2:])


def compare(name: str, precision: str, steps: int) -> str:
    rates = {}
    for side in SIDES if name == "densenet169" else ("cvd", "PyTorch"):
        options = ["--side", side, "--backbone", name, "--precision", precision, "--steps", steps]
        command = [sys.executable, "-m", "benchmarks.training", *map(str, options)]
        ran = subprocess.run(command, env=_ENVIRONMENT, capture_output=True, text=True)
        if ran.returncode:
            sys.exit(ran.stderr)
        rates[side] = float(ran.stdout.split()[-1])
    ours = rates.pop("cvd")
    others = (f"{side} {rate:.2f} (cvd is {ours / rate:.2f}x)" for side, rate in rates.items())
    return f"{name} at {SIZES[name]} px, {precision}: cvd {ours:.2f}, {', '.join(others)}"


def whole_command(name: str, count: int) -> str:
    """`cvd train` for three epochs, with reading, augmentation and checkpoints."""
    from benchmarks import scoring_inputs

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        originals = scoring_inputs.pictures(2048, 1536)
        scoring_inputs.write_photographs(folder / "png", originals, ".png", count)
        rows = "".join(f"{n},png/{n}.png,{n % 2},development\n" for n in range(count))
        (folder / "manifest.csv").write_text("person_id,image,label,split\n" + rows)
        keys = "".join(f"{key} = {value!r}\n" for key, value in _start(name).items())
        (folder / "study.toml").write_text(
            'output = "out"\nmodels = ["image"]\n[cohorts.all]\nrole = "development"\n'
            f'format = "manifest"\npath = "manifest.csv"\n[training]\nepochs = 3\n{keys}'
        )
        started = time.perf_counter()
        for stage in ("cohort", "train"):
            command = [sys.executable, "-m", "cvd_app", stage, folder / "study.toml"]
            subprocess.run(command, check=True)
        whole = time.perf_counter() - started
        epochs = pd.read_csv(folder / "out/models/image/learning-curves.csv")["seconds"][-2:]
    return (
        f"{name}, cvd train on {count} PNG files at the default precision: "
        f"{count / epochs.mean():.2f} in the last two epochs; {whole:.0f} s in all"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--backbone", nargs="+", choices=SIZES, default=["densenet169", "dinov2-small"])
    add("--precision", nargs="+", choices=["float32", "bfloat16"], help="default: all the CPU has")
    add("--steps", type=int, default=5)
    add("--command", type=int, metavar="PHOTOGRAPHS", help="also train on this many files")
    add("--side", choices=SIDES, help="print this side's rate alone")
    options = parser.parse_args()
    if options.side:
        step = SIDES[options.side](options.backbone[0], options.precision[0])
        print(time_steps(step, options.steps))
        return
    from cvd_ray.runtime import cpu_has_bfloat16

    print(f"Photographs a second in batches of {BATCH}, on {len(os.sched_getaffinity(0))} cores")
    for name in options.backbone:
        for precision in options.precision or ["float32", "bfloat16"][: 1 + cpu_has_bfloat16()]:
            print(compare(name, precision, options.steps), flush=True)
        if options.command:
            print(whole_command(name, options.command), flush=True)


if __name__ == "__main__":
    main()
