"""Results of `tl.opls`."""

import numpy as np
import pandas as pd

from nichelink._results.frames import plain
from nichelink._results.models import OplsRecord
from nichelink._results.reading import read, required
from nichelink._results.tables import table_of
from nichelink._utils.checks import require_key
from nichelink._utils.types import Array, Data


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
    scored = scored_rows(data, key, table_key)
    adata = table_of(data, table_key)
    values = np.asarray(adata.obsm[key])
    names = ["predictive", *(f"orthogonal_{i}" for i in range(1, values.shape[1]))]
    return pd.DataFrame(values[scored], adata.obs_names[scored], names)


def scored_rows(data: Data, key: str, table_key: str | None) -> Array:
    """Mark the rows that have OPLS scores."""
    read(data, table_key, key, OplsRecord)
    adata = table_of(data, table_key)
    require_key(key, adata.obsm, "`obsm`", "Run nl.tl.opls again.")
    return ~np.isnan(np.asarray(adata.obsm[key])).any(axis=1)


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
    record = read(data, table_key, key, OplsRecord)
    vips = required(record.bootstraps, "bootstraps", "Run nl.tl.opls with `n_bootstraps` above 0.")
    n = pd.RangeIndex(1, len(vips) + 1, name="n_bootstraps")
    return pd.DataFrame(vips, n, list(record.features["feature"])).expanding().mean()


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
    record = read(data, table_key, key, OplsRecord)
    return plain(required(record.network, "network", 'Run nl.tl.opls with select="lasso".'))


def variance_shares(data: Data, key: str, table_key: str | None) -> Array:
    """Return the share of the features' variance that each component of the scores takes up."""
    return read(data, table_key, key, OplsRecord).r2x_components
