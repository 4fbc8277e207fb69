"""Many OPLS fits at once, from per-patient sums.

OPLS with k orthogonal components predicts exactly as PLS with k + 1 components, and that equals k + 1 steps of
conjugate gradients on the normal equations. Those steps need only cross-products, which add up over patients. So a
fold or a permutation is a choice of weights for the patients, and never touches the rows again.

References
----------
Trygg and Wold (2002), Orthogonal projections to latent structures (O-PLS), Journal of Chemometrics 16:119.
Phatak and de Hoog (2002), Exploiting the connection between PLS, Lanczos methods and conjugate gradients, Journal of
Chemometrics 16:361.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import uint64

from nichelink._utils.groups import group_rows, group_sums, ratio
from nichelink._utils.kernels import kernel
from nichelink._utils.types import Array

Operator = Callable[[Array], Array]

_ONE = 0
"""The position of the column of ones in `PatientSums.columns`."""
_FIRST_VALUE = 1

_CONVERGED_BELOW = 1e-20
"""The squared residual, as a share of the first one."""
_CONSTANT_BELOW = 1e-12
"""A feature's sum of squares about its mean, as a share of that about zero."""

_TYPICAL_STEPS = 4
_MAX_GRAM_VALUES = 50_000_000
_VALUES_PER_BATCH = 1_000_000
# One pass over the rows should serve this many fits, as far as the larger limit on memory allows.
_FITS_PER_PASS = 40
_MAX_VALUES_PER_PASS = 40_000_000


def conjugate_gradients(covariance: Operator, target: Array, n_steps: int) -> tuple[Array, Array, Array]:
    """Take up to `n_steps` towards ``covariance(beta) = target``, for each row of `target`.

    Returns
    -------
    beta, the part of `target` that it leaves unexplained, and the number of steps before nothing was left.
    """
    residual = np.array(target, np.float64, order="C")
    beta, direction = np.zeros_like(residual), residual.copy()
    squares = np.vecdot(residual, residual)
    negligible = _CONVERGED_BELOW * squares
    steps_taken = np.zeros(len(target), int)
    for _ in range(n_steps):
        product = np.ascontiguousarray(covariance(direction))
        _take_step(product, negligible, beta, residual, direction, squares, steps_taken)
    return beta, residual, steps_taken


@kernel(allocates=False, error_model="numpy", fastmath={"reassoc"})
def _take_step(
    product: Array, negligible: Array, beta: Array, residual: Array, direction: Array, squares: Array, n_steps: Array
) -> None:
    """Move each row that has not converged, given the covariance's product with its direction."""
    n_fits, n_features = beta.shape
    for fit in range(n_fits):
        if not squares[fit] > negligible[fit]:
            continue
        n_steps[fit] += 1

        # Go to the least squared error along the direction.
        curvature = 0.0
        for j in range(n_features):
            curvature += direction[fit, j] * product[fit, j]
        length = squares[fit] / curvature if curvature > 0 else 0.0
        left = 0.0
        for j in range(n_features):
            beta[fit, j] += length * direction[fit, j]
            residual[fit, j] -= length * product[fit, j]
            left += residual[fit, j] * residual[fit, j]

        # Follow the new residual, with enough of the last direction that no earlier step is undone.
        carried = left / squares[fit]
        for j in range(n_features):
            direction[fit, j] = residual[fit, j] + carried * direction[fit, j]
        squares[fit] = left


def balance(share: Array, r2: Array) -> tuple[Array, Array]:
    """Return the slope and intercept that turn a 0/1 regression into one for equally common classes.

    A regression's predictions lean towards the commoner class. After this, the classes' means lie on either side of
    0.5. `share` is the share of ones in training, and `r2` the training fit.
    """
    # The classes' mean predictions are share (1 − r2), and r2 more. Within a class, predictions have the variance
    # share (1 − share) r2 (1 − r2). With equally common classes, they would have the variance r2² / 4 more than that,
    # and the covariance r2 / 4 with the class. The slope is that covariance over that variance.
    slope = ratio(1.0, 4 * share * (1 - share) * (1 - r2) + r2, 0)
    midpoint = share + r2 * (1 - 2 * share) / 2
    return slope, 0.5 - slope * midpoint


def signed_vip(weights: Array, loadings: Array, selected: Array | bool = True) -> Array:
    """Return Wold's VIP for one predictive component, with the sign of its loading.

    With one component, a feature's VIP is its absolute weight, scaled so that the squares average one.
    """
    mean_square = np.mean(weights**2, axis=-1, keepdims=True, where=selected)
    scale = ratio(1.0, np.sqrt(mean_square), 0)
    sign = np.where(loadings < 0, -1, 1)
    return np.abs(weights) * scale * sign


