"""The kinds of outcome, and the one way to split, permute and resample their patients.

`patient` is a code from 0 for each row. Giving every row its own code treats rows as independent.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from math import exp, lgamma, log
from typing import ClassVar, Literal, Self

import numpy as np

from nichelink._stats.hazards import RiskSets, times_and_events
from nichelink._stats.resampling import Relabelings, bootstrap_counts, random_ranks
from nichelink._utils.caching import cached_property
from nichelink._utils.groups import group_sums, is_constant_within, renumber
from nichelink._utils.types import Array


@dataclass(frozen=True)
class Outcome(ABC):
    """What is to be explained or predicted, split into each patient's mean and each row's residual."""

    y: Array
    patient: Array
    strata: Array | None = field(default=None, kw_only=True)
    """Each patient's batch, if patients are to be compared and swapped only within batches."""

    task: ClassVar[Literal["classification", "regression", "survival"]]
    headline: ClassVar[tuple[str, float]]
    """The metric by which a model is judged, and its value for guessing."""

    @cached_property
    def n_patients(self) -> int:
        """The number of patients."""
        return int(self.patient.max()) + 1

    @cached_property
    def is_per_patient(self) -> bool:
        """Whether the outcome describes patients, and so is the same for all of a patient's rows."""
        return is_constant_within(self.y, self.patient)

    @cached_property
    def level(self) -> Array:
        """Each patient's mean."""
        if not self.is_per_patient:
            return group_sums(self.y, self.patient, self.n_patients) / np.bincount(self.patient)
        level = np.empty(self.n_patients)
        level[self.patient] = self.y
        return level

    @cached_property
    def residual(self) -> Array:
        """Each row's difference from its patient's mean."""
        return self.y - self.level[self.patient]

    def take(self, rows: Array) -> Self:
        """Keep some rows, and number the patients who are left from 0."""
        strata = None if self.strata is None else self.strata[np.unique(self.patient[rows])]
        return replace(self, y=self.y[rows], patient=renumber(self.patient[rows]), strata=strata)

    def orders(self, n: int, rng: np.random.Generator) -> Array:
        """Return n × patients: the patient with whom each is swapped."""
        if self.strata is None:
            return rng.permuted(np.tile(np.arange(self.n_patients), (n, 1)), axis=1)
        shuffled = np.lexsort((rng.random((n, self.n_patients)), np.broadcast_to(self.strata, (n, self.n_patients))))
        return shuffled[:, np.argsort(self.strata, kind="stable").argsort()]

    def observed(self) -> Relabelings:
        """Return the outcome as it is."""
        return Relabelings(self.level[None], np.ones((1, self.n_patients)))

    def permuted(self, n: int, rng: np.random.Generator) -> Relabelings:
        """Draw null versions: swap outcomes between patients, or else flip the sign of each patient's residuals.

        Shuffling rows within a patient would break their spatial correlation, and give too many small p-values.
        """
        level = np.tile(self.level, (n, 1))
        if self.is_per_patient:
            return Relabelings(self.level[self.orders(n, rng)], np.ones_like(level))
        return Relabelings(level, rng.choice([-1.0, 1.0], level.shape))

    def rows(self, versions: Relabelings) -> Array:
        """Return versions × rows."""
        return versions.level[:, self.patient] + versions.sign[:, self.patient] * self.residual

    def shuffled(self, rng: np.random.Generator) -> Self:
        """Return one null version, of the same kind."""
        if self.is_per_patient:
            return replace(self, y=self.level[self.orders(1, rng)[0]][self.patient])
        return replace(self, y=self.rows(self.permuted(1, rng))[0])

    def smallest_pvalue(self) -> float:
        """Return the p-value that no two-sided permutation test of this outcome can be expected to beat."""
        if not self.is_per_patient:
            n_varying = len(np.unique(self.patient[self.residual != 0]))
            return 2.0 ** (1 - n_varying)
        sizes = np.unique(self.level, return_counts=True)[1]
        log_arrangements = lgamma(self.n_patients + 1) - sum(lgamma(size + 1) for size in sizes)
        # Swapping two equal groups gives the same evidence.
        n_as_extreme = 2 if len(sizes) == 2 and sizes[0] == sizes[1] else 1
        return exp(log(n_as_extreme) - log_arrangements)

    def folds(self, n_folds: int, rng: np.random.Generator, level: Array | None = None) -> Array:
        """Deal patients to folds, so that each fold gets its share of each class or range of the outcome.

        Pass `level`, versions × patients, to stratify again for each permutation.
        """
        strata = self._fold_strata(self.level if level is None else level, n_folds, rng)
        return random_ranks(strata, rng) % n_folds

    def _fold_strata(self, level: Array, n_folds: int, rng: np.random.Generator) -> Array:
        """Group the patients into runs of similar outcome, with one patient for each fold."""
        return random_ranks(level, rng) // n_folds

    def training_sets(self, fold: Array, rng: np.random.Generator) -> Array:
        """Return folds × patients: those that each fold learns from."""
        return fold != np.unique(fold)[:, None]

    def bootstrap(self, n: int, rng: np.random.Generator) -> Array:
        """Return how often each patient is drawn in each resample."""
        return bootstrap_counts(np.zeros(self.n_patients), n, rng)

    @property
    @abstractmethod
    def classes(self) -> list[str]:
        """The names to store: those of the classes, if there are any."""

    @abstractmethod
    def contrasts(self, name: str) -> list[str]:
        """Name what each of `columns` measures."""

    @abstractmethod
    def columns(self) -> Array:
        """Return the outcome's part of a regression's design."""

    @abstractmethod
    def ideal_predictions(self) -> Array:
        """Return rows × the numbers that a perfect model would give."""

    @abstractmethod
    def as_columns(self, response: Array) -> Array:
        """Return a model's response in the form of `ideal_predictions`."""

    @abstractmethod
    def row_strata(self) -> list[Array]:
        """Return the sets of rows from which a balanced sample draws alike."""

    @abstractmethod
    def can_be_learned_from(self, rows: Array) -> bool:
        """Tell whether some rows show enough of the outcome to fit a model."""


