"""Standardise features, and fill their gaps."""

from typing import NamedTuple

import numpy as np

from nichelink._utils.groups import ratio
from nichelink._utils.kernels import kernel
from nichelink._utils.types import Array


class Centred(NamedTuple):
    """Rows × features less their means, with zero for a missing value."""

    values: Array
    mean: Array
    sd: Array
    """One for a constant feature."""
    extremes: Array
    """2 × features: the lowest and the highest of `values`."""

    @classmethod
    def of(cls, X: Array) -> "Centred":
        """Centre training rows. Every fold of every permutation does, so this passes over them as little as it can."""
        values, statistics = np.empty(X.shape), np.empty((4, X.shape[1]))
        mean, sd, lowest, highest = statistics
        _centre(np.ascontiguousarray(X, np.float64), values, mean, sd, lowest, highest, np.empty(len(mean)))
        return cls(values, mean, sd, statistics[2:])


@kernel(allocates=False, error_model="numpy")
def _centre(X: Array, values: Array, mean: Array, sd: Array, lowest: Array, highest: Array, n_seen: Array) -> None:
    """Fill in all but `X`, in two passes over it."""
    n_rows, n_columns = values.shape
    for j in range(n_columns):
        mean[j], sd[j], lowest[j], highest[j], n_seen[j] = 0, 0, np.inf, -np.inf, 0
    for row in range(n_rows):
        for j in range(n_columns):
            value = X[row, j]
            is_seen = not np.isnan(value)
            mean[j] += value if is_seen else 0.0
            n_seen[j] += 1.0 if is_seen else 0.0
            lowest[j] = value if value < lowest[j] else lowest[j]
            highest[j] = value if value > highest[j] else highest[j]
    for j in range(n_columns):
        # The sum of a constant is rounded, and would leave it a spread.
        if highest[j] > lowest[j]:
            mean[j] /= n_seen[j]
            lowest[j] -= mean[j]
            highest[j] -= mean[j]
        else:
            mean[j], lowest[j], highest[j] = lowest[j] if n_seen[j] else 0.0, 0, 0
    for row in range(n_rows):
        for j in range(n_columns):
            value = 0.0 if np.isnan(X[row, j]) else X[row, j] - mean[j]
            values[row, j] = value
            sd[j] += value * value
    for j in range(n_columns):
        sd[j] = np.sqrt(sd[j] / (n_rows - 1)) if highest[j] > lowest[j] else 1.0


class Scaling(NamedTuple):
    """Each feature's mean and SD. A constant feature has an SD of one, so that it becomes zero."""

    mean: Array
    scale: Array

    @classmethod
    def of(cls, X: Array) -> "Scaling":
        """Learn from training rows. A missing value counts as the mean."""
        columns = Centred.of(X)
        return cls(columns.mean, columns.sd)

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
