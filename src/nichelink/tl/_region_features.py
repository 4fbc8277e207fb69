"""The region feature table."""

from collections.abc import Sequence
from typing import Literal, get_args

import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from nichelink._data.cohort import Cohort
from nichelink._data.niches import FittedRcns
from nichelink._data.outlines import WindowArgument, window_name
from nichelink._data.parents import PARENTS_COLUMN, ParentsArgument
from nichelink._data.rcn_fits import FIT_SUFFIX, fit_of
from nichelink._results.preparation import TileRecord
from nichelink._results.reading import find
from nichelink._results.record import encode
from nichelink._results.tables import table_of
from nichelink._results.tissue import RegionFeaturesParams, RegionFeaturesRecord
from nichelink._slides.additions import with_structures
from nichelink._slides.feature_choice import plan_features
from nichelink._slides.infiltration import as_edges
from nichelink._slides.parents import check_parents
from nichelink._slides.pieces import Slides
from nichelink._slides.sources import Source
from nichelink._slides.summaries import Summary
from nichelink._spatial.chance import Null
from nichelink._spatial.edges import CORRECTIONS, Correction
from nichelink._utils.checks import (
    as_list_or_none,
    as_radii,
    require_choice,
    require_positive,
)
from nichelink._utils.parallel import Client
from nichelink._utils.types import Data


