"""The peers of `benchmarks.scoring`, which runs each in a process of its own and reads its JSON."""

import json
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial

SUFFIXES = (".png", ".jpg")
BATCH = 4

Scorer = Callable[[Sequence[str]], object]


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def stock_keras(model: str, precision: str) -> Scorer:
    """tf.data and the plain Keras layers, with the backbone once and the head once a pass."""
    from cvd_ray.networks.predictor import Predictor
    from cvd_ray.networks.saving import load_network

    import keras  # isort: skip
    import tensorflow as tf  # isort: skip

    keras.config.set_dtype_policy({"float32": "float32", "bfloat16": "mixed_bfloat16"}[precision])
    network, predictor = load_network(model), Predictor(model)
    size = predictor.index.backbone.image_size

    @tf.function
    def score(crops: tf.Tensor) -> tf.Tensor:
        features = network.backbone.model(crops, training=False)
        return network.passes(features, tf.ones((BATCH, 7)), predictor.masks)

    def load(path: tf.Tensor) -> tf.Tensor:
        pixels = tf.io.decode_image(tf.io.read_file(path), 3, expand_animations=False)
        return tf.image.resize(tf.image.resize_with_crop_or_pad(pixels, 1536, 1536), (size, size))

    def run(paths: Sequence[str]) -> None:
        crops = tf.data.Dataset.from_tensor_slices(paths).map(load, tf.data.AUTOTUNE)
        for batch in crops.batch(BATCH, drop_remainder=True).prefetch(tf.data.AUTOTUNE):
            score(batch).numpy()

    return run


def paths(folder: str, suffix: str, count: int) -> list[str]:
    return [f"{folder}/{suffix[1:]}/{number}{suffix}" for number in range(count)]


def rates(score: Scorer, folder: str, count: int) -> dict[str, float]:
    score(paths(folder, ".jpg", 2 * BATCH))
    return {s: count / seconds(partial(score, paths(folder, s, count))) for s in SUFFIXES}


def measure(arguments: list[str]) -> dict[str, float]:
    match arguments:
        case ["keras", model, folder, precision, count, "--cold"]:
            stock_keras(model, precision)(paths(folder, ".jpg", int(count)))
            return {}
        case ["keras", model, folder, precision, count]:
            return rates(stock_keras(model, precision), folder, int(count))
        case ["torch", name, folder, precision, count, size]:
            from benchmarks.peers import scorer

            return rates(scorer(name, int(size), precision), folder, int(count))
        case ["limit", name, size, precision]:
            from benchmarks.peers import matrix_multiply_rate, multiply_adds

            return {"seconds": multiply_adds(name, int(size)) / matrix_multiply_rate(precision)}
    raise SystemExit("Run `python -m benchmarks.scoring`.")


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1:])))
