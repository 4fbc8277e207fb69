"""Feature selection by the LASSO, with its penalty chosen by cross-validation over patients.

A permutation test repeats this thousands of times, so all folds walk down one path of penalties together, and stop
once the held-out error has turned upwards. Each fit minimises half the mean squared error plus the penalty times Σ|β|,
by coordinate descent.

References
----------
Friedman, Hastie and Tibshirani (2010), Regularization paths for generalized linear models via coordinate descent,
Journal of Statistical Software 33(1).
"""

import numpy as np

from nichelink._stats.outcomes import Outcome
from nichelink._stats.scaling import Scaling
from nichelink._utils.kernels import kernel
from nichelink._utils.types import Array

PENALTIES = np.geomspace(0.9, 0.01, 30)
"""As shares of the smallest penalty that keeps no feature."""

_N_FOLDS = 10
_PATIENCE = 5
"""How many penalties are tried past the best one."""
_TOLERANCE = 1e-6
"""A fit has settled once no update moves it by more than this share of the outcome's variance."""
_MAX_ROUNDS = 1000
_CONSTANT_BELOW = 1e-12


def select_features(X: Array, outcome: Outcome, rng: np.random.Generator) -> Array:
    """Return a mask of the features that the LASSO keeps. It keeps at least one."""
    fold = outcome.folds(min(_N_FOLDS, outcome.n_patients), rng)[outcome.patient]
    columns = Scaling.of(X).apply(X).T.copy()
    beta, _, _ = fit_lasso(columns, outcome.y, fold)
    selected = beta != 0
    if not selected.any():
        selected[0] = True
    return selected


def fit_lasso(columns: Array, y: Array, fold: Array) -> tuple[Array, Array, Array]:
    """Return the coefficients at the best penalty, the penalties tried, and the held-out mean squared errors.

    `columns` is features × rows, so that each feature lies together in memory.
    """
    y = y - y.mean()
    # A feature enters once the penalty falls below its covariance with the outcome.
    penalties = PENALTIES * np.abs(columns @ y).max() / len(y)

    n_folds = fold.max() + 1
    if n_folds > 1:
        train = fold != np.arange(n_folds)[:, None]
        _, errors = _walk_path(columns, y, train, penalties, _PATIENCE)
    else:
        errors = np.zeros(1)

    all_rows = np.ones((1, len(y)), bool)
    down_to_best = penalties[: errors.argmin() + 1]
    beta, _ = _walk_path(columns, y, all_rows, down_to_best, len(penalties))
    return beta[0], penalties[: len(errors)], errors


@kernel(fastmath={"reassoc", "contract"})
def _walk_path(columns: Array, y: Array, train: Array, penalties: Array, patience: int) -> tuple[Array, Array]:
    """Fit each training set at each penalty, starting from the one before.

    `train` is sets × rows. Return the sets' last coefficients, and the held-out error at each penalty tried.
    """
    n_sets, n_rows = train.shape
    # Held-out rows have a weight of zero, but keep a residual.
    weight = np.empty((n_sets, n_rows))
    residual = np.empty((n_sets, n_rows))
    beta, mean, variance = np.zeros((3, n_sets, len(columns)))
    for k in range(n_sets):
        weight[k] = train[k] / train[k].sum()
        residual[k] = y - (weight[k] * y).sum()
        for j in range(len(columns)):
            first_moment = second_moment = 0.0
            for i in range(n_rows):
                first_moment += weight[k, i] * columns[j, i]
                second_moment += weight[k, i] * columns[j, i] ** 2
            mean[k, j] = first_moment
            variance[k, j] = second_moment - first_moment**2

    tolerance = _TOLERANCE * (y * y).mean()
    errors = np.zeros(len(penalties))
    best = 0
    for step, penalty in enumerate(penalties):
        for k in range(n_sets):
            # Sweep all features to see whether any wants in, then only those in use until they settle.
            for _ in range(_MAX_ROUNDS):
                change = _sweep(columns, weight[k], mean[k], variance[k], beta[k], residual[k], penalty, True)
                if change <= tolerance:
                    break
                while change > tolerance:
                    change = _sweep(columns, weight[k], mean[k], variance[k], beta[k], residual[k], penalty, False)
            for i in range(n_rows):
                errors[step] += 0.0 if train[k, i] else residual[k, i] ** 2 / n_rows
        if errors[step] < errors[best]:
            best = step
        if step - best >= patience:
            return beta, errors[: step + 1]
    return beta, errors


@kernel(fastmath={"reassoc", "contract"})
def _sweep(
    columns: Array,
    weight: Array,
    mean: Array,
    variance: Array,
    beta: Array,
    residual: Array,
    penalty: float,
    all_features: bool,
) -> float:
    """Update each coefficient once, and return the largest change in the fit. Held-out residuals move along."""
    largest = 0.0
    for j in range(len(columns)):
        if (all_features or beta[j] != 0) and variance[j] > _CONSTANT_BELOW:
            # The feature's covariance with what the other features leave unexplained.
            covariance = beta[j] * variance[j]
            for i in range(len(residual)):
                covariance += weight[i] * residual[i] * columns[j, i]

            # Soft thresholding: least squares, once the penalty is taken off that covariance.
            shrunk = np.sign(covariance) * max(abs(covariance) - penalty, 0.0)
            change = shrunk / variance[j] - beta[j]
            if change != 0:
                beta[j] += change
                for i in range(len(residual)):
                    residual[i] -= change * (columns[j, i] - mean[j])
                largest = max(largest, change * change * variance[j])
    return largest
