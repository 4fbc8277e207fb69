"""Results of `tl.opls`."""

import numpy as np
import pandas as pd

from nichelink._data.cohort import Cohort
from nichelink._results import store
from nichelink._results.frames import plain
from nichelink._utils.checks import require_key
from nichelink._utils.types import Data


def scores(data: Data, key: str = "opls", *, table_key: str | None = None) -> pd.DataFrame:
    """Return the OPLS scores of the selected rows.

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
    ``predictive``, then ``orthogonal_1`` and so on.

    Examples
    --------
    >>> list(nl.get.scores(cells).columns)
    ['predictive', 'orthogonal_1', 'orthogonal_2']
    """
    store.read(data, table_key, key, "tl.opls")
    adata = Cohort(data, table_key).adata
    require_key(key, adata.obsm, "`obsm`", "Run nl.tl.opls again.")
    values = np.asarray(adata.obsm[key])
    names = ["predictive", *(f"orthogonal_{i}" for i in range(1, values.shape[1]))]
    scored = ~np.isnan(values).any(axis=1)
    return pd.DataFrame(values[scored], adata.obs_names[scored], names)


def vip_convergence(data: Data, key: str = "opls", *, table_key: str | None = None) -> pd.DataFrame:
    """Return the running mean of each feature's signed VIP, as bootstraps are added.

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
    A row per number of bootstraps, and a column per feature.

    Examples
    --------
    >>> len(nl.get.vip_convergence(cells))
    50
    """
    entry = store.read(data, table_key, key, "tl.opls")
    vips = store.part(entry, "bootstraps", "Run nl.tl.opls with `n_bootstraps` above 0.")
    n = pd.RangeIndex(1, len(vips) + 1, name="n_bootstraps")
    return pd.DataFrame(vips, n, list(entry["features"]["feature"])).expanding().mean()


def network(data: Data, key: str = "opls", *, table_key: str | None = None) -> pd.DataFrame:
    """Return the features that the LASSO dropped, but that follow a selected one with a Spearman beyond ±0.75.

    The LASSO keeps one of several features that say the same, so the others deserve the same attention.

    Parameters
    ----------
    data
        The table that holds the result.
    key
        The key of an OPLS result with ``select="lasso"``.
    table_key
        The table to use, when `data` is a SpatialData.

    Returns
    -------
    ``selected``, ``dropped`` and their ``spearman`` over the model's rows.

    Examples
    --------
    >>> list(nl.get.network(tiles).columns)
    ['selected', 'dropped', 'spearman']
    """
    entry = store.read(data, table_key, key, "tl.opls")
    return plain(store.part(entry, "network", 'Run nl.tl.opls with select="lasso".'))
