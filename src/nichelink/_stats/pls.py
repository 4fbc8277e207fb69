"""Many OPLS fits at once, from per-patient sums.

OPLS with k orthogonal components predicts exactly as PLS with k + 1 components, and that equals k + 1 steps of
conjugate gradients on the normal equations. Those steps need only cross-products, which add up over patients. So a
fold or a permutation is a choice of weights for the patients, and never touches the rows again.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nichelink._utils.groups import group_rows, group_sums, ratio
from nichelink._utils.types import Array

Operator = Callable[[Array], Array]

_VALUES_PER_BATCH = 1_000_000
_MAX_GRAM_VALUES = 50_000_000


def conjugate_gradients(covariance: Operator, target: Array, n_steps: int) -> tuple[Array, Array, Array]:
    """Take up to `n_steps` towards ``covariance(beta) = target``, for each row of `target`.

    Returns
    -------
    beta, the part of `target` that it leaves unexplained, and the number of steps before nothing was left.
    """
    beta, residual, direction = np.zeros_like(target), target, target
    size = np.vecdot(residual, residual)
    negligible = 1e-20 * size
    steps = np.zeros(len(target), int)
    for _ in range(n_steps):
        active = size > negligible
        image = covariance(direction)
        length = ratio(size * active, np.vecdot(direction, image), 0)[:, None]
        beta, residual = beta + length * direction, residual - length * image
        previous, size = size, np.vecdot(residual, residual)
        direction = residual + ratio(size * active, previous, 0)[:, None] * direction
        steps += active
    return beta, residual, steps


def balance(share: Array, r2: Array) -> tuple[Array, Array]:
    """Return the slope and intercept that turn a 0/1 regression into one for equally common classes.

    A regression's predictions lean towards the commoner class. After this, the classes' means lie on either side of
    0.5. `share` is the share of ones in training, and `r2` the training fit.
    """
    slope = ratio(1.0, 4 * share * (1 - share) * (1 - r2) + r2, 0)
    return slope, 0.5 - slope * (share + r2 * (1 - 2 * share) / 2)


def signed_vip(weights: Array, loadings: Array, selected: Array | bool = True) -> Array:
    """Return Wold's VIP for one predictive component, with the sign of its loading."""
    scale = ratio(1.0, np.sqrt(np.mean(weights**2, axis=-1, keepdims=True, where=selected)), 0)
    return np.abs(weights) * scale * np.where(loadings < 0, -1, 1)


class Fits(NamedTuple):
    """One row per fit. Coefficients apply to `PatientSums.columns`."""

    coefficients: Array
    balanced: Array
    """Coefficients of the class score, for a 0/1 outcome."""
    weights: Array
    loadings: Array
    selected: Array


class PatientSums:
    """Features, prepared so that any set of patients can be imputed, standardised and fitted.

    A missing value is filled with the training mean. That is linear in the columns kept here: a one, the features
    with zero for missing, and a flag for "present" for each feature that has gaps.
    """

    def __init__(self, X: Array, patient: Array, n_patients: int) -> None:
        n, p = X.shape
        missing = np.isnan(X)
        self._gaps = np.flatnonzero(missing.any(axis=0))
        self._values, self._flags = slice(1, 1 + p), slice(1 + p, None)
        self._flag_of = np.zeros(p, np.intp)
        self._flag_of[self._gaps] = 1 + p + np.arange(len(self._gaps))
        self.patient = patient

        self.columns = np.ones((n, 1 + p + len(self._gaps)))
        values = self.columns[:, self._values]
        # Shifting by one of each feature's own values keeps the sums of squares accurate, and constants at zero.
        np.subtract(X, X[missing.argmin(axis=0), np.arange(p)], out=values)
        if len(self._gaps):
            values[missing] = 0
            self.columns[:, self._flags] = ~missing[:, self._gaps]

        width = self.columns.shape[1]
        self._grams = None
        if width * (n_patients + 4) < 8 * n and n_patients * width**2 < _MAX_GRAM_VALUES:
            groups = group_rows(patient, n_patients)
            grams = np.stack([(rows := self.columns[groups.of(g)]).T @ rows for g in range(n_patients)])
            self.sums, self._squares = grams[:, 0].copy(), np.einsum("gii->gi", grams)[:, self._values].copy()
            self._grams = grams.reshape(n_patients, -1)
        else:
            self.sums = group_sums(self.columns, patient, n_patients)
            self._squares = group_sums(values**2, patient, n_patients)

    @property
    def fits_per_batch(self) -> float:
        """How many fits to make in one call, for the arrays to stay small."""
        if self._grams is None:
            return max(min(40, 40e6 / len(self.columns)), _VALUES_PER_BATCH / max(self.columns.shape))
        return _VALUES_PER_BATCH / max(self._grams.shape)

    def times(self, y: Array) -> Array:
        """Return patients × columns: each patient's sum of `y` times each column."""
        return group_sums(self.columns, self.patient, len(self.sums), weights=y)

    def gram(self, weights: Array) -> Operator:
        """Return the product with the columns' cross-product matrix, over each row of patient `weights`."""
        if self._grams is None:
            row_weights = weights[:, self.patient]
            return lambda vectors: (vectors @ self.columns.T * row_weights) @ self.columns
        grams = (weights @ self._grams).reshape(len(weights), self.columns.shape[1], -1)
        return lambda vectors: (grams @ vectors[:, :, None])[:, :, 0]

    def fit(
        self, weights: Array, cross: Array, y_squares: Array, n_orthogonal: int, selected: Array | bool = True
    ) -> Fits:
        """Fit once per row of `weights`, fits × patients.

        `cross` and `y_squares` are the sums of y × columns and of y² over those patients. `selected` narrows the
        features of each fit.
        """
        sums, squares = weights @ self.sums, weights @ self._squares
        mean = ratio(sums[:, self._values], sums[:, self._flag_of], 0)
        spread = squares - mean * sums[:, self._values]
        scale = ratio(1.0, np.sqrt(np.where((spread > 1e-12 * squares) & selected, spread, 0)), 0)

        def to_columns(beta: Array) -> Array:
            out = np.empty((len(beta), self.columns.shape[1]))
            out[:, self._values] = beta * scale
            shift = -out[:, self._values] * mean
            out[:, self._flags] = shift[:, self._gaps]
            out[:, 0] = shift @ (self._flag_of == 0)
            return out

        def to_features(products: Array) -> Array:
            return (products[:, self._values] - mean * products[:, self._flag_of]) * scale

        gram = self.gram(weights)
        y_mean = ratio(cross[:, 0], sums[:, 0])
        target = to_features(cross)
        beta, residual, _ = conjugate_gradients(lambda v: to_features(gram(to_columns(v))), target, n_orthogonal + 1)

        coefficients = to_columns(beta)
        coefficients[:, 0] += y_mean
        slope, intercept = balance(y_mean, ratio(np.vecdot(beta, target), y_squares - y_mean * cross[:, 0], 0))
        balanced = coefficients * slope[:, None]
        balanced[:, 0] += intercept
        return Fits(coefficients, balanced, target, target - residual, np.broadcast_to(selected, target.shape))
