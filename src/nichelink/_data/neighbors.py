"""Neighbour counts, within radii or along a graph from squidpy."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from nichelink._data.cohort import Cohort
from nichelink._data.columns import column
from nichelink._data.factors import factor, nest, split_names
from nichelink._data.feature_names import reach_of
from nichelink._results.frames import check_width
from nichelink._results.tissue import NeighborhoodsParams, NeighborhoodsRecord
from nichelink._spatial.counts import count_neighbors
from nichelink._utils.checks import require_key
from nichelink._utils.names import unique_names
from nichelink._utils.types import Array


def neighbor_counts(
    cohort: Cohort,
    members: sparse.csr_array,
    radii: Array | None,
    connectivity_key: str | None,
    within: str | None = None,
) -> Array:
    """Return cells × radii × labels. A graph counts as one radius. Neighbours share their level of `within`."""
    groups = cohort.images if within is None else nest(cohort.images, factor(column(cohort.adata, within)))[0]
    if connectivity_key is None:
        return count_neighbors(cohort.coordinates, groups.codes, len(groups.names), members, np.asarray(radii))

    graphs = cohort.adata.obsp
    key = f"{connectivity_key}_connectivities" if f"{connectivity_key}_connectivities" in graphs else connectivity_key
    require_key(key, graphs, "`obsp`", "Build the graph with squidpy, such as sq.gr.spatial_neighbors_knn.")
    # Row i lists the neighbours of cell i, which for k nearest neighbours is not mutual.
    center, neighbor = sparse.csr_array(graphs[key]).nonzero()
    if n_crossing := np.count_nonzero(cohort.images.codes[center] != cohort.images.codes[neighbor]):
        raise ValueError(
            f"obsp[{key!r}] has {n_crossing:,} edges between different images. Build it again with a `library_key` "
            "that tells all images apart, also those of different patients."
        )
    kept = (center != neighbor) & (groups.codes[center] == groups.codes[neighbor]) & (groups.codes[center] >= 0)
    graph = sparse.csr_array((np.ones(kept.sum(), np.int32), (center[kept], neighbor[kept])), shape=graphs[key].shape)
    return (graph @ members).toarray()[:, None]


def describe_counts(
    params: NeighborhoodsParams, labels: list[str], compartments: list[str] | None = None
) -> NeighborhoodsRecord:
    """Return the record that names each column of the counts."""
    radii = np.array([np.nan]) if params.radii is None else params.radii
    levels: dict[str, Any] = {"radius": radii, "neighbor": labels}
    if compartments is not None:
        levels["compartment"] = compartments
        labels = split_names(labels, compartments)
    if not labels:
        raise ValueError(
            f"{params.cluster_key!r} has no labels. Label the cells first, with nl.pp.phenotype for example."
        )
    check_width(len(radii) * len(labels), "Use fewer radii or labels")
    features = pd.MultiIndex.from_product(levels.values(), names=list(levels)).to_frame(index=False)
    features.insert(0, "feature", unique_names(label + reach_of(radius) for radius in radii for label in labels))
    return NeighborhoodsRecord(params=params, features=features)
