"""Recurrent cellular neighbourhoods."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from nichelink._data.cohort import Cohort
from nichelink._data.niches import FittedRcns, Neighborhood, describe_clusters, label_shares, nearest_centroids
from nichelink._data.rcn_fits import FIT_SUFFIX, fit_of, rcn_names
from nichelink._data.regions import describe_regions
from nichelink._results.keys import check_key
from nichelink._results.rcn import RcnParams, RcnRecord
from nichelink._results.writing import Edits, write
from nichelink._slides.pieces import Slides
from nichelink._slides.sources import Source
from nichelink._slides.summaries import with_features
from nichelink._stats import kmeans
from nichelink._stats.resampling import as_seed
from nichelink._utils.checks import require_count, require_positive
from nichelink._utils.groups import cross_counts
from nichelink._utils.parallel import Client, serial_blas
from nichelink._utils.types import Array, Data, Seed


class _Sample(NamedTuple):
    number: Array
    """Each cell's random number, which orders the sample alike however the cohort is cut."""
    shares: Array
    patient: Array


def _sample(cohort: Cohort, counts: Array, chance: float, seed: int) -> _Sample:
    numbers = cohort.random_numbers(seed)
    rows = np.flatnonzero(numbers < chance)
    return _Sample(
        numbers[rows], label_shares(counts[rows]), np.array(cohort.patients.names, object)[cohort.patients.codes[rows]]
    )


class _Assigned(NamedTuple):
    codes: Array | None
    inertia: float
    images: pd.DataFrame
    patients: list[str]
    """Each image's."""
    sizes: Array
    """Images × RCNs."""


def _assign(cohort: Cohort, counts: Array, centroids: Array, in_memory: bool) -> _Assigned:
    codes, inertia = nearest_centroids(counts, centroids)
    image, names = cohort.images
    sizes = cross_counts(image, len(names), codes, len(centroids))
    images = describe_regions(cohort, cohort.images, [] if in_memory else None)
    return _Assigned(codes if in_memory else None, inertia, images, cohort.patient_of(cohort.images), sizes)


