"""Results of `tl.balance`."""

import pandas as pd

from nichelink._results.frames import plain
from nichelink._results.reading import read
from nichelink._results.tests import BalanceRecord
from nichelink._utils.types import Data


def balance(data: Data, key: str = "balance", *, table_key: str | None = None) -> pd.DataFrame:
    """Return the table of clinical covariates by group.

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
    A row per covariate and level, a column per group, and the ``test`` with its ``pvalue``.

    Examples
    --------
    >>> nl.tl.balance(tiles, "response", ["age", "sex"])
    >>> list(nl.get.balance(tiles).columns)
    ['non-responder', 'responder', 'test', 'pvalue']
    """
    table = plain(read(data, table_key, key, BalanceRecord).table)
    tested = table.groupby(["covariate", "level"], sort=False)[["test", "pvalue"]].first()
    summaries = table.pivot(index=["covariate", "level"], columns="group", values="summary")
    return pd.concat([summaries.loc[tested.index, table["group"].unique()], tested], axis=1)
