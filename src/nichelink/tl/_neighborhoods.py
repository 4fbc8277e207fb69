"""Each cell's neighbourhood vector."""

from numpy.typing import ArrayLike

from nichelink._data.cohort import Cohort
from nichelink._data.columns import column
from nichelink._data.discs import shares_key, shares_table
from nichelink._data.factors import factor
from nichelink._data.neighbors import describe_counts, neighbor_counts
from nichelink._data.outlines import DiscShares, WindowArgument, as_window, window_name
from nichelink._data.spacing import spacing_of
from nichelink._results.frames import frame
from nichelink._results.keys import check_key
from nichelink._results.tissue import NeighborhoodsParams, NeighborhoodsRecord
from nichelink._results.writing import write
from nichelink._spatial.shares import are_shares
from nichelink._utils.checks import as_radii, require_room
from nichelink._utils.types import Data


def neighborhoods(
    data: Data,
    cluster_key: str,
    *,
    radii: ArrayLike | None = None,
    connectivity_key: str | None = None,
    compartment_key: str | None = None,
    window: "WindowArgument | None" = "tissue",
    table_key: str | None = None,
    key_added: str = "neighborhoods",
    copy: bool = False,
) -> "Data | None":
    """Count each cell's neighbours of each label, within each radius.

    Cell j is a neighbour of cell i when both are in one image, j is not i, and their distance is at most the radius.

    Parameters
    ----------
    data
        A cell table, in 2D or 3D.
    cluster_key
        A column of labels in ``obs``, or a table in ``obsm``: boolean when cells carry several labels, or of
        :doc:`shares </methods/shares>`.
        An unlabelled cell has a neighbourhood, but is counted in nobody's.
    radii
        Distances in µm.
    connectivity_key
        A graph in ``obsp``, such as squidpy's ``"spatial_connectivities"``, to use instead of `radii`.
    compartment_key
        An ``obs`` column, such as tumour and stroma, by which to split the neighbours of each label.
    window
        The tissue's outline, by which models and tests allow for the part of each disc outside it: ``"tissue"`` to
        estimate it from the cells, ``"box"``, or polygons. To them, a cell outside it has missing values.
        With None they read the counts as they are, as the NSCLC paper does.
    table_key
        The table to use, when `data` is a SpatialData.
    key_added
        The key to write.
    copy
        Return a changed copy, and leave `data` as it is.

    Returns
    -------
    Writes ``obsm[key_added]``, a DataFrame of counts with columns by ascending radius, then label, then compartment,
    and ``uns[key_added]``, which describes those columns. With `radii` and a `window`,
    ``obsm[f"{key_added}_in_tissue"]`` has the share of each disc that lies in the tissue.

    Examples
    --------
    >>> cells = nl.datasets.simulate_cohort()
    >>> nl.tl.neighborhoods(cells, "phenotype", radii=[30, 200])
    >>> list(cells.obsm["neighborhoods"].columns[:2])
    ['Tumor (30 µm)', 'CD8 T (30 µm)']
    """
    cohort = Cohort(data, table_key)
    check_key(data, table_key, key_added, NeighborhoodsRecord, [cluster_key, compartment_key])
    if (radii is None) == (connectivity_key is None):
        raise ValueError("Pass either `radii`, such as [30, 200], or a graph's `connectivity_key`.")
    radii = None if radii is None else as_radii(radii)
    outline = None if window is None or radii is None else as_window(window, cohort)
    labels = cohort.labels(cluster_key)
    compartments = None if compartment_key is None else factor(column(cohort.adata, compartment_key))
    params = NeighborhoodsParams(
        cluster_key=cluster_key,
        radii=radii,
        connectivity_key=connectivity_key,
        compartment_key=compartment_key,
        window=None if outline is None else window_name(outline),
    )
    record = describe_counts(params, labels.names, compartments.names if compartments else None)
    names = list(record.features["feature"])
    require_room(
        (8 if are_shares(labels.members) else 4) * cohort.adata.n_obs * len(names),
        "The counts",
        "Use fewer radii or labels",
    )
    if radii is not None:
        spacing_of(cohort).require(radii, "radii")
    members = (labels if compartments is None else labels.split(compartments)).members
    discs = None if outline is None or radii is None else DiscShares(cohort, outline, radii)
    counts = neighbor_counts(cohort, members, radii, connectivity_key, alongside=discs.outline if discs else None)
    obsm = {key_added: frame(counts.reshape(cohort.adata.n_obs, len(names)), names, cohort.adata.obs_names)}
    if discs is not None and radii is not None:
        obsm[shares_key(key_added)] = shares_table(
            discs.result(), radii, cohort.adata.obs_names, of_sums=are_shares(members)
        )
    return write(data, table_key, key_added, record, copy=copy, obsm=obsm)