def region_features(
    data: Source,
    cluster_key: str,
    *,
    by: str | None = None,
    families: Sequence[str] | Literal["all"] | None = None,
    radii: ArrayLike | None = None,
    connectivity_key: str | None = None,
    parents: ParentsArgument = "auto",
    compartment_key: str | None = None,
    window: WindowArgument = "tissue",
    correction: Correction = "isotropic",
    null: Null = "random_labels",
    markers: str | Sequence[str] | None = None,
    layer: str | None = None,
    distance_to: str | None = None,
    bands: ArrayLike | None = None,
    rcn_key: str = "rcn",
    obs_keys: str | Sequence[str] | None = None,
    tile_size: float | None = None,
    states: "Data | None" = None,
    rcn: "Data | None" = None,
    structures: "Data | None" = None,
    client: Client = None,
    table_key: str | None = None,
) -> AnnData:
    """Describe each image, tile or other region by its composition and its spatial structure.

    A pair feature is NaN where either label has under two cells. :doc:`/methods/features` defines each family.

    Parameters
    ----------
    data
        A cell table, or a list of per-slide stores.
    cluster_key
        A column of labels in ``obs``, or a table in ``obsm``: boolean when cells carry several labels, or of
        :doc:`shares </methods/shares>`.
    by
        An ``obs`` column of regions, such as ``"tile"``. By default, images. A level that recurs in several images
        is one region in each, unless it holds whole images, as the patient does.
    families
        Any of ``count``, ``proportion``, ``density``, ``subpopulation``, ``rcn``, ``near``, ``mixing``, ``contact``,
        ``mean_neighbors``, ``neighborhood_score``, ``proximity``, ``nearest``, ``ripley_l``, ``delta_l``,
        ``cluster_score``, ``enrichment``, ``expression``, ``structures`` and ``infiltration``, or ``"all"``.
        By default, ``proportion``, ``rcn``, ``near``, ``mixing``, ``contact`` and ``structures``.
        Unless they are named, families are left out where there are no RCNs, calls, markers, parents or structures
        for them, or not just one distance.
    radii
        Distances in µm. By default 10, 15, 20, 30 and 50 for ``near`` and ``mixing``, 20 for ``contact``,
        and 30 for the others.
        Default radii below the spacing of spots are left out, and so is a family that is left with none.
        For shares, such a family takes in the adjacent spots instead.
    connectivity_key
        A graph in ``obsp``, such as squidpy's ``"spatial_connectivities"``, to use instead of `radii`.
    parents
        Sets of labels that keep to their own part of the tissue. ``near`` and ``enrichment`` deal labels at random
        only within their set, so that a larger tumour doesn't read as an attraction between all other cells.
        ``"auto"`` finds the sets, which :func:`~nichelink.get.parents` shows. Or pass them, as
        ``{"tumour": ["Tumor", "Hypoxic"]}``, with any other label in "the rest". None makes one set.
    compartment_key
        An ``obs`` column, such as tumour and stroma, or niches, by which to split each label. Each is then measured
        against its own compartment's cells and area.
    window
        ``"tissue"`` is each image's :doc:`outline </methods/outlines>`, without holes and stray cells. ``"box"`` is
        the rectangle around all its cells. Or pass any polygons that :func:`~nichelink.pp.annotate` takes, in the
        unit of the coordinates, to leave out the cells beyond them.
    correction
        The edge correction of the Ripley families.
    null
        The reference of ``delta_l`` and ``cluster_score``. ``"poisson"`` gives the melanoma paper's L − r, which
        mistakes uneven density for clustering.
    markers
        The markers or genes of ``subpopulation`` and ``expression``. By default, all but controls. Of calls, nuclear
        stains are left out too.
    layer
        The layer that ``expression`` reads instead of ``X``. ``"positive"`` gives the shares of positive calls.
    distance_to
        What ``infiltration`` measures from, if the cells have several distances: the key of
        :func:`~nichelink.tl.compartments` or :func:`~nichelink.tl.structures`, a class of
        :func:`~nichelink.pp.annotate`, or your own ``obs`` column of µm.
    bands
        The edges of ``infiltration``'s bands in µm, negative inside. By default 0, and 25, 50, 100 and 200 to each
        side. For spots they widen.
    rcn_key
        The key of the RCNs.
    obs_keys
        The ``obs`` columns to bring along. By default, all that are constant within each region.
    tile_size
        Instead of `by`, cut tiles of this side in µm, and keep those with at least 100 cells.
    states
        A result of :func:`~nichelink.pp.cell_states`, to label cells that don't carry the states yet.
    rcn
        A result of :func:`~nichelink.tl.rcn`, for cells that don't carry the RCNs yet.
    structures
        For a list of stores, what :func:`~nichelink.tl.structures` returned for it.
    client
        A ``dask.distributed.Client`` to run on. By default, threads.
    table_key
        The table to use, when `data` is a SpatialData.

    Returns
    -------
    A region table with the same design. ``var`` has each feature's ``family``, ``center``, ``neighbor`` and
    ``radius``, with ``marker`` for ``expression``, and ``distance_to``, ``band_from`` and ``band_to`` for
    ``infiltration``. ``obsm["spatial"]`` has each region's middle.
    The layers tell the
    tests how many cells each value rests on (``n_cells``) and, for ``near``, its ``expected`` share and its
    ``background``. By ``edge_factor``, tests and models :doc:`allow for the tissue's edges </methods/edges>`.

    Examples
    --------
    >>> regions = nl.tl.region_features(cells, "phenotype", families=["proportion", "delta_l"])
    >>> regions.var_names[[1, 14]].tolist()
    ['CD8 T: proportion', 'CD8 T → Tumor: ΔL (30 µm)']
    """
    if radii is not None and connectivity_key is not None:
        raise ValueError("Neighbours come from either `radii` or a graph's `connectivity_key`. Pass only one of them.")
    radii = None if radii is None else as_radii(radii)
    require_choice("correction", correction, CORRECTIONS)
    require_choice("null", null, get_args(Null))
    how_chosen = check_parents(parents)
    if tile_size is not None:
        require_positive("tile_size", tile_size)
        if by not in (None, "tile"):
            raise ValueError("Regions come from either `by` or `tile_size`. Pass only one of them.")
    bands = None if bands is None else as_edges(bands)
    if structures is not None:
        data = with_structures(data, structures)
    slides = Slides(data, table_key, client, cluster_key, states, connectivity_key=connectivity_key)
    if tile_size is not None:
        slides.spacing.require(tile_size, "tile_size")
    window = slides.window(window)
    fitted = None if rcn is None else FittedRcns.of(table_of(rcn, None), rcn_key)
    plan = plan_features(
        slides,
        families=families,
        radii=radii,
        parents=parents,
        compartment_key=compartment_key,
        markers=as_list_or_none(markers),
        layer=layer,
        rcn_key=rcn_key,
        fitted=fitted,
        null=null,
        distance_to=distance_to,
        bands=bands,
        window=window,
    )
    var = plan.describe()
    summary = Summary(
        "Region features",
        plan.compute if plan.radii or not plan.beside_sums else None,
        plan.labels,
        plan.measured_radii,
        len(var) * (2 + len(plan.layers)) // 2,  # A layer is in float32.
        by=by,
        tile_size=tile_size,
        correction=correction if plan.edge_radii else "none",
        window=window,
        areas=plan.areas,
        needs_2d=plan.needs_2d,
        edge_radii=plan.edge_radii,
        per_cell=plan.per_cell,
        obs_keys=as_list_or_none(obs_keys),
        connectivity_key=connectivity_key,
        more_columns=plan.more_columns if plan.beside_sums else None,
        keeps_sizes=True,
    )
    rows, (X, *layers) = summary.run(slides)

    applied_fit = fit_of(fitted.record) if fitted is not None and "rcn" in plan.radii else None
    if applied_fit is not None:
        rows.obs[rcn_key + FIT_SUFFIX] = pd.Categorical([applied_fit] * rows.n_obs)
    if plan.parents is not None:
        rows.obs[PARENTS_COLUMN] = pd.Categorical([plan.parents.text()] * rows.n_obs)
    params = RegionFeaturesParams(
        **vars(slides.label_params()),
        by=by,
        families=plan.families,
        radii=radii,
        connectivity_key=connectivity_key,
        parents=how_chosen,
        compartment_key=compartment_key,
        window=window_name(window),
        correction=correction,
        null=null,
        markers=plan.names.get("marker", None if plan.expression is None else plan.expression.markers),
        layer=layer,
        rcn_key=rcn_key if "rcn" in plan.radii else None,
        obs_keys=as_list_or_none(obs_keys),
        tile_size=tile_size or _size_of_tiles(slides, by),
        rcn=applied_fit,
        distance_to=None if plan.infiltration is None else plan.infiltration.landmark.full_name,
        bands=None if plan.infiltration is None else plan.infiltration.edges,
        structures=None if plan.structures is None else list(plan.structures.subjects),
    )
    sets = None if plan.parents is None else plan.parents.table()
    rows.uns["region_features"] = encode(RegionFeaturesRecord(params=params, design=slides.design, parents=sets))
    if slides.cohort is not None:
        rows.uns |= slides.cohort.colors_of(rows.obs)
    return rows.table(X, var, dict(zip(plan.layers, layers, strict=True)))


def _size_of_tiles(slides: Slides, by: str | None) -> float | None:
    """Return the side of the regions, if `pp.tile` cut them all alike."""

    def size(cohort: Cohort) -> float | None:
        tiling = find(cohort.adata, by, TileRecord)
        return None if tiling is None else tiling.params.size

    sizes = set() if by is None else set(slides.map(size, "Checking slides"))
    return sizes.pop() if len(sizes) == 1 else None
