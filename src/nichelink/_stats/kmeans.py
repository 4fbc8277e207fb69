"""k-means on a sample: the centroids, their number, and their stability."""

from functools import cache

import numpy as np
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


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def _fit(
    X: Array, k: int, seed: int, start: Array | str = "k-means++", n_init: int = 1, weights: Array | None = None
) -> KMeans:
    # scikit-learn's own threads add their sums in an order that depends on their number.
    with _openmp().limit(limits=1):
        return KMeans(k, init=start, n_init=n_init, random_state=seed).fit(X, sample_weight=weights)


def _seeds(n: int, rng: np.random.Generator) -> list[int]:
    return rng.integers(2**31, size=n).tolist()


def search_rows(X: Array, k: int) -> Array:
    """Return the first rows of a shuffled sample: enough to compare starts, with `k` distinct ones if any are."""
    return X[:_SEARCH_SIZE] if len(np.unique(X[:_SEARCH_SIZE], axis=0)) >= k else X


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
        if len(np.unique(drawn[: 100 * len(centroids)], axis=0)) < len(centroids):
            return np.nan
        fit = _fit(drawn, len(centroids), task[1], n_init=3, weights=weights[weights > 0])
        return adjusted_rand_score(reported, assign(X, fit.cluster_centers_)[0])

    counts = bootstrap_counts(np.zeros(patient.max() + 1), n_bootstraps, rng)
    return np.array(run(agreement, list(zip(counts, _seeds(n_bootstraps, rng), strict=True)), "Stability"))
