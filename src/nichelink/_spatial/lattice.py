"""Cells sorted into the squares of a lattice, from which outlines are drawn."""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from nichelink._spatial.packing import CELL_BITS, CELL_MASK
from nichelink._spatial.windows import Window
from nichelink._utils.kernels import kernel
from nichelink._utils.types import Array

_CELLS_PER_BIN = 16
_CROWDED_BIN = 8 * _CELLS_PER_BIN
_FINEST_BIN = 8.0
"""In µm. Only doubled cells crowd a smaller one."""
_ROW_STRIDE = 40_503
"""Bins are counted in a table of fixed size, over which this odd number scatters their rows."""

_MOST_NODES_PER_CELL = 16

_NEIGHBORS = 8
"""A cell's spacing is measured to this many."""
_SPACING_PER_RADIUS = (np.pi / _NEIGHBORS) ** 0.5
_CELLS_PER_NEIGHBOR = 3
"""A search starts from a square with this many times the cells that it seeks."""

# An offer is a sort key, as in `packing`, of a squared distance and its cell. So the least is best.
_NO_OFFER = int(np.float32(np.inf).view(np.int32)) << CELL_BITS


class Lattice(NamedTuple):
    """Square (row, column) has the node ``row * n_columns + column`` at its lowest corner."""

    x: Array
    """Of the cells, square by square, in steps from the first node."""
    y: Array
    cell: Array
    """Each one's position in the input."""
    offsets: Array
    """Square i holds the cells ``offsets[i]:offsets[i + 1]``."""
    totals: Array
    """The number of cells below and left of each node, and of one more row and column."""
    n_rows: int
    n_columns: int
    step: float
    """In µm."""


class Spacings(NamedTuple):
    """The cells' own spacings in steps, each measured when it is first needed."""

    known: Array
    """Zero until then."""
    widest: float
    closest: Array
    """Room to work in."""


@kernel(allocates=False, fastmath={"nnan", "nsz"})
def box_of(xy: Array) -> Window:
    """Return x_min, x_max, y_min and y_max."""
    x_min = x_max = xy[0, 0]
    y_min = y_max = xy[0, 1]
    for cell in range(len(xy)):
        x_min, x_max = min(x_min, xy[cell, 0]), max(x_max, xy[cell, 0])
        y_min, y_max = min(y_min, xy[cell, 1]), max(y_max, xy[cell, 1])
    return x_min, x_max, y_min, y_max


@kernel()
def typical_spacing(xy: Array, box: Window) -> float:
    """Return the side of the square that a cell has to itself where most cells lie, whatever is empty around them."""
    n = len(xy)
    width, height = box[1] - box[0], box[3] - box[2]
    side = max(np.sqrt(_CELLS_PER_BIN * width * height / n), max(max(width, height) / n, _FINEST_BIN))
    size = 1024
    while size < n:
        size *= 2
    while True:
        counts = np.zeros(size, np.int32)
        per_micron, n_pairs = 1 / side, 0
        row_stride = min(int(width * per_micron) + 1, _ROW_STRIDE)
        for cell in range(n):
            row, column = int((xy[cell, 1] - box[2]) * per_micron), int((xy[cell, 0] - box[0]) * per_micron)
            place = uint64((row * row_stride + column) & (size - 1))
            n_pairs += counts[place]
            counts[place] += 1
        companions = max(2 * n_pairs / n, 1.0)
        if companions < min(float(_CROWDED_BIN), n / 2) or companions < _CELLS_PER_BIN or side <= _FINEST_BIN:
            return side / np.sqrt(companions)
        side /= 2


@kernel(allocates=False)
def affordable_step(box: Window, n_cells: int, wanted: float) -> float:
    """Widen the step of a lattice whose nodes would far outnumber the cells."""
    width, height, most = box[1] - box[0], box[3] - box[2], _MOST_NODES_PER_CELL * n_cells
    return max(wanted, max(np.sqrt(width * height / most), max(width, height) / most))


@kernel()
def sort_into_lattice(xy: Array, box: Window, step: float) -> tuple[Any, ...]:
    """Return the fields of a `Lattice` from the lowest corner of a box, which holds the cells, to past its highest."""
    n, per_micron = len(xy), 1 / step
    n_columns = int((box[1] - box[0]) * per_micron) + 2
    n_rows = int((box[3] - box[2]) * per_micron) + 2
    x_min, y_min = box[0], box[2]
    offsets = np.zeros(n_rows * n_columns + 2, np.int32)
    totals = np.zeros((n_rows + 1, n_columns + 1), np.int32)
    sorted_x, sorted_y, source = np.zeros(n), np.zeros(n), np.zeros(n, np.int32)

    # The counts start two places on, so that filling the squares leaves their offsets behind.
    for cell in range(len(xy)):
        x, y = (xy[cell, 0] - x_min) * per_micron, (xy[cell, 1] - y_min) * per_micron
        offsets[uint64(int(y) * n_columns + int(x) + 2)] += 1
    n_before = 0
    for square in range(len(offsets)):
        n_before += offsets[square]
        offsets[square] = n_before
    for cell in range(len(xy)):
        x, y = (xy[cell, 0] - x_min) * per_micron, (xy[cell, 1] - y_min) * per_micron
        cursor = uint64(int(y) * n_columns + int(x) + 1)
        place = uint64(offsets[cursor])
        offsets[cursor] += 1
        sorted_x[place], sorted_y[place], source[place] = x, y, cell

    for row in range(n_rows):
        row_start = offsets[row * n_columns]
        for column in range(n_columns + 1):
            totals[row + 1, column] = totals[row, column] + offsets[uint64(row * n_columns + column)] - row_start
    return sorted_x, sorted_y, source, offsets, totals, n_rows, n_columns, step


