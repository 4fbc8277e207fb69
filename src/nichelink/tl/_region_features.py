"""The region feature table."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike
from scipy import sparse

from nichelink._data.calls import CALLS, marker_columns, read_calls
from nichelink._data.cohort import Cohort
from nichelink._data.columns import column
from nichelink._data.factors import Factor, Labels, factor, split_names
from nichelink._data.feature_names import describe_family
from nichelink._data.labeling import Labeling
from nichelink._data.niches import FittedRcns
from nichelink._data.rcn_fits import FIT_SUFFIX, fit_of
from nichelink._results.frames import as_categorical
from nichelink._results.preparation import TileRecord
from nichelink._results.reading import find
from nichelink._results.record import encode
from nichelink._results.tables import table_of
from nichelink._results.tissue import RegionFeaturesParams, RegionFeaturesRecord
from nichelink._slides.pieces import Slides
from nichelink._slides.sources import Source
from nichelink._slides.summaries import Summary, with_features
from nichelink._spatial.edges import CORRECTIONS, Correction
from nichelink._spatial.families import CLUSTER_SCORE_RADII, FAMILIES, Null
from nichelink._spatial.sums import RegionSums, tissue_areas
from nichelink._utils.checks import (
    as_list,
    as_list_or_none,
    as_radii,
    require_choice,
    require_key,
    require_positive,
    require_room,
)
from nichelink._utils.groups import indicator
from nichelink._utils.names import unique_names
from nichelink._utils.parallel import Client
from nichelink._utils.types import Array, Data

_BYTES_PER_NAME = 400
_DEFAULT_FAMILIES = ("proportion", "rcn", "enrichment")


def region_features(
    data: Source,
    cluster_key: str,
    *,
    by: str | None = None,
    families: Sequence[str] | Literal["all"] | None = None,
    radii: ArrayLike = (30,),
    compartment_key: str | None = None,
    correction: Correction = "isotropic",
    null: Null = "random_labels",
    markers: str | Sequence[str] | None = None,
    rcn_key: str = "rcn",
    obs_keys: str | Sequence[str] | None = None,
    tile_size: float | None = None,
    states: "Data | None" = None,
    rcn: "Data | None" = None,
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
        A column of labels in ``obs``, or a boolean table in ``obsm`` when cells carry several labels.
    by
        An ``obs`` column of regions, such as ``"tile"``. By default, images. A level that recurs in several images
        is one region in each, unless it holds whole images, as the patient does.
    families
        Any of ``count``, ``proportion``, ``density``, ``subpopulation``, ``rcn``, ``mean_neighbors``,
        ``neighborhood_score``, ``proximity``, ``nearest``, ``ripley_l``, ``delta_l``, ``cluster_score`` and
        ``enrichment``, or ``"all"``. By default, ``proportion``, ``rcn`` and ``enrichment``.
        Unless they are named, ``rcn`` and ``subpopulation`` are left out where there are no RCNs or calls.
    radii
        Distances in µm.
    compartment_key
        An ``obs`` column, such as tumour and stroma, by which to split each label.
    correction
        The edge correction of the Ripley families.
    null
        The reference of ``delta_l`` and ``cluster_score``. ``"poisson"`` gives the melanoma paper's L − r, which
        mistakes holes in the tissue for clustering.
    markers
        The markers of ``subpopulation``. By default, all that have calls, except nuclear stains.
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
    client
        A ``dask.distributed.Client`` to run on. By default, threads.
    table_key
        The table to use, when `data` is a SpatialData.

    Returns
    -------
    A region table with the same design. ``var`` has each feature's ``family``, ``center``, ``neighbor`` and
    ``radius``, and ``obsm["spatial"]`` each region's middle.

    Examples
    --------
    >>> regions = nl.tl.region_features(cells, "phenotype", families=["proportion", "delta_l"])
    >>> regions.var_names[[1, 14]].tolist()
    ['CD8 T: proportion', 'CD8 T → Tumor: ΔL (30 µm)']
    """
    radii = as_radii(radii)
    require_choice("correction", correction, CORRECTIONS)
    require_choice("null", null, get_args(Null))
    if tile_size is not None:
        require_positive("tile_size", tile_size)
        if by not in (None, "tile"):
            raise ValueError("Regions come from either `by` or `tile_size`. Pass only one of them.")
    slides = Slides(data, table_key, client, cluster_key, states)
    fitted = None if rcn is None else FittedRcns.of(table_of(rcn, None), rcn_key)
    chosen = _choose_families(slides, families, rcn_key, has_fit=fitted is not None)

    compartments = None if compartment_key is None else (compartment_key, slides.levels(compartment_key))
    names = {"cluster": slides.labeling.names}
    if compartments is not None:
        names["cluster"] = split_names(names["cluster"], compartments[1])
    if "rcn" in chosen:
        names["rcn"] = slides.levels(rcn_key) if fitted is None else list(dict.fromkeys(fitted.names))
    if "subpopulation" in chosen:
        names["marker"] = as_list_or_none(markers) or slides.called_markers()
    var = _describe_features(chosen, names, radii)

    with_radii = [name for name in chosen if FAMILIES[name].axes == "pair and radius"]
    windowed = [name for name in chosen if FAMILIES[name].needs == "window"]
    measured = np.union1d(radii, CLUSTER_SCORE_RADII) if "cluster_score" in chosen else radii
    summary = Summary(
        "Region features",
        partial(_features, chosen=chosen, radii=radii, null=null),
        partial(_labels, labeling=slides.labeling, compartments=compartments),
        measured,
        len(var),
        by=by,
        tile_size=tile_size,
        correction=correction if windowed else "none",
        needs_2d=next((f"The family {name!r}" for name in chosen if FAMILIES[name].needs != "nothing"), ""),
        edge_radii=[radii[-1] if name in with_radii else CLUSTER_SCORE_RADII[-1] for name in windowed],
        per_cell=partial(
            _per_cell,
            area="density" in chosen,
            names=names,
            rcn_key=rcn_key,
            fitted=fitted,
            labeling=slides.labeling,
        ),
        obs_keys=as_list_or_none(obs_keys),
    )
    table, (X,) = summary.run(slides)
    var.index = pd.Index(unique_names(var.pop("name")))
    var = var.assign(**{key: as_categorical(var[key]) for key in ("family", "center", "neighbor")})
    applied_fit = fit_of(fitted.record) if fitted is not None and "rcn" in chosen else None
    if applied_fit is not None:
        table.obs[rcn_key + FIT_SUFFIX] = pd.Categorical([applied_fit] * table.n_obs)
    params = RegionFeaturesParams(
        **vars(slides.label_params()),
        by=by,
        families=chosen,
        radii=radii,
        compartment_key=compartment_key,
        correction=correction,
        null=null,
        markers=names.get("marker"),
        rcn_key=rcn_key if "rcn" in chosen else None,
        obs_keys=as_list_or_none(obs_keys),
        tile_size=tile_size or _size_of_tiles(slides, by),
        rcn=applied_fit,
    )
    table.uns["region_features"] = encode(RegionFeaturesRecord(params=params, design=slides.design))
    if slides.cohort is not None:
        table.uns |= slides.cohort.colors_of(table.obs)
    return with_features(table, X, var)


