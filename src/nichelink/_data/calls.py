"""Positive and negative marker calls, as the readers and `pp.gate` store them."""

from collections.abc import Sequence

import numpy as np

from nichelink._data.columns import dense
from nichelink._results.tables import TableLike
from nichelink._utils.checks import listing, require_key
from nichelink._utils.names import loose, position
from nichelink._utils.types import Array

CALLS = "positive"
"""The layer of calls. It is boolean or, where some calls are missing, 0, 1 and NaN."""

_NOT_PHENOTYPIC = ("dapi", "hoechst", "dna", "dsdna", "nuclei", "syto", "autofluorescence", "background")


def call_layer(adata: TableLike) -> Array:
    """Return cells × markers of calls."""
    layers = [name for name in adata.layers if name is not None]
    require_key(CALLS, layers, "`layers`", "There are no marker calls yet: make them with nl.pp.gate.")
    return dense(adata.layers[CALLS])


def marker_columns(adata: TableLike, markers: Sequence[str]) -> list[int]:
    """Find markers among the variables, whatever their letter case and punctuation."""
    return [position(marker, list(adata.var_names), "the markers") for marker in markers]


def phenotypic_markers(adata: TableLike) -> list[str]:
    """Return the markers that have calls, other than nuclear stains, for which every cell is positive."""
    calls = call_layer(adata)
    called = np.ones(calls.shape[1], bool) if calls.dtype == bool else ~np.isnan(calls).all(axis=0)
    return [name for name in adata.var_names[called] if not loose(name).startswith(_NOT_PHENOTYPIC)]


def read_calls(adata: TableLike, columns: Sequence[int]) -> Array:
    """Return cells × the chosen markers, as booleans. A missing call is refused: it must not count as negative."""
    calls = call_layer(adata).take(columns, axis=1)
    if calls.dtype != bool and (missing := np.isnan(calls)).any():
        markers = adata.var_names[list(columns)][missing.any(axis=0)]
        raise ValueError(
            f"{missing.any(axis=1).sum():,} cells have no call for {listing(markers)}. "
            "Make the calls with nl.pp.gate, drop those cells, or leave the marker out."
        )
    return calls if calls.dtype == bool else calls > 0
