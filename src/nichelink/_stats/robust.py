"""A regression on one value per patient, which holds for unequal groups, variances and sizes.

Arrays are features × patients, or broadcast to that. A patient without a value has a weight of zero.

References
----------
Welch (1947), The generalization of Student's problem when several different population variances are involved,
Biometrika 34:28.
Yuen (1974), The two-sample trimmed t for unequal population variances, Biometrika 61:165.
MacKinnon and White (1985), Some heteroskedasticity-consistent covariance matrix estimators with improved finite sample
properties, Journal of Econometrics 29:305.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from nichelink._utils.groups import ratio
from nichelink._utils.types import Array

USUAL_HALF_CELLS = 50.0
USUAL_HALF_ROWS = 3.0
"""The sizes at which a patient usually counts half: in cells, and in rows of which nothing more is known."""

_COLLINEAR = 1e-9
"""A column adds nothing once no more than this share of its sum of squares is its own."""

# The prior of the log of the size at which a patient counts half: the values tried, around the usual one, and its SD.
_LOG_STEPS = np.arange(-3.0, 4)
_PRIOR_SD = 0.7

_SD_PER_MEAN_DEVIATION = np.sqrt(np.pi / 2)
_FEW_PATIENTS = 12
"""Values are pulled in to one SD in a group of at least this size, and in a smaller one to so much more."""


class Fit(NamedTuple):
    """Each feature's coefficient of the target. It is NaN where the other columns determine the target."""

    effect: Array
    se: Array
    df: Array

    @property
    def pvalue(self) -> Array:
        """The two-sided p-value."""
        return 2 * special.stdtr(self.df, -np.abs(ratio(self.effect, self.se)))


class Adjuster:
    """Takes some columns out of others, by weighted least squares.

    Its results are scaled by the root of the weights, so that plain sums of them are weighted sums.
    """

    def __init__(self, weights: Array, columns: Sequence[Array]) -> None:
        self.root = np.sqrt(weights)
        self.n_patients = np.count_nonzero(weights, axis=1)
        self.rank = np.zeros(len(weights))
        self.leverage = np.zeros(weights.shape)
        self._basis: list[Array] = []
        # Gram–Schmidt, which skips a column for just those features whose patients make it redundant.
        for column in columns:
            direction = self.direction(column)
            self._basis.append(direction)
            self.rank += direction.any(axis=1)
            self.leverage += direction**2

    def residuals(self, values: Array) -> Array:
        """Return what the columns leave of some values."""
        left = self.root * values
        for direction in self._basis:
            left -= direction * np.vecdot(direction, left)[:, None]
        return left

    def direction(self, column: Array) -> Array:
        """Return what is a column's own, at length one, or zeros if nothing is."""
        own = self.residuals(column)
        squares = np.vecdot(own, own)
        is_new = squares > _COLLINEAR * ((self.root * column) ** 2).sum(axis=1)
        return own * ratio(is_new, np.sqrt(squares), 0)[:, None]


def precision_weights(values: Array, sizes: Array, columns: Sequence[Array], usual_half_size: Array | float) -> Array:
    """Weigh each patient by size / (size + κ), which is one over the sum of the variances between and within patients.

    κ is the size at which those two are equal, and a patient counts half. A few dozen patients tell it only roughly,
    so its likelihood is joined to a prior around the usual value. The weights know nothing of the target.
    """
    present = sizes > 0
    if (np.ptp(sizes, axis=1) == 0).all():
        return present.astype(np.float64)
    usual = np.reshape(usual_half_size, (-1, 1))
    pilot = Adjuster(sizes / (sizes + usual), columns)
    squares = ratio(pilot.residuals(values), pilot.root, 0) ** 2
    deviances = []
    for step in _LOG_STEPS:
        weights = sizes / (sizes + usual * np.exp(step))
        log_weights = np.log(weights, out=np.zeros_like(weights), where=present)
        weighted_squares = np.maximum(np.vecdot(weights, squares), np.finfo(float).tiny)
        deviance = pilot.n_patients * np.log(weighted_squares) - log_weights.sum(axis=1)
        deviances.append(deviance + (step / _PRIOR_SD) ** 2)
    best = _LOG_STEPS[np.argmin(deviances, axis=0)]
    return sizes / (sizes + usual * np.exp(best)[:, None])


