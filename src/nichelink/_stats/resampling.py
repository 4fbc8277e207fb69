"""The one way to split, permute and resample patients.

`patient` is a code from 0 for each row. Giving every row its own code treats rows as independent.
"""

from dataclasses import dataclass
from math import exp, lgamma, log

import numpy as np

from nichelink._utils.caching import cached_property
from nichelink._utils.groups import group_rows, group_sums, is_constant_within
from nichelink._utils.types import Array

_OUTSIZED = 3
"""A patient with more than this many times the median number of rows is sampled down."""


@dataclass(frozen=True)
class Relabelings:
    """Versions × patients. In each version, a row's outcome is its patient's ``level + sign * residual``."""

    level: Array
    sign: Array

    def __getitem__(self, versions: slice) -> "Relabelings":
        return Relabelings(self.level[versions], self.sign[versions])


@dataclass(frozen=True)
class PatientOutcome:
    """An outcome, split into each patient's mean and each row's residual."""

    y: Array
    patient: Array
    has_classes: bool

    @cached_property
    def n_patients(self) -> int:
        """The number of patients."""
        return int(self.patient.max()) + 1

    @cached_property
    def is_patients(self) -> bool:
        """Whether the outcome is the patient's, and so the same for all their rows."""
        return is_constant_within(self.y, self.patient)

    @cached_property
    def level(self) -> Array:
        """Each patient's mean."""
        if not self.is_patients:
            return group_sums(self.y, self.patient, self.n_patients) / np.bincount(self.patient)
        level = np.empty(self.n_patients)
        level[self.patient] = self.y
        return level

    @cached_property
    def residual(self) -> Array:
        """Each row's difference from its patient's mean."""
        return self.y - self.level[self.patient]

    def observed(self) -> Relabelings:
        """Return the outcome as it is."""
        return Relabelings(self.level[None], np.ones((1, self.n_patients)))

    def permuted(self, n: int, rng: np.random.Generator) -> Relabelings:
        """Draw null versions: swap outcomes between patients, or else flip the sign of each patient's residuals.

        Shuffling rows within a patient would break their spatial correlation, and give too many small p-values.
        """
        level = np.tile(self.level, (n, 1))
        if self.is_patients:
            return Relabelings(rng.permuted(level, axis=1), np.ones_like(level))
        return Relabelings(level, rng.choice([-1.0, 1.0], level.shape))

    def rows(self, versions: Relabelings) -> Array:
        """Return versions × rows."""
        return versions.level[:, self.patient] + versions.sign[:, self.patient] * self.residual

    def shuffled(self, rng: np.random.Generator) -> Array:
        """Return each row's outcome in one null version, in which classes are still classes."""
        if self.is_patients or not self.has_classes:
            return self.rows(self.permuted(1, rng))[0]
        classes = np.tile(np.arange(self.y.max() + 1), (self.n_patients, 1))
        return rng.permuted(classes, axis=1)[self.patient, self.y.astype(np.intp)]

    def smallest_pvalue(self) -> float:
        """Return the p-value that no two-sided permutation test of this outcome can be expected to beat."""
        if not self.is_patients:
            return 2.0 ** (1 - len(np.unique(self.patient[self.residual != 0])))
        sizes = np.unique(self.level, return_counts=True)[1]
        arrangements = lgamma(self.n_patients + 1) - sum(lgamma(size + 1) for size in sizes)
        mirrored = len(sizes) == 2 and sizes[0] == sizes[1]
        return exp(log(1 + mirrored) - arrangements)

    def folds(self, n_folds: int, rng: np.random.Generator, level: Array | None = None) -> Array:
        """Deal patients to folds, so that each fold gets its share of each class or range of the outcome.

        Pass `level`, versions × patients, to stratify again for each permutation.
        """
        level = self.level if level is None else level
        strata = level
        if not (self.has_classes and self.is_patients):
            strata = _ranks(level, rng) // n_folds
        return _ranks(strata, rng) % n_folds

    def bootstrap(self, n: int, rng: np.random.Generator) -> Array:
        """Return how often each patient is drawn in each resample. Classes of patients keep their sizes."""
        strata = self.level if self.has_classes and self.is_patients else np.zeros(self.n_patients)
        return bootstrap_counts(strata, n, rng)


def _ranks(values: Array, rng: np.random.Generator) -> Array:
    """Rank along the last axis, breaking ties at random."""
    return np.lexsort((rng.random(values.shape), values)).argsort(axis=-1)


def training_sets(outcome: PatientOutcome, fold: Array, rng: np.random.Generator) -> Array:
    """Return folds × patients: those that each fold learns from.

    Holding out a patient tilts the training set away from their class, which pools to an AUROC well under 0.5 on
    noise. So each fold also drops patients at random, until all folds have the same number of each class.
    """
    train = fold != np.unique(fold)[:, None]
    if outcome.has_classes and outcome.is_patients:
        for label in np.unique(outcome.level):
            members = train & (outcome.level == label)
            train &= ~members | (_ranks(~members, rng) < members.sum(axis=1).min())
    return train


def bootstrap_counts(strata: Array, n: int, rng: np.random.Generator) -> Array:
    """Draw patients with replacement within each stratum, and return resamples × patients of counts."""
    drawn = np.empty((n, len(strata)), np.intp)
    for stratum in np.unique(strata):
        members = np.flatnonzero(strata == stratum)
        drawn[:, members] = members[rng.integers(len(members), size=(n, len(members)))]
    drawn += len(strata) * np.arange(n)[:, None]
    return np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape).astype(np.float64)


def permutation_pvalue(observed: Array | float, null: Array) -> Array:
    """Return (b + 1) / (B + 1), where b of the B null values along axis 0 are at least as large."""
    # Rounding must not make a relabeling that equals the real one look smaller.
    smaller = null < observed - 1e-9 * np.maximum(1, np.abs(observed))
    return (len(null) - smaller.sum(axis=0) + 1) / (len(null) + 1)


def sample_per_group(group: Array, most: int, rng: np.random.Generator) -> Array:
    """Return the positions, in order, of at most `most` random rows of each group."""
    sizes = np.bincount(group)
    if sizes.max() <= most:
        return np.arange(len(group))
    shuffled = rng.permutation(len(group))
    rows, offsets = group_rows(group[shuffled], len(sizes))
    return np.sort(shuffled[rows[np.arange(len(rows)) - np.repeat(offsets[:-1], sizes) < most]])


def largest_ordinary_size(patient: Array) -> int:
    """Return the most rows of any patient who does not have far more than the others."""
    sizes = np.bincount(patient)
    sizes = sizes[sizes > 0]
    return int(sizes[sizes <= _OUTSIZED * np.quantile(sizes, 0.5, method="lower")].max())
