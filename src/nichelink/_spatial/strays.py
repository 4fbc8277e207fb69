"""Cells that lie apart from the tissue, such as debris on the glass."""

import numpy as np
from numpy import uint64

from nichelink._spatial.lattice import Lattice, Spacings, box_of, cells_between, insert, spacing_at, span
from nichelink._utils.kernels import kernel
from nichelink._utils.types import Array

_NARROWEST_GULF = 200.0
"""In µm."""
_GULF_SHARE = 0.1
"""Of the longer side of the cells' box."""
_GULF_IN_MEAN_GAPS = 15
"""Random cells leave no gap that is this many times their mean one."""
_GULF_BINS = 64

_CROWD, _CROWD_REACH = 20, 3.0
"""A cell with that many within this many steps is tissue without further ado."""
_SHARE_NEAR, _SHARE_IN_A_QUADRANT = 1 / 6, 1 / 12
"""So is one amid a looser crowd, of which these shares lie within half the reach, and in each quadrant."""
_LINK_IN_SPACINGS = 2.2
_SURE_LINK = 20.0
"""In µm."""

_MOST_JUTTING = 8
_ROW_BEHIND = 20
"""The number of cells whose depth shows how sharp an edge is."""
_JUT_IN_DEPTHS, _GAP_IN_DEPTHS = 2.5, 0.8
"""Cells jut if they lie that far beyond the row, or beyond a gap this wide."""
_LEAST_JUT = 10.0
"""In µm."""

_UNDECIDED, _IN_GROUP, _TISSUE, _APART = range(4)


def split_at_gulfs(xy: Array) -> list[tuple[Array | slice, Array]]:
    """Return the rows and the positions of each set of cells that wide empty bands along x or y keep apart."""
    waiting: list[tuple[Array | slice, Array]] = [(slice(None), xy)]
    pieces = []
    while waiting:
        rows, own = waiting.pop()
        axis, cut = _widest_gulf(own)
        if axis < 0:
            pieces.append((rows, own))
        else:
            is_below = own[:, axis] < cut
            numbers = np.arange(len(xy)) if isinstance(rows, slice) else rows
            waiting += [(numbers[side], own.compress(side, axis=0)) for side in (is_below, ~is_below)]
    return pieces


@kernel()
def _widest_gulf(xy: Array) -> tuple[int, float]:
    """Return the axis and the middle of the widest empty band, or an axis of -1 if none is wide enough."""
    box = box_of(xy)
    longer_side = max(box[1] - box[0], box[3] - box[2])
    widest = max(_NARROWEST_GULF, longer_side * max(_GULF_SHARE, min(_GULF_IN_MEAN_GAPS / len(xy), 0.9)))
    found, middle = -1, 0.0
    if longer_side <= widest:
        return found, middle
    per_micron = _GULF_BINS / longer_side
    is_occupied = np.zeros((2, _GULF_BINS + 1), np.bool_)
    for cell in range(len(xy)):
        is_occupied[0, uint64((xy[cell, 0] - box[0]) * per_micron)] = True
        is_occupied[1, uint64((xy[cell, 1] - box[2]) * per_micron)] = True
    for axis in range(2):
        previous = 0
        for place in range(1, _GULF_BINS + 1):
            if is_occupied[axis, place]:
                width = (place - previous - 1) / per_micron
                if width > widest:
                    found, widest, middle = axis, width, box[2 * axis] + place / per_micron - width / 2
                previous = place
    return found, middle


@kernel()
def find_unlinked(lattice: Lattice, spacings: Spacings, fewest: int) -> Array:
    """Mark the cells that no chain of neighbours links to `fewest` cells.

    Two cells are linked within about twice the spacing of the more crowded one. So sparse stroma holds together,
    while a cell that lies as far from dense tissue does not.
    """
    state, is_unlinked = np.zeros(len(lattice.x), np.uint8), np.zeros(len(lattice.x), np.bool_)
    if _mark_crowds(lattice, spacings.widest, state):
        _follow_links(lattice, spacings, state, np.zeros(fewest, np.int64), is_unlinked)
    return is_unlinked


@kernel(allocates=False)
def _mark_crowds(lattice: Lattice, widest: float, state: Array) -> bool:
    """Mark the cells in a crowd as tissue, and tell whether any are left."""
    totals, are_left = lattice.totals, False
    for cell in range(len(state)):
        x, y = lattice.x[cell], lattice.y[cell]
        reach, n_near = _CROWD_REACH, 0
        while True:
            rows, columns = span(y, reach, lattice.n_rows), span(x, reach, lattice.n_columns)
            n_around = cells_between(totals, rows, columns)
            if n_around >= _CROWD or 2 * reach > widest:
                break
            reach, n_near = 2 * reach, n_around

        is_tissue = n_around >= _CROWD
        if reach > _CROWD_REACH:
            is_tissue &= n_near >= _SHARE_NEAR * n_around
            for half_rows in ((rows[0], int(y)), (int(y) + 1, rows[1])):
                for half_columns in ((columns[0], int(x)), (int(x) + 1, columns[1])):
                    is_tissue &= cells_between(totals, half_rows, half_columns) >= _SHARE_IN_A_QUADRANT * n_around
        state[cell] = _TISSUE if is_tissue else _UNDECIDED
        are_left |= not is_tissue
    return are_left


