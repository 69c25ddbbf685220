"""The exported networks on CPUs, without TensorFlow.

Every call has a fixed shape and one thread, so a result does not depend on its neighbours in a
batch, or on how many cores there are.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import openvino as ov
import openvino.opset13 as ops

from cvd_core import storage
from cvd_core.catalogue import THRESHOLD
from cvd_core.errors import InputError
from cvd_core.outputs import model_folder

STEM_END = "stem_end"
"""The exported node up to which a backbone always runs in float32."""

_HINTS = {"float32": "f32", "bfloat16": "bf16"}
_HEAD_ROWS = 32


def cpu_has_bfloat16() -> bool:
    return "BF16" in ov.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def compile_model(model: ov.Model, precision: str, cores: int = 1) -> ov.CompiledModel:
    if precision == "bfloat16" and not cpu_has_bfloat16():
        raise InputError(
            "These scores are to be computed in bfloat16, which a worker's CPU does not have. "
            'Set precision = "float32".'
        )
    settings = {
        "INFERENCE_PRECISION_HINT": _HINTS[precision],  # the default depends on the CPU
        "INFERENCE_NUM_THREADS": cores,
        "NUM_STREAMS": str(cores),  # so that each call still has one thread
        "ENABLE_HYPER_THREADING": True,  # or two allotted threads of one core would count as one
        "ENABLE_CPU_PINNING": False,  # or all workers would choose the same core
    }
    return ov.Core().compile_model(model, "CPU", settings)


class Backbone:
    """From crops to pooled features. `folder` holds backbone.xml and backbone.bin."""

    def __init__(self, folder: str, precision: str = "float32", cores: int = 1) -> None:
        files = (storage.read_bytes(storage.join(folder, f"backbone.{x}")) for x in ("xml", "bin"))
        model = ov.Core().read_model(*files)
        model.reshape([1, *(side.get_length() for side in model.input(0).partial_shape[1:])])
        stages = [(model, precision)]
        if precision == "bfloat16":
            stem, body = _split_after_stem(model)
            _round_kernels(body)
            stages = [(stem, "float32"), (body, precision)]
        compiled = [compile_model(*stage, cores) for stage in stages]
        self._lanes = [[stage.create_infer_request() for stage in compiled] for _ in range(cores)]

    def encode(self, crops: np.ndarray) -> np.ndarray:
        """uint8 [n, size, size, 3] to float32 [n, d]."""
        shares = np.array_split(crops, len(self._lanes))
        with ThreadPoolExecutor(len(shares)) as threads:
            spread = threads.map if len(shares) > 1 else map
            return np.stack([row for rows in spread(_encode, self._lanes, shares) for row in rows])


def _encode(stages: list[ov.InferRequest], crops: np.ndarray) -> list[np.ndarray]:
    features = []
    for crop in crops:
        values = crop[None].astype(np.float32)
        for stage in stages:
            values = stage.infer([values], share_inputs=True, share_outputs=True)[0]
        features.append(values[0].copy())
    return features


def _split_after_stem(model: ov.Model) -> tuple[ov.Model, ov.Model]:
    """The first filters find faint edges by cancelling large values, which bfloat16 cannot do."""
    end = next(node for node in model.get_ops() if node.get_friendly_name() == STEM_END)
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


class Head:
    """The sampled networks of the model in `folder`, always in float32."""

    def __init__(self, folder: str, passes: int = 100) -> None:
        self.index = model_folder.read_index(folder)
        files = (model_folder.read_file(folder, self.index, f"head.{x}") for x in ("xml", "bin"))
        model = ov.Core().read_model(*files)
        masks = model_folder.read_masks(folder, self.index, passes)
        self._masks = {} if masks is None else {"masks": masks}
        self.pass_count = 1 if masks is None else passes
        widths = {port.any_name: port.partial_shape[1].get_length() for port in model.inputs}
        model.reshape({n: [passes if n == "masks" else _HEAD_ROWS, w] for n, w in widths.items()})
        self._batch = {
            name: np.zeros((_HEAD_ROWS, width), np.float32)
            for name, width in widths.items()
            if name != "masks"
        }
        self._request = compile_model(model, "float32").create_infer_request()

    def passes(self, features: np.ndarray | None, risk_factors: np.ndarray | None) -> np.ndarray:
        """Probabilities [n, passes]. An input that this model does not have is ignored."""
        offered = {"features": features, "risk_factors": risk_factors}
        given = {name: np.asarray(offered[name]) for name in self._batch}
        result = np.empty((len(next(iter(given.values()))), self.pass_count), np.float32)
        for start in range(0, len(result), _HEAD_ROWS):
            rows = result[start : start + _HEAD_ROWS]
            for name, values in given.items():
                self._batch[name][: len(rows)] = values[start : start + _HEAD_ROWS]
            rows[:] = self._request.infer(self._batch | self._masks)[0][: len(rows)]
        return result


class Summary(NamedTuple):
    """One value a row. With a single pass there is no interval, and all but `score` are NaN."""

    score: np.ndarray
    low: np.ndarray
    high: np.ndarray
    sd: np.ndarray

    @property
    def confident(self) -> np.ndarray:
        return (self.low > THRESHOLD) | (self.high < THRESHOLD)


def summarise(passes: np.ndarray) -> Summary:
    values = passes.astype(np.float64)
    score = values.mean(axis=1)
    if values.shape[1] == 1 or not len(values):
        return Summary(score, *np.full((3, len(values)), np.nan))
    low, high = np.quantile(values, [0.025, 0.975], axis=1, method="hazen")
    return Summary(score, low, high, values.std(axis=1, ddof=1))
