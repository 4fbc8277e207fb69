"""A slide in an h5ad, zarr or SpatialData store, of which each column is read only when it is asked for."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import h5py
import pandas as pd
import zarr
from anndata.io import read_elem

from nichelink._data.cohort import Cohort
from nichelink._data.spatialdata import element_centroids
from nichelink._results.design import Design, design_of
from nichelink._utils.caching import cached_property
from nichelink._utils.checks import listing, require_key
from nichelink._utils.types import Array


class _Lazy(Mapping[str, Any]):
    """The elements of a group."""

    def __init__(self, group: Any) -> None:
        self._group = group
        self.columns = list(group.attrs.get("column-order", group.keys())) if group is not None else []

    def __getitem__(self, key: str) -> Any:
        if key not in self.columns:
            raise KeyError(key)
        return read_elem(self._group[key])

    def __contains__(self, key: object) -> bool:
        return key in self.columns

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.columns)


class _LazyColumns(_Lazy):
    """The columns of a DataFrame, without its index: millions of names cost more than all the rest."""

    def __getitem__(self, key: str) -> pd.Series:
        return pd.Series(super().__getitem__(key), name=key)


class StoredTable:
    """As much of an AnnData as `Cohort` reads."""

    def __init__(self, group: Any) -> None:
        self.group = group
        self.obs = _LazyColumns(group["obs"])
        self.obsm, self.layers, self.uns = (_Lazy(group.get(slot)) for slot in ("obsm", "layers", "uns"))
        index = group["obs"][group["obs"].attrs["_index"]]
        self.n_obs = (index if hasattr(index, "shape") else index["values"]).shape[0]
        self.obs_names = pd.RangeIndex(self.n_obs)

    @cached_property
    def var(self) -> pd.DataFrame:
        """The variables."""
        return read_elem(self.group["var"])

    @property
    def var_names(self) -> pd.Index:
        """The variables' names."""
        return self.var.index

    @property
    def X(self) -> Any:
        """The matrix, or None."""
        return read_elem(self.group["X"]) if "X" in self.group else None


class _StoredCohort(Cohort):
    def __init__(self, table: StoredTable, design: Design | None, elements: Path | None) -> None:
        self.adata, self.design, self._elements = table, design or design_of(table), elements

    def _positions(self) -> Array:
        if self._elements is None or "spatialdata_attrs" not in self.adata.uns:
            return self._obsm_positions()
        from spatialdata import read_zarr

        sdata = read_zarr(self._elements, selection=("shapes", "points", "labels"))
        return element_centroids(sdata, self.adata, self.images.codes, self.design.coordinate_system)


@contextmanager
def open_slide(path: Path, table_key: str | None, design: Design | None) -> Iterator[Cohort]:
    """Open a store for reading. Any error while it is in use names it."""
    try:
        with nullcontext(zarr.open_group(path, mode="r")) if path.is_dir() else h5py.File(path, "r") as root:
            if "obs" in root:
                yield _StoredCohort(StoredTable(root), design, None)
                return
            names = list(root["tables"].keys()) if "tables" in root else []
            if table_key is None and len(names) != 1:
                raise ValueError(f"Pass `table_key` to choose a table. This store has {listing(names) or 'none'}.")
            require_key(table_key or names[0], names, "the store's tables")
            yield _StoredCohort(StoredTable(root["tables"][table_key or names[0]]), design, path)
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError(f"The slide {path} can't be used: {error}") from error
