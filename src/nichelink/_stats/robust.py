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
from nichelink._utils.kernels import kernel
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
_NO_SIDE = 1e-9
"""A patient whose covariates tell their target is on neither side of it, whichever way the rounding falls."""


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
        self.root = np.sqrt(weights, order="C")
        self.n_patients = np.count_nonzero(weights, axis=1)
        self.rank = np.zeros(len(weights))
        self.leverage = np.zeros(weights.shape)
        all_directions = np.empty((len(columns), *weights.shape))
        self.basis = all_directions[:0]
        # Gram–Schmidt, which skips a column for just those features whose patients make it redundant.
        for number, column in enumerate(columns):
            direction = all_directions[number] = self.direction(column)
            self.basis = all_directions[: number + 1]
            self.rank += direction.any(axis=1)
            self.leverage += direction**2

    def weighted(self, values: Array) -> Array:
        """Return some values times the root of the weights."""
        return np.multiply(self.root, values, dtype=np.float64, order="C")

    def residuals(self, values: Array) -> Array:
        """Return what the columns leave of some values."""
        left = self.weighted(values)
        _take_out(self.basis, left)
        return left

    def direction(self, column: Array) -> Array:
        """Return what is a column's own, at length one, or zeros if nothing is."""
        own = self.weighted(column)
        all_squares = np.vecdot(own, own)
        _take_out(self.basis, own)
        squares = np.vecdot(own, own)
        own *= ratio(squares > _COLLINEAR * all_squares, np.sqrt(squares), 0)[:, None]
        return own


@kernel(allocates=False, fastmath={"reassoc"})
def _take_out(basis: Array, values: Array) -> None:
    """Take from each feature's values their part along each of its directions, which have length one or zero."""
    n_directions, n_features, n_patients = basis.shape
    for feature in range(n_features):
        for direction in range(n_directions):
            along = 0.0
            for patient in range(n_patients):
                along += basis[direction, feature, patient] * values[feature, patient]
            for patient in range(n_patients):
                values[feature, patient] -= along * basis[direction, feature, patient]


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
    """Estimate the target's coefficient."""
    return Regressor(target, others).fit(values)


class Regressor:
    """Regresses any values on one target, beside the other columns."""

    def __init__(self, target: Array, others: Adjuster) -> None:
        self._others = others
        self._direction = others.direction(target)
        self._length = np.vecdot(self._direction, others.root * target)
        self._df = others.n_patients - others.rank - 1
        self._side_dfs = _side_dfs(self._direction)

    def fit(self, values: Array) -> Fit:
        """Estimate the target's coefficient, and give the more cautious of two errors.

        One pools all patients' variance, and fails when the smaller group varies more. The other lets each side of the
        target have its own, and fails when a small group's values happen to be alike.
        """
        return self._fit_left(self._others.residuals(values))

    def _fit_left(self, left: Array) -> Fit:
        length, df = self._length, self._df
        along = np.vecdot(self._direction, left)
        effect = ratio(along, length)
        squares, *side_variances = _residual_sums(left, along, self._direction, self._others.leverage)

        pooled = Fit(effect, ratio(np.sqrt(ratio(squares, df)), length), df)
        own_df = _separate_df(side_variances, self._side_dfs)
        separate = Fit(effect, ratio(np.sqrt(np.add(*side_variances)), length), np.minimum(own_df, df))
        use_separate = separate.pvalue > pooled.pvalue
        return Fit(effect, np.where(use_separate, separate.se, pooled.se), np.where(use_separate, separate.df, df))

    def resistant_pvalue(self, values: Array) -> Array:
        """Test the target once the extreme values are pulled in, so that a few patients can't hide an effect."""
        others = self._others
        weighted = others.weighted(values)
        pulled, n_pulled = weighted.copy(), np.empty(len(weighted))
        for _ in range(2):  # The first fit is itself drawn towards the extremes.
            left = pulled.copy()
            _take_out(others.basis, left)
            _pull_in(weighted, left, self._direction, pulled, n_pulled)
        _take_out(others.basis, pulled)
        fit = self._fit_left(pulled)
        # A value at its bound says nothing of the spread, and gives no degree of freedom, as in Yuen's test.
        return fit._replace(df=fit.df * (1 - ratio(n_pulled, others.n_patients, 0))).pvalue


