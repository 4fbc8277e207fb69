"""Each cell's distance to the nearest other cell of each label."""

import numpy as np
from numpy import uint64

from nichelink._spatial.index import Entries, Index
from nichelink._spatial.lanes import BLOCK
from nichelink._spatial.runs import squared_distance, squared_strip_gap
from nichelink._utils.groups import group_rows
from nichelink._utils.kernels import kernel
from nichelink._utils.parallel import run
from nichelink._utils.types import Array

_FAR = 1e300
"""The squared distance of a centre that has met no target yet."""


def nearest_distances(index: Index, entries: Entries, n_labels: int, n_rows: int, spared: Array | None = None) -> Array:
    """Return rows × labels of distances, with NaN where the image has no such cell.

    `spared` has for each cell, in search order, a label to which it needs no distance and gets none, or -1.
    """
    spared = np.full(len(index.row), -1, np.int8) if spared is None else spared
    n_strips = len(index.strip_image)
    entries_per_strip: Array = np.diff(entries.offsets[index.strip_offsets]).astype(np.int64)
    strip = np.repeat(np.arange(n_strips, dtype=np.int32), entries_per_strip)
    # The targets are the cells of each label in each strip, still sorted by x.
    order, offsets = group_rows(strip * n_labels + entries.label, n_strips * n_labels)
    targets = entries.cell[order]
    distances = np.full((n_rows, n_labels), np.nan)

    def search(strips: slice) -> None:
        _search_strips(index, targets, offsets, spared, strips.start, strips.stop, distances)

    run(search, index.tasks(), "Finding nearest cells")
    return distances


@kernel()
def _search_strips(
    index: Index, targets: Array, offsets: Array, spared: Array, first: int, last: int, distances: Array
) -> None:
    """For a block of centres and a label, search strips from the nearest on, until none can hold a closer cell."""
    n_labels = distances.shape[1]
    best = np.empty(BLOCK)  # Each centre's least squared distance so far.
    for strip in range(first, last):
        image = index.strip_image[strip]
        first_strip, last_strip = index.image_offsets[image], index.image_offsets[image + 1]
        gaps = np.array([squared_strip_gap(index, strip, other) for other in range(first_strip, last_strip)])
        by_gap = np.argsort(gaps, kind="mergesort")

        strip_stop = index.strip_offsets[strip + 1]
        for start in range(index.strip_offsets[strip], strip_stop, BLOCK):
            stop = min(start + BLOCK, strip_stop)
            for label in range(n_labels):
                worst = 0.0
                for lane in range(stop - start):
                    best[lane] = 0.0 if spared[start + lane] == label else _FAR
                    worst = max(worst, best[lane])
                for k in by_gap:
                    if gaps[k] >= worst:
                        break
                    group = (first_strip + k) * n_labels + label
                    first_target, last_target = offsets[group], offsets[group + 1]
                    if first_target < last_target:
                        worst = _scan(index.axes, start, stop, targets, first_target, last_target, gaps[k], worst, best)
                for lane in range(stop - start):
                    if best[lane] < _FAR and spared[start + lane] != label:
                        distances[index.row[start + lane], label] = np.sqrt(best[lane])


@kernel(allocates=False, fastmath={"nnan", "nsz"})
def _scan(
    axes: tuple[Array, ...],
    start: int,
    stop: int,
    targets: Array,
    first: int,
    last: int,
    squared_gap: float,
    worst: float,
    best: Array,
) -> float:
    """Walk one strip's targets outwards from the block. Return the largest of the lanes' best squared distances."""
    x = axes[0]
    # Bisect for the first target that is not left of the block.
    middle, high = first, last
    while middle < high:
        probe = (middle + high) // 2
        if x[targets[probe]] < x[start]:
            middle = probe + 1
        else:
            high = probe

    rightwards = (middle, last, 1)
    leftwards = (middle - 1, first - 1, -1)
    for begin, end, step in (rightwards, leftwards):
        for position in range(begin, end, step):
            target = uint64(targets[position])
            # No target from here on can be closer to a centre than this one is to the block's outline.
            dx = max(0.0, x[target] - x[stop - 1], x[start] - x[target])
            if dx * dx + squared_gap >= worst:
                break
            worst = 0.0
            for lane in range(uint64(stop - start)):
                center = uint64(start) + lane
                squared = _FAR if center == target else squared_distance(axes, center, target)
                best[lane] = min(best[lane], squared)
                worst = max(worst, best[lane])
    return worst
