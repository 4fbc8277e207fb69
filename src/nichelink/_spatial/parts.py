"""Cells in regions, taken a few regions at a time, and the sums that need no search.

A part is the cells that a region has in one image. Pairs are found within parts, and their sums add up to regions.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from math import ceil
from typing import Any, Self

import numpy as np
from numpy import uint64
from scipy import sparse

from nichelink._spatial.edges import Correction
from nichelink._spatial.graphs import edges_within, subgraph
from nichelink._spatial.shares import are_shares, products, unlabelled_part
from nichelink._utils.caching import cached_property
from nichelink._utils.groups import Groups, group_rows, group_sums, indicator, take_rows
from nichelink._utils.kernels import kernel
from nichelink._utils.parallel import run
from nichelink._utils.types import Array

_CELLS_PER_BATCH = 100_000
"""Each batch takes hundreds of NumPy calls, at any of which threads may have to hand over the GIL. So they are few."""
_FEWEST_CELLS_TO_SHARE = 10_000
_BINS_PER_BATCH = 600_000
_USUAL_RADIUS, _MOST_RADII = 50.0, 3
"""From that many µm to that many times as far, searching comes to outweigh those calls, so batches get smaller."""


def with_unlabelled(members: sparse.csr_array, group: Array, n_groups: int) -> sparse.csr_array:
    """Add a label for the unlabelled cells of each group."""
    n_cells, n_labels = members.shape
    left = unlabelled_part(members)
    if not left.any():
        return sparse.csr_array((members.data, members.indices, members.indptr), (n_cells, n_labels + n_groups))
    unlabelled = indicator(np.where(left > 0, group, -1), n_groups)
    unlabelled.data = left[left > 0].astype(members.dtype)
    return sparse.hstack([members, unlabelled], format="csr")


def in_groups(members: sparse.csr_array, group: Array, n_groups: int) -> sparse.csr_array:
    """Give each group its own copy of the labels, so that one product makes all the sums. Group -1 has none."""
    n_cells, n_labels = members.shape
    if group.min(initial=0) < 0:
        members = sparse.csr_array(members.multiply(group[:, None] >= 0))
        members.eliminate_zeros()
    labels_per_cell = np.diff(members.indptr)
    of_entry = group if (labels_per_cell == 1).all() else group.repeat(labels_per_cell)
    dtype = np.int32 if n_groups * n_labels <= np.iinfo(np.int32).max else np.int64
    column = of_entry.astype(dtype) * n_labels + members.indices
    return sparse.csr_array((members.data.astype(np.float64), column, members.indptr), (n_cells, n_groups * n_labels))


def overlaps(part: Array, n_parts: int, members: sparse.csr_array) -> Array:
    """Return parts × labels × labels: the cells that have both, or the sums of the products of their shares."""
    if are_shares(members):
        shares = members.toarray()
        return products(part, n_parts, shares, shares)
    both = np.zeros((n_parts, members.shape[1], members.shape[1]))
    _add_overlaps(part, members.indptr, members.indices, both)
    return both


@kernel(allocates=False)
def _add_overlaps(part: Array, offsets: Array, labels: Array, both: Array) -> None:
    for cell in range(len(part)):
        entries = range(uint64(offsets[cell]), uint64(offsets[cell + 1]))
        for a in entries:
            for b in entries:
                both[uint64(part[cell]), uint64(labels[a]), uint64(labels[b])] += 1


def _even_batches(running_cost: Array) -> list[slice]:
    """Cut the regions into an even number of about equal batches, so that threads finish together."""
    total = running_cost[-1]
    n_batches = 2 * ceil(total / _CELLS_PER_BATCH / 2) if total >= _FEWEST_CELLS_TO_SHARE else 1
    middles = (running_cost[:-1] + running_cost[1:]) / 2
    cuts = np.searchsorted(middles, np.arange(1, n_batches) * total / n_batches)
    return [slice(*ends) for ends in pairwise(sorted({0, *cuts.tolist(), len(middles)}))]


@dataclass(frozen=True)
class Parts:
    """Cells in regions. Public sums have the regions on axis 0. Private ones have the parts, which `pool` adds up."""

    coordinates: Array
    members: sparse.csr_array
    """Cells × labels: whole labels, or shares."""
    part: Array
    """Each cell's part, or -1."""
    region: Array
    """Each part's region, in ascending order."""
    windows: Array
    """The box of each part's window."""
    radii: Array
    correction: Correction = "none"
    per_cell: Mapping[str, Array | sparse.csr_array] = field(default_factory=dict)
    """Anything else that a statistic needs of each cell."""
    graph: sparse.csr_array | None = None
    """Each cell's neighbours, in place of those within a radius. It counts as one radius, which is NaN."""
    shapes: Array | None = None
    """The shapely geometry of each part's window, or None where that is its box."""
    is_stray: Array | None = None
    """The cells that lie apart from the tissue, if any do."""
    grouped: Groups | None = None
    """The rows of each part, if they are known already."""

    @property
    def in_tissue(self) -> Self:
        """The same without stray cells, for any statistic of where cells lie."""
        # Caching `self` would make a cycle, which keeps a slide's arrays until Python next looks for those.
        return self._without_strays or self

    @cached_property
    def _without_strays(self) -> Self | None:
        if self.is_stray is None or not self.is_stray.any():
            return None
        rows = np.flatnonzero(~self.is_stray)
        graph = None if self.graph is None else self.graph[rows][:, rows]
        return self._of_rows(rows, part=self.part[rows], grouped=None, graph=graph, is_stray=None)

    def _of_rows(self, rows: Array, **others: Any) -> Self:
        """Keep some cells. The caller sees to their parts and to the graph."""
        is_one_run = len(rows) and (np.diff(rows) == 1).all()
        kept = slice(rows[0], rows[-1] + 1) if is_one_run else rows
        own = {
            "coordinates": take_rows(self.coordinates, kept),
            "members": take_rows(self.members, kept),
            "per_cell": {name: take_rows(values, kept) for name, values in self.per_cell.items()},
            "is_stray": None if self.is_stray is None else self.is_stray[kept],
        }
        return replace(self, **own | others)

    @property
    def n_parts(self) -> int:
        """The number of parts."""
        return len(self.region)

    @property
    def n_regions(self) -> int:
        """The number of regions."""
        return int(self.region[-1]) + 1

    @property
    def _n_labels(self) -> int:
        return self.members.shape[1]

    @cached_property
    def cells(self) -> Groups:
        """The rows of each part."""
        return group_rows(self.part, self.n_parts) if self.grouped is None else self.grouped

    def map(self, statistic: Callable[[Self], Sequence[Array]], description: str) -> list[Array]:
        """Apply a statistic to a few regions at a time, which bounds the memory and fills the cores.

        It returns arrays with the regions on axis 0, and each is joined for all regions.
        """
        cells = self.cells
        first_part = np.searchsorted(self.region, np.arange(self.n_regions + 1))
        # A batch is filled by its cells and by its parts' bins of pairs, so the bins are priced in cells.
        bins_per_part = (self._n_labels + 2) ** 2 * len(self.radii)
        cost_per_part = bins_per_part * _CELLS_PER_BATCH // _BINS_PER_BATCH
        cost_per_cell = np.clip(np.nan_to_num(self.radii[-1] / _USUAL_RADIUS), 1, _MOST_RADII) ** 2
        running_cost = cells.offsets[first_part] * cost_per_cell + first_part * cost_per_part

        if self.graph is not None:
            graph = edges_within(self.graph, self.part)
            place = np.zeros(len(self.part), np.int64)
            place[cells.rows] = np.arange(len(cells.rows))

        joined: dict[int, Array] = {}

        def apply(regions: slice) -> None:
            parts = slice(first_part[regions.start], first_part[regions.stop])
            rows, offsets = cells.cut(parts)
            batch = self._of_rows(
                rows,
                part=np.arange(len(offsets) - 1, dtype=np.int32).repeat(np.diff(offsets)),
                grouped=Groups(np.arange(len(rows)), offsets),
                region=self.region[parts] - regions.start,
                windows=self.windows[parts],
                shapes=None if self.shapes is None else self.shapes[parts],
                graph=None if self.graph is None else subgraph(graph, rows, place),
            )
            for i, values in enumerate(statistic(batch)):
                if i not in joined:  # Of threads that race here, all take the first one's array.
                    joined.setdefault(i, np.empty((self.n_regions, *values.shape[1:]), values.dtype))
                joined[i][regions] = values

        run(apply, _even_batches(running_cost), description)
        return [joined[i] for i in range(len(joined))]

    def pool(self, by_part: Array) -> Array:
        """Add up each region's parts."""
        if self.n_parts == self.n_regions:
            return by_part
        first_part = np.searchsorted(self.region, np.arange(self.n_regions))
        return np.add.reduceat(by_part, first_part)

    def total(self, values: Array) -> Array:
        """Sum a value of each cell."""
        return self.pool(self._by_part(values))

    def total_by_label(self, values: Array) -> Array:
        """Return regions × labels × columns: the sum of some values over each label's cells."""
        return self.pool(self._by_label(self.members, values))

    def _by_part(self, values: Array) -> Array:
        if values.ndim == 1:
            return np.bincount(self.part, values, self.n_parts)
        return group_sums(values, self.part, self.n_parts)

    def _by_label(self, members: sparse.csr_array, values: Array) -> Array:
        """Return parts × labels × columns: the sum of `values` over each label's cells."""
        sums = in_groups(members, self.part, self.n_parts).T @ values
        return sums.reshape(self.n_parts, members.shape[1], -1)

    def overlap(self, members: sparse.csr_array) -> Array:
        """Count the cells that have both of two labels. The diagonal counts each label."""
        return self.pool(overlaps(self.part, self.n_parts, members))

    def tally(self, members: sparse.csr_array) -> Array:
        """Count the cells of each label."""
        counts = self._by_label(members, np.ones(len(self.part)))
        return self.pool(counts[..., 0])
