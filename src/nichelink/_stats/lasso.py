"""Feature selection by the LASSO, with its penalty chosen by cross-validation over patients.

A permutation test repeats this thousands of times, so all folds walk down one path of penalties together, and stop
once the held-out error has turned upwards.
"""

import numba
import numpy as np

from nichelink._stats.resampling import PatientOutcome
from nichelink._stats.scaling import Scaling
from nichelink._utils.types import Array

PENALTIES = np.geomspace(0.9, 0.01, 30)
"""As shares of the smallest penalty that keeps no feature."""

_N_FOLDS = 10
_PATIENCE = 5


def select_features(X: Array, outcome: PatientOutcome, rng: np.random.Generator) -> Array:
    """Return a mask of the features that the LASSO keeps. It keeps at least one."""
    fold = outcome.folds(min(_N_FOLDS, outcome.n_patients), rng)[outcome.patient]
    selected = fit_lasso(Scaling.of(X).apply(X).T.copy(), outcome.y, fold)[0] != 0
    selected[0] |= not selected.any()
    return selected


def fit_lasso(columns: Array, y: Array, fold: Array) -> tuple[Array, Array, Array]:
    """Return the coefficients at the best penalty, the penalties tried, and the held-out mean squared errors."""
    y = y - y.mean()
    penalties = PENALTIES * np.abs(columns @ y).max() / len(y)
    errors = np.zeros(1)
    if fold.max() > 0:
        errors = _walk(columns, y, fold != np.arange(fold.max() + 1)[:, None], penalties, _PATIENCE)[1]
    everyone = np.ones((1, len(y)), bool)
    beta = _walk(columns, y, everyone, penalties[: errors.argmin() + 1], len(penalties))[0][0]
    return beta, penalties[: len(errors)], errors


@numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _walk(columns: Array, y: Array, train: Array, penalties: Array, patience: int) -> tuple[Array, Array]:
    """Fit each training set at each penalty, starting from the one before."""
    n_sets, n = train.shape
    weight, residual = np.empty((n_sets, n)), np.empty((n_sets, n))
    beta, mean, variance = np.zeros((3, n_sets, len(columns)))
    for k in range(n_sets):
        weight[k] = train[k] / train[k].sum()
        residual[k] = y - (weight[k] * y).sum()
        for j in range(len(columns)):
            first = second = 0.0
            for i in range(n):
                first += weight[k, i] * columns[j, i]
                second += weight[k, i] * columns[j, i] ** 2
            mean[k, j], variance[k, j] = first, second - first**2
    tolerance = 1e-6 * (y * y).mean()
    errors, best = np.zeros(len(penalties)), 0
    for step, penalty in enumerate(penalties):
        for k in range(n_sets):
            # Sweep the features in use until they settle, then all of them to see whether any other wants in.
            for _ in range(1000):
                if _sweep(columns, weight[k], mean[k], variance[k], penalty, True, beta[k], residual[k]) <= tolerance:
                    break
                while (
                    _sweep(columns, weight[k], mean[k], variance[k], penalty, False, beta[k], residual[k]) > tolerance
                ):
                    pass
            for i in range(n):
                errors[step] += 0.0 if train[k, i] else residual[k, i] ** 2 / n
        best = step if errors[step] < errors[best] else best
        if step - best >= patience:
            return beta, errors[: step + 1]
    return beta, errors


@numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _sweep(
    columns: Array,
    weight: Array,
    mean: Array,
    variance: Array,
    penalty: float,
    everything: bool,
    beta: Array,
    residual: Array,
) -> float:
    """Update each coefficient once, and return the largest change in the fit. Held-out residuals move along."""
    largest = 0.0
    for j in range(len(columns)):
        if (everything or beta[j] != 0) and variance[j] > 1e-12:
            pull = beta[j] * variance[j]
            for i in range(len(residual)):
                pull += weight[i] * residual[i] * columns[j, i]
            change = np.sign(pull) * max(abs(pull) - penalty, 0.0) / variance[j] - beta[j]
            if change != 0:
                beta[j] += change
                for i in range(len(residual)):
                    residual[i] -= change * (columns[j, i] - mean[j])
                largest = max(largest, change * change * variance[j])
    return largest
