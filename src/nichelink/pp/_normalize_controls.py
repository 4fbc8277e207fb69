"""Normalise GeoMx counts."""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np
from anndata import AnnData

from nichelink._data.calls import marker_columns
from nichelink._data.columns import column, dense, matrix
from nichelink._data.feature_sources import SCALE_COLUMN, flag, scale_column
from nichelink._results.preparation import NormalizationParams, NormalizationRecord
from nichelink._results.tables import table_of
from nichelink._results.writing import Edits, write
from nichelink._utils.checks import as_list, listing, require_choice, require_key
from nichelink._utils.types import Array, Data

Control = Literal["igg", "housekeeper", "spike_in", "negative", "area", "nuclei"]


def normalize_controls(
    data: Data,
    method: Control = "igg",
    *,
    controls: Sequence[str] | None = None,
    log: bool = True,
    table_key: str | None = None,
    copy: bool = False,
) -> "Data | None":
    """Divide each ROI's counts by its controls, and take log2.

    An ROI's size factor is the geometric mean of its controls, over the geometric mean of that across ROIs.
    A count under one counts as one. Running it again starts from the raw counts. A table that was read
    with normalised values has none, and is refused.

    Parameters
    ----------
    data
        A table from :func:`~nichelink.io.read_geomx`.
    method
        A class of targets in ``var["class"]``, or the ROI's ``"area"`` or ``"nuclei"``.
    controls
        The targets to use instead of a whole class, such as the IgGs that vary least between batches.
    log
        Take log2 after dividing.
    table_key
        The table to use, when `data` is a SpatialData.
    copy
        Return a changed copy, and leave `data` as it is.

    Returns
    -------
    Writes ``X`` and ``obs["size_factor"]``, and keeps the raw values in ``layers["counts"]``.

    Examples
    --------
    >>> nl.pp.normalize_controls(rois, "igg")
    >>> round(float(np.log(rois.obs["size_factor"]).mean()), 6) == 0
    True
    """
    adata = table_of(data, table_key)
    require_choice("method", method, get_args(Control))
    counts = dense(matrix(adata, "counts" if "counts" in adata.layers else None)).astype(np.float64)
    if "counts" not in adata.layers:
        _require_counts(adata, counts)
    if not (counts >= 0).all():
        raise ValueError("The counts have negative or missing values. Pass the raw counts, which have neither.")
    floored = np.maximum(counts, 1)
    is_control = (
        adata.var["is_control"].to_numpy(bool, copy=True) if "is_control" in adata.var else np.zeros(adata.n_vars, bool)
    )
    if controls is None and method in ("area", "nuclei"):
        size, used = column(adata, method).to_numpy(np.float64), []
        if not (size > 0).all():
            raise ValueError(
                f"{listing(adata.obs_names[~(size > 0)])} have no {method}. Drop them with nl.pp.filter_rois."
            )
    else:
        if controls is None:
            classes = adata.var.get("class", [])
            require_key(
                method, set(classes), "this table's classes of targets", "Choose another, or name the `controls`."
            )
            controls = list(adata.var_names[classes == method])
        used = marker_columns(adata, as_list(controls))
        if not used:
            raise ValueError("`controls` is empty. Name at least one target.")
        size = np.exp(np.log(floored[:, used]).mean(axis=1))
        is_control[used] = True
    factor = size / np.exp(np.log(size).mean())
    params = NormalizationParams(method=method, controls=list(adata.var_names[used]), log=log)
    edits = Edits(
        X=np.log2(floored / factor[:, None]) if log else counts / factor[:, None],
        layers={"counts": counts},
        obs={SCALE_COLUMN: scale_column("log2 normalised" if log else "normalised", adata.n_obs)},
        var={"is_count": not log, "is_log2": log, "is_control": is_control},
    )
    record = NormalizationRecord(params=params)
    return write(data, table_key, "normalize_controls", record, copy=copy, obs={"size_factor": factor}, edits=edits)


def _require_counts(adata: AnnData, values: Array) -> None:
    scales = set(adata.obs.get(SCALE_COLUMN, []))
    # Logarithms are never all whole, so there the user has put the counts back.
    is_log2 = ("log2 normalised" in scales or flag(adata.var, "is_log2").any()) and (values % 1 > 0).any()
    if is_log2 or "normalised" in scales:
        raise ValueError(
            f"The values are already {'on a log2 scale' if is_log2 else 'normalised'}, and the table has no raw "
            "counts. Use them as they are, or read the export of raw counts. If they are counts, read them with "
            "nl.io.read_geomx(..., scale='counts')."
        )