def _choose_families(slides: Slides, families: Sequence[str] | None, rcn_key: str, *, has_fit: bool) -> list[str]:
    """Return the families that were named, or else the default ones or all, as far as the cells allow."""
    if families is not None and as_list(families) != ["all"]:
        named = list(dict.fromkeys(as_list(families)))
        for name in named or [""]:
            require_key(name, FAMILIES, "the feature families")
        return named
    held = slides.map(lambda cohort: (rcn_key in cohort.adata.obs, CALLS in cohort.adata.layers), "Checking slides")
    has_rcn, has_calls = np.all(held, axis=0)
    possible = {"rcn": has_fit or has_rcn, "subpopulation": has_calls}
    wanted = _DEFAULT_FAMILIES if families is None else FAMILIES
    return [name for name in wanted if possible.get(name, True)]


def _describe_features(chosen: list[str], names: dict[str, list[str]], radii: Array) -> pd.DataFrame:
    """List the features, once it is clear that there is room for their names."""
    most = 0
    for family in map(FAMILIES.__getitem__, chosen):
        n_labels = len(names[family.labels])
        most += len(radii) * (n_labels if family.axes == "label" else n_labels**2)
    require_room(_BYTES_PER_NAME * most, "The feature table", "Use fewer labels, radii or families")
    return pd.concat([describe_family(name, names[FAMILIES[name].labels], radii) for name in chosen], ignore_index=True)


def _size_of_tiles(slides: Slides, by: str | None) -> float | None:
    """Return the side of the regions, if `pp.tile` cut them all alike."""

    def size(cohort: Cohort) -> float | None:
        tiling = find(cohort.adata, by, TileRecord)
        return None if tiling is None else tiling.params.size

    sizes = set() if by is None else set(slides.map(size, "Checking slides"))
    return sizes.pop() if len(sizes) == 1 else None


def _features(sums: RegionSums, chosen: list[str], radii: Array, null: Null) -> list[Array]:
    blocks = []
    for family in map(FAMILIES.__getitem__, chosen):
        values = family.compute(sums, null)
        if family.axes == "pair and radius":
            values = values[..., np.searchsorted(sums.radii, radii)]
        elif family.labels == "marker":
            values = values[:, ~np.eye(values.shape[1], dtype=bool)]
        blocks.append(values.reshape(len(values), -1))
    return [np.hstack(blocks)]


def _in_levels(cohort: Cohort, key: str, names: list[str]) -> Factor:
    own = factor(column(cohort.adata, key))
    return Factor(np.append(pd.Index(names).get_indexer(own.names), -1).astype(np.int32)[own.codes], names)


def _labels(cohort: Cohort, labeling: Labeling, compartments: tuple[str, list[str]] | None) -> Labels:
    labels = labeling.of(cohort)
    return labels if compartments is None else labels.split(_in_levels(cohort, *compartments))


def _per_cell(
    cohort: Cohort,
    area: bool,
    names: dict[str, list[str]],
    rcn_key: str,
    fitted: FittedRcns | None,
    labeling: Labeling,
) -> dict[str, Any]:
    values: dict[str, Any] = {}
    if area:
        values["area"] = tissue_areas(cohort.coordinates, cohort.images.codes, len(cohort.images.names))
    if "marker" in names:
        values["marker"] = sparse.csr_array(read_calls(cohort.adata, marker_columns(cohort.adata, names["marker"])))
    if "rcn" in names:
        if fitted is None:
            codes = _in_levels(cohort, rcn_key, names["rcn"]).codes
        else:
            codes = fitted.named(fitted.assign(cohort, labeling.cluster_key, labeling.states)).codes
        values["rcn"] = indicator(codes, len(names["rcn"]))
    return values
