"""REML fits of many mixed models in step, from each patient's cross-products.

For one patient, the model is y = Xβ + XΛu + ε, where u and ε are independent normals of variance σ². The factor Λ is
linear in a few parameters θ. Given θ, both β and σ² have closed forms, which leaves the profiled deviance

    d(θ) = Σ log det(I + Λ'X'XΛ) + log det(Σ X'V⁻¹X) + (n − p) log σ²,    where V = I + XΛΛ'X'

up to a constant, with the sums over patients. Newton's method minimises it, with derivatives by central differences.

References
----------
Bates, Mächler, Bolker and Walker (2015), Fitting linear mixed-effects models using lme4, Journal of Statistical
Software 67(1).
Kuznetsova, Brockhoff and Christensen (2017), lmerTest package: tests in linear mixed effects models, Journal of
Statistical Software 82(13).
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from nichelink._utils.groups import ratio
from nichelink._utils.kernels import kernel
from nichelink._utils.types import Array

_DEVIANCE = 0
"""A profile holds the deviance, then each coefficient's log variance, then the coefficients."""

_START_SDS = (0.03, 0.1, 0.3, 1.0, 3.0, 30.0)
"""Of a random effect, in units of the residual SD."""

# A difference is taken over this share of each parameter's size, which counts as no less than `_LEAST_SIZE`.
_RELATIVE_STEP = 1e-3
_LEAST_SIZE = 0.03

_MAX_ITERATIONS = 100
_MAX_MOVE_IN_STEPS = 3 / _RELATIVE_STEP
_MOVE_SHARES = 0.4 ** np.arange(10)
_LEAST_GAIN = 1e-10
_LEAST_CURVATURE = 1e-12
_FLAT_CURVATURE = 1e-11
"""A direction that bends less than this is not estimated, and costs no degrees of freedom."""


class _Models(NamedTuple):
    """One model per feature, with the arguments of `fit_reml`."""

    grams: Array
    basis: Array
    residual_df: Array

    def profile(self, theta: Array, features: Array) -> Array:
        """Return the profiles of some features, each at its own row of `theta`."""
        factors = np.tensordot(theta, self.basis, axes=1)
        return _profile(self.grams, features, factors, self.residual_df)


class _Derivatives(NamedTuple):
    """Per feature, and in units of `step`."""

    step: Array
    slopes: Array
    """Parameters × the entries of a profile."""
    curvatures: Array
    """The eigenvalues of the deviance's Hessian."""
    directions: Array
    """Its eigenvectors, as columns."""


def fit_reml(grams: Array, basis: Array, residual_df: Array) -> tuple[Array, Array, Array]:
    """Return features × design columns of coefficients, their variances, and Satterthwaite's degrees of freedom.

    Parameters
    ----------
    grams
        Features × patients × the cross-products of the design's columns and, last, the feature.
    basis
        Parameters × design columns × random effects. Λ is their sum, weighted by θ.
    residual_df
        Each feature's n − p.
    """
    models = _Models(grams, basis, residual_df.astype(np.float64))
    theta, profiles = _best_starts(models)

    all_features = np.arange(len(grams))
    active = all_features
    for _ in range(_MAX_ITERATIONS):
        if not len(active):
            break
        move = _newton_move(_derivatives(models, theta[active], active, profiles[active]))
        gain = _descend(models, theta, profiles, active, move)
        active = active[gain > _LEAST_GAIN]

    p = basis.shape[1]
    log_variances, coefficients = slice(1, 1 + p), slice(1 + p, None)
    at_minimum = _derivatives(models, theta, all_features, profiles)
    df = _satterthwaite(at_minimum, log_variances, residual_df)
    return profiles[:, coefficients], np.exp(profiles[:, log_variances]), df


def _best_starts(models: _Models) -> tuple[Array, Array]:
    """Return each feature's best θ on a coarse grid, and its profile there.

    The deviance is symmetric in the sign of each SD, so there are no bounds to keep. It can have a second, shallow
    minimum at zero, which these starts avoid.
    """
    n_features, n_parameters = len(models.grams), len(models.basis)
    second_sds = _START_SDS[::2] if n_parameters > 1 else (0.0,)
    grid = np.array([[first, second, 0.0] for first in _START_SDS for second in second_sds])
    starts = grid[:, :n_parameters]

    features = np.arange(n_features)
    tried = np.stack([models.profile(np.tile(start, (n_features, 1)), features) for start in starts])
    deviances = np.nan_to_num(tried[:, :, _DEVIANCE], nan=np.inf)
    best = deviances.argmin(axis=0)
    return starts[best], tried[best, features]


def _derivatives(models: _Models, theta: Array, features: Array, here: Array) -> _Derivatives:
    """Take central differences around `theta`, where the profiles are `here`."""
    n_parameters = theta.shape[1]
    step = _RELATIVE_STEP * np.maximum(np.abs(theta), _LEAST_SIZE)
    moves = [step * axis for axis in np.eye(n_parameters)]
    up = np.stack([models.profile(theta + move, features) for move in moves], axis=1)
    down = np.stack([models.profile(theta - move, features) for move in moves], axis=1)
    slopes = (up - down) / 2

    deviance = here[:, _DEVIANCE]
    diagonal = up[:, :, _DEVIANCE] + down[:, :, _DEVIANCE] - 2 * deviance[:, None]
    hessian = diagonal[:, :, None] * np.eye(n_parameters)
    for i, j in combinations(range(n_parameters), 2):
        # The second difference along two parameters at once is H_ii + 2 H_ij + H_jj.
        move = moves[i] + moves[j]
        rise_up = models.profile(theta + move, features)[:, _DEVIANCE] - deviance
        rise_down = models.profile(theta - move, features)[:, _DEVIANCE] - deviance
        hessian[:, i, j] = hessian[:, j, i] = (rise_up + rise_down - diagonal[:, i] - diagonal[:, j]) / 2

    curvatures, directions = np.linalg.eigh(np.nan_to_num(hessian))
    return _Derivatives(step, slopes, curvatures, directions)


