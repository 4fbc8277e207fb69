"""Recurrent cellular neighbourhoods."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from nichelink._data.cohort import Cohort
from nichelink._data.factors import Factor
from nichelink._data.niches import FeatureNeighborhood, FittedRcns, Neighborhood, describe_clusters, means_of
from nichelink._data.rcn_fits import FIT_SUFFIX, fit_of, rcn_names
from nichelink._data.regions import describe_regions
from nichelink._data.representations import Representation
from nichelink._results.keys import check_key
from nichelink._results.rcn import RcnFeatures, RcnParams, RcnRecord
from nichelink._results.writing import Edits, write
from nichelink._slides.pieces import Slides
from nichelink._slides.sources import Source
from nichelink._stats import kmeans
from nichelink._stats.niche_count import Surroundings
from nichelink._stats.niche_fits import fit_by_count, fit_by_elbow
from nichelink._stats.resampling import as_seed
from nichelink._utils.checks import listing, require_count, require_positive, warn
from nichelink._utils.groups import cross_counts, ratio
from nichelink._utils.parallel import Client, serial_blas
from nichelink._utils.types import Array, Data, Seed

_RADIUS = 60

_MOST_VALUES_SAMPLED = 15_000_000
"""The fit holds several dense copies of its sample, so with many features it takes fewer cells."""
_MOSTLY = 0.5


class _Sample(NamedTuple):
    number: Array
    """Each cell's random number, which orders the sample alike however the cohort is cut."""
    own: sparse.csr_array | Array
    """Each cell's own labels or features."""
    sums: Array
    """Those of its neighbourhood, and last its number of cells."""
    image: Factor
    patient: Factor


def _sample(cohort: Cohort, clustered: Neighborhood | FeatureNeighborhood, chance: float, seed: int) -> _Sample:
    numbers = cohort.random_numbers(seed)
    rows = np.flatnonzero(numbers < chance)
    rows = rows[np.argsort(numbers[rows])]
    image, patient = (Factor(each.codes[rows], each.names) for each in (cohort.images, cohort.patients))
    own, sums = clustered.sample(cohort, rows)
    return _Sample(numbers[rows], own, sums, image, patient)


def _pooled(samples: list[_Sample]) -> _Sample:
    """Join the pieces' samples, each of which is in random order already."""
    if len(samples) == 1:
        return samples[0]
    number, own, sums, image, patient = zip(*samples, strict=True)
    order = np.argsort(np.concatenate(number), kind="stable")
    return _Sample(
        np.concatenate(number)[order],
        (sparse.vstack(own, format="csr") if sparse.issparse(own[0]) else np.concatenate(own))[order],
        np.concatenate(sums)[order],
        _joined(image, order),
        _joined(patient, order),
    )


def _joined(pieces: Sequence[Factor], order: Array) -> Factor:
    codes, names = pd.factorize(np.concatenate([np.array(each.names, object)[each.codes] for each in pieces]))
    return Factor(codes[order], list(names))


def _shared_representation(slides: Slides, use_rep: str) -> Representation:
    """Return the features, once it is clear that they mean the same in every piece."""
    if use_rep == slides.design.spatial_key:
        raise ValueError(f"obsm[{use_rep!r}] holds the coordinates. Pass features, such as 'X_pca' or 'X'.")

    def survey(cohort: Cohort) -> tuple[Representation, bool]:
        found = Representation.of(cohort.adata, use_rep)
        return found, found.are_counts(cohort.adata)

    surveys = slides.map(survey, "Checking features") if slides.cohort is None else [survey(slides.cohort)]
    pieces, are_counts = zip(*surveys, strict=True)
    first = next((piece for piece in pieces if piece.pca_variances is not None), pieces[0])
    for piece in pieces:
        if differing := set(first.names) ^ set(piece.names):
            raise ValueError(f"Only some slides have {listing(sorted(differing))} in {use_rep!r}. Keep what all share.")
        first.require_same_axes(piece)
    if any(are_counts):
        warn(
            "`X` holds raw counts, so these RCNs follow the depth of counting and the few most abundant genes. "
            "Normalise them first, with scanpy's pp.normalize_total and pp.log1p."
        )
    return first


