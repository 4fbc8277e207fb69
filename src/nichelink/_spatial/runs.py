"""The candidates for a cell's neighbours: one run of cells in each nearby strip of an index.

Strips are sorted by x. So as a kernel moves along one strip, the runs in the others only ever slide forward.
"""

from typing import Any

import numpy as np
from numpy import uint64

from nichelink._spatial.index import PADDING, Y_HIGH, Y_LOW, Z_HIGH, Z_LOW, Index
from nichelink._utils.kernels import kernel
from nichelink._utils.types import Array

# The columns of a table of runs: the run's cells, the end of the strip that it slides along, and that strip's number.
RUN_START, RUN_STOP, STRIP_STOP, STRIP = range(4)

_SLACK = 1e-12
"""The share of a squared radius that covers rounding. Only `squared_distance` decides a close case."""
_LEAST_REACH = 1e-150
"""Keeps a cell within its own reach, if the square of the radius rounds to zero."""


@kernel(inline="always")
def squared_distance(axes: tuple[Array, ...], i: Any, j: Any) -> float:
    """Return the squared distance that decides, against the squared radius, whether two cells are neighbours."""
    dx = axes[0][i] - axes[0][j]
    dy = axes[1][i] - axes[1][j]
    dz = axes[-1][i] - axes[-1][j] if len(axes) == 3 else 0.0
    return dx * dx + dy * dy + dz * dz


@kernel(allocates=False)
def squared_strip_gap(index: Index, strip: int, other: int) -> float:
    """Return the squared distance between two strips."""
    bounds = index.strip_bounds
    dy = max(0.0, bounds[other, Y_LOW] - bounds[strip, Y_HIGH], bounds[strip, Y_LOW] - bounds[other, Y_HIGH])
    dz = max(0.0, bounds[other, Z_LOW] - bounds[strip, Z_HIGH], bounds[strip, Z_LOW] - bounds[other, Z_HIGH])
    return dy * dy + dz * dz


@kernel()
def nearby_strips(index: Index, strip: int, radius: float) -> tuple[Array, Array]:
    """Find the strips that may hold neighbours of a strip's cells.

    Returns
    -------
    runs
        Per strip: an empty run at its start.
    reach
        Per strip: how far along x a neighbour can be.
    """
    image = index.strip_image[strip]
    first, last = index.image_offsets[image], index.image_offsets[image + 1]
    runs = np.empty((last - first, 4), np.int64)
    reach = np.empty(last - first)
    n = 0
    for other in range(first, last):
        # Pythagoras: what the gap between the strips leaves of the radius.
        squared_reach = radius * radius * (1 + _SLACK) - squared_strip_gap(index, strip, other)
        if squared_reach >= 0:
            runs[n, RUN_START] = index.strip_offsets[other]
            runs[n, RUN_STOP] = index.strip_offsets[other]
            runs[n, STRIP_STOP] = index.strip_offsets[other + 1]
            runs[n, STRIP] = other
            reach[n] = np.sqrt(squared_reach) + _LEAST_REACH
            n += 1
    return runs[:n], reach[:n]


@kernel(allocates=False)
def slide_runs(x: Array, runs: Array, reach: Array, low: float, high: float) -> None:
    """Move each run forward to cover the cells within reach of the x range from `low` to `high`."""
    for k in range(len(runs)):
        start, stop = runs[k, RUN_START], runs[k, RUN_STOP]
        strip_stop = runs[k, STRIP_STOP]
        while start < strip_stop and low - x[uint64(start)] > reach[k]:
            start += 1
        stop = max(start, stop)
        while stop < strip_stop and x[uint64(stop)] - high <= reach[k]:
            stop += 1
        runs[k, RUN_START], runs[k, RUN_STOP] = start, stop


@kernel(allocates=False)
def leap_runs(x: Array, runs: Array, reach: Array, low: float, high: float) -> None:
    """Do as `slide_runs` does, but faster where the runs move by a block's length, and slower for a single cell's."""
    for k in range(len(runs)):
        start, stop = runs[k, RUN_START], runs[k, RUN_STOP]
        strip_stop = runs[k, STRIP_STOP]
        start = _first_from(x, start, strip_stop, low, -reach[k])
        stop = _first_from(x, max(start, stop), strip_stop, high, reach[k])
        runs[k, RUN_START], runs[k, RUN_STOP] = start, stop


@kernel(allocates=False, forceinline=True)
def _first_from(x: Array, first: int, stop: int, origin: float, offset: float) -> int:
    """Return the first cell that lies at least `offset` beyond `origin`. Counting those before it needs no branch."""
    n_before = PADDING
    while n_before == PADDING and first < stop:
        n_before = 0
        for step in range(PADDING):
            n_before += (x[uint64(first + step)] - origin < offset) & (step < stop - first)
        first += n_before
    return first


@kernel()
def inner_strips(index: Index, strip: int, runs: Array, radius: float) -> tuple[Array, Array]:
    """Return a second set of runs for `nearby_strips`, and how far along x every cell is a neighbour for certain."""
    bounds, reach = index.strip_bounds, np.empty(len(runs))
    for k in range(len(runs)):
        # What the strips' farthest sides leave of the radius.
        other = runs[k, STRIP]
        dy = max(bounds[other, Y_HIGH] - bounds[strip, Y_LOW], bounds[strip, Y_HIGH] - bounds[other, Y_LOW])
        dz = max(bounds[other, Z_HIGH] - bounds[strip, Z_LOW], bounds[strip, Z_HIGH] - bounds[other, Z_LOW])
        squared_reach = radius * radius * (1 - _SLACK) - dy * dy - dz * dz
        reach[k] = np.sqrt(squared_reach) if squared_reach > 0 else -np.inf
    return runs.copy(), reach
