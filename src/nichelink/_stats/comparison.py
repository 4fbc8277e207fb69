"""Test each feature against an outcome."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Protocol

import numpy as np
import pandas as pd
from scipy import special

from nichelink._stats.contrasts import Contrast, Term, contrasts_of
from nichelink._stats.measurements import Measurements, PerPatient
from nichelink._stats.mixed_designs import fit_outcome, fit_product
from nichelink._stats.nonparametric import adjusted_rank_pvalues, permutation_pvalues, rank_pvalues
from nichelink._stats.outcomes import Outcome
from nichelink._stats.robust import Adjuster, Fit, Regressor, precision_weights, regress
from nichelink._utils.parallel import chunks, run
from nichelink._utils.types import Array

Method = Literal["robust", "mixed", "wilcoxon", "permutation"]

_VALUES_PER_CHUNK = 100_000
"""The default test passes over its arrays many times, so they should fit the processor's cache."""
_FEWEST_FEATURES_PER_CHUNK = 4

_MOST_KEPT_VALUES = 20_000_000
"""What shuffles share is kept for the next one while it takes no more than about this."""
_ARRAYS_BESIDE_COVARIATES = 6

_SPARE_PATIENTS = 10
"""`near` is adjusted for how common the neighbour is once this many degrees of freedom can pay for it."""

_FEWEST_FOR_PAIR = 12
"""A pair must be in this many patients, or in half of them. A few rare cells give shares that are alike by chance."""

_NO_RESIDUAL = 1e-7
"""An error below this share of the effect is rounding."""


class _Estimates(NamedTuple):
    """Per feature."""

    effect: Array
    se: Array
    df: Array
    pvalue: Array
    n_used: Array
    """The patients who have a value."""


class _Weighed(NamedTuple):
    """The part of the default test that knows nothing of the target, as features × patients."""

    values: Array
    steadied: Array
    adjuster: Adjuster
    n_used: Array


