"""Each cell's number of neighbours of each label.

Centres are counted for a block at a time, with one lane each. A candidate that is within the radius of the whole block
needs no test, and adds to `shared`, by label. The others are tested against every lane, and add to `hits`, which is
labels × lanes, flattened.
"""

from typing import NamedTuple

import numpy as np
from numpy import int64, uint64
from scipy import sparse

from nichelink._spatial.index import Alongside, Entries, Index, index_alongside, sort_labels, visit_images
from nichelink._spatial.lanes import BLOCK, aligned_lanes, doubt_band
from nichelink._spatial.runs import RUN_START, RUN_STOP, inner_strips, leap_runs, nearby_strips, squared_distance
from nichelink._spatial.steps import add_sure_hits, prefetch
from nichelink._utils.groups import Groups
from nichelink._utils.kernels import kernel
from nichelink._utils.parallel import run
from nichelink._utils.types import Array


class _Search(NamedTuple):
    """The candidates of one strip's blocks, and those among them that need no test."""

    radius: float
    runs: Array
    reach: Array
    inner_runs: Array
    inner_reach: Array


def count_neighbors(
    coordinates: Array, images: Groups, labels: sparse.csr_array, radii: Array, alongside: Alongside | None = None
) -> Array:
    """Return counts of shape cells × radii × labels, from a cells × labels matrix of memberships.

    `alongside` is other work on the same images, whose Python then runs while another thread counts.
    """
    n_cells, n_labels = labels.shape
    counts = np.zeros((n_cells, len(radii), n_labels), np.int32)

    def count(batch: Groups) -> None:
        count_indexed(index_alongside(coordinates, batch, alongside), labels, radii, counts)

    visit_images(count, images, "Counting neighbours")
    return counts


def count_indexed(index: Index, labels: sparse.csr_array, radii: Array, counts: Array) -> None:
    """Fill the rows of `counts` that an index holds."""
    entries = sort_labels(index, labels)

    def count(strips: slice) -> None:
        _count_strips(index, entries, strips.start, strips.stop, radii, counts)

    run(count, index.tasks(len(radii)), "Counting neighbours")


@kernel()
def _count_strips(index: Index, entries: Entries, first: int, last: int, radii: Array, counts: Array) -> None:
    n_labels = counts.shape[2]
    hits = aligned_lanes(n_labels)
    shared = np.zeros(n_labels, np.int32)
    for strip in range(first, last):
        for r in range(len(radii)):
            runs, reach = nearby_strips(index, strip, radii[r])
            inner_runs, inner_reach = inner_strips(index, strip, runs, radii[r])
            search = _Search(radii[r], runs, reach, inner_runs, inner_reach)
            _count_strip(index, entries, strip, search, hits, shared, r, counts)


@kernel(allocates=False)
def _count_strip(
    index: Index, entries: Entries, strip: int, search: _Search, hits: Array, shared: Array, r: int, counts: Array
) -> None:
    """Fill ``counts[:, r]`` for the cells of one strip."""
    x = index.axes[0]
    offsets, cell, label = entries
    radius, runs, reach, inner_runs, inner_reach = search
    _, n_radii, n_labels = counts.shape
    strip_stop = index.strip_offsets[strip + 1]
    for start in range(index.strip_offsets[strip], strip_stop, BLOCK):
        stop = min(start + BLOCK, strip_stop)

        # The block's rows lie scattered over the table, so send for them now.
        for center in range(start, stop):
            place = (index.row[center] * n_radii + r) * n_labels
            prefetch(counts, place)
            prefetch(counts, place + n_labels - 1)

        low, high = x[start], x[stop - 1]
        leap_runs(x, runs, reach, low, high)
        leap_runs(x, inner_runs, inner_reach, high, low)  # These must be within reach of the block's far end.
        band = doubt_band(index.rough_axes, start, stop, radius)
        for k in range(len(runs)):
            inner_start = min(inner_runs[k, RUN_START], runs[k, RUN_STOP])
            inner_stop = min(inner_runs[k, RUN_STOP], runs[k, RUN_STOP])
            for inner in range(uint64(offsets[inner_start]), uint64(offsets[inner_stop])):
                shared[label[inner]] += 1

            before_inner = (runs[k, RUN_START], inner_start)
            after_inner = (inner_stop, runs[k, RUN_STOP])
            for first, last in (before_inner, after_inner):
                entry = uint64(offsets[first])
                entry_stop = uint64(offsets[last])
                while entry < entry_stop:
                    # The fast test has a loop to itself, so that the block's coordinates stay in registers.
                    while entry < entry_stop and add_sure_hits(
                        index.rough_axes, start, cell[entry], band, hits, int64(label[entry]) * BLOCK
                    ):
                        entry += uint64(1)
                    if entry < entry_stop:
                        # It gave up on this candidate, so float64 decides.
                        for center in range(start, stop):
                            is_near = squared_distance(index.axes, center, cell[entry]) <= radius * radius
                            hits[int64(label[entry]) * BLOCK + center - start] += is_near
                        entry += uint64(1)

        # A cell is not its own neighbour.
        for own in range(uint64(offsets[start]), uint64(offsets[stop])):
            hits[uint64(int64(label[own]) * BLOCK + cell[own] - start)] -= 1
        _move_hits(hits, shared, index.row, start, stop, r, counts)


@kernel(allocates=False)
def _move_hits(hits: Array, shared: Array, row: Array, start: int, stop: int, r: int, counts: Array) -> None:
    """Write a block's counts to its rows, and clear `hits` and `shared` for the next block."""
    n_lanes = stop - start
    for label in range(len(shared)):
        n_shared = shared[label]
        if n_shared:
            first_lane = label * BLOCK
            for i in range(uint64(first_lane), uint64(first_lane + n_lanes)):
                hits[i] += n_shared
        shared[label] = 0

    # This is BLOCK. If the compiler knew, it would gather the labels into vectors, which takes twice as long.
    stride = len(hits) // len(shared)
    for lane in range(n_lanes):
        cell_counts = counts[uint64(row[uint64(start + lane)]), uint64(r)]
        for label in range(len(cell_counts)):
            cell_counts[label] = hits[uint64(label * stride + lane)]

    for i in range(len(hits)):
        hits[i] = 0
