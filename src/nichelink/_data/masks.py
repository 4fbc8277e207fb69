"""Which rows and features a call selects."""

import numpy as np
import pandas as pd
from anndata import AnnData

from nichelink._utils.checks import require_key, warn
from nichelink._utils.types import Array, Mask

# What a missing value becomes after `astype(str)`, or in a sheet read as text.
MISSING_TEXT = ("", "nan", "NaN", "NA", "N/A", "n/a", "<NA>")


def select_rows(adata: AnnData, mask_obs: Mask) -> Array:
    """Return the positions that `mask_obs` selects."""
    mask = np.ones(adata.n_obs, bool) if mask_obs is None else as_mask(mask_obs, adata.obs, "mask_obs")
    if not mask.any():
        raise ValueError("No rows are selected: the table is empty, or `mask_obs` is False everywhere.")
    return np.flatnonzero(mask)


def as_mask(mask: Mask, table: pd.DataFrame, name: str) -> Array:
    if isinstance(mask, str):
        require_key(mask, table.columns, f"the columns that `{name}` can name")
        mask = table[mask]
    reordered = isinstance(mask, pd.Series) and not mask.index.equals(table.index) and mask.index.is_unique
    if reordered and table.index.isin(mask.index).all():  # type: ignore[union-attr]
        mask = mask.reindex(table.index)  # type: ignore[union-attr]
    values = pd.Series(mask).convert_dtypes()
    if not pd.api.types.is_bool_dtype(values) or len(values) != len(table):
        raise ValueError(
            f"`{name}` must be {len(table):,} values of True or False, or the name of such a column, "
            f"not {len(values):,} values of type {values.dtype}."
        )
    return values.astype("boolean").to_numpy(bool, na_value=False)


def drop_missing(values: pd.Series, name: str) -> Array:
    """Return which rows have a value, and tell the user how many don't."""
    known = values.notna().to_numpy()
    if not pd.api.types.is_numeric_dtype(values):
        known = known & ~values.isin(MISSING_TEXT).to_numpy()
    if not known.any():
        raise ValueError(f"{name!r} is missing for every selected row.")
    if not known.all():
        warn(f"{(~known).sum():,} of {len(known):,} rows have no {name!r} (a missing value), and are dropped.")
    return known
