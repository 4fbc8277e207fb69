"""The one cross-validation loop of `tl.predict`."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from nichelink._fitting.samples import Preparation
from nichelink._stats.hazards import RiskSets
from nichelink._stats.outcomes import Classes, Outcome, Survival
from nichelink._utils.groups import centred_within, first_rows, group_means
from nichelink._utils.parallel import Client, Result, Task, run
from nichelink._utils.types import Array
from nichelink.models._base import Model, Report

_INNER_FOLDS = 3
SEED_LIMIT = 2**30
"""Every model's library takes a seed below this."""


class Placement(NamedTuple):
    """Where rows come from, for the models that take it."""

    groups: Array | None = None
    coordinates: Array | None = None
    images: Array | None = None

    def take(self, rows: Array) -> "Placement":
        """Keep some rows."""
        return Placement._make(None if values is None else values[rows] for values in self)

    def fit(self, model: Model, train: Array, X: Array, y: Array) -> Model:
        """Fit a model on a mask of these rows."""
        return model.fit_rows(train, X, y, groups=self.groups, coordinates=self.coordinates, images=self.images)

    def report(self, model: Model, X: Array, *, explain: bool) -> Report:
        """Ask a fitted model all that it can say of these rows."""
        return model.report(X, explain=explain, groups=self.groups, coordinates=self.coordinates, images=self.images)


class TrainingRows(NamedTuple):
    """All samples, and a mask of those to learn from."""

    X: Array
    y: Array
    chosen: Array


def with_survival(report: Report, model: Model, X: Array, y: Array, horizon: float) -> Report:
    """Add the chance of no event by the horizon, from the baseline hazard of the training rows."""
    log_risk = model.report(X, explain=False).response
    return report._replace(survival=RiskSets(y).survival(log_risk, report.response, horizon))


class RowFilter(NamedTuple):
    """A row is used when its value reaches the threshold that the training rows choose."""

    values: Array
    thresholds: Sequence[float]


class Fold(NamedTuple):
    """One fit's rows, as masks."""

    number: int
    train: Array
    test: Array
    seed: int


class FoldResult(NamedTuple):
    """What one fit says of its held-out rows."""

    number: int
    rows: Array
    report: Report
    threshold: float = np.nan


