"""Each cell's recurrent cellular neighbourhood (RCN), given the centroids."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from nichelink._data.cohort import Cohort
from nichelink._data.factors import Factor
from nichelink._data.labeling import Labeling
from nichelink._data.neighbors import neighbor_counts
from nichelink._data.rcn_fits import FIT_SUFFIX, current_names, fit_column
from nichelink._data.states import States
from nichelink._results.rcn import RcnRecord
from nichelink._results.reading import read
from nichelink._stats import kmeans
from nichelink._utils.checks import listing, require_room, warn
from nichelink._utils.groups import one_group, ratio
from nichelink._utils.parallel import chunks, run
from nichelink._utils.types import Array

_ONE_PATIENT_SHARE = 0.5
_VALUES_PER_CHUNK = 2**20
_CELLS_PER_CHUNK = 2**14


@dataclass(frozen=True)
class Neighborhood:
    """What an RCN's input is made from."""

    labeling: Labeling
    radius: float
    connectivity_key: str | None = None
    within: str | None = None

    def counts(self, cohort: Cohort) -> Array:
        """Count each label, and last all cells, around each cell, itself included."""
        members = self.labeling.of(cohort).members
        require_room(4 * members.shape[0] * (members.shape[1] + 1), "The neighbour counts", "Pass a list of slides")
        members = sparse.hstack([members, one_group(members.shape[0])], format="csr")
        radii = np.array([self.radius], float)
        counts = neighbor_counts(cohort, members, radii, self.connectivity_key, self.within)[:, 0]

        def add_own_labels(rows: slice) -> None:
            counts[rows] += members[rows].toarray()

        run(add_own_labels, chunks(len(counts), _VALUES_PER_CHUNK / counts.shape[1]), "Counting neighbours")
        return counts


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

    def assign(self, cohort: Cohort, cluster_key: str, states: States | None) -> Array:
        """Return the number of each cell's nearest centroid."""
        params = self.record.params
        labeling = Labeling(cluster_key, self.record.labels, states)
        counts = Neighborhood(labeling, params.radius, params.connectivity_key, params.within).counts(cohort)
        return nearest_centroids(counts, self.record.centroids)[0]

    def named(self, codes: Array) -> Factor:
        """Give numbered RCNs their names, which joins those that the user merged."""
        merged, names = pd.factorize(np.array(self.names, object))
        return Factor(merged.astype(np.int16)[codes], list(names))

    def columns(self, key: str, codes: Array) -> dict[str, Any]:
        """Return the cells' columns for ``obs``."""
        return {key: self.named(codes).categorical(), key + FIT_SUFFIX: fit_column(codes, self.record)}


def label_shares(counts: Array) -> Array:
    """Divide each label's count by that of all cells."""
    return counts[:, :-1] / counts[:, -1:]


def nearest_centroids(counts: Array, centroids: Array) -> tuple[Array, float]:
    """Return each cell's RCN, and the sum of squared distances to the centroids."""
    codes = np.empty(len(counts), np.int16)

    def label(rows: slice) -> float:
        codes[rows], squared = kmeans.assign(label_shares(counts[rows]), centroids)
        return float(squared.sum())

    return codes, sum(run(label, chunks(len(counts), _CELLS_PER_CHUNK), "Assigning RCNs"))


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
