"""Drawn fundus photographs, with a signal planted in the vessels around the optic disc.

Geometry is in units of the field's radius, as complex numbers with 0 at the centre of the field,
so one seed gives the same eye at every size.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

SIGNAL_RADIUS = 0.48
_FIELD_SHARE = 0.96
_DISC_RADIUS = 0.115
# The effect spares the disc, and fades short of the mask's edge to leave room for a vessel's width.
_EFFECT_DISTANCES = (0.07, 0.16, 0.34, 0.42)
_FIRST_AGEING = 35
_DRUSEN_A_YEAR = 2
_POINTS = 48
_SUBPIXEL_BITS = 4
# Vessels are a pixel wide in a small photograph, so they are drawn larger and then reduced.
_MIN_DRAWING_SIDE = 384
_SHADING_SIDE = 96
# Heading at the disc, total turn and length: two arcades that bend round the macula, two steep
# branches and two nasal ones. The disc is on the right, as in a right eye.
_TRUNKS = (
    (1.95, 1.65, 1.55),
    (-1.95, -1.65, 1.55),
    (1.35, 0.35, 0.95),
    (-1.35, -0.35, 0.95),
    (0.60, -0.25, 0.70),
    (-0.60, 0.25, 0.70),
)

Points = NDArray[np.complex128]
Plane = NDArray[np.float32]


@dataclass(frozen=True)
class Fundus:
    """RGB `pixels` [height, width, 3], and where severity can change them [height, width]."""

    pixels: NDArray[np.uint8]
    signal_mask: NDArray[np.bool_]

    def encode(self, suffix: str = ".png") -> bytes:
        """The bytes of an image file, such as `.png` or `.jpg`."""
        return cv2.imencode(suffix, cv2.cvtColor(self.pixels, cv2.COLOR_RGB2BGR))[1].tobytes()


def draw_fundus(
    severity: float,
    *,
    seed: int,
    size: int = 128,
    width: int | None = None,
    eye: str = "right",
    age: float | None = None,
) -> Fundus:
    """Draw one eye, `size` pixels high and square unless `width` is given.

    As `severity` goes from 0 to 1 the vessels near the optic disc grow wider, darker and more
    tortuous. With `age`, in years, the macula gathers pale spots and the lens yellows. All else
    (pigment, exposure, the course of the vessels) depends on `seed` alone.
    """
    if not 0 <= severity <= 1:
        raise ValueError("severity must be between 0 and 1")
    if eye not in ("left", "right"):
        raise ValueError("eye must be 'left' or 'right'")
    width = width or size
    side = min(size, width)
    rng = np.random.default_rng(seed)
    disc = complex(rng.normal(0.42, 0.03), rng.normal(-0.03, 0.04))

    retina = cv2.resize(_retina(rng, disc), (side, side), interpolation=cv2.INTER_CUBIC)
    if age is not None:
        retina = _aged(retina, np.random.default_rng([seed, 1]), disc, age)
    shadow = _vessel_shadow(rng, disc, severity, side)[..., None]
    retina *= 1 - shadow * np.array([0.52, 0.86, 0.84], np.float32)
    retina += 1.5 * rng.standard_normal((side, side, 1), np.float32)

    grid = _grid(side)
    inside = np.clip((1 - np.abs(grid)) * side / 2, 0, 1).astype(np.float32)
    pixels = np.clip(retina * inside[..., None], 0, 255).astype(np.uint8)
    mask = (np.abs(grid - disc) <= SIGNAL_RADIUS) & (inside > 0)
    if eye == "left":
        pixels, mask = pixels[:, ::-1], mask[:, ::-1]
    margins = [((n - side) // 2, (n - side + 1) // 2) for n in (size, width)]
    return Fundus(np.pad(pixels, [*margins, (0, 0)]), np.pad(mask, margins))


def _grid(side: int) -> NDArray[np.complex64]:
    axis = ((np.arange(side, dtype=np.float32) + 0.5) * 2 / side - 1) / _FIELD_SHARE
    return (axis[None, :] + 1j * axis[:, None]).astype(np.complex64)


def _retina(rng: np.random.Generator, disc: complex) -> Plane:
    """The smooth part: pigment, uneven light, macula, disc and cup."""
    grid = _grid(_SHADING_SIDE)
    pigment = np.array([205.0, 102, 52]) * rng.normal(1, [0.04, 0.06, 0.12])
    macula = np.abs(grid - complex(disc.real - 0.58, rng.normal(0.02, 0.02)))
    light = 1 - 0.36 * np.abs(grid - complex(*rng.normal(0.05, 0.08, 2))) ** 2
    light -= 0.22 * np.exp(-((macula / 0.17) ** 2)) + 0.14 * np.exp(-((macula / 0.05) ** 2))
    for cells, depth in ((6, 0.025), (32, 0.018)):
        mottling = rng.standard_normal((cells, cells), np.float32)
        light += depth * cv2.resize(mottling, grid.shape, interpolation=cv2.INTER_CUBIC)
    colour = light[..., None] * pigment
    for radius, tint in (
        (_DISC_RADIUS, (245, 185, 110)),
        (_DISC_RADIUS / 2, (253, 228, 175)),
    ):
        cover = np.exp(-((np.abs(grid - disc) / radius) ** 4))[..., None]
        colour += cover * (np.array(tint) - colour)
    return (colour * rng.uniform(0.85, 1.02)).astype(np.float32)


def _aged(retina: Plane, rng: np.random.Generator, disc: complex, age: float) -> Plane:
    """The retina with drusen around its macula, as seen through a lens of that age."""
    years = float(np.clip(age - _FIRST_AGEING, 0, 60))
    count = round(years * _DRUSEN_A_YEAR)
    places = (
        disc.real
        - 0.62
        + 0.36 * np.sqrt(rng.random(count)) * np.exp(2j * np.pi * rng.random(count))
    )
    scale = _MIN_DRAWING_SIDE * _FIELD_SHARE / 2
    canvas = np.zeros((_MIN_DRAWING_SIDE, _MIN_DRAWING_SIDE), np.float32)
    for place in places * scale + _MIN_DRAWING_SIDE / 2 * (1 + 1j):
        cv2.circle(canvas, (round(place.real), round(place.imag)), round(0.024 * scale), 1.0, -1)
    drusen = cv2.resize(
        cv2.GaussianBlur(canvas, (0, 0), 1.5), retina.shape[:2], interpolation=cv2.INTER_AREA
    )
    spotted = retina + drusen[..., None] * np.array([35, 55, 25], np.float32)
    return spotted * np.array([1, 1, 1 - 0.008 * years], np.float32)


def _vessel_shadow(rng: np.random.Generator, disc: complex, severity: float, side: int) -> Plane:
    """How much light the vessels take from each pixel, from 0 to 1."""
    drawing_side = max(side, _MIN_DRAWING_SIDE)
    scale = drawing_side * _FIELD_SHARE / 2
    canvas = np.zeros((drawing_side, drawing_side), np.uint8)
    strokes = []
    for course, calibre, darkness in _vessel_tree(rng, disc):
        distance = np.abs(course - disc)
        effect = severity * np.interp(distance, _EFFECT_DISTANCES, [0, 1, 1, 0])
        taper = np.linspace(1, 0.4, _POINTS) * np.interp(distance, [0, _DISC_RADIUS], [0.2, 1])
        step = np.gradient(course)
        wave = np.sin(np.cumsum(np.abs(step)) * rng.uniform(30, 40) + rng.uniform(0, 7))
        across = 1j * step / np.abs(step)
        centre = course + across * wave * (0.004 + 0.022 * effect)
        half = across * calibre * taper * (1 + 2.2 * effect) / 2
        outline = np.concatenate([centre + half, (centre - half)[::-1]]) * scale
        corners = np.stack([outline.real, outline.imag], 1) + (drawing_side - 1) / 2
        strokes.append((darkness, np.round(corners * 2**_SUBPIXEL_BITS).astype(np.int32)))
    for darkness, corners in sorted(strokes, key=lambda stroke: stroke[0]):
        cv2.fillPoly(canvas, [corners], round(255 * darkness), cv2.LINE_8, _SUBPIXEL_BITS)
    softened = cv2.GaussianBlur(canvas, (0, 0), scale * 0.003)
    shadow = cv2.resize(softened, (side, side), interpolation=cv2.INTER_AREA) / np.float32(255)
    near_disc = np.interp(np.abs(_grid(side) - disc), _EFFECT_DISTANCES, [0, 1, 1, 0])
    return (shadow * (0.55 + 0.45 * severity * near_disc)).astype(np.float32)


def _vessel_tree(rng: np.random.Generator, disc: complex) -> Iterator[tuple[Points, float, float]]:
    """The course, calibre and darkness of a vein and an artery along each trunk, with branches."""
    for heading, turn, length in _TRUNKS:
        for offset, calibre, darkness in ((-0.14, 0.021, 1.0), (0.14, 0.014, 0.75)):
            calibre *= 0.55 + 0.3 * length
            trunk = _course(rng, disc, heading + offset, turn, length)
            yield trunk, calibre, darkness
            for at in rng.integers(8, _POINTS - 8, round(2 * length)):
                fork = np.angle(trunk[at + 1] - trunk[at]) + rng.choice([-0.8, 0.8])
                branch = _course(rng, trunk[at], fork, 0, rng.uniform(0.2, 0.45))
                yield branch, calibre * 0.4, darkness * 0.75


def _course(
    rng: np.random.Generator, start: complex, heading: float, turn: float, length: float
) -> Points:
    along = np.linspace(0, 1, _POINTS)
    wander = np.cumsum(rng.normal(0, 0.045, _POINTS)) + rng.normal(0, 0.08)
    steps = np.exp(1j * (heading + turn * along**0.7 + wander)) * length / _POINTS
    return start + np.cumsum(steps) - steps[0]
