"""Each cell's recurrent cellular neighbourhood (RCN), given the centroids."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse
from scipy.spatial.distance import cdist

from nichelink._data.cohort import Cohort
from nichelink._data.factors import Factor
from nichelink._data.labeling import Labeling
from nichelink._data.neighbors import neighbor_counts, neighbor_sums
from nichelink._data.rcn_fits import FIT_SUFFIX, current_names, fit_column
from nichelink._data.representations import Representation
from nichelink._data.states import States
from nichelink._results.rcn import RcnRecord
from nichelink._results.reading import read
from nichelink._utils.checks import listing, require_room, warn
from nichelink._utils.groups import group_sums, one_group, ratio
from nichelink._utils.parallel import chunks, run
from nichelink._utils.types import Array

_ONE_PATIENT_SHARE = 0.5
_OTHER_SCALE = 4
"""A ratio of SDs that tissue alone hardly gives."""
_VALUES_PER_CHUNK = 2**20
_CELLS_PER_CHUNK = 2**14


@dataclass(frozen=True)
class Neighborhood:
    """The labels around each cell, as an RCN's input."""

    labeling: Labeling
    radius: float
    connectivity_key: str | None = None
    within: str | None = None
    kept: Array | None = None
    """The counts, if the cohort is one table and they have been made."""

    def counts(self, cohort: Cohort) -> Array:
        """Count each label, and last all cells, around each cell, itself included."""
        if self.kept is not None:
            return self.kept
        members = self.labeling.of(cohort).members
        require_room(4 * members.shape[0] * (members.shape[1] + 1), "The neighbour counts", "Pass a list of slides")
        members = sparse.hstack([members, one_group(members.shape[0])], format="csr")
        radii = np.array([self.radius], float)
        counts = neighbor_counts(cohort, members, radii, self.connectivity_key, self.within)[:, 0]

        def add_own_labels(rows: slice) -> None:
            counts[rows] += members[rows].toarray()

        run(add_own_labels, chunks(len(counts), _VALUES_PER_CHUNK / counts.shape[1]), "Counting neighbours")
        return counts

    def sample(self, cohort: Cohort, rows: Array) -> tuple[sparse.csr_array, Array]:
        """Return some cells' own labels, and their counts."""
        return self.labeling.of(cohort).members[rows], self.counts(cohort).take(rows, axis=0)

    def nearest(self, cohort: Cohort, centroids: Array) -> tuple[Array, float]:
        """Return each cell's RCN, and the sum of squared distances to the centroids."""
        from nichelink._stats import kmeans  # Most callers of this module don't need it, nor what it imports.

        counts = self.counts(cohort)
        codes = np.empty(len(counts), np.int16)

        def label(rows: slice) -> float:
            codes[rows], squared = kmeans.assign(means_of(counts[rows]), centroids)
            return float(squared.sum())

        return codes, sum(run(label, chunks(len(counts), _CELLS_PER_CHUNK), "Assigning RCNs"))

    def summed_shares(self, cohort: Cohort, codes: Array, n_rcns: int) -> Array:
        """Return RCNs × labels: the shares around each cell, summed over an RCN's cells."""
        counts = self.counts(cohort)
        parts = chunks(len(counts), _VALUES_PER_CHUNK / counts.shape[1])
        return np.sum([group_sums(means_of(counts[rows]), codes[rows], n_rcns) for rows in parts], axis=0)


