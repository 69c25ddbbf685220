"""Crops for a backbone, and its export run on them."""

import cv2
import numpy as np


def discs(count, size):
    """Orange discs on black, crossed by dark lines."""
    random = np.random.default_rng(0)
    crops = np.empty((count, size, size, 3), np.uint8)
    crops[:] = random.integers((120, 50, 20), (220, 120, 60), (count, 1, 1, 3))
    for crop in crops:
        for start, end in random.integers(0, size, (8, 2, 2)).tolist():
            cv2.line(crop, start, end, (90, 20, 10), 1 + size // 100)
    offset = np.linspace(-1, 1, size)
    return crops * (np.hypot(offset[:, None], offset) <= 1)[..., None]


def run_export(backbone, crops, precision="float32"):
    import openvino as ov

    from cvd_ray.backbones.precision import stages
    from cvd_ray.runtime import compile_model

    files = backbone.files()
    model = ov.Core().read_model(files["backbone.xml"], files["backbone.bin"])
    model.reshape(list(crops.shape))
    values = crops.astype(np.float32)
    for stage in stages(model, precision):
        values = compile_model(*stage)(values)[0]
    return values
