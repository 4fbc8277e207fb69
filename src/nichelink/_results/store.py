"""Every write to a user's table, in forms that survive h5ad, zarr and SpatialData."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from nichelink._results.design import FORMAT_VERSION, recorded
from nichelink._results.frames import as_categorical
from nichelink._results.tables import table_of, with_table
from nichelink._utils.checks import MissingKeyError, listing, require_key
from nichelink._utils.types import Array, Data


def result(tool: str, params: Mapping[str, Any], **parts: Any) -> dict[str, Any]:
    """Build a tool's entry for ``uns``."""
    return _storable({"tool": tool, "format_version": FORMAT_VERSION, "params": params, **parts})


def _storable(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(name): _storable(item) for name, item in value.items() if item is not None}
    if isinstance(value, pd.DataFrame):
        # Text becomes categorical, the one form that keeps missing values in every format and pandas version.
        text = [name for name, dtype in value.dtypes.items() if pd.api.types.is_string_dtype(dtype)]
        table = value.reset_index(drop=True)
        return table.assign(**{name: as_categorical(table[name]) for name in text})
    if isinstance(value, list | tuple):
        return np.array(value, dtype=object if value and isinstance(value[0], str) else None)
    return value


def write(
    data: Data,
    table_key: str | None,
    *,
    copy: bool,
    X: Array | None = None,
    keep: Array | None = None,
    **slots: Mapping[str, Any],
) -> Any:
    """Write a finished result, as ``obs={key: value}`` and so on. A value of None removes its key.

    `X` replaces the matrix, and `keep` then narrows the rows.

    Returns the changed copy if `copy`, and otherwise None.
    """
    adata = table_of(data, table_key)
    if copy:
        adata = adata.copy()
    # New labels would not match the old ones' colours.
    stale = {f"{key}_colors" for key in slots.get("obs", {})}
    # Assigning `uns` whole turns a view into a table of its own, so nothing below reaches its parent.
    adata.uns = {key: value for key, value in adata.uns.items() if key not in stale} | dict(slots.get("uns", {}))
    for slot, values in slots.items():
        for key, value in values.items() if slot != "uns" else ():
            if value is not None:
                getattr(adata, slot)[key] = value
            elif key in getattr(adata, slot):
                del getattr(adata, slot)[key]
    if X is not None:
        adata.X = X
    if keep is not None and not keep.all():
        adata._inplace_subset_obs(keep)  # AnnData's only way to filter in place, which scanpy uses too
        if attrs := adata.uns.get("spatialdata_attrs"):
            # SpatialData refuses a table that claims an element for which it has no rows.
            adata.uns["spatialdata_attrs"] = {**attrs, "region": list(adata.obs[attrs["region_key"]].unique())}
    return with_table(data, table_key, adata) if copy else None


def read(data: Data, table_key: str | None, key: str, *tools: str) -> dict[str, Any]:
    """Return a stored result, which must come from one of `tools`."""
    adata = table_of(data, table_key)
    recorded(adata)
    ours = {name: entry for name, entry in adata.uns.items() if isinstance(entry, Mapping) and "tool" in entry}
    cure = f"Run nl.{' or nl.'.join(tools)} first."
    require_key(key, ours, "this table's results", cure)
    if ours[key]["tool"] not in tools:
        raise MissingKeyError(f"uns[{key!r}] is a result of nl.{ours[key]['tool']}, not of {listing(tools)}. {cure}")
    return dict(ours[key])


def part(entry: Mapping[str, Any], name: str, cure: str) -> Any:
    """Return a part of a result that the tool's options may have left out."""
    if name not in entry:
        raise MissingKeyError(f"This result has no {name.replace('_', ' ')}. {cure}")
    return entry[name]