@dataclass(frozen=True)
class FeatureNeighborhood:
    """The features around each cell, as an RCN's input. Cells × features are never held whole."""

    representation: Representation
    radius: float
    connectivity_key: str | None = None
    within: str | None = None

    def sample(self, cohort: Cohort, rows: Array) -> tuple[Array, Array]:
        """Return some cells' own values, and their sums with a last column that counts the cells."""
        own = np.empty((len(rows), len(self.representation.names)))
        sums = np.column_stack([own, self._n_cells(cohort)[rows]])
        for part, values, around in self._sums(cohort):
            own[:, part], sums[:, :-1][:, part] = values[rows], around[rows]
        return own, sums

    def nearest(self, cohort: Cohort, centroids: Array) -> tuple[Array, float]:
        """Return each cell's RCN, and the sum of squared distances to the centroids."""
        require_room(8 * cohort.adata.n_obs * len(centroids), "The distances to the RCNs", "Pass a list of slides")
        n_cells = self._n_cells(cohort)
        squared = np.zeros((len(n_cells), len(centroids)))
        # A squared distance is a sum over the features, so it can be gathered a few of them at a time.
        for part, _, around in self._sums(cohort):
            around /= n_cells
            for rows in chunks(len(around), _CELLS_PER_CHUNK):
                squared[rows] += cdist(around[rows], centroids[:, part], "sqeuclidean")
        return squared.argmin(axis=1).astype(np.int16), float(squared.min(axis=1).sum())

    def _n_cells(self, cohort: Cohort) -> Array:
        """Return a column that counts the cells around each cell, itself included."""
        everyone, radii = one_group(cohort.adata.n_obs), np.array([self.radius], float)
        return 1 + neighbor_counts(cohort, everyone, radii, self.connectivity_key, self.within)[:, 0]

    def _sums(self, cohort: Cohort) -> Iterator[tuple[slice, Array, Array]]:
        """Yield runs of features, with their values and their sums around each cell, itself included."""
        radii = np.array([self.radius], float)
        for part, values in self.representation.blocks(cohort.adata):
            around = neighbor_sums(cohort, values, radii, self.connectivity_key, self.within)[:, 0]
            around += values
            yield part, values, around


class FittedRcns(NamedTuple):
    """One table's RCNs, ready to be applied to others."""

    record: RcnRecord
    names: list[str]
    """What the user calls each."""

    @classmethod
    def of(cls, source: AnnData, key: str) -> Self:
        """Read a result of `tl.rcn`."""
        record = read(source, None, key, RcnRecord)
        return cls(record, current_names(source, key, record))

    @property
    def representation(self) -> Representation | None:
        """The features on which they were fitted, unless that was labels."""
        features = self.record.features
        if features is None:
            return None
        return Representation(str(self.record.params.use_rep), features.names, features.pca_variances)

    def assign(self, cohort: Cohort, cluster_key: str, states: States | None) -> Array:
        """Return the number of each cell's nearest centroid. RCNs of features need no labels."""
        params, centroids = self.record.params, self.record.centroids
        reach = (params.radius, params.connectivity_key, params.within)
        if (representation := self.representation) is None:
            return Neighborhood(Labeling(cluster_key, self.record.labels, states), *reach).nearest(cohort, centroids)[0]
        representation.require_same_axes(representation.in_table(cohort.adata))
        return FeatureNeighborhood(representation, *reach).nearest(cohort, centroids)[0]

    def require_same_scale(self, cohort: Cohort) -> None:
        """Refuse features that vary far more or less than those that were fitted, and tell the user of a shift."""
        features, representation = self.record.features, self.representation
        if features is None or representation is None:
            return
        representation.require_same_axes(representation.in_table(cohort.adata))
        means, variances = representation.moments(cohort.adata)
        times = np.sqrt(variances.sum() / features.cell_variance)
        if not 1 / _OTHER_SCALE < times < _OTHER_SCALE:
            raise ValueError(
                f"{representation.use_rep!r} varies {times:.2g} times as much as where the RCNs were fitted, so it is "
                "on another scale. Normalise and transform both cohorts alike."
            )
        shift = np.linalg.norm(means - self.record.overall) / np.linalg.norm(features.spread)
        if shift > 1:
            warn(
                f"{representation.use_rep!r} lies {shift:.1f} SD from where the RCNs were fitted. If that comes from "
                "staining or sequencing, and not from the tissue, cells get the wrong RCNs. Integrate the cohorts."
            )

    def named(self, codes: Array) -> Factor:
        """Give numbered RCNs their names, which joins those that the user merged."""
        merged, names = pd.factorize(np.array(self.names, object))
        return Factor(merged.astype(np.int16)[codes], list(names))

    def columns(self, key: str, codes: Array) -> dict[str, Any]:
        """Return the cells' columns for ``obs``."""
        return {key: self.named(codes).categorical(), key + FIT_SUFFIX: fit_column(codes, self.record)}


def means_of(sums: Array) -> Array:
    """Divide each label's count, or each feature's sum, by the number of cells in the last column."""
    means = sums[:, :-1].astype(np.float64)
    means /= sums[:, -1:].astype(np.float64)
    return means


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
