"""Results of `tl.transfer`."""

import pandas as pd

from nichelink._results.frames import plain
from nichelink._results.models import TransferRecord
from nichelink._results.reading import read, required
from nichelink._utils.types import Data


def shift(data: Data, key: str, *, table_key: str | None = None) -> pd.DataFrame:
    """Return how far each of a transferred model's features lies from where it was in training, furthest first.

    A large shift points to another stain, panel or kind of patient. The model may still rank these patients well,
    but its calls and probabilities will be off.

    Parameters
    ----------
    data
        The new cohort.
    key
        The key of a model that :func:`~nichelink.tl.transfer` applied.
    table_key
        The table to use, when `data` is a SpatialData.

    Returns
    -------
    ``feature``; its ``shift``, in SDs of the training rows; ``sd_ratio``, its SD here over that SD; its ``mean`` and
    ``source_mean``, on the model's scale; and the share of rows in which it is ``missing``.

    Examples
    --------
    >>> other = nl.datasets.simulate_geomx(rng=1)
    >>> nl.tl.transfer(other, rois, "lightgbm")
    >>> len(nl.get.shift(other, "lightgbm"))
    36
    """
    record = read(data, table_key, key, TransferRecord)
    table = plain(required(record.shift, "shifts", "Run nl.tl.transfer again."))
    return table.sort_values("shift", key=abs, ascending=False, kind="stable", ignore_index=True)
