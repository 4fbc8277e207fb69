"""Draw cells, with their neighbourhoods, from a cohort too large to model whole."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from nichelink._data.calls import marker_columns
from nichelink._data.cohort import Cohort
from nichelink._data.columns import column, dense, matrix
from nichelink._data.neighbors import describe_counts, neighbor_counts
from nichelink._results.design import STUDY_KEY
from nichelink._results.frames import frame
from nichelink._slides.joining import concat_rows
from nichelink._slides.pieces import Slides
from nichelink._slides.sources import Source
from nichelink._utils.checks import as_list, as_radii, require_count, require_key
from nichelink._utils.groups import Groups, group_rows
from nichelink._utils.parallel import Client
from nichelink._utils.types import Array, Data, Seed


def sample_cells(
    data: Source,
    cluster_key: str,
    *,
    radii: ArrayLike,
    n_per_image: int = 1000,
    centers: str | Sequence[str] | None = None,
    markers: Sequence[str] = (),
    obs_keys: Sequence[str] | None = None,
    states: "Data | None" = None,
    client: Client = None,
    rng: Seed = 0,
    table_key: str | None = None,
) -> AnnData:
    """Draw random cells from each image, with their neighbours counted among all of its cells.

    Parameters
    ----------
    data
        A list of per-slide stores, or a cell table.
    cluster_key
        A column of labels in ``obs``, or a boolean table in ``obsm`` when cells carry several labels.
    radii
        Distances in µm.
    n_per_image
        The most cells to draw from each image.
    centers
        Draw only cells with any of these labels.
    markers
        Variables to bring along in ``X``, to serve as outcomes.
    obs_keys
        The ``obs`` columns to bring along. By default, all.
    states
        A result of :func:`~nichelink.pp.cell_states`, to label cells that don't carry the states yet.
    client
        A ``dask.distributed.Client`` to run on. By default, threads.
    rng
        The seed.
    table_key
        The table to use, when `data` is a SpatialData.

    Returns
    -------
    A cell table with the same design and with ``obsm["neighborhoods"]``, ready for any model.

    Examples
    --------
    >>> drawn = nl.tl.sample_cells(cells, "phenotype", radii=[30], centers="Tumor", n_per_image=100)
    >>> drawn.obsm["neighborhoods"].shape
    (4000, 7)
    """
    radii, markers = as_radii(radii), as_list(markers)
    require_count("n_per_image", n_per_image, 1)
    slides = Slides(data, table_key, client, cluster_key, states)
    labeling, seed = slides.labeling, int(np.random.default_rng(rng).integers(2**63))
    centers = as_list(() if centers is None else centers)
    for label in centers:
        require_key(label, labeling.names, f"the labels of {cluster_key!r}")
    entry = describe_counts(cluster_key, radii, labeling.names)

    def draw(cohort: Cohort) -> tuple[pd.DataFrame, list[np.ndarray]]:
        members = labeling.of(cohort).members
        image, names = cohort.images
        if centers:
            image = np.where(members @ np.isin(labeling.names, centers).astype(np.int32), image, -1)
        rows = _lowest_tickets(cohort.tickets(seed), group_rows(image, len(names)), n_per_image)
        adata = cohort.adata
        keys = adata.obs.columns if obs_keys is None else dict.fromkeys([*cohort.design.columns(), *obs_keys])
        obs = pd.DataFrame({key: column(adata, key).iloc[rows].array for key in keys}, index=range(len(rows)))
        X = dense(matrix(adata, None)[rows][:, marker_columns(adata, markers)]) if markers else np.empty((len(rows), 0))
        counts = neighbor_counts(cohort, members, radii, None)[rows]
        return obs, [X, cohort.coordinates[rows], counts.reshape(len(rows), len(entry["features"]))]

    tables, arrays = zip(*slides.map(draw, "Drawing cells"), strict=True)
    obs = concat_rows(tables).rename(index=str)
    X, position, counts = map(np.concatenate, zip(*arrays, strict=True))
    design = replace(slides.design, microns_per_unit=1.0, spatial_key="spatial", coordinate_system=None)
    return AnnData(
        X,
        obs=obs,
        var=pd.DataFrame(index=pd.Index(markers, dtype=object)),
        obsm={
            "spatial": position,
            "neighborhoods": frame(counts, list(entry["features"]["feature"]), obs.index),
        },
        uns={STUDY_KEY: design.record(), "neighborhoods": entry},
    )


def _lowest_tickets(tickets: Array, images: Groups, n: int) -> Array:
    """Return the rows, in order, that hold each image's `n` lowest tickets."""
    by_image = np.split(images.rows, images.offsets[1:-1])
    drawn = [rows[np.argpartition(tickets[rows], n)[:n]] if len(rows) > n else rows for rows in by_image]
    return np.sort(np.concatenate(drawn))
