"""How many centres have a neighbour of each label, and how many would if labels were dealt at random.

Each centre counts once, however many such neighbours it has, so one dense clump can't decide an image.
"""

import numpy as np
from numpy import uint64

from nichelink._spatial.index import Entries, Index
from nichelink._spatial.runs import RUN_START, RUN_STOP, nearby_strips, slide_runs, squared_distance
from nichelink._utils.groups import Groups
from nichelink._utils.kernels import kernel
from nichelink._utils.parallel import run
from nichelink._utils.types import Array

_BLOCK = 16
"""Centres that are searched for at once. With more, their patch would be far wider than a contact."""

_FAR = 1e300

# Added to counts, so that a few cells can't decide a background: to centres with a neighbour, and to their company.
_PSEUDO_CENTERS = 5.0
_PSEUDO_COMPANY = 20.0


def centers_with_neighbor(index: Index, entries: Entries, n_labels: int, radii: Array) -> Array:
    """Return images × centre labels × neighbour labels × radii: the centres that have such a neighbour."""
    n_images = len(index.image_offsets) - 1

    def search(strips: slice) -> tuple[int, Array]:
        first_image, last_image = index.strip_image[strips.start], index.strip_image[strips.stop - 1]
        found = np.zeros((last_image - first_image + 1, n_labels, len(radii), n_labels), np.int32)
        _search_strips(index, entries, strips.start, strips.stop, radii, found)
        return first_image, found

    totals = np.zeros((n_images, n_labels, n_labels, len(radii)))
    for first_image, found in run(search, index.tasks(), "Finding neighbours"):
        totals[first_image : first_image + len(found)] += found.swapaxes(2, 3)
    return totals


@kernel()
def _search_strips(index: Index, entries: Entries, first: int, last: int, radii: Array, found: Array) -> None:
    nearest = np.empty(found.shape[1] * _BLOCK)
    of_center = np.empty(found.shape[1])
    for strip in range(first, last):
        runs, reach = nearby_strips(index, strip, radii[-1])
        of_image = found[index.strip_image[strip] - index.strip_image[first]]
        strip_stop = index.strip_offsets[strip + 1]
        for start in range(index.strip_offsets[strip], strip_stop, _BLOCK):
            stop = min(start + _BLOCK, strip_stop)
            slide_runs(index.axes[0], runs, reach, index.axes[0][start], index.axes[0][stop - 1])
            _find_nearest(index.axes, entries, runs, start, nearest)
            _tally(entries, start, stop, nearest, radii, of_center, of_image)


@kernel(allocates=False, fastmath={"nnan", "nsz"})
def _find_nearest(axes: tuple[Array, ...], entries: Entries, runs: Array, start: int, nearest: Array) -> None:
    """Fill labels × lanes, flattened, with each centre's least squared distance to a candidate of each label."""
    offsets, cell, label = entries
    for place in range(len(nearest)):
        nearest[place] = _FAR
    for k in range(len(runs)):
        for entry in range(uint64(offsets[runs[k, RUN_START]]), uint64(offsets[runs[k, RUN_STOP]])):
            candidate = uint64(cell[entry])
            first_place = uint64(label[entry]) * uint64(_BLOCK)
            # Lanes past the block's end read the next cells or the padding, and are never tallied.
            for lane in range(uint64(_BLOCK)):
                center = uint64(start) + lane
                squared = _FAR if center == candidate else squared_distance(axes, center, candidate)
                nearest[first_place + lane] = min(nearest[first_place + lane], squared)


@kernel(allocates=False)
def _tally(
    entries: Entries, start: int, stop: int, nearest: Array, radii: Array, of_center: Array, found: Array
) -> None:
    """Add a block's centres to centre labels × radii × neighbour labels."""
    offsets, _, label = entries
    n_labels = len(of_center)
    for center in range(start, stop):
        for neighbor in range(n_labels):
            of_center[neighbor] = nearest[uint64(neighbor * _BLOCK + center - start)]
        for own in range(offsets[center], offsets[center + 1]):
            for r, radius in enumerate(radii):
                counts = found[label[own], r]
                for neighbor in range(n_labels):
                    counts[neighbor] += of_center[neighbor] <= radius * radius


def expected_with_neighbor(images: Groups, pool: Array, around: Array, both: Array) -> Array:
    """Return the mean of `centers_with_neighbor` when each cell's labels are dealt out within its pool.

    Parameters
    ----------
    images
        Each image's cells.
    pool
        Each cell's pool.
    around
        Cells × radii × pools: each cell's neighbours.
    both
        Images × pools × labels × labels: the cells that have both labels. The diagonal counts each label.
    """
    n_labels = both.shape[2]
    expected = np.zeros((len(both), n_labels, n_labels, around.shape[1]))
    _expect(images.rows, images.offsets, pool, around, both, expected)
    return expected


