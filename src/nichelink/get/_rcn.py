"""Results of `tl.rcn`."""

import numpy as np
import pandas as pd

from nichelink._results import store
from nichelink._results.frames import plain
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
    entry = store.read(data, table_key, key, "tl.rcn")
    table = plain(entry["clusters"]).set_index("rcn")
    table.insert(0, "mostly", np.asarray(entry["labels"])[entry["centroids"].argmax(axis=1)])
    return table.assign(stability=pd.Series(entry["stability"], dtype=float).mean())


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
    entry = store.read(data, table_key, key, "tl.rcn")
    return pd.DataFrame(entry["centroids"], list(entry["clusters"]["rcn"]), list(entry["labels"]))