@kernel(allocates=False, forceinline=True)
def span(middle: float, reach: float, n: int) -> tuple[int, int]:
    """Return the start and the stop of the rows, or the columns, within reach of a position."""
    return max(int(middle - reach), 0), min(int(middle + reach) + 1, n)


@kernel(allocates=False, forceinline=True)
def cells_between(totals: Array, rows: tuple[int, int], columns: tuple[int, int]) -> int:
    """Return the number of cells in a block of squares, from the starts and the stops of its rows and columns."""
    low, high, left, right = uint64(rows[0]), uint64(rows[1]), uint64(columns[0]), uint64(columns[1])
    return totals[high, right] - totals[high, left] - totals[low, right] + totals[low, left]


@kernel(allocates=False)
def distance_to_cells(lattice: Lattice, x: float, y: float, limit: float, closest: Array) -> float:
    """Return the steps from a point to the k-th nearest cell, or `limit` if that is less.

    `closest` is room for k numbers. A cell at the point itself is the first.
    """
    last, reach = len(closest) - 1, 1.0
    while True:
        reach = min(1.25 * reach, limit)
        rows, columns = span(y, reach, lattice.n_rows), span(x, reach, lattice.n_columns)
        if reach < limit and cells_between(lattice.totals, rows, columns) < _CELLS_PER_NEIGHBOR * len(closest):
            continue
        for k in range(len(closest)):
            closest[k] = reach * reach
        for row in range(rows[0], rows[1]):
            first = lattice.offsets[uint64(row * lattice.n_columns + columns[0])]
            stop = lattice.offsets[uint64(row * lattice.n_columns + columns[1])]
            for cell in range(uint64(first), uint64(stop)):
                dx, dy = lattice.x[cell] - x, lattice.y[cell] - y
                insert(closest, dx * dx + dy * dy)
        if closest[last] < reach * reach or reach >= limit:
            return np.sqrt(closest[last])


@kernel(allocates=False, forceinline=True, fastmath={"nnan", "nsz"})
def insert(ascending: Array, value: float) -> None:
    """Put a value in its place, and drop the largest. Doing so by minima and maxima needs no branch."""
    before = -np.inf
    for place in range(len(ascending)):
        own = ascending[place]
        ascending[place] = max(before, min(own, value))
        before = own


@kernel()
def spacings_of(lattice: Lattice, widest: float, known: Array) -> Spacings:
    """Prepare to measure spacings of up to `widest` µm."""
    return Spacings(known, widest / lattice.step, np.zeros(1 + _NEIGHBORS))


@kernel(allocates=False, forceinline=True)
def spacing_at(lattice: Lattice, spacings: Spacings, cell: int) -> float:
    """Return the side of the square that a cell and each of its neighbours have to themselves."""
    if spacings.known[cell] == 0:
        limit = 1.001 * spacings.widest / _SPACING_PER_RADIUS
        radius = distance_to_cells(lattice, lattice.x[cell], lattice.y[cell], limit, spacings.closest)
        spacings.known[cell] = min(radius * _SPACING_PER_RADIUS, spacings.widest)
    return spacings.known[cell]


@kernel()
def nearest_cells(lattice: Lattice) -> tuple[Array, Array]:
    """Return each node's nearest cell, and its squared distance in steps, as rows × columns."""
    best = np.zeros((lattice.n_rows, lattice.n_columns), np.int64)
    best.fill(_NO_OFFER)
    _pass_on(lattice.x, lattice.y, best)
    nearest, squared = np.zeros(best.shape, np.int32), np.zeros(best.shape, np.float32)
    for row in range(lattice.n_rows):
        for column in range(lattice.n_columns):
            nearest[row, column] = best[row, column] & CELL_MASK
            squared[row, column] = np.int32(best[row, column] >> CELL_BITS).view(np.float32)
    return nearest, squared


@kernel(allocates=False)
def _pass_on(x: Array, y: Array, best: Array) -> None:
    """Cells offer themselves to the corners of their square, and nodes pass them on in sweeps (Danielsson, 1980)."""
    n_rows, n_columns = best.shape
    for cell in range(len(x)):
        for corner in range(4):
            row, column = int(y[cell]) + corner // 2, int(x[cell]) + corner % 2
            node = uint64(row), uint64(column)
            best[node] = min(best[node], _offer(x, y, cell, row, column))

    for sweep in range(2 * n_rows):
        row = sweep if sweep < n_rows else 2 * n_rows - 1 - sweep
        earlier_row = max(row - 1, 0) if sweep < n_rows else min(row + 1, n_rows - 1)
        own = best[row]
        for column in range(n_columns):
            own[column] = min(own[column], _offer(x, y, best[uint64(earlier_row), column], row, column))
        # Along a row, few offers win. A branch lets the processor run ahead, where a minimum would wait for the last.
        for column in range(1, n_columns):
            offer = _offer(x, y, own[uint64(column - 1)], row, column)
            if offer < own[uint64(column)]:
                own[uint64(column)] = offer
        for column in range(n_columns - 2, -1, -1):
            offer = _offer(x, y, own[uint64(column + 1)], row, column)
            if offer < own[uint64(column)]:
                own[uint64(column)] = offer


@kernel(allocates=False, forceinline=True)
def _offer(x: Array, y: Array, source: int, row: int, column: int) -> int:
    """Return the offer to a node of a cell, or of the cell of another offer."""
    cell = source & CELL_MASK
    dx, dy = x[uint64(cell)] - column, y[uint64(cell)] - row
    return (np.int64(np.float32(dx * dx + dy * dy).view(np.int32)) << CELL_BITS) | cell
