"""How far counts lie from a normal distribution."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from nichelink._utils.types import Array


class Steps(NamedTuple):
    """An empirical cumulative distribution function (ECDF)."""

    z: Array
    """The distinct values, in SDs from the mean."""
    share: Array
    """The share of all values that are at most each."""

    def distance(self) -> float:
        """Return the Kolmogorov–Smirnov distance: the widest gap to the normal curve, at a step's foot or top."""
        normal = ndtr(self.z)
        feet = np.append(0, self.share[:-1])
        return float(np.maximum(self.share - normal, normal - feet).max())


class Tally(NamedTuple):
    """The distinct counts above zero, in ascending order, and how many cells have each."""

    values: Array
    n_each: Array


def tally(counts: Array) -> Tally:
    """Tally some cells' counts."""
    values, n_each = np.unique(counts, return_counts=True)
    return Tally(values[values > 0], n_each[values > 0])


def pooled(tallies: Sequence[Tally]) -> Tally:
    """Add up tallies."""
    values, place = np.unique(np.concatenate([each.values for each in tallies]), return_inverse=True)
    n_each = np.bincount(place, np.concatenate([each.n_each for each in tallies]))
    return Tally(values, n_each.astype(np.int64))


def raw_and_logged(counts: Tally) -> dict[str, Steps]:
    """Return the ECDFs of the counts and of their log(1 + x), or nothing if they don't vary."""
    values, n_each = counts
    if len(values) < 2:
        return {}
    n = n_each.sum()

    def steps(x: Array) -> Steps:
        centred = x - n_each @ x / n
        sd = np.sqrt(n_each @ centred**2 / (n - 1))
        return Steps(centred / sd, n_each.cumsum() / n)

    values = values.astype(np.float64)
    return {"raw": steps(values), "log": steps(np.log1p(values))}
