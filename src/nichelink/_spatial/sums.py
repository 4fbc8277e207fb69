"""The sums from which all statistics of regions follow.

A part is the cells that a region has in one image. Pairs are found within parts, and their sums add up to regions.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numba
import numpy as np
from scipy import sparse

from nichelink._spatial.counts import count_neighbors
from nichelink._spatial.edges import Correction
from nichelink._spatial.index import Entries, Index, build_index, sort_labels
from nichelink._spatial.nearest import nearest_distances
from nichelink._spatial.pairs import PairSums, sum_pairs
from nichelink._spatial.windows import edge_distances, sides
from nichelink._stats.mantel import expected_pairs, pair_variance
from nichelink._utils.caching import cached_property
from nichelink._utils.groups import group_rows, group_sums, one_group, ratio
from nichelink._utils.parallel import run, tapered_chunks
from nichelink._utils.types import Array

Result = TypeVar("Result")

MIN_CELLS = 2
"""A pair statistic needs this many cells of each label."""

_CELLS_PER_BATCH = 50_000
_BINS_PER_BATCH = 300_000
_TISSUE_RADIUS = 40.0


def tissue_areas(coordinates: Array, image: Array, n_images: int) -> Array:
    """Return the µm² of tissue that each cell stands for: a disc around it, shared among the cells in that disc."""
    neighbors = count_neighbors(coordinates, image, n_images, one_group(len(image)), np.array([_TISSUE_RADIUS]))
    return np.pi * _TISSUE_RADIUS**2 / (neighbors.ravel() + 1)


@numba.njit(cache=True, nogil=True)
def _overlaps(part: Array, n_parts: int, offsets: Array, labels: Array, n_labels: int) -> Array:
    """Return parts × labels × labels: the cells that have both."""
    both = np.zeros((n_parts, n_labels, n_labels))
    for cell in range(len(part)):
        for a in range(offsets[cell], offsets[cell + 1]):
            for b in range(offsets[cell], offsets[cell + 1]):
                both[part[cell], labels[a], labels[b]] += 1
    return both


@dataclass(frozen=True)
class RegionSums:
    """Cells in regions. Each sum is computed when first asked for, with the regions on axis 0."""

    coordinates: Array
    members: sparse.csr_array
    part: Array
    """Each cell's part, or -1."""
    region: Array
    """Each part's region, in ascending order."""
    windows: Array
    radii: Array
    correction: Correction = "none"
    per_cell: Mapping[str, Array | sparse.csr_array] = field(default_factory=dict)
    """Anything else that a statistic needs of each cell."""

    def map(self, statistic: Callable[["RegionSums"], Result], description: str) -> list[Result]:
        """Apply a statistic to a few regions at a time, which bounds the memory and fills the cores."""
        cells = group_rows(self.part, len(self.region))
        first_part = np.searchsorted(self.region, np.arange(self.region[-1] + 2))
        bins = (self.members.shape[1] + 2) ** 2 * len(self.radii)
        cost = cells.offsets[first_part] + first_part * (bins * _CELLS_PER_BATCH // _BINS_PER_BATCH)

        def apply(regions: slice) -> Result:
            first, last = first_part[regions.start], first_part[regions.stop]
            rows = cells.rows[cells.offsets[first] : cells.offsets[last]]
            batch = replace(
                self,
                coordinates=self.coordinates.take(rows, axis=0),
                members=self.members[rows],
                part=(self.part[rows] - first).astype(np.int32),
                region=self.region[first:last] - regions.start,
                windows=self.windows[first:last],
                per_cell={name: values[rows] for name, values in self.per_cell.items()},
            )
            return statistic(batch)

        return run(apply, tapered_chunks(cost, _CELLS_PER_BATCH), description)

    def _pool(self, by_part: Array) -> Array:
        if len(self.region) == self.region[-1] + 1:
            return by_part
        return np.add.reduceat(by_part, np.searchsorted(self.region, np.arange(self.region[-1] + 1)))

    def total(self, values: Array) -> Array:
        """Sum a value of each cell."""
        return self._pool(group_sums(values, self.part, len(self.region)))

    def _by_label(self, members: sparse.csr_array, values: Array) -> Array:
        """Return parts × labels × columns: the sum of `values` over each label's cells."""
        n_labels = members.shape[1]
        slot = np.repeat(self.part.astype(np.int64), np.diff(members.indptr)) * n_labels + members.indices
        shape = (len(self.part), len(self.region) * n_labels)
        sums = sparse.csr_array((np.ones(len(slot)), slot, members.indptr), shape=shape).T @ values
        return sums.reshape(len(self.region), n_labels, -1)

    def _overlap(self, members: sparse.csr_array) -> Array:
        return _overlaps(self.part, len(self.region), members.indptr, members.indices, members.shape[1])

    def overlap(self, members: sparse.csr_array) -> Array:
        """Count the cells that have both of two labels. The diagonal counts each label."""
        return self._pool(self._overlap(members))

    def tally(self, members: sparse.csr_array) -> Array:
        """Count the cells of each label."""
        return self._pool(self._by_label(members, np.ones(len(self.part)))[..., 0])

    @cached_property
    def _n(self) -> Array:
        return np.bincount(self.part, minlength=len(self.region)).astype(np.float64)[:, None, None, None]

    @cached_property
    def _both(self) -> Array:
        return self._overlap(self.members)[..., None]

    @cached_property
    def _n_a(self) -> Array:
        return np.einsum("paar->par", self._both)[:, :, None]

    @cached_property
    def _possible(self) -> Array:
        return self._n_a * self._n_a.swapaxes(1, 2) - self._both

    @cached_property
    def _index(self) -> Index:
        return build_index(self.coordinates, self.part, len(self.region))

    @cached_property
    def _entries(self) -> Entries:
        return sort_labels(self._index, self.members)

    @cached_property
    def _pairs(self) -> PairSums:
        return sum_pairs(self._index, self._entries, self.members.shape[1], self.radii, self.windows, self.correction)

    # From here on, arrays broadcast to regions × centres × neighbours × radii.

    @property
    def n(self) -> Array:
        """The number of cells."""
        return self._pool(self._n)

    @property
    def n_center(self) -> Array:
        """n_A."""
        return self._pool(self._n_a)

    @property
    def n_neighbor(self) -> Array:
        """n_B."""
        return self.n_center.swapaxes(1, 2)

    @cached_property
    def enough(self) -> Array:
        """One where both labels have enough cells, and otherwise NaN."""
        return np.where((self.n_center >= MIN_CELLS) & (self.n_neighbor >= MIN_CELLS), 1, np.nan)

    @property
    def pairs(self) -> Array:
        """S, the ordered neighbour pairs."""
        return self._pool(self._pairs.plain)

    @property
    def expected(self) -> Array:
        """The mean of S under random labelling within each part."""
        return self._pool(expected_pairs(self._n, self._pairs.all_plain, self._possible))

    @property
    def variance(self) -> Array:
        """The variance of S under random labelling within each part."""
        degrees = count_neighbors(self.coordinates, self.part, len(self.region), one_group(len(self.part)), self.radii)[
            ..., 0
        ]
        squared = group_sums(degrees.astype(np.float64) ** 2, self.part, len(self.region))[:, None, None]
        n_a, all_pairs = self._n_a, self._pairs.all_plain
        return self._pool(pair_variance(self._n, all_pairs, squared, n_a, n_a.swapaxes(1, 2), self._both))

    @property
    def nearest(self) -> Array:
        """The mean distance from a centre to the nearest neighbour."""
        distances = nearest_distances(self._index, self._entries, self.members.shape[1], len(self.part))
        sums = self._by_label(self.members, np.nan_to_num(distances, copy=False))[..., None]
        # The centres that have such a neighbour: all, except where the only one is the centre itself.
        n_b = self._n_a.swapaxes(1, 2)
        return ratio(self._pool(sums), self._pool(self._n_a * (n_b > 0) - self._both * (n_b == 1)))

    @cached_property
    def ripley(self) -> tuple[Array, Array]:
        """K, and K of all cells, which is its mean under random labelling. Parts are pooled as a ratio of sums."""
        lengths = sides(self.windows)[:, :, None, None, None]
        per_area = ratio(self.radii <= lengths.min(axis=1) / 2, lengths.prod(axis=1), 0)
        possible, all_possible = self._possible, self._n * (self._n - 1)
        if self.correction == "border":
            # Only cells at least the radius from the edge are centres.
            inner = edge_distances(self.coordinates, self.windows[self.part])[:, None] >= self.radii
            possible = self._by_label(self.members, inner)[:, :, None] * self._n_a.swapaxes(1, 2)
            all_possible = group_sums(inner, self.part, len(self.region))[:, None, None] * self._n
        weighted = self._pairs.weighted
        null = ratio(self._pairs.all_weighted, all_possible * per_area)
        if len(self.region) == self.region[-1] + 1:
            return weighted * ratio(self.enough, possible) * ratio(1.0, per_area), null
        weights = possible * per_area
        total = self._pool(weights) * self.enough
        pooled_null = ratio(self._pool(weights * np.nan_to_num(null)), total)
        return ratio(self._pool(weighted * (per_area > 0)), total), pooled_null


def ripley_l(k: Array) -> Array:
    """Return √(K/π)."""
    return np.sqrt(k / np.pi)


def delta_l(k: Array, k_null: Array) -> Array:
    """Return L − L_null to first order. Being linear in K, it has no bias for rare labels, as the plain one has."""
    return ratio(k - k_null, 2 * np.pi * ripley_l(k_null))
