"""Which rows and features a call selects."""

import numpy as np
import pandas as pd
from anndata import AnnData

from nichelink._utils.checks import require_key, warn
from nichelink._utils.missing import is_missing
from nichelink._utils.types import Array, Mask


def select_rows(adata: AnnData, mask_obs: Mask) -> Array:
    """Return the positions that `mask_obs` selects."""
    mask = np.ones(adata.n_obs, bool) if mask_obs is None else as_mask(mask_obs, adata.obs, "mask_obs")
    if not mask.any():
        raise ValueError("No rows are selected: the table is empty, or `mask_obs` is False everywhere.")
    return np.flatnonzero(mask)


def as_mask(mask: Mask, table: pd.DataFrame, name: str) -> Array:
    """Read the argument `name` as one boolean for each row of a table. A gap is False."""
    if isinstance(mask, str):
        require_key(mask, table.columns, f"the columns that `{name}` can name")
        mask = table[mask]
    if isinstance(mask, pd.Series) and _needs_aligning(mask.index, table.index):
        mask = mask.reindex(table.index)
    values = pd.Series(mask).convert_dtypes()
    if not pd.api.types.is_bool_dtype(values) or len(values) != len(table):
        raise ValueError(
            f"`{name}` must be {len(table):,} values of True or False, or the name of such a column, "
            f"not {len(values):,} values of type {values.dtype}."
        )
    return values.astype("boolean").to_numpy(bool, na_value=False)


def _needs_aligning(given: pd.Index, wanted: pd.Index) -> bool:
    """Tell whether a mask names all the rows, but in another order or among others."""
    return not given.equals(wanted) and given.is_unique and bool(wanted.isin(given).all())


def describe_mask(mask: Mask, n_selected: int, n_all: int) -> str | None:
    """Return a mask as a record holds it: a column by its name, and any other by how much it selected."""
    if mask is None or isinstance(mask, str):
        return mask
    return f"{n_selected:,} of {n_all:,}"


def drop_missing(values: pd.Series, name: str) -> Array:
    """Return which rows have a value, and tell the user how many don't."""
    known = ~is_missing(values)
    if not known.any():
        raise ValueError(f"{name!r} is missing for every selected row.")
    if not known.all():
        warn(f"{(~known).sum():,} of {len(known):,} rows have no {name!r} (a missing value), and are dropped.")
    return known