@dataclass(frozen=True, kw_only=True)
class Problem:
    """A model, and everything that it learns from."""

    model: Model
    preparation: Preparation
    outcome: Outcome
    placement: Placement = field(default_factory=Placement)
    trainable: Array
    """A mask that leaves out the surplus rows of a very large patient. They are still predicted."""
    n_folds: int | None = None
    """None leaves out one patient, or one batch."""
    batch: Array | None = None
    """Each row's batch, if folds are batches."""
    row_filter: RowFilter | None = None
    evens_classes: bool = True
    """Whether folds drop training patients until all have the same number of each class."""

    def folds(self, rng: np.random.Generator) -> list[Fold]:
        """Split the patients."""
        train, test = self._split_patients(rng) if self.batch is None else self._split_batches(self.batch, rng)
        seeds = rng.integers(SEED_LIMIT, size=len(train)).tolist()
        return [Fold(number, train[number], test[number], seed) for number, seed in enumerate(seeds)]

    def _split_patients(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return folds × rows, to train on and to test."""
        outcome = self.outcome
        fold = np.arange(outcome.n_patients) if self.n_folds is None else outcome.folds(self.n_folds, rng)
        test = fold[outcome.patient] == np.unique(fold)[:, None]
        if not self.evens_classes:
            return ~test, test
        if isinstance(outcome, Classes) and outcome.strata is not None and self.preparation.batch is None:
            # A model that sees the batch learns its classes' shares, which must not tilt away from those held out.
            return outcome.by_batch().training_sets(fold, rng)[:, outcome.patient], test
        return outcome.training_sets(fold, rng)[:, outcome.patient], test

    def _split_batches(self, batch: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return the same. A patient with rows in several batches is tested in each, and never trained on for it."""
        patient, n_patients = self.outcome.patient, self.outcome.n_patients
        test = batch == np.unique(batch)[:, None]
        first_batch = batch[first_rows(patient, n_patients)]
        allowed = np.ones((len(test), n_patients), bool)
        if len(np.unique(first_batch)) == len(test):
            allowed = self.outcome.training_sets(first_batch, rng)
        is_tested = np.array([np.isin(patient, patient[rows]) for rows in test])
        return allowed[:, patient] & ~is_tested, test

    def can_learn(self, train: Array) -> bool:
        """Tell whether a model can be fitted on a mask of rows."""
        return self.outcome.can_be_learned_from(train & self.trainable)

    def training_rows(self, train: Array, passing: Array) -> TrainingRows:
        """Return the samples that a mask of rows makes, given all the rows that pass the filter."""
        X, of_row, batch = self.preparation.samples(passing)
        train = train & self.trainable
        y, chosen = self.outcome.y, train
        if self.preparation.patient is not None:
            y, chosen = np.zeros(len(X)), np.zeros(len(X), bool)
            y[of_row[passing]] = self.outcome.y[passing]
            chosen[of_row[train]] = True
        if batch is not None:
            # Centred with the held-out patients, the others of their batch would mirror them.
            X = X.copy()
            X[chosen] = centred_within(X[chosen], batch[chosen])
        return TrainingRows(X, y, chosen)

    def predict(self, train: Array, test: Array, passing: Array, seed: int, *, explain: bool) -> Report:
        """Fit a fresh model on a mask of rows, and ask it about others."""
        X, y, chosen = self.training_rows(train, passing)
        model = copy(self.model)  # It is unfitted, and no fit changes its settings.
        model.random_state = seed
        self.placement.fit(model, chosen, X, y)
        asked, of_row = np.unique(self.preparation.samples(passing).of_row[test], return_inverse=True)
        report = self.placement.take(asked).report(model, X[asked], explain=explain)
        if isinstance(self.outcome, Survival):
            report = with_survival(report, model, X[chosen], y[chosen], self.outcome.horizon)
        return report if self.preparation.patient is None else report.repeated(of_row)

    def passing(self, threshold: float) -> Array:
        """Return the mask of rows that a threshold keeps."""
        return np.ones(len(self.trainable), bool) if self.row_filter is None else self.row_filter.values >= threshold

    def choose_threshold(self, train: Array, seed: int) -> float:
        """Return the threshold with the least squared error, when the training patients are cross-validated."""
        if self.row_filter is None:
            return np.nan
        thresholds = self.row_filter.thresholds
        if len(thresholds) == 1:
            return thresholds[0]
        inner = self.outcome.take(train)
        fold = np.full(len(train), -1)
        fold[train] = inner.folds(_INNER_FOLDS, np.random.default_rng(seed))[inner.patient]
        errors = [self._inner_error(inner, fold, self.passing(threshold), seed) for threshold in thresholds]
        return thresholds[int(np.argmin(errors))]

    def _inner_error(self, inner: Outcome, fold: Array, passing: Array, seed: int) -> float:
        """Cross-validate the training rows, which are those with a fold, when only the passing ones are used."""
        train = fold >= 0
        if not self.can_learn(train & passing):
            return np.inf
        wanted = inner.ideal_predictions()
        predicted = np.full((len(fold), wanted.shape[1]), np.nan)
        for number in range(_INNER_FOLDS):
            learn = train & passing & (fold != number)
            test = passing & (fold == number)
            if test.any() and self.can_learn(learn):
                response = self.predict(learn, test, passing, seed, explain=False).response
                predicted[test] = inner.as_columns(response)
        given = predicted[train]
        if inner.is_per_patient:
            wanted = group_means(wanted, inner.patient, inner.n_patients)
            given = group_means(given, inner.patient, inner.n_patients)
        # Whoever the threshold leaves without a prediction gets the average, so that dropping them gains nothing.
        given = np.where(np.isnan(given), wanted.mean(axis=0), given)
        return float(np.mean((wanted - given) ** 2))

    def run_fold(self, fold: Fold, *, explain: bool) -> FoldResult | None:
        """Fit and predict one fold, or return None if the filter leaves it no rows to predict."""
        threshold = self.choose_threshold(fold.train, fold.seed)
        passing = self.passing(threshold)
        train = fold.train & passing
        rows = np.flatnonzero(fold.test & passing)
        if not len(rows):
            return None
        if not self.can_learn(train):
            raise ValueError(
                "A training fold lacks a class or any event, so it can't learn the outcome. Each needs patients in "
                "several folds: use more folds, or a split by patient instead of batch."
            )
        report = self.predict(train, rows, passing, fold.seed, explain=explain)
        return FoldResult(fold.number, rows, report, threshold)

    def run(
        self, fit: Callable[[Task], Result], tasks: Sequence[Task], description: str, client: Client
    ) -> list[Result]:
        """Run tasks that fit the model, in the way that suits it."""
        n_rows, n_columns = self.preparation.X.shape
        n_samples = n_rows if self.preparation.patient is None else self.outcome.n_patients
        is_light = self.model.fits_lightly(n_samples, n_columns)
        return run(fit, tasks, description, client, holds_gil=self.model.holds_gil, is_light=is_light)

    def cross_validate(
        self, n_repeats: int, rng: np.random.Generator, client: Client, *, explain: bool
    ) -> list[list[FoldResult]]:
        """Return each repeat's folds."""
        tasks = [(repeat, fold) for repeat in range(n_repeats) for fold in self.folds(rng)]
        results = self.run(lambda task: self.run_fold(task[1], explain=explain), tasks, "Folds", client)
        repeats: list[list[FoldResult]] = [[] for _ in range(n_repeats)]
        for (repeat, _), result in zip(tasks, results, strict=True):
            if result is not None:
                repeats[repeat].append(result)
        return repeats

    def shuffled(self, rng: np.random.Generator) -> "Problem":
        """Return the same problem with a null outcome."""
        return replace(self, outcome=self.outcome.shuffled(rng))