@dataclass(frozen=True)
class Number(Outcome):
    """A number for each row."""

    task = "regression"
    headline = ("q2", 0.0)

    @property
    def classes(self) -> list[str]:
        """A number has none."""
        return []

    def contrasts(self, name: str) -> list[str]:
        """Name the slope."""
        return [f"per unit of {name}"]

    def columns(self) -> Array:
        """Return the number itself."""
        return self.y[:, None]

    def ideal_predictions(self) -> Array:
        """Return the number itself."""
        return self.y[:, None]

    def as_columns(self, response: Array) -> Array:
        """Return the predicted number."""
        return response[:, None]

    def row_strata(self) -> list[Array]:
        """Return all rows as one set."""
        return [np.arange(len(self.y))]

    def can_be_learned_from(self, rows: Array) -> bool:
        """Tell whether the rows have more than one value."""
        return len(np.unique(self.y[rows])) > 1


@dataclass(frozen=True)
class Classes(Outcome):
    """A class for each row, coded from 0 for the reference."""

    names: tuple[str, ...] = ("0", "1")

    task = "classification"
    headline = ("auroc", 0.5)

    @property
    def classes(self) -> list[str]:
        """The reference, and then the others."""
        return list(self.names)

    @cached_property
    def codes(self) -> Array:
        """Each row's class, as an index."""
        return self.y.astype(np.intp)

    def contrasts(self, name: str) -> list[str]:
        """Name each class's difference from the reference."""
        return [f"{other} vs {self.names[0]}" for other in self.names[1:]]

    def columns(self) -> Array:
        """Return a 0/1 column for each class after the reference."""
        return self.ideal_predictions()[:, 1:]

    def ideal_predictions(self) -> Array:
        """Return a 0/1 column for each class."""
        return (self.y[:, None] == np.arange(len(self.names))).astype(np.float64)

    def as_columns(self, response: Array) -> Array:
        """Return each class's probability. For two classes, a model gives only that of the second."""
        return response if response.ndim == 2 else np.column_stack([1 - response, response])

    def row_strata(self) -> list[Array]:
        """Return each class's rows."""
        return [np.flatnonzero(self.y == code) for code in range(len(self.names))]

    def can_be_learned_from(self, rows: Array) -> bool:
        """Tell whether the rows have every class."""
        return len(np.unique(self.y[rows])) == len(self.names)

    def by_batch(self) -> Self:
        """Make a class of each class in each batch. Those of under three patients stay with their own kind."""
        strata = np.zeros(self.n_patients) if self.strata is None else self.strata
        cell = renumber(((1 + strata) * len(self.names) + self.level).astype(np.intp))
        level = np.where(np.bincount(cell)[cell] >= 3, len(self.names) + cell, self.level)
        return replace(self, y=level[self.patient])

    def patients_per_class(self) -> Array:
        """Count the patients who have a row of each class."""
        return np.array([len(np.unique(self.patient[rows])) for rows in self.row_strata()])

    def shuffled(self, rng: np.random.Generator) -> Self:
        """Swap classes between patients, or else swap the classes' names within each patient."""
        if self.is_per_patient:
            return super().shuffled(rng)
        renamed = np.tile(np.arange(len(self.names), dtype=np.float64), (self.n_patients, 1))
        return replace(self, y=rng.permuted(renamed, axis=1)[self.patient, self.codes])

    def _fold_strata(self, level: Array, n_folds: int, rng: np.random.Generator) -> Array:
        return level if self.is_per_patient else super()._fold_strata(level, n_folds, rng)

    def training_sets(self, fold: Array, rng: np.random.Generator) -> Array:
        """Return folds × patients: those that each fold learns from.

        Holding out a patient tilts the training set away from their class, which pools to an AUROC well under 0.5 on
        noise. So each fold also drops patients at random, until all folds have the same number of each class.
        """
        train = super().training_sets(fold, rng)
        if not self.is_per_patient:
            return train
        for code in np.unique(self.level):
            members = train & (self.level == code)
            fewest = members.sum(axis=1).min()
            # Members rank first, in a random order.
            is_surplus = members & (random_ranks(~members, rng) >= fewest)
            train &= ~is_surplus
        return train

    def bootstrap(self, n: int, rng: np.random.Generator) -> Array:
        """Return how often each patient is drawn in each resample. Classes of patients keep their sizes."""
        return bootstrap_counts(self.level, n, rng) if self.is_per_patient else super().bootstrap(n, rng)


