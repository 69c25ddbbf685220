"""Finding the camera's round field of view, and cutting it out."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from cvd_ray.photographs.failures import Ungradable
from cvd_ray.photographs.rim import fit_rim

_THUMBNAIL = 256
# The rim is a blend of retina and surround, so it would tell a white surround from a black one.
_KEPT_RADIUS = 0.98


@dataclass(frozen=True)
class Field:
    """A circle, and the box that cuts it off, in pixels of the photograph."""

    x: float
    y: float
    radius: float
    box: tuple[int, int, int, int]  # left, top, right, bottom
    is_round: bool
    aspect: float = 1.0  # height over width, where resizing made the circle an ellipse

    @property
    def radii(self) -> np.ndarray:
        """Across and down."""
        return self.radius * np.array([1, self.aspect])


def find_field(pixels: np.ndarray) -> Field:
    """Locate the field. A picture without a round edge is its own field."""
    box = (0, 0, pixels.shape[1], pixels.shape[0])
    # A frame may have been padded, more than once, in a colour other than its own surround.
    for _ in range(3):
        field = _field_within(pixels, box)
        if field.box == box or (field.is_round and field.radius > _extent(box) / 4):
            break
        if field.is_round:  # small in its frame: look again, closer, for a finer outline
            closer = _field_within(pixels, _around(field, box))
            return closer if closer.is_round else field
        box = field.box
    return field


def crop(pixels: np.ndarray, field: Field, size: int) -> np.ndarray:
    """The field as a (size, size, 3) square, black outside it, in the eye's true proportions."""
    return Crops(pixels, field).of_size(size)


class Crops:
    """Crops of one photograph. Halving it is most of their cost, and is done once for all."""

    def __init__(self, pixels: np.ndarray, field: Field) -> None:
        self.pixels, self.field = pixels, field
        self._halvings: dict[tuple[int, ...], list[np.ndarray]] = {}
        self._made: dict[int, np.ndarray] = {}

    def of_size(self, size: int) -> np.ndarray:
        if size not in self._made:
            self._made[size] = self._cut(size)
        return self._made[size]

    def _cut(self, size: int) -> np.ndarray:
        (x0, y0, x1, y1), (left, top, right, bottom) = _placement(self.field, size)
        square = np.zeros((size, size, 3), np.uint8)
        if right > left and bottom > top and x1 > x0 and y1 > y0:
            halvings = self._halvings.setdefault((x0, y0, x1, y1), [self.pixels[y0:y1, x0:x1]])
            square[top:bottom, left:right] = _resize(halvings, right - left, bottom - top)
        return np.bitwise_and(square, _disc(size), out=square)


def interior(field: Field, size: int) -> np.ndarray:
    """A mask of the crop's retina, clear of its edges."""
    _, (left, top, right, bottom) = _placement(field, size)
    mask = np.zeros((size, size), np.uint8)
    mask[top:bottom, left:right] = _disc(size)[top:bottom, left:right, 0]
    return cv2.erode(mask, np.ones((11, 11), np.uint8), borderValue=(0,))


