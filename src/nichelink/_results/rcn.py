"""The record of `tl.rcn`."""

from dataclasses import dataclass

import pandas as pd

from nichelink._results.record import Record
from nichelink._results.tissue import LabelParams
from nichelink._utils.types import Array


@dataclass(frozen=True, kw_only=True)
class RcnParams(LabelParams):
    """The arguments of `tl.rcn`."""

    radius: float
    n_clusters: int
    """The number that was asked for, or else chosen."""
    chosen_by: str | None
    """``"niches"`` or ``"elbow"``, if the number was chosen."""
    max_clusters: int | None
    n_bootstraps: int
    connectivity_key: str | None
    within: str | None
    rng: int | None


@dataclass(frozen=True, kw_only=True)
class RcnRecord(Record):
    """The centroids of the RCNs, from the largest down."""

    tool = "tl.rcn"
    suffixes = ("_fit",)
    needs_images = True
    params: RcnParams
    labels: list[str]
    centroids: Array
    """RCNs × labels."""
    clusters: pd.DataFrame
    """Each RCN's size and largest patient, under its number."""
    stability: Array
    """Each bootstrap's adjusted Rand index."""
    overall: Array | None = None
    """Each label's share of the mean neighbourhood, in the cohort that was fitted."""
    inertia: float | None = None
    elbow: Array | None = None
    """The mean inertia of 1, 2, ... clusters, if their number was chosen."""
    is_transferred: bool = False
