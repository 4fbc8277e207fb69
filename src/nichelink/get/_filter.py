"""Results of `pp.filter_images` and `pp.filter_rois`."""

import pandas as pd

from nichelink._results.frames import plain
from nichelink._results.preparation import FilterRecord
from nichelink._results.reading import read
from nichelink._utils.types import Data


def dropped(data: Data, key: str = "filter_images", *, table_key: str | None = None) -> pd.DataFrame:
    """Return what a filter dropped, and why.

    Parameters
    ----------
    data
        The table that holds the result.
    key
        ``"filter_images"``, ``"filter_rois"`` or your own `key_added`.
    table_key
        The table to use, when `data` is a SpatialData.

    Returns
    -------
    A row per image or ROI, with its ``reason``.

    Examples
    --------
    >>> nl.pp.filter_images(cells)
    >>> len(nl.get.dropped(cells))
    0
    """
    return plain(read(data, table_key, key, FilterRecord).dropped)
