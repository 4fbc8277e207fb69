"""Marker calls from intensity thresholds."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from nichelink._data.calls import CALLS, call_layer, marker_columns
from nichelink._data.cohort import Cohort
from nichelink._data.columns import dense, matrix
from nichelink._results.frames import plain
from nichelink._results.preparation import GateRecord
from nichelink._results.reading import find
from nichelink._results.tables import table_of
from nichelink._results.writing import Edits, write
from nichelink._utils.checks import listing
from nichelink._utils.types import Data


def gate(
    data: Data,
    thresholds: Mapping[str, float | Mapping[str, float]] | pd.DataFrame,
    *,
    layer: str | None = None,
    table_key: str | None = None,
    copy: bool = False,
) -> "Data | None":
    """Call a cell positive for a marker when its intensity is at or above a threshold.

    Other markers keep their calls. A cell with no intensity gets no call, and a marker that was never called is NaN.

    Parameters
    ----------
    data
        A cell table.
    thresholds
        Per marker, one threshold or one for each image: ``{"CD8": 1.5, "CD3": {"image 1": 2, "image 2": 3}}``.
        A DataFrame has a row per image and a column per marker.
    layer
        Read the intensities from this layer instead of ``X``.
    table_key
        The table to use, when `data` is a SpatialData.
    copy
        Return a changed copy, and leave `data` as it is.

    Returns
    -------
    Writes ``layers["positive"]``, and the thresholds to ``uns["gate"]``.

    Examples
    --------
    >>> nl.pp.gate(cells, {"CD3": 3.5, "CD8": 3.5})
    >>> cells.uns["gate"]["thresholds"]["marker"].tolist()
    ['CD3', 'CD8']
    """
    adata = table_of(data, table_key)
    by_marker = dict(thresholds.items())
    if not by_marker:
        raise ValueError("`thresholds` is empty. Give at least one, such as {'CD8': 1.5}.")
    columns = marker_columns(adata, list(by_marker))
    intensities = dense(matrix(adata, layer)[:, columns])
    intensities = intensities.astype(np.result_type(intensities, np.float32), copy=False)
    calls = call_layer(adata).astype(np.float32) if CALLS in adata.layers else np.full(adata.shape, np.nan, np.float32)
    records = []
    for column, given, values in zip(columns, by_marker.values(), intensities.T, strict=True):
        marker = adata.var_names[column]
        if np.isnan(values).all():
            raise ValueError(f"{marker!r} has no intensities in {layer or 'X'}. Choose another `layer`.")
        if isinstance(given, Mapping | pd.Series):
            image, names = Cohort(data, table_key).images
            cuts = pd.Series(given).rename(index=str).reindex(names)
        else:
            image, cuts = np.zeros(1, int), pd.Series([given], [""])
        cuts = pd.to_numeric(cuts, errors="coerce")
        if cuts.isna().any():
            where = f" in the images {listing(cuts.index[cuts.isna()])}" if len(image) > 1 else ""
            raise ValueError(f"{marker!r} has no numeric threshold{where}. Give a number for each.")
        # In the intensities' own precision, or 0.7 as float32 would fall short of 0.7.
        calls[:, column] = np.where(np.isnan(values), np.nan, values >= cuts.to_numpy(values.dtype)[image])
        records.append(
            pd.DataFrame(
                {"marker": marker, "image": cuts.index, "threshold": cuts.to_numpy(float), "layer": layer or ""}
            )
        )

    if (earlier := find(adata, "gate", GateRecord)) is not None:
        kept = plain(earlier.thresholds)
        records.insert(0, kept[~kept["marker"].isin(adata.var_names[columns])])
    edits = Edits(layers={CALLS: calls if np.isnan(calls).any() else calls > 0})
    return write(data, table_key, "gate", GateRecord(thresholds=pd.concat(records)), copy=copy, edits=edits)
