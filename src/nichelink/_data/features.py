"""The features that a test or a model reads from a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from nichelink._data.columns import dense, matrix
from nichelink._data.masks import as_mask
from nichelink._results.frames import column_names, plain
from nichelink._utils.checks import as_list, listing, require_choice, require_key, require_room
from nichelink._utils.names import unique_names
from nichelink._utils.types import Array, Mask, Transform


@dataclass(frozen=True)
class Features:
    """Rows × features in float64, transformed, with NaN where a value is missing."""

    values: Array
    names: list[str]
    logged: Array
    """Which features are log(1 + x) of the stored values."""
    described: pd.DataFrame
    """One row per feature: what the tool that made it recorded."""

    @property
    def is_log2(self) -> Array:
        """Which features are known to be on a log2 scale."""
        return flag(self.described, "is_log2")

    @property
    def is_amount(self) -> Array:
        """Which features are known to be counts, shares, distances or intensities, for which a ratio has meaning."""
        known = flag(self.described, "is_count") | ("measured_in" in self.described)
        if "family" in self.described:
            known |= ~self.described["family"].isin(["delta_l", "cluster_score", "enrichment"]).to_numpy()
        return known & ~(self.values < 0).any(axis=0) & ~flag(self.described, "is_rescaled")


def read_features(
    adata: AnnData,
    rows: Array,
    layer: str | None,
    use_rep: str | None,
    mask_var: Mask,
    transform: Transform,
    exclude: str | None = None,
    families: Sequence[str] | None = None,
) -> Features:
    """Read features from ``X``, a layer or ``obsm``."""
    require_choice("transform", transform, ("auto", "log1p", "none", None))
    source, described = feature_source(adata, layer, use_rep)
    if mask_var is None:
        kept = ~flag(described, "is_control")
    elif not isinstance(mask_var, str) and pd.api.types.infer_dtype(np.asarray(mask_var, object)) == "string":
        names = np.asarray(mask_var).tolist()
        for name in names:
            require_key(name, described.index, "the features")
        kept = described.index.isin(names)
    else:
        kept = as_mask(mask_var, described, "mask_var")
    if families is not None:
        families, family = as_list(families), described.get("family", pd.Series())
        for name in families or [""]:
            require_key(name, set(family), "this table's feature families")
        kept = kept & family.isin(families).to_numpy()
    columns = np.flatnonzero(kept & (described.index != exclude) & ~_repeats(described, kept, exclude))
    if not len(columns):
        raise ValueError("No features are left. Check `use_rep`, `layer` and `mask_var`.")
    require_room(8 * len(rows) * len(columns), "The features", "Narrow them with `mask_obs` or `mask_var`")

    selected = source[rows]
    values = dense(selected if len(columns) == len(described) else selected[:, columns]).astype(np.float64, order="C")
    described = described.iloc[columns]
    if (infinite := np.isinf(values).any(axis=0)).any():
        raise ValueError(f"{listing(described.index[infinite])} hold infinite values. Set those to NaN.")
    negative = (values < 0).any(axis=0)
    if transform == "log1p" and negative.any():
        raise ValueError(f"{listing(described.index[negative])} hold negative values. Leave `transform` out.")
    logged = (
        flag(described, "is_count") & ~negative if transform == "auto" else np.full(len(columns), transform == "log1p")
    )
    np.log1p(values, out=values, where=True if logged.all() else logged)
    return Features(values, unique_names(map(str, described.index)), logged, described.reset_index(drop=True))


def _repeats(described: pd.DataFrame, kept: Array, outcome: str | None) -> Array:
    """Mark each symmetric pair feature whose other direction is already a feature, or is the outcome."""
    if not (mirror := flag(described, "is_mirror")).any():
        return mirror
    forth, back = (
        pd.MultiIndex.from_frame(described[["family", "radius", *ends]].astype(str))
        for ends in (("center", "neighbor"), ("neighbor", "center"))
    )
    is_outcome = described.index == outcome
    return (mirror & back.isin(forth[kept & ~mirror | is_outcome])) | back.isin(forth[is_outcome & mirror])


def flag(described: pd.DataFrame, name: str) -> Array:
    if name not in described:
        return np.zeros(len(described), bool)
    return described[name].astype("boolean").to_numpy(bool, na_value=False)


def feature_source(adata: AnnData, layer: str | None, use_rep: str | None) -> tuple[Any, pd.DataFrame]:
    """Return a matrix whose rows can be indexed, and a table that describes its columns."""
    if use_rep in (None, "X"):
        source, described = matrix(adata, layer), adata.var
        if layer is not None or "log1p" in adata.uns:  # scanpy leaves that mark when it takes logs
            described = described.assign(is_count=False, is_log2=False, is_rescaled=True)
    else:
        require_key(use_rep, adata.obsm, "`obsm`", "nl.tl.neighborhoods writes 'neighborhoods'.")
        source = adata.obsm[use_rep]
        if not isinstance(source, pd.DataFrame):
            described = pd.DataFrame(index=[f"{use_rep}_{i + 1}" for i in range(source.shape[1])])
        else:
            described = pd.DataFrame(index=column_names(source))
            if not all(map(pd.api.types.is_numeric_dtype, source.dtypes)):
                raise ValueError(f"obsm[{use_rep!r}] holds text. Features must be numbers.")
            entry = adata.uns.get(use_rep)
            if isinstance(entry, dict) and entry.get("tool") == "tl.neighborhoods":
                described = described.join(plain(entry["features"]).set_index("feature"))
                described["is_count"] = [dtype.kind in "iu" for dtype in source.dtypes]
            source = source.to_numpy() if source.dtypes.nunique() == 1 else source.to_numpy(np.float64)
    return (source.tocsr() if sparse.issparse(source) else source), described


def name_features(table: pd.DataFrame, features: Features) -> pd.DataFrame:
    """Add each feature's name, and what it measures."""
    return table.assign(feature=features.names).join(
        features.described.filter(["family", "center", "neighbor", "radius"])
    )
