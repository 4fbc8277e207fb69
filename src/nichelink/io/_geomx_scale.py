"""Tell GeoMx counts from normalised values, which no export states."""

from itertools import combinations
from typing import Literal

import numpy as np
import pandas as pd

from nichelink._utils.names import loose
from nichelink._utils.types import Array

Scale = Literal["counts", "normalised", "log2 normalised"]

_LARGEST_LOG2 = 25  # 33 million counts
_LEAST_ROIS = 3
_MOST_CONTROLS_COMBINED = 6
_CONSTANT_WITHIN = 0.005


def scale_of(values: Array, classes: Array, obs: pd.DataFrame, *, is_plain: bool) -> Scale:
    """Judge the scale of probes × ROIs."""
    is_whole = values % 1 == 0
    # Targets with several probes have fractions even in raw counts.
    if is_whole.all(axis=1).mean() > 0.5 and values.min() >= 0:
        return "counts"
    if np.abs(values).max() <= _LARGEST_LOG2:
        return "log2 normalised"
    if is_plain or values.min() < 0 or _has_factors(obs) or _is_levelled(values, classes):
        return "normalised"
    # The software calibrates raw protein counts, and so gives them fractions.
    return "counts"


def _has_factors(obs: pd.DataFrame) -> bool:
    return any(loose(name) == "normalizationfactor" and obs[name].nunique() > 1 for name in obs)


def _is_levelled(values: Array, classes: Array) -> bool:
    """Tell whether some reference, such as the mean of two IgGs or the third quartile, is the same in every ROI."""
    if values.shape[1] < _LEAST_ROIS:
        return False
    references = [np.quantile(each, 0.75, axis=0) for each in (values, values[classes == "target"]) if len(each)]
    for kind in ("igg", "housekeeper", "negative"):
        controls = np.flatnonzero(classes == kind)
        sizes = range(1, len(controls) + 1) if len(controls) <= _MOST_CONTROLS_COMBINED else [len(controls)]
        for chosen in (values[list(each)] for size in sizes for each in combinations(controls, size)):
            references += [chosen.mean(axis=0), np.prod(chosen ** (1 / len(chosen)), axis=0)]
    # Counts at their floor of one are constant too.
    return any(each.min() > 1 and np.ptp(each) <= _CONSTANT_WITHIN * each.mean() for each in references)
