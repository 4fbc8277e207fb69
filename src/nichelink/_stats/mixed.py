"""One linear mixed model per feature, by REML, with Satterthwaite's degrees of freedom.

Every random effect here is a patient's own version of some fixed effects. So each patient's cross-products of the
design and the feature are all that a fit needs, however many rows they have.
"""

from itertools import combinations, combinations_with_replacement
from typing import Literal, NamedTuple

import numba
import numpy as np

from nichelink._stats.scaling import Scaling
from nichelink._utils.groups import group_sums, ratio
from nichelink._utils.types import Array

Structure = Literal["ordinary", "paired", "intercept", "groups", "slope"]

_STEP = 1e-3


class Estimates(NamedTuple):
    """Features × the design's columns. A feature whose design is singular has NaN."""

    effect: Array
    se: Array
    df: Array


def fit_models(design: Array, Y: Array, patient: Array, structure: Structure, n_contrasts: int) -> Estimates:
    """Fit each column of `Y`, leaving out its NaN.

    `design` holds the outcome's `n_contrasts` columns, then any covariates, but no intercept. The structures are
    plain regression, regression within patients, ``(1|patient)``, that plus ``(1|patient:outcome)``, and
    ``(1 + outcome|patient)``.
    """
    seen, y_scaling = ~np.isnan(Y), Scaling.of(Y)
    x_scaling = Scaling.of(design)
    if structure == "groups":  # Its random effects need the 0/1 columns as they are.
        x_scaling.mean[:n_contrasts], x_scaling.scale[:n_contrasts] = 0, 1
    X = np.column_stack([np.ones(len(Y)), x_scaling.apply(design)])
    grams = _patient_grams(X, y_scaling.apply(Y), seen, patient * (structure != "ordinary"))

    n_rows, p = seen.sum(axis=0), X.shape[1]
    total = grams.sum(axis=1)
    if structure in ("ordinary", "paired"):
        sizes = grams[:, :, 0, 0]
        within = (total - np.einsum("fgi,fgj,fg->fij", grams[:, :, 0], grams[:, :, 0], ratio(1.0, sizes, 0)))[:, 1:, 1:]
        effect, variance, df = _least_squares(within, n_rows - (sizes > 0).sum(axis=1) - (p - 1))
    else:
        effect, variance, df = np.full((3, len(grams), p - 1), np.nan)
        fits = _is_regular(total[:, :p, :p]) & (n_rows > p) & (total[:, p, p] > 0)
        # A feature that never varies within patients would send the variance ratio to infinity.
        within = total[:, p, p] - ratio(grams[:, :, 0, p] ** 2, grams[:, :, 0, 0], 0).sum(axis=1)
        grams[:, 0, p, p] += np.maximum(1e-5 * total[:, p, p] - within, 1e-9 * total[:, p, p])
        basis = _covariance_basis(structure, p, n_contrasts)
        effect[fits], variance[fits], df[fits] = (
            values[:, 1:] for values in _reml(grams[fits], basis, n_rows[fits] - p)
        )
    scale = y_scaling.scale[:, None] / x_scaling.scale
    return Estimates(effect * scale, np.sqrt(variance) * scale, df)


def _patient_grams(X: Array, Y: Array, seen: Array, patient: Array) -> Array:
    """Return features × patients × the cross-products of the design's columns and, last, the feature."""
    n_patients, p = int(patient.max()) + 1, X.shape[1]
    grams = np.empty((Y.shape[1], n_patients, p + 1, p + 1))
    present = np.ones((len(Y), 1)) if seen.all() else seen.astype(np.float64)
    for i, j in combinations_with_replacement(range(p + 1), 2):
        values = present if j < p else Y if i < p else Y * Y
        weights = X[:, i] * X[:, j] if j < p else X[:, i if i < p else 0]
        grams[:, :, i, j] = grams[:, :, j, i] = group_sums(values, patient, n_patients, weights).T
    return grams


