"""Results of `tl.compare`. The tests of `tl.survival` are read the same way."""

import pandas as pd

from nichelink._results.frames import plain
from nichelink._results.reading import read, required
from nichelink._results.tests import CompareRecord, TestsRecord
from nichelink._utils.types import Array, Data

_FIRST_COLUMNS = ["feature", "contrast", "effect", "se", "df", "pvalue", "padj", "reason", "low", "high"]
_SHUFFLE_CURE = "Run nl.tl.compare with `n_shuffles=100`."


def tests(data: Data, key: str, *, table_key: str | None = None) -> pd.DataFrame:
    """Return the tests of a comparison or a survival analysis, smallest p-value first.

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
    ``feature``, ``contrast``, ``effect``, ``se``, ``df``, ``pvalue``, ``padj``, the ``reason`` why a row has no test,
    the 95% interval from ``low`` to ``high``, the numbers of patients, and the ``unit``. A comparison adds
    ``fold_change`` and the ``standardized`` effect in SDs, and survival ``hazard_ratio``, ``concordance`` and
    ``diverged``.

    Examples
    --------
    >>> "CD8 T" in nl.get.tests(tiles, "compare")["feature"][0]
    True
    """
    record = read(data, table_key, key, TestsRecord)
    table = plain(record.tests).sort_values("pvalue", kind="stable", ignore_index=True)
    return table[[*_FIRST_COLUMNS, *table.columns.drop(_FIRST_COLUMNS)]].assign(unit=record.params.unit)


def calibration_check(data: Data, key: str = "compare", *, table_key: str | None = None) -> pd.Series:
    """Return how often a comparison found a difference between shuffled groups.

    Parameters
    ----------
    data
        The table that holds the result.
    key
        The key of a comparison that was run with `n_shuffles`.
    table_key
        The table to use, when `data` is a SpatialData.

    Returns
    -------
    The ``false_positive_rate`` at p ≤ 0.05, which should be near 0.05; its ``se`` across shuffles; and ``n_shuffles``.

    Examples
    --------
    >>> bool(nl.get.calibration_check(tiles)["false_positive_rate"] < 0.1)
    True
    """
    record = read(data, table_key, key, CompareRecord)
    rates = pd.Series(required(record.false_positive_rates, "shuffles", _SHUFFLE_CURE))
    values = {"false_positive_rate": rates.mean(), "se": rates.sem(), "n_shuffles": len(rates)}
    return pd.Series(values, name=f"{key} (unit: {record.params.unit})")


def tests_in_feature_order(data: Data, key: str, table_key: str | None) -> pd.DataFrame:
    """Return the tests by contrast, and then in the order of the table's features."""
    return plain(read(data, table_key, key, TestsRecord).tests)


def null_histogram(data: Data, key: str, table_key: str | None) -> Array:
    """Return the share of the shuffles' p-values in each of some equal bins."""
    counts = required(read(data, table_key, key, CompareRecord).null_pvalues, "shuffles", _SHUFFLE_CURE)
    return counts / max(1, counts.sum())
