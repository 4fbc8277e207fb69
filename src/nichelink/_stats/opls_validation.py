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
from nichelink._utils.groups import centred_within, group_sums, ratio
from nichelink._utils.parallel import chunks, run
from nichelink._utils.types import Array

Selector = Callable[[Array, Outcome, np.random.Generator], Array]
"""Chooses features from training rows alone, and returns a mask."""

_HELD_OUT_PATIENTS = 4_000
_MOST_REPEATS = 100
"""Cross-validation is repeated until about 4,000 patients were held out, so that the seed hardly matters."""
_TUNED_REPEATS = 5
"""A threshold takes a cross-validation within each fold, so only this many repeats set one."""
_SELECTIONS_PER_BATCH = 5
_VALUES_PER_CHUNK = 1_000_000


class HeldOut(NamedTuple):
    """The result of cross-validation, averaged over its repeats."""

    fold: Array
    """Each patient's fold in the first repeat."""
    prediction: Array
    """Each row's plain regression value."""
    predictions: Predictions
    statistic: float
    """What to compare with `Validation.null`."""
    selected: Array
    """Fits × features."""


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
        by_level = (weights * self._without_batches(level, weights)).reshape(-1, weights.shape[-1])
        cross, squares = by_level @ self._sums.sums, (weights * level**2 @ self._sizes).ravel()
        if not self.outcome.is_per_patient:
            cross += (weights * versions.sign[:, None]).reshape(by_level.shape) @ self._residual_cross
            squares += (weights @ self._residual_squares).ravel()
        return cross, squares

    def _without_batches(self, level: Array, weights: Array) -> Array:
        """Move each batch's mean outcome to the overall mean, among the patients of each fit.

        Features that are centred within batches add up to zero there, so the training patients mirror the held-out
        ones. A model that could learn the batch's mean outcome would read a held-out patient's own from that.
        """
        strata = self.outcome.strata
        if strata is None:
            return level
        in_batch = np.eye(strata.max() + 1)[strata]
        n_rows = weights * self._sizes
        sums, sizes = (n_rows * level) @ in_batch, n_rows @ in_batch
        overall = ratio(sums.sum(axis=-1, keepdims=True), sizes.sum(axis=-1, keepdims=True), 0)
        return level - ratio(sums, sizes, 0)[..., strata] + overall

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

    def learned_from(self, folds: Array, level: Array, rng: np.random.Generator) -> Array:
        """Return versions × folds × patients to train on, with the same number of each class in every fold.

        This is `Classes.training_sets` for many versions at once. Folds are dealt evenly, so each drops at most one
        patient of a class.
        """
        train = self._training_sets(folds)
        if not (self._discriminates and self.outcome.is_per_patient):
            return train
        priority = 1 + rng.random(level.shape)
        for label in (0, 1):
            members = train & (level == label)[:, None]
            counts = members.sum(axis=2)
            version, fold = np.nonzero(counts > np.maximum(counts.min(axis=1, keepdims=True), 1))
            train[version, fold, (members[version, fold] * priority[version]).argmax(axis=1)] = False
        return train

    def _patient_scores(self, fits: Fits, folds: Array) -> Array:
        """Return versions × patients: each patient's mean score, from the fit that left them out."""
        means = (fits.balanced if self._discriminates else fits.coefficients) @ self._sums.sums.T / self._sizes
        means = means.reshape(len(folds), self.n_folds, -1)
        return np.take_along_axis(means, folds[:, None], axis=1)[:, 0] + self._shift

    def _statistics(self, fits: Fits, folds: Array, versions: Relabelings) -> Array:
        if self.outcome.is_per_patient:
            scores = self._patient_scores(fits, folds)
            score = _patient_auroc if self._discriminates else _patient_q2
            return score(versions.level, scores, self.outcome.strata)
        test = (~self._training_sets(folds)).astype(np.float64)
        cross, squares = self._y_sums(test, versions)
        fitted = self._sums.gram(test.reshape(len(cross), -1))(fits.coefficients)
        errors = squares + np.vecdot(fits.coefficients, fitted - 2 * cross)
        return 1 - errors.reshape(len(folds), -1).sum(axis=1) / (self.outcome.y.var() * len(self.outcome.y))

    def _batches(self, n: int, rng: np.random.Generator) -> list[tuple[slice, np.random.Generator]]:
        """Cut `n` cross-validations into those that are fitted in one go, each with its own generator."""
        batches = chunks(n, _SELECTIONS_PER_BATCH if self.select else self._sums.fits_per_batch / self.n_folds)
        return list(zip(batches, rng.spawn(len(batches)), strict=True))

    def _observed(self, n: int) -> Relabelings:
        """Return the outcome as it is, `n` times."""
        level = np.tile(self.outcome.level, (n, 1))
        return Relabelings(level, np.ones_like(level))

    def _fit_observed(self, train: Array, rng: np.random.Generator) -> Fits:
        """Fit the real outcome on cross-validations × folds × patients."""

        def fit_batch(task: tuple[slice, np.random.Generator]) -> Fits:
            sets = train[task[0]]
            return self.fit(sets, self._observed(len(sets)), task[1])

        parts = run(fit_batch, self._batches(len(train), rng), "Folds")
        return Fits._make(map(np.concatenate, zip(*parts, strict=True)))

    def _shares_of_fits(self, fits: Fits, folds: Array) -> Array:
        """Return patients × fits: equal shares for the fits that left a patient out, and gave a middling score.

        A feature that hardly varies in one training set can give a wild score, which would decide a plain mean.
        """
        n_repeats, n_patients = folds.shape
        n_trimmed = n_repeats // 4
        middle = np.argsort(self._patient_scores(fits, folds), axis=0)[n_trimmed : n_repeats - n_trimmed]
        shares = np.zeros((n_patients, n_repeats * self.n_folds))
        shares[np.arange(n_patients), middle * self.n_folds + np.take_along_axis(folds, middle, axis=0)] = 1
        return shares / len(middle)

    def _row_scores(self, of_patient: Array) -> Array:
        """Apply patients × columns of coefficients, each to that patient's rows."""
        columns, patient = self._sums.columns, self.outcome.patient
        parts = chunks(len(columns), _VALUES_PER_CHUNK / columns.shape[1])
        return np.concatenate([np.vecdot(columns[rows], of_patient[patient[rows]]) for rows in parts])

    def deal(self, n_repeats: int, rng: np.random.Generator) -> Array:
        """Return repeats × patients of folds."""
        return self.outcome.folds(self.n_folds, rng, self._observed(n_repeats).level)

    def cross_validate(self, folds: Array, rng: np.random.Generator, *, tune_threshold: bool = True) -> HeldOut:
        """Predict each patient from the other folds, and average over repeats × patients of `folds`."""
        outcome, folds = self.outcome, np.atleast_2d(folds)
        observed = self._observed(len(folds))
        fits = self._fit_observed(self.learned_from(folds, observed.level, rng), rng)
        # The models are linear, so the mean of their predictions is the prediction of their mean.
        shares = self._shares_of_fits(fits, folds)
        prediction = self._row_scores(shares @ fits.coefficients) + self._shift
        predictions = Predictions(outcome.y, prediction)
        if self._discriminates:
            threshold = np.full(outcome.n_patients, 0.5)
            if tune_threshold and outcome.is_per_patient:
                threshold = self._held_out_thresholds(folds[:_TUNED_REPEATS], rng)
            predictions = Predictions(outcome.y, self._row_scores(shares @ fits.balanced), threshold[outcome.patient])

        # A permutation is cross-validated once. Averaged predictions score further from chance than that does, so the
        # test takes the mean of the repeats' scores. Permutations within patients keep the first repeat's folds.
        if outcome.is_per_patient:
            statistic = self._statistics(fits, folds, observed).mean()
        else:
            first = Fits._make(part[: self.n_folds] for part in fits)
            statistic = self._statistics(first, folds[:1], outcome.observed())[0]
        return HeldOut(folds[0], prediction, predictions, float(statistic), fits.selected)

    def _held_out_thresholds(self, folds: Array, rng: np.random.Generator) -> Array:
        """Return each patient's mean threshold, from the training sets that lack them."""
        training_sets = self._training_sets(folds).reshape(-1, folds.shape[1])
        thresholds = self._thresholds(training_sets, rng).reshape(len(folds), self.n_folds)
        return np.take_along_axis(thresholds, folds, axis=1).mean(axis=0)

    def threshold(self, n_repeats: int, rng: np.random.Generator) -> float:
        """Return the threshold of the model of all patients."""
        everyone = np.ones((min(n_repeats, _TUNED_REPEATS), self.outcome.n_patients), bool)
        return float(self._thresholds(everyone, rng).mean())

    def _thresholds(self, patient_sets: Array, rng: np.random.Generator) -> Array:
        """Return the score midway between the two classes, when each set of patients is cross-validated by itself.

        A class of few patients is fitted more closely than it generalises, so its new patients would fall short
        of 0.5.
        """
        level = self.outcome.level
        members = patient_sets & (level == np.arange(2)[:, None, None])  # classes × sets × patients
        thresholds = np.full(len(patient_sets), 0.5)
        tuned = members.sum(axis=2).min(axis=0) >= 2
        if tuned.any():
            patient_sets, members = patient_sets[tuned], members[:, tuned]
            # Patients outside a set are dealt last, as a third class, so that the others are shared out evenly.
            folds = self.outcome.folds(self.n_folds, rng, np.where(patient_sets, level, 2))
            fits = self._fit_observed(self._training_sets(folds) & patient_sets[:, None], rng)
            class_means = np.vecdot(members, self._patient_scores(fits, folds)) / members.sum(axis=2)
            thresholds[tuned] = class_means.mean(axis=0)
        return thresholds

    def null(self, fold: Array, n_permutations: int, rng: np.random.Generator) -> Array:
        """Return the cross-validated statistic of each permutation."""

        def permute(task: tuple[slice, np.random.Generator]) -> Array:
            batch, rng = task
            versions = self.outcome.permuted(batch.stop - batch.start, rng)
            if self.outcome.is_per_patient:
                # Folds stratified on the true classes would suit those alone, and give too many small p-values.
                folds = self.outcome.folds(self.n_folds, rng, versions.level)
            else:
                folds = np.broadcast_to(fold, versions.level.shape)
            train = self.learned_from(folds, versions.level, rng)
            return self._statistics(self.fit(train, versions, rng), folds, versions)

        return np.concatenate(run(permute, self._batches(n_permutations, rng), "Permutations"))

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


