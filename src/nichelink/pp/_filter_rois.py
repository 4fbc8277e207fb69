"""Quality control of GeoMx segments."""

import numpy as np
import pandas as pd

from nichelink._data.columns import dense
from nichelink._data.dropping import join_reasons, keep_rows
from nichelink._results.keys import check_key
from nichelink._results.preparation import RoiFilterParams, RoiFilterRecord
from nichelink._results.tables import table_of
from nichelink._utils.groups import ratio
from nichelink._utils.names import matches
from nichelink._utils.types import Array, Data


def filter_rois(
    data: Data,
    *,
    min_nuclei: float = 20,
    min_area: float = 1600,
    binding_density: tuple[float, float] = (0.1, 2.25),
    min_fov_share: float = 0.75,
    spike_in_factor: tuple[float, float] = (0.3, 3.0),
    table_key: str | None = None,
    key_added: str = "filter_rois",
    copy: bool = False,
) -> "Data | None":
    """Drop GeoMx segments that fail quality control. Each check runs if the export has what it needs.

    Parameters
    ----------
    data
        A table from :func:`~nichelink.io.read_geomx`, before it is normalised.
    min_nuclei
        The fewest nuclei.
    min_area
        The smallest area, in µm².
    binding_density
        The allowed range of nCounter's binding density.
    min_fov_share
        The smallest share of nCounter's fields of view that were counted.
    spike_in_factor
        The allowed range of the mean positive spike-in over the segment's own.
    table_key
        The table to use, when `data` is a SpatialData.
    key_added
        The key to write.
    copy
        Return a filtered copy, and leave `data` as it is.

    Returns
    -------
    Removes rows, and writes what was dropped and why to ``uns[key_added]``. See :func:`~nichelink.get.dropped`.

    Examples
    --------
    >>> nl.pp.filter_rois(rois, min_nuclei=100)
    >>> nl.get.dropped(rois, "filter_rois")["reason"][0]
    'under 100 nuclei'
    """
    adata = table_of(data, table_key)
    check_key(data, table_key, key_added, RoiFilterRecord)

    def measure(name: str) -> Array:
        found = matches(name, list(adata.obs.columns))
        return adata.obs.iloc[:, found[0]].to_numpy(float) if found else np.full(adata.n_obs, np.nan)

    nuclei, area, density = measure("nuclei"), measure("area"), measure("binding density")
    counted, factor = ratio(measure("fov counted"), measure("fov count")), np.full(adata.n_obs, np.nan)
    if "class" in adata.var and (spike_ins := (adata.var["class"] == "spike_in").to_numpy()).any():
        spike_in = dense(adata.layers.get("counts", adata.X)[:, spike_ins]).mean(axis=1)
        factor = ratio(spike_in.mean(), spike_in, np.inf)
    if np.isnan([nuclei, area, density, counted, factor]).all():
        raise ValueError(
            "The table has no `nuclei`, `area` or other measure of quality. Read it with nl.io.read_geomx."
        )
    reasons = join_reasons(
        {
            f"under {min_nuclei:g} nuclei": nuclei < min_nuclei,
            f"area under {min_area:g} µm²": area < min_area,
            "binding density out of range": (density < binding_density[0]) | (density > binding_density[1]),
            f"under {min_fov_share:.0%} of fields counted": counted < min_fov_share,
            "spike-in out of range": (factor < spike_in_factor[0]) | (factor > spike_in_factor[1]),
        }
    )
    dropped = pd.DataFrame({"roi": adata.obs_names, "nuclei": nuclei, "area": area, "reason": reasons})[reasons != ""]
    params = RoiFilterParams(
        min_nuclei=min_nuclei,
        min_area=min_area,
        binding_density=list(binding_density),
        min_fov_share=min_fov_share,
        spike_in_factor=list(spike_in_factor),
    )
    record = RoiFilterRecord(params=params, dropped=dropped)
    return keep_rows(data, table_key, key_added, record, reasons == "", noun="ROIs", copy=copy)
