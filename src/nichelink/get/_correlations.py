"""Results of `tl.correlations`."""

import numpy as np
import pandas as pd

from nichelink._results import store
from nichelink._utils.types import Data


def correlations(data: Data, key: str = "correlations", *, table_key: str | None = None) -> pd.DataFrame:
    """Return each group's matrix of Spearman correlations.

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
    A row per group and feature, and a column per feature.

    Examples
    --------
    >>> nl.get.correlations(tiles).shape
    (14, 7)
    """
    entry = store.read(data, table_key, key, "tl.correlations")
    index = pd.MultiIndex.from_product([entry["params"]["classes"], entry["features"]], names=["group", "feature"])
    return pd.DataFrame(np.vstack(entry["spearman"]), index, list(entry["features"]))
