"""DataFrames in forms that survive h5ad, zarr and SpatialData."""

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
import pandas as pd

from nichelink._utils.types import Array

MAX_COLUMNS = 4_000
"""h5ad keeps a DataFrame's column names in one attribute, which holds little more than this."""

# zarr makes a folder of each column, so a name must suit every file system and avoid zarr's own names.
_UNSAFE = re.compile(r'[/\\:*?"<>|\x00-\x1f]|%(?=[0-9A-Fa-f]{2})|^[._]|^z(?=arr\.json$)')


def check_width(n_columns: int, cure: str) -> None:
    """Refuse a table in ``obsm`` with more columns than h5ad can save."""
    if n_columns > MAX_COLUMNS:
        raise ValueError(
            f"The result would have {n_columns:,} columns, which is too large to store: the limit is "
            f"{MAX_COLUMNS:,}. {cure}."
        )


def safe_name(name: str) -> str:
    """Turn free text into a name that SpatialData accepts for an ``obs`` column."""
    text = name.replace("µ", "u").replace("μ", "u").replace("²", "2").replace("+", "pos")
    text = re.sub(r"-(?=\s|$)", "neg", text)
    return re.sub(r"(?:[^\w.-]|_)+", "_", text).strip("_.") or "column"


def frame(values: Array, names: Sequence[str], index: pd.Index) -> pd.DataFrame:
    """Wrap per-row values for ``obsm``, percent-escaping the characters that a column name can't hold."""

    def escape(match: re.Match[str]) -> str:
        return f"%{ord(match[0]):02X}"

    columns: dict[str, str] = {}
    for name in names:
        escaped = _UNSAFE.sub(escape, name) or "%00"
        if escaped.casefold() in columns:
            # Names that differ only in case are one folder on Windows and macOS.
            escaped = re.sub("%[0-9A-F]{2}|([A-Za-z])", lambda m: escape(m) if m[1] else m[0], quote(name, safe=""))
        columns[escaped.casefold()] = escaped
    return pd.DataFrame(values, index=index, columns=list(columns.values()), copy=False)


def column_names(table: pd.DataFrame) -> list[str]:
    """Return what the columns of a table in ``obsm`` stand for."""
    return [unquote(str(name)).strip("\0") for name in table.columns]


def as_categorical(values: Any) -> pd.Categorical:
    """Return text as a categorical, with its categories in order of appearance."""
    codes, names = pd.factorize(np.asarray(values, dtype=object))
    return pd.Categorical.from_codes(codes, pd.Index([str(name) for name in names], dtype=object))


def plain(table: pd.DataFrame) -> pd.DataFrame:
    """Return a copy of a stored table, with its text as plain strings."""
    text = [name for name, dtype in table.dtypes.items() if isinstance(dtype, pd.CategoricalDtype)]
    return table.astype(dict.fromkeys(text, object)).reset_index(drop=True)