def regress(values: Array, target: Array, others: Adjuster) -> Fit:
    """Estimate the target's coefficient, and give the more cautious of two errors.

    One pools all patients' variance, and fails when the smaller group varies more. The other lets each side of the
    target have its own, and fails when a small group's values happen to be alike.
    """
    direction = others.direction(target)
    left = others.residuals(values)
    along = np.vecdot(direction, left)
    residuals = left - direction * along[:, None]
    length = np.vecdot(direction, others.root * target)
    effect = ratio(along, length)

    df = others.n_patients - others.rank - 1
    pooled = Fit(effect, ratio(np.sqrt(ratio(np.vecdot(residuals, residuals), df)), length), df)
    variance, own_df = _separate_variances(direction, residuals, others.leverage + direction**2)
    separate = Fit(effect, ratio(np.sqrt(variance), length), np.minimum(own_df, df))
    use_separate = separate.pvalue > pooled.pvalue
    return Fit(effect, np.where(use_separate, separate.se, pooled.se), np.where(use_separate, separate.df, df))


def _separate_variances(direction: Array, residuals: Array, leverage: Array) -> tuple[Array, Array]:
    """Return the variance HC2 along a direction, and its degrees of freedom. For two equal groups it is Welch's."""
    influence = direction**2
    freedom = np.where(leverage < 1 - _COLLINEAR, 1 - leverage, 0)
    terms = influence * ratio(residuals**2, freedom, 0)
    variances, dfs = [], []
    for side in (direction > 0, direction < 0):
        # As many equally influential patients as would give the same evidence, less one for their mean.
        n_effective = ratio(np.vecdot(influence, side) ** 2, np.vecdot(influence**2, side), 0)
        variances.append(np.vecdot(terms, side))
        dfs.append(np.maximum(n_effective - 1, 1))
    (first, second), (first_df, second_df) = variances, dfs

    def satterthwaite(first: Array, second: Array) -> Array:
        return ratio((first + second) ** 2, first**2 / first_df + second**2 / second_df)

    # That df is highest just when the smaller side's variance came out too low, which gives several times too many
    # tiny p-values. So it is also worked out with that variance raised, the more so the more lopsided the sides are.
    cautious = satterthwaite(first * (second_df / first_df) ** 2, second)
    return first + second, np.minimum(satterthwaite(first, second), cautious)


def resistant_pvalue(values: Array, target: Array, others: Adjuster) -> Array:
    """Test the target once the extreme values are pulled in, so that a few patients can't hide an effect."""
    pulled, share_pulled = _pull_in(values, target, others)
    fit = regress(pulled, target, others)
    # A value at its bound says nothing of the spread, and gives no degree of freedom, as in Yuen's test.
    return fit._replace(df=fit.df * (1 - share_pulled)).pvalue


def _pull_in(values: Array, target: Array, others: Adjuster) -> tuple[Array, Array]:
    """Move the values that lie far from the null model's fit towards it. Return all, and the share that was moved.

    Each side of the target keeps its own spread around that fit. So a group that varies more, or that has shifted as
    a whole, keeps that. A small side can't tell an extreme patient from its spread, and gets wider bounds.
    """
    direction = others.direction(target)
    pulled = values
    for _ in range(2):  # The first fit is itself drawn towards the extremes.
        fitted = others.root * pulled - others.residuals(pulled)
        residuals = others.root * values - fitted
        bound = np.full(values.shape, np.inf)
        for side in (direction > 0, direction < 0):
            n_patients = side.sum(axis=1)
            spread = _SD_PER_MEAN_DEVIATION * ratio(np.vecdot(np.abs(residuals), side), n_patients, 0)
            width = np.maximum(1, ratio(_FEW_PATIENTS, n_patients, 0))
            bound = np.where(side, (width * spread)[:, None], bound)
        pulled = ratio(fitted + np.clip(residuals, -bound, bound), others.root, 0)
    return pulled, ratio((np.abs(residuals) > bound).sum(axis=1), others.n_patients, 0)
