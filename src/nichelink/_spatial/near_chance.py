"""How many centres would have a neighbour of each label if labels were dealt at random, or were like their company."""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from nichelink._utils.groups import Groups
from nichelink._utils.kernels import kernel
from nichelink._utils.types import Array

# A pool's neighbours are seen from a centre in another pool, in the same one, or that is a B of the same one.
_FROM_OUTSIDE, _FROM_INSIDE, _FROM_OWN_KIND = range(3)

_SLOT_BITS = 12
_SCRAMBLER = uint64(0x9E3779B97F4A7C15)
"""2⁶⁴ over the golden ratio, whose multiples spread evenly (Knuth's multiplicative hashing)."""

# Added to counts, so that a few cells can't decide a background: to centres with a neighbour, and to their company.
_PSEUDO_CENTERS = 5.0
_PSEUDO_COMPANY = 20.0


class Kinds(NamedTuple):
    """Cells of one image and pool with equal numbers of neighbours within one radius, which have equal chances.

    They are far fewer than the cells. One kind may be listed several times, with some of its cells each time.
    """

    offsets: Array
    """Where the kinds of each of images × radii start."""
    n_cells: Array
    pool: Array
    around: Array
    """Kinds × pools: the neighbours of each of its cells."""


def find_kinds(images: Groups, pool: Array, around: Array) -> Kinds:
    """Sort cells into kinds, by their pools and by cells × radii × pools of their neighbours."""
    n_cells, n_radii, n_pools = around.shape
    most = n_cells * n_radii
    offsets = np.zeros((len(images.offsets) - 1) * n_radii + 1, np.int64)
    room = Kinds(offsets, np.empty(most, np.int32), np.empty(most, np.uint32), np.empty((most, n_pools), np.int32))
    _list_kinds(*images, pool, around.astype(np.int32, copy=False), np.full(2**_SLOT_BITS, -1), *room)
    return Kinds(offsets, *(values[: offsets[-1]] for values in room[1:]))


@kernel(allocates=False)
def _list_kinds(
    rows: Array,
    row_offsets: Array,
    pool: Array,
    around: Array,
    slots: Array,
    offsets: Array,
    n_cells: Array,
    kind_pool: Array,
    kind_around: Array,
) -> None:
    """Fill the fields of `Kinds`.

    A slot remembers the last kind whose numbers led to it. When another kind takes its place, that costs only time.
    """
    _, n_radii, n_pools = around.shape
    n_kinds = 0
    for place in range(len(offsets) - 1):
        image, r, first_kind = place // n_radii, uint64(place % n_radii), n_kinds
        for position in range(uint64(row_offsets[image]), uint64(row_offsets[image + 1])):
            cell = uint64(rows[position])
            key = uint64(pool[cell]) * _SCRAMBLER
            for other in range(uint64(n_pools)):
                key = (key + uint64(around[cell, r, other])) * _SCRAMBLER
            slot = key >> uint64(64 - _SLOT_BITS)

            kind = uint64(slots[slot])
            is_alike = slots[slot] >= first_kind and kind_pool[kind] == pool[cell]
            for other in range(uint64(n_pools)):
                is_alike = is_alike and kind_around[kind, other] == around[cell, r, other]
            if not is_alike:
                kind = slots[slot] = uint64(n_kinds)
                n_kinds += 1
                n_cells[kind], kind_pool[kind] = 0, pool[cell]
                for other in range(uint64(n_pools)):
                    kind_around[kind, other] = around[cell, r, other]
            n_cells[kind] += 1
        offsets[place + 1] = n_kinds


def expected_with_neighbor(kinds: Kinds, sizes: Array, both: Array) -> Array:
    """Return the mean number of centres with a neighbour when each cell's labels are dealt out within its pool.

    Any cell of a pool may be dealt label A, and then the other cells of each pool share its B labels. A place with m
    neighbours in a pool has no B among them with a hypergeometric chance, and pools are dealt independently.

    Parameters
    ----------
    kinds
        The places.
    sizes
        Images × pools: the number of cells.
    both
        Images × pools × labels × labels: the cells that have both labels. The diagonal counts each label.
    """
    n_images, n_pools, n_labels, _ = both.shape
    n_radii = (len(kinds.offsets) - 1) // n_images
    counts = np.einsum("igaa->iga", both).copy()
    most = np.zeros((n_images, n_pools), np.int32)
    first_kind = kinds.offsets[::n_radii]
    has_cells = np.diff(first_kind) > 0
    most[has_cells] = np.maximum.reduceat(kinds.around, first_kind[:-1][has_cells])

    misses = np.ones((3, n_pools, most.max() + 1, n_labels))
    hits, miss_elsewhere = np.zeros((n_pools, 2, n_labels)), np.empty(n_labels)
    expected = np.zeros((n_images, n_labels, n_radii, n_labels))
    _sum_chances(*kinds, most, sizes, counts, both, misses, miss_elsewhere, hits, expected)
    return np.maximum(expected, 0, out=expected).swapaxes(2, 3)


