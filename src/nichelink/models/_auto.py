"""The default model, for cohorts of 20 to 500 patients."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from nichelink._stats.hazards import RiskSets
from nichelink._stats.shrinkage import Regression
from nichelink._utils.groups import ratio, renumber
from nichelink._utils.types import Array
from nichelink.models._base import Report, Task
from nichelink.models._blocks import BlockModel, Columns, cox_of_covariates
from nichelink.models._context import Context

_MOST_ROWS_AND_FEATURES = 800
"""A table with more of both is fitted on this many random rows, since the time grows with the cube."""
_MOST_EXPLAINED = 0.95
"""Keeps the log-odds finite when the classes part perfectly."""
_STEPS_FOR_THREADS = 20_000_000
_COLLINEAR = 1e-9
_GROUP_FOLDS = 4
_LEAST_KEPT = 0.1
"""Of a fit that does not carry over to other groups. With none of it, the rows would lose their order."""


class Auto(BlockModel):
    """Ridge regression that sets its own penalty, for classes, a number or survival.

    Each block of features gets a share of the prior, whatever its width. The fit is an average over penalties, over
    which block leads, and over models of one feature alone, each weighted by how well it explains the outcome.
    :func:`~nichelink.tl.predict` makes a block of each family, and fits on one row for each patient.
    If `fit` gets `groups`, such as each row's patient, the fit is scaled down to what holds in held-out groups.

    Parameters
    ----------
    task
        ``"classification"``, ``"regression"``, or ``"survival"``, for which `y` is the time, negative where censored.
    blocks
        Each column's block, numbered from 0, or -1 for a covariate that is not shrunk. By default, one block.
    block_weights
        Each block's weight in the prior. By default they are equal. The features of a block with
        a weight of 0 count only in the models of one feature alone.
    unscaled_blocks
        The blocks whose features share a scale, such as roots of shares, and are not standardised.
    random_state
        The seed, used only to draw 800 rows from a table with more rows and more features than that.

    References
    ----------
    Rasmussen and Williams (2006), Gaussian Processes for Machine Learning, MIT Press, chapters 2 and 5.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(40, 100))
    >>> int(nl.models.Auto().fit(X, X[:, 7] > 0).coef_.argmax())
    7
    """

    n_folds = 5
    is_cheap = True
    judges_features_alone = True

    def __init__(
        self,
        task: Task = "classification",
        blocks: Sequence[int] | None = None,
        block_weights: Sequence[float] | None = None,
        unscaled_blocks: Sequence[int] = (),
        random_state: int = 0,
    ) -> None:
        self.task = task
        self.blocks = blocks
        self.block_weights = block_weights
        self.unscaled_blocks = unscaled_blocks
        self.random_state = random_state

    def fits_lightly(self, n_rows: int, n_columns: int) -> bool:
        """Count the steps for the cross-products, and for reducing them once for each block.

        :meta private:
        """
        n_blocks = 1 if self.block_weights is None else len(self.block_weights)
        smaller, larger = sorted((n_rows, n_columns))
        return smaller**2 * larger + 2 * n_blocks * smaller**3 < _STEPS_FOR_THREADS

    def _check_settings(self) -> None:
        if self.block_weights is None:
            return
        n_blocks = 1 if self.blocks is None else np.max(self.blocks, initial=0) + 1
        if len(self.block_weights) != n_blocks or not all(weight >= 0 for weight in self.block_weights):
            raise ValueError(f"`block_weights` must be 0 or a positive number for each of the {n_blocks} blocks.")

    def _fit(self, X: Array, y: Array, context: Context) -> None:
        group = context.groups[:, 0] if context.n_groupings else None
        if min(X.shape) > _MOST_ROWS_AND_FEATURES:
            rows = self._drawn_rows(y)
            X, y, group = X[rows], y[rows], None if group is None else group[rows]
        columns = self._learn_columns(X, self.unscaled_blocks)
        if self.task == "survival":
            self._fit_survival(columns, y)
        elif self.task == "regression":
            self.coef_, _ = self._regress_in_groups(columns, y[:, None], group)
            self.intercept_ = np.array([y.mean()])
        else:
            self._fit_classes(columns, y, group)

    def _drawn_rows(self, y: Array) -> Array:
        """Draw evenly along the sorted outcome, so that a rare class keeps its share."""
        order = np.lexsort((np.random.default_rng(self.random_state).random(len(y)), y))
        return order[np.linspace(0, len(y) - 1, _MOST_ROWS_AND_FEATURES).round().astype(np.intp)]

    def _regress(self, columns: Columns, Y: Array) -> tuple[Array, float]:
        """Return targets × columns of coefficients, and the share of new rows' variance that they should explain."""
        Y = Y - Y.mean(axis=0)
        # Taking the covariates out of both sides leaves the features just what is beyond them.
        to_covariates = np.linalg.pinv(columns.covariates, rcond=_COLLINEAR)
        n_fixed = 1 + round(np.trace(to_covariates @ columns.covariates))

        def beyond_covariates(values: Array) -> Array:
            return values - columns.covariates @ (to_covariates @ values) if n_fixed > 1 else values

        n_blocks = columns.block.max(initial=0) + 1
        weights = np.ones(n_blocks) if self.block_weights is None else np.array(self.block_weights, float)
        regression = Regression(beyond_covariates(columns.features), columns.block, weights, len(Y) - n_fixed)
        fit = regression.fit(beyond_covariates(Y))
        left = Y - columns.features @ fit.coefficients

        # Generalised cross-validation: the error that leaving out one row would have.
        share_free = max(1 - (n_fixed + fit.n_parameters) / len(Y), _COLLINEAR)
        error = (beyond_covariates(left) ** 2).sum() / share_free**2
        error_of_mean = max((Y**2).sum(), _COLLINEAR) / (1 - 1 / len(Y)) ** 2
        explained = float(np.clip(1 - error / error_of_mean, 0, _MOST_EXPLAINED))
        return self._joined(fit.coefficients, to_covariates @ left), explained

    def _regress_in_groups(self, columns: Columns, Y: Array, group: Array | None) -> tuple[Array, float]:
        """Regress, and keep as much of the fit as holds in other groups. A patient's rows are too alike to tell."""
        coefficients, explained = self._regress(columns, Y)
        if group is None or len(np.unique(group)) < _GROUP_FOLDS:
            return coefficients, explained
        fold = renumber(group) % _GROUP_FOLDS
        held_out = np.empty_like(Y)
        for number in range(_GROUP_FOLDS):
            train = fold != number
            features, covariates = (each - each[train].mean(axis=0) for each in columns[:2])
            fitted, _ = self._regress(Columns(features[train], covariates[train], columns.block), Y[train])
            of_features, of_covariates = fitted[:, ~self._is_covariate].T, fitted[:, self._is_covariate].T
            held_out[~train] = features[~train] @ of_features + covariates[~train] @ of_covariates
        Y = Y - Y.mean(axis=0)
        kept = np.clip(ratio((held_out * Y).sum(), (held_out**2).sum(), 0), _LEAST_KEPT, 1)
        left = ratio(((Y - kept * held_out) ** 2).sum(), (Y**2).sum(), 1)
        return kept * coefficients, float(np.clip(1 - left, 0, _MOST_EXPLAINED))

    def _fit_classes(self, columns: Columns, y: Array, group: Array | None) -> None:
        """Regress each class's 0/1 column, and turn the fits into log-odds as linear discriminant analysis does.

        Given its class, a row's fit is about normal. With R² explained and a class's share π, the log of the class's
        probability is then log π + (fit − R² (1 − π) / 2) / (π (1 − R²)), up to a constant.
        """
        is_class = (y[:, None] == np.arange(len(self.classes_))).astype(np.float64)
        shares = self.class_shares_ = np.maximum(is_class.mean(axis=0), _COLLINEAR)
        if len(shares) == 2:  # The first class only mirrors the second.
            of_second, explained = self._regress_in_groups(columns, is_class[:, 1:], group)
            coefficients = np.vstack([-of_second, of_second])
        else:
            coefficients, explained = self._regress_in_groups(columns, is_class, group)
        steepness = 1 / (shares * (1 - explained))
        self.coef_ = steepness[:, None] * coefficients
        self.intercept_ = np.log(shares) - steepness * explained * (1 - shares) / 2
        if len(shares) == 2:
            self.coef_, self.intercept_ = np.diff(self.coef_, axis=0), np.diff(self.intercept_)

    def _fit_survival(self, columns: Columns, y: Array) -> None:
        """Fit a Cox model to the covariates, and regress what it leaves of the events: one Newton step from there."""
        sets = RiskSets(y)
        of_covariates = cox_of_covariates(columns.covariates, sets)
        expected = sets.expected_events(columns.covariates @ of_covariates)
        coefficients, _ = self._regress(columns, (sets.event - expected)[:, None])
        self.coef_ = coefficients / expected.mean()
        self.coef_[0, self._is_covariate] += of_covariates
        self.intercept_ = np.zeros(1)

    def _respond(self, X: Array, context: Context) -> Array:
        output = self._linear(X)
        if not self._classifies():
            return output
        return special.expit(output) if output.ndim == 1 else special.softmax(output, axis=1)

    def _report(self, X: Array, context: Context, explain: bool) -> Report:
        report = super()._report(X, context, explain)
        if not self._classifies():
            return report
        return report._replace(class_shares=np.tile(self.class_shares_, (len(X), 1)))
