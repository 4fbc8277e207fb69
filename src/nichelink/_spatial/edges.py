"""Weights that correct pairs for the edges of their window."""

from typing import Literal, get_args

import numba
import numpy as np
from numpy import uint64
from numpy.polynomial import Chebyshev, Polynomial

from nichelink._spatial.index import Index
from nichelink._spatial.pair_lists import Pairs
from nichelink._utils.types import Array

Correction = Literal["none", "isotropic", "translation", "border"]
Window = tuple[float, float, float, float]
CORRECTIONS = get_args(Correction)

_NONE, _ISOTROPIC, _TRANSLATION, _BORDER = range(4)
_MAX_WEIGHT = 100.0
"""spatstat's cap."""

_SIMD = {"contract", "nnan", "nsz"}
# The library's arccos takes one number at a time. arccos(x) / √(1 − x) is so smooth from 0 to 1 that this polynomial
# gives it to 1e-13 and vectorises.
_DEGREE = 15
_ARCCOS = Chebyshev.interpolate(lambda x: np.arccos(x) / np.sqrt(1 - x), _DEGREE, [0, 1]).convert(kind=Polynomial).coef


@numba.njit(cache=True, nogil=True)
def safe_reach(index: Index, windows: Array, radius: float, correction: int) -> Array:
    """Return the squared distance up to which each centre's pairs have a weight of one."""
    safe = np.full(len(index.axes[0]), np.inf if correction == _NONE else -1.0)
    if correction in (_ISOTROPIC, _BORDER):
        for strip, image in enumerate(index.strip_image):
            window = (windows[image, 0], windows[image, 1], windows[image, 2], windows[image, 3])
            for cell in range(index.strip_offsets[strip], index.strip_offsets[strip + 1]):
                gap = min(_gaps(index.axes, cell, window))
                if correction == _ISOTROPIC or gap >= radius:
                    safe[cell] = gap * gap
    return safe


@numba.njit(cache=True, nogil=True, _nrt=False)
def weigh(axes: tuple[Array, ...], pairs: Pairs, n: int, radii: Array, window: Window, correction: int) -> None:
    """Write each pair's weight, less one."""
    if correction == _TRANSLATION:
        for pair in range(n):
            i, j = pairs.center[pair], pairs.other[pair]
            pairs.weight[pair] = _translation_weight(axes[0][i] - axes[0][j], axes[1][i] - axes[1][j], window)
    elif correction == _BORDER:
        for pair in range(n):
            # The pair stops counting at the first radius that crosses the edge.
            pairs.weight[pair], gap = 0, min(_gaps(axes, pairs.center[pair], window))
            while radii[pairs.radius[pair]] <= gap:
                pairs.radius[pair] += 1
    else:
        for pair in range(n):
            pairs.gap_x[pair], pairs.gap_y[pair] = _gaps(axes, pairs.center[pair], window)
        _isotropic_weights(pairs.gap_x, pairs.gap_y, pairs.squared, n, pairs.weight)
    for pair in range(n):
        pairs.weight[pair] -= 1


@numba.njit(cache=True, nogil=True, _nrt=False, fastmath={"nnan", "nsz"})
def _gaps(axes: tuple[Array, ...], cell: int, window: Window) -> tuple[float, float]:
    x, y = axes[0][uint64(cell)], axes[1][uint64(cell)]
    return min(x - window[0], window[1] - x), min(y - window[2], window[3] - y)


@numba.njit(cache=True, nogil=True, fastmath=_SIMD, inline="always")
def _half_arc(gap: float, per_distance: float) -> float:
    """Return the angle between the normal of an edge and the point where a circle crosses it, or zero."""
    cosine, factor = min(max(gap, 0.0) * per_distance, 1.0), 0.0
    for power in range(_DEGREE, -1, -1):
        factor = factor * cosine + _ARCCOS[power]
    return factor * np.sqrt(1 - cosine)


@numba.njit(cache=True, nogil=True, fastmath=_SIMD, error_model="numpy", _nrt=False)
def _isotropic_weights(gap_x: Array, gap_y: Array, squared: Array, n: int, weights: Array) -> None:
    """Write one over the share of each circle that lies inside the window, from its centre's gaps to the edges.

    No radius is over half the shorter side, so a circle crosses at most one edge in each direction.
    """
    for k in range(np.uint64(n)):
        per_distance = 1 / np.sqrt(squared[k])
        arcs = _half_arc(gap_x[k], per_distance) + _half_arc(gap_y[k], per_distance)
        outside = 2 * arcs - max(0.0, arcs - np.pi / 2)
        weights[k] = min(_MAX_WEIGHT, 2 * np.pi / (2 * np.pi - outside))


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _translation_weight(dx: float, dy: float, window: Window) -> float:
    """Return the window's area over its overlap with a copy shifted by (dx, dy)."""
    width, height = window[1] - window[0], window[3] - window[2]
    overlap = (width - abs(dx)) * (height - abs(dy))
    return min(_MAX_WEIGHT, width * height / overlap) if overlap > 0 else _MAX_WEIGHT