@kernel(allocates=False, error_model="numpy")
def _sum_chances(
    offsets: Array,
    n_cells: Array,
    pool: Array,
    around: Array,
    most: Array,
    sizes: Array,
    counts: Array,
    both: Array,
    misses: Array,
    miss_elsewhere: Array,
    hits: Array,
    expected: Array,
) -> None:
    """Fill `expected`, which is images × A × radii × B. No cell has more neighbours in a pool than `most`.

    `misses` is room for views × pools × m × labels: the chance that m of a pool's cells miss all those of a label.
    `hits` is room for pools × 2 × labels: the sum over places of the chance of a B, for a centre that is no B, or is.
    """
    n_images, n_labels, n_radii, _ = expected.shape
    pools, labels = range(uint64(len(hits))), range(uint64(n_labels))
    for image in range(uint64(n_images)):
        for own in pools:
            for view in range(uint64(len(misses))):
                # In its own pool, the centre is no candidate, and may hold one of the B itself.
                n_candidates = sizes[image, own] - (view != _FROM_OUTSIDE)
                n_taken = 1.0 if view == _FROM_OWN_KIND else 0.0
                for drawn in range(uint64(most[image, own])):
                    n_left = n_candidates - drawn
                    for b in labels:
                        n_misses = n_left - max(counts[image, own, b] - n_taken, 0.0)
                        next_misses = n_misses / n_left if n_misses > 0 else 0.0
                        misses[view, own, drawn + uint64(1), b] = misses[view, own, drawn, b] * next_misses

        for r in range(uint64(n_radii)):
            place = image * uint64(n_radii) + r
            hits.fill(0)
            for kind in range(uint64(offsets[place]), uint64(offsets[place + uint64(1)])):
                own, weight = pool[kind], n_cells[kind]
                miss_elsewhere.fill(1)
                for other in pools:
                    m = uint64(around[kind, other])
                    if m and other != own:
                        for b in labels:
                            miss_elsewhere[b] *= misses[_FROM_OUTSIDE, other, m, b]
                m = uint64(around[kind, own])
                for b in labels:
                    hits[own, 0, b] += weight * (1 - miss_elsewhere[b] * misses[_FROM_INSIDE, own, m, b])
                for b in labels:
                    hits[own, 1, b] += weight * (1 - miss_elsewhere[b] * misses[_FROM_OWN_KIND, own, m, b])

            for own in pools:
                per_cell = 1 / max(sizes[image, own], 1.0)
                for a in labels:
                    share_of_a = counts[image, own, a] * per_cell
                    if share_of_a > 0:
                        for b in labels:
                            # A centre that is a B itself leaves one fewer for its neighbours.
                            as_b = both[image, own, a, b] * per_cell * (hits[own, 1, b] - hits[own, 0, b])
                            expected[image, a, r, b] += share_of_a * hits[own, 0, b] + as_b


def background_excess(observed: Array, expected: Array, both: Array) -> Array:
    """Return what observed less expected would be if the centres were like the other cells that keep their company.

    Where B gathers in clumps, few cells of any label have one nearby. And where A and B both keep to lymphoid tissue,
    the other cells there are near B as well. Neither says anything of A and B. So A is set beside the other labels
    of its pool, each weighted by the square of its own observed over expected for having an A nearby.
    Labels that share cells can't stand in for each other, and get zero.
    """
    # As images × A × radii × B, which is how they are stored, each sum over the other labels is a product of matrices.
    observed, expected = observed.swapaxes(2, 3), expected.swapaxes(2, 3)
    counts = np.einsum("igaa->iga", both)
    # A label's cells in other pools are counted with it, so they are in the total too.
    totals = counts.sum(axis=1)
    excess = np.zeros(observed.shape)
    for pool in range(both.shape[1]):
        own = np.flatnonzero(counts[:, pool].any(axis=0))
        seen, by_chance = observed.take(own, axis=1), expected.take(own, axis=1)
        is_apart = (both[:, pool, own, None] == 0).astype(np.float64)
        n_own = counts[:, pool, own, None, None]

        differences = seen - by_chance
        differences *= is_apart
        seen += _PSEUDO_CENTERS
        by_chance += _PSEUDO_CENTERS
        seen /= by_chance
        company = np.square(seen, out=seen).take(own, axis=3)
        company *= is_apart[..., own] * (n_own > 0)

        # Images × radii × A × other labels.
        weights = company.transpose(0, 2, 3, 1)
        sums = weights @ differences.swapaxes(1, 2)
        n_cells = weights @ (totals[:, own, None, None] * is_apart).swapaxes(1, 2)
        n_cells += _PSEUDO_COMPANY
        sums *= (n_own * is_apart).swapaxes(1, 2)
        sums /= n_cells
        excess[:, own] += sums.swapaxes(1, 2)
    return excess.swapaxes(2, 3)