class _Assigned(NamedTuple):
    codes: Array | None
    inertia: float
    images: pd.DataFrame
    patients: list[str]
    """Each image's."""
    sizes: Array
    """Images × RCNs."""
    summed_shares: Array | None
    """RCNs × labels, where the labels only describe the RCNs."""


def _assign(
    cohort: Cohort,
    clustered: Neighborhood | FeatureNeighborhood,
    describing: Neighborhood | None,
    centroids: Array,
    in_memory: bool,
) -> _Assigned:
    codes, inertia = clustered.nearest(cohort, centroids)
    shares = None if describing is None else describing.summed_shares(cohort, codes, len(centroids))
    image, names = cohort.images
    sizes = cross_counts(image, len(names), codes, len(centroids))
    images = describe_regions(cohort, cohort.images, [] if in_memory else None)
    return _Assigned(codes if in_memory else None, inertia, images, cohort.patient_of(cohort.images), sizes, shares)


def _describe_features(
    representation: Representation, sample: _Sample, assigned: list[_Assigned], by_size: Array
) -> RcnFeatures:
    label_shares = None
    if assigned[0].summed_shares is not None:
        n_cells = sum(each.sizes.sum(axis=0) for each in assigned)
        summed = sum(each.summed_shares for each in assigned if each.summed_shares is not None)
        label_shares = ratio(summed, np.reshape(n_cells, (-1, 1)), 0)[by_size]
    # The means of a constant differ only by rounding, which must not pass for spread.
    varies = np.ptp(sample.own, axis=0) > 0
    return RcnFeatures(
        names=representation.names,
        spread=means_of(sample.sums).std(axis=0) * varies,
        cell_variance=float(sample.own.var(axis=0).sum()),
        pca_variances=representation.pca_variances,
        label_shares=label_shares,
    )


