"""Results of `tl.added_value`."""

import pandas as pd

from nichelink._results.frames import plain
from nichelink._results.models import AddedValueRecord
from nichelink._results.reading import read
from nichelink._utils.types import Data


def added_value(data: Data, key: str = "added_value", *, table_key: str | None = None) -> pd.DataFrame:
    """Return what each kind of feature adds to the prediction of held-out patients.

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
    A row for each ``step``: clinical, composition and arrangement. Its ``score`` is the ``metric``: the AUROC, C-index
    or Q². Its ``gain`` over the step before, or over guessing, has a 95% interval from ``low`` to ``high``, and a
    ``pvalue``. ``padj`` allows for asking of every step. ``n_features`` counts what the step adds.

    Examples
    --------
    >>> bool(nl.get.added_value(tiles)["score"].iloc[-1] > 0.8)
    True
    """
    return plain(read(data, table_key, key, AddedValueRecord).steps)
