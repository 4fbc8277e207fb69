"""The features that a test or a model reads from a table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from anndata import AnnData

from nichelink._data.columns import dense
from nichelink._data.feature_names import uses_parents
from nichelink._data.feature_sources import feature_source, flag
from nichelink._data.masks import as_mask
from nichelink._data.parents import PARENTS_COLUMN, require_same_parents
from nichelink._data.rcn_fits import fits_under, keys_with_fits, require_one_fit
from nichelink._utils.checks import as_list, listing, require_choice, require_key, require_room
from nichelink._utils.names import unique_names
from nichelink._utils.types import Array, Mask, Transform

_SIGNED_FAMILIES = ["delta_l", "cluster_score", "enrichment", "near"]
_ROWS_CHECKED_FOR_FRACTIONS = 10_000


@dataclass(frozen=True)
class Features:
    """Rows × features in float64, transformed, with NaN where a value is missing."""

    values: Array
    names: list[str]
    logged: Array
    """Which features are log(1 + x) of the stored values."""
    described: pd.DataFrame
    """One row per feature: what the tool that made it recorded."""
    columns: Array
    """Their positions in the table."""
    resolution: float
    """The relative rounding error of the stored values."""

    def take(self, positions: Array) -> "Features":
        """Keep or reorder some features."""
        return replace(
            self,
            values=self.values[:, positions],
            names=[self.names[position] for position in positions],
            logged=self.logged[positions],
            described=self.described.iloc[positions].reset_index(drop=True),
            columns=self.columns[positions],
        )

    @property
    def is_log2(self) -> Array:
        """Which features are known to be on a log2 scale."""
        return flag(self.described, "is_log2")

    @property
    def is_amount(self) -> Array:
        """Which features are known to be counts, shares, distances or intensities, for which a ratio has meaning."""
        known = flag(self.described, "is_count") | ("measured_in" in self.described)
        if "family" in self.described:
            family = self.described["family"]
            known |= (family.notna() & ~family.isin(_SIGNED_FAMILIES)).to_numpy()
        has_negatives = (self.values < 0).any(axis=0)
        return known & ~has_negatives & ~flag(self.described, "is_rescaled")


def read_features(
    adata: AnnData,
    rows: Array,
    *,
    layer: str | None = None,
    use_rep: str | None = None,
    mask_var: Mask = None,
    transform: Transform = "auto",
    outcome: str | None = None,
    families: Sequence[str] | None = None,
    covariates: Sequence[str] = (),
    mirrors: bool = False,
    for_tests: bool = False,
) -> Features:
    """Read features from ``X``, a layer or ``obsm``. The outcome and the covariates are never among them.

    A symmetric pair is read in one direction, unless `mirrors`.
    """
    require_choice("transform", transform, ("auto", "log1p", "none", None))
    source, described = feature_source(adata, layer, use_rep)
    chosen = _chosen_by_mask(described, mask_var)
    if for_tests and mask_var is None and "near" in set(described.get("family", [])):
        # `contact` is there for models. A test of it would call a change in abundance a change in a pair.
        chosen = chosen & (described["family"] != "contact").to_numpy()
    if families is not None:
        chosen = chosen & _in_families(described, as_list(families))
    is_outcome = described.index.isin([outcome, *(name for name in covariates if name not in adata.obs)])
    if not mirrors:
        chosen = chosen & ~_repeats(described, chosen, is_outcome)
    columns = np.flatnonzero(chosen & ~is_outcome)
    if not len(columns):
        raise ValueError("No features are left. Check `use_rep`, `layer` and `mask_var`.")
    require_room(8 * len(rows) * len(columns), "The features", "Narrow them with `mask_obs` or `mask_var`")
    for key in keys_with_fits(adata):
        require_one_fit(key, fits_under(adata, key), described.index[columns])
    if PARENTS_COLUMN in adata.obs and uses_parents(described.iloc[columns]):
        require_same_parents(adata.obs[PARENTS_COLUMN].iloc[rows].unique())

    selected = source[rows]
    if len(columns) < len(described):
        selected = selected[:, columns]
    values = dense(selected).astype(np.float64, order="C")
    described = described.iloc[columns]
    if (infinite := np.isinf(values).any(axis=0)).any():
        raise ValueError(f"{listing(described.index[infinite])} hold infinite values. Set those to NaN.")
    described = _without_rescaled_counts(described, values)
    logged = _to_be_logged(described, values, transform)
    np.log1p(values, out=values, where=True if logged.all() else logged)  # A mask would slow the common case.
    resolution = float(np.finfo(source.dtype if source.dtype.kind == "f" else np.float64).eps)
    names = unique_names(described.index)
    return Features(values, names, logged, described.reset_index(drop=True), columns, resolution)


def _chosen_by_mask(described: pd.DataFrame, mask_var: Mask) -> Array:
    if mask_var is None:
        return ~flag(described, "is_control")
    if isinstance(mask_var, str):
        names_a_feature = mask_var in described.index and mask_var not in described.columns
        return described.index == mask_var if names_a_feature else as_mask(mask_var, described, "mask_var")
    if pd.api.types.infer_dtype(np.asarray(mask_var, object)) != "string":
        return as_mask(mask_var, described, "mask_var")
    names = np.asarray(mask_var).tolist()
    for name in names:
        require_key(name, described.index, "the features")
    return described.index.isin(names)


def _in_families(described: pd.DataFrame, families: list[str]) -> Array:
    family = described.get("family", pd.Series())
    for name in families or [""]:
        require_key(name, set(family.dropna()), "this table's feature families")
    return family.isin(families).to_numpy()


def _repeats(described: pd.DataFrame, chosen: Array, is_outcome: Array) -> Array:
    """Mark each symmetric pair feature whose other direction is already a feature, or is the outcome."""
    is_mirror = flag(described, "is_mirror")
    if not is_mirror.any():
        return is_mirror
    pairs = pd.MultiIndex.from_frame(described[["family", "radius", "center", "neighbor"]].astype(str))
    reversed_pairs = pairs.swaplevel()
    originals = pairs[(chosen & ~is_mirror) | is_outcome]
    mirrors_a_feature = is_mirror & reversed_pairs.isin(originals)
    is_mirrored_by_outcome = reversed_pairs.isin(pairs[is_outcome & is_mirror])
    return mirrors_a_feature | is_mirrored_by_outcome


def _without_rescaled_counts(described: pd.DataFrame, values: Array) -> pd.DataFrame:
    """Unmark counts of cells that have fractions: in any dtype they are whole, until the user rescales them."""
    counts_cells = flag(described, "is_count") & ("radius" in described)
    some_rows = values[:: 1 + len(values) // _ROWS_CHECKED_FOR_FRACTIONS, counts_cells]
    if not (some_rows % 1 > 0).any():
        return described
    is_count = flag(described, "is_count") & ~counts_cells
    return described.assign(is_count=is_count, is_rescaled=flag(described, "is_rescaled") | counts_cells)


def _to_be_logged(described: pd.DataFrame, values: Array, transform: Transform) -> Array:
    has_negatives = (values < 0).any(axis=0)
    if transform == "auto":
        return flag(described, "is_count") & ~has_negatives
    if transform == "log1p" and has_negatives.any():
        raise ValueError(f"{listing(described.index[has_negatives])} hold negative values. Leave `transform` out.")
    return np.full(len(described), transform == "log1p")
