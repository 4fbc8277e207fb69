"""Sums over close pairs, by label, label and radius, in one pass.

Each pair of cells is visited once, and put in the bin of its two labels and of the first radius that it is within.
Running totals over the radii then give the pairs within each radius, so a hundred radii cost little more than one.

An edge weight is one for most pairs. So every pair is counted plainly, and only those that reach past the window's
edge add an extra: their weight less one. The weight depends on which cell is the centre, so extras are ordered.
"""

from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from nichelink._spatial.edges import Edges, unweighted_reach, write_extra_weights
from nichelink._spatial.index import PADDING, Entries, Index
from nichelink._spatial.lanes import BLOCK
from nichelink._spatial.masks import lanes_within
from nichelink._spatial.pair_lists import Pairs, Radii, append, empty_pairs, find_radii, prepare_radii
from nichelink._spatial.runs import RUN_START, RUN_STOP, STRIP_STOP, nearby_strips, slide_runs
from nichelink._spatial.steps import prefetch
from nichelink._utils.kernels import kernel
from nichelink._utils.parallel import run, weighted_chunks
from nichelink._utils.types import Array

# The bins are images × these two kinds × centres × neighbours × radii.
_PLAIN, _EXTRA = 0, 1

_PAIRS_PER_BATCH = 512
_PAIRS_PER_CALL = 2**24

_MAX_PIECES = 8
_MIN_CELLS_PER_PIECE = 2_000
_MAX_BINS_PER_CELL = 50


class PairSums(NamedTuple):
    """Ordered pairs within each radius, as images × centres × neighbours × radii."""

    plain: Array
    weighted: Array
    all_plain: Array
    """The same for all cells, as if they had one label."""
    all_weighted: Array


class _Cells(NamedTuple):
    """What binning needs of each cell, in search order."""

    axes: tuple[Array, ...]
    entries: Entries
    sole_label: Array
    """Empty if any cell has several labels."""
    unweighted_reach: Array
    """The squared distance up to which its pairs have a weight of one."""


class _Search(NamedTuple):
    """Some strips near the one in hand, as `nearby_strips` gives them, and room for a batch of pairs with them."""

    runs: Array
    reach: Array
    pairs: Pairs


def sum_pairs(index: Index, entries: Entries, n_labels: int, radii: Array, edges: Edges) -> PairSums:
    """Count the pairs in each image, plainly and with edge weights."""
    n_images = len(edges.boxes)
    radius_table = prepare_radii(radii)
    cells = _Cells(
        axes=index.axes,
        entries=entries,
        sole_label=_sole_labels(entries, n_labels),
        unweighted_reach=unweighted_reach(index, edges, radii[-1]),
    )
    # Two more labels stand for unlabelled cells and, last, for all cells.
    image_shape = (2, n_labels + 2, n_labels + 2, len(radii))

    def bin_piece(strips: slice) -> tuple[slice, Array]:
        first_image = index.strip_image[strips.start]
        last_image = index.strip_image[strips.stop - 1]
        bins = np.zeros((last_image + 1 - first_image, *image_shape))
        cell = int(index.strip_offsets[strips.start])
        while cell < index.strip_offsets[strips.stop]:
            cell = _bin_strips(index, cells, strips.start, strips.stop, cell, radius_table, edges, bins)
        return slice(first_image, last_image + 1), bins

    pieces = _cut_into_pieces(index, n_images, bins_per_image=prod(image_shape))
    total = _join_pieces(run(bin_piece, pieces, "Counting pairs"), (n_images, *image_shape))
    if len(cells.sole_label):  # Each pair is then in just one bin.
        total[:, :, -1, -1] = total.sum(axis=2).sum(axis=2)
    _accumulate(total)

    labels, all_cells = slice(n_labels), slice(-1, None)
    return PairSums(
        plain=total[:, _PLAIN, labels, labels],
        weighted=total[:, _EXTRA, labels, labels],
        all_plain=total[:, _PLAIN, all_cells, all_cells],
        all_weighted=total[:, _EXTRA, all_cells, all_cells],
    )


