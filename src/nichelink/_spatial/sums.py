"""The sums over neighbours from which all statistics of regions follow."""

from dataclasses import dataclass

import numpy as np
import shapely
from scipy import sparse

from nichelink._spatial.counts import count_indexed, count_neighbors
from nichelink._spatial.edges import Edges, gaps_to_edge, prepare_edges
from nichelink._spatial.index import Entries, Index, index_images, sort_labels
from nichelink._spatial.near import count_contacts, search_near
from nichelink._spatial.nearest import nearest_distances
from nichelink._spatial.pairs import PairSums, sum_pairs
from nichelink._spatial.parts import Parts, overlaps
from nichelink._spatial.shares import (
    are_shares,
    log_misses,
    share_with_neighbor,
    sum_share_pairs,
)
from nichelink._spatial.windows import sides
from nichelink._utils.caching import cached_property
from nichelink._utils.groups import Groups, one_group, ratio
from nichelink._utils.types import Array

MIN_CELLS = 2
"""A pair statistic needs this many cells of each label."""

_TISSUE_RADIUS = 40.0
"""In µm."""


def tissue_areas(coordinates: Array, images: Groups) -> Array:
    """Return the µm² of tissue that each cell stands for: a disc around it, shared among the cells in that disc."""
    all_cells = one_group(len(coordinates))
    n_neighbors = count_neighbors(coordinates, images, all_cells, np.array([_TISSUE_RADIUS]))
    disc_area = np.pi * _TISSUE_RADIUS**2
    return disc_area / (n_neighbors.ravel() + 1)


