"""Results of `tl.correlations`."""

import pandas as pd

from nichelink._results.reading import read
from nichelink._results.tests import CorrelationsRecord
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
    record = read(data, table_key, key, CorrelationsRecord)
    index = pd.MultiIndex.from_product([record.params.classes, record.features], names=["group", "feature"])
    return pd.DataFrame(record.spearman.reshape(len(index), -1), index, list(record.features))