@dataclass(frozen=True)
class Survival(Outcome):
    """Each patient's time, negative where it is censored. Sorted by that, folds share out both events and times."""

    horizon: float = field(kw_only=True)
    """The time at which survival is predicted and scored."""

    task = "survival"
    headline = ("c_index", 0.5)

    @property
    def classes(self) -> list[str]:
        """Survival has none."""
        return []

    @cached_property
    def event(self) -> Array:
        """Whether each row's event happened."""
        return times_and_events(self.y)[1]

    def contrasts(self, name: str) -> list[str]:
        """Name the columns."""
        return [f"per unit of {name}", "event vs censored"]

    def columns(self) -> Array:
        """Return the time and the event, as far as they vary."""
        columns = np.column_stack(times_and_events(self.y))
        return columns[:, np.ptp(columns, axis=0) > 0]

    def ideal_predictions(self) -> Array:
        """Return the event, less what the follow-up would lead one to expect."""
        return (self.event - RiskSets(self.y).expected_events(np.zeros(len(self.y))))[:, None]

    def as_columns(self, response: Array) -> Array:
        """Return the events beyond those expected that a log hazard ratio stands for, to first order."""
        return self.event.mean() * response[:, None]

    def row_strata(self) -> list[Array]:
        """Return all rows as one set."""
        return [np.arange(len(self.y))]

    def can_be_learned_from(self, rows: Array) -> bool:
        """Tell whether the rows have an event."""
        return bool(self.event[rows].any())
