"""Rewrites of an exported DenseNet that make it faster, and more exact in bfloat16.

Each is an algebraic identity, so the float32 features do not change beyond rounding. bfloat16 has
eight significant bits, and a retina is a faint pattern on a strong, even colour: most of the
error comes from spending those bits on the colour.
"""

import numpy as np
import openvino as ov
import openvino.opset13 as ops

from cvd_ray.backbones.precision import STEM_END, to_bfloat16

_RETINA_COLOUR = np.array([150, 75, 35], np.float32)


def rewrite_backbone(model: ov.Model) -> None:
    _standardise_channels_last(model)
    _pad_inside_pooling(model)
    _pool_before_mixing(model)
    _centre_mixed_maps(model)
    _make_biases_exact(model)
    _centre_stored_maps(model)
    model.validate_nodes_and_infer_types()


def _standardise_channels_last(model: ov.Model) -> None:
    """Transpose the pixels only as the first convolution reads them, which then costs nothing."""
    (pixels,) = model.get_parameters()
    if chain := _followed_by(pixels, "Transpose", "Multiply", "Add", "Convolution"):
        size = pixels.partial_shape[1].get_length()
        scale, shift = (np.tile(_constant(node).ravel(), size) for node in chain[1:3])
        # Whole rows fill the processor's vectors, which a pixel's three colours do not.
        rows = ops.add(ops.multiply(ops.reshape(pixels, [0, 0, -1], True), scale), shift)
        standardised = ops.reshape(rows, [0, 0, size, 3], True)
        _redirect([chain[-1].input(0)], ops.transpose(standardised, [0, 3, 1, 2]))


def _pad_inside_pooling(model: ov.Model) -> None:
    """After a ReLU, a border of zeros never wins a maximum, so the map need not be copied."""
    for relu in _nodes(model, "Relu"):
        if chain := _followed_by(relu, "Pad", "MaxPool"):
            pad, pool = chain
            before, after = (pad.input_value(i).get_node().data[2:].tolist() for i in (1, 2))
            shape = pool.get_attributes()
            padded = ops.max_pool(relu, shape["strides"], [1, 1], before, after, shape["kernel"])
            _redirect(pool.output(0).get_target_inputs(), padded)


def _pool_before_mixing(model: ov.Model) -> None:
    """A 1x1 convolution commutes with averaging, and costs a quarter as much after it."""
    for pool in _nodes(model, "AvgPool"):
        mixing = pool.input_value(0).get_node()
        if mixing.get_type_name() == "Convolution" and _constant(mixing).shape[2:] == (1, 1):
            pool.input(0).replace_source_output(mixing.input_value(0))
            _redirect(pool.output(0).get_target_inputs(), mixing)
            mixing.input(0).replace_source_output(pool.output(0))
    model.validate_nodes_and_infer_types()


def _centre_mixed_maps(model: ov.Model) -> None:
    """Give each 1x1 convolution differences from the usual level, and the level as a bias.

    Rounding then costs a share of the difference, in the input and in the weights alike.
    """
    mixers = [node for node in _nodes(model, "Convolution") if _constant(node).shape[2:] == (1, 1)]
    inputs = [mixer.input_value(0).get_node() for mixer in mixers]
    for mixer, source, level in zip(mixers, inputs, _usual_levels(model, inputs), strict=True):
        # A pooled map is rounded before the pooling as well as after it.
        reader = (source if source.get_type_name() == "AvgPool" else mixer).input(0)
        _redirect([reader], ops.add(reader.get_source_output(), ops.constant(-level)))
        bias = (_constant(mixer)[:, :, 0, 0] @ level.ravel()).reshape(1, -1, 1, 1)
        if chain := _followed_by(mixer, "Add"):
            _set_constant(chain[0], _constant(chain[0]) + bias)
        else:
            _redirect(mixer.output(0).get_target_inputs(), ops.add(mixer, ops.constant(bias)))