@kernel(allocates=False)
def _follow_links(lattice: Lattice, spacings: Spacings, state: Array, group: Array, is_unlinked: Array) -> None:
    """Grow a group from each undecided cell, until it reaches tissue, fills `group`, or has no more links."""
    for first in range(len(state)):
        if state[first] != _UNDECIDED:
            continue
        group[0], state[first] = first, _IN_GROUP
        size, n_searches, is_tissue = np.int64(1), 0, len(group) == 1
        while n_searches < 2 * size and not is_tissue:
            # Each cell first tries the sure links, which mostly spare the measuring of spacings.
            cell, reach = group[n_searches // 2], _SURE_LINK / lattice.step
            if n_searches % 2:
                reach = _LINK_IN_SPACINGS * spacing_at(lattice, spacings, cell)
            size, is_tissue = _add_links(lattice, spacings, state, cell, reach, group, size)
            n_searches += 1
        for member in range(size):
            state[group[member]] = _TISSUE if is_tissue else _APART
            is_unlinked[lattice.cell[group[member]]] = not is_tissue


@kernel(allocates=False, forceinline=True)
def _add_links(
    lattice: Lattice, spacings: Spacings, state: Array, cell: int, reach: float, group: Array, size: int
) -> tuple[int, bool]:
    """Add a cell's links within reach to its group. Return the group's size, and whether it has proved to be tissue."""
    x, y, sure_link = lattice.x[cell], lattice.y[cell], _SURE_LINK / lattice.step
    first_row, row_stop = span(y, reach, lattice.n_rows)
    left, right = span(x, reach, lattice.n_columns)
    for row in range(first_row, row_stop):
        start = row * lattice.n_columns
        for other in range(np.int64(lattice.offsets[start + left]), np.int64(lattice.offsets[start + right])):
            dx, dy = lattice.x[other] - x, lattice.y[other] - y
            distance = np.sqrt(dx * dx + dy * dy)
            if distance > reach or state[other] == _IN_GROUP or state[other] == _APART:
                continue
            if distance > sure_link:
                spacing = spacing_at(lattice, spacings, other)
                # Cells that are too sparse to be tissue can hang on to it, but hold no others.
                if spacing >= spacings.widest or distance > _LINK_IN_SPACINGS * spacing:
                    continue
            if state[other] == _TISSUE or size + 1 == len(group):
                return size, True
            group[size], state[other] = other, _IN_GROUP
            size += 1
    return size, False


@kernel()
def with_jutting(coordinates: Array, was_apart: Array) -> Array:
    """Also mark the few cells that lie beyond a sharp edge along any axis. They would stretch a whole side of a box."""
    is_apart, outermost = np.zeros(len(was_apart), np.bool_), np.zeros(_MOST_JUTTING + _ROW_BEHIND + 1)
    for other in range(len(was_apart)):
        is_apart[other] = was_apart[other]
    n_cells, deepest = len(coordinates), _MOST_JUTTING + _ROW_BEHIND
    for side in range(2 * coordinates.shape[1]):
        axis, sign = uint64(side // 2), 1.0 - 2 * (side % 2)
        for place in range(len(outermost)):
            outermost[place] = np.inf
        # Tables are often sorted. From the wrong end, every cell would be the outermost so far.
        is_rising = sign * coordinates[0, axis] < sign * coordinates[n_cells - 1, axis]
        for turn in range(n_cells):
            cell = uint64(turn if is_rising else n_cells - 1 - turn)
            if sign * coordinates[cell, axis] < outermost[deepest] and not was_apart[cell]:
                insert(outermost, sign * coordinates[cell, axis])
        if outermost[deepest] == np.inf:
            break

        edge = outermost[_MOST_JUTTING]
        limit = edge - max(_JUT_IN_DEPTHS * (outermost[deepest] - edge), _LEAST_JUT)
        for last in range(1, _MOST_JUTTING + 1):
            depth = outermost[last + _ROW_BEHIND] - outermost[last]
            if outermost[last] - outermost[last - 1] > max(_GAP_IN_DEPTHS * depth, _LEAST_JUT):
                limit = max(limit, outermost[last])
        if outermost[0] < limit:
            for other in range(n_cells):
                is_apart[other] |= sign * coordinates[other, axis] < limit
    return is_apart
