"""Recurrent cellular neighbourhoods."""

from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from nichelink._data.cohort import Cohort
from nichelink._data.labeling import Labeling
from nichelink._data.niches import FittedRcns, Neighborhood, describe_clusters, label_shares, nearest_centroids
from nichelink._data.rcn_fits import FIT_SUFFIX, fit_of, rcn_names
from nichelink._data.regions import describe_regions
from nichelink._results.keys import check_key
from nichelink._results.rcn import RcnParams, RcnRecord
from nichelink._results.writing import Edits, write
from nichelink._slides.pieces import Slides
from nichelink._slides.sources import Source
from nichelink._slides.summaries import with_features
from nichelink._stats import kmeans, niche_count
from nichelink._stats.niche_count import Surroundings
from nichelink._stats.resampling import as_seed
from nichelink._utils.checks import require_count, require_positive, warn
from nichelink._utils.groups import cross_counts
from nichelink._utils.parallel import Client, serial_blas
from nichelink._utils.types import Array, Data, Seed

_NO_NICHES = "The tissue has no niches beyond chance: cells are no more like their neighbours than with shuffled labels"
_ONLY_IMAGES_DIFFER = "Within images, the tissue has no niches beyond chance. Only whole images differ"
_KINDS_OF_IMAGE = f"{_ONLY_IMAGES_DIFFER}, so these RCNs are kinds of image, and say nothing of where cells lie."


class _Sample(NamedTuple):
    number: Array
    """Each cell's random number, which orders the sample alike however the cohort is cut."""
    counts: Array
    own: sparse.csr_array
    """Each cell's own labels."""
    image: Array
    patient: Array


def _sample(cohort: Cohort, counts: Array, labeling: Labeling, chance: float, seed: int) -> _Sample:
    numbers = cohort.random_numbers(seed)
    rows = np.flatnonzero(numbers < chance)
    image, patient = (np.array(each.names, object)[each.codes[rows]] for each in (cohort.images, cohort.patients))
    return _Sample(numbers[rows], counts[rows], labeling.of(cohort).members[rows], image, patient)


def _pooled(samples: list[_Sample]) -> _Sample:
    """Join the pieces' samples in random order, and number their images and patients."""
    number, counts, own, image, patient = zip(*samples, strict=True)
    order = np.argsort(np.concatenate(number))
    return _Sample(
        np.concatenate(number)[order],
        np.concatenate(counts)[order],
        sparse.vstack(own, format="csr")[order],
        pd.factorize(np.concatenate(image)[order])[0],
        pd.factorize(np.concatenate(patient)[order])[0],
    )


