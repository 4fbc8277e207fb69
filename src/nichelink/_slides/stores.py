"""A slide in an h5ad, zarr or SpatialData store, of which each column is read only when it is asked for."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import h5py
import pandas as pd
import zarr
from anndata.io import read_elem

from nichelink._data.cohort import Cohort
from nichelink._data.spatialdata import element_centroids
from nichelink._results.design import STUDY_KEY, Design, design_of
from nichelink._utils.caching import cached_property
from nichelink._utils.checks import listing, require_key
from nichelink._utils.types import Array


@contextmanager
def _reading(part: str) -> Iterator[None]:
    """Report what a library can't read as a fault of the store. Only a library's own call belongs inside."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # h5py, zarr, its codecs and anndata each raise their own kinds.
        raise ValueError(f"{part} can't be read ({error}). Save the slide again, or leave it out.") from error


def _read(group: Any, key: str) -> Any:
    with _reading(f"Its {key!r}"):
        return read_elem(group[key])


class _Elements(Mapping[str, Any]):
    """The elements of a group, beside any that are given in their place."""

    def __init__(self, group: Any, given: Mapping[str, Any] | None = None) -> None:
        self._group = group
        self._given = given or {}
        stored = [] if group is None else group.attrs.get("column-order", group.keys())
        self.columns = list(dict.fromkeys([*stored, *self._given]))

    def __getitem__(self, key: str) -> Any:
        if key not in self.columns:
            raise KeyError(key)
        return self._given[key] if key in self._given else _read(self._group, key)

    def __contains__(self, key: object) -> bool:
        return key in self.columns

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.columns)


class _Columns(_Elements):
    """The columns of a DataFrame, without its index: millions of names cost more than all the rest."""

    def __getitem__(self, key: str) -> pd.Series:
        return pd.Series(super().__getitem__(key), name=key)


class StoredTable:
    """A `TableLike` on disk. A design that is given stands in for the stored one."""

    def __init__(self, group: Any, design: Design | None) -> None:
        self._group = group
        self.obs = _Columns(group["obs"])
        self.obsm = _Elements(group.get("obsm"))
        self.obsp = _Elements(group.get("obsp"))
        self.layers = _Elements(group.get("layers"))
        self.uns = _Elements(group.get("uns"), None if design is None else {STUDY_KEY: design.record()})
        with _reading("Its `obs`"):
            index = group["obs"][group["obs"].attrs["_index"]]
            # Nullable strings are a group of values and a mask.
            self.n_obs: int = (index if hasattr(index, "shape") else index["values"]).shape[0]
        self.obs_names: pd.Index = pd.RangeIndex(self.n_obs)

    @cached_property
    def var(self) -> pd.DataFrame:
        """The variables."""
        return _read(self._group, "var")

    @property
    def var_names(self) -> pd.Index:
        """The variables' names."""
        return self.var.index

    @property
    def X(self) -> Any:
        """The matrix, or None."""
        return _read(self._group, "X") if "X" in self._group else None


class _StoredCohort(Cohort):
    def __init__(self, table: StoredTable, spatialdata_store: Path | None) -> None:
        self.adata = table
        self.design = design_of(table)
        self._spatialdata_store = spatialdata_store

    def _positions(self) -> Array:
        if self._spatialdata_store is None or "spatialdata_attrs" not in self.adata.uns:
            return self._obsm_positions()
        from spatialdata import read_zarr

        with _reading("Its shapes, points or labels"):
            sdata = read_zarr(self._spatialdata_store, selection=("shapes", "points", "labels"))
        return element_centroids(sdata, self.adata, self.images.codes, self.design.coordinate_system)


@contextmanager
def open_slide(path: Path, table_key: str | None, design: Design | None) -> Iterator[Cohort]:
    """Open a store for reading. An error while it is in use keeps its kind, and names the slide."""
    try:
        with ExitStack() as closing:
            with _reading("It"):
                root = zarr.open_group(path, mode="r") if path.is_dir() else closing.enter_context(h5py.File(path, "r"))
            if "obs" in root:
                yield _StoredCohort(StoredTable(root, design), None)
            else:
                yield _StoredCohort(StoredTable(_spatialdata_table(root, table_key), design), path)
    except ValueError as error:
        error.args = (f"In the slide {path}: {error}",)
        raise
    except Exception as error:
        error.add_note(f"This happened during work on the slide {path}.")
        raise


def _spatialdata_table(root: Any, table_key: str | None) -> Any:
    names = list(root["tables"].keys()) if "tables" in root else []
    if table_key is None and len(names) != 1:
        raise ValueError(f"Pass `table_key` to choose a table. This store has {listing(names) or 'none'}.")
    name = table_key or names[0]
    require_key(name, names, "the store's tables")
    return root["tables"][name]
