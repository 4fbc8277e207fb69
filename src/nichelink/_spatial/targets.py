"""The nearest cell to points that are no cells, in one image and in 2D."""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from nichelink._spatial.index import Y_HIGH, Y_LOW, index_images
from nichelink._utils.groups import Groups
from nichelink._utils.kernels import kernel
from nichelink._utils.types import Array

_WINDOW = 12
"""This many cells of a strip nearly always hold the nearest, and trying all costs less than asking when to stop."""


class Targets(NamedTuple):
    """Cells in the strips of an `Index`, from the lowest strip up."""

    x: Array
    y: Array
    row: Array
    offsets: Array
    bounds: Array

    @classmethod
    def of(cls, xy: Array) -> "Targets":
        """Sort an image's cells."""
        n_cells = len(xy)
        index = index_images(xy, Groups(np.arange(n_cells), np.array([0, n_cells])))
        return cls(index.axes[0][:n_cells], index.axes[1][:n_cells], index.row, index.strip_offsets, index.strip_bounds)

    def only(self, is_kept: Array) -> "Targets":
        """Keep some of the cells, which are marked in their present order."""
        kept = np.flatnonzero(is_kept)
        return Targets(self.x[kept], self.y[kept], self.row[kept], np.searchsorted(kept, self.offsets), self.bounds)

    def nearest(self, points: Array) -> tuple[Array, Array]:
        """Return each point's distance to its nearest cell, and that cell's place here. The points must ascend in x."""
        gaps, nearest = np.empty(len(points)), np.empty(len(points), np.int64)
        _sweep(self, points, np.empty(len(self.bounds), np.int64), gaps, nearest)
        return gaps, nearest


@kernel(allocates=False)
def _sweep(targets: Targets, points: Array, cursors: Array, gaps: Array, nearest: Array) -> None:
    if len(points):
        start_sweep(targets, cursors, points[0, 0])
    for point in range(len(points)):
        gaps[point], nearest[point] = nearest_to(targets, cursors, points[point, 0], points[point, 1], np.inf)


@kernel(allocates=False)
def start_sweep(targets: Targets, cursors: Array, x: float) -> None:
    """Prepare for points from x on. A strip's cursor is its first cell that is not left of the present point."""
    for strip in range(len(cursors)):
        first = targets.offsets[strip]
        cursors[strip] = first + n_below(targets.x[first : targets.offsets[strip + 1]], x)


@kernel(allocates=False, forceinline=True, fastmath={"nnan", "nsz"})
def nearest_to(targets: Targets, cursors: Array, x: float, y: float, limit: float) -> tuple[float, int]:
    """Return the distance to the nearest cell and its place, or else the limit and -1.

    It searches from the point's own strip up and then down, until no strip can hold a closer cell.
    """
    bounds, best, found = targets.bounds, limit * limit, -1
    own = n_below(bounds[:, Y_HIGH], y)
    for strip in range(own, len(cursors)):
        gap = max(bounds[uint64(strip), Y_LOW] - y, 0.0)
        if gap * gap >= best:
            break
        best, found = _search_strip(targets, uint64(strip), cursors, x, y, gap * gap, best, found)
    for strip in range(own - 1, -1, -1):
        gap = y - bounds[uint64(strip), Y_HIGH]
        if gap * gap >= best:
            break
        best, found = _search_strip(targets, uint64(strip), cursors, x, y, gap * gap, best, found)
    return np.sqrt(best), found


@kernel(allocates=False, forceinline=True)
def n_below(ascending: Array, value: float) -> int:
    """Count the smaller values. It bisects by arithmetic, since a branch would be mispredicted."""
    first, n_left = 0, len(ascending)
    while n_left > 1:
        half = n_left >> 1
        first += half * (ascending[uint64(first + half - 1)] < value)
        n_left -= half
    return first + (n_left == 1 and ascending[uint64(first)] < value)


@kernel(allocates=False, forceinline=True, fastmath={"nnan", "nsz"})
def _search_strip(
    targets: Targets, strip: int, cursors: Array, x: float, y: float, squared_gap: float, best: float, found: int
) -> tuple[float, int]:
    """Try the cells around the cursor, and then walk on to each side. Return the new `best` and `found`."""
    first, stop, cursor = targets.offsets[strip], targets.offsets[strip + uint64(1)], cursors[strip]
    while cursor < stop and targets.x[uint64(cursor)] < x:
        cursor += 1
    cursors[strip] = cursor
    left = right = cursor
    if stop - first >= _WINDOW:
        left = min(max(cursor - _WINDOW // 2, first), stop - _WINDOW)
        right = left + _WINDOW
        for k in range(_WINDOW):
            best, found = _nearer(targets, left + k, x, y, best, found)
    for begin, end, step in ((right, stop, 1), (left - 1, first - 1, -1)):
        cell = begin
        while cell != end and (targets.x[uint64(cell)] - x) ** 2 + squared_gap < best:
            best, found = _nearer(targets, cell, x, y, best, found)
            cell += step
    return best, found


@kernel(allocates=False, forceinline=True, fastmath={"nnan", "nsz"})
def _nearer(targets: Targets, cell: int, x: float, y: float, best: float, found: int) -> tuple[float, int]:
    dx, dy = targets.x[uint64(cell)] - x, targets.y[uint64(cell)] - y
    squared = dx * dx + dy * dy
    return min(best, squared), cell if squared < best else found