def _patient_auroc(level: Array, scores: Array, strata: Array | None) -> Array:
    """Score versions × patients. With strata, only the pairs within a batch count."""
    if strata is None:
        return auroc(curve(level, scores))
    wins, n_pairs = np.zeros(len(level)), np.zeros(len(level))
    for batch in np.unique(strata):
        classes = level[:, strata == batch]
        pairs = classes.sum(axis=1) * (1 - classes).sum(axis=1)
        wins += pairs * np.nan_to_num(auroc(curve(classes, scores[:, strata == batch])))
        n_pairs += pairs
    return ratio(wins, n_pairs)


def _patient_q2(level: Array, scores: Array, strata: Array | None) -> Array:
    """Score versions × patients. With strata, only the differences within a batch count."""
    if strata is not None:
        level, scores = (
            centred_within(values.T, strata).T - values.mean(axis=1)[:, None] for values in (level, scores)
        )
    return number_metrics(level, scores, np.ones(scores.shape[1]))["q2"]


def default_repeats(outcome: Outcome) -> int:
    """Return how often to cross-validate."""
    return int(np.clip(_HELD_OUT_PATIENTS // outcome.n_patients, 1, _MOST_REPEATS))


def bootstrap_plan(outcome: Outcome, size: int | None) -> tuple[int, int]:
    """Return the rows to draw per class, and the number of bootstraps that covers the data about ten times."""
    strata = outcome.row_strata()
    n_strata = len(strata)
    smallest = min(map(len, strata))
    size = min(smallest, size or max(smallest // 2, 10))
    # An SD from fewer than 50 draws is itself too noisy to plot.
    return size, int(np.clip(np.ceil(10 * len(outcome.y) / (n_strata * size)), 50, 2_000))
