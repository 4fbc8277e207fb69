"""Results of `tl.survival`."""

import numpy as np
import pandas as pd

from nichelink._data.cohort import Cohort
from nichelink._data.columns import column
from nichelink._data.factors import factor
from nichelink._results.frames import plain
from nichelink._results.reading import read
from nichelink._results.tests import SurvivalRecord
from nichelink._stats.survival import kaplan_meier as survival_curve
from nichelink._utils.checks import require_count, require_key
from nichelink._utils.groups import is_constant_within
from nichelink._utils.types import Data


def kaplan_meier(
    data: Data, groupby: str, *, n_groups: int = 2, key: str = "survival", table_key: str | None = None
) -> pd.DataFrame:
    """Return survival curves, for patients split by a feature or a class.

    Parameters
    ----------
    data
        The table that holds the result.
    groupby
        A feature of the survival analysis, or an ``obs`` column of classes.
    n_groups
        The number of equally large groups into which to split a feature: 2 splits at the median.
    key
        The result's key.
    table_key
        The table to use, when `data` is a SpatialData.

    Returns
    -------
    ``group``, ``time``, ``at_risk``, ``events``, ``censored`` and ``survival``.

    Examples
    --------
    >>> nl.get.kaplan_meier(tiles, "CD8 T: proportion")["group"].unique().tolist()
    ['low', 'high']
    """
    require_count("n_groups", n_groups, 2)
    record, cohort = read(data, table_key, key, SurvivalRecord), Cohort(data, table_key)
    patients, features = (
        plain(record.patients),
        list((record.tests if record.by_radius is None else record.by_radius)["feature"]),
    )
    require_key(groupby, [*features, *cohort.adata.obs.columns], "the features or `obs`")
    if groupby in features:
        values = pd.Series(record.means[:, features.index(groupby)])
        names = {2: ["low", "high"], 3: ["low", "middle", "high"]}.get(n_groups, [f"Q{i + 1}" for i in range(n_groups)])
        codes = np.where(values.isna(), -1, np.searchsorted(values.quantile(np.arange(1, n_groups) / n_groups), values))
    else:
        codes, names = factor(column(cohort.adata, groupby))
        if not is_constant_within(codes, cohort.patients.codes):
            raise ValueError(f"{groupby!r} varies within patients, so it can't group them.")
        by_patient = pd.Series(codes).groupby(cohort.patients.codes).first().set_axis(cohort.patients.names)
        codes = by_patient.reindex(patients["patient"], fill_value=-1).to_numpy()
    curves = {
        names[code]: survival_curve(group["time"].to_numpy(), group["event"].to_numpy())
        for code, group in patients.groupby(codes)
        if code >= 0
    }
    if not curves:
        raise ValueError(f"No patient has a value for {groupby!r}.")
    return pd.concat(curves, names=["group"]).reset_index("group").reset_index(drop=True)
