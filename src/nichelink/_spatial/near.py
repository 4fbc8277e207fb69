"""How many centres have a neighbour of each label, and each cell's neighbours in each pool, from one search.

Each centre counts once, however many such neighbours it has, so one dense clump can't decide an image.

Centres are taken a block at a time. One test of a candidate gives the mask of the centres that it is near. Joining the
masks of a label's candidates gives the centres with such a neighbour, and counting those is counting bits.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import int64, uint64

from nichelink._spatial.index import Entries, Index
from nichelink._spatial.lanes import BLOCK
from nichelink._spatial.masks import add_overlaps, add_to_lanes, lanes_within
from nichelink._spatial.runs import RUN_START, RUN_STOP, leap_runs, nearby_strips
from nichelink._utils.kernels import kernel
from nichelink._utils.parallel import run
from nichelink._utils.types import Array


class _Block(NamedTuple):
    """What is gathered for one block of centres. Masks are padded with zeros to a multiple of `BLOCK`."""

    centers: Array
    """For each label, the mask of the centres that have it."""
    seen: Array
    """For radii × labels, the mask of the centres that have such a neighbour."""
    hits: Array
    """Radii × pools × lanes: each centre's neighbours."""


def search_near(
    index: Index, entries: Entries, n_labels: int, pool: Array, n_pools: int, radii: Array
) -> tuple[Array, Array]:
    """Search around every cell. Each must have a label, if only one that stands for none.

    Returns
    -------
    with_neighbor
        Images × centre labels × neighbour labels × radii: the centres that have such a neighbour.
    around
        Rows × radii × pools: each cell's neighbours.
    """
    around = np.empty((len(pool), len(radii), n_pools), np.int32)
    return _search(index, entries, n_labels, radii, pool[index.row], around), around


def count_contacts(index: Index, entries: Entries, n_labels: int, radius: float) -> Array:
    """Return images × labels × labels: the ordered pairs of neighbours. For one radius, this beats `sum_pairs`."""
    no_pool, no_counts = np.empty(0, np.int32), np.empty((0, 1, 0), np.int32)
    one_way = _search(index, entries, n_labels, np.array([radius], np.float64), no_pool, no_counts)[..., 0]
    return one_way + one_way.swapaxes(1, 2)


def _search(index: Index, entries: Entries, n_labels: int, radii: Array, pool: Array, around: Array) -> Array:
    """Let each task count in a table for each of its own images, and add the tables up."""
    width = n_labels * len(radii)

    def task(strips: slice) -> tuple[int, Array]:
        first_image, last_image = index.strip_image[strips.start], index.strip_image[strips.stop - 1]
        block = _Block(
            centers=np.zeros(_padded(n_labels), np.uint32),
            seen=np.zeros(_padded(width), np.uint32),
            hits=np.zeros(around.shape[1] * around.shape[2] * BLOCK, np.int32),
        )
        tables = np.zeros((last_image - first_image + 1, n_labels, _padded(width)), np.int64)
        _search_strips(index, entries, pool, strips.start, strips.stop, radii, block, tables, around)
        return first_image, tables[..., :width]

    totals = np.zeros((len(index.image_offsets) - 1, n_labels, width))
    for first_image, tables in run(task, index.tasks(), "Finding neighbours"):
        totals[first_image : first_image + len(tables)] += tables
    return totals.reshape(-1, n_labels, len(radii), n_labels).swapaxes(2, 3)


def _padded(length: int) -> int:
    return length + -length % BLOCK


@kernel()
def _search_strips(
    index: Index,
    entries: Entries,
    pool: Array,
    first: int,
    last: int,
    radii: Array,
    block: _Block,
    tables: Array,
    around: Array,
) -> None:
    """Count the centres with a neighbour in `tables`, and fill `around`. If that is empty, count each pair once."""
    axes, (offsets, cell, label), (centers, seen, hits) = index.axes, entries, block
    _, n_radii, n_pools = around.shape
    _, n_labels, width = tables.shape
    counts_pairs = n_pools == 0
    for strip in range(first, last):
        first_row = (index.strip_image[strip] - index.strip_image[first]) * n_labels
        runs, reach = nearby_strips(index, strip, radii[-1])
        strip_stop = index.strip_offsets[strip + 1]
        for start in range(index.strip_offsets[strip], strip_stop, BLOCK):
            stop = min(start + BLOCK, strip_stop)
            leap_runs(axes[0], runs, reach, axes[0][start], axes[0][stop - 1])
            # Lanes past the block's end get no label.
            centers.fill(0)
            for entry in range(uint64(offsets[start]), uint64(offsets[stop])):
                centers[label[entry]] |= _own_lane(start, cell[entry])

            for k in range(len(runs)):
                first_entry = offsets[max(runs[k, RUN_START], start if counts_pairs else 0)]
                for entry in range(uint64(first_entry), uint64(offsets[runs[k, RUN_STOP]])):
                    candidate, b = cell[entry], int64(label[entry])
                    own_lane = _own_lane(start, candidate)
                    if counts_pairs:
                        # A pair is counted where the centre comes first in search order.
                        near = lanes_within(axes, start, candidate, radii[0] * radii[0]) & (own_lane - uint64(1))
                        for at in range(0, width, BLOCK):
                            add_overlaps(tables, (first_row + b) * width + at, centers, at, near)
                        continue
                    # A candidate is seen as each of its labels, but counts once in its pool.
                    is_first_label, own_pool = entry == offsets[candidate], pool[candidate]
                    for r in range(n_radii):
                        near = lanes_within(axes, start, candidate, radii[r] * radii[r]) & ~own_lane
                        seen[uint64(r * n_labels + b)] |= near
                        if is_first_label:
                            add_to_lanes(hits, (r * n_pools + own_pool) * BLOCK, near)
            if counts_pairs:
                continue

            for a in range(n_labels):
                for at in range(0, width if centers[a] else 0, BLOCK):
                    add_overlaps(tables, (first_row + a) * width + at, seen, at, centers[a])
            for lane in range(stop - start):
                first_place = index.row[uint64(start + lane)] * n_radii * n_pools
                for place in range(n_radii * n_pools):
                    around.flat[uint64(first_place + place)] = hits[uint64(place * BLOCK + lane)]
            seen.fill(0)
            hits.fill(0)


@kernel(allocates=False)
def _own_lane(start: int, cell: Any) -> Any:
    """Return the mask of a cell in the block from `start` on. It is empty for a cell of another block."""
    lane = int64(cell) - start
    return uint64(1) << uint64(lane) if 0 <= lane < BLOCK else uint64(0)