def _fit_by_count(cells: Surroundings, shares: Array, most: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return a centroid for each niche, and the inertia of up to `most` clusters."""
    whole_tissue = shares.mean(axis=0, keepdims=True)
    if not niche_count.resemble_neighbors(cells, within_images=False):
        warn(f"{_NO_NICHES}, so all cells are in one RCN. Check the labels, `radius` and the unit of the coordinates.")
        return whole_tissue, np.array([shares.var(axis=0).sum()])

    group = niche_count.fine_groups(cells, rng)
    curve = kmeans.joining_curve(shares[cells.rows], group)[:most]
    niches = niche_count.find_niches(cells, group)
    if len(niches) == 1:
        warn(
            "The tissue has no niches that are distinct enough to count, so all cells are in one RCN. Try another "
            "`radius`, or set `n_clusters` to cut it up all the same."
        )
        return whole_tissue, curve

    if not niche_count.resemble_neighbors(cells, within_images=True):
        if not niche_count.images_form_kinds(cells, niches):
            warn(
                f"{_ONLY_IMAGES_DIFFER}, and by degrees, so all cells are in one RCN. To compare the images, use their "
                "labels' proportions from nl.tl.region_features."
            )
            return whole_tissue, curve
        warn(_KINDS_OF_IMAGE)
    if len(niches) > most:
        warn(f"The tissue has {len(niches)} niches, but `max_clusters` allows only {most} RCNs. Raise it to get all.")
        return kmeans.fit_centroids(shares, most, rng), curve
    return kmeans.refine(shares, niches), curve


def _fit_by_elbow(cells: Surroundings, shares: Array, most: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return as many centroids as the elbow suggests, and the inertia of up to `most` clusters."""
    if not niche_count.resemble_neighbors(cells, within_images=False):
        warn(f"{_NO_NICHES}, so these RCNs only cut up noise.")
    elif not niche_count.resemble_neighbors(cells, within_images=True):
        warn(_KINDS_OF_IMAGE)
    curve = kmeans.inertia_curve(shares, most, rng)
    return kmeans.fit_centroids(shares, kmeans.elbow(curve), rng), curve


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
    n_clusters: int | Literal["elbow"] | None = None,
    max_clusters: int = 30,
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
        The number of RCNs. By default, as many as the tissue has niches, which is one if it has none beyond chance.
        ``"elbow"`` takes the elbow of the inertia, as the melanoma paper does, which grows with `max_clusters`.
    max_clusters
        The most RCNs to choose. You are warned if the tissue has more niches.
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
    if isinstance(n_clusters, str) and n_clusters != "elbow":
        raise ValueError(f'`n_clusters` must be a whole number, "elbow" or None, not {n_clusters!r}.')
    asked = None if isinstance(n_clusters, str) else n_clusters
    require_count("n_clusters", 1 if asked is None else asked, 1)
    require_count("max_clusters", max_clusters, 3)
    require_count("n_bootstraps", n_bootstraps)
    slides = Slides(data, table_key, client, cluster_key, states)
    if connectivity_key is None:
        slides.spacing.require(radius, "radius")
    seed = as_seed(rng)
    rng = np.random.default_rng(seed)
    neighborhood = Neighborhood(slides.labeling, radius, connectivity_key, within)
    # One table's counts are kept for the second pass. Those of many slides would not fit, and are made again.
    kept = neighborhood.counts(slides.cohort) if slides.cohort is not None and client is None else None
    counts = neighborhood.counts if kept is None else lambda cohort: kept

    chance = kmeans.SAMPLE_SIZE / slides.n_cells
    draw = partial(_sample, labeling=slides.labeling, chance=chance, seed=int(rng.integers(2**63)))
    sample = _pooled(slides.map(lambda cohort: draw(cohort, counts(cohort)), "Sampling neighbourhoods"))
    shares = label_shares(sample.counts)

    n_distinct = kmeans.count_distinct(shares, asked or max_clusters)
    if n_distinct < (asked or 2):
        raise ValueError(
            f"The cells have only {n_distinct} distinct neighbourhoods, too few for {asked or 'several'} "
            "clusters. Lower `n_clusters`, raise `radius`, or use more labels."
        )
    with serial_blas():
        if asked:
            centroids, curve = kmeans.fit_centroids(shares, asked, rng), None
        else:
            fit = _fit_by_elbow if n_clusters == "elbow" else _fit_by_count
            centroids, curve = fit(Surroundings.of(sample.own, sample.counts, sample.image), shares, n_distinct, rng)
        can_vary = sample.patient.any() and len(centroids) > 1
        agreement = kmeans.stability(shares, sample.patient, centroids, n_bootstraps if can_vary else 0, rng)

    in_memory = slides.cohort is not None
    assigned = slides.map(lambda cohort: _assign(cohort, counts(cohort), centroids, in_memory), "Assigning RCNs")
    sizes = np.vstack([each.sizes for each in assigned])
    by_size = np.argsort(-sizes.sum(axis=0), kind="stable")
    names, sizes = rcn_names(len(centroids)), sizes[:, by_size]
    params = RcnParams(
        **vars(slides.label_params()),
        radius=radius,
        n_clusters=len(names),
        chosen_by=None if asked else "elbow" if n_clusters == "elbow" else "niches",
        max_clusters=None if asked else max_clusters,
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
        overall=shares.mean(axis=0),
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
