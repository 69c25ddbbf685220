"""A heat map laid over its photograph."""

import cv2
import numpy as np

from cvd_ray.backbones.saliency import field_of_view

SIZE = 448
_OPACITY = 0.55


def overlay(crop: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """Return RGB pixels. The photograph turns grey, as its red would otherwise pass for heat."""
    enlarged = cv2.resize(
        heat.astype(np.float32), crop.shape[1::-1], interpolation=cv2.INTER_LINEAR
    )
    colours = cv2.applyColorMap(np.uint8(255 * enlarged), cv2.COLORMAP_VIRIDIS)[..., ::-1]
    # Vessels have most contrast in the green channel.
    grey = cv2.normalize(crop[..., 1], None, 0, 255, cv2.NORM_MINMAX)[..., None]
    blend = _OPACITY * colours + (1 - _OPACITY) * grey
    # Enlarging spreads a cell's heat past the edge of the field.
    return (blend * field_of_view(crop)[..., None]).astype(np.uint8)


def jpeg(pixels: np.ndarray) -> bytes:
    return cv2.imencode(".jpg", pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()
