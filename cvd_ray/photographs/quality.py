"""Quality measures, and a gate that rejects only what no grader could use.

All are taken on one small crop of the field, so resolution and borders do not enter into them.
"""

from dataclasses import dataclass

import cv2
import numpy as np

MEASURED_SIZE = 112


@dataclass(frozen=True)
class Quality:
    brightness: float  # mean of the brightest channel, 0 to 1
    contrast: float  # variation at the scale of the large vessels, relative to the mean
    sharpness: float  # variation at the finest scale, relative to the mean
    colourfulness: float  # mean saturation; 0 for a grey picture
    underexposed: float  # share of the field that is nearly black
    overexposed: float  # share of the field that is nearly white
    warm_share: float  # share of the field with a hue from purple-red to yellow


def measure(square: np.ndarray, inside: np.ndarray) -> Quality:
    """Measure an RGB crop where the mask `inside` is non-zero."""
    hue, saturation, value = cv2.split(cv2.cvtColor(square, cv2.COLOR_RGB2HSV))
    grey = cv2.cvtColor(square, cv2.COLOR_RGB2GRAY).astype(np.float32)
    fine, coarse = cv2.blur(grey, (3, 3)), cv2.blur(grey, (7, 7))

    def mean(plane: np.ndarray) -> float:
        return cv2.mean(plane.view(np.uint8) if plane.dtype == bool else plane, inside)[0]

    level = max(mean(grey), 1.0)
    return Quality(
        brightness=mean(value) / 255,
        contrast=mean(np.abs(fine - coarse)) / level,
        sharpness=mean(np.abs(grey - fine)) / level,
        colourfulness=mean(saturation) / 255,
        underexposed=mean(value < 12),
        overexposed=mean(grey > 240),
        warm_share=mean(((hue <= 30) | (hue >= 160)) & (saturation > 40)),
    )


def rejection(quality: Quality, is_round: bool) -> str | None:
    """Why the picture is ungradable, or None if it can be scored."""
    if quality.underexposed > 0.9:
        return "too dark"
    if quality.overexposed > 0.8:
        return "too bright"
    if quality.contrast < 0.002:
        return "blank frame"
    # A round field is good evidence, so haze, a colour cast or a red-free filter is forgiven.
    if is_round:
        plausible = quality.contrast < 0.09 and quality.sharpness < 0.09
    else:
        plausible = quality.contrast < 0.035 and quality.sharpness < 0.035
        plausible = plausible and quality.warm_share > 0.9
    return None if plausible else "not a fundus photograph"