def _cut_into_pieces(index: Index, n_images: int, bins_per_image: int) -> list[slice]:
    """Cut the strips into tasks. Each needs bins of its own, which pays only for a few large images."""
    n_cells = index.strip_offsets[-1]
    cells_per_image = n_cells // n_images
    smallest_piece = max(_MIN_CELLS_PER_PIECE * n_images, bins_per_image // _MAX_BINS_PER_CELL)
    n_pieces = np.clip(cells_per_image // smallest_piece, 1, _MAX_PIECES)
    return weighted_chunks(index.strip_offsets, n_cells // n_pieces + 1)


def _join_pieces(pieces: list[tuple[slice, Array]], shape: tuple[int, ...]) -> Array:
    """Add up the bins that each piece has filled for its own images."""
    if len(pieces) == 1:
        _, bins = pieces[0]
        if bins.shape == shape:
            return bins
    total = np.zeros(shape)
    for images, bins in pieces:
        total[images] += bins
    return total


@kernel()
def _accumulate(bins: Array) -> None:
    """Turn the bins, in place, into running totals of ordered pairs. The extras become the weighted totals."""
    n_images, _, n_labels, _, n_radii = bins.shape
    for image in range(n_images):
        for a in range(n_labels):
            for b in range(a + 1):
                count = extra_ab = extra_ba = 0.0
                for r in range(n_radii):
                    # A pair was binned under whichever label was met first, and counts in both directions.
                    count += bins[image, _PLAIN, a, b, r] + bins[image, _PLAIN, b, a, r]
                    extra_ab += bins[image, _EXTRA, a, b, r]
                    extra_ba += bins[image, _EXTRA, b, a, r]
                    bins[image, _PLAIN, a, b, r] = count
                    bins[image, _PLAIN, b, a, r] = count
                    bins[image, _EXTRA, a, b, r] = count + extra_ab
                    bins[image, _EXTRA, b, a, r] = count + extra_ba


@kernel()
def _sole_labels(entries: Entries, unlabelled: int) -> Array:
    """Return each cell's one label, or an empty array if any cell has several."""
    n_cells = len(entries.offsets) - 1
    labels = np.full(n_cells, unlabelled, np.uint16)
    for entry, cell in enumerate(entries.cell):
        if labels[cell] != unlabelled:
            return labels[:0]
        labels[cell] = entries.label[entry]
    return labels


@kernel()
def _bin_strips(
    index: Index, cells: _Cells, first: int, last: int, first_cell: int, radii: Radii, edges: Edges, bins: Array
) -> int:
    """Visit each pair once, from the cell that comes first in search order.

    Start at `first_cell`, and return the cell from which to go on. Pausing lets Ctrl-C through.
    """
    first_image, pairs_left = index.strip_image[first], np.int64(_PAIRS_PER_CALL)
    for strip in range(first, last):
        image = index.strip_image[strip]
        start, stop = index.strip_offsets[strip], index.strip_offsets[strip + 1]
        if stop <= first_cell:
            continue

        # Pairs with earlier strips have been counted from there.
        runs, reach = nearby_strips(index, strip, radii.values[-1])
        own = 0
        while runs[own, RUN_START] != start:
            own += 1
        later = _Search(runs[own:].copy(), reach[own:], empty_pairs(_PAIRS_PER_BATCH + runs[-1, STRIP_STOP] - start))
        # The cell that fills a batch may overshoot it by all its candidates.
        around = _Search(runs, reach, empty_pairs(_PAIRS_PER_BATCH + runs[-1, STRIP_STOP] - runs[0, RUN_START]))

        start, own_bins = max(start, first_cell), bins[image - first_image]
        reached, pairs_left = _bin_cells(cells, start, stop, later, around, radii, edges, image, own_bins, pairs_left)
        if pairs_left < 0:
            return reached
    return index.strip_offsets[last]


@kernel(allocates=False)
def _bin_cells(
    cells: _Cells,
    start: int,
    stop: int,
    later: _Search,
    around: _Search,
    radii: Radii,
    edges: Edges,
    image: int,
    bins: Array,
    pairs_left: Any,
) -> tuple[Any, Any]:
    """List the pairs of a few cells, then take them through each step together, so that every loop is long.

    All pairs with `later` cells are counted. Near an edge, those all `around` a cell that need a weight are listed too.
    Stop once `pairs_left` is used up. Return the next cell, and what is left.
    """
    axes, limit = cells.axes, radii.squared[-1]
    n_close = n_edge = uint64(0)
    for cell in range(uint64(start), uint64(stop)):
        later.runs[0, RUN_START] = cell + uint64(1)
        n_close = _list_pairs(axes, cell, later, -1.0, limit, n_close)
        if cells.unweighted_reach[cell] < limit:
            n_edge = _list_pairs(axes, cell, around, cells.unweighted_reach[cell], limit, n_edge)

        if n_close + n_edge >= _PAIRS_PER_BATCH or cell == stop - 1:
            find_radii(later.pairs, n_close, radii)
            _add_to_bins(bins[_PLAIN], cells, later.pairs, n_close, None)
            if n_edge:
                find_radii(around.pairs, n_edge, radii)
                write_extra_weights(axes, around.pairs, n_edge, radii.values, edges, image)
                _add_to_bins(bins[_EXTRA], cells, around.pairs, n_edge, around.pairs.weight)
            pairs_left -= np.int64(n_close + n_edge)
            if pairs_left < 0:
                return np.int64(cell) + 1, pairs_left
            n_close = n_edge = uint64(0)
    return stop, pairs_left


@kernel(allocates=False, forceinline=True)
def _list_pairs(axes: tuple[Array, ...], cell: Any, search: _Search, beyond: float, limit: float, n: Any) -> Any:
    """Add a cell's pairs with squared distances over `beyond` and up to `limit`. Return the new number of pairs."""
    runs, reach, pairs = search
    slide_runs(axes[0], runs, reach, axes[0][cell], axes[0][cell])
    for k in range(len(runs)):
        for position in range(runs[k, RUN_START], runs[k, RUN_STOP], PADDING):
            # Candidates are tested into the bits of a mask, since a branch on each would be mispredicted.
            first, mask = uint64(position), uint64(0)
            for lane in range(0, PADDING, BLOCK):
                within = lanes_within(axes, position + lane, cell, limit)
                if beyond >= 0:
                    within &= ~lanes_within(axes, position + lane, cell, beyond)
                mask |= within << uint64(lane)
            mask &= ~uint64(0) >> uint64(max(0, position + PADDING - runs[k, RUN_STOP]))
            if first <= cell < first + uint64(PADDING):  # A cell is not its own neighbour.
                mask &= ~(uint64(1) << (cell - first))
            n = append(axes, pairs, n, cell, first, mask)
    return n


@kernel(allocates=False)
def _add_to_bins(bins: Array, cells: _Cells, pairs: Pairs, n: int, weights: Array | None) -> None:
    """Add pairs to the bins of each combination of their labels, and if labels overlap, to those of all cells too.

    numba compiles a version without `weights`, so the tests for None cost nothing.
    """
    _, n_labels, n_radii = bins.shape
    flat = bins.flat
    center_stride = uint64(n_labels * n_radii)
    other_stride = uint64(n_radii)

    sole_label = cells.sole_label
    if len(sole_label):
        # The bins may outgrow the cache, so all are sent for before any is written.
        for pair in range(n):
            center_label = sole_label[pairs.center[pair]]
            other_label = sole_label[pairs.other[pair]]
            place = center_label * center_stride + other_label * other_stride + pairs.radius[pair]
            pairs.place[pair] = place
            prefetch(bins, place)
        for pair in range(n):
            flat[pairs.place[pair]] += 1.0 if weights is None else weights[pair]
        return

    all_cells = uint64(bins.size - n_radii)
    for pair in range(n):
        flat[all_cells + pairs.radius[pair]] += 1.0 if weights is None else weights[pair]

    # With overlapping labels, the consecutive pairs of one centre are added once for each of its labels.
    offsets, _, label = cells.entries
    start = uint64(0)
    while start < n:
        center = pairs.center[start]
        stop = start + uint64(1)
        while stop < n and pairs.center[stop] == center:
            stop += uint64(1)
        for center_entry in range(offsets[center], offsets[center + uint64(1)]):
            row = label[center_entry] * center_stride
            for pair in range(start, stop):
                other = pairs.other[pair]
                place = row + pairs.radius[pair]
                entry = uint64(offsets[other])
                entry_stop = uint64(offsets[other + uint64(1)])
                while entry < entry_stop:
                    flat[place + label[entry] * other_stride] += 1.0 if weights is None else weights[pair]
                    entry += uint64(1)
        start = stop
