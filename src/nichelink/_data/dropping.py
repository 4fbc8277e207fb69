"""What the quality filters share."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nichelink._results import store
from nichelink._utils.checks import listing, warn
from nichelink._utils.types import Array, Data


def join_reasons(failures: Mapping[str, Array]) -> Array:
    failed = np.column_stack(list(failures.values()))
    return np.array(["; ".join(np.compress(row, list(failures))) for row in failed], dtype=object)


def keep_rows(
    data: Data, table_key: str | None, copy: bool, keep: Array, key: str, entry: dict[str, Any], rows: str
) -> "Data | None":
    reasons = listing(entry["dropped"]["reason"].unique())
    if not keep.any():
        raise ValueError(f"All {rows} would be dropped: {reasons}. Lower the limits.")
    if not keep.all():
        warn(f"{(~keep).sum():,} of {len(keep):,} {rows} were dropped: {reasons}. See nl.get.dropped(data, {key!r}).")
    return store.write(data, table_key, copy=copy, keep=keep, uns={key: entry})