@kernel()
def _expect(rows: Array, offsets: Array, pool: Array, around: Array, both: Array, expected: Array) -> None:
    """Any cell of a pool may be dealt label A, and then the other cells of each pool share its B labels.

    A place with m neighbours in a pool has no B among them with the hypergeometric chance of `_miss_chances`, and
    pools are dealt independently. In its own pool, the centre is no candidate, and may hold one of the B itself.
    """
    n_images, n_pools, n_labels, _ = both.shape
    n_radii = around.shape[1]
    for image in range(n_images):
        cells = rows[offsets[image] : offsets[image + 1]]
        sizes = np.zeros(n_pools)
        most = 0
        for cell in cells:
            sizes[pool[cell]] += 1
            for other in range(n_pools):
                most = max(most, around[cell, n_radii - 1, other])

        # Pools × neighbours × labels, seen from another pool, from the own one, and from a B of the own one.
        from_outside = np.empty((n_pools, most + 1, n_labels))
        from_inside = np.empty_like(from_outside)
        from_own_kind = np.empty_like(from_outside)
        for own in range(n_pools):
            _miss_chances(sizes[own], both[image, own], 0, from_outside[own])
            _miss_chances(sizes[own] - 1, both[image, own], 0, from_inside[own])
            _miss_chances(sizes[own] - 1, both[image, own], 1, from_own_kind[own])

        # Pools × radii × labels: the sum over places of the chance of a B, for a centre that is no B, and that is.
        hit = np.zeros((n_pools, n_radii, n_labels))
        hit_if_b = np.zeros_like(hit)
        _sum_chances(cells, pool, around, from_outside, from_inside, from_own_kind, np.empty(n_labels), hit, hit_if_b)

        for own in range(n_pools):
            for a in range(n_labels):
                if both[image, own, a, a] == 0:
                    continue
                for b in range(n_labels):
                    a_and_b = both[image, own, a, b] / sizes[own]
                    a_not_b = both[image, own, a, a] / sizes[own] - a_and_b
                    for r in range(n_radii):
                        expected[image, a, b, r] += a_not_b * hit[own, r, b] + a_and_b * hit_if_b[own, r, b]


@kernel(allocates=False)
def _miss_chances(n_cells: float, both: Array, n_taken: int, chances: Array) -> None:
    """Fill m × labels with the chance that m of `n_cells` miss all cells of the label, of which some are taken."""
    for label in range(chances.shape[1]):
        n_misses = n_cells - max(both[label, label] - n_taken, 0)
        chances[0, label] = 1
        for m in range(1, len(chances)):
            drawn = m - 1
            next_misses = (n_misses - drawn) / (n_cells - drawn) if n_misses > drawn else 0
            chances[m, label] = chances[drawn, label] * next_misses


@kernel(allocates=False)
def _sum_chances(
    cells: Array,
    pool: Array,
    around: Array,
    from_outside: Array,
    from_inside: Array,
    from_own_kind: Array,
    miss_elsewhere: Array,
    hit: Array,
    hit_if_b: Array,
) -> None:
    n_pools, n_radii, n_labels = hit.shape
    for cell in cells:
        own = pool[cell]
        for r in range(n_radii):
            for label in range(n_labels):
                miss_elsewhere[label] = 1
            for other in range(n_pools):
                if other != own and around[cell, r, other]:
                    chances = from_outside[other, around[cell, r, other]]
                    for label in range(n_labels):
                        miss_elsewhere[label] *= chances[label]
            m = around[cell, r, own]
            for label in range(n_labels):
                hit[own, r, label] += 1 - miss_elsewhere[label] * from_inside[own, m, label]
            for label in range(n_labels):
                hit_if_b[own, r, label] += 1 - miss_elsewhere[label] * from_own_kind[own, m, label]


def background_excess(observed: Array, expected: Array, both: Array) -> Array:
    """Return what observed less expected would be if the centres were like the other cells that keep their company.

    Where B gathers in clumps, few cells of any label have one nearby. And where A and B both keep to lymphoid tissue,
    the other cells there are near B as well. Neither says anything of A and B. So A is set beside the other labels
    of its pool, each weighted by the square of its own observed over expected for having an A nearby.
    Labels that share cells can't stand in for each other, and get zero.
    """
    excess = np.zeros_like(observed)
    _add_background(observed, expected, both, excess)
    return excess


@kernel()
def _add_background(observed: Array, expected: Array, both: Array, excess: Array) -> None:
    n_images, n_pools, n_labels, _ = both.shape
    n_radii = observed.shape[3]
    company = np.empty(n_radii)
    sums = np.empty((n_labels, n_radii))
    n_cells = np.empty((n_labels, n_radii))
    for image in range(n_images):
        for pool in range(n_pools):
            counts = both[image, pool]
            for a in range(n_labels):
                if counts[a, a] == 0:
                    continue
                sums[:] = 0
                n_cells[:] = 0
                for other in range(n_labels):
                    if counts[other, other] == 0 or counts[a, other] > 0:
                        continue
                    for r in range(n_radii):
                        seen, by_chance = observed[image, other, a, r], expected[image, other, a, r]
                        company[r] = ((seen + _PSEUDO_CENTERS) / (by_chance + _PSEUDO_CENTERS)) ** 2
                    # Its cells in other pools are counted with it, so they are in the total too.
                    n_other = both[image, :, other, other].sum()
                    for b in range(n_labels):
                        if counts[other, b] == 0:
                            for r in range(n_radii):
                                sums[b, r] += company[r] * (observed[image, other, b, r] - expected[image, other, b, r])
                                n_cells[b, r] += company[r] * n_other
                for b in range(n_labels):
                    if counts[a, b] == 0:
                        for r in range(n_radii):
                            excess[image, a, b, r] += counts[a, a] * sums[b, r] / (n_cells[b, r] + _PSEUDO_COMPANY)
