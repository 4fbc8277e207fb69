"""Join what the pieces of a cohort return."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from nichelink._utils.types import Array


@dataclass
class RegionRows:
    """The rows of a region table. An AnnData takes a while to build, so it waits until its features are known."""

    obs: pd.DataFrame
    uns: dict[str, Any]
    obsm: dict[str, Array] = field(default_factory=dict)

    @property
    def n_obs(self) -> int:
        """The number of regions."""
        return len(self.obs)

    def table(
        self, X: Array | None = None, var: pd.DataFrame | None = None, layers: dict[str, Array] | None = None
    ) -> AnnData:
        """Return the table, with any features."""
        return AnnData(X, obs=self.obs, var=var, obsm=self.obsm, layers=layers, uns=self.uns)


def concat_rows(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Stack the columns that all tables have, and keep the order of their categories."""
    joined = pd.concat(tables, join="inner", ignore_index=True)
    categorical = {key for table in tables for key, kind in table.dtypes.items() if kind.name == "category"}
    for key, kind in joined.dtypes.items():
        if key not in categorical:
            continue
        if not isinstance(kind, pd.CategoricalDtype):
            levels = merge_orders([pd.Categorical(table[key]).categories.tolist() for table in tables])
            joined[key] = pd.Categorical(joined[key].astype(object), levels).remove_unused_categories()
        elif np.count_nonzero(np.unique(joined[key].array.codes) >= 0) < len(kind.categories):
            joined[key] = joined[key].array.remove_unused_categories()
    return joined


def merge_orders(orders: Sequence[list[Any]]) -> list[Any]:
    """Join lists of levels into one that keeps their order. Saving a slide drops the levels that it lacks."""
    merged = max(orders, key=len).copy()
    for order in orders:
        known = set(merged)
        for i, level in enumerate(order):
            if level in known:
                continue
            if i > 0:
                place = merged.index(order[i - 1]) + 1
            elif known.isdisjoint(order):  # It starts a wholly new list.
                place = len(merged)
            else:
                place = 0
            merged.insert(place, level)
    all_sorted = all(order == sorted(order, key=str) for order in orders)
    return sorted(merged, key=str) if all_sorted else merged
