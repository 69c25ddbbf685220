"""Any network that was exported to ONNX, as a frozen encoder."""

import hashlib
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from cvd_core import storage
from cvd_core.errors import InputError
from cvd_core.outputs.backbone_spec import BackboneSpec
from cvd_core.provenance import fingerprint
from cvd_core.settings.backbones import ONNX, BackboneSettings, Pooling
from cvd_ray.backbones.interface import Backbone, pixel_scaling

if TYPE_CHECKING:
    import openvino as ov

_STORED = {"backbone.xml": "backbone/graph", "backbone.bin": "backbone/constants"}
_CELLS = 7


class OnnxEncoder(Backbone):
    """Its weights are the bytes of its export, so it is stored and restored like any other."""

    saliency_method = "occlusion"
    has_keras_model = False

    def __init__(self, spec: BackboneSpec, seed: int) -> None:
        super().__init__(spec, seed)
        self._files: dict[str, bytes] = {}

    @classmethod
    def answers_to(cls, name: str) -> bool:
        return name.lower().endswith(ONNX)

    @classmethod
    def describe(cls, settings: BackboneSettings) -> BackboneSpec:
        return _read(settings)[0]

    @classmethod
    def title(cls, spec: BackboneSpec) -> str:
        return f"ONNX encoder ({spec.name})"

    @classmethod
    def feature_count(cls, spec: BackboneSpec) -> int:
        return spec.shape["width"]

    def load_pretrained(self, settings: BackboneSettings) -> None:
        from cvd_ray.backbones.export import files_of

        self._files = files_of(_read(settings)[1])

    def exported(self) -> "ov.Model":
        import openvino as ov

        return ov.Core().read_model(*(self._files[name] for name in _STORED))

    def files(self) -> dict[str, bytes]:
        return self._files

    def weights(self) -> dict[str, np.ndarray]:
        return {key: np.frombuffer(self._files[name], np.uint8) for name, key in _STORED.items()}

    def assign(self, weights: Mapping[str, np.ndarray]) -> None:
        self._files = {name: weights[key].tobytes() for name, key in _STORED.items()}

    def fingerprint(self) -> str:
        # The export's own bytes would not do: OpenVINO numbers its nodes anew in each process.
        return fingerprint(self.spec.model_dump(exclude={"name"}))

    def _evidence(self, crop: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Occlusion (Zeiler and Fergus, 2014): what the output loses when a cell is blurred."""
        import cv2

        from cvd_ray.runtime import compile_model

        network = compile_model(self.exported(), "float32")
        blurred = cv2.GaussianBlur(crop, (0, 0), len(crop) / _CELLS / 2)
        cell = np.arange(len(crop)) * _CELLS // len(crop)
        cells = (cell[:, None] * _CELLS + cell)[..., None]

        def output(pixels: np.ndarray) -> float:
            return network(pixels[None].astype(np.float32))[0][0] @ gradient

        occluded = [output(np.where(cells == n, blurred, crop)) for n in range(_CELLS**2)]
        return output(crop) - np.reshape(occluded, (_CELLS, _CELLS))


def _read(settings: BackboneSettings) -> tuple[BackboneSpec, "ov.Model"]:
    """The spec, and the graph from one crop of 0-255 pixels to its features."""
    import openvino as ov

    network, digest = _open(settings.backbone)
    channels_first = _fix_input(network, settings)
    features = _features(network, settings, channels_first)
    spec = BackboneSpec(
        name=storage.name(settings.backbone),
        image_size=settings.image_size,
        shape={"width": features.get_output_shape(0)[1], "digest": digest},
        **settings.model_dump(include={"pooling", "pixel_mean", "pixel_sd"}, exclude_none=True),
    )
    pixels = _feed_pixels(network, spec, channels_first)
    return spec, ov.Model([features], [pixels], "backbone")


def _refusal(location: str, cause: str) -> InputError:
    return InputError(f"training.backbone: {location} {cause}")


def _open(location: str) -> tuple["ov.Model", str]:
    """The network, and a digest that covers any weights that lie in a second file."""
    import openvino as ov

    if not storage.exists(location):
        raise InputError(f"training.backbone: there is no file at {location}.")
    with storage.local_copy(location) as path, path.open("rb") as file:
        core = ov.Core()
        core.set_property({"ENABLE_MMAP": False})  # a copy of a remote file is about to go
        try:
            network = core.read_model(path)
        except RuntimeError:
            raise _refusal(
                location,
                "cannot be read. It is damaged, lacks the .data file that was exported with it, "
                "or uses an operator that OpenVINO does not have.",
            ) from None
        digest = hashlib.file_digest(file, "sha256")
    for node in network.get_ordered_ops():
        if node.get_type_name() == "Constant":
            digest.update(node.data.tobytes())
    return network, digest.hexdigest()[:32]


def _fix_input(network: "ov.Model", settings: BackboneSettings) -> bool:
    """Shape the network for one crop. Returns whether it takes channels first."""
    port, size = network.inputs[0], settings.image_size
    shape = port.partial_shape if port.partial_shape.rank.is_static else []
    sides = [side.get_length() if side.is_static else None for side in shape]
    is_picture = len(sides) == 4 and 3 in (sides[1], sides[3]) and port.element_type.is_real()
    if len(network.inputs) > 1 or not is_picture:
        found = ", ".join(
            f"{each.element_type.to_string()} {each.partial_shape}" for each in network.inputs
        )
        raise _refusal(
            settings.backbone,
            f"takes {found}. It must take only floats, as [batch, 3, size, size] or "
            "[batch, size, size, 3].",
        )
    channels_first = sides[1] == 3
    height, width = sides[2:] if channels_first else sides[1:3]
    if {height, width} - {None, size}:
        advice = f"Set image_size = {height}." if height == width else "Crops are square."
        raise _refusal(settings.backbone, f"takes pictures of {height} x {width} pixels. {advice}")
    try:
        network.reshape([1, 3, size, size] if channels_first else [1, size, size, 3])
    except RuntimeError:
        raise _refusal(
            settings.backbone,
            f"cannot take one picture of {size} pixels. Export it for a batch of one, and set "
            "image_size to the size that it was exported with.",
        ) from None
    return channels_first


def _features(network: "ov.Model", settings: BackboneSettings, channels_first: bool) -> "ov.Node":
    """The network's output, pooled to float32 [1, width]."""
    import openvino.opset13 as ops

    outputs = [result.input_value(0) for result in network.get_results()]
    shapes = [list(o.shape) if o.get_partial_shape().is_static else [] for o in outputs]
    vectors = [n for n, shape in enumerate(shapes) if shape[1:] and max(shape) == np.prod(shape)]
    chosen = vectors or range(len(outputs))
    output, shape = ops.convert(outputs[chosen[0]], np.float32), shapes[chosen[0]]
    if len(chosen) > 1 or len(shape) not in (2, 3, 4) or shape[0] != 1:
        found = ", ".join(str(each.get_partial_shape()) for each in outputs)
        raise _refusal(settings.backbone, f"gives {found}. Export it with its features alone.")
    if len(shape) == 3 and not vectors:
        if not settings.pooling:
            raise _refusal(settings.backbone, 'gives tokens. Set pooling = "cls" or "mean".')
        return _pool_tokens(output, settings.pooling, shape[1])
    if settings.pooling not in (None, "mean"):
        raise _refusal(settings.backbone, "gives features that are pooled already. Drop pooling.")
    if vectors:
        return ops.reshape(output, [1, -1], False)
    axes = [2, 3] if channels_first else [1, 2]
    if shape[axes[0]] != shape[axes[1]]:
        raise _refusal(settings.backbone, f"gives {shape}, whose channels are not as its input's.")
    return ops.reduce_mean(output, axes)


def _pool_tokens(tokens: "ov.Node", pooling: Pooling, count: int) -> "ov.Node":
    import openvino.opset13 as ops

    spans = {"cls": [(0, 1)], "mean": [(1, count)], "both": [(0, 1), (1, count)]}[pooling]
    parts = [ops.slice(tokens, [start], [end], [1], [1]) for start, end in spans]
    return ops.concat([ops.reduce_mean(part, [1]) for part in parts], 1)


def _feed_pixels(network: "ov.Model", spec: BackboneSpec, channels_first: bool) -> "ov.Node":
    """A new input of 0-255 pixels, channels last, which takes the place of the network's own."""
    import openvino.opset13 as ops

    pixels = ops.parameter([1, spec.image_size, spec.image_size, 3], np.float32, "pixels")
    scale, offset = (each.astype(np.float32) for each in pixel_scaling(spec))
    scaled = ops.add(ops.multiply(pixels, scale), offset)
    if channels_first:
        scaled = ops.transpose(scaled, [0, 3, 1, 2])
    own = network.get_parameters()[0]
    fed = ops.convert(scaled, own.get_element_type())
    for reader in own.output(0).get_target_inputs():
        reader.replace_source_output(fed.output(0))
    return pixels
