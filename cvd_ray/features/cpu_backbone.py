"""An exported backbone on CPUs."""

from queue import SimpleQueue

import numpy as np
import openvino as ov

from cvd_core import storage
from cvd_ray.backbones import precision as rounding
from cvd_ray.runtime import compile_model


class CpuBackbone:
    """From crops to features, for up to `cores` threads at a time.

    `folder` holds backbone.xml and backbone.bin.
    """

    def __init__(self, folder: str, precision: str = "float32", cores: int = 1) -> None:
        files = (storage.read_bytes(storage.join(folder, f"backbone.{x}")) for x in ("xml", "bin"))
        model = ov.Core().read_model(*files)
        model.reshape([1, *(side.get_length() for side in model.input(0).partial_shape[1:])])
        compiled = [compile_model(*stage, cores) for stage in rounding.stages(model, precision)]
        self._idle: SimpleQueue[list[ov.InferRequest]] = SimpleQueue()
        for _ in range(cores):
            self._idle.put([stage.create_infer_request() for stage in compiled])
        if cores > 1:
            # OpenVINO's bindings deadlock if two threads make a process's first call at once.
            self.encode(np.zeros(model.input(0).shape, np.uint8))

    def encode(self, crops: np.ndarray) -> np.ndarray:
        """Return float32 [n, width] for uint8 [n, size, size, 3]."""
        stages = self._idle.get()
        try:
            return np.stack([_encode(stages, crop) for crop in crops])
        finally:
            self._idle.put(stages)


def _encode(stages: list[ov.InferRequest], crop: np.ndarray) -> np.ndarray:
    values = crop[None].astype(np.float32)
    for stage in stages:
        values = stage.infer([values], share_inputs=True, share_outputs=True)[0]
    return values[0].copy()