class Fits(NamedTuple):
    """One row per fit. Coefficients apply to `PatientSums.columns`."""

    coefficients: Array
    balanced: Array
    """Coefficients of the class score, for a 0/1 outcome."""
    weights: Array
    """X'y, for standardised X: the predictive component's weights, up to a factor."""
    loadings: Array
    """X'ŷ: its loadings, up to a factor."""
    selected: Array


class PatientSums:
    """Features, prepared so that any set of patients can be imputed, standardised and fitted.

    A missing value is filled with the training mean. That is linear in the columns kept here: a one, the features
    with zero for missing, and a flag for "present" for each feature that has gaps.
    """

    def __init__(self, X: Array, patient: Array, n_patients: int) -> None:
        n_rows, n_features = X.shape
        missing = np.isnan(X)
        self.patient = patient
        self._with_gaps = np.flatnonzero(missing.any(axis=0))

        first_flag = _FIRST_VALUE + n_features
        width = first_flag + len(self._with_gaps)
        self._values = slice(_FIRST_VALUE, first_flag)
        self._flags = slice(first_flag, width)
        # The column that says where each feature is present. Without gaps, that is the column of ones.
        self._flag_of = np.full(n_features, _ONE, np.intp)
        self._flag_of[self._with_gaps] = np.arange(first_flag, width)

        self.columns = np.ones((n_rows, width))
        values = self.columns[:, self._values]
        # Shifting by one of each feature's own values keeps the sums of squares accurate, and constants at zero.
        first_present = X[missing.argmin(axis=0), np.arange(n_features)]
        np.subtract(X, first_present, out=values)
        if len(self._with_gaps):
            values[missing] = 0
            self.columns[:, self._flags] = ~missing[:, self._with_gaps]

        self._grams = None
        if _grams_pay_off(n_rows, width, n_patients):
            grams = _patient_grams(self.columns, patient, n_patients)
            diagonals = np.diagonal(grams, axis1=1, axis2=2)
            self.sums = grams[:, _ONE].copy()
            self._squares = diagonals[:, self._values].copy()
            # They are symmetric, so half of each is enough.
            self._grams = grams.reshape(n_patients, -1).compress(np.tri(width, dtype=bool).ravel(), axis=1)
        else:
            self.sums = group_sums(self.columns, patient, n_patients)
            self._squares = group_sums(values**2, patient, n_patients)

    @property
    def fits_per_batch(self) -> float:
        """How many fits to make in one call, for the arrays to stay small."""
        if self._grams is not None:
            return _VALUES_PER_BATCH / max(len(self.sums), self.columns.shape[1] ** 2)
        fewest = min(_FITS_PER_PASS, _MAX_VALUES_PER_PASS / len(self.columns))
        return max(fewest, _VALUES_PER_BATCH / max(self.columns.shape))

    def times(self, y: Array) -> Array:
        """Return patients × columns: each patient's sum of `y` times each column."""
        return group_sums(self.columns, self.patient, len(self.sums), weights=y)

    def gram(self, weights: Array) -> Operator:
        """Return the product with the columns' cross-product matrix, over each row of patient `weights`."""
        if self._grams is None:
            row_weights = weights[:, self.patient]

            def through_rows(vectors: Array) -> Array:
                by_row = vectors @ self.columns.T
                by_row *= row_weights
                return by_row @ self.columns

            return through_rows

        triangles = self._grams.T @ weights.T
        return lambda vectors: _symmetric_products(triangles, np.ascontiguousarray(vectors.T)).T

    def fit(
        self, weights: Array, cross: Array, y_squares: Array, n_orthogonal: int, selected: Array | bool = True
    ) -> Fits:
        """Fit once per row of `weights`, fits × patients.

        `cross` and `y_squares` are the sums of y × columns and of y² over those patients. `selected` narrows the
        features of each fit.
        """
        sums = weights @ self.sums
        mean, scale = _standardisation(sums, weights @ self._squares, self._flag_of)
        if selected is not True:
            scale *= selected
        gram = self.gram(weights)

        def to_columns(beta: Array) -> Array:
            return _to_columns(beta, mean, scale, self._flag_of, sums.shape[1])

        def to_features(products: Array) -> Array:
            return _to_features(np.ascontiguousarray(products), mean, scale, self._flag_of)

        def covariance(beta: Array) -> Array:
            return to_features(gram(to_columns(beta)))

        # The normal equations are X'X beta = X'y. X is centred, so y need not be.
        xy = to_features(cross)
        beta, unexplained, _ = conjugate_gradients(covariance, xy, n_orthogonal + 1)

        y_sum, n_rows = cross[:, _ONE], sums[:, _ONE]
        y_mean = ratio(y_sum, n_rows)
        coefficients = to_columns(beta)
        coefficients[:, _ONE] += y_mean

        r2 = ratio(np.vecdot(beta, xy), y_squares - y_mean * y_sum, 0)
        slope, intercept = balance(y_mean, r2)
        balanced = coefficients * slope[:, None]
        balanced[:, _ONE] += intercept
        return Fits(
            coefficients=coefficients,
            balanced=balanced,
            weights=xy,
            loadings=xy - unexplained,
            selected=np.broadcast_to(selected, xy.shape),
        )


