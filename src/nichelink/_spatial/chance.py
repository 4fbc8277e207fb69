"""What a region's sums would be by chance: when labels are dealt at random among the cells of each pool.

A pool is the cells of one parent, in one compartment, in one image. A cell's labels, or its shares, are dealt together.
"""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse

from nichelink._spatial.near_chance import Kinds, background_excess, expected_with_neighbor, find_kinds
from nichelink._spatial.parts import overlaps, with_unlabelled
from nichelink._spatial.shares import are_shares, expected_share_with_neighbor, products
from nichelink._spatial.sums import RegionSums
from nichelink._stats import dealt_pairs, mantel
from nichelink._utils.caching import cached_property
from nichelink._utils.groups import group_sums, indicator, ratio
from nichelink._utils.types import Array

Null = Literal["random_labels", "poisson"]


class Dealing(NamedTuple):
    """The pools. With several parents or any compartments, `RegionSums.per_cell` has each cell's, under those names."""

    n_parents: int = 1
    n_compartments: int = 0
    """With compartments, the labels are split by them: ordered by label, and then by compartment."""
    null: Null = "random_labels"
    """Of Ripley's statistics, which know compartments but no parents."""


class Near(NamedTuple):
    """Shares of the centres, as regions × centres × neighbours × radii."""

    observed: Array
    expected: Array
    background: Array
    """Observed less expected, for the other labels that keep the centre's company."""


