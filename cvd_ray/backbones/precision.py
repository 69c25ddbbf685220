"""How an exported backbone is run in bfloat16 without losing what matters."""

import numpy as np
import openvino as ov
import openvino.opset13 as ops

STEM_END = "stem_end"
"""The exported node, if there is one, up to which a backbone always runs in float32."""


def stages(model: ov.Model, precision: str) -> list[tuple[ov.Model, str]]:
    """The graphs to run one after another, each with its precision. `model` has a fixed shape."""
    ends = [node for node in model.get_ops() if node.get_friendly_name() == STEM_END]
    if precision != "bfloat16" or not ends:
        return [(model, precision)]
    stem, body = _split_after_stem(model, ends[0])
    _round_kernels(body)
    return [(stem, "float32"), (body, precision)]


def _split_after_stem(model: ov.Model, end: ov.Node) -> tuple[ov.Model, ov.Model]:
    """The first filters find faint edges by cancelling large values, which bfloat16 cannot do."""
    readers = end.output(0).get_target_inputs()
    # Channels last is how both halves hold their maps, so nothing is reordered between them.
    handed = ops.transpose(end, [0, 2, 3, 1])
    received = ops.parameter(handed.output(0).shape, np.float32)
    # OpenVINO drops a transposition only before a lone convolution, so here is one that copies.
    identity = np.eye(received.output(0).shape[-1], dtype=np.float32)[..., None, None]
    start = ops.convolution(
        ops.transpose(received, [0, 3, 1, 2]), identity, [1, 1], [0, 0], [0, 0], [1, 1]
    )
    for reader in readers:
        reader.replace_source_output(start.output(0))
    return ov.Model([handed], model.get_parameters()), ov.Model(model.get_results(), [received])


def _round_kernels(model: ov.Model) -> None:
    """Round each kernel's taps so that their sum is kept: on a smooth retina it is what counts."""
    for node in model.get_ops():
        if node.get_type_name() != "Convolution":
            continue
        weights = node.input_value(1).get_node().data
        taps = weights.reshape(*weights.shape[:2], -1).copy()
        largest_first = np.argsort(-np.abs(taps), axis=-1, kind="stable")
        carried = np.float32(0)
        for position in np.split(largest_first, taps.shape[-1], axis=-1):
            wanted = np.take_along_axis(taps, position, -1) + carried
            rounded = to_bfloat16(wanted)
            np.put_along_axis(taps, position, rounded, -1)
            carried = wanted - rounded
        node.input(1).replace_source_output(ops.constant(taps.reshape(weights.shape)).output(0))


def to_bfloat16(values: np.ndarray) -> np.ndarray:
    """The nearest bfloat16 numbers, with ties to even, as float32.

    ml_dtypes does the same, but importing it would cost every worker more than half a second.
    """
    bits = values.astype(np.float32).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)
