"""Results of `tl.ripley`."""

from typing import Literal, get_args

import numpy as np
import pandas as pd
from scipy import special

from nichelink._data.cohort import Cohort
from nichelink._results.reading import read
from nichelink._results.tissue import RipleyRecord
from nichelink._spatial.families import pair_weight
from nichelink._spatial.sums import delta_l, ripley_l
from nichelink._stats.measurements import Measurements
from nichelink._stats.resampling import bootstrap_counts
from nichelink._stats.robust import precision_weights
from nichelink._utils.checks import require_choice, require_count, require_key
from nichelink._utils.groups import ratio, weighted_mean
from nichelink._utils.types import Array, Data, Seed
from nichelink.get._pairs import by_group, long_table

Curve = Literal["delta_l", "L", "K"]


def _label_positions(record: RipleyRecord, label: str | None) -> list[int]:
    labels = record.labels
    if label is None:
        return list(range(len(labels)))
    require_key(label, labels, "the labels")
    return [labels.index(label)]


def _ripley_arrays(record: RipleyRecord, centers: list[int], neighbors: list[int]) -> dict[str, Array]:
    k, k_null = (
        values if values.shape[1] == 1 else values[:, *np.ix_(centers, neighbors)]
        for values in (record.K, record.K_null)
    )
    delta = delta_l(k, k_null, ripley_l(k_null) if record.delta_scales_with_null else record.params.radii)
    return {"K": k, "L": ripley_l(k), "K_null": k_null, "L_null": ripley_l(k_null), "delta_l": delta}


def ripley(
    data: Data,
    key: str = "ripley",
    *,
    center: str | None = None,
    neighbor: str | None = None,
    table_key: str | None = None,
) -> pd.DataFrame:
    """Return K and L for each region, pair of labels and radius.

    Parameters
    ----------
    data
        The table that holds the result.
    key
        The result's key.
    center, neighbor
        Return only this label's rows.
    table_key
        The table to use, when `data` is a SpatialData.

    Returns
    -------
    ``region``, ``center``, ``neighbor``, ``radius``, ``K`` and ``L``; ``K_null`` and ``L_null`` under random labelling,
    and ``delta_l`` against them; and ``K_poisson``. The Poisson value of L is the radius.

    Examples
    --------
    >>> bool(nl.get.ripley(cells, center="B", neighbor="B")["delta_l"].mean() > 0)
    True
    """
    record = read(data, table_key, key, RipleyRecord)
    centers, neighbors, radii = (
        _label_positions(record, center),
        _label_positions(record, neighbor),
        record.params.radii,
    )
    axes = {
        "region": record.regions,
        "center": [record.labels[i] for i in centers],
        "neighbor": [record.labels[i] for i in neighbors],
        "radius": radii,
    }
    return long_table(axes, _ripley_arrays(record, centers, neighbors) | {"K_poisson": np.pi * radii**2})


def ripley_curves(
    data: Data,
    center: str,
    neighbor: str,
    *,
    groupby: str | None = None,
    statistic: Curve = "delta_l",
    n_bootstraps: int = 1000,
    rng: Seed = 0,
    key: str = "ripley",
    table_key: str | None = None,
) -> pd.DataFrame:
    """Average one pair's curve within each patient and then each group, with a band from resampling patients.

    Images and patients count by their precision, so one with a few cells can't decide a curve.

    Parameters
    ----------
    data
        The table that holds the result.
    center, neighbor
        The labels.
    groupby
        An ``obs`` column, such as the outcome.
    statistic
        ``"delta_l"``, ``"L"`` or ``"K"``.
    n_bootstraps
        The number of resamples behind the pointwise 95% band.
    rng
        The seed.
    key
        The result's key.
    table_key
        The table to use, when `data` is a SpatialData.

    Returns
    -------
    ``group``, ``radius``, ``mean``, ``low``, ``high``, ``n_patients``, and the ``null`` under random labelling.

    Examples
    --------
    >>> nl.get.ripley_curves(cells, "CD8 T", "Tumor", groupby="response")["n_patients"].max().item()
    10
    """
    require_choice("statistic", statistic, get_args(Curve))
    require_count("n_bootstraps", n_bootstraps)
    record, rng = read(data, table_key, key, RipleyRecord), np.random.default_rng(rng)
    (a,), (b,) = _label_positions(record, center), _label_positions(record, neighbor)
    arrays = _ripley_arrays(record, [a], [b])
    values = arrays[statistic][:, 0, 0]
    null = 0 * values + (0 if statistic == "delta_l" else arrays[f"{statistic}_null"][:, 0, 0])
    n_cells = None if record.n_cells is None else pair_weight(record.n_cells[:, [a]], record.n_cells[:, [b]])
    both = np.hstack([values, null])
    curves = Measurements.of(both, None if n_cells is None else np.broadcast_to(n_cells, both.shape))

    tables, n_radii = [], len(record.params.radii)
    groups = by_group(Cohort(data, table_key), record.regions, record.params.by, curves, groupby)
    for group, patients in groups.items():
        observed, by_chance = np.split(patients.values, 2)
        sizes, intercept = patients.sizes[:n_radii], [np.ones(patients.sizes.shape[1])]
        weights = precision_weights(observed, sizes, intercept, curves.usual_half_size[:n_radii])
        mean = weighted_mean(observed, weights)
        margin = _margin(observed, weights, n_bootstraps, rng)
        columns = {
            "group": group,
            "radius": record.params.radii,
            "mean": mean,
            "low": mean - margin,
            "high": mean + margin,
            "null": weighted_mean(by_chance, weights),
            "n_patients": np.count_nonzero(weights, axis=1),
        }
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True)


def _margin(values: Array, weights: Array, n_bootstraps: int, rng: np.random.Generator) -> Array:
    """Return half the width of a 95% band around the weighted mean of radii × patients.

    The percentiles of a few patients' resamples are far too narrow. So only their SD is taken, put right for its
    bias, and stretched by Student's t.
    """
    counts = bootstrap_counts(np.zeros(values.shape[1]), n_bootstraps, rng)
    spread = pd.DataFrame(ratio(counts @ (weights * values).T, counts @ weights.T)).std().to_numpy()
    n_effective = ratio(weights.sum(axis=1) ** 2, np.vecdot(weights, weights))
    df = np.where(np.count_nonzero(weights, axis=1) > 1, np.maximum(n_effective - 1, 1), np.nan)
    return special.stdtrit(df, 0.975) * np.sqrt((df + 1) / df) * spread
