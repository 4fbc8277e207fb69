"""Neighbour counts and sums, within radii or along a graph from squidpy."""

import numpy as np
import pandas as pd
from scipy import sparse

from nichelink._data.cohort import Cohort
from nichelink._data.columns import column
from nichelink._data.factors import Factor, factor, nest, split_names
from nichelink._data.feature_names import reach_of
from nichelink._results.frames import check_width
from nichelink._results.tissue import NeighborhoodsParams, NeighborhoodsRecord
from nichelink._spatial.counts import count_neighbors
from nichelink._spatial.graphs import edges_within, graph_of
from nichelink._spatial.index import Alongside
from nichelink._spatial.shares import are_shares
from nichelink._spatial.weighted import sum_neighbors
from nichelink._utils.checks import require_key
from nichelink._utils.groups import Groups, group_rows, one_group, ratio
from nichelink._utils.names import unique_names
from nichelink._utils.types import Array


def neighbor_counts(
    cohort: Cohort,
    members: sparse.csr_array,
    radii: Array | None,
    connectivity_key: str | None,
    within: str | None = None,
    *,
    alongside: Alongside | None = None,
) -> Array:
    """Return cells × radii × labels. A graph counts as one radius. Neighbours share their level of `within`.

    Whole labels give integers, and shares give their sums. With `radii`, `alongside` is passed all the images' rows.
    """
    if are_shares(members):
        return neighbor_sums(cohort, members.toarray(), radii, connectivity_key, within, alongside=alongside)
    if connectivity_key is None:
        return count_neighbors(cohort.coordinates, _rows(cohort, within), members, np.asarray(radii), alongside)
    return (edges_within(read_graph(cohort, connectivity_key), _groups(cohort, within).codes) @ members).toarray()[
        :, None
    ]


def neighbor_sums(
    cohort: Cohort,
    values: Array,
    radii: Array | None,
    connectivity_key: str | None,
    within: str | None = None,
    *,
    mean: bool = False,
    alongside: Alongside | None = None,
) -> Array:
    """Return cells × radii × columns: the sums of dense values over each cell's neighbours, without the cell itself.

    Radii ascend, and float32 stays float32. With `mean`, a cell that has no neighbour gets NaN.
    """
    dtype = np.result_type(values.dtype, np.float32)
    if connectivity_key is None:
        sums = sum_neighbors(cohort.coordinates, _rows(cohort, within), values, np.asarray(radii), alongside)
    else:
        graph = edges_within(read_graph(cohort, connectivity_key), _groups(cohort, within).codes)
        sums = (graph.astype(dtype) @ values)[:, None]
    if mean:
        sums *= ratio(1.0, neighbor_counts(cohort, one_group(len(values)), radii, connectivity_key, within))
    return sums


def _groups(cohort: Cohort, within: str | None) -> Factor:
    return cohort.images if within is None else nest(cohort.images, factor(column(cohort.adata, within)))[0]


def _rows(cohort: Cohort, within: str | None) -> Groups:
    if within is None:
        return cohort.rows_by_image
    codes, names = _groups(cohort, within)
    return group_rows(codes, len(names))


def graph_key(cohort: Cohort, connectivity_key: str) -> str:
    """Return a graph's key in ``obsp``, from that key or from squidpy's `key_added`."""
    graphs = cohort.adata.obsp
    key = f"{connectivity_key}_connectivities" if f"{connectivity_key}_connectivities" in graphs else connectivity_key
    require_key(key, graphs, "`obsp`", "Build the graph with squidpy, such as sq.gr.spatial_neighbors_knn.")
    return key


def read_graph(cohort: Cohort, connectivity_key: str) -> sparse.csr_array:
    """Return a graph with a one for each edge. Row i lists the neighbours of cell i, which need not be mutual."""
    key = graph_key(cohort, connectivity_key)
    stored = sparse.csr_array(cohort.adata.obsp[key])
    center, neighbor = stored.nonzero()
    if n_crossing := np.count_nonzero(cohort.images.codes[center] != cohort.images.codes[neighbor]):
        raise ValueError(
            f"obsp[{key!r}] has {n_crossing:,} edges between different images. Build it again with a `library_key` "
            "that tells all images apart, also those of different patients."
        )
    return graph_of(center, neighbor, center != neighbor, stored.shape[0])


def describe_counts(
    params: NeighborhoodsParams, labels: list[str], compartments: list[str] | None = None
) -> NeighborhoodsRecord:
    """Return the record that names each column of the counts."""
    radii = np.array([np.nan]) if params.radii is None else params.radii
    levels = {"radius": radii, "neighbor": np.array(labels, object)}
    if compartments is not None:
        levels["compartment"] = np.array(compartments, object)
        labels = split_names(labels, compartments)
    if not labels:
        raise ValueError(
            f"{params.cluster_key!r} has no labels. Label the cells first, with nl.pp.phenotype for example."
        )
    check_width(len(radii) * len(labels), "Use fewer radii or labels")
    names = unique_names(label + reach_of(radius) for radius in radii for label in labels)
    grids = np.meshgrid(*levels.values(), indexing="ij")
    features = pd.DataFrame({"feature": names} | {key: grid.ravel() for key, grid in zip(levels, grids, strict=True)})
    return NeighborhoodsRecord(params=params, features=features)
