"""What the results of `tl.ripley` and `tl.colocalization` share."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from nichelink._data.cohort import Cohort
from nichelink._data.columns import column
from nichelink._data.factors import factor
from nichelink._data.regions import region_of_rows
from nichelink._stats.measurements import Measurements, PerPatient
from nichelink._utils.checks import require_room
from nichelink._utils.groups import first_rows, is_constant_within
from nichelink._utils.types import Array


def long_table(axes: Mapping[str, Any], values: Mapping[str, Array]) -> pd.DataFrame:
    """Flatten arrays into a table with one column for each of their axes."""
    shape = tuple(map(len, axes.values()))
    require_room(
        8.0 * np.prod(shape, dtype=float) * (len(values) + 2), "The table", "Choose a `center` and a `neighbor`"
    )
    columns = {}
    for (name, levels), codes in zip(axes.items(), np.indices(shape, np.int32, sparse=True), strict=True):
        codes = np.broadcast_to(codes, shape).ravel()
        columns[name] = levels[codes] if name == "radius" else pd.Categorical.from_codes(codes, list(levels))
    return pd.DataFrame(
        columns | {name: np.broadcast_to(array, shape).flatten() for name, array in values.items()}, copy=False
    )


def by_group(
    cohort: Cohort, regions: list[str], by: str | None, values: Measurements, groupby: str | None
) -> dict[str, PerPatient]:
    """Pool the values of the stored regions within patients. Return each group's patients."""
    codes, names = region_of_rows(cohort, by)
    stored = pd.Index(regions).get_indexer(names)
    if (stored < 0).any():
        raise ValueError("The table's regions have changed since this result was made. Run the tool again.")
    first = first_rows(codes, len(names))
    group, groups = (np.zeros(len(codes), int), ["all"]) if groupby is None else factor(column(cohort.adata, groupby))
    if not is_constant_within(group[codes >= 0], codes[codes >= 0]):
        raise ValueError(f"{groupby!r} varies within a region, so it can't group them.")
    pooled = {}
    for code in np.unique(group[first][group[first] >= 0]):
        chosen = group[first] == code
        patients = cohort.patients.take(first[chosen])
        patient = np.full(len(regions), -1)
        patient[stored[chosen]] = patients.codes
        pooled[groups[code]] = values.pooled(patient, len(patients.names))
    return pooled
