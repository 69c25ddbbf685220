"""The circle that a field's rim lies on, or the upright ellipse that resizing has made of it.

Both are found by consensus among shapes through a few evenly spaced points, because shadows,
notches, straight cuts and labels that touch the field all pull a least-squares fit away.
A shape is (x, y, radius, aspect), where `aspect` is its height over its width.
"""

from collections.abc import Callable

import numpy as np

_TOLERANCE = 1.0  # pixels
_STARTS = 24
# Between the points that a candidate passes through, as a share of the rim.
_CIRCLE_SPACINGS = (1 / 3, 1 / 5, 1 / 9)
_ELLIPSE_SPACINGS = (1 / 4, 1 / 5, 1 / 7)
# An ellipse can follow any rim a little better than a circle, so it must do so by this factor.
_CLEARLY_MORE = 1.25
_LEAST_STRETCH, _MOST_STRETCH = 1.02, 2.2


def fit_rim(outline: np.ndarray, rim: np.ndarray) -> np.ndarray | None:
    """The shape that most of the rim, a part of the outline, lies on; None if there is none."""
    if len(rim) < _STARTS:
        return None
    circle, on_circle = _consensus(outline, rim, _circles_through, 3, _CIRCLE_SPACINGS)
    if _CLEARLY_MORE * on_circle < len(rim):
        ellipse, on_ellipse = _consensus(outline, rim, _ellipses_through, 4, _ELLIPSE_SPACINGS)
        if on_ellipse > _CLEARLY_MORE * on_circle and _is_stretched_field(
            ellipse, on_ellipse, outline
        ):
            return ellipse
    if not on_circle:
        return None
    arc, outside = _coverage(circle, on_circle, outline)
    # A circle inscribed in a rectangle also touches a fair share of it, but leaves much outside.
    return circle if arc > 0.5 or (arc > 0.15 and outside < 0.2) else None


def _is_stretched_field(ellipse: np.ndarray, on_rim: int, outline: np.ndarray) -> bool:
    arc, outside = _coverage(ellipse, on_rim, outline)
    return bool(_stretch(ellipse[3]) > _LEAST_STRETCH) and arc > 0.4 and outside < 0.1


def _stretch(aspect: np.ndarray) -> np.ndarray:
    return np.maximum(aspect, 1 / aspect)


def _coverage(shape: np.ndarray, on_rim: int, outline: np.ndarray) -> tuple[float, float]:
    """The share of the shape that the rim follows, and the share of the outline well outside it."""
    pixels_round = 4 * np.hypot(1, shape[3]) * shape[2]
    return on_rim / pixels_round, np.mean(_beyond(shape[None], outline)[0] > 0.05 * shape[2] + 1)


def _consensus(
    outline: np.ndarray,
    rim: np.ndarray,
    through: Callable[[np.ndarray], np.ndarray],
    points: int,
    spacings: tuple[float, ...],
) -> tuple[np.ndarray, int]:
    """The best-supported shape, and how many of the rim's pixels lie on it: 0 if too few do."""
    starts = np.linspace(0, len(rim), _STARTS, endpoint=False)[:, None, None]
    spans = len(rim) * np.array(spacings)[:, None] * np.arange(points)
    candidates = through(rim[(starts + spans).astype(int).reshape(-1, points) % len(rim)])
    is_small = (
        candidates[:, 2] * np.minimum(candidates[:, 3], 1) < 0.75 * np.ptp(outline, axis=0).max()
    )
    candidates = candidates[is_small & (_stretch(candidates[:, 3]) < _MOST_STRETCH)]
    if not len(candidates):
        return np.ones(4), 0
    votes = (np.abs(_beyond(candidates, rim[::3])) < _TOLERANCE).sum(axis=1)
    best = candidates[[votes.argmax()]]
    for _ in range(2):
        on_rim = rim[np.abs(_beyond(best, rim)[0]) < _TOLERANCE]
        if len(on_rim) < 12:
            return np.ones(4), 0
        best = through(on_rim[None])
    return best[0], len(on_rim)


def _circles_through(points: np.ndarray) -> np.ndarray:
    """The least-squares circle for each set in an array of shape (sets, points, 2)."""
    x, y, c = _least_squares(2 * points, (points**2).sum(axis=2, keepdims=True))
    return np.stack([x, y, np.sqrt(np.maximum(c + x**2 + y**2, 1)), np.ones_like(x)], axis=1)


def _ellipses_through(points: np.ndarray) -> np.ndarray:
    """Likewise for (u - x)^2 + k (v - y)^2 = radius^2, where k is 1 / aspect^2."""
    terms = np.concatenate([2 * points, -(points[..., 1:] ** 2)], axis=2)
    x, k_y, k, c = _least_squares(terms, points[..., :1] ** 2)
    k = np.maximum(k, 1e-6)  # a hyperbola becomes an ellipse too long to be chosen
    y = k_y / k
    return np.stack([x, y, np.sqrt(np.maximum(c + x**2 + k * y**2, 1)), k**-0.5], axis=1)


def _least_squares(terms: np.ndarray, target: np.ndarray) -> np.ndarray:
    """For each set, the terms' coefficients and then a constant: [coefficients, sets]."""
    design = np.concatenate([terms, np.ones_like(target)], axis=2)
    ridge = 1e-6 * np.eye(design.shape[2])  # collinear points stay solvable
    normal = design.swapaxes(1, 2) @ design + ridge
    return np.linalg.solve(normal, design.swapaxes(1, 2) @ target)[..., 0].T


def _beyond(shapes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """How far each point lies outside each shape, once that is made round again."""
    dx, dy = points[:, 0] - shapes[:, :1], (points[:, 1] - shapes[:, 1:2]) / shapes[:, 3:]
    return np.sqrt(dx**2 + dy**2) - shapes[:, 2:3]
