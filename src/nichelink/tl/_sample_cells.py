"""Draw cells, with their neighbourhoods, from a cohort too large to model whole."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike

from nichelink._data.calls import marker_columns
from nichelink._data.cohort import Cohort
from nichelink._data.columns import plain_column
from nichelink._data.discs import shares_key, shares_table
from nichelink._data.labeling import Labeling
from nichelink._data.matrices import read_dense, stored_matrix
from nichelink._data.neighbors import describe_counts
from nichelink._data.outlines import Window, WindowArgument, disc_shares, outlines_of, window_name
from nichelink._data.rcn_fits import FIT_SUFFIX, keys_with_fits
from nichelink._results.design import STUDY_KEY
from nichelink._results.frames import frame
from nichelink._results.tissue import NeighborhoodsParams, SampleParams, SampleRecord
from nichelink._results.writing import write
from nichelink._slides.joining import concat_rows
from nichelink._slides.pieces import Slides
from nichelink._slides.sources import Source
from nichelink._spatial.surroundings import count_around
from nichelink._stats.resampling import as_seed
from nichelink._utils.checks import as_list, as_list_or_none, as_radii, require_count, require_key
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
    markers: str | Sequence[str] = (),
    obs_keys: str | Sequence[str] | None = None,
    window: "WindowArgument | None" = "tissue",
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
        A column of labels in ``obs``, or a table in ``obsm``: boolean when cells carry several labels, or of
        :doc:`shares </methods/shares>`.
    radii
        Distances in µm.
    n_per_image
        The most cells to draw from each image.
    centers
        Draw only cells with any of these labels. With shares, a row counts as such a cell with the chance of its
        share.
    markers
        Variables to bring along in ``X``, to serve as outcomes.
    obs_keys
        The ``obs`` columns to bring along. By default, all.
    window
        The tissue's outline, by which models and tests allow for the part of each disc outside it: ``"tissue"`` to
        estimate it from the cells, ``"box"``, or polygons. To them, a cell outside it has missing values.
        With None they read the counts as they are, as the NSCLC paper does.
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
    require_count("n_per_image", n_per_image, 1)
    slides = Slides(data, table_key, client, cluster_key, states)
    outline = None if window is None else slides.window(window)
    params = SampleParams(
        **vars(slides.label_params()),
        radii=as_radii(radii),
        n_per_image=n_per_image,
        centers=as_list_or_none(centers) or [],
        markers=as_list(markers),
        obs_keys=as_list_or_none(obs_keys),
        window=None if outline is None else window_name(outline),
        rng=as_seed(rng),
    )
    slides.spacing.require(params.radii, "radii")
    labeling = slides.labeling
    for label in params.centers:
        require_key(label, labeling.names, f"the labels of {cluster_key!r}")
    counted = describe_counts(
        NeighborhoodsParams(cluster_key=cluster_key, radii=params.radii, window=params.window), labeling.names
    )

    pieces = slides.map(partial(_draw, labeling=labeling, params=params, window=outline), "Drawing cells")
    obs = concat_rows([piece.obs for piece in pieces]).rename(index=str)
    drawn = AnnData(
        np.concatenate([piece.X for piece in pieces]),
        obs=obs,
        var=pd.DataFrame(index=pd.Index(params.markers, dtype=object)),
        obsm={"spatial": np.concatenate([piece.coordinates for piece in pieces])},
        uns={STUDY_KEY: slides.design.in_microns().record()},
    )
    counts = frame(np.concatenate([piece.counts for piece in pieces]), list(counted.features["feature"]), obs.index)
    obsm = {"neighborhoods": counts}
    if outline is not None:
        shares = np.concatenate([piece.shares for piece in pieces])
        obsm[shares_key("neighborhoods")] = shares_table(shares, params.radii, obs.index, of_sums=labeling.are_shares)
    write(drawn, None, "neighborhoods", counted, copy=False, obsm=obsm)
    write(drawn, None, "sample_cells", SampleRecord(params=params, design=slides.design), copy=False)
    return drawn


class _Drawn(NamedTuple):
    obs: pd.DataFrame
    X: Array
    coordinates: Array
    counts: Array
    shares: Array
    """Of each disc in the tissue."""


def _draw(cohort: Cohort, labeling: Labeling, params: SampleParams, window: Window | None) -> _Drawn:
    adata = cohort.adata
    members = labeling.of(cohort).members
    (image, images), candidates = cohort.images, cohort.rows_by_image
    seed = int(np.random.default_rng(params.rng).integers(2**63))
    if params.centers:
        share = members @ np.isin(labeling.names, params.centers).astype(np.int32)
        is_center = share > (cohort.random_numbers(seed + 1) if labeling.are_shares else 0)
        candidates = group_rows(np.where(is_center, image, -1), len(images))
    rows = _lowest_per_image(cohort.random_numbers(seed), candidates, params.n_per_image)

    keys = list(adata.obs.columns)
    if params.obs_keys is not None:
        keys = [*cohort.design.columns(), *params.obs_keys, *(key + FIT_SUFFIX for key in keys_with_fits(adata))]
    obs = pd.DataFrame({key: plain_column(adata, key).iloc[rows].array for key in keys}, index=range(len(rows)))
    X = np.empty((len(rows), 0))
    if params.markers:
        X = read_dense(stored_matrix(adata, None), rows, np.array(marker_columns(adata, params.markers)))
    counts = count_around(cohort.coordinates, image, cohort.rows_by_image, members, params.radii, rows)
    counts = counts.reshape(len(rows), len(params.radii) * len(labeling.names))
    shares = np.empty(0) if window is None else disc_shares(cohort, outlines_of(cohort, window), params.radii, rows)
    return _Drawn(obs, X, cohort.coordinates[rows], counts, shares)


def _lowest_per_image(numbers: Array, images: Groups, n: int) -> Array:
    """Return the rows, in order, that hold each image's `n` lowest numbers."""
    by_image = np.split(images.rows, images.offsets[1:-1])
    drawn = [rows[np.argpartition(numbers[rows], n)[:n]] if len(rows) > n else rows for rows in by_image]
    return np.sort(np.concatenate(drawn))
