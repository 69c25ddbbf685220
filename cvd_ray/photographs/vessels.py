"""How much of the vessel tree a photograph shows.

A vessel is a long, thin valley in the green channel: darker than the retina on both sides, by more
than the picture's own grain. Edges, spots and noise are not.
"""

from functools import cache

import cv2
import numpy as np

VESSEL_SIZE = 224
"""The side of the crop that is searched. The lengths below are in its pixels."""

# For each of eight directions, the step down and right from a vessel to the retina beside it.
_ACROSS = ((0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (2, -1), (2, -2), (1, -2))
_REACH = 2
_SEGMENT = 9
_LEAST_LENGTH = 14
_NEIGHBOURHOOD = (41, 41)
# The grain is the least of eight curvatures, about a quarter of the noise's standard deviation
# in any one of them. So noise all but never makes a long valley that is this many grains deep.
_GRAINS = 17.0
# Depths as a share of the green level, and in grey levels. Rounding and compression make valleys
# shallower than the first. Scars and exudates make grain, which must not hide the second.
_FAINTEST = (0.015, 0.8)
_EVIDENT = (0.03, 5.0)
# On a quarter-size map, so that "near" is within an eighth of the field's radius.
_NEAR = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (7, 7))


def share_near(vessels: np.ndarray, inside: np.ndarray) -> float:
    """The share of the field, where `inside` is non-zero, that is near one of the vessels."""
    vessels, field = (
        cv2.resize(255 * mask.view(np.uint8), None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
        for mask in (vessels, inside > 0)
    )
    return cv2.mean((cv2.dilate(vessels, _NEAR) > 0).view(np.uint8), field)[0]


def have_colour_of_blood(vessels: np.ndarray, square: np.ndarray) -> bool:
    """Blood takes far more of the green light than of the red. Hair and shadows take both."""
    light = cv2.GaussianBlur(square.astype(np.float32), (5, 5), 0.6) + 1
    background = cv2.morphologyEx(light, cv2.MORPH_CLOSE, np.ones((7, 7), np.uint8))
    red, green, _ = (1 - light[vessels] / background[vessels]).sum(axis=0)
    return bool(red <= 0.6 * green)


def find_vessels(square: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Whether each pixel of an RGB crop lies on what has the shape of a vessel."""
    green = cv2.GaussianBlur(square[..., 1].astype(np.float32), (5, 5), 0.6)
    depth, grain = _valleys(green)
    field = (inside > 0).astype(np.float32)
    grain = cv2.blur(grain * field, _NEIGHBOURHOOD) / (cv2.blur(field, _NEIGHBOURHOOD) + 1e-6)
    faintest, evident = (np.maximum(share * green, grey) for share, grey in (_FAINTEST, _EVIDENT))
    valleys = (depth > np.clip(_GRAINS * grain, faintest, evident)) & (inside > 0)
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(valleys.view(np.uint8))
    is_long = np.hypot(boxes[:, cv2.CC_STAT_WIDTH], boxes[:, cv2.CC_STAT_HEIGHT]) >= _LEAST_LENGTH
    return valleys & is_long[labels]


def _valleys(green: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At each pixel, the greatest depth below both sides, and the least curvature, of any line."""
    padded = np.pad(green, _REACH, mode="edge")
    side = len(green)
    depth, grain = np.zeros_like(green), np.full_like(green, np.inf)
    for down, right in _ACROSS:
        smooth = cv2.filter2D(padded, -1, _segment(down, right))
        one, centre, other = (
            smooth[_REACH + way * down :, _REACH + way * right :][:side, :side]
            for way in (-1, 0, 1)
        )
        depth = cv2.max(depth, cv2.subtract(cv2.min(one, other), centre))
        grain = cv2.min(grain, cv2.absdiff(cv2.addWeighted(one, 0.5, other, 0.5, 0), centre))
    return depth, grain


@cache
def _segment(down: int, right: int) -> np.ndarray:
    """The kernel that averages a short line at right angles to the given step."""
    along = np.array([-right, down]) / np.hypot(down, right)
    points = np.rint(np.outer(np.arange(_SEGMENT) - _SEGMENT // 2, along)).astype(int)
    kernel = np.zeros((_SEGMENT, _SEGMENT), np.float32)
    np.add.at(kernel, tuple(points.T + _SEGMENT // 2), 1 / _SEGMENT)
    return kernel
