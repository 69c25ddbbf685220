"""Round fields keep the crops of release 0.2.0 to the last bit, so stored models keep their scores.

The digests were made by that release's code. Never make them again: other crops need a new
preprocessing version. The pictures come from stored PNG files by integer arithmetic alone, so they
are the same on every machine.
"""

import hashlib
import io
import platform
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cvd_ray.photographs.preparation import inspect

STORED = Path(__file__).parents[1] / "stored/version-1"
SIZES = (64, 224, 299, 448)


def enlarged(number, times, surround=0):
    """A stored photograph with a sharp rim, and a grain that shows a shift of one pixel."""
    small = np.asarray(Image.open(STORED / f"{number}.png").convert("RGB"))
    pixels = small.repeat(times, axis=0).repeat(times, axis=1)
    side = len(pixels)
    y, x = np.ogrid[:side, :side]
    grain = ((x * x + 3 * y * y + x * y) % 23).astype(np.uint8)[..., None]
    inside = (2 * x + 1 - side) ** 2 + (2 * y + 1 - side) ** 2 <= (side * 9 // 10) ** 2
    return np.where(inside[..., None], np.minimum(pixels, 230) + grain, np.uint8(surround))


def padded(pixels, rows, columns, level=0):
    return np.pad(pixels, (rows, columns, (0, 0)), constant_values=level)


def notched(pixels):
    side = len(pixels)
    pixels[side // 8 : side // 4, -side // 4 : -side // 8] = (150, 70, 30)
    return pixels


def half_in_shadow(pixels):
    pixels[:, : len(pixels) // 3] //= 12
    return pixels


PICTURES = {
    "as stored": lambda: np.asarray(Image.open(STORED / "0.png").convert("RGB")),
    "smaller than the crop": lambda: enlarged(1, 2),
    "a wide frame": lambda: padded(enlarged(2, 7), (0, 0), (131, 150)),
    "halved several times, with odd sides": lambda: padded(enlarged(3, 21), (3, 0), (254, 251)),
    "cut above and below": lambda: enlarged(0, 11)[101:-98],
    "cut on one side": lambda: enlarged(1, 9)[:, 90:],
    "a white surround": lambda: enlarged(2, 6, surround=255),
    "white borders round a black surround": lambda: padded(enlarged(3, 5), (40, 90), (9, 70), 255),
    "small and off centre": lambda: padded(enlarged(0, 3), (500, 61), (83, 700)),
    "a notch": lambda: notched(enlarged(1, 8)),
    "a dark exposure": lambda: enlarged(2, 8) // 7,
    "a shadow on the rim": lambda: half_in_shadow(enlarged(3, 8)),
}
DIGESTS = {
    "as stored": "70b43021fe30f44b",
    "smaller than the crop": "426a7ca85729a589",
    "a wide frame": "3170fce8fdee3f8e",
    "halved several times, with odd sides": "ecdbd7678cf8295d",
    "cut above and below": "d5a1528e0aa08b77",
    "cut on one side": "bcc5df2ec05c2f39",
    "a white surround": "8340b756dab03d8d",
    "white borders round a black surround": "147e09ee3652e043",
    "small and off centre": "f32185a3e7dc14ee",
    "a notch": "66bf15d5074218d7",
    "a dark exposure": "401a7d0312239e94",
    "a shadow on the rim": "120814c5c40023c2",
}


def digest(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "TIFF")
    photograph = inspect(file.getvalue())
    crops = b"".join(photograph.crop(size).tobytes() for size in SIZES)
    return hashlib.sha256(crops).hexdigest()[:16]


@pytest.mark.skipif(
    platform.machine() != "x86_64", reason="OpenCV may round otherwise on other processors"
)
@pytest.mark.parametrize("case", PICTURES)
def test_a_round_field_has_the_crops_of_release_0_2_0(case):
    assert digest(PICTURES[case]()) == DIGESTS[case]