def _is_regular(matrices: Array) -> Array:
    values = np.linalg.eigvalsh(matrices)
    return values[:, 0] > 1e-9 * np.maximum(1, values[:, -1])


def _least_squares(gram: Array, df: Array) -> tuple[Array, Array, Array]:
    regular = _is_regular(gram[:, :-1, :-1])
    inverse = np.linalg.inv(np.where(regular[:, None, None], gram[:, :-1, :-1], np.eye(gram.shape[1] - 1)))
    effect = np.where(regular[:, None], np.vecdot(inverse, gram[:, None, -1, :-1]), np.nan)
    residual = ratio(np.maximum(gram[:, -1, -1] - np.vecdot(effect, gram[:, -1, :-1]), 0), df)
    return effect, residual[:, None] * np.einsum("fii->fi", inverse), np.broadcast_to(df[:, None], effect.shape) * 1.0


def _covariance_basis(structure: Structure, p: int, n_contrasts: int) -> Array:
    """Return parameters × design columns × random effects: their weighted sum is lme4's relative covariance factor."""
    if structure == "slope":
        basis = np.zeros((3, p, 2))
        basis[0, 0, 0] = basis[1, 1, 1] = basis[2, 1, 0] = 1
    elif structure == "groups":
        basis = np.zeros((2, p, n_contrasts + 2))
        basis[0, 0, 0] = basis[1, 0, 1] = 1
        # The reference group's column is the intercept less the other groups' columns.
        basis[1, 1 : n_contrasts + 1, 1] = -1
        basis[1, 1 : n_contrasts + 1, 2:] = np.eye(n_contrasts)
    else:
        basis = np.zeros((1, p, 1))
        basis[0, 0, 0] = 1
    return basis


def _reml(grams: Array, basis: Array, residual_df: Array) -> tuple[Array, Array, Array]:
    """Minimise each feature's REML deviance by Newton's method, all features in step."""
    n_parameters, p = basis.shape[:2]
    everyone = np.arange(len(grams))

    def evaluate(theta: Array, features: Array) -> Array:
        """Return the deviance, then each coefficient's log variance, then the coefficients."""
        return _profile(grams, features, np.tensordot(theta, basis, 1), residual_df.astype(np.float64))

    def derivatives(theta: Array, features: Array, here: Array) -> tuple[Array, Array, Array]:
        """Return the steps used and, per step, the slopes of all outputs and the deviance's curvature."""
        step = _STEP * np.maximum(np.abs(theta), 0.03)
        moves = [step * axis for axis in np.eye(n_parameters)]
        up, down = (np.stack([evaluate(theta + sign * move, features) for move in moves], axis=1) for sign in (1, -1))
        bends = (up + down - 2 * here[:, None])[:, :, 0]
        hessian = bends[:, :, None] * np.eye(n_parameters)
        for i, j in combinations(range(n_parameters), 2):
            across = sum(
                evaluate(theta + sign * (moves[i] + moves[j]), features)[:, 0] - here[:, 0] for sign in (1, -1)
            )
            hessian[:, i, j] = hessian[:, j, i] = (across - bends[:, i] - bends[:, j]) / 2
        return step, (up - down) / 2, hessian

    # The deviance is symmetric in the sign of each SD, so there are no bounds to keep. It can have a second, shallow
    # minimum at zero, which a few starts avoid.
    scales = [0.03, 0.1, 0.3, 1.0, 3.0, 30.0]
    starts = np.array(
        [[a, b, 0.0][:n_parameters] for a in scales for b in (scales[::2] if n_parameters > 1 else [0.0])]
    )
    tried = np.stack([evaluate(np.tile(start, (len(grams), 1)), everyone) for start in starts])
    best = np.nan_to_num(tried[:, :, 0], nan=np.inf).argmin(axis=0)
    theta, state, active = starts[best], tried[best, everyone], everyone
    for _ in range(100):
        if not len(active):
            break
        step, slopes, hessian = derivatives(theta[active], active, state[active])
        values, vectors = np.linalg.eigh(np.nan_to_num(hessian))
        along = np.einsum("fi,fij->fj", slopes[:, :, 0], vectors) / np.maximum(np.abs(values), 1e-12)
        move = -step * np.einsum("fij,fj->fi", vectors, np.clip(along, -3 / _STEP, 3 / _STEP))
        gain, waiting = np.zeros(len(active)), np.arange(len(active))
        for length in 0.4 ** np.arange(10):
            features = active[waiting]
            trial = evaluate(theta[features] + length * move[waiting], features)
            better = trial[:, 0] < state[features, 0]
            gain[waiting[better]] = (state[features, 0] - trial[:, 0])[better]
            theta[features[better]] += length * move[waiting[better]]
            state[features[better]] = trial[better]
            waiting = waiting[~better]
        active = active[gain > 1e-10]

    # Satterthwaite: df = 2 / Var(log variance). The residual SD gives 2 / (n − p), and the other parameters the rest.
    _, slopes, hessian = derivatives(theta, everyone, state)
    values, vectors = np.linalg.eigh(np.nan_to_num(hessian))
    along = np.einsum("fic,fij->fcj", slopes[:, :, 1 : p + 1], vectors)
    spread = 1 / residual_df[:, None] + ratio(along**2, np.where(values > 1e-11, values, 0)[:, None], 0).sum(axis=2)
    return state[:, p + 1 :], np.exp(state[:, 1 : p + 1]), 1 / spread


