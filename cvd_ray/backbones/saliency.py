"""Keeping a saliency map to the part of the crop that shows the eye."""

import cv2
import numpy as np

# JPEG leaves a black border a few levels above zero.
_BLACK = 4


def field_of_view(crop: np.ndarray) -> np.ndarray:
    """Which pixels lie within the convex outline of what is lit, so dark lesions count too."""
    size = len(crop)
    offset = (np.arange(size) + 0.5) * 2 / size - 1
    lit = (crop.max(axis=-1) > _BLACK) & (np.hypot(offset[:, None], offset) <= 1)
    inside = np.zeros(lit.shape, np.uint8)
    if lit.any():
        cv2.fillConvexPoly(inside, cv2.convexHull(cv2.findNonZero(lit.astype(np.uint8))), 1)
    return inside.astype(bool)


def within_field_of_view(evidence: np.ndarray, crop: np.ndarray) -> np.ndarray:
    """The positive evidence of the cells that lie mostly in the field, scaled to a peak of 1."""
    field = field_of_view(crop).astype(np.float32)
    share = cv2.resize(field, evidence.shape[::-1], interpolation=cv2.INTER_AREA)
    heat = np.where(share >= 0.5, np.maximum(evidence, 0), 0).astype(np.float32)
    return heat / heat.max() if heat.any() else heat
