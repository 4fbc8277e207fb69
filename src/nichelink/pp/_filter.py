"""Quality control of images and ROIs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from nichelink import _store
from nichelink._checks import listing, require_count, require_key, warn
from nichelink._cohort import Cohort, dense
from nichelink._groups import ratio, run_starts
from nichelink._names import matches
from nichelink._spatialdata import table_of
from nichelink._types import Array, Data


def filter_images(
    data: Data,
    cluster_key: str | None = "phenotype",
    *,
    min_cells: int = 500,
    max_unlabeled: float = 0.9,
    drop_duplicates: bool = True,
    table_key: str | None = None,
    key_added: str = "filter_images",
    copy: bool = False,
) -> "Data | None":
    """Drop duplicate cells, and then images with too few cells or too few labels, as the NSCLC paper does.

    Parameters
    ----------
    data
        A cell table.
    cluster_key
        The labels, in ``obs`` or ``obsm``, or None to skip that check.
    min_cells
        Drop an image with fewer cells.
    max_unlabeled
        Drop an image with a larger share of unlabelled cells.
    drop_duplicates
        Keep only the first of cells that share their image, position, labels and intensities.
    table_key
        The table to use, when `data` is a SpatialData.
    key_added
        The key to write.
    copy
        Return a filtered copy, and leave `data` as it is.

    Returns
    -------
    Removes rows, and writes what was dropped and why to ``uns[key_added]``. See :func:`~nichelink.get.dropped`.

    Examples
    --------
    >>> nl.pp.filter_images(cells, "phenotype", min_cells=2000)
    >>> nl.get.dropped(cells)["reason"][0]
    'under 2000 cells'
    """
    cohort = Cohort(data, table_key)
    _store.check_key(data, table_key, key_added)
    require_count("min_cells", min_cells)
    if not 0 <= max_unlabeled <= 1:
        raise ValueError(f"`max_unlabeled` is a share from 0 to 1, such as 0.9, not {max_unlabeled!r}.")
    if cluster_key is not None:
        cure = "Label the cells first, or pass `cluster_key=None`."
        require_key(cluster_key, [*cohort.adata.obs.columns, *cohort.adata.obsm], "`obs` or `obsm`", cure)
    image, names = cohort.images
    members = None if cluster_key is None else cohort.labels(cluster_key).members
    keep = ~_duplicates(cohort, members) if drop_duplicates else np.ones(len(image), bool)

    def per_image(cells: Array) -> Array:
        return np.bincount(image[cells], minlength=len(names))

    n_cells, n_duplicates = per_image(keep), per_image(~keep)
    unlabeled = (
        np.zeros(len(names)) if members is None else ratio(per_image(keep & (np.diff(members.indptr) == 0)), n_cells)
    )
    reasons = _reasons(
        {
            f"under {min_cells} cells": n_cells < min_cells,
            f"over {max_unlabeled:.0%} unlabelled": unlabeled > max_unlabeled,
        }
    )
    table = pd.DataFrame({"image": names, "n_cells": n_cells + n_duplicates, "unlabeled": unlabeled})
    duplicates = table.assign(n_dropped=n_duplicates, reason="duplicate cells")[n_duplicates > 0]
    dropped = pd.concat([table.assign(n_dropped=n_cells, reason=reasons)[reasons != ""], duplicates])
    params = {"cluster_key": cluster_key, "min_cells": min_cells, "max_unlabeled": max_unlabeled}
    entry = _store.result("pp.filter_images", params, dropped=dropped)
    return _keep(data, table_key, copy, keep & (reasons == "")[image], key_added, entry, "cells")


def _duplicates(cohort: Cohort, members: Any) -> Array:
    place = pd.DataFrame(cohort.coordinates).assign(image=cohort.images.codes)
    # A hash narrows millions of cells to a few suspects, which are then compared in full.
    hashes = pd.util.hash_pandas_object(place, index=False)
    in_order = np.sort(hashes)
    suspects = np.flatnonzero(hashes.isin(in_order[~run_starts(in_order)]))
    measured = [dense(values[suspects]) for values in (cohort.adata.X, members) if values is not None]
    duplicate = np.zeros(len(place), bool)
    duplicate[suspects] = pd.DataFrame(np.hstack([place.iloc[suspects], *measured])).duplicated()
    return duplicate


def filter_rois(
    data: Data,
    *,
    min_nuclei: float = 20,
    min_area: float = 1600,
    binding_density: tuple[float, float] = (0.1, 2.25),
    min_fov_share: float = 0.75,
    spike_in_factor: tuple[float, float] = (0.3, 3.0),
    table_key: str | None = None,
    key_added: str = "filter_rois",
    copy: bool = False,
) -> "Data | None":
    """Drop GeoMx segments that fail quality control. Each check runs if the export has what it needs.

    Parameters
    ----------
    data
        A table from :func:`~nichelink.io.read_geomx`, before it is normalised.
    min_nuclei
        The fewest nuclei.
    min_area
        The smallest area, in µm².
    binding_density
        The allowed range of nCounter's binding density.
    min_fov_share
        The smallest share of nCounter's fields of view that were counted.
    spike_in_factor
        The allowed range of the mean positive spike-in over the segment's own.
    table_key
        The table to use, when `data` is a SpatialData.
    key_added
        The key to write.
    copy
        Return a filtered copy, and leave `data` as it is.

    Returns
    -------
    Removes rows, and writes what was dropped and why to ``uns[key_added]``. See :func:`~nichelink.get.dropped`.

    Examples
    --------
    >>> nl.pp.filter_rois(rois, min_nuclei=100)
    >>> nl.get.dropped(rois, "filter_rois")["reason"][0]
    'under 100 nuclei'
    """
    adata = table_of(data, table_key)
    _store.check_key(data, table_key, key_added)

    def measure(name: str) -> Array:
        found = matches(name, list(adata.obs.columns))
        return adata.obs.iloc[:, found[0]].to_numpy(float) if found else np.full(adata.n_obs, np.nan)

    nuclei, area, density = measure("nuclei"), measure("area"), measure("binding density")
    counted, factor = ratio(measure("fov counted"), measure("fov count")), np.full(adata.n_obs, np.nan)
    if "class" in adata.var and (spike_ins := (adata.var["class"] == "spike_in").to_numpy()).any():
        spike_in = dense(adata.layers.get("counts", adata.X)[:, spike_ins]).mean(axis=1)
        factor = ratio(spike_in.mean(), spike_in, np.inf)
    if np.isnan([nuclei, area, density, counted, factor]).all():
        raise ValueError(
            "The table has no `nuclei`, `area` or other measure of quality. Read it with nl.io.read_geomx."
        )
    reasons = _reasons(
        {
            f"under {min_nuclei:g} nuclei": nuclei < min_nuclei,
            f"area under {min_area:g} µm²": area < min_area,
            "binding density out of range": (density < binding_density[0]) | (density > binding_density[1]),
            f"under {min_fov_share:.0%} of fields counted": counted < min_fov_share,
            "spike-in out of range": (factor < spike_in_factor[0]) | (factor > spike_in_factor[1]),
        }
    )
    dropped = pd.DataFrame({"roi": adata.obs_names, "nuclei": nuclei, "area": area, "reason": reasons})[reasons != ""]
    params = {
        "min_nuclei": min_nuclei,
        "min_area": min_area,
        "binding_density": binding_density,
        "min_fov_share": min_fov_share,
        "spike_in_factor": spike_in_factor,
    }
    return _keep(
        data,
        table_key,
        copy,
        reasons == "",
        key_added,
        _store.result("pp.filter_rois", params, dropped=dropped),
        "ROIs",
    )


def _reasons(failures: Mapping[str, Array]) -> Array:
    failed = np.column_stack(list(failures.values()))
    return np.array(["; ".join(np.compress(row, list(failures))) for row in failed], dtype=object)


def _keep(
    data: Data, table_key: str | None, copy: bool, keep: Array, key: str, entry: dict[str, Any], rows: str
) -> "Data | None":
    reasons = listing(entry["dropped"]["reason"].unique())
    if not keep.any():
        raise ValueError(f"All {rows} would be dropped: {reasons}. Lower the limits.")
    if not keep.all():
        warn(f"{(~keep).sum():,} of {len(keep):,} {rows} were dropped: {reasons}. See nl.get.dropped(data, {key!r}).")
    return _store.write(data, table_key, copy=copy, keep=keep, uns={key: entry})
