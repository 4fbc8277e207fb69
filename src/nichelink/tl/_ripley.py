"""Ripley's K for all pairs of labels."""

from numpy.typing import ArrayLike

from nichelink._data.outlines import WindowArgument, window_name
from nichelink._results.keys import check_key
from nichelink._results.tissue import RipleyParams, RipleyRecord
from nichelink._slides.pieces import Slides
from nichelink._slides.sources import Source
from nichelink._slides.summaries import Summary, store_summary
from nichelink._spatial.edges import CORRECTIONS, Correction
from nichelink._utils.checks import as_radii, require_choice
from nichelink._utils.parallel import Client
from nichelink._utils.types import Data


def ripley(
    data: Source,
    cluster_key: str,
    *,
    radii: ArrayLike,
    by: str | None = None,
    window: WindowArgument = "tissue",
    correction: Correction = "isotropic",
    states: "Data | None" = None,
    client: Client = None,
    table_key: str | None = None,
    key_added: str = "ripley",
    copy: bool = False,
) -> "Data | None":
    """Estimate Ripley's cross-K and L for every ordered pair of labels, in each image or tile.

    K = area × edge-weighted pairs / (n_A n_B − n_A∩B), as in spatstat's ``Kcross``. It is NaN where a label has under
    two cells, and beyond half the window's shorter side. See :doc:`/methods/ripley`.

    Parameters
    ----------
    data
        A cell table in 2D, or a list of per-slide stores.
    cluster_key
        A column of labels in ``obs``, or a table in ``obsm``: boolean when cells carry several labels, or of
        :doc:`shares </methods/shares>`.
    radii
        Distances in µm.
    by
        An ``obs`` column of regions, such as ``"tile"``. By default, images.
    window
        ``"tissue"`` is each image's :doc:`outline </methods/outlines>`, without holes and stray cells. ``"box"`` is
        the rectangle around all its cells. Or pass any polygons that :func:`~nichelink.pp.annotate` takes, in the
        unit of the coordinates, to leave out the cells beyond them.
    correction
        ``"isotropic"``, ``"translation"``, ``"border"`` or ``"none"``.
    states
        A result of :func:`~nichelink.pp.cell_states`, to label cells that don't carry the states yet.
    client
        A ``dask.distributed.Client`` to run on. By default, threads.
    table_key
        The table to use, when `data` is a SpatialData.
    key_added
        The key to write.
    copy
        Return a changed copy, and leave `data` as it is.

    Returns
    -------
    Writes ``uns[key_added]``, which :func:`~nichelink.get.ripley` reads.
    For a list of stores, returns a table of the regions that holds it.

    Examples
    --------
    >>> nl.tl.ripley(cells, "phenotype", radii=range(5, 101, 5))
    >>> len(nl.get.ripley(cells, center="CD8 T", neighbor="Tumor"))
    800
    """
    check_key(data, table_key, key_added, RipleyRecord, [cluster_key, by])
    radii = as_radii(radii)
    correction = correction or "none"
    require_choice("correction", correction, CORRECTIONS)
    slides = Slides(data, table_key, client, cluster_key, states)
    slides.spacing.require(radii, "radii", is_curve=True)
    window = slides.window(window)
    names = slides.labeling.names
    summary = Summary(
        "Ripley's K",
        lambda sums: (*sums.in_tissue.ripley, sums.in_tissue.n_center[..., 0, 0]),
        slides.labeling.of,
        radii,
        len(names) ** 2 * len(radii),
        by=by,
        correction=correction,
        window=window,
        needs_2d="Ripley's K",
        edge_radii=radii.tolist(),
        obs_keys=None if slides.cohort is None else [],
    )
    rows, (k, k_null, n_cells) = summary.run(slides)
    params = RipleyParams(
        **vars(slides.label_params()), radii=radii, by=by, window=window_name(window), correction=correction
    )
    record = RipleyRecord(
        params=params, regions=list(rows.obs.index), labels=names, K=k, K_null=k_null, n_cells=n_cells
    )
    return store_summary(data, table_key, key_added, record, rows, copy=copy)