class _Unread(Protocol):
    """Stands in for `Measurements` that are too large to hold."""

    @property
    def near(self) -> None: ...
    @property
    def has_too_few_cells(self) -> Array: ...
    @property
    def has_too_few_counts(self) -> Array: ...
    def is_constant(self) -> Array: ...
    def sizes(self, patient: Array, n_patients: int) -> Array: ...
    def per_patient(self, contrast: Contrast) -> PerPatient: ...
    def dense_blocks(self) -> Iterator[tuple[Array, Array]]: ...


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Features, and the way to test them."""

    features: Measurements | _Unread
    outcome_name: str
    covariates: Array
    interaction: list[Term]
    """The terms across which the outcome's effect may differ, if that is the question."""
    method: Method
    min_patients: int
    n_permutations: int = 0
    max_t_sets: Array | None = None
    """Numbers the features that share one max-T test."""
    seed: int = 0
    confounder: str = "a covariate"
    _kept: dict[bytes, dict[int, _Weighed]] = field(default_factory=dict, init=False)
    """For the latest patients and covariates, each run of features by its start."""

    def contrasts(self, outcome: Outcome) -> list[Contrast]:
        """Return what is tested."""
        return contrasts_of(outcome, self.outcome_name, self.interaction, self.covariates)

    def run(self, outcome: Outcome) -> list[pd.DataFrame]:
        """Return a table per contrast, with a row per feature."""
        contrasts = self.contrasts(outcome)
        if self.method != "mixed":
            return [self._test_patients(contrast, outcome) for contrast in contrasts]
        if isinstance(self.features, Measurements):
            fits = self._fit_rows(self.features.values, contrasts, outcome)
        else:
            blocks = [self._fit_rows(Y, contrasts, outcome) for _, Y in self.features.dense_blocks()]
            fits = [Fit._make(each) for each in np.concatenate(blocks, axis=2)]
        return [
            self._table(contrast, outcome, _Estimates(*fit, fit.pvalue, np.full(len(fit.effect), np.inf)))
            for contrast, fit in zip(contrasts, fits, strict=True)
        ]

    def _fit_rows(self, Y: Array, contrasts: list[Contrast], outcome: Outcome) -> list[Fit]:
        if self.interaction:
            return [fit_product(Y, contrast, outcome.patient, self.covariates) for contrast in contrasts]
        return fit_outcome(Y, outcome, self.covariates)

    def _test_patients(self, contrast: Contrast, outcome: Outcome) -> pd.DataFrame:
        measured, of_rows = self.features, contrast
        if not isinstance(measured, Measurements):
            measured = measured.per_patient(contrast).as_rows()
            of_rows = replace(contrast, patient=np.arange(contrast.n_patients), slope_along=None)
        n_rows, n_features = measured.values.shape
        # Slopes visit each patient in turn, which pays only for many features at once.
        n_values = contrast.n_patients if of_rows.slope_along is None else n_rows / contrast.n_patients
        per_chunk = min(_VALUES_PER_CHUNK / n_values, 100 * _VALUES_PER_CHUNK / n_rows)
        is_robust = self.method == "robust"
        kept = self._shared_with_last_run(contrast, n_features)

        def estimate(part: slice) -> tuple[_Estimates, Array | None]:
            if not is_robust:
                patients = of_rows.per_patient(measured.columns(part))
                return _plain_estimates(patients, contrast), patients.with_gaps()
            weighed = None if kept is None else kept.get(part.start)
            if weighed is None:
                features = measured.columns(part)
                weighed = _weigh(of_rows.per_patient(features), contrast, features.usual_half_size)
            if kept is not None:
                kept[part.start] = weighed
            return _robust_test(weighed, contrast), None

        parts = run(estimate, chunks(n_features, max(per_chunk, _FEWEST_FEATURES_PER_CHUNK)), "Testing")
        estimates = _Estimates._make(np.concatenate([found for found, _ in parts], axis=1))
        table = self._table(contrast, outcome, estimates)
        if not is_robust:
            self._add_nonparametric(table, contrast, np.hstack([values for _, values in parts if values is not None]))
        return table

    def _shared_with_last_run(self, contrast: Contrast, n_features: int) -> dict[int, _Weighed] | None:
        """Return where the weighed features are kept, or None if they can't be.

        Shuffling an outcome between patients changes only the target. A slope would depend on the outcome too.
        """
        _, others = contrast.design
        n_values = n_features * contrast.n_patients * (len(others) + _ARRAYS_BESIDE_COVARIATES)
        if contrast.slope_along is not None or n_values > _MOST_KEPT_VALUES:
            return None
        key = np.concatenate([contrast.patient, *others]).tobytes()
        if key not in self._kept:
            self._kept.clear()
        return self._kept.setdefault(key, {})

    def _add_nonparametric(self, table: pd.DataFrame, contrast: Contrast, values: Array) -> None:
        """Replace the p-values by those of ranks or permutations, of patients × features."""
        tested = np.flatnonzero(table["reason"] == "")
        table["pvalue"] = np.nan
        has_part = ~np.isnan(values).all(axis=1)
        x = None if contrast.target is None else contrast.target[has_part]
        values = values[has_part]
        target, others = contrast.design
        others = [column[has_part] for column in others]
        is_adjusted = any(np.ptp(column[has_part]) > 0 or x is None for column in contrast.others if has_part.any())
        if len(tested) and self.method == "wilcoxon" and is_adjusted:
            table.loc[tested, "pvalue"] = adjusted_rank_pvalues(target[has_part], values[:, tested], others)
        elif len(tested) and self.method == "wilcoxon":
            table.loc[tested, "pvalue"] = rank_pvalues(x, values[:, tested])
        elif len(tested) and self.n_permutations:
            sets = np.arange(len(table)) if self.max_t_sets is None else self.max_t_sets
            tested = tested[np.argsort(sets[tested], kind="stable")]
            covariates = np.column_stack(others) if is_adjusted else None
            found = permutation_pvalues(x, values[:, tested], sets[tested], self.n_permutations, self.seed, covariates)
            table.loc[tested, "pvalue"], table.loc[tested, "statistic"] = found
        untested = (table["reason"] == "") & table["pvalue"].isna()
        skipped = self.method == "permutation" and not self.n_permutations
        table.loc[untested, "reason"] = "no permutations" if skipped else "too few patients"
        table.loc[untested, ["se", "df"]] = np.nan

    def _table(self, contrast: Contrast, outcome: Outcome, estimates: _Estimates) -> pd.DataFrame:
        """Tabulate the estimates, with the reason for each feature that gets no test."""
        effect, se, df, pvalue, n_used = estimates
        # Per class, or combination of classes: patients × features.
        cells = [
            self.features.sizes(np.where(rows, outcome.patient, -1), outcome.n_patients) > 0
            for rows in contrast.cells()
        ]
        counts = np.array([cell.sum(axis=0) for cell in cells])
        needed = self.min_patients + (len(cells) == 1)  # A number takes one more.
        if self.features.near is not None:
            n_taking_part = len(np.unique(contrast.patient[contrast.patient >= 0]))
            n_used = np.where(
                self.features.near.is_near & (n_used < min(_FEWEST_FOR_PAIR, n_taking_part / 2)), 0, n_used
            )
        is_model = self.method in ("robust", "mixed")
        causes = {
            "too few patients": np.minimum(counts.min(axis=0), n_used) < needed,
            "constant": self.features.is_constant(),
            "too few cells": self.features.has_too_few_cells,
            "too few counts": self.features.has_too_few_counts,
            f"confounded with {self.confounder}": np.isnan(effect),
            "too few patients for the covariates": ~(df > 0),
            "no residual variation": is_model & (~(se > _NO_RESIDUAL * np.abs(effect)) | np.isnan(pvalue)),
        }
        reason = np.select(list(causes.values()), list(causes), "").astype(object)

        effect = np.where(reason == "constant", 0, effect)
        se, df, pvalue = np.where(reason == "", [se, df, pvalue], np.nan)
        table = {"effect": effect, "se": se, "df": df, "pvalue": pvalue, "reason": reason}
        table["n_patients"] = np.logical_or.reduce(cells).sum(axis=0)
        if contrast.terms[0].has_two_sides:
            half = len(cells) // 2
            table["n_reference"] = np.logical_or.reduce(cells[:half]).sum(axis=0)
            table["n_other"] = np.logical_or.reduce(cells[half:]).sum(axis=0)
        return pd.DataFrame({**table, "contrast": contrast.name})


