"""Each cell's recurrent cellular neighbourhood (RCN), given the centroids."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from nichelink._data.cohort import Cohort
from nichelink._data.factors import Factor
from nichelink._data.labeling import Labeling
from nichelink._data.neighbors import neighbor_counts
from nichelink._data.states import States
from nichelink._stats import kmeans
from nichelink._utils.checks import listing, require_room, warn
from nichelink._utils.groups import one_group, ratio
from nichelink._utils.parallel import chunks, run
from nichelink._utils.types import Array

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


def label_shares(counts: Array) -> Array:
    return counts[:, :-1] / counts[:, -1:]


def nearest_centroids(counts: Array, centroids: Array) -> tuple[Array, float]:
    """Return each cell's RCN, and the sum of squared distances to the centroids."""
    codes = np.empty(len(counts), np.int16)

    def label(rows: slice) -> float:
        codes[rows], squared = kmeans.assign(label_shares(counts[rows]), centroids)
        return float(squared.sum())

    return codes, sum(run(label, chunks(len(counts), 2**14), "Assigning RCNs"))


def rcn_names(n: int) -> list[str]:
    """Name the RCNs."""
    return [f"RCN{i + 1}" for i in range(n)]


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
