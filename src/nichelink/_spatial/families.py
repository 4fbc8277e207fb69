"""The feature families of a region table. Each is one function of a region's sums.

In the formulas, a region has n cells: n_A of the centre's label, and n_B of the neighbour's. S is the number of ordered
pairs from A to B within the radius r. A pair feature is NaN unless both labels have enough cells.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from nichelink._spatial import sums as region_sums
from nichelink._spatial.sums import RegionSums
from nichelink._stats import mantel
from nichelink._utils.groups import ratio
from nichelink._utils.types import Array

Null = Literal["random_labels", "poisson"]
Compute = Callable[[RegionSums, Null], Array]

CLUSTER_SCORE_RADII = np.arange(1.0, 101)

_UM2_PER_MM2 = 1e6


class Family(NamedTuple):
    """A family's formula, and what its features are indexed by."""

    compute: Compute
    title: str
    """How its features' names end."""
    axes: Literal["label", "pair", "pair and radius"]
    labels: Literal["cluster", "marker", "rcn"] = "cluster"
    needs: Literal["nothing", "area", "window"] = "nothing"
    """Areas and windows exist only in 2D."""
    symmetric: bool = False
    """Whether A to B equals B to A."""


def _count(sums: RegionSums, null: Null) -> Array:
    """n_A."""
    return sums.n_center


def _proportion(sums: RegionSums, null: Null) -> Array:
    """n_A / n."""
    return sums.n_center / sums.n


def _density(sums: RegionSums, null: Null) -> Array:
    """n_A per mm² of tissue."""
    n_cells = sums.n_center[..., 0, 0]
    area = sums.total(sums.per_cell["area"])
    return _UM2_PER_MM2 * n_cells / area[:, None]


def _subpopulation(sums: RegionSums, null: Null) -> Array:
    """Among the cells that are positive for one marker, the share that are for another too."""
    n_both = sums.overlap(sums.per_cell["marker"])
    n_positive = np.diagonal(n_both, axis1=1, axis2=2)
    return ratio(n_both, n_positive[..., None])


def _rcn(sums: RegionSums, null: Null) -> Array:
    """Each RCN's share of the cells."""
    return sums.tally(sums.per_cell["rcn"]) / sums.n[..., 0, 0]


def _mean_neighbors(sums: RegionSums, null: Null) -> Array:
    """S / n_A."""
    return sums.pairs * ratio(sums.enough, sums.n_center)


def _neighborhood_score(sums: RegionSums, null: Null) -> Array:
    """S / (n_A √n_B), from the NSCLC paper (doi:10.3389/fimmu.2025.1642527)."""
    return sums.pairs * ratio(sums.enough, sums.n_center * np.sqrt(sums.n_neighbor))


def _proximity(sums: RegionSums, null: Null) -> Array:
    """S over the two labels' share of the cells, from the melanoma paper (doi:10.1038/s41698-025-01250-8)."""
    share = (sums.n_center + sums.n_neighbor) / sums.n
    return sums.pairs * ratio(sums.enough, share)


def _nearest(sums: RegionSums, null: Null) -> Array:
    """Mean distance from an A to the nearest B."""
    return sums.nearest * sums.enough


def _ripley_l(sums: RegionSums, null: Null) -> Array:
    """L = √(K / π)."""
    k, _ = sums.ripley
    return region_sums.ripley_l(k)


def _delta_l(sums: RegionSums, null: Null) -> Array:
    """L less its value under the null, which for a Poisson process is r."""
    if null == "poisson":
        return _ripley_l(sums, null) - sums.radii
    k, k_null = sums.ripley
    return region_sums.delta_l(k, k_null)


def _cluster_score(sums: RegionSums, null: Null) -> Array:
    """Area under ΔL, from 0 to 100 µm."""
    delta = _delta_l(sums, null)
    if null == "random_labels":
        # Closer than any two cells lie, nothing differs from the null. K is zero there, or NaN if it is undefined.
        k, k_null = sums.ripley
        delta = np.where(k_null == 0, k, delta)
    heights = delta[..., np.searchsorted(sums.radii, CLUSTER_SCORE_RADII)]
    # The trapezoid rule in steps of 1 µm, from zero at zero.
    return heights.sum(axis=-1) - heights[..., -1] / 2


def _enrichment(sums: RegionSums, null: Null) -> Array:
    """log2 of S over its mean under random labelling."""
    return mantel.enrichment(sums.pairs, sums.expected) * sums.enough


FAMILIES = {
    "count": Family(_count, "count", "label"),
    "proportion": Family(_proportion, "proportion", "label"),
    "density": Family(_density, "density", "label", needs="area"),
    "subpopulation": Family(_subpopulation, "share", "pair", labels="marker"),
    "rcn": Family(_rcn, "share", "label", labels="rcn"),
    "mean_neighbors": Family(_mean_neighbors, "mean neighbours", "pair and radius"),
    "neighborhood_score": Family(_neighborhood_score, "neighbourhood score", "pair and radius"),
    "proximity": Family(_proximity, "proximity", "pair and radius", symmetric=True),
    "nearest": Family(_nearest, "nearest distance", "pair"),
    "ripley_l": Family(_ripley_l, "L", "pair and radius", needs="window"),
    "delta_l": Family(_delta_l, "ΔL", "pair and radius", needs="window"),
    "cluster_score": Family(_cluster_score, "cluster score", "pair", needs="window"),
    "enrichment": Family(_enrichment, "enrichment", "pair and radius", symmetric=True),
}
