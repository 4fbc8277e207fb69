"""Standardise features, and fill their gaps."""

from typing import NamedTuple

import numpy as np

from nichelink._utils.groups import ratio
from nichelink._utils.types import Array


class Scaling(NamedTuple):
    """Each feature's mean and SD. A constant feature has an SD of one, so that it becomes zero."""

    mean: Array
    scale: Array

    @classmethod
    def of(cls, X: Array) -> "Scaling":
        """Learn from training rows. A missing value counts as the mean."""
        seen = ~np.isnan(X)
        lowest = np.fmin.reduce(X, axis=0)
        constant = ~(np.fmax.reduce(X, axis=0) > lowest)
        mean = np.where(constant, np.nan_to_num(lowest), ratio(X.sum(axis=0, where=seen), seen.sum(axis=0)))
        centred = cls(mean, np.ones(len(mean))).apply(X)
        return cls(mean, np.where(constant, 1, np.sqrt(np.einsum("ij,ij->j", centred, centred) / max(1, len(X) - 1))))

    def apply(self, X: Array) -> Array:
        """Return standardised features, with zero for a missing value."""
        scaled = X - self.mean
        scaled /= self.scale
        scaled[np.isnan(scaled)] = 0
        return scaled


def observed_sd(X: Array) -> Array:
    """Return each column's SD, leaving out its gaps."""
    seen = ~np.isnan(X)
    n = seen.sum(axis=0)
    centred = np.where(seen, X - ratio(np.where(seen, X, 0).sum(axis=0), n), 0)
    return np.sqrt(ratio(np.einsum("ij,ij->j", centred, centred), n - 1))
