"""Neighbour counts as models and tests read them: allowing for the part of each disc that lies outside the tissue.

Each disc's share in the tissue is kept in ``obsm`` beside the counts, so it follows them through subsets and joins.
A region table keeps a factor for each value in a layer.
"""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from nichelink._data.columns import dense
from nichelink._data.feature_sources import flag
from nichelink._data.matrices import read_dense
from nichelink._spatial.edge_factors import FAMILIES_WITH_EDGES
from nichelink._utils.groups import ratio
from nichelink._utils.names import unique_names
from nichelink._utils.types import Array

SHARES_SUFFIX = "_in_tissue"
EDGE_FACTOR = "edge_factor"
"""The layer of a region table that brings its values to whole discs. It is NaN where they need no such thing."""
IS_ALLOWED = "allows_for_edges"
"""The column that marks such features, in a description and in a model's inputs."""

_ROWS_CHECKED = 10_000
_OF_SUMS = ", for sums of shares"


def shares_key(use_rep: str | None) -> str:
    """Return the key in ``obsm`` of the shares that belong to some counts."""
    return (use_rep or "X") + SHARES_SUFFIX


def shares_table(shares: Array, radii: Array, index: pd.Index, *, of_sums: bool) -> pd.DataFrame:
    """Name the shares for ``obsm``. A cell outside the tissue has zero, which tells it from the gaps of a join."""
    names = [_title(radius) + (_OF_SUMS if of_sums else "") for radius in radii]
    return pd.DataFrame(shares, index, unique_names(names), copy=False)


def _title(radius: float) -> str:
    return f"{radius:g} µm"


def whole_disc_counts(counts: Array, shares: Array, *, for_logs: bool) -> Array:
    """Return the counts to expect in whole discs, or NaN for a cell outside the tissue.

    For a count c in a share s, that is m = c / s. It varies more than a whole disc's count, by about c (1 − s) / s²,
    so log(1 + m) falls short by half of that over (1 + m)². If logs will be taken, that is added back.
    """
    whole = ratio(counts, shares)
    shortfall = ratio(counts * (1 - shares), 2 * (shares + counts) ** 2, 0)
    return whole + (1 + whole) * np.expm1(shortfall * for_logs)


class WholeDiscs:
    """A matrix of counts that are brought to whole discs as they are read, a run of rows at a time."""

    dtype = np.dtype(np.float32)

    def __init__(self, counts: Any, shares: Array, share_of_column: Array, *, for_logs: bool) -> None:
        self.shape = counts.shape
        self._counts = counts
        self._shares = shares
        self._columns_of_share = [np.flatnonzero(share_of_column == number) for number in range(shares.shape[1])]
        self._for_logs = for_logs

    def __getitem__(self, rows: slice) -> Array:
        block = dense(self._counts[rows]).astype(np.float64)
        for share, columns in zip(self._shares[rows].T, self._columns_of_share, strict=True):
            cut = np.flatnonzero(share < 1)  # Most small discs are whole.
            places = np.ix_(cut, columns)
            block[places] = whole_disc_counts(block[places], share[cut, None], for_logs=self._for_logs)
        return block


class _Scaled:
    """A region table's values times their factors, as they are read."""

    def __init__(self, values: Any, factors: Any) -> None:
        self.shape = values.shape
        self.dtype = values.dtype
        self._values = values
        self._factors = factors

    def __getitem__(self, rows: slice) -> Array:
        factors = dense(self._factors[rows])
        return dense(self._values[rows]) * np.where(np.isnan(factors), 1, factors)


def _allow_in_regions(adata: AnnData, source: Any, described: pd.DataFrame) -> tuple[Any, pd.DataFrame]:
    is_allowed = described["family"].isin(FAMILIES_WITH_EDGES).to_numpy() & ~flag(described, "is_rescaled")
    if not is_allowed.any() or (_sample(source, is_allowed) < 0).any():  # The user has centred them.
        return source, described
    return _Scaled(source, adata.layers[EDGE_FACTOR]), described.assign(**{IS_ALLOWED: is_allowed})


def _sample(source: Any, is_wanted: Array) -> Array:
    some_rows = np.arange(0, source.shape[0], 1 + source.shape[0] // _ROWS_CHECKED)
    return read_dense(source, some_rows, np.flatnonzero(is_wanted), np.float64)


def allow_for_edges(
    adata: AnnData, use_rep: str | None, source: Any, described: pd.DataFrame, *, for_logs: bool | None
) -> tuple[Any, pd.DataFrame]:
    """Return a matrix and its description, with any neighbour counts that have shares brought to whole discs.

    With `for_logs` None, logs will be taken of whole counts, and not of sums of shares.
    """
    if use_rep in (None, "X") and EDGE_FACTOR in adata.layers and "family" in described:
        return _allow_in_regions(adata, source, described)
    shares = adata.obsm.get(shares_key(use_rep))
    if not isinstance(shares, pd.DataFrame) or "radius" not in described:
        return source, described
    of_sums = all(str(name).endswith(_OF_SUMS) for name in shares)
    titles = [_title(radius) + (_OF_SUMS if of_sums else "") for radius in described["radius"].astype(float)]
    share_of_column = np.where(flag(described, "is_count"), shares.columns.get_indexer(titles), -1)
    is_allowed = share_of_column >= 0
    if not is_allowed.any():
        return source, described
    sample = _sample(source, is_allowed)
    if (sample < 0).any() or (not of_sums and (sample % 1 > 0).any()):
        return source, described  # The user has rescaled them, so they no longer grow with the area.
    if shares.isna().any(axis=None):
        raise ValueError(
            f"obsm[{shares_key(use_rep)!r}] has gaps, so the table joins neighbourhoods that were made differently. "
            "Run nl.tl.neighborhoods on the joined table."
        )
    described = described.assign(**{IS_ALLOWED: is_allowed})
    if of_sums:
        described = described.assign(is_count=flag(described, "is_count") & ~is_allowed, is_rescaled=is_allowed)
    logs = not of_sums if for_logs is None else for_logs
    return WholeDiscs(source, shares.to_numpy(np.float64), share_of_column, for_logs=logs), described