@numba.njit(cache=True, nogil=True, error_model="numpy", _nrt=False)
def _eliminate(matrix: Array, n: int) -> float:
    """Take the first `n` variables out of a symmetric matrix's lower triangle, and return their determinant."""
    determinant = 1.0
    for k in range(n):
        determinant *= matrix[k, k]
        for i in range(k + 1, len(matrix)):
            factor = matrix[i, k] / matrix[k, k]
            for j in range(k + 1, i + 1):
                matrix[i, j] -= factor * matrix[j, k]
    return determinant


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _profile(grams: Array, features: Array, factors: Array, residual_df: Array) -> Array:
    _, p, q = factors.shape
    out = np.empty((len(features), 1 + 2 * p))
    block, whole = np.empty((q + p + 1, q + p + 1)), np.empty((2 * p + 1, 2 * p + 1))
    for n, feature in enumerate(features):
        whole.fill(0.0)
        log_determinant = 0.0
        for patient in range(grams.shape[1]):
            # Henderson's equations of one patient: random effects first, then the design and the feature.
            for i in range(p + 1):
                for a in range(q):
                    block[q + i, a] = 0.0
                    for k in range(p):
                        block[q + i, a] += grams[feature, patient, i, k] * factors[n, k, a]
                for j in range(i + 1):
                    block[q + i, q + j] = grams[feature, patient, i, j]
            for a in range(q):
                for b in range(a + 1):
                    block[a, b] = a == b
                    for k in range(p):
                        block[a, b] += factors[n, k, a] * block[q + k, b]
            log_determinant += np.log(_eliminate(block, q))
            for i in range(p + 1):
                for j in range(i + 1):
                    whole[i, j] += block[q + i, q + j]
        # Bordered by an identity, the same elimination leaves minus the coefficients and minus their covariance.
        for i in range(p):
            whole[p + 1 + i, i] = 1.0
        _eliminate(whole, p)
        for i in range(p):
            log_determinant += np.log(whole[i, i])
        variance = whole[p, p] / residual_df[feature]
        out[n, 0] = log_determinant + residual_df[feature] * np.log(variance)
        for i in range(p):
            out[n, 1 + i] = np.log(-whole[p + 1 + i, p + 1 + i] * variance)
            out[n, 1 + p + i] = -whole[p + 1 + i, p]
    return out