def _side_dfs(direction: Array) -> list[Array]:
    """Return how many equally influential patients would give each side's evidence, less one for their mean."""
    influences = (np.square(side, out=side) for side in (np.maximum(direction, 0), np.minimum(direction, 0)))
    return [np.maximum(ratio(np.einsum("fp->f", each) ** 2, np.vecdot(each, each), 0) - 1, 1) for each in influences]


@kernel(error_model="numpy", fastmath={"reassoc"})
def _residual_sums(left: Array, along: Array, direction: Array, leverage: Array) -> Array:
    """Return 3 × features: the squares that the direction leaves too, and each side's part of the variance HC2."""
    n_features, n_patients = left.shape
    sums = np.empty((3, n_features))
    for feature in range(n_features):
        squares = above = below = 0.0
        for patient in range(n_patients):
            own = direction[feature, patient]
            square = (left[feature, patient] - own * along[feature]) ** 2
            freedom = 1 - (leverage[feature, patient] + own * own)
            term = own * own * square / freedom if freedom > _COLLINEAR else 0.0
            squares += square
            above += term if own > 0 else 0.0
            below += term if own < 0 else 0.0
        sums[0, feature], sums[1, feature], sums[2, feature] = squares, above, below
    return sums


def _separate_df(side_variances: list[Array], side_dfs: list[Array]) -> Array:
    """Return the degrees of freedom of the sum of both sides' variances. For two equal groups it is Welch's."""
    (first, second), (first_df, second_df) = side_variances, side_dfs

    def satterthwaite(first: Array, second: Array) -> Array:
        return ratio((first + second) ** 2, first**2 / first_df + second**2 / second_df)

    # That df is highest just when the smaller side's variance came out too low, which gives several times too many
    # tiny p-values. So it is also worked out with that variance raised, the more so the more lopsided the sides are.
    cautious = satterthwaite(first * (second_df / first_df) ** 2, second)
    return np.minimum(satterthwaite(first, second), cautious)


@kernel(allocates=False, error_model="numpy", fastmath={"reassoc"})
def _pull_in(values: Array, left: Array, direction: Array, pulled: Array, n_pulled: Array) -> None:
    """Move the values that lie far from the null model's fit towards it, and count them.

    That fit is to `pulled`, of which it leaves `left`, and which is then replaced.
    Each side of the target keeps its own spread around the fit. So a group that varies more, or that has shifted as
    a whole, keeps that.
    """
    n_features, n_patients = values.shape
    for feature in range(n_features):
        n_above = n_below = sum_above = sum_below = 0.0
        for patient in range(n_patients):
            side = direction[feature, patient]
            deviation = abs(values[feature, patient] - (pulled[feature, patient] - left[feature, patient]))
            n_above += 1.0 if side > _NO_SIDE else 0.0
            n_below += 1.0 if side < -_NO_SIDE else 0.0
            sum_above += deviation if side > _NO_SIDE else 0.0
            sum_below += deviation if side < -_NO_SIDE else 0.0
        above, below = _bound(sum_above, n_above), _bound(sum_below, n_below)

        n_moved = 0.0
        for patient in range(n_patients):
            side = direction[feature, patient]
            bound = above if side > _NO_SIDE else below if side < -_NO_SIDE else np.inf
            fitted = pulled[feature, patient] - left[feature, patient]
            residual = values[feature, patient] - fitted
            pulled[feature, patient] = fitted + (
                bound if residual > bound else -bound if residual < -bound else residual
            )
            n_moved += 1.0 if abs(residual) > bound else 0.0
        n_pulled[feature] = n_moved


@kernel(allocates=False, error_model="numpy")
def _bound(deviations: float, n_patients: float) -> float:
    """Return one SD. A small side can't tell an extreme patient from its spread, and gets more."""
    if not n_patients:
        return np.inf
    return max(1.0, _FEW_PATIENTS / n_patients) * _SD_PER_MEAN_DEVIATION * deviations / n_patients
