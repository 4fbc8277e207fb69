"""k-means for many small fits. The rows are prepared once, and a step looks only at those that may change sides.

References
----------
Arthur and Vassilvitskii (2007), k-means++: the advantages of careful seeding, SODA.
Hamerly (2010), Making k-means even faster, SIAM International Conference on Data Mining.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy import float32, uint64

from nichelink._utils.kernels import kernel
from nichelink._utils.parallel import chunks, run
from nichelink._utils.types import Array

_MOST_STEPS = 300
_TOLERANCE = 1e-4
"""A fit ends when the centroids' squared moves add up to this part of a column's mean variance, as in scikit-learn."""
_N_RACERS = 3
_RACE_STEPS = 10
_ROWS_PER_CENTROID = 200
"""Among which a race's starts are chosen."""
_ROWS_FOR_ORIGIN = 2_000
_BATCH = 256
_ROWS_PER_TASK = 100 * _BATCH

_PRODUCTS_PER_CALL = 10**10
"""Ctrl-C is heard only between a kernel's calls, so a large fit takes several."""
_FEWEST_STEPS_PER_CALL = 5


class Fit(NamedTuple):
    """Centroids, and the weighted sum of squared distances to them."""

    centroids: Array
    inertia: float
    cluster: Array
    """Of each row. The centroids are the means of these clusters."""
    sizes: Array
    """Each cluster's weight."""


