"""The one preprocessing that training, scoring and explanations share."""

import hashlib
from dataclasses import dataclass

import cv2
import numpy as np

from cvd_ray.photographs.decoding import decode
from cvd_ray.photographs.failures import Ungradable
from cvd_ray.photographs.field import Crops, Field, find_field
from cvd_ray.photographs.quality import Quality, measure, rejection

MIN_FIELD_PIXELS = 32

# Each worker is given one core; OpenCV's own pool would only fight the other workers for theirs.
cv2.setNumThreads(1)


@dataclass(frozen=True)
class Photograph:
    """A decoded, gradable photograph, from which crops of any size can be cut."""

    crops: Crops
    quality: Quality

    @property
    def field(self) -> Field:
        return self.crops.field

    def crop(self, size: int) -> np.ndarray:
        return self.crops.of_size(size)


def inspect(data: bytes) -> Photograph:
    """Decode a file, find its field and grade it. Raises `Unreadable` or `Ungradable`."""
    pixels = decode(data)
    field = find_field(pixels)
    left, top, right, bottom = field.box
    if ((right - left, bottom - top) < np.maximum(MIN_FIELD_PIXELS, 0.8 * field.radii)).any():
        raise Ungradable("no field of view of usable size")
    crops = Crops(pixels, field)
    quality = measure(crops)
    if reason := rejection(quality, field.is_round):
        raise Ungradable(reason)
    return Photograph(crops, quality)


def prepare(data: bytes, size: int) -> np.ndarray:
    """The network's input for a file's bytes: uint8 RGB of shape (size, size, 3)."""
    return inspect(data).crop(size)


def content_hash(data: bytes) -> str:
    """Identifies byte-identical files."""
    return hashlib.sha256(data).hexdigest()[:32]
