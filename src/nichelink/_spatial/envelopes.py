"""The convex envelope of some cells: their box if they fill its corners, and else their hull.

References
----------
Ripley and Rasson (1977), Finding the edge of a Poisson forest, Journal of Applied Probability 14:483.
Andrew (1979), Another efficient algorithm for convex hulls in two dimensions, Information Processing Letters 9:216.
"""

from typing import NamedTuple

import numpy as np

from nichelink._spatial.lattice import Lattice, Spacings, spacing_at
from nichelink._spatial.windows import Window
from nichelink._utils.kernels import kernel
from nichelink._utils.types import Array

_MISSING_FROM_CORNERS = 18.0
"""Random cells leave room for more in the four corners of their box once in 50,000 images."""
_MISSING_FROM_A_CORNER = 3.0
_ROOM_IN_A_CORNER = 4.0
"""A cell there has neighbours on one side in four, and so seems to have this many times its room."""

_PEAK_IN_CELLS = 9.0
"""A vertex is a stray if it alone adds the room of this many of the cells at the next vertices to the hull."""
_PEAK_SHARE = 0.01
"""Of the hull's area. A smaller peak does no harm."""

_NO_AREA = 1e-12
"""Of the box. Rounding leaves less to cells in one line."""
_NO_CELL = -1


class _Hull(NamedTuple):
    """A convex polygon, in the steps of a lattice."""

    x: Array
    """Of its vertices, anticlockwise."""
    y: Array
    place: Array
    """Of each one's cell in the lattice, or `_NO_CELL` for a corner of the box."""
    area: float


@kernel()
def grown_hull(box: Window, lattice: Lattice, spacings: Spacings, is_stray: Array) -> Array:
    """Return the sides of the hull in steps, or none if the envelope is the box. Mark the strays that it leaves out.

    The hull of random cells misses one cell's room for each vertex, and so it grows by that much.
    """
    width, height = (box[1] - box[0]) / lattice.step, (box[3] - box[2]) / lattice.step
    missing, n_cells, n_vertices = np.zeros(4), len(lattice.x), 0
    if _missing_from_corners(lattice, spacings, width, height, missing) <= _MISSING_FROM_CORNERS:
        return np.zeros((n_vertices, 4))
    hull = _hull_of(lattice, width, height, missing, is_stray)
    if hull.area <= _NO_AREA * width * height:
        return np.zeros((n_vertices, 4))

    least, is_tried, has_strays = _PEAK_SHARE * hull.area, np.zeros(n_cells, np.bool_), False
    for vertex in range(len(hull.x)):
        room = _room_beside_peak(hull, vertex, lattice, spacings, least)
        if room > 0:
            cell = lattice.cell[hull.place[vertex]]
            is_tried[cell] = True
            added = hull.area - _hull_of(lattice, width, height, missing, is_tried).area
            is_tried[cell] = False
            is_stray[cell] = added > max(_PEAK_IN_CELLS * room, least)
            has_strays |= is_stray[cell]
    if has_strays:
        smaller = _hull_of(lattice, width, height, missing, is_stray)
        if smaller.area > _NO_AREA * width * height:
            hull = smaller
        else:
            is_stray.fill(False)

    n_vertices = len(hull.x)
    growth = np.sqrt(n_cells / max(float(n_cells - n_vertices), n_cells / 2))
    middle_x = middle_y = 0.0
    for vertex in range(n_vertices):
        middle_x, middle_y = middle_x + hull.x[vertex] / n_vertices, middle_y + hull.y[vertex] / n_vertices
    sides = np.zeros((n_vertices, 4))
    for vertex in range(n_vertices):
        sides[vertex, 0] = sides[vertex - 1, 2] = middle_x + growth * (hull.x[vertex] - middle_x)
        sides[vertex, 1] = sides[vertex - 1, 3] = middle_y + growth * (hull.y[vertex] - middle_y)
    return sides


