"""Sums over close pairs, by label, label and radius, in one pass."""

from math import prod
from typing import NamedTuple

import numba
import numpy as np
from numpy import uint64

from nichelink._spatial.edges import CORRECTIONS, Correction, Window, safe_reach, weigh
from nichelink._spatial.index import PADDING, Entries, Index, nearby_strips, slide_runs, squared_distance
from nichelink._spatial.lanes import prefetch
from nichelink._spatial.pair_lists import Pairs, Radii, append, empty_pairs, find_radii, prepare_radii
from nichelink._utils.parallel import run, weighted_chunks
from nichelink._utils.types import Array

_BATCH = 512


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
    safe: Array


def sum_pairs(
    index: Index, entries: Entries, n_labels: int, radii: Array, windows: Array, correction: Correction
) -> PairSums:
    """Count the pairs in each image, plainly and with edge weights."""
    steps, kind = prepare_radii(radii), CORRECTIONS.index(correction)
    cells = _Cells(index.axes, entries, _sole_labels(entries, n_labels), safe_reach(index, windows, radii[-1], kind))
    # Two more labels stand for unlabelled cells and for all cells.
    shape = (2, n_labels + 2, n_labels + 2, len(radii))

    def histogram(strips: slice) -> tuple[slice, Array]:
        images = slice(index.strip_image[strips.start], index.strip_image[strips.stop - 1] + 1)
        bins = np.zeros((images.stop - images.start, *shape))
        _bin_strips(index, cells, strips.start, strips.stop, steps, windows, kind, bins)
        return images, bins

    # Each piece fills bins of its own, so there are only a few, and only where the cells outweigh the bins.
    n_cells = index.strip_offsets[-1]
    n_pieces = np.clip(n_cells // len(windows) // max(2_000 * len(windows), prod(shape) // 50), 1, 8)
    pieces = weighted_chunks(index.strip_offsets, n_cells // n_pieces + 1)
    filled = run(histogram, pieces, "Counting pairs")
    if len(filled) == 1 and len(filled[0][1]) == len(windows):
        total = filled[0][1]
    else:
        total = np.zeros((len(windows), *shape))
        for images, bins in filled:
            total[images] += bins
    _accumulate(total)
    return PairSums(*total[:, :, :-2, :-2].swapaxes(0, 1), *total[:, :, -1:, -1:].swapaxes(0, 1))


@numba.njit(cache=True, nogil=True)
def _accumulate(bins: Array) -> None:
    """Turn bins of unordered pairs, and of weights beyond one, into running totals of ordered pairs."""
    n_images, _, n_labels, _, n_radii = bins.shape
    for image in range(n_images):
        for a in range(n_labels):
            for b in range(a + 1):
                count = forth = back = 0.0
                for r in range(n_radii):
                    count += bins[image, 0, a, b, r] + bins[image, 0, b, a, r]
                    forth += bins[image, 1, a, b, r]
                    back += bins[image, 1, b, a, r]
                    bins[image, 0, a, b, r] = bins[image, 0, b, a, r] = count
                    bins[image, 1, a, b, r], bins[image, 1, b, a, r] = count + forth, count + back


@numba.njit(cache=True, nogil=True)
def _sole_labels(entries: Entries, unlabelled: int) -> Array:
    labels = np.full(len(entries.offsets) - 1, unlabelled, np.uint16)
    for entry, cell in enumerate(entries.cell):
        if labels[cell] != unlabelled:
            return labels[:0]
        labels[cell] = entries.label[entry]
    return labels


@numba.njit(cache=True, nogil=True)
def _bin_strips(
    index: Index, cells: _Cells, first: int, last: int, radii: Radii, windows: Array, correction: int, bins: Array
) -> None:
    """Visit each pair once, from the cell that comes first in search order."""
    for strip in range(first, last):
        image = index.strip_image[strip]
        start, stop = index.strip_offsets[strip], index.strip_offsets[strip + 1]
        runs, reach = nearby_strips(index, strip, radii.values[-1])
        own = 0
        while runs[own, 0] != start:
            own += 1
        room = _BATCH + runs[-1, 2] - start
        near, edgy = empty_pairs(room), empty_pairs(2 * room)
        plain, extra = bins[image - index.strip_image[first], 0], bins[image - index.strip_image[first], 1]
        window = (windows[image, 0], windows[image, 1], windows[image, 2], windows[image, 3])
        _bin_cells(cells, start, stop, runs[own:], reach[own:], radii, window, correction, near, edgy, plain, extra)


# Without reference counting, the arrays' pointers stay in registers. Unsigned indices spare the checks for negative
# ones. Candidates are tested into the bits of a mask, since a branch on each would be mispredicted.
@numba.njit(cache=True, nogil=True, _nrt=False)
def _bin_cells(
    cells: _Cells,
    start: int,
    stop: int,
    runs: Array,
    reach: Array,
    radii: Radii,
    window: Window,
    correction: int,
    near: Pairs,
    edgy: Pairs,
    plain: Array,
    extra: Array,
) -> None:
    """List the pairs of a few cells, then take them through each step together, so that every loop is long."""
    axes, safe, limit = cells.axes, cells.safe, radii.squared[-1]
    n_near = n_edgy = uint64(0)
    for cell in range(uint64(start), uint64(stop)):
        runs[0, 0] = cell + uint64(1)
        slide_runs(axes[0], runs, reach, axes[0][cell], axes[0][cell])
        for k in range(len(runs)):
            for position in range(runs[k, 0], runs[k, 1], PADDING):
                first, within = uint64(position), uint64(0)
                for bit in range(uint64(PADDING)):
                    within |= uint64(squared_distance(axes, cell, first + bit) <= limit) << bit
                within &= ~uint64(0) >> uint64(max(0, position + PADDING - runs[k, 1]))
                n_near = append(axes, near, n_near, cell, first, within, False)
                # Two radii from the edges, neither a cell's circle nor a neighbour's leaves the window.
                if safe[cell] <= 4.001 * limit:
                    forth = back = uint64(0)
                    for bit in range(uint64(PADDING)):
                        squared = squared_distance(axes, cell, first + bit)
                        forth |= uint64(squared > safe[cell]) << bit
                        back |= uint64(squared > safe[first + bit]) << bit
                    n_edgy = append(axes, edgy, n_edgy, cell, first, within & forth, False)
                    n_edgy = append(axes, edgy, n_edgy, cell, first, within & back, True)
        if n_near >= _BATCH or cell == stop - 1:
            find_radii(near, n_near, radii)
            _add(plain, cells, near, n_near, None)
            if n_edgy:
                find_radii(edgy, n_edgy, radii)
                weigh(axes, edgy, n_edgy, radii.values, window, correction)
                _add(extra, cells, edgy, n_edgy, edgy.weight)
            n_near = n_edgy = uint64(0)


@numba.njit(cache=True, nogil=True, _nrt=False)
def _add(bins: Array, cells: _Cells, pairs: Pairs, n: int, weights: Array | None) -> None:
    """Add pairs to the bins of all cells, and of each combination of their labels."""
    (offsets, _, label), sole = cells.entries, cells.sole_label
    flat, per_other, per_center = bins.flat, uint64(bins.shape[2]), uint64(bins.shape[1] * bins.shape[2])
    everyone = uint64(bins.size - bins.shape[2])
    for pair in range(n):
        flat[everyone + pairs.radius[pair]] += 1.0 if weights is None else weights[pair]
    if len(sole):
        for pair in range(n):
            place = sole[pairs.center[pair]] * per_center + sole[pairs.other[pair]] * per_other + pairs.radius[pair]
            pairs.place[pair] = place
            prefetch(bins, place)
        for pair in range(n):
            flat[pairs.place[pair]] += 1.0 if weights is None else weights[pair]
        return
    # With overlapping labels, a centre's run of pairs is added once for each of its labels.
    start = uint64(0)
    while start < n:
        center, stop = pairs.center[start], start + uint64(1)
        while stop < n and pairs.center[stop] == center:
            stop += uint64(1)
        for own in range(offsets[center], offsets[center + uint64(1)]):
            row = label[own] * per_center
            for pair in range(start, stop):
                other, place = pairs.other[pair], row + pairs.radius[pair]
                entry, end = uint64(offsets[other]), uint64(offsets[other + uint64(1)])
                while entry < end:
                    flat[place + label[entry] * per_other] += 1.0 if weights is None else weights[pair]
                    entry += uint64(1)
        start = stop
