"""Weights that correct pairs for the edges of their window.

A cell near an edge has neighbours that were not imaged. Each correction makes up for them in its own way:

- isotropic: a pair weighs one over the share of its circle, around the centre, that lies in the window.
- translation: a pair weighs the window's area over the area in which a pair with that offset fits.
- border: a pair counts only at radii whose whole circle lies in the window.

References
----------
Ripley (1977), Modelling spatial patterns, Journal of the Royal Statistical Society B 39:172.
Baddeley, Rubak and Turner (2015), Spatial Point Patterns: Methodology and Applications with R, chapter 7.
"""

from typing import Literal, get_args

import numpy as np
from numpy import uint64
from numpy.polynomial import Chebyshev, Polynomial

from nichelink._spatial.index import Index
from nichelink._spatial.pair_lists import Pairs
from nichelink._spatial.windows import X_MAX, X_MIN, Y_MAX, Y_MIN, Window, window_of
from nichelink._utils.kernels import kernel
from nichelink._utils.types import Array

Correction = Literal["none", "isotropic", "translation", "border"]
CORRECTIONS = get_args(Correction)

# Kernels take a correction as its position in `CORRECTIONS`.
_NONE, _ISOTROPIC, _TRANSLATION, _BORDER = range(4)
_MAX_WEIGHT = 100.0
"""spatstat's cap."""

_ALWAYS_WEIGHTED = -1.0
"""A reach that every squared distance exceeds."""

_VECTOR_MATH = {"contract", "nnan", "nsz"}
# The library's arccos takes one number at a time. arccos(x) / √(1 − x) is so smooth from 0 to 1 that this polynomial
# gives it to 1e-13 and vectorises.
_DEGREE = 15
_ARCCOS_SERIES = Chebyshev.interpolate(lambda x: np.arccos(x) / np.sqrt(1 - x), _DEGREE, domain=[0, 1])
_ARCCOS_COEFFICIENTS = _ARCCOS_SERIES.convert(kind=Polynomial).coef


@kernel()
def unweighted_reach(index: Index, windows: Array, radius: float, correction: int) -> Array:
    """Return the squared distance up to which each centre's pairs have a weight of one, at all radii to `radius`."""
    reach = np.full(len(index.axes[0]), np.inf if correction == _NONE else _ALWAYS_WEIGHTED)
    if correction in (_ISOTROPIC, _BORDER):
        for strip, image in enumerate(index.strip_image):
            window = window_of(windows, image)
            for cell in range(index.strip_offsets[strip], index.strip_offsets[strip + 1]):
                gap = min(_edge_gaps(index.axes, cell, window))
                # At a radius beyond its gap, the border correction drops even a centre's closest pairs.
                if correction == _ISOTROPIC or gap >= radius:
                    reach[cell] = gap * gap
    return reach


@kernel(allocates=False)
def write_extra_weights(
    axes: tuple[Array, ...], pairs: Pairs, n: int, radii: Array, window: Window, correction: int
) -> None:
    """Write each pair's weight, less the one that the plain count gives it."""
    if correction == _TRANSLATION:
        for pair in range(n):
            center, other = pairs.center[pair], pairs.other[pair]
            dx = axes[0][center] - axes[0][other]
            dy = axes[1][center] - axes[1][other]
            pairs.weight[pair] = _translation_weight(dx, dy, window)
    elif correction == _BORDER:
        for pair in range(n):
            # The pair stops counting at the first radius that crosses the edge, so it is taken back in that bin.
            gap = min(_edge_gaps(axes, pairs.center[pair], window))
            pairs.weight[pair] = 0
            while radii[pairs.radius[pair]] <= gap:
                pairs.radius[pair] += 1
    else:
        for pair in range(n):
            pairs.gap_x[pair], pairs.gap_y[pair] = _edge_gaps(axes, pairs.center[pair], window)
        _isotropic_weights(pairs.gap_x, pairs.gap_y, pairs.squared, n, pairs.weight)
    for pair in range(n):
        pairs.weight[pair] -= 1


@kernel(allocates=False, fastmath={"nnan", "nsz"})
def _edge_gaps(axes: tuple[Array, ...], cell: int, window: Window) -> tuple[float, float]:
    """Return a cell's distance to the nearer edge along x, and along y."""
    x, y = axes[0][uint64(cell)], axes[1][uint64(cell)]
    gap_x = min(x - window[X_MIN], window[X_MAX] - x)
    gap_y = min(y - window[Y_MIN], window[Y_MAX] - y)
    return gap_x, gap_y


@kernel(fastmath=_VECTOR_MATH, inline="always")
def _half_arc(gap: float, inverse_distance: float) -> float:
    """Return arccos(gap / distance): half the angle of a circle that lies beyond an edge, or zero."""
    cosine = min(max(gap, 0.0) * inverse_distance, 1.0)
    polynomial = 0.0
    for power in range(_DEGREE, -1, -1):  # Horner's rule
        polynomial = polynomial * cosine + _ARCCOS_COEFFICIENTS[power]
    return polynomial * np.sqrt(1 - cosine)


@kernel(fastmath=_VECTOR_MATH, error_model="numpy", allocates=False)
def _isotropic_weights(gap_x: Array, gap_y: Array, squared: Array, n: int, weights: Array) -> None:
    """Write one over the share of each circle that lies inside the window, from its centre's gaps to the edges.

    No radius is over half the shorter side, so a circle crosses at most one edge in each direction.
    """
    for k in range(np.uint64(n)):
        inverse_distance = 1 / np.sqrt(squared[k])
        half_arcs = _half_arc(gap_x[k], inverse_distance) + _half_arc(gap_y[k], inverse_distance)
        # The two arcs' middles are a right angle apart, so they overlap once the circle holds the corner.
        overlap = max(0.0, half_arcs - np.pi / 2)
        outside = 2 * half_arcs - overlap
        weights[k] = min(_MAX_WEIGHT, 2 * np.pi / (2 * np.pi - outside))


@kernel(error_model="numpy")
def _translation_weight(dx: float, dy: float, window: Window) -> float:
    """Return the window's area over its overlap with a copy shifted by (dx, dy)."""
    width = window[X_MAX] - window[X_MIN]
    height = window[Y_MAX] - window[Y_MIN]
    overlap = (width - abs(dx)) * (height - abs(dy))
    return min(_MAX_WEIGHT, width * height / overlap) if overlap > 0 else _MAX_WEIGHT