@kernel()
def _hull_of(lattice: Lattice, width: float, height: float, missing: Array, is_left_out: Array) -> _Hull:
    """Return the hull of the cells that are not left out, and of the corners from which few cells are missing."""
    is_outermost = np.zeros(len(lattice.x), np.bool_)
    room = 4 + _mark_outermost(lattice, is_left_out, is_outermost)
    x, y, place, n = np.zeros(room), np.zeros(room), np.zeros(room, np.int64), np.int64(0)
    for corner in range(4):
        if missing[corner] < _MISSING_FROM_A_CORNER:
            x[n], y[n], place[n] = width * (corner % 2), height * (corner // 2), _NO_CELL
            n += 1
    for cell in range(len(is_outermost)):
        if is_outermost[cell]:
            x[n], y[n], place[n] = lattice.x[cell], lattice.y[cell], cell
            n += 1

    _sort_upwards(x, y, place, n)
    chain = np.zeros(2 * n, np.int64)
    n_vertices, area = _wrap(x, y, n, chain)
    hull = _Hull(np.zeros(n_vertices), np.zeros(n_vertices), np.zeros(n_vertices, np.int64), area)
    for vertex in range(n_vertices):
        hull.x[vertex], hull.y[vertex], hull.place[vertex] = x[chain[vertex]], y[chain[vertex]], place[chain[vertex]]
    return hull


@kernel(allocates=False)
def _mark_outermost(lattice: Lattice, is_left_out: Array, is_outermost: Array) -> int:
    """Mark the cells that reach further than all rows below, or above, and count the marks. They hold the hull's."""
    n_marks = 0
    for is_upwards in (True, False):
        left, right = np.inf, -np.inf
        for turn in range(lattice.n_rows):
            row = turn if is_upwards else lattice.n_rows - 1 - turn
            first, stop = lattice.offsets[row * lattice.n_columns], lattice.offsets[(row + 1) * lattice.n_columns]
            old_left, old_right = left, right
            for cell in range(np.uint64(first), np.uint64(stop)):
                x = lattice.x[cell]
                if (x <= old_left or x >= old_right) and not is_left_out[lattice.cell[cell]]:
                    is_outermost[cell] = True
                    left, right, n_marks = min(left, x), max(right, x), n_marks + 1
    return n_marks


@kernel(allocates=False)
def _sort_upwards(x: Array, y: Array, place: Array, n: int) -> None:
    """Sort points by y, then x. This is Shell's sort, which compiles far faster than numba's own."""
    gap = n
    while gap > 1:
        gap = gap // 4 + 1
        for last in range(gap, n):
            i, j = last - gap, last
            while i >= 0 and (y[i] > y[j] or (y[i] == y[j] and x[i] > x[j])):
                x[i], y[i], place[i], x[j], y[j], place[j] = x[j], y[j], place[j], x[i], y[i], place[i]
                i, j = i - gap, i


@kernel(allocates=False)
def _wrap(x: Array, y: Array, n: int, chain: Array) -> tuple[int, float]:
    """List the vertices of the hull of sorted points in `chain`, and return their number and its area.

    The chain runs up one side and down the other, and drops each point where it fails to turn left.
    """
    length, n_fixed = 0, 1
    for turn in range(2 * n - 1):
        point = turn if turn < n else 2 * n - 2 - turn
        while length > n_fixed:
            a, b = chain[length - 2], chain[length - 1]
            if (x[b] - x[a]) * (y[point] - y[a]) > (y[b] - y[a]) * (x[point] - x[a]):
                break
            length -= 1
        chain[length] = point
        length += 1
        if turn == n - 1:
            n_fixed = length

    area = 0.0
    for side in range(length - 1):
        a, b = chain[side], chain[side + 1]
        area += (x[a] * y[b] - x[b] * y[a]) / 2
    return max(length - 1, 0), area


@kernel(allocates=False)
def _room_beside_peak(hull: _Hull, vertex: int, lattice: Lattice, spacings: Spacings, least: float) -> float:
    """Return the room of the cells at the next two vertices, or zero if a vertex can't be a stray."""
    x, y, place = hull.x, hull.y, hull.place
    before, after = vertex - 1, (vertex + 1) % len(x)
    dx0, dy0, dx1, dy1 = x[before] - x[vertex], y[before] - y[vertex], x[after] - x[vertex], y[after] - y[vertex]
    triangle = abs(dx0 * dy1 - dx1 * dy0) / 2  # No vertex adds more than this.
    if triangle <= least or place[before] == _NO_CELL or place[vertex] == _NO_CELL or place[after] == _NO_CELL:
        return 0.0
    room = 0.0
    for beside in (before, after):
        spacing = spacing_at(lattice, spacings, place[beside])
        room += spacing * spacing / 2
    return room if triangle > _PEAK_IN_CELLS * room else 0.0


@kernel(allocates=False)
def _missing_from_corners(lattice: Lattice, spacings: Spacings, width: float, height: float, missing: Array) -> float:
    """Write how many cells would fit in the empty triangle at each corner of their box, and return the sum."""
    n_cells, total = len(lattice.x), 0.0
    per_width, per_height = 1 / width, 1 / height
    for corner in range(4):
        corner_x, corner_y = width * (corner % 2), height * (corner // 2)
        leg, closest = np.inf, 0
        for turn in range(n_cells):
            cell = turn if corner < 2 else n_cells - 1 - turn
            rise = abs(lattice.y[cell] - corner_y)
            if (rise - 1) * per_height > leg:  # The cells come row by row, so all the rest lie further.
                break
            own_leg = abs(lattice.x[cell] - corner_x) * per_width + rise * per_height
            if own_leg < leg:
                leg, closest = own_leg, cell
        spacing = spacing_at(lattice, spacings, np.int64(closest))
        room = max(spacing * spacing / _ROOM_IN_A_CORNER, width * height / n_cells)
        missing[corner] = leg * leg / 2 * width * height / room
        total += missing[corner]
    return total