def _placement(field: Field, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The box to take from the photograph, and the box that it fills in the crop."""
    radii = np.tile(field.radii * _KEPT_RADIUS, 2)
    scale = size / (2 * radii)
    origin = np.array([field.x, field.y] * 2) - radii
    target = np.clip((np.array(field.box) - origin) * scale, 0, size)
    return np.rint(target / scale + origin).astype(int), np.rint(target).astype(int)


def _resize(halvings: list[np.ndarray], width: int, height: int) -> np.ndarray:
    """Area averaging by halving, which OpenCV vectorises, around one bilinear step.

    `halvings` begins with the picture, and is extended as far as is needed.
    """

    def is_small(pixels: np.ndarray) -> bool:
        return pixels.shape[1] < 4 * width or pixels.shape[0] < 4 * height

    while not is_small(halvings[-1]):
        halvings.append(_halve(halvings[-1]))
    pixels = next(filter(is_small, halvings))
    return _halve(cv2.resize(pixels, (2 * width, 2 * height), interpolation=cv2.INTER_LINEAR))


def _halve(pixels: np.ndarray) -> np.ndarray:
    height, width = pixels.shape[0] // 2, pixels.shape[1] // 2
    even = pixels[: 2 * height, : 2 * width]
    return cv2.resize(even, (width, height), interpolation=cv2.INTER_AREA)


@cache
def _disc(size: int) -> np.ndarray:
    offset = np.arange(size) + 0.5 - size / 2
    inside = np.hypot(offset[:, None], offset) <= size / 2
    return np.repeat(inside[..., None], 3, axis=2) * np.uint8(255)


def _extent(box: tuple[int, int, int, int]) -> int:
    return max(box[2] - box[0], box[3] - box[1])


def _around(field: Field, box: tuple[int, int, int, int]) -> tuple[int, int, int, int]:
    across, down = 1.2 * field.radii
    return (
        max(box[0], int(field.x - across)),
        max(box[1], int(field.y - down)),
        min(box[2], int(field.x + across) + 1),
        min(box[3], int(field.y + down) + 1),
    )


def _field_within(pixels: np.ndarray, box: tuple[int, int, int, int]) -> Field:
    left, top, right, bottom = box
    shrink = max(1.0, _extent(box) / _THUMBNAIL)
    shape = (max(1, round((right - left) / shrink)), max(1, round((bottom - top) / shrink)))
    step = np.array([(right - left) / shape[0], (bottom - top) / shape[1]])
    thumbnail = cv2.resize(pixels[top:bottom, left:right], shape, interpolation=cv2.INTER_LINEAR)
    outline = _largest_outline(_foreground(thumbnail))

    # Where the frame cuts the field, the outline is the frame's and says nothing of the circle.
    on_frame = (outline == 0) | (outline == np.array(shape) - 1)
    low, high = outline.min(axis=0), outline.max(axis=0) + 1
    # A straight edge inside the frame is known to one thumbnail pixel: stay on the inner side.
    inset = (high - low > 8) * 1
    low, high = low + inset * (low > 0), high - inset * (high < shape)
    (x0, y0), (x1, y1) = np.rint(np.array([low, high]) * step + (left, top)).astype(int).tolist()
    content = (x0, y0, x1, y1)

    rim = fit_rim(outline, outline[~on_frame.any(axis=1)].astype(float))
    if rim is None:
        return Field((x0 + x1) / 2, (y0 + y1) / 2, _extent(content) / 2, content, is_round=False)
    x, y = ((rim[:2] + 0.5) * step + (left, top)).tolist()
    radius = float((rim[2] + 0.5) * step.mean())
    return Field(x, y, radius, content, is_round=True, aspect=float(rim[3]))


def _foreground(thumbnail: np.ndarray) -> np.ndarray:
    """What differs from the surround, whose colour is taken from the corners."""
    smooth = cv2.medianBlur(thumbnail, 3)
    n = max(1, min(smooth.shape[:2]) // 32)
    corners = np.stack([smooth[:n, :n], smooth[:n, -n:], smooth[-n:, :n], smooth[-n:, -n:]])
    samples = corners.reshape(-1, 3).astype(float)
    surround = np.median(samples, axis=0)
    noise = np.median(np.abs(samples - surround).max(axis=1))
    if noise > 8 or surround[0] - surround[2] > 16:  # the corners are picture, not surround
        return np.ones(smooth.shape[:2], np.uint8)
    red, green, blue = cv2.split(cv2.absdiff(smooth, (*surround, 0.0)))
    distance = cv2.max(cv2.max(red, green), blue)
    # Relative to the field's own level, so that a dark exposure keeps its outline.
    differing = distance[::2, ::2][distance[::2, ::2] > 3]
    level = np.median(differing) if differing.size else 0
    mask = (distance > max(3, 3 * noise, 0.12 * level)).astype(np.uint8)
    return cv2.morphologyEx(mask, cv2.MORPH_OPEN, np.ones((5, 5), np.uint8))  # drops lettering


def _largest_outline(mask: np.ndarray) -> np.ndarray:
    outlines, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    if not outlines:
        raise Ungradable("blank frame")
    return max(outlines, key=cv2.contourArea).reshape(-1, 2)
