"""Each cell's number of neighbours of each label."""

import numba
import numpy as np
from numpy import uint64
from scipy import sparse

from nichelink._spatial.index import (
    Entries,
    Index,
    index_images,
    inner_run,
    nearby_strips,
    slide_runs,
    sort_labels,
    squared_distance,
    visit_images,
)
from nichelink._spatial.lanes import BLOCK, add_sure_hits, doubt_band, prefetch
from nichelink._utils.groups import Groups
from nichelink._utils.parallel import run
from nichelink._utils.types import Array


def count_neighbors(coordinates: Array, image: Array, n_images: int, labels: sparse.csr_array, radii: Array) -> Array:
    """Return counts of shape cells × radii × labels, from a cells × labels matrix of memberships."""
    counts = np.zeros((labels.shape[0], len(radii), labels.shape[1]), np.int32)

    def count(images: Groups) -> None:
        count_indexed(index_images(coordinates, images), labels, radii, counts)

    visit_images(count, image, n_images, "Counting neighbours")
    return counts


def count_indexed(index: Index, labels: sparse.csr_array, radii: Array, counts: Array) -> None:
    """Fill the rows of `counts` that an index holds."""
    entries = sort_labels(index, labels)
    run(
        lambda strips: _count_strips(index, entries, strips.start, strips.stop, radii, counts),
        index.tasks(),
        "Counting neighbours",
    )


@numba.njit(cache=True, nogil=True)
def _count_strips(index: Index, entries: Entries, first: int, last: int, radii: Array, counts: Array) -> None:
    hits, shared = np.zeros(counts.shape[2] * BLOCK, np.int32), np.zeros(counts.shape[2], np.int32)
    for strip in range(first, last):
        for r, radius in enumerate(radii):
            runs, reach = nearby_strips(index, strip, radius)
            _count_strip(index, entries, strip, runs, reach, radius, hits, shared, r, counts)


# Without reference counting, the arrays' pointers stay in registers. Unsigned indices spare the checks for
# negative ones.
@numba.njit(cache=True, nogil=True, _nrt=False)
def _count_strip(
    index: Index,
    entries: Entries,
    strip: int,
    runs: Array,
    reach: Array,
    radius: float,
    hits: Array,
    shared: Array,
    r: int,
    counts: Array,
) -> None:
    """Count for a block of centres at a time: in `shared` what is near them all, and in `hits` the rest."""
    x, (offsets, cell, label), end = index.axes[0], entries, index.strip_offsets[strip + 1]
    for start in range(index.strip_offsets[strip], end, BLOCK):
        stop = min(start + BLOCK, end)
        for center in range(start, stop):  # The block's rows lie scattered over the table.
            place = (index.row[center] * counts.shape[1] + r) * counts.shape[2]
            prefetch(counts, place)
            prefetch(counts, place + counts.shape[2] - 1)
        slide_runs(x, runs, reach, x[start], x[stop - 1])
        band = doubt_band(index.rough_axes, start, stop, radius)
        for k in range(len(runs)):
            inner_start, inner_stop = inner_run(index, strip, runs[k], x[start], x[stop - 1], radius)
            for inner in range(uint64(offsets[inner_start]), uint64(offsets[inner_stop])):
                shared[label[inner]] += 1
            for first, last in ((runs[k, 0], inner_start), (inner_stop, runs[k, 1])):
                entry, last_entry = uint64(offsets[first]), uint64(offsets[last])
                while entry < last_entry:
                    while entry < last_entry and add_sure_hits(
                        index.rough_axes, start, cell[entry], band, hits, label[entry] * BLOCK
                    ):
                        entry += uint64(1)
                    if entry < last_entry:
                        for center in range(start, stop):
                            near = squared_distance(index.axes, center, cell[entry]) <= radius * radius
                            hits[label[entry] * BLOCK + center - start] += near
                        entry += uint64(1)
        for own in range(uint64(offsets[start]), uint64(offsets[stop])):
            hits[uint64(label[own] * BLOCK + cell[own] - start)] -= 1  # A cell is not its own neighbour.
        _move_hits(hits, shared, index.row, start, stop, r, counts)


@numba.njit(cache=True, nogil=True, _nrt=False)
def _move_hits(hits: Array, shared: Array, row: Array, start: int, stop: int, r: int, counts: Array) -> None:
    for label in range(len(shared)):
        everyones = shared[label]
        if everyones:
            for lane in range(uint64(label * BLOCK), uint64(label * BLOCK + stop - start)):
                hits[lane] += everyones
        shared[label] = 0
    for lane in range(stop - start):
        target = counts[row[start + lane], r]
        for label in range(len(target)):
            target[label] = hits[uint64(label * BLOCK + lane)]
    for i in range(len(hits)):
        hits[i] = 0
