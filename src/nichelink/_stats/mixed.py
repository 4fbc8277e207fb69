"""One linear mixed model per feature, by REML, with Satterthwaite's degrees of freedom.

Every random effect here is a patient's own version of some fixed effects. So each patient's cross-products of the
design and the feature are all that a fit needs, however many rows they have. `reml` does the fitting.
"""

from itertools import combinations_with_replacement
from typing import Literal, NamedTuple

import numpy as np

from nichelink._stats.reml import fit_reml
from nichelink._stats.scaling import Scaling
from nichelink._utils.groups import group_sums, ratio
from nichelink._utils.types import Array

Structure = Literal["ordinary", "paired", "intercept", "groups", "slope"]

_SINGULAR_BELOW = 1e-9
"""The least eigenvalue of a design's cross-products, as a share of the largest."""

# As shares of a feature's sum of squares: the least that lies within patients, and what is always added there.
_LEAST_WITHIN = 1e-5
_ADDED_WITHIN = 1e-9


class Estimates(NamedTuple):
    """Features × the design's columns. A feature whose design is singular has NaN."""

    effect: Array
    se: Array
    df: Array


def fit_models(design: Array, Y: Array, patient: Array, structure: Structure, n_contrasts: int) -> Estimates:
    """Fit each column of `Y`, leaving out its NaN.

    `design` holds the outcome's `n_contrasts` columns, then any covariates, but no intercept. The structures are:

    - ``"ordinary"``: plain regression.
    - ``"paired"``: regression within patients.
    - ``"intercept"``: ``(1|patient)``, in lme4's notation.
    - ``"groups"``: ``(1|patient) + (1|patient:outcome)``.
    - ``"slope"``: ``(1 + outcome|patient)``.
    """
    x_scaling, y_scaling = Scaling.of(design), Scaling.of(Y)
    if structure == "groups":  # Its random effects need the 0/1 columns as they are.
        x_scaling.mean[:n_contrasts] = 0
        x_scaling.scale[:n_contrasts] = 1
    if structure == "ordinary":  # Plain regression is regression within one patient who has every row.
        patient = np.zeros_like(patient)

    X = np.column_stack([np.ones(len(Y)), x_scaling.apply(design)])
    seen = ~np.isnan(Y)
    n_rows = seen.sum(axis=0)
    grams = _patient_grams(X, y_scaling.apply(Y), seen, patient)
    if structure in ("ordinary", "paired"):
        effect, variance, df = _fit_within_patients(grams, n_rows)
    else:
        basis = _covariance_basis(structure, X.shape[1], n_contrasts)
        effect, variance, df = _fit_mixed(grams, n_rows, basis)

    scale = y_scaling.scale[:, None] / x_scaling.scale
    return Estimates(effect * scale, np.sqrt(variance) * scale, df)


def _patient_grams(X: Array, Y: Array, seen: Array, patient: Array) -> Array:
    """Return features × patients × the cross-products of the design's columns and, last, the feature.

    `Y` is zero where it was not `seen`. Column 0 is the intercept, so row 0 of a patient's matrix holds their number of
    rows, and then their sums.
    """
    n_patients, p = int(patient.max()) + 1, X.shape[1]
    grams = np.empty((Y.shape[1], n_patients, p + 1, p + 1))

    def fill(i: int, j: int, values: Array, weights: Array) -> None:
        grams[:, :, i, j] = grams[:, :, j, i] = group_sums(values, patient, n_patients, weights).T

    # Without gaps, all features share the design's cross-products.
    present = np.ones((len(Y), 1)) if seen.all() else seen.astype(np.float64)
    for i, j in combinations_with_replacement(range(p), 2):
        fill(i, j, present, weights=X[:, i] * X[:, j])
    for i in range(p):
        fill(i, p, Y, weights=X[:, i])
    fill(p, p, Y * Y, weights=X[:, 0])
    return grams


