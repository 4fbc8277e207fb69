"""Recurrent cellular neighbourhoods."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from nichelink import _store
from nichelink._checks import listing, require_count, require_positive, require_room, warn
from nichelink._cohort import Cohort, Factor
from nichelink._groups import cross_counts, one_group, ratio
from nichelink._parallel import Client, chunks, run, serial_blas
from nichelink._regions import describe_regions
from nichelink._slides import Labeling, Slides, Source
from nichelink._states import States
from nichelink._stats import kmeans
from nichelink._types import Array, Data, Seed
from nichelink.tl._graph import neighbor_counts
from nichelink.tl._summaries import with_features

_ONE_PATIENT_SHARE = 0.5


@dataclass(frozen=True)
class Neighborhood:
    """What an RCN's input is made from."""

    labeling: Labeling
    radius: float
    connectivity_key: str | None = None
    within: str | None = None

    @classmethod
    def stored(cls, entry: Mapping[str, Any], labeling: Labeling) -> "Neighborhood":
        """Read the settings of a result of `tl.rcn`."""
        params = entry["params"]
        labeling = Labeling(labeling.cluster_key, list(entry["labels"]), labeling.states)
        return cls(labeling, params["radius"], params.get("connectivity_key"), params.get("within"))

    def counts(self, cohort: Cohort) -> Array:
        """Count each label, and last all cells, around each cell, itself included."""
        members = self.labeling.of(cohort).members
        require_room(4 * members.shape[0] * (members.shape[1] + 1), "The neighbour counts", "Pass a list of slides")
        members = sparse.hstack([members, one_group(members.shape[0])], format="csr")
        radii = np.array([self.radius], float)
        counts = neighbor_counts(cohort, members, radii, self.connectivity_key, self.within)[:, 0]

        def add_own_labels(rows: slice) -> None:
            counts[rows] += members[rows].toarray()

        run(add_own_labels, chunks(len(counts), 2**20 / counts.shape[1]), "Counting neighbours")
        return counts


def _shares(counts: Array) -> Array:
    return counts[:, :-1] / counts[:, -1:]


def nearest_centroids(counts: Array, centroids: Array) -> tuple[Array, float]:
    """Return each cell's RCN, and the sum of squared distances to the centroids."""
    codes = np.empty(len(counts), np.int16)

    def label(rows: slice) -> float:
        codes[rows], squared = kmeans.assign(_shares(counts[rows]), centroids)
        return float(squared.sum())

    return codes, sum(run(label, chunks(len(counts), 2**14), "Assigning RCNs"))


def rcn_names(n: int) -> list[str]:
    """Name the RCNs."""
    return [f"RCN{i + 1}" for i in range(n)]


class _Sample(NamedTuple):
    ticket: Array
    shares: Array
    patient: Array


def _sample(cohort: Cohort, counts: Array, chance: float, seed: int) -> _Sample:
    tickets = cohort.tickets(seed)
    rows = np.flatnonzero(tickets < chance)
    return _Sample(
        tickets[rows], _shares(counts[rows]), np.array(cohort.patients.names, object)[cohort.patients.codes[rows]]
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
    For a list of stores, returns a table of each image's RCN shares that holds that ``uns`` entry.

    Examples
    --------
    >>> nl.tl.rcn(cells, "phenotype", radius=60)
    >>> nl.get.rcn(cells)["mostly"].tolist()
    ['Tumor', 'Fibroblast', 'Tumor', 'B']
    """
    _store.check_key(data, table_key, key_added)
    require_positive("radius", radius)
    require_count("n_clusters", 1 if n_clusters is None else n_clusters, 1)
    require_count("max_clusters", max_clusters, 3)
    require_count("n_bootstraps", n_bootstraps)
    slides = Slides(data, table_key, client, cluster_key, states)
    rng = np.random.default_rng(rng)
    neighborhood = Neighborhood(slides.labeling, radius, connectivity_key, within)
    # One table's counts are kept for the second pass. Those of many slides would not fit, and are made again.
    kept = neighborhood.counts(slides.cohort) if slides.cohort is not None and client is None else None
    counts = neighborhood.counts if kept is None else lambda cohort: kept

    draw = partial(_sample, chance=kmeans.SAMPLE_SIZE / slides.n_cells, seed=int(rng.integers(2**63)))
    samples = slides.map(lambda cohort: draw(cohort, counts(cohort)), "Sampling neighbourhoods")
    ticket, shares, patient = map(np.concatenate, zip(*samples, strict=True))
    order = np.argsort(ticket)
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
    params = {
        "cluster_key": cluster_key,
        "radius": radius,
        "n_clusters": len(names),
        "connectivity_key": connectivity_key,
        "within": within,
    }
    entry = _store.result(
        "tl.rcn",
        params,
        labels=slides.labeling.names,
        centroids=centroids[by_size],
        inertia=sum(each.inertia for each in assigned),
        elbow=curve,
        stability=agreement,
        clusters=describe_clusters(pd.DataFrame(sizes, [name for each in assigned for name in each.patients], names)),
    )
    if not in_memory:
        table, order = slides.region_table([each.images for each in assigned], None)
        table = with_features(table, (sizes / sizes.sum(axis=1, keepdims=True))[order], pd.DataFrame(index=names))
        return _store.write(table, None, copy=True, uns={key_added: entry})
    codes = np.empty(slides.n_cells, np.int16)
    for rows, each in zip(slides.rows, assigned, strict=True):
        codes[rows] = np.argsort(by_size)[each.codes]
    return _store.write(
        data, table_key, copy=copy, obs={key_added: Factor(codes, names).categorical()}, uns={key_added: entry}
    )


def transfer_rcn(cohort: Cohort, entry: Mapping[str, Any], states: States | None) -> pd.Categorical:
    """Give each cell the nearest of another cohort's centroids."""
    key, wanted = entry["params"]["cluster_key"], list(entry["labels"])
    if states is None:
        ours = cohort.labels(key).names
        if missing := [name for name in wanted if name not in ours]:
            raise ValueError(
                f"This cohort lacks the labels {listing(missing)}, which the RCNs were fitted on. Rename its labels "
                f"or, if they are truly absent, add them with obs[{key!r}].cat.add_categories."
            )
        if extra := [name for name in ours if name not in wanted]:
            warn(f"The RCNs were fitted without {listing(extra)}, so those cells count only in the totals.")
    counts = Neighborhood.stored(entry, Labeling(key, wanted, states)).counts(cohort)
    return Factor(nearest_centroids(counts, entry["centroids"])[0], rcn_names(len(entry["centroids"]))).categorical()


def describe_clusters(sizes: pd.DataFrame) -> pd.DataFrame:
    """Tabulate the RCNs from each image's counts, indexed by patient, and flag any that is mostly one patient's."""
    by_patient = sizes.groupby(level=0, observed=True).sum()
    table = pd.DataFrame(
        {"rcn": sizes.columns, "n_cells": sizes.sum().to_numpy(), "top_patient": by_patient.idxmax().to_numpy()}
    )
    table["top_patient_share"] = ratio(by_patient.max().to_numpy(), table["n_cells"].to_numpy())
    table["one_patient"] = (table["top_patient_share"] > _ONE_PATIENT_SHARE) & (len(by_patient) > 2)
    if table["one_patient"].any():
        warn(
            f"Over half the cells of {listing(table['rcn'][table['one_patient']])} come from one patient, so it may "
            "not recur. See nl.get.rcn."
        )
    return table
