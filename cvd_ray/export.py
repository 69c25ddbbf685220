"""Keras networks as OpenVINO files, which hold a graph and weights but no code."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import openvino as ov

if TYPE_CHECKING:
    import keras


def export_backbone(backbone: "keras.Model") -> dict[str, bytes]:
    """File name to content, for a model from 0-255 pixels to pooled features."""
    from cvd_ray.backbones.densenet_rewrites import rewrite_backbone

    converted = convert(backbone)
    rewrite_backbone(converted)
    return files_of(converted, "backbone")


def export_head(sampled_head: "keras.Model") -> dict[str, bytes]:
    """File name to content, for a model that gives one probability a pass.

    Its inputs keep their names: `features`, `risk_factors` and `masks`, of which any may be absent.
    """
    return files_of(convert(sampled_head), "head")


def convert(network: "keras.Model") -> ov.Model:
    """The network as it infers, with float32 inputs that keep their names."""
    import keras
    import tensorflow as tf

    def infer(*inputs: tf.Tensor) -> tf.Tensor:
        # BatchNorm must use its stored statistics.
        return network(keras.tree.pack_sequence_as(network.input, inputs), training=False)

    specs = [tf.TensorSpec(tensor.shape, tf.float32, tensor.name) for tensor in network.inputs]
    traced = tf.function(infer, autograph=False).get_concrete_function(*specs)
    converted = ov.convert_model(traced)
    for port, spec in zip(converted.inputs, specs, strict=True):
        port.get_tensor().set_names({spec.name})
    return converted


def files_of(converted: ov.Model, stem: str) -> dict[str, bytes]:
    """File name to content, for STEM.xml and STEM.bin."""
    with tempfile.TemporaryDirectory() as folder:
        ov.save_model(converted, Path(folder, f"{stem}.xml"), compress_to_fp16=False)
        return {path.name: path.read_bytes() for path in sorted(Path(folder).iterdir())}
