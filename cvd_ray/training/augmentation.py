"""The paper's augmentation: flips, rotation, zoom and brightness."""

import cv2
import numpy as np

MAX_DEGREES = 30
MAX_ZOOM = 0.1
MAX_BRIGHTNESS = 0.1


def augment(crop: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A randomly changed copy of a square uint8 crop, resampled only once."""
    size = len(crop)
    centre = (size - 1) / 2
    degrees, zoom, brightness = random.uniform(-1, 1, 3) * (MAX_DEGREES, MAX_ZOOM, MAX_BRIGHTNESS)
    turn = cv2.getRotationMatrix2D((0, 0), degrees, 1 + zoom)[:, :2] * random.choice((-1, 1), 2)
    about_centre = np.column_stack([turn, centre - turn @ (centre, centre)])
    moved = cv2.warpAffine(crop, about_centre, (size, size), flags=cv2.INTER_LINEAR)
    # Multiplying, unlike adding, leaves the surround as black as it is in scoring.
    return cv2.convertScaleAbs(moved, alpha=1 + brightness)