def _is_regular(matrices: Array) -> Array:
    eigenvalues = np.linalg.eigvalsh(matrices)
    least, largest = eigenvalues[:, 0], eigenvalues[:, -1]
    return least > _SINGULAR_BELOW * np.maximum(1, largest)


def _fit_within_patients(grams: Array, n_rows: Array) -> tuple[Array, Array, Array]:
    """Return the effects, their variances and the df of least squares, with a fixed intercept for each patient."""
    # Centring each patient's rows takes (sums × sums / size) off their cross-products, and leaves no intercept.
    sums, sizes = grams[:, :, 0], grams[:, :, 0, 0]
    between = np.einsum("fgi,fgj,fg->fij", sums, sums, ratio(1.0, sizes, 0))
    within = (grams.sum(axis=1) - between)[:, 1:, 1:]
    xx, xy, yy = within[:, :-1, :-1], within[:, -1, :-1], within[:, -1, -1]

    n_effects = xx.shape[1]
    n_patients = (sizes > 0).sum(axis=1)
    df = n_rows - n_patients - n_effects

    # One singular matrix would stop the inversion of all, so an identity stands in for it.
    regular = _is_regular(xx)
    inverse = np.linalg.inv(np.where(regular[:, None, None], xx, np.eye(n_effects)))
    effect = np.vecdot(inverse, xy[:, None])
    effect[~regular] = np.nan

    residual_squares = np.maximum(yy - np.vecdot(effect, xy), 0)
    variance = ratio(residual_squares, df)[:, None] * np.diagonal(inverse, axis1=1, axis2=2)
    return effect, variance, np.broadcast_to(df[:, None], effect.shape).astype(np.float64)


def _fit_mixed(grams: Array, n_rows: Array, basis: Array) -> tuple[Array, Array, Array]:
    """Return the effects, their variances and the df by REML, without the intercept's. `grams` is changed."""
    p = basis.shape[1]
    total = grams.sum(axis=1)
    xx, yy = total[:, :p, :p], total[:, p, p]
    can_fit = _is_regular(xx) & (n_rows > p) & (yy > 0)

    # A feature that never varies within patients would send the variance ratio to infinity. So it gets a trace of such
    # variation, which may be booked to any one patient.
    y_sums, sizes = grams[:, :, 0, p], grams[:, :, 0, 0]
    within = yy - ratio(y_sums**2, sizes, 0).sum(axis=1)
    grams[:, 0, p, p] += np.maximum(_LEAST_WITHIN * yy - within, _ADDED_WITHIN * yy)

    effect, variance, df = np.full((3, len(grams), p), np.nan)
    effect[can_fit], variance[can_fit], df[can_fit] = fit_reml(grams[can_fit], basis, n_rows[can_fit] - p)
    return effect[:, 1:], variance[:, 1:], df[:, 1:]


def _covariance_basis(structure: Structure, p: int, n_contrasts: int) -> Array:
    """Return parameters × design columns × random effects: their weighted sum is lme4's relative covariance factor."""
    intercept = 0
    if structure == "slope":
        # The lower triangle [[θ₀, 0], [θ₂, θ₁]], in which θ₂ correlates the slope with the intercept.
        slope = 1
        basis = np.zeros((3, p, 2))
        basis[0, intercept, 0] = 1
        basis[1, slope, 1] = 1
        basis[2, slope, 0] = 1
    elif structure == "groups":
        # θ₀ scales the patient's effect. θ₁ scales their effects in the reference group, and then in each other one.
        contrasts = slice(1, 1 + n_contrasts)
        basis = np.zeros((2, p, n_contrasts + 2))
        basis[0, intercept, 0] = 1
        # The reference group's column is the intercept less the other groups' columns.
        basis[1, intercept, 1] = 1
        basis[1, contrasts, 1] = -1
        basis[1, contrasts, 2:] = np.eye(n_contrasts)
    else:
        basis = np.zeros((1, p, 1))
        basis[0, intercept, 0] = 1
    return basis
