"""Whether the logarithm brings neighbour counts closer to a normal distribution."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

from nichelink._data.cohort import Cohort
from nichelink._stats.normality import Steps, Tally, pooled, raw_and_logged, tally
from nichelink._utils.checks import as_list, require_choice, require_key
from nichelink._utils.groups import group_rows
from nichelink._utils.parallel import run
from nichelink._utils.types import Array, Data, Unit
from nichelink.get._neighborhoods import count_table

_SAME_WITHIN = 1e-9
"""Two distinct values have the same distance on any scale, but for rounding."""


def normality(
    data: Data,
    key: str = "neighborhoods",
    *,
    feature: str | Sequence[str] | None = None,
    unit: Unit = "patient",
    table_key: str | None = None,
) -> pd.DataFrame:
    """Return how far the neighbour counts above zero lie from a normal distribution, raw and as log(1 + count).

    The Kolmogorov–Smirnov distance is the widest gap between the counts' cumulative distribution and that of a normal
    one with their mean and SD. It runs from 0 to 1.

    Parameters
    ----------
    data
        The table that holds the result.
    key
        The key of the neighbourhoods.
    feature
        Some columns of the counts. By default, all.
    unit
        ``"patient"`` takes both distances in each patient, and tests by their signs which is more often the smaller.
        ``"row"`` gives the NSCLC paper's Kolmogorov–Smirnov tests. Those treat cells as independent, and ignore ties
        and that the curve was fitted, so they say nothing of patients.
    table_key
        The table to use, when `data` is a SpatialData.

    Returns
    -------
    A row per feature, with the ``n_cells`` above zero, and their ``distance_raw`` and ``distance_log``. Then
    ``n_patients`` whose two distances differ, ``n_closer`` of whom are closer to normal when logged, and the two-sided
    ``pvalue`` over patients, unadjusted. With ``unit="row"``, ``cell_pvalue_raw`` and ``cell_pvalue_log`` instead.

    Examples
    --------
    >>> list(nl.get.normality(cells).columns)
    ['n_cells', 'distance_raw', 'distance_log', 'n_patients', 'n_closer', 'pvalue']
    """
    require_choice("unit", unit, ("patient", "row"))
    counts = count_table(data, key, table_key)
    features = list(counts.columns) if feature is None else as_list(feature)
    for name in features:
        require_key(name, counts.columns, "the neighbourhoods")
    values, columns = counts.to_numpy(), counts.columns.get_indexer(features)
    patient, names = Cohort(data, table_key).patients
    rows_of_patient = group_rows(patient, len(names)).of

    def tally_patient(code: int) -> list[Tally]:
        rows = rows_of_patient(code)
        return [tally(values[:, column][rows]) for column in columns]

    by_patient = run(tally_patient, range(len(names)), "Tallying counts")
    found = {}
    for name, tallies in zip(features, zip(*by_patient, strict=True), strict=True):
        everyone = pooled(tallies)
        n_cells = int(everyone.n_each.sum())
        raw, logged = _distances(everyone)
        if unit == "row":
            tests = {
                "cell_pvalue_raw": stats.kstwo.sf(raw, n_cells),
                "cell_pvalue_log": stats.kstwo.sf(logged, n_cells),
            }
        else:
            tests = _sign_test(np.array([np.subtract(*_distances(own)) for own in tallies]))
        found[name] = {"n_cells": n_cells, "distance_raw": raw, "distance_log": logged, **tests}
    return pd.DataFrame.from_dict(found, orient="index").rename_axis("feature")


def _distances(counts: Tally) -> tuple[float, float]:
    curves = raw_and_logged(counts)
    return (curves["raw"].distance(), curves["log"].distance()) if curves else (np.nan, np.nan)


def _sign_test(gains: Array) -> dict[str, float]:
    n_patients = int((np.abs(gains) > _SAME_WITHIN).sum())
    n_closer = int((gains > _SAME_WITHIN).sum())
    pvalue = stats.binomtest(n_closer, n_patients).pvalue if n_patients else np.nan
    return {"n_patients": n_patients, "n_closer": n_closer, "pvalue": pvalue}


def cumulative_counts(data: Data, key: str, feature: str, table_key: str | None) -> dict[str, Steps]:
    """Return one feature's cumulative distributions, raw and logged."""
    curves = raw_and_logged(tally(count_table(data, key, table_key)[feature].to_numpy()))
    if not curves:
        raise ValueError(f"The counts of {feature!r} above zero don't vary. Choose another feature.")
    return curves