class Points(NamedTuple):
    """Rows in random order. They are centred and scaled, so that float32 can tell which centroid is nearest."""

    values: Array
    squares: Array
    """Each row's squared length."""
    weights: Array
    origin: Array
    unit: float

    @classmethod
    def of(cls, X: Array) -> Self:
        """Prepare rows of equal weight."""
        first_rows = X[:_ROWS_FOR_ORIGIN]
        origin = first_rows.mean(axis=0, dtype=np.float64)
        unit = float(np.abs(first_rows - origin).max()) or 1.0
        values, squares = np.empty(X.shape, float32), np.empty(len(X), float32)
        _standardise(np.ascontiguousarray(X, np.float64), origin, float32(unit), values, squares)
        return cls(values, squares, np.ones(len(X), float32), origin, unit)

    def weighted(self, weights: Array) -> Self:
        """Weigh the rows, and leave out those of no weight."""
        rows = np.flatnonzero(weights)
        values = self.values.take(rows, axis=0)
        return self._replace(values=values, squares=self.squares[rows], weights=weights[rows].astype(float32))

    def nearest(self, centroids: Array) -> Array:
        """Return each row's nearest centroid."""

        def of_rows(rows: slice) -> Array:
            scaled = self._as_scaled(centroids)
            return _descend(self.values[rows], self.squares[rows], self.weights[rows], scaled, 1)[0]

        return np.concatenate(run(of_rows, chunks(len(self.values), _ROWS_PER_TASK), "k-means"))

    def fit(self, k: int, seed: int, most_steps: int = _MOST_STEPS) -> Fit:
        """Return the fit from one random start."""
        return self.fit_from(self._spread_out(k, len(self.values), np.random.default_rng(seed)), most_steps)

    def race(self, k: int, seed: int) -> Fit:
        """Take a few steps from each of a few random starts, and finish the fit that leads."""
        rng = np.random.default_rng(seed)
        starts = [self._spread_out(k, _ROWS_PER_CENTROID * k, rng) for _ in range(_N_RACERS)]
        trials = [self.fit_from(start, _RACE_STEPS) for start in starts]
        return self.fit_from(min(trials, key=lambda fit: fit.inertia).centroids)

    def fit_from(self, start: Array, most_steps: int = _MOST_STEPS) -> Fit:
        """Return the fit at which k-means arrives from some centroids."""
        fit = self._step_from(start, most_steps)
        for _ in start:
            if fit.sizes.all():
                break
            # A cluster that has lost all its rows starts again at the worst served row.
            rows = self._as_measured(self.values)
            misses = rows - fit.centroids[fit.cluster]
            fit.centroids[fit.sizes.argmin()] = rows[np.vecdot(misses, misses).argmax()]
            fit = self._step_from(fit.centroids, most_steps)
        return fit

    def _spread_out(self, k: int, n_rows: int, rng: np.random.Generator) -> Array:
        """Return the starting centroids of k-means++, from among the first rows."""
        some = slice(n_rows)
        draws = rng.random((k, 2 + int(np.log(k))))
        chosen = _choose_rows(self.values[some], self.squares[some], self.weights[some], draws)
        return self._as_measured(self.values[chosen])

    def _as_measured(self, values: Array) -> Array:
        return self.origin + self.unit * values.astype(np.float64)

    def _as_scaled(self, centroids: Array) -> Array:
        return np.ascontiguousarray((centroids - self.origin) / self.unit)

    def _step_from(self, start: Array, most_steps: int) -> Fit:
        centroids = self._as_scaled(start)
        steps_per_call = max(_FEWEST_STEPS_PER_CALL, _PRODUCTS_PER_CALL // (self.values.size * len(centroids)))
        for steps in chunks(most_steps, steps_per_call):
            cluster, sizes, all_squares, has_settled = _descend(
                self.values, self.squares, self.weights, centroids, steps.stop - steps.start
            )
            if has_settled:
                break
        # The spread within clusters is that of all rows, less that of the centroids.
        inertia = all_squares - float(sizes @ np.vecdot(centroids, centroids))
        return Fit(self._as_measured(centroids), self.unit**2 * max(0.0, inertia), cluster, sizes)


@kernel(allocates=False, error_model="numpy", fastmath={"reassoc"})
def _standardise(X: Array, origin: Array, unit: float32, values: Array, squares: Array) -> None:
    """Fill in the rows less the origin and over the unit, and their squared lengths."""
    for row in range(len(X)):
        square = float32(0)
        for feature in range(X.shape[1]):
            value = float32(X[row, feature] - origin[feature]) / unit
            values[row, feature] = value
            square += value * value
        squares[row] = square


@kernel(fastmath={"nnan", "nsz", "reassoc"})
def _choose_rows(values: Array, squares: Array, weights: Array, draws: Array) -> Array:
    """Choose rows one by one. Each is the best of a few trials, drawn by their squared distance from those before."""
    n_rows, n_features = values.shape
    k, n_trials = draws.shape
    chosen, tried = np.empty(k, np.int64), np.empty(n_trials, np.int64)
    trials, distances = np.empty((n_trials, n_features), float32), np.empty((n_trials, n_rows), float32)
    nearest, running = np.empty(n_rows, float32), np.empty(n_rows, np.float64)
    for step in range(k):
        total = 0.0
        for row in range(n_rows):
            total += weights[row] * nearest[row] if step else weights[row]
            running[row] = total
        for trial in range(n_trials):
            # The first row is drawn by weight alone, so all its trials are the same.
            drawn, n_below = total * draws[step, trial if step else 0], 0
            for row in range(n_rows - 1):
                n_below += running[row] <= drawn
            tried[trial] = n_below
            for feature in range(n_features):
                trials[trial, feature] = values[n_below, feature]

        np.dot(trials, values.T, distances)
        best, least = 0, np.inf
        for trial in range(n_trials):
            own_square, inertia = squares[tried[trial]], float32(0)
            for row in range(n_rows):
                squared = max(squares[row] + own_square - float32(2) * distances[trial, row], float32(0))
                distances[trial, row] = min(squared, nearest[row]) if step else squared
                inertia += weights[row] * distances[trial, row]
            if inertia < least:
                best, least = trial, float(inertia)
        chosen[step] = tried[best]
        for row in range(n_rows):
            nearest[row] = distances[best, row]
    return chosen


@kernel(error_model="numpy")
def _descend(
    values: Array, squares: Array, weights: Array, centroids: Array, most_steps: int
) -> tuple[Array, Array, float, bool]:
    """Give each row to its nearest centroid, and move each centroid to its rows' mean, until little changes.

    A row's margin is how much nearer its own centroid is than any other, at the least. Each move may use up some of
    it, and only a row with none left is measured again.
    Returns each row's cluster, each cluster's weight, the rows' weighted sum of squares, and whether all has settled.
    """
    n_rows, n_features = values.shape
    k = len(centroids)
    cluster, margins, due = np.empty(n_rows, np.int64), np.empty(n_rows, float32), np.empty(n_rows, np.int64)
    sums, sizes, moves = np.zeros((k, n_features), np.float64), np.zeros(k, np.float64), np.zeros(k, np.float64)
    factors, lengths = np.empty((k, n_features), float32), np.empty(k, float32)
    batch, scores = np.zeros((_BATCH, n_features), float32), np.empty((k, _BATCH), float32)
    best, lowest, second = np.empty(_BATCH, np.int32), np.empty(_BATCH, float32), np.empty(_BATCH, float32)

    n_due, all_squares, weighted_squares = n_rows, np.float64(0), np.float64(0)
    for row in range(n_rows):
        cluster[row], due[row] = -1, row
        all_squares += squares[row]
        weighted_squares += squares[row] * weights[row]
    least_move = _TOLERANCE * all_squares / values.size
    for _ in range(most_steps):
        # A squared distance is the row's squared length, plus the centroid's, plus the row times these factors.
        for c in range(k):
            length = 0.0
            for feature in range(n_features):
                factors[c, feature] = -2 * centroids[c, feature]
                length += centroids[c, feature] * centroids[c, feature]
            lengths[c] = length

        for first in range(0, n_due, _BATCH):
            n_in_batch = min(_BATCH, n_due - first)
            for i in range(n_in_batch):
                source = uint64(due[first + i])
                for feature in range(n_features):
                    batch[i, feature] = values[source, feature]
            np.dot(factors, batch.T, scores)
            two_lowest(scores, lengths, best, lowest, second)
            for i in range(n_in_batch):
                source = uint64(due[first + i])
                square = squares[source]
                to_own, to_next = max(square + lowest[i], float32(0)), max(square + second[i], float32(0))
                margins[source] = np.sqrt(to_next) - np.sqrt(to_own)
                old, new, weight = cluster[source], best[i], np.float64(weights[source])
                if old != new:
                    cluster[source] = new
                    sizes[new] += weight
                    for feature in range(n_features):
                        sums[new, feature] += weight * batch[i, feature]
                    if old >= 0:
                        sizes[old] -= weight
                        for feature in range(n_features):
                            sums[old, feature] -= weight * batch[i, feature]

        if _move_centroids(sums, sizes, centroids, moves) <= least_move:
            return cluster, sizes, weighted_squares, True
        n_due = _use_margins(cluster, moves, margins, due)
    return cluster, sizes, weighted_squares, False


@kernel(allocates=False, fastmath={"nnan", "nsz"})
def two_lowest(scores: Array, lengths: Array, best: Array, lowest: Array, second: Array) -> None:
    """Find each column's lowest and second lowest of scores plus lengths, and the centroid of the lowest."""
    for i in range(len(best)):
        best[i], lowest[i], second[i] = 0, np.inf, np.inf
    for c in range(len(scores)):
        length = lengths[c]
        for i in range(len(best)):
            score, so_far = scores[c, i] + length, lowest[i]
            best[i] = np.int32(c) if score < so_far else best[i]
            second[i] = min(second[i], max(score, so_far))
            lowest[i] = min(score, so_far)


@kernel(allocates=False, error_model="numpy")
def _move_centroids(sums: Array, sizes: Array, centroids: Array, moves: Array) -> float:
    """Move each centroid that has rows to their mean. Note how far, and return the sum of the squares of that."""
    total = 0.0
    for c in range(len(centroids)):
        squared = 0.0
        for feature in range(centroids.shape[1]):
            mean = sums[c, feature] / sizes[c] if sizes[c] > 0 else centroids[c, feature]
            change = mean - centroids[c, feature]
            squared += change * change
            centroids[c, feature] = mean
        moves[c] = np.sqrt(squared)
        total += squared
    return total


@kernel(allocates=False)
def _use_margins(cluster: Array, moves: Array, margins: Array, due: Array) -> int:
    """Take the own centroid's move and the largest off each margin. List the rows with none left, and count them."""
    largest = 0.0
    for c in range(len(moves)):
        largest = max(largest, moves[c])
    n_due = 0
    for row in range(len(cluster)):
        margin = margins[row] - float32(moves[uint64(cluster[row])] + largest)
        margins[row] = margin
        due[uint64(n_due)] = row
        n_due += margin <= 0
    return n_due
