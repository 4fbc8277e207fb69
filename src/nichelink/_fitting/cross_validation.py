"""The one cross-validation loop of `tl.predict`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from nichelink._stats.resampling import PatientOutcome, training_sets
from nichelink._utils.groups import first_rows, group_means
from nichelink._utils.parallel import Client, run
from nichelink._utils.types import Array
from nichelink.models._base import Model
from nichelink.models._bayesian import Bayesian
from nichelink.models._bglmm import BGLMM
from nichelink.models._explanations import Explanation
from nichelink.models._gpboost import GPBoost

_INNER_FOLDS = 3
_MAX_INTERACTION_ROWS = 500


class Fold(NamedTuple):
    """One fit's rows."""

    number: int
    train: Array
    test: Array
    seed: int


class FoldResult(NamedTuple):
    """What one fit says of its held-out rows."""

    number: int
    rows: Array
    response: Array
    threshold: float = np.nan
    explanation: Explanation | None = None
    interactions: pd.Series | None = None
    interval: Array | None = None
    n_divergences: float = np.nan


@dataclass(frozen=True)
class Problem:
    """A model, and everything that it learns from."""

    model: Model
    X: Array
    outcome: PatientOutcome
    where: dict[str, Array]
    """`groups`, `coordinates` and `images`, for the models that take them."""
    trainable: Array
    """A mask that leaves out the surplus rows of a very large patient. They are still predicted."""
    n_folds: int | None = None
    """None leaves out one patient, or one batch."""
    batch: Array | None = None
    """Each row's batch, if folds are batches."""
    filter_values: Array | None = None
    thresholds: Sequence[float] = ()
    """A row is used when its filter value reaches the threshold that the training rows choose."""

    def at(self, rows: Array) -> dict[str, Any]:
        """Return the groups and places of some rows."""
        return {name: values[rows] for name, values in self.where.items()}

    def folds(self, rng: np.random.Generator) -> list[Fold]:
        """Split the patients."""
        outcome = self.outcome
        if self.batch is not None:
            # A patient with rows in several batches is tested in each, and never trained on for it.
            held_out = self.batch == np.unique(self.batch)[:, None]
            fold = self.batch[first_rows(outcome.patient, outcome.n_patients)]
            sets = (
                training_sets(outcome, fold, rng)
                if len(np.unique(fold)) == len(held_out)
                else np.ones((len(held_out), outcome.n_patients), bool)
            )
            train = [
                allowed[outcome.patient] & ~np.isin(outcome.patient, outcome.patient[test])
                for allowed, test in zip(sets, held_out, strict=True)
            ]
        else:
            fold = np.arange(outcome.n_patients) if self.n_folds is None else outcome.folds(self.n_folds, rng)
            held_out = fold[outcome.patient] == np.unique(fold)[:, None]
            train = list(training_sets(outcome, fold, rng)[:, outcome.patient])
        seeds = rng.integers(2**30, size=len(train)).tolist()
        return [Fold(number, *each) for number, each in enumerate(zip(train, held_out, seeds, strict=True))]

    def can_learn(self, train: Array) -> bool:
        """Tell whether some rows have every class, or more than one value."""
        return len(np.unique(self.outcome.y[train & self.trainable])) >= (
            self.outcome.y.max() + 1 if self.outcome.has_classes else 2
        )

    def fit(self, train: Array, seed: int, **settings: Any) -> Model:
        """Fit a fresh model on a mask of rows."""
        model, train = clone(self.model).set_params(random_state=seed, **settings), train & self.trainable
        if isinstance(model, BGLMM):
            return model.fit_rows(train, self.X, self.outcome.y, **self.where)
        return model.fit(self.X[train], self.outcome.y[train], **self.at(train))

    def passing(self, threshold: float) -> Array:
        """Return the mask of rows that a threshold keeps."""
        return np.ones(len(self.X), bool) if self.filter_values is None else self.filter_values >= threshold

    def choose_threshold(self, train: Array, seed: int) -> float:
        """Return the threshold with the least squared error, when the training patients are cross-validated."""
        if len(self.thresholds) < 2:
            return next(iter(self.thresholds), np.nan)
        y, rng = self.outcome.y[train], np.random.default_rng(seed)
        inner = PatientOutcome(
            y, np.unique(self.outcome.patient[train], return_inverse=True)[1], self.outcome.has_classes
        )
        fold = np.full(len(train), -1)
        fold[train] = inner.folds(_INNER_FOLDS, rng)[inner.patient]
        truth = np.eye(int(self.outcome.y.max()) + 1)[y.astype(np.intp)] if inner.has_classes else y[:, None]
        errors = []
        for threshold in self.thresholds:
            passing, predicted = self.passing(threshold), np.full((len(train), truth.shape[1]), np.nan)
            for k in range(_INNER_FOLDS):
                learn, test = train & passing & (fold != k), passing & (fold == k)
                if test.any() and self.can_learn(learn):
                    model = self.fit(learn, seed)
                    predict = model.predict_proba if inner.has_classes else model.predict
                    predicted[test] = predict(self.X[test], **self.at(test)).reshape(test.sum(), -1)
            wanted, given = truth, predicted[train]
            if inner.is_patients:
                wanted, given = (group_means(values, inner.patient, inner.n_patients) for values in (wanted, given))
            # Whoever the threshold leaves without a prediction gets the average, so that dropping them gains nothing.
            error = np.mean((wanted - np.where(np.isnan(given), wanted.mean(axis=0), given)) ** 2)
            errors.append(float(error) if self.can_learn(train & passing) else np.inf)
        return self.thresholds[int(np.argmin(errors))]

    def run_fold(self, fold: Fold, explain: bool) -> FoldResult | None:
        """Fit and predict one fold, or return None if the filter leaves it no rows to predict."""
        threshold = self.choose_threshold(fold.train, fold.seed)
        train, rows = fold.train & self.passing(threshold), np.flatnonzero(fold.test & self.passing(threshold))
        if not len(rows):
            return None
        if not self.can_learn(train):
            raise ValueError(
                "A training fold lacks a class, so it can't learn the outcome. Each class needs patients in several "
                "folds: use more folds, or a split by patient instead of batch."
            )
        return predict_rows(self.fit(train, fold.seed), self.X[rows], self.at(rows), explain)._replace(
            number=fold.number, rows=rows, threshold=threshold
        )

    def cross_validate(
        self, n_repeats: int, explain: bool, rng: np.random.Generator, client: Client
    ) -> list[list[FoldResult]]:
        """Return each repeat's folds."""
        tasks = [(repeat, fold) for repeat in range(n_repeats) for fold in self.folds(rng)]
        results = run(
            lambda task: self.run_fold(task[1], explain), tasks, "Folds", client, holds_gil=self.model.holds_gil
        )
        repeats: list[list[FoldResult]] = [[] for _ in range(n_repeats)]
        for (repeat, _), result in zip(tasks, results, strict=True):
            repeats[repeat] += [] if result is None else [result]
        return repeats

    def shuffled(self, rng: np.random.Generator) -> "Problem":
        """Return the same problem with a null outcome."""
        return replace(
            self, outcome=PatientOutcome(self.outcome.shuffled(rng), self.outcome.patient, self.outcome.has_classes)
        )


def predict_rows(model: Model, X: Array, where: dict[str, Any], explain: bool) -> FoldResult:
    """Ask a fitted model all that it can say of some rows."""
    result = FoldResult(
        0, np.arange(len(X)), model.response(X, **where), explanation=model.explain(X) if explain else None
    )
    if isinstance(model, Bayesian):
        return result._replace(interval=model.interval(X, **where), n_divergences=model.n_divergences_)
    if explain and isinstance(model, GPBoost):
        return result._replace(interactions=model.interactions(X[:: 1 + len(X) // _MAX_INTERACTION_ROWS]))
    return result
