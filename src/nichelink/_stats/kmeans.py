"""k-means on a sample: the centroids, their number, and their stability."""

from collections.abc import Iterable
from itertools import compress

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from nichelink._stats.lloyd import Fit, Points, two_lowest
from nichelink._stats.resampling import bootstrap_counts
from nichelink._utils.groups import cross_counts, group_sums, renumber
from nichelink._utils.parallel import run
from nichelink._utils.types import Array

SAMPLE_SIZE = 100_000
"""More cells than this barely move the centroids."""

_SEARCH_SIZE = 15_000
_N_STARTS = 20
_ROUGH_STEPS = 10


def _seeds(n: int, rng: np.random.Generator) -> list[int]:
    return rng.integers(2**31, size=n).tolist()


def count_distinct(X: Iterable[Array], most: int) -> int:
    """Count the distinct rows, up to `most`."""
    distinct = set()
    for row in X:
        distinct.add((row + 0).tobytes())  # Adding zero turns -0.0 into 0.0.
        if len(distinct) == most:
            break
    return len(distinct)


def search_rows(X: Array, k: int) -> Array:
    """Return the first rows of a shuffled sample: enough to compare starts, with `k` distinct ones if any are."""
    return X[:_SEARCH_SIZE] if count_distinct(X[:_SEARCH_SIZE], k) == k else X


def rough_clusters(X: Array, most: int, rng: np.random.Generator) -> Array:
    """Return each row's cluster after a few steps from one start."""
    k, (seed,) = count_distinct(X, most), _seeds(1, rng)
    fit = Points.of(search_rows(X, k)).fit(k, seed, most_steps=_ROUGH_STEPS)
    return Points.of(X).nearest(fit.centroids)


def refine(X: Array, start: Array) -> Array:
    """Return the centroids at which k-means arrives from a start. Most steps are taken on a part of the sample."""
    rough = Points.of(search_rows(X, len(start))).fit_from(start)
    return _exactly(X, Points.of(X).fit_from(rough.centroids))


def fit_centroids(X: Array, k: int, rng: np.random.Generator) -> Array:
    """Try many starts on a part of the sample, and refine the best few on all of it."""
    part, points = Points.of(search_rows(X, k)), Points.of(X)
    starts = sorted(run(lambda seed: part.fit(k, seed), _seeds(_N_STARTS, rng), "k-means"), key=lambda fit: fit.inertia)
    refined = run(lambda start: points.fit_from(start.centroids), starts[:4], "k-means")
    return _exactly(X, min(refined, key=lambda fit: fit.inertia))


def _exactly(X: Array, fit: Fit) -> Array:
    """Return the centroids without the rounding of float32, so that a label that a cluster lacks has a share of 0."""
    k, sizes = len(fit.centroids), fit.sizes[:, None]
    return np.divide(group_sums(X, fit.cluster, k), sizes, out=fit.centroids.copy(), where=sizes > 0)


def inertia_curve(X: Array, most: int, rng: np.random.Generator) -> Array:
    """Return the mean squared distance to the centroid, for 1 to `most` clusters."""
    rows, (seed,) = search_rows(X, most), _seeds(1, rng)
    part = Points.of(rows)
    return np.array(run(lambda k: part.race(k, seed).inertia / len(rows), range(1, most + 1), "Elbow"))


def averaging(group: Array) -> sparse.csc_array:
    """Return the matrix that turns rows into their groups' means."""
    return sparse.csc_array((1 / np.bincount(group)[group], group, np.arange(len(group) + 1)))


def closest_pair(distances: Array) -> tuple[list[int], float]:
    """Return the two different groups that lie closest, and their distance."""
    is_pair = np.less.outer(np.arange(len(distances)), np.arange(len(distances)))
    first, second = divmod(int(np.where(is_pair, distances, np.inf).argmin()), len(distances))
    return [first, second], distances[first, second]


def join_pair(means: Array, sizes: Array, pair: list[int]) -> tuple[Array, Array, Array]:
    """Join two groups. Return the means and sizes, and each former group's new number."""
    numbers = np.arange(len(sizes))
    numbers[pair] = min(pair)
    numbers[max(pair) + 1 :] -= 1
    weights = np.eye(len(sizes) - 1)[numbers].T * sizes
    return weights @ means / weights.sum(axis=1, keepdims=True), weights.sum(axis=1), numbers


def joining_curve(X: Array, group: Array) -> Array:
    """Return the mean inertia of 1, 2, ... clusters, made by joining groups by Ward's rule. It needs no fits."""
    means, shares = averaging(group) @ X, np.bincount(group) / len(X)
    inertia = [max(0, np.vdot(X, X) / len(X) - shares @ np.vecdot(means, means))]
    while len(shares) > 1:
        costs = cdist(means, means, "sqeuclidean") / np.add.outer(1 / shares, 1 / shares)
        pair, cost = closest_pair(costs)
        means, shares, _ = join_pair(means, shares, pair)
        inertia.append(inertia[-1] + cost)
    return np.array(inertia[::-1])


def elbow(inertia: Array) -> int:
    """Return the number of clusters at which the inertia lies furthest below the line between its ends."""
    return 2 + int((np.linspace(inertia[0], inertia[-1], len(inertia)) - inertia)[1:].argmax())


def assign(X: Array, centroids: Array) -> tuple[Array, Array]:
    """Return each row's nearest centroid, and its squared distance."""
    nearest, (lowest, second) = np.empty(len(X), np.int32), np.empty((2, len(X)))
    two_lowest(-2 * centroids @ X.T, np.vecdot(centroids, centroids), nearest, lowest, second)
    return nearest, lowest + np.vecdot(X, X)


def stability(X: Array, patient: Array, centroids: Array, n_bootstraps: int, rng: np.random.Generator) -> Array:
    """Cluster again with patients resampled, and return each adjusted Rand index against the reported clusters."""
    X = search_rows(X, len(centroids))
    patient = renumber(patient[: len(X)])
    points = Points.of(X)
    reported = points.nearest(centroids)

    def agreement(task: tuple[Array, int]) -> float:
        times_drawn, seed = task
        weights = times_drawn[patient]
        if count_distinct(compress(X, weights), len(centroids)) < len(centroids):
            return np.nan
        fit = points.weighted(weights).race(len(centroids), seed)
        return adjusted_rand(cross_counts(reported, len(centroids), points.nearest(fit.centroids), len(centroids)))

    counts = bootstrap_counts(np.zeros(patient.max() + 1), n_bootstraps, rng)
    return np.array(run(agreement, list(zip(counts, _seeds(n_bootstraps, rng), strict=True)), "Stability"))


def adjusted_rand(table: Array) -> float:
    """Return how well two clusterings agree, from their table of counts (Hubert and Arabie, 1985).

    It is the pairs of rows that both put together, from 0 for as many as by chance to 1 for all.
    """
    both, first, second, possible = (
        np.sum(counts * (counts - 1.0)) for counts in (table, table.sum(axis=1), table.sum(axis=0), table.sum())
    )
    if both == first == second:
        return 1.0
    by_chance = first * second / possible
    return float((both - by_chance) / ((first + second) / 2 - by_chance))
