"""The feature families of a region table. Each is one function of a region's sums."""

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


def _count(sums: RegionSums, null: Null) -> Array:
    return sums.n_center


def _proportion(sums: RegionSums, null: Null) -> Array:
    return sums.n_center / sums.n


def _density(sums: RegionSums, null: Null) -> Array:
    return 1e6 * sums.n_center[..., 0, 0] / sums.total(sums.per_cell["area"])[:, None]


def _subpopulation(sums: RegionSums, null: Null) -> Array:
    both = sums.overlap(sums.per_cell["marker"])
    return ratio(both, np.einsum("raa->ra", both)[..., None])


def _rcn(sums: RegionSums, null: Null) -> Array:
    return sums.tally(sums.per_cell["rcn"]) / sums.n[..., 0, 0]


def _mean_neighbors(sums: RegionSums, null: Null) -> Array:
    return sums.pairs * ratio(sums.enough, sums.n_center)


def _neighborhood_score(sums: RegionSums, null: Null) -> Array:
    return sums.pairs * ratio(sums.enough, sums.n_center * np.sqrt(sums.n_neighbor))


def _proximity(sums: RegionSums, null: Null) -> Array:
    return sums.pairs * ratio(sums.enough, (sums.n_center + sums.n_neighbor) / sums.n)


def _nearest(sums: RegionSums, null: Null) -> Array:
    return sums.nearest * sums.enough


def _ripley_l(sums: RegionSums, null: Null) -> Array:
    return region_sums.ripley_l(sums.ripley[0])


def _delta_l(sums: RegionSums, null: Null) -> Array:
    return _ripley_l(sums, null) - sums.radii if null == "poisson" else region_sums.delta_l(*sums.ripley)


def _cluster_score(sums: RegionSums, null: Null) -> Array:
    delta, (k, k_null) = _delta_l(sums, null), sums.ripley
    if null == "random_labels":
        # Closer than any two cells lie, nothing differs from the null.
        delta = np.where(k_null == 0, k, delta)
    steps = delta[..., np.searchsorted(sums.radii, CLUSTER_SCORE_RADII)]
    return steps.sum(axis=-1) - steps[..., -1] / 2  # the trapezoid rule in steps of 1 µm, from zero at zero


def _enrichment(sums: RegionSums, null: Null) -> Array:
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