def rcn(
    data: Source,
    cluster_key: str | None = None,
    *,
    use_rep: str | None = None,
    radius: float | None = None,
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
    """Find recurrent cellular neighbourhoods (RCNs): k-means on the labels or features around each cell.

    The centroids are fitted on about 100,000 random cells of the cohort, and every cell takes the nearest.
    See :doc:`/methods/rcn`.

    Parameters
    ----------
    data
        A cell table, or a list of per-slide stores.
    cluster_key
        A column of labels in ``obs``, or a table in ``obsm``: boolean when cells carry several labels, or of shares,
        such as those of deconvolved spots. With `use_rep`, labels are optional, and only describe the RCNs.
    use_rep
        ``"X"`` or a key of ``obsm``, such as ``"X_pca"``, whose means around each cell are clustered instead of the
        labels' shares. It may have up to 500 columns. They are not rescaled, so one that varies more weighs more.
    radius
        The neighbourhood's radius in µm: 60 by default or, for the shares of spots, their first ring. It includes the
        cell itself.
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
    >>> nl.tl.rcn(cells, use_rep="X", n_clusters=4, key_added="by_markers")
    >>> nl.get.rcn_centroids(cells, "by_markers").shape == (4, cells.n_vars)
    True
    """
    check_key(data, table_key, key_added, RcnRecord, [cluster_key, use_rep, within])
    if cluster_key is None and (use_rep is None or states is not None):
        raise ValueError("Pass `cluster_key`, the key of the cells' labels or states, or else only `use_rep`.")
    if isinstance(n_clusters, str) and n_clusters != "elbow":
        raise ValueError(f'`n_clusters` must be a whole number, "elbow" or None, not {n_clusters!r}.')
    asked = None if isinstance(n_clusters, str) else n_clusters
    require_count("n_clusters", 1 if asked is None else asked, 1)
    require_count("max_clusters", max_clusters, 3)
    require_count("n_bootstraps", n_bootstraps)
    slides = Slides(data, table_key, client, cluster_key, states)
    if radius is None:
        radius = slides.default_radius(_RADIUS) if connectivity_key is None else _RADIUS
    require_positive("radius", radius)
    if connectivity_key is None:
        slides.spacing.require(radius, "radius")
    seed = as_seed(rng)
    rng = np.random.default_rng(seed)
    labels = Neighborhood(slides.labeling, radius, connectivity_key, within)
    clustered: Neighborhood | FeatureNeighborhood = labels
    sample_size = kmeans.SAMPLE_SIZE
    if use_rep is not None:
        representation = _shared_representation(slides, use_rep)
        clustered = FeatureNeighborhood(representation, radius, connectivity_key, within)
        sample_size = min(sample_size, _MOST_VALUES_SAMPLED // len(representation.names))
    elif slides.cohort is not None and client is None:
        # One table's counts are kept for the second pass. Those of many slides would not fit, and are made again.
        clustered = replace(labels, kept=labels.counts(slides.cohort))

    chance = sample_size / slides.n_cells
    draw = partial(_sample, clustered=clustered, chance=chance, seed=int(rng.integers(2**63)))
    sample = _pooled(slides.map(draw, "Sampling neighbourhoods"))
    shares = means_of(sample.sums)
    # Numbers in order of appearance don't depend on how the cohort is cut into pieces.
    image, patient = (pd.factorize(each.codes)[0] for each in (sample.image, sample.patient))

    n_distinct = kmeans.count_distinct(shares, asked or max_clusters)
    if n_distinct < (asked or 2):
        raise ValueError(
            f"The cells have only {n_distinct} distinct neighbourhoods, too few for {asked or 'several'} "
            "clusters. Lower `n_clusters`, raise `radius`, or use more labels or features."
        )
    with serial_blas():
        if asked:
            centroids, curve = kmeans.fit_centroids(shares, asked, rng), None
        else:
            fit = fit_by_elbow if n_clusters == "elbow" else fit_by_count
            centroids, curve = fit(Surroundings.of(sample.own, sample.sums, image), shares, n_distinct, rng)
        can_vary = patient.any() and len(centroids) > 1
        agreement = kmeans.stability(shares, patient, centroids, n_bootstraps if can_vary else 0, rng)

    in_memory = slides.cohort is not None
    describing = None if use_rep is None or cluster_key is None else labels
    assign = partial(_assign, clustered=clustered, describing=describing, centroids=centroids, in_memory=in_memory)
    assigned = slides.map(assign, "Assigning RCNs")
    sizes = np.vstack([each.sizes for each in assigned])
    by_size = np.argsort(-sizes.sum(axis=0), kind="stable")
    names, sizes = rcn_names(len(centroids)), sizes[:, by_size]
    params = RcnParams(
        cluster_key=cluster_key,
        states=slides.label_params().states,
        use_rep=use_rep,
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
    if isinstance(clustered, FeatureNeighborhood):
        record = replace(record, features=_describe_features(clustered.representation, sample, assigned, by_size))
        if record.clusters["one_patient"].mean() > _MOSTLY:
            warn(
                f"Most of these RCNs are one patient's, so {use_rep!r} tells patients apart more than niches. "
                "Integrate it across patients first, with Harmony or scVI for example, or cluster the cells' labels."
            )
    if not in_memory:
        images, order = slides.region_rows([each.images for each in assigned], None)
        table = images.table((sizes / sizes.sum(axis=1, keepdims=True))[order], pd.DataFrame(index=names))
        fits = Edits(obs={key_added + FIT_SUFFIX: pd.Categorical([fit_of(record)] * table.n_obs)})
        return write(table, None, key_added, record, copy=True, edits=fits)
    codes = np.empty(slides.n_cells, np.int16)
    for rows, each in zip(slides.rows, assigned, strict=True):
        codes[rows] = np.argsort(by_size)[each.codes]
    obs = FittedRcns(record, names).columns(key_added, codes)
    return write(data, table_key, key_added, record, copy=copy, obs=obs)
