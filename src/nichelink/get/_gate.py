"""Results of `pp.gate`."""

import pandas as pd

from nichelink._results.frames import plain
from nichelink._results.preparation import GateRecord
from nichelink._results.reading import find
from nichelink._results.tables import table_of
from nichelink._utils.types import Data


def thresholds(data: Data, *, table_key: str | None = None) -> pd.DataFrame:
    """Return the thresholds from which :func:`~nichelink.pp.gate` has made calls, if it has made any.

    Parameters
    ----------
    data
        A cell table.
    table_key
        The table to use, when `data` is a SpatialData.

    Returns
    -------
    ``marker``, ``image``, ``threshold`` and ``layer``. The image is empty where one threshold holds for all.

    Examples
    --------
    >>> nl.pp.gate(cells, {"CD3": 3.5})
    >>> nl.get.thresholds(cells)["threshold"].tolist()
    [3.5]
    """
    record = find(table_of(data, table_key), "gate", GateRecord)
    if record is None:
        return pd.DataFrame(columns=["marker", "image", "threshold", "layer"])
    return plain(record.thresholds)