def _make_biases_exact(model: ov.Model) -> None:
    """OpenVINO rounds a convolution's bias, which shifts every pixel of a channel the same way.

    Scaling the channel until its bias is a bfloat16 number avoids that; the scale passes through
    the ReLU, and the next convolution takes it out again.
    """
    for first in _nodes(model, "Convolution"):
        if chain := _followed_by(first, "Add", "Relu", "Convolution"):
            add, _, second = chain
            bias = _constant(add)
            exact = to_bfloat16(bias)
            scale = np.divide(exact, bias, out=np.ones_like(bias), where=exact != 0)
            _set_constant(first, _constant(first) * scale.reshape(-1, 1, 1, 1))
            _set_constant(add, exact)
            _set_constant(second, _constant(second) / scale.reshape(1, -1, 1, 1))


def _centre_stored_maps(model: ov.Model) -> None:
    """Keep the maps that a dense block reuses as differences from their usual level.

    Each reader adds the level back, which OpenVINO folds into its float32 BatchNorm constants.
    """
    joins = _nodes(model, "Concat")
    sources = [port.get_node() for join in joins for port in join.input_values()]
    sources = [node for node in sources if node.get_type_name() != "Concat"]
    levels = dict(zip(sources, _usual_levels(model, sources), strict=True))
    for join in joins:
        parts = [levels[port.get_node()] for port in join.input_values()]
        levels[join] = np.concatenate(parts, axis=1)
    for node, level in levels.items():
        readers, stored = node.output(0).get_target_inputs(), node
        if node.get_type_name() != "Concat":
            stored = ops.add(node.output(0), ops.constant(-level))
        if node.get_type_name() == "MaxPool":
            stored.set_friendly_name(STEM_END)
        for reader in readers:
            joined = reader.get_node().get_type_name() == "Concat"
            _redirect([reader], stored if joined else ops.add(stored, ops.constant(level)))


def _usual_levels(model: ov.Model, nodes: list[ov.Node]) -> list[np.ndarray]:
    """Each channel's median on a plain disc, so that no person's photograph shapes the export."""
    size = model.input(0).get_partial_shape()[1].get_length()
    offset = np.linspace(-1, 1, size)
    disc = (np.hypot(offset[:, None], offset) <= 1)[None, ..., None] * _RETINA_COLOUR
    probe = ov.Model([node.output(0) for node in nodes], model.get_parameters()).clone()
    probe.reshape(list(disc.shape))
    exact = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    maps = ov.Core().compile_model(probe, "CPU", exact)(disc, share_outputs=True).to_tuple()
    # NumPy vectorises sorting, but not the search that its own median makes.
    ordered = (np.sort(found.reshape(*found.shape[:2], 1, -1)) for found in maps)
    return [to_bfloat16(_middle(values)) for values in ordered]


def _middle(ordered: np.ndarray) -> np.ndarray:
    count = ordered.shape[-1]
    return ordered[..., [(count - 1) // 2, count // 2]].mean(axis=-1, keepdims=True)


def _nodes(model: ov.Model, kind: str) -> list[ov.Node]:
    return [node for node in model.get_ordered_ops() if node.get_type_name() == kind]


def _followed_by(node: ov.Node, *kinds: str) -> list[ov.Node]:
    """The next nodes, if they are of these kinds and the graph does not branch among them."""
    chain = []
    for kind in kinds:
        readers = [port.get_node() for port in node.output(0).get_target_inputs()]
        if [reader.get_type_name() for reader in readers] != [kind]:
            return []
        node = readers[0]
        chain.append(node)
    return chain


def _constant(node: ov.Node) -> np.ndarray:
    return node.input_value(1).get_node().data


def _set_constant(node: ov.Node, values: np.ndarray) -> None:
    _redirect([node.input(1)], ops.constant(values.astype(np.float32)))


def _redirect(readers: "set[ov.Input] | list[ov.Input]", source: ov.Node) -> None:
    for reader in readers:
        reader.replace_source_output(source.output(0))
