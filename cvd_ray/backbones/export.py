"""Backbones as OpenVINO files, which hold a graph and weights but no code."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import openvino as ov

if TYPE_CHECKING:
    import keras


def convert(network: "keras.Model") -> ov.Model:
    """The network as it infers, so with BatchNorm's stored statistics."""
    import tensorflow as tf

    infer = tf.function(lambda pixels: network(pixels, training=False), autograph=False)
    pixels = tf.TensorSpec(network.input.shape, tf.float32, "pixels")
    return ov.convert_model(infer.get_concrete_function(pixels))


def files_of(graph: ov.Model) -> dict[str, bytes]:
    """File name to content, for backbone.xml and backbone.bin."""
    with tempfile.TemporaryDirectory() as folder:
        ov.save_model(graph, Path(folder, "backbone.xml"), compress_to_fp16=False)
        return {path.name: path.read_bytes() for path in sorted(Path(folder).iterdir())}