@dataclass(frozen=True)
class Chance:
    """A few regions' sums, beside their values by chance."""

    sums: RegionSums
    dealing: Dealing

    @cached_property
    def _parent(self) -> Array:
        return np.asarray(self.sums.per_cell.get("parent", np.zeros(len(self.sums.part), np.int32)), np.int32)

    @cached_property
    def _compartment(self) -> Array:
        """Each cell's compartment. Those in none come last."""
        codes = np.asarray(self.sums.per_cell.get("compartment", np.zeros(len(self.sums.part), np.int32)))
        return np.where(codes < 0, self.dealing.n_compartments, codes)

    @property
    def _n_pools(self) -> int:
        return self.dealing.n_parents * (self.dealing.n_compartments + 1)

    @cached_property
    def _pool_of_cell(self) -> Array:
        if not self.dealing.n_compartments:
            return self._parent
        return (self._parent * (self.dealing.n_compartments + 1) + self._compartment).astype(np.int32)

    @cached_property
    def _part_and_pool(self) -> Array:
        return self.sums.part * self._n_pools + self._pool_of_cell

    def _by_pool(self, values: Array) -> Array:
        """Return parts × pools × the other axes: the sums of a value of each cell."""
        sums = group_sums(values.reshape(len(values), -1), self._part_and_pool, self.sums.n_parts * self._n_pools)
        return sums.reshape(self.sums.n_parts, self._n_pools, *values.shape[1:])

    @cached_property
    def _sizes(self) -> Array:
        """Parts × pools."""
        sizes = np.bincount(self._part_and_pool, minlength=self.sums.n_parts * self._n_pools)
        return sizes.reshape(self.sums.n_parts, self._n_pools).astype(np.float64)

    @cached_property
    def _both(self) -> Array:
        """Parts × pools × labels × labels: the cells that have both, or the products of their shares."""
        return self._overlaps(self.sums.members)

    def _overlaps(self, members: sparse.csr_array) -> Array:
        both = overlaps(self._part_and_pool, self.sums.n_parts * self._n_pools, members)
        return both.reshape(self.sums.n_parts, self._n_pools, *both.shape[1:])

    def _products(self, left: Array, right: Array) -> Array:
        """Return parts × pools × columns × columns: the sums of one value of each cell times another."""
        sums = products(self._part_and_pool, self.sums.n_parts * self._n_pools, left, right)
        return sums.reshape(self.sums.n_parts, self._n_pools, *sums.shape[1:])

    @cached_property
    def _counts(self) -> Array:
        """Parts × pools × labels."""
        if are_shares(self.sums.members):
            return self._by_pool(self.sums.members.toarray())
        return np.einsum("pgaa->pga", self._both)

    @cached_property
    def _pools(self) -> sparse.csr_array:
        return indicator(self._pool_of_cell, self._n_pools)

    @cached_property
    def _around(self) -> Array:
        """Cells × radii × pools: each cell's neighbours."""
        return self._search[1] if self.sums.is_plain else self.sums.neighbors(self._pools)

    @cached_property
    def _kinds(self) -> Kinds:
        return find_kinds(self.sums.cells, self._pool_of_cell, self._around)

    @cached_property
    def _search(self) -> tuple[Array, Array]:
        return self.sums.near_by_part(self._members_and_unlabelled, self._pool_of_cell, self._n_pools)

    @cached_property
    def _pool_pairs(self) -> Array:
        """Parts × pools × pools × radii: the ordered neighbour pairs."""
        if self._n_pools == 1:
            return self.sums.all_pairs_by_part
        return self._by_pool(self._around).swapaxes(2, 3)

    def in_compartment(self, values: Array) -> Array:
        """Sum a value of each cell over each label's compartment, as regions × labels × 1 × 1."""
        n_compartments = self.dealing.n_compartments
        if not n_compartments:
            return self.sums.total(values)[:, None, None, None]
        totals = self.sums.total(values[:, None] * (self._compartment[:, None] == np.arange(n_compartments)))
        return totals[:, self._compartment_of_label, None, None]

    @property
    def _compartment_of_label(self) -> Array:
        return np.arange(self.sums.members.shape[1]) % self.dealing.n_compartments

    @cached_property
    def n_cells(self) -> Array:
        """The number of cells in each label's compartment, or in the region."""
        return self.in_compartment(np.ones(len(self.sums.part))) if self.dealing.n_compartments else self.sums.n

    @cached_property
    def ripley(self) -> tuple[Array, Array]:
        """K, and its mean by chance."""
        k, k_null = self.sums.ripley
        if not self.dealing.n_compartments:
            return k, k_null
        members = indicator(np.asarray(self.sums.per_cell["compartment"]), self.dealing.n_compartments)
        between_compartments = replace(self.sums, members=members).ripley[0]
        k_null = between_compartments[:, *np.ix_(self._compartment_of_label, self._compartment_of_label)]
        # K divides by the density of the neighbours, who have only their compartment's part of the window.
        area = np.asarray(self.sums.per_cell["area"])
        share = self.in_compartment(area).swapaxes(1, 2) / self.sums.total(area)[:, None, None, None]
        return k * share, k_null * share

    @cached_property
    def expected_pairs(self) -> Array:
        """The mean of S: each possible pair of A and B is as likely to be neighbours as any of their pools' pairs."""
        sizes = self._sizes
        possible = sizes[:, :, None] * (sizes[:, None] - np.eye(self._n_pools))
        chances = ratio(self._pool_pairs, possible[..., None], 0)
        counts = self._counts
        from_label = np.einsum("pga,pghr->pahr", counts, chances)
        with_itself = np.einsum("pgab,pggr->pabr", self._both, chances)
        return self.sums.pool(np.einsum("pahr,phb->pabr", from_label, counts) - with_itself)

    def pair_variance(self, pool_of_label: Array) -> Array:
        """Return the variance of S at one radius. All the cells of a whole label must be in one pool."""
        if self.sums.graph is not None or are_shares(self.sums.members):
            variance = self.sums.pool(dealt_pairs.pair_variance(self._places(), self._values()))[..., None]
            return mantel.beyond_rounding(variance, variance + self.expected_pairs**2)
        squared_degrees = self._by_pool(self._around.astype(np.float64) ** 2).swapaxes(2, 3)
        between = np.ix_(pool_of_label, pool_of_label)
        pairs, from_a = self._pool_pairs[:, *between], squared_degrees[:, *between]
        n = self._sizes[:, pool_of_label, None, None]
        both = self._both.sum(axis=1)[..., None]
        n_a = np.einsum("paar->par", both)[:, :, None]
        n_b = n_a.swapaxes(1, 2)
        within = mantel.pair_variance(n, pairs, from_a, n_a, n_b, both)
        across = mantel.cross_variance(pairs, (n, n_a, from_a), (n.swapaxes(1, 2), n_b, from_a.swapaxes(1, 2)))
        same_pool = (pool_of_label[:, None] == pool_of_label)[..., None]
        return self.sums.pool(np.where(same_pool, within, across))

    def _places(self) -> dealt_pairs.Places:
        outgoing = incoming = mutual = self._around[:, 0].astype(np.float64)
        if (graph := self.sums.graph) is not None:
            incoming = (graph.T @ self._pools).toarray().astype(np.float64)
            mutual = (graph.multiply(graph.T) @ self._pools).toarray()
        return dealt_pairs.Places(
            n=self._sizes,
            edges=self._by_pool(outgoing),
            mutual=self._by_pool(mutual),
            out_out=self._products(outgoing, outgoing),
            in_in=self._products(incoming, incoming),
            out_in=self._products(outgoing, incoming),
        )

    def _values(self) -> dealt_pairs.Values:
        if not are_shares(self.sums.members):  # A one is its own square.
            return dealt_pairs.Values(self._counts, self._both, self._both, self._both)
        shares = self.sums.members.toarray()
        squares = shares**2
        return dealt_pairs.Values(
            self._counts, self._both, self._products(squares, shares), self._products(squares, squares)
        )

    @cached_property
    def _members_and_unlabelled(self) -> sparse.csr_array:
        """Unlabelled cells are no feature, but they are company for the labels of their pool."""
        return with_unlabelled(self.sums.members, self._pool_of_cell, self._n_pools)

    @cached_property
    def _with_neighbor(self) -> Array:
        if self.sums.is_plain:
            return self._search[0]
        return self.sums.with_neighbor_by_part(self._members_and_unlabelled)

    @property
    def centers_with_neighbor(self) -> Array:
        """The number of A cells that have a B within the radius."""
        n_labels = self.sums.members.shape[1]
        return self.sums.pool(self._with_neighbor[:, :n_labels, :n_labels])

    @cached_property
    def near(self) -> Near:
        """The share of A cells that have a B within the radius."""
        sums, members, observed = self.sums, self._members_and_unlabelled, self._with_neighbor
        n_labels = sums.members.shape[1]
        if are_shares(members):
            shares = members.toarray()
            expected = expected_share_with_neighbor(sums.cells, self._pool_of_cell, self._around, shares)
            # Shares divide a row, so no two labels hold the same part of it.
            both = self._by_pool(shares)[..., None] * np.eye(shares.shape[1])
        else:
            both = self._overlaps(members)
            expected = expected_with_neighbor(self._kinds, self._sizes, both)
        background = background_excess(observed, expected, both)
        per_center = ratio(sums.enough, sums.n_center)
        return Near._make(
            sums.pool(each[:, :n_labels, :n_labels]) * per_center for each in (observed, expected, background)
        )

    @cached_property
    def parent_sizes(self) -> Array:
        """The number of cells of each parent, as regions × parents × 1 × 1."""
        by_parent = self._sizes.reshape(self.sums.n_parts, self.dealing.n_parents, -1).sum(axis=2)
        return self.sums.pool(by_parent)[..., None, None]

    @property
    def mixing(self) -> Array:
        """The share of each parent's cells with a neighbour of each parent, as regions × parents × parents × radii."""
        n_parents, n_radii = self.dealing.n_parents, len(self.sums.radii)
        kinds, pools_per_parent = self._kinds, self._n_pools // n_parents
        n_places = self.sums.n_parts * n_radii
        group = np.arange(n_places).repeat(np.diff(kinds.offsets)) * n_parents + kinds.pool // pools_per_parent
        with_neighbor = [
            np.bincount(group, kinds.n_cells * of_parent.any(axis=1), n_places * n_parents)
            for of_parent in np.split(kinds.around, n_parents, axis=1)
        ]
        by_part = np.reshape(with_neighbor, (n_parents, -1, n_radii, n_parents)).transpose(1, 3, 0, 2)
        return ratio(self.sums.pool(by_part), self.parent_sizes)
