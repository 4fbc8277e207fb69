"""The parents of `tl.region_features` and `tl.colocalization`."""

from nichelink._results.frames import plain
from nichelink._results.reading import read, required
from nichelink._results.tissue import DealtRecord
from nichelink._utils.types import Data


def parents(data: Data, key: str = "region_features", *, table_key: str | None = None) -> dict[str, list[str]]:
    """Return the sets within which labels were dealt at random, such as tumour and the rest.

    Parameters
    ----------
    data
        A region table, or a table that holds a result of :func:`~nichelink.tl.colocalization`.
    key
        The result's key.
    table_key
        The table to use, when `data` is a SpatialData.

    Returns
    -------
    Each set's labels, under its name. Pass it as `parents` to measure another cohort in the same way.

    Examples
    --------
    >>> nl.get.parents(tiles)["Tumor"]
    ['Tumor']
    """
    record = read(data, table_key, key, DealtRecord)
    table = plain(required(record.parents, "parents", "Only 'near', 'mixing' and 'enrichment' have them."))
    return {name: list(labels) for name, labels in table.groupby("parent", sort=False)["label"]}
