"""k-means on a sample: the centroids, their number, and their stability."""

from functools import cache

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import ThreadpoolController

from nichelink._stats.resampling import bootstrap_counts
from nichelink._utils.parallel import run
from nichelink._utils.types import Array

SAMPLE_SIZE = 100_000
"""More cells than this barely move the centroids."""

_SEARCH_SIZE = 15_000
_N_STARTS = 20
_ROUGH_STEPS = 10
_ROWS_PER_DISTINCT = 20
"""Finding distinct rows is slow, so this many for each that is wanted are tried first."""


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def _fit(
    X: Array,
    k: int,
    seed: int,
    start: Array | str = "k-means++",
    n_init: int = 1,
    weights: Array | None = None,
    max_iter: int = 300,
) -> KMeans:
    # scikit-learn's own threads add their sums in an order that depends on their number.
    with _openmp().limit(limits=1):
        return KMeans(k, init=start, n_init=n_init, max_iter=max_iter, random_state=seed).fit(X, sample_weight=weights)


def _seeds(n: int, rng: np.random.Generator) -> list[int]:
    return rng.integers(2**31, size=n).tolist()


def count_distinct(X: Array, most: int) -> int:
    """Count the distinct rows, up to `most`."""
    if len(np.unique(X[: _ROWS_PER_DISTINCT * most], axis=0)) >= most:
        return most
    return min(most, len(np.unique(X, axis=0)))


def search_rows(X: Array, k: int) -> Array:
    """Return the first rows of a shuffled sample: enough to compare starts, with `k` distinct ones if any are."""
    return X[:_SEARCH_SIZE] if count_distinct(X[:_SEARCH_SIZE], k) == k else X


def rough_clusters(X: Array, most: int, rng: np.random.Generator) -> Array:
    """Return each row's cluster after a few steps from one start."""
    k, (seed,) = count_distinct(X, most), _seeds(1, rng)
    return assign(X, _fit(search_rows(X, k), k, seed, max_iter=_ROUGH_STEPS).cluster_centers_)[0]


def refine(X: Array, start: Array) -> Array:
    """Return the centroids at which k-means arrives from a start. Most steps are taken on a part of the sample."""
    k = len(start)
    return _fit(X, k, 0, _fit(search_rows(X, k), k, 0, start).cluster_centers_).cluster_centers_


def fit_centroids(X: Array, k: int, rng: np.random.Generator) -> Array:
    """Try many starts on a part of the sample, and refine the best few on all of it."""
    part = search_rows(X, k)
    starts = sorted(
        run(lambda seed: _fit(part, k, seed), _seeds(_N_STARTS, rng), "k-means"), key=lambda fit: fit.inertia_
    )
    refined = run(lambda start: _fit(X, k, 0, start.cluster_centers_), starts[:4], "k-means")
    return min(refined, key=lambda fit: fit.inertia_).cluster_centers_


def inertia_curve(X: Array, most: int, rng: np.random.Generator) -> Array:
    """Return the mean squared distance to the centroid, for 1 to `most` clusters."""
    part, (seed,) = search_rows(X, most), _seeds(1, rng)
    return np.array(run(lambda k: _fit(part, k, seed, n_init=3).inertia_ / len(part), range(1, most + 1), "Elbow"))


def averaging(group: Array) -> sparse.csr_array:
    """Return the matrix that turns rows into their groups' means."""
    return sparse.csr_array((1 / np.bincount(group)[group], (group, np.arange(len(group)))))


def closest_pair(distances: Array) -> tuple[list[int], float]:
    """Return the two different groups that lie closest, and their distance."""
    first, second = np.triu_indices(len(distances), 1)
    best = distances[first, second].argmin()
    return [first[best], second[best]], distances[first[best], second[best]]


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
    inertia = [max(0, np.vecdot(X, X).mean() - shares @ np.vecdot(means, means))]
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
    scores = X @ (-2 * centroids.T) + np.vecdot(centroids, centroids)
    nearest = scores.argmin(axis=1)
    return nearest, np.take_along_axis(scores, nearest[:, None], axis=1)[:, 0] + np.vecdot(X, X)


def stability(X: Array, patient: Array, centroids: Array, n_bootstraps: int, rng: np.random.Generator) -> Array:
    """Cluster again with patients resampled, and return each adjusted Rand index against the reported clusters."""
    X = search_rows(X, len(centroids))
    patient = np.unique(patient[: len(X)], return_inverse=True)[1]
    reported = assign(X, centroids)[0]

    def agreement(task: tuple[Array, int]) -> float:
        weights = task[0][patient]
        drawn = X[weights > 0]
        if count_distinct(drawn, len(centroids)) < len(centroids):
            return np.nan
        fit = _fit(drawn, len(centroids), task[1], n_init=3, weights=weights[weights > 0])
        return adjusted_rand_score(reported, assign(X, fit.cluster_centers_)[0])

    counts = bootstrap_counts(np.zeros(patient.max() + 1), n_bootstraps, rng)
    return np.array(run(agreement, list(zip(counts, _seeds(n_bootstraps, rng), strict=True)), "Stability"))