def rcn(
    data: Source,
    cluster_key: str,
    *,
    radius: float = 60,
    n_clusters: int | None = None,
    max_clusters: int = 20,
    n_bootstraps: int = 10,
    connectivity_key: str | None = None,
    within: str | None = None,
    states: "Data | None" = None,
    client: Client = None,
    rng: Seed = 0,
    table_key: str | None = None,
    key_added: str = "rcn",
    copy: bool = False,
) -> "Data | None":
    """Find recurrent cellular neighbourhoods (RCNs): k-means on the label shares around each cell, across the cohort.

    The centroids are fitted on about 100,000 random cells, and every cell takes the nearest. See :doc:`/methods/rcn`.

    Parameters
    ----------
    data
        A cell table, or a list of per-slide stores.
    cluster_key
        A column of labels in ``obs``, or a boolean table in ``obsm`` when cells carry several labels.
    radius
        The neighbourhood's radius in µm. It includes the cell itself.
    n_clusters
        The number of RCNs. By default, the elbow of the inertia.
    max_clusters
        The most clusters that the elbow tries.
    n_bootstraps
        How often to cluster again with patients resampled, to measure stability, or 0 for never.
    connectivity_key
        A graph in ``obsp``, such as squidpy's ``"spatial_connectivities"``, to use instead of `radius`.
    within
        An ``obs`` column, such as ``"tile"``, whose borders neighbours don't cross.
    states
        A result of :func:`~nichelink.pp.cell_states`, to label cells that don't carry the states yet.
    client
        A ``dask.distributed.Client`` to run on. By default, threads.
    rng
        The seed.
    table_key
        The table to use, when `data` is a SpatialData.
    key_added
        The key to write.
    copy
        Return a changed copy, and leave `data` as it is.

    Returns
    -------
    Writes ``obs[key_added]``, in which RCN1 is the largest, and the centroids to ``uns[key_added]``.
    ``obs[f"{key_added}_fit"]`` keeps each cell's number and fit, so you can rename or merge the RCNs.
    For a list of stores, returns a table of each image's RCN shares that holds that ``uns`` entry.

    Examples
    --------
    >>> nl.tl.rcn(cells, "phenotype", radius=60)
    >>> nl.get.rcn(cells)["mostly"].tolist()
    ['Tumor', 'Fibroblast', 'Tumor', 'B']
    """
    check_key(data, table_key, key_added, RcnRecord, [cluster_key, within])
    require_positive("radius", radius)
    require_count("n_clusters", 1 if n_clusters is None else n_clusters, 1)
    require_count("max_clusters", max_clusters, 3)
    require_count("n_bootstraps", n_bootstraps)
    slides = Slides(data, table_key, client, cluster_key, states)
    seed = as_seed(rng)
    rng = np.random.default_rng(seed)
    neighborhood = Neighborhood(slides.labeling, radius, connectivity_key, within)
    # One table's counts are kept for the second pass. Those of many slides would not fit, and are made again.
    kept = neighborhood.counts(slides.cohort) if slides.cohort is not None and client is None else None
    counts = neighborhood.counts if kept is None else lambda cohort: kept

    draw = partial(_sample, chance=kmeans.SAMPLE_SIZE / slides.n_cells, seed=int(rng.integers(2**63)))
    samples = slides.map(lambda cohort: draw(cohort, counts(cohort)), "Sampling neighbourhoods")
    number, shares, patient = map(np.concatenate, zip(*samples, strict=True))
    order = np.argsort(number)
    shares, patient = shares[order], pd.factorize(patient[order])[0]

    n_distinct = len(np.unique(kmeans.search_rows(shares, n_clusters or max_clusters), axis=0))
    if n_distinct < (n_clusters or 2):
        raise ValueError(
            f"The cells have only {n_distinct} distinct neighbourhoods, too few for {n_clusters or 'several'} "
            "clusters. Lower `n_clusters`, raise `radius`, or use more labels."
        )
    with serial_blas():
        curve = None if n_clusters else kmeans.inertia_curve(shares, min(max_clusters, n_distinct), rng)
        centroids = kmeans.fit_centroids(shares, n_clusters or kmeans.elbow(np.asarray(curve)), rng)
        agreement = kmeans.stability(shares, patient, centroids, n_bootstraps if patient.any() else 0, rng)

    in_memory = slides.cohort is not None
    assigned = slides.map(lambda cohort: _assign(cohort, counts(cohort), centroids, in_memory), "Assigning RCNs")
    sizes = np.vstack([each.sizes for each in assigned])
    by_size = np.argsort(-sizes.sum(axis=0), kind="stable")
    names, sizes = rcn_names(len(centroids)), sizes[:, by_size]
    params = RcnParams(
        **vars(slides.label_params()),
        radius=radius,
        n_clusters=len(names),
        max_clusters=None if n_clusters else max_clusters,
        n_bootstraps=n_bootstraps,
        connectivity_key=connectivity_key,
        within=within,
        rng=seed,
    )
    patients = [name for each in assigned for name in each.patients]
    record = RcnRecord(
        params=params,
        labels=slides.labeling.names,
        centroids=centroids[by_size],
        inertia=sum(each.inertia for each in assigned),
        elbow=curve,
        stability=agreement,
        clusters=describe_clusters(pd.DataFrame(sizes, patients, names)),
    )
    if not in_memory:
        table, order = slides.region_table([each.images for each in assigned], None)
        table = with_features(table, (sizes / sizes.sum(axis=1, keepdims=True))[order], pd.DataFrame(index=names))
        fits = Edits(obs={key_added + FIT_SUFFIX: pd.Categorical([fit_of(record)] * table.n_obs)})
        return write(table, None, key_added, record, copy=True, edits=fits)
    codes = np.empty(slides.n_cells, np.int16)
    for rows, each in zip(slides.rows, assigned, strict=True):
        codes[rows] = np.argsort(by_size)[each.codes]
    obs = FittedRcns(record, names).columns(key_added, codes)
    return write(data, table_key, key_added, record, copy=copy, obs=obs)
