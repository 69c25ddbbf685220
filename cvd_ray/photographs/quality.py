"""Quality measures, and a gate that rejects only what no grader could use.

All are taken on small crops of the field, so resolution and borders do not enter into them.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from cvd_ray.photographs.field import Crops, interior
from cvd_ray.photographs.vessels import VESSEL_SIZE, find_vessels, have_colour_of_blood, share_near

MEASURED_SIZE = 112
# About three short stretches of vessel. Chance gives one or two in a picture that shows none.
LEAST_VESSEL_VISIBILITY = 0.1


@dataclass(frozen=True)
class Quality:
    brightness: float  # mean of the brightest channel, 0 to 1
    contrast: float  # variation at the scale of the large vessels, relative to the mean
    sharpness: float  # variation at the finest scale, relative to the mean
    colourfulness: float  # mean saturation; 0 for a grey picture
    underexposed: float  # share of the field that is nearly black
    overexposed: float  # share of the field that is nearly white
    warm_share: float  # share of the field with a hue from purple-red to yellow
    vessel_visibility: float  # share of the field that is near a visible vessel


def measure(crops: Crops) -> Quality:
    square, inside = crops.of_size(MEASURED_SIZE), interior(crops.field, MEASURED_SIZE)
    hue, saturation, value = cv2.split(cv2.cvtColor(square, cv2.COLOR_RGB2HSV))
    grey = cv2.cvtColor(square, cv2.COLOR_RGB2GRAY).astype(np.float32)
    fine, coarse = cv2.blur(grey, (3, 3)), cv2.blur(grey, (7, 7))

    def mean(plane: np.ndarray) -> float:
        return cv2.mean(plane.view(np.uint8) if plane.dtype == bool else plane, inside)[0]

    level = max(mean(grey), 1.0)
    larger = crops.of_size(VESSEL_SIZE)
    inside_larger = cv2.resize(inside, larger.shape[:2], interpolation=cv2.INTER_NEAREST)
    vessels = find_vessels(larger, inside_larger)
    quality = Quality(
        brightness=mean(value) / 255,
        contrast=mean(np.abs(fine - coarse)) / level,
        sharpness=mean(np.abs(grey - fine)) / level,
        colourfulness=mean(saturation) / 255,
        underexposed=mean(value < 12),
        overexposed=mean(grey > 240),
        warm_share=mean(((hue <= 30) | (hue >= 160)) & (saturation > 40)),
        vessel_visibility=share_near(vessels, inside_larger),
    )
    if _could_be_skin(quality) and not have_colour_of_blood(vessels, larger):
        return replace(quality, vessel_visibility=0.0)  # lashes and creases: an eye from outside
    return quality


def _could_be_skin(quality: Quality) -> bool:
    """Warm, pale and not hazy. Haze, like a grey picture, takes the colour from true vessels."""
    return quality.warm_share > 0.5 and quality.colourfulness < 0.6 and quality.contrast > 0.02


def rejection(quality: Quality, is_round: bool) -> str | None:
    """Why the picture is ungradable, or None if it can be scored."""
    if quality.underexposed > 0.9:
        return "too dark"
    if quality.overexposed > 0.8:
        return "too bright"
    if quality.vessel_visibility < LEAST_VESSEL_VISIBILITY:
        return "no retinal detail"
    return None if _could_be_a_fundus(quality, is_round) else "not a fundus photograph"


def _could_be_a_fundus(quality: Quality, is_round: bool) -> bool:
    """A fundus is round, red and smooth; the less it is of the first two, the smoother it must be.

    Real photographs of four cameras have a contrast of 0.007 to 0.04, and about equal sharpness.
    """
    if quality.sharpness > 2.5 * quality.contrast:  # noise and nothing else
        return False
    is_red, is_grey = quality.warm_share > 0.8, quality.colourfulness < 0.1
    if is_round and (is_red or is_grey):  # a red-free photograph is grey
        return quality.contrast < 0.08
    return (is_round or is_red) and quality.contrast < 0.045
