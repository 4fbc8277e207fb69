"""Survival, as `tl.predict` and `tl.transfer` predict it."""

import pandas as pd

from nichelink._utils.checks import require_choice
from nichelink._utils.groups import equal_bins
from nichelink._utils.types import Data
from nichelink.get._predict import model_settings, predictions

_GROUP_NAMES = {
    2: ["low risk", "high risk"],
    3: ["low risk", "middle risk", "high risk"],
    4: ["lowest risk", "low risk", "high risk", "highest risk"],
}


def risk_groups(data: Data, key: str = "predict", *, n_groups: int = 2, table_key: str | None = None) -> pd.DataFrame:
    """Return the patients in groups of equal size, by their held-out risk.

    Parameters
    ----------
    data
        The table that holds the result.
    key
        The key of a model of survival.
    n_groups
        2, 3 or 4.
    table_key
        The table to use, when `data` is a SpatialData.

    Returns
    -------
    The patients' table of :func:`~nichelink.get.predictions`, with each one's ``group``. Equal risks share a group.

    Examples
    --------
    >>> nl.get.risk_groups(tiles, "prognosis")["group"].value_counts().tolist()
    [10, 10]
    """
    require_choice("n_groups", n_groups, list(_GROUP_NAMES))
    if model_settings(data, key, table_key).get("horizon") is None:
        raise ValueError(f"{key!r} predicts no survival. Run nl.tl.predict with (time_key, event_key) as the outcome.")
    table = predictions(data, key, level="patient", table_key=table_key)
    codes = equal_bins(table["predicted"].to_numpy(), n_groups)
    return table.assign(group=pd.Categorical.from_codes(codes, _GROUP_NAMES[n_groups], ordered=True))