@dataclass(frozen=True)
class RegionSums(Parts):
    """Each sum is made when first asked for, and broadcasts to regions (or parts) × centres × neighbours × radii."""

    @cached_property
    def _n(self) -> Array:
        return np.diff(self.cells.offsets).astype(np.float64)[:, None, None, None]

    @cached_property
    def _n_both(self) -> Array:
        """The number of cells that are both A and B."""
        return overlaps(self.part, self.n_parts, self.members)[..., None]

    @cached_property
    def _n_a(self) -> Array:
        if are_shares(self.members):
            return self._by_label(self.members, np.ones(len(self.part)))[..., None]
        diagonal = np.einsum("paar->par", self._n_both)
        return diagonal[:, :, None]

    @property
    def _n_b(self) -> Array:
        return self._n_a.swapaxes(1, 2)

    @cached_property
    def _possible_pairs(self) -> Array:
        """The ordered pairs from A to B at any distance. A cell is not paired with itself."""
        return self._n_a * self._n_b - self._n_both

    @cached_property
    def index(self) -> Index:
        """The cells in search order."""
        return index_images(self.coordinates, self.cells)

    @cached_property
    def _entries(self) -> Entries:
        return sort_labels(self.index, self.members)

    @cached_property
    def _edges(self) -> Edges:
        return prepare_edges(self.index, self.windows, self.shapes, self.radii[-1], self.correction)

    @cached_property
    def _pairs(self) -> PairSums:
        if self.graph is not None:
            pairs = self._by_label(self.members, (self.graph @ self.members).toarray())[..., None]
            of_all = self._by_part(np.diff(self.graph.indptr))[:, None, None, None]
            return PairSums(pairs, pairs, of_all, of_all)
        if are_shares(self.members):
            edges = None if self.correction == "none" else self._edges
            return sum_share_pairs(self.index, self.members.toarray(), self.radii, edges)
        return sum_pairs(self.index, self._entries, self._n_labels, self.radii, self._edges)

    def neighbors(self, members: sparse.csr_array) -> Array:
        """Return cells × radii × labels: each cell's neighbours of some whole labels."""
        if self.graph is not None:
            return (self.graph @ members).toarray()[:, None]
        counts = np.zeros((len(self.part), len(self.radii), members.shape[1]), np.int32)
        count_indexed(self.index, members, self.radii, counts)
        return counts

    def near_by_part(self, members: sparse.csr_array, pool: Array, n_pools: int) -> tuple[Array, Array]:
        """Return what `search_near` does, for whole labels within radii."""
        return search_near(self.index, sort_labels(self.index, members), members.shape[1], pool, n_pools, self.radii)

    def with_neighbor_by_part(self, members: sparse.csr_array) -> Array:
        """Count the centres of each label that have a neighbour of each in each part, for shares or along a graph."""
        if self.graph is None:
            return share_with_neighbor(self.index, members.toarray(), self.radii)
        if are_shares(members):
            has_neighbor = -np.expm1(self.graph @ log_misses(members.toarray()))
        else:
            has_neighbor = self.neighbors(members)[:, 0] > 0
        return self._by_label(members, has_neighbor)[..., None]

    @property
    def is_plain(self) -> bool:
        """Whether labels are whole, and neighbours are those within a radius."""
        return self.graph is None and not are_shares(self.members)

    @property
    def contacts(self) -> Array:
        """S at the largest radius, as regions × centres × neighbours."""
        if not self.is_plain:
            return self.pairs[..., -1]
        return self.pool(count_contacts(self.index, self._entries, self._n_labels, self.radii[-1]))

    @property
    def n(self) -> Array:
        """The number of cells."""
        return self.pool(self._n)

    @property
    def n_center(self) -> Array:
        """n_A."""
        return self.pool(self._n_a)

    @property
    def n_neighbor(self) -> Array:
        """n_B."""
        return self.n_center.swapaxes(1, 2)

    @cached_property
    def enough(self) -> Array:
        """One where both labels have enough cells, and otherwise NaN."""
        is_enough = (self.n_center >= MIN_CELLS) & (self.n_neighbor >= MIN_CELLS)
        return np.where(is_enough, 1, np.nan)

    @property
    def pair_worth(self) -> Array:
        """How many whole pairs one unit of S is worth in precision. For whole labels it is one.

        Shares that add up to one cell are spread over Σp / Σp² rows, and are that much less noisy than the cell.
        """
        squares = np.einsum("paar->par", self.pool(self._n_both))[:, :, None]
        spread = ratio(self.n_center, squares, 1)
        return spread * spread.swapaxes(1, 2)

    @property
    def pairs(self) -> Array:
        """S, the ordered neighbour pairs."""
        return self.pool(self._pairs.plain)

    @property
    def all_pairs_by_part(self) -> Array:
        """The ordered neighbour pairs of all cells, whatever their labels, in each part."""
        return self._pairs.all_plain

    @property
    def nearest(self) -> Array:
        """The mean distance from a centre to the nearest neighbour."""
        distances = nearest_distances(self.index, self._entries, self._n_labels, len(self.part))
        np.nan_to_num(distances, copy=False)
        sums = self._by_label(self.members, distances)[..., None]
        # The centres that have such a neighbour: all, except where the only one is the centre itself.
        n_centers = self._n_a * (self._n_b > 0) - self._n_both * (self._n_b == 1)
        return ratio(self.pool(sums), self.pool(n_centers))

    @cached_property
    def ripley(self) -> tuple[Array, Array]:
        """K, and K of all cells, which is its mean under random labelling.

        In one part, K is the edge-weighted pairs over the possible pairs per unit of area (Ripley, 1977). Parts are
        pooled as a ratio of sums, and each counts only at radii up to half its box's shorter side.
        """
        lengths = sides(self.windows)[:, :, None, None, None]
        radius_fits = self.radii <= lengths.min(axis=1) / 2
        areas = lengths.prod(axis=1)
        if self.shapes is not None:
            areas = np.fmin(areas, shapely.area(self.shapes)[:, None, None, None])
        per_area = ratio(radius_fits, areas, 0)

        if self.correction == "border":
            # Only cells at least the radius from the edge are centres.
            to_edge = np.empty(len(self.part))
            to_edge[self.index.row] = gaps_to_edge(self.index, self._edges)[: len(self.part)]
            is_center = to_edge[:, None] >= self.radii
            possible = self._by_label(self.members, is_center)[:, :, None] * self._n_b
            all_possible = self._by_part(is_center)[:, None, None] * self._n
        else:
            possible = self._possible_pairs
            all_possible = self._n * (self._n - 1)

        weighted = self._pairs.weighted
        k_null = ratio(self._pairs.all_weighted, all_possible * per_area)
        if self.n_parts == self.n_regions:
            k = weighted * ratio(self.enough, possible) * ratio(1.0, per_area)
            return k, k_null

        # A ratio of sums is the parts' mean K, weighted by their denominators. The null takes the same weights.
        denominators = possible * per_area
        total = self.pool(denominators) * self.enough
        k = ratio(self.pool(weighted * (per_area > 0)), total)
        pooled_null = ratio(self.pool(denominators * np.nan_to_num(k_null)), total)
        return k, pooled_null


def ripley_l(k: Array) -> Array:
    """Return √(K/π)."""
    return np.sqrt(k / np.pi)


def delta_l(k: Array, k_null: Array, radii: Array) -> Array:
    """Return L − L_null to first order, as it would be if L_null were the radius.

    Being linear in K, it has no bias for rare labels, as the plain difference has. And the window's area cancels.
    """
    return radii * (ratio(k, k_null) - 1) / 2
