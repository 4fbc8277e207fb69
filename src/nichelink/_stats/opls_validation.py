"""Cross-validation, permutations and bootstraps of OPLS."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from nichelink._stats.metrics import Predictions, auroc, curve, number_metrics
from nichelink._stats.outcomes import Classes, Outcome
from nichelink._stats.pls import Fits, PatientSums, signed_vip
from nichelink._stats.resampling import Relabelings
from nichelink._utils.groups import group_sums
from nichelink._utils.parallel import chunks, run
from nichelink._utils.types import Array

Selector = Callable[[Array, Outcome, np.random.Generator], Array]
"""Chooses features from training rows alone, and returns a mask."""


class HeldOut(NamedTuple):
    """The result of one cross-validation."""

    fold: Array
    """Each patient's fold."""
    prediction: Array
    """Each row's plain regression value."""
    predictions: Predictions
    statistic: float
    selected: Array
    """Folds × features."""


class Validation:
    """Refits of one OPLS model on other sets of patients, and on other versions of the outcome."""

    def __init__(
        self, X: Array, outcome: Outcome, n_orthogonal: int, n_folds: int, select: Selector | None = None
    ) -> None:
        self.X = X
        self.outcome = outcome
        self.n_orthogonal = n_orthogonal
        self.n_folds = n_folds
        self.select = select
        self._discriminates = isinstance(outcome, Classes)
        """Whether this is OPLS-DA, whose scores are centred between the classes, or OPLS-R."""
        self._sums = PatientSums(X, outcome.patient, outcome.n_patients)
        self._sizes = self._sums.sums[:, 0]
        # A number far from zero would lose its digits in the sums of squares.
        self._shift = 0.0 if self._discriminates else float(outcome.y.mean())
        if not outcome.is_per_patient:
            self._residual_cross = self._sums.times(outcome.residual)
            self._residual_squares = group_sums(outcome.residual**2, outcome.patient, outcome.n_patients)

    @property
    def statistic_name(self) -> str:
        """The metric that the permutation test compares."""
        if not self.outcome.is_per_patient:
            return "q2"
        return "patient_auroc" if self._discriminates else "patient_q2"

    def _y_sums(self, weights: Array, versions: Relabelings) -> tuple[Array, Array]:
        """Sum y × columns and y², for versions × fits × patients of weights."""
        level = versions.level[:, None] - self._shift
        by_level = (weights * level).reshape(-1, weights.shape[-1])
        cross, squares = by_level @ self._sums.sums, (weights * level**2 @ self._sizes).ravel()
        if not self.outcome.is_per_patient:
            cross += (weights * versions.sign[:, None]).reshape(by_level.shape) @ self._residual_cross
            squares += (weights @ self._residual_squares).ravel()
        return cross, squares

    def fit(self, train: Array, versions: Relabelings, rng: np.random.Generator) -> Fits:
        """Fit each version of the outcome on each of its sets of patients, given as versions × fits × patients."""
        selected: Array | bool = True
        if self.select is not None:
            masks = []
            for y, patient_sets in zip(self.outcome.rows(versions), train, strict=True):
                version = replace(self.outcome, y=y)
                for rows in patient_sets[:, self.outcome.patient]:
                    masks.append(self.select(self.X[rows], version.take(rows), rng))
            selected = np.array(masks)
        weights = train.astype(np.float64)
        return self._sums.fit(
            weights.reshape(-1, weights.shape[-1]), *self._y_sums(weights, versions), self.n_orthogonal, selected
        )

    def _training_sets(self, folds: Array) -> Array:
        return folds[..., None, :] != np.arange(self.n_folds)[:, None]

    def _patient_scores(self, fits: Fits, folds: Array) -> Array:
        """Return versions × patients: each patient's mean score, from the fit that left them out."""
        means = (fits.balanced if self._discriminates else fits.coefficients) @ self._sums.sums.T / self._sizes
        means = means.reshape(len(folds), self.n_folds, -1)
        return np.take_along_axis(means, folds[:, None], axis=1)[:, 0] + self._shift

    def _statistics(self, fits: Fits, folds: Array, versions: Relabelings) -> Array:
        if self.outcome.is_per_patient:
            scores = self._patient_scores(fits, folds)
            if self._discriminates:
                return auroc(curve(versions.level, scores))
            return number_metrics(versions.level, scores, np.ones(scores.shape[1]))["q2"]
        test = (~self._training_sets(folds)).astype(np.float64)
        cross, squares = self._y_sums(test, versions)
        fitted = self._sums.gram(test.reshape(len(cross), -1))(fits.coefficients)
        errors = squares + np.vecdot(fits.coefficients, fitted - 2 * cross)
        return 1 - errors.reshape(len(folds), -1).sum(axis=1) / (self.outcome.y.var() * len(self.outcome.y))

    def cross_validate(self, fold: Array, rng: np.random.Generator, *, tune_threshold: bool = True) -> HeldOut:
        """Predict each patient from the other folds."""
        outcome, observed = self.outcome, self.outcome.observed()
        fits = self.fit(self._training_sets(fold[None]), observed, rng)
        row_fold = fold[outcome.patient]

        def held_out(coefficients: Array) -> Array:
            return np.take_along_axis(self._sums.columns @ coefficients.T, row_fold[:, None], axis=1)[:, 0]

        prediction = held_out(fits.coefficients) + self._shift
        predictions = Predictions(outcome.y, prediction)
        if self._discriminates:
            thresholds = np.full(self.n_folds, 0.5)
            if tune_threshold and outcome.is_per_patient:
                thresholds = np.array([self.threshold(train, rng) for train in self._training_sets(fold)])
            predictions = Predictions(outcome.y, held_out(fits.balanced), thresholds[row_fold])
        return HeldOut(
            fold, prediction, predictions, float(self._statistics(fits, fold[None], observed)[0]), fits.selected
        )

    def threshold(self, patients: Array, rng: np.random.Generator) -> float:
        """Return the score midway between the two classes, when some patients are cross-validated among themselves.

        A class of few patients is fitted more closely than it generalises, so its new patients would fall short
        of 0.5.
        """
        level = self.outcome.level
        if min((level[patients] == label).sum() for label in (0, 1)) < 2:
            return 0.5
        fold = np.zeros(len(level), np.intp)
        fold[patients] = self.outcome.folds(self.n_folds, rng, level[patients])
        fits = self.fit(self._training_sets(fold[None]) & patients, self.outcome.observed(), rng)
        scores = self._patient_scores(fits, fold[None])[0]
        return float(np.mean([scores[patients & (level == label)].mean() for label in (0, 1)]))

    def null(self, fold: Array, n_permutations: int, rng: np.random.Generator) -> Array:
        """Return the cross-validated statistic of each permutation."""
        batches = chunks(n_permutations, 5 if self.select else self._sums.fits_per_batch / self.n_folds)

        def permute(task: tuple[slice, np.random.Generator]) -> Array:
            batch, rng = task
            versions = self.outcome.permuted(batch.stop - batch.start, rng)
            if self.outcome.is_per_patient:
                # Folds stratified on the true classes would suit those alone, and give too many small p-values.
                folds = self.outcome.folds(self.n_folds, rng, versions.level)
            else:
                folds = np.broadcast_to(fold, versions.level.shape)
            return self._statistics(self.fit(self._training_sets(folds), versions, rng), folds, versions)

        return np.concatenate(run(permute, list(zip(batches, rng.spawn(len(batches)), strict=True)), "Permutations"))

    def bootstrap(self, n_bootstraps: int, size: int, rng: np.random.Generator) -> tuple[Array, pd.DataFrame]:
        """Resample patients, draw `size` of their rows from each class, and validate again.

        Returns
        -------
        Bootstraps × features of signed VIP, and bootstraps × metrics.
        """
        outcome = self.outcome
        strata = outcome.row_strata()

        def resample(rng: np.random.Generator) -> tuple[Array, dict[str, Array]]:
            while True:
                counts = outcome.bootstrap(1, rng)[0].astype(np.intp)
                pools = [np.repeat(rows, counts[outcome.patient[rows]]) for rows in strata]
                if all(map(len, pools)):
                    break
            n = min(size, *map(len, pools))
            rows = np.sort(np.concatenate([rng.choice(pool, n, replace=False, shuffle=False) for pool in pools]))
            # A patient drawn twice keeps one code, and so stays in one fold.
            drawn = outcome.take(rows)
            refit = Validation(self.X[rows], drawn, self.n_orthogonal, self.n_folds, self.select)
            whole = refit.fit(np.ones((1, 1, drawn.n_patients), bool), drawn.observed(), rng)
            metrics = {}
            if drawn.n_patients > 1 and np.ptp(drawn.y) > 0:
                held_out = refit.cross_validate(drawn.folds(self.n_folds, rng), rng, tune_threshold=False)
                metrics = held_out.predictions.metrics()
            return signed_vip(whole.weights, whole.loadings, whole.selected)[0], metrics

        vip, metrics = zip(*run(resample, rng.spawn(n_bootstraps), "Bootstraps"), strict=True)
        return np.array(vip), pd.DataFrame(metrics, dtype=float)


def bootstrap_plan(outcome: Outcome, size: int | None) -> tuple[int, int]:
    """Return the rows to draw per class, and the number of bootstraps that covers the data about ten times."""
    strata = outcome.row_strata()
    n_strata = len(strata)
    smallest = min(map(len, strata))
    size = min(smallest, size or max(smallest // 2, 10))
    # An SD from fewer than 50 draws is itself too noisy to plot.
    return size, int(np.clip(np.ceil(10 * len(outcome.y) / (n_strata * size)), 50, 2_000))