@kernel(fastmath={"contract"})
def _symmetric_products(triangles: Array, vectors: Array) -> Array:
    """Multiply each fit's vector by its matrix, given as the rows of the lower triangle. Fits lie on the last axis."""
    width, n_fits = vectors.shape
    products = np.empty((width, n_fits))
    for i in range(width):
        first = i * (i + 1) // 2
        for fit in range(n_fits):
            products[i, fit] = triangles[first + i, fit] * vectors[i, fit]
        for j in range(i):
            for fit in range(n_fits):
                products[i, fit] += triangles[first + j, fit] * vectors[j, fit]
            for fit in range(n_fits):
                products[j, fit] += triangles[first + j, fit] * vectors[i, fit]
    return products


@kernel(error_model="numpy")
def _standardisation(sums: Array, squares: Array, flag_of: Array) -> tuple[Array, Array]:
    """Return each feature's mean, and the factor that gives it length one. A factor of zero leaves it out."""
    mean, scale = np.empty(squares.shape), np.empty(squares.shape)
    for fit in range(len(sums)):
        for j in range(len(flag_of)):
            total, n_present = sums[fit, _FIRST_VALUE + j], sums[fit, uint64(flag_of[j])]
            mean[fit, j] = total / n_present if n_present > 0 else 0.0
            centred = squares[fit, j] - mean[fit, j] * total
            scale[fit, j] = 1 / np.sqrt(centred) if centred > _CONSTANT_BELOW * squares[fit, j] else 0.0
    return mean, scale


# A standardised feature is (value − mean × present) × scale, which is zero at a gap. So the standardised table is
# X = columns × T for some matrix T, and X'X = T' gram T. Neither X nor T is ever built.


@kernel(fastmath={"reassoc"})
def _to_columns(beta: Array, mean: Array, scale: Array, flag_of: Array, width: int) -> Array:
    """Return T beta."""
    coefficients = np.empty((len(beta), width))
    for fit in range(len(beta)):
        on_one = 0.0
        for j in range(len(flag_of)):
            on_value = coefficients[fit, _FIRST_VALUE + j] = beta[fit, j] * scale[fit, j]
            on_present = coefficients[fit, uint64(flag_of[j])] = -on_value * mean[fit, j]
            on_one += on_present if flag_of[j] == _ONE else 0.0
        coefficients[fit, _ONE] = on_one  # All features without gaps share this column.
    return coefficients


@kernel()
def _to_features(products: Array, mean: Array, scale: Array, flag_of: Array) -> Array:
    """Return T' products."""
    of_features = np.empty(mean.shape)
    for fit in range(len(mean)):
        for j in range(len(flag_of)):
            of_present = products[fit, uint64(flag_of[j])]
            of_features[fit, j] = (products[fit, _FIRST_VALUE + j] - mean[fit, j] * of_present) * scale[fit, j]
    return of_features


def _grams_pay_off(n_rows: int, width: int, n_patients: int) -> bool:
    """Tell whether to keep a cross-product matrix per patient, instead of passing over the rows in each step."""
    # A fit adds up the patients' matrices once, and multiplies by their sum in each step.
    cost_with_grams = width**2 * (n_patients + _TYPICAL_STEPS)
    cost_with_rows = 2 * n_rows * width * _TYPICAL_STEPS
    return cost_with_grams < cost_with_rows and n_patients * width**2 < _MAX_GRAM_VALUES


def _patient_grams(columns: Array, patient: Array, n_patients: int) -> Array:
    """Return patients × columns × columns of cross-products."""
    groups = group_rows(patient, n_patients)
    blocks = (columns[groups.of(g)] for g in range(n_patients))
    return np.stack([block.T @ block for block in blocks])