def _newton_move(derivatives: _Derivatives) -> Array:
    """Return −H⁻¹g, for the deviance's gradient g and Hessian H. Absolute curvatures make it always point downhill."""
    step, slopes, curvatures, directions = derivatives
    slope_along = np.einsum("fi,fij->fj", slopes[:, :, _DEVIANCE], directions)
    distance_along = slope_along / np.maximum(np.abs(curvatures), _LEAST_CURVATURE)
    distance_along = np.clip(distance_along, -_MAX_MOVE_IN_STEPS, _MAX_MOVE_IN_STEPS)
    return -step * np.einsum("fij,fj->fi", directions, distance_along)


def _descend(models: _Models, theta: Array, profiles: Array, active: Array, move: Array) -> Array:
    """Shorten each active feature's move until it lowers the deviance, and return by how much it did.

    `theta` and `profiles` hold all features, and are updated in place.
    """
    gain = np.zeros(len(active))
    waiting = np.arange(len(active))
    for share in _MOVE_SHARES:
        features = active[waiting]
        trial_theta = theta[features] + share * move[waiting]
        trial = models.profile(trial_theta, features)
        drop = profiles[features, _DEVIANCE] - trial[:, _DEVIANCE]

        better = drop > 0
        gain[waiting[better]] = drop[better]
        theta[features[better]] = trial_theta[better]
        profiles[features[better]] = trial[better]
        waiting = waiting[~better]
    return gain


def _satterthwaite(derivatives: _Derivatives, log_variances: slice, residual_df: Array) -> Array:
    """Return each coefficient's df = 2 / Var(log v), where v is its estimated variance.

    The residual variance adds 2 / (n − p) to Var(log v). θ has the covariance 2H⁻¹, for the deviance's Hessian H, and
    so adds 2g'H⁻¹g, for the gradient g of log v. The twos cancel, as do the units of the steps.
    """
    _, slopes, curvatures, directions = derivatives
    slope_along = np.einsum("fic,fij->fcj", slopes[:, :, log_variances], directions)
    curvatures = np.where(curvatures > _FLAT_CURVATURE, curvatures, 0)
    from_theta = ratio(slope_along**2, curvatures[:, None], 0).sum(axis=2)
    from_residual = 1 / residual_df[:, None]
    return 1 / (from_residual + from_theta)


@kernel(error_model="numpy", allocates=False)
def _eliminate(matrix: Array, n: int) -> float:
    """Take the first `n` variables out of a symmetric matrix's lower triangle, and return their determinant.

    Of the blocks [[A, ·], [B, C]], C becomes C − BA⁻¹B', and A's diagonal the pivots, whose product is det A.
    """
    determinant = 1.0
    for k in range(n):
        determinant *= matrix[k, k]
        for i in range(k + 1, len(matrix)):
            factor = matrix[i, k] / matrix[k, k]
            for j in range(k + 1, i + 1):
                matrix[i, j] -= factor * matrix[j, k]
    return determinant


@kernel(error_model="numpy")
def _profile(grams: Array, features: Array, factors: Array, residual_df: Array) -> Array:
    """Return the profile of each of `features`, given its Λ in `factors`, for p design columns and q random effects."""
    _, p, q = factors.shape
    profiles = np.empty((len(features), 1 + 2 * p))
    equations = np.empty((q + p + 1, q + p + 1))
    total = np.empty((2 * p + 1, 2 * p + 1))
    for n, feature in enumerate(features):
        total.fill(0.0)
        log_determinant = 0.0
        for patient in range(grams.shape[1]):
            # Henderson's equations of one patient, with W = [X y]:
            #     I + Λ'X'XΛ    ·
            #     W'XΛ          W'W
            for i in range(p + 1):
                for a in range(q):
                    equations[q + i, a] = 0.0
                    for k in range(p):
                        equations[q + i, a] += grams[feature, patient, i, k] * factors[n, k, a]
                for j in range(i + 1):
                    equations[q + i, q + j] = grams[feature, patient, i, j]
            for a in range(q):
                for b in range(a + 1):
                    equations[a, b] = a == b
                    for k in range(p):
                        equations[a, b] += factors[n, k, a] * equations[q + k, b]

            # Eliminating the random effects turns W'W into W'V⁻¹W, which adds up over patients.
            log_determinant += np.log(_eliminate(equations, q))
            for i in range(p + 1):
                for j in range(i + 1):
                    total[i, j] += equations[q + i, q + j]

        # Bordered by an identity, the same elimination solves the generalised least squares. With A = X'V⁻¹X:
        #     A         ·         ·         pivots   ·      ·
        #     y'V⁻¹X    y'V⁻¹y    ·    →    ·        RSS    ·
        #     I         0         0         ·        −β     −A⁻¹
        border = p + 1
        for i in range(p):
            total[border + i, i] = 1.0
        _eliminate(total, p)
        for i in range(p):
            log_determinant += np.log(total[i, i])
        residual_variance = total[p, p] / residual_df[feature]

        profiles[n, _DEVIANCE] = log_determinant + residual_df[feature] * np.log(residual_variance)
        for i in range(p):
            variance = -total[border + i, border + i] * residual_variance
            profiles[n, 1 + i] = np.log(variance)
            profiles[n, 1 + p + i] = -total[border + i, p]
    return profiles
