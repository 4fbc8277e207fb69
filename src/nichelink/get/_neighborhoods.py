"""Neighbourhood counts as a table of their own."""

import numpy as np
from anndata import AnnData

from nichelink._data.cohort import Cohort
from nichelink._results import store
from nichelink._results.design import STUDY_KEY
from nichelink._results.frames import column_names
from nichelink._utils.checks import require_key
from nichelink._utils.types import Data


def neighborhoods(data: Data, key: str = "neighborhoods", *, table_key: str | None = None) -> AnnData:
    """Return the neighbourhood counts as an AnnData, for scanpy's plots and for any model here.

    Parameters
    ----------
    data
        The table that holds the result.
    key
        The result's key.
    table_key
        The table to use, when `data` is a SpatialData.

    Returns
    -------
    The same cells with the counts in ``X``. ``var`` gives each column's ``radius`` and ``neighbor``.

    Examples
    --------
    >>> counts = nl.get.neighborhoods(cells)
    >>> counts.var_names[0]
    'Tumor (30 µm)'
    """
    entry = store.read(data, table_key, key, "tl.neighborhoods")
    adata = Cohort(data, table_key).adata
    require_key(key, adata.obsm, "`obsm`", "Run nl.tl.neighborhoods again.")
    counts = adata.obsm[key]
    var = entry["features"].set_axis(list(entry["features"]["feature"])).drop(columns="feature").assign(is_count=True)
    spatial_key = adata.uns[STUDY_KEY]["spatial_key"]
    return AnnData(
        counts.to_numpy(np.float32),
        obs=adata.obs.copy(),
        var=var.loc[column_names(counts)],
        obsm={name: values.copy() for name, values in adata.obsm.items() if name == spatial_key},
        uns={name: value.copy() for name, value in adata.uns.items() if name == STUDY_KEY or name.endswith("_colors")},
    )