def add_intervals(table: pd.DataFrame) -> None:
    """Put the 95% interval of each effect after its p-value. Shuffles do without."""
    margin = special.stdtrit(table["df"], 0.975) * table["se"]
    place = list(table.columns).index("pvalue")
    table.insert(place + 1, "low", table["effect"] - margin)
    table.insert(place + 2, "high", table["effect"] + margin)


def robust_design(patients: PerPatient, contrast: Contrast, usual_half_size: Array) -> tuple[Array, Array, list[Array]]:
    """Return the default test's steadied values and weights, as features × patients, and what it adjusts for."""
    _, others = contrast.design
    if patients.expected is not None:
        can_pay = np.count_nonzero(patients.sizes, axis=1) - len(others) - 1 >= _SPARE_PATIENTS
        others = [*others, patients.expected * can_pay[:, None]]
    steadied = patients.values if patients.steadied is None else patients.steadied
    return steadied, precision_weights(steadied, patients.sizes, others, usual_half_size), others


def _weigh(patients: PerPatient, contrast: Contrast, usual_half_size: Array) -> _Weighed:
    steadied, weights, others = robust_design(patients, contrast, usual_half_size)
    return _Weighed(patients.values, steadied, Adjuster(weights, others), np.count_nonzero(patients.sizes, axis=1))


def _robust_test(weighed: _Weighed, contrast: Contrast) -> _Estimates:
    """Estimate the effect from the values as they are, and test it once they are steadied and pulled in."""
    target, _ = contrast.design
    regressor = Regressor(target, weighed.adjuster)
    return _Estimates(*regressor.fit(weighed.values), regressor.resistant_pvalue(weighed.steadied), weighed.n_used)


def _plain_estimates(patients: PerPatient, contrast: Contrast) -> _Estimates:
    """Estimate the effect with every patient counting alike."""
    target, others = contrast.design
    adjuster = Adjuster((patients.sizes > 0).astype(np.float64), others)
    fit = regress(patients.values, target, adjuster)
    return _Estimates(*fit, fit.pvalue, adjuster.n_patients)
