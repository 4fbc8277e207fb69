"""Sums of any values over each cell's neighbours, such as shares of labels or the axes of an embedding."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from numpy import uint64

from nichelink._spatial.edges import Edges, prepare_edges, unweighted_reach, write_extra_weights
from nichelink._spatial.index import Alongside, Index, index_alongside, visit_images
from nichelink._spatial.pair_lists import Pairs, Radii, empty_pairs, find_radii, prepare_radii
from nichelink._spatial.runs import RUN_START, RUN_STOP, STRIP_STOP, nearby_strips, slide_runs, squared_distance
from nichelink._utils.groups import Groups
from nichelink._utils.kernels import kernel
from nichelink._utils.parallel import run, weighted_chunks
from nichelink._utils.types import Array

Result = TypeVar("Result")

_SUMS_PER_TASK = 2**20
_SUMS_PER_CALL = 2**29
_SUMS_PER_SEARCH = 32
"""Finding and weighing a pair takes about as long as adding this many of its values."""


def sum_neighbors(
    coordinates: Array, images: Groups, values: Array, radii: Array, alongside: Alongside | None = None
) -> Array:
    """Return cells × radii × columns: the sums of `values` over the other cells within each of ascending radii."""
    sums = np.zeros((len(values), len(radii), values.shape[1]), np.result_type(values.dtype, np.float32))

    def add(batch: Groups) -> None:
        sum_indexed(index_alongside(coordinates, batch, alongside), values, radii, sums)

    visit_images(add, images, "Summing neighbours")
    return sums


def sum_indexed(index: Index, values: Array, radii: Array, sums: Array) -> None:
    """Fill the rows of `sums` that an index holds."""

    def store(strips: slice, cells: slice, around: Array) -> None:
        sums[index.row[cells]] = around

    map_sums(store, index, values[index.row], radii)


def map_sums(
    use: Callable[[slice, slice, Array], Result],
    index: Index,
    values: Array,
    radii: Array,
    edges: Edges | None = None,
) -> list[Result]:
    """Pass a few strips at a time to `use`, with their cells and those cells' sums, as cells × radii × columns.

    `values` and the cells are in search order. With `edges`, each neighbour is weighted by their correction.
    """
    values = np.ascontiguousarray(values, np.float64)
    radius_table = prepare_radii(np.array(radii, np.float64))
    if edges is None:
        edges = prepare_edges(index, np.zeros((len(index.image_offsets) - 1, 4)), None, 0, "none")
    unweighted = unweighted_reach(index, edges, radius_table.values[-1])

    def apply(strips: slice) -> Result:
        cells = slice(index.strip_offsets[strips.start], index.strip_offsets[strips.stop])
        sums = np.zeros((cells.stop - cells.start, len(radii), values.shape[1]))
        cell = int(cells.start)
        while cell < cells.stop:
            cell = _sum_strips(index, values, strips.start, strips.stop, cell, radius_table, edges, unweighted, sums)
        return use(strips, cells, sums)

    cells_per_task = _SUMS_PER_TASK // max(len(radii) * values.shape[1], 1) + 1
    return run(apply, weighted_chunks(index.strip_offsets, cells_per_task), "Summing neighbours")


@kernel()
def _sum_strips(
    index: Index,
    values: Array,
    first: int,
    last: int,
    first_cell: int,
    radii: Radii,
    edges: Edges,
    unweighted: Array,
    sums: Array,
) -> int:
    """Add each neighbour under the first radius that it is within, and then take running totals over the radii.

    Start at `first_cell`, and return the cell from which to go on. Pausing lets Ctrl-C through.
    """
    pairs_left = _SUMS_PER_CALL // (values.shape[1] + _SUMS_PER_SEARCH)
    x = index.axes[0]
    limit = radii.squared[-1]
    for strip in range(first, last):
        if index.strip_offsets[strip + 1] <= first_cell:
            continue
        runs, reach = nearby_strips(index, strip, radii.values[-1])
        pairs = empty_pairs(runs[-1, STRIP_STOP] - runs[0, RUN_START] + 1)
        for cell in range(max(index.strip_offsets[strip], first_cell), index.strip_offsets[strip + 1]):
            own = sums[cell - index.strip_offsets[first]]
            slide_runs(x, runs, reach, x[cell], x[cell])
            n = _list_pairs(index.axes, runs, cell, -1.0, limit, pairs)
            find_radii(pairs, n, radii)
            pairs.weight[:n] = 1
            pairs_left -= n
            _add_pairs(values, pairs, n, own)

            if unweighted[cell] < limit:
                n = _list_pairs(index.axes, runs, cell, unweighted[cell], limit, pairs)
                find_radii(pairs, n, radii)
                write_extra_weights(index.axes, pairs, n, radii.values, edges, index.strip_image[strip])
                _add_pairs(values, pairs, n, own)

            for r in range(1, len(own)):
                for column in range(own.shape[1]):
                    own[r, column] += own[r - 1, column]
            if pairs_left < 0:
                return cell + 1
    return index.strip_offsets[last]


@kernel(allocates=False)
def _list_pairs(axes: tuple[Array, ...], runs: Array, cell: int, above: float, limit: float, pairs: Pairs) -> int:
    """List the other cells whose squared distance is over `above` and at most `limit`. Return their number."""
    n = uint64(0)
    for k in range(len(runs)):
        for other in range(uint64(runs[k, RUN_START]), uint64(runs[k, RUN_STOP])):
            # Every candidate is written, and the next overwrites it unless it counts. That needs no branch.
            squared = squared_distance(axes, uint64(cell), other)
            pairs.center[n], pairs.other[n], pairs.squared[n] = cell, other, squared
            n += uint64((above < squared) & (squared <= limit) & (other != uint64(cell)))
    return int(n)


@kernel(allocates=False)
def _add_pairs(values: Array, pairs: Pairs, n: int, sums: Array) -> None:
    for pair in range(n):
        r, other, weight = pairs.radius[pair], pairs.other[pair], pairs.weight[pair]
        for column in range(uint64(values.shape[1])):
            sums[r, column] += weight * values[other, column]
