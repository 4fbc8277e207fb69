"""Results of `tl.rcn`."""

import numpy as np
import pandas as pd

from nichelink._data.rcn_fits import distinct_names
from nichelink._results.frames import plain
from nichelink._results.rcn import RcnRecord
from nichelink._results.reading import read, required
from nichelink._results.tables import table_of
from nichelink._utils.types import Data


def rcn(data: Data, key: str = "rcn", *, table_key: str | None = None) -> pd.DataFrame:
    """Describe each RCN.

    Parameters
    ----------
    data
        The table that holds the result.
    key
        The result's key.
    table_key
        The table to use, when `data` is a SpatialData.

    Returns
    -------
    Each RCN's size, the label that it is ``mostly`` made of, and its largest patient. ``one_patient`` marks an RCN
    of which that patient has over half. ``stability`` is the whole clustering's mean adjusted Rand index when patients
    are resampled: 1 is the same again, and 0 is chance.

    Examples
    --------
    >>> nl.get.rcn(cells)["one_patient"].tolist()
    [False, False, False, False]
    """
    record = read(data, table_key, key, RcnRecord)
    table = plain(record.clusters).drop(columns="rcn")
    table.index = pd.Index(distinct_names(table_of(data, table_key), key, record), name="rcn")
    table.insert(0, "mostly", np.asarray(record.labels)[record.centroids.argmax(axis=1)])
    return table.assign(stability=pd.Series(record.stability, dtype=float).mean())


def rcn_centroids(data: Data, key: str = "rcn", *, table_key: str | None = None) -> pd.DataFrame:
    """Return each label's share of each RCN's typical neighbourhood.

    Parameters
    ----------
    data
        The table that holds the result.
    key
        The result's key.
    table_key
        The table to use, when `data` is a SpatialData.

    Returns
    -------
    A row per RCN, and a column per label.

    Examples
    --------
    >>> bool(nl.get.rcn_centroids(cells).loc["RCN1", "Tumor"] > 0.7)
    True
    """
    record = read(data, table_key, key, RcnRecord)
    return pd.DataFrame(record.centroids, distinct_names(table_of(data, table_key), key, record), record.labels)


def elbow(data: Data, key: str = "rcn", *, table_key: str | None = None) -> pd.DataFrame:
    """Return the search from which the number of RCNs was chosen.

    Parameters
    ----------
    data
        The table that holds the result.
    key
        The result's key.
    table_key
        The table to use, when `data` is a SpatialData.

    Returns
    -------
    For each ``n_clusters``, the ``inertia``: a cell's mean squared distance from its centroid.

    Examples
    --------
    >>> nl.get.elbow(cells)["inertia"].is_monotonic_decreasing
    True
    """
    record = read(data, table_key, key, RcnRecord)
    inertia = required(record.elbow, "elbow", "Run nl.tl.rcn with `n_clusters=None`.")
    return pd.DataFrame({"inertia": inertia}, pd.RangeIndex(1, len(inertia) + 1, name="n_clusters"))
