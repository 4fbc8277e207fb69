"""Test each feature against survival."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from nichelink._stats.measurements import Measurements, PerPatient
from nichelink._stats.resampling import Z_95
from nichelink._stats.robust import precision_weights
from nichelink._stats.scaling import observed_sd
from nichelink._stats.survival import CoxModels
from nichelink._utils.groups import ratio, weighted_mean
from nichelink._utils.parallel import chunks, run
from nichelink._utils.types import Array

_VALUES_PER_CHUNK = 250_000
_WORTH_CHECKING = 0.05
_FAR_OUT = 4.0
"""In mean absolute deviations × √(π/2), which for normal values is the SD."""
_FAR_OUT_BY_PRECISION = 2.0
"""Drawing the noisy values to the mean leaves a few patients far out, so those features are bounded more tightly."""
_DIVERGED = "diverged: the feature orders the events perfectly, or repeats a covariate"


class Patients(NamedTuple):
    """What all models of one analysis share."""

    time: Array
    event: Array
    covariates: Array
    """Standardised."""
    strata: Array


class _Fits(NamedTuple):
    """Per feature."""

    effect: Array
    se: Array
    concordance: Array
    ph_pvalue: Array
    diverged: Array


def cox_tests(shared: Patients, features: Measurements, patient: Array, *, guarded: bool) -> tuple[pd.DataFrame, Array]:
    """Return a row for each feature, and the patients × features that the models were given."""
    time, event, covariates, _ = shared
    patients = features.pooled(patient, len(time))
    values = patients.with_gaps()
    is_constant = features.is_constant(values)
    if guarded and features.counts_cells.any():
        values = np.where(features.counts_cells, _by_precision(patients, features.usual_half_size), values)

    seen = ~np.isnan(values)
    n_patients, n_events = seen.sum(axis=0), event @ seen.astype(int)
    causes = {
        "too few patients": n_patients < covariates.shape[1] + 3,
        "too few events": n_events < 2,
        "constant": is_constant,
        "too few cells": features.has_too_few_cells,
        "too few counts": features.has_too_few_counts,
    }
    reason = np.select(list(causes.values()), list(causes), "").astype(object)
    fits = _fit(shared, values, reason == "")
    reason[fits.diverged] = _DIVERGED
    pvalue = _pvalues(shared, fits, values, _tamed(features, values) if guarded else values)

    table = pd.DataFrame(
        {
            **estimates(fits.effect, fits.se, pvalue),
            "ph_pvalue": np.where(fits.diverged, np.nan, fits.ph_pvalue),
            "concordance": fits.concordance,
            "diverged": fits.diverged,
            "n_patients": n_patients,
            "n_events": n_events,
            "reason": reason,
        }
    )
    return table, values


def shuffled_cox_tests(
    shared: Patients, features: Measurements, values: Array, reason: Array, seed: int, *, guarded: bool
) -> Iterator[pd.DataFrame]:
    """Yield the tests, each time with the tissue dealt to other patients of the same stratum.

    Follow-up and covariates stay together, so the covariates keep their effects.
    """
    rng = np.random.default_rng(seed)
    tamed = _tamed(features, values) if guarded else values
    wanted = (reason == "") | (reason == _DIVERGED)
    in_order = np.argsort(shared.strata, kind="stable")
    while True:
        donor = np.empty_like(in_order)
        donor[in_order] = np.lexsort((rng.random(len(donor)), shared.strata))
        fits = _fit(shared, values[donor], wanted, with_diagnostics=False)
        yield pd.DataFrame(estimates(fits.effect, fits.se, _pvalues(shared, fits, values[donor], tamed[donor])))


def _tamed(features: Measurements, values: Array) -> Array:
    return _without_far_values(values, np.where(features.counts_cells, _FAR_OUT_BY_PRECISION, _FAR_OUT))


def _pvalues(shared: Patients, fits: _Fits, values: Array, tamed: Array) -> Array:
    """Return the larger of the p-values with and without far values.

    One patient far from the rest, who happens to die first, gives a far smaller p-value than chance should.
    """
    pvalue = wald(fits.effect, fits.se)
    is_doubtful = (pvalue <= _WORTH_CHECKING) & (np.abs(tamed - values) > 0).any(axis=0)
    again = _fit(shared, tamed, is_doubtful, with_diagnostics=False)
    return np.where(np.isnan(pvalue), np.nan, np.fmax(pvalue, wald(again.effect, again.se)))


def estimates(effect: Array, se: Array, pvalue: Array) -> dict[str, Array | float]:
    """Return the columns that describe log hazard ratios."""
    return {
        "effect": effect,
        "se": se,
        "df": np.nan,
        "pvalue": pvalue,
        "low": effect - Z_95 * se,
        "high": effect + Z_95 * se,
    }


def wald(effect: Array, se: Array) -> Array:
    """Return the two-sided p-values of Wald's test."""
    return 2 * stats.norm.sf(np.abs(ratio(effect, se)))


def _by_precision(patients: PerPatient, usual_half_size: Array) -> Array:
    """Draw each patient's value towards the mean by as much as it is noise, which is how Cox models weigh it."""
    values = patients.values if patients.steadied is None else patients.steadied
    intercept = [np.ones(values.shape[1])]
    weights = precision_weights(values, patients.sizes, intercept, usual_half_size)
    mean = weighted_mean(values, weights)[:, None]
    return np.where(weights > 0, mean + weights * (values - mean), np.nan).T


def _without_far_values(values: Array, far_out: Array) -> Array:
    columns = pd.DataFrame(values)
    middle = columns.median().to_numpy()
    reach = far_out * np.sqrt(np.pi / 2) * (columns - middle).abs().mean().to_numpy()
    return np.clip(values, middle - reach, middle + reach)


def per_sd(values: Array) -> Array:
    """Standardise each column, and keep its NaN."""
    seen = ~np.isnan(values)
    mean = ratio(np.where(seen, values, 0).sum(axis=0), seen.sum(axis=0))
    return (values - mean) * ratio(1.0, observed_sd(values))


def _fit(shared: Patients, values: Array, wanted: Array, *, with_diagnostics: bool = True) -> _Fits:
    """Fit the wanted columns, per SD. The others get NaN."""
    time, event, covariates, strata = shared
    fits = _Fits._make([*np.full((4, len(wanted)), np.nan), np.zeros(len(wanted), bool)])

    def fit(some: Array) -> None:
        # Each model's first column is its feature.
        scores = per_sd(values.take(some, axis=1)).T
        beside = np.broadcast_to(covariates, (len(some), *covariates.shape))
        models = CoxModels(time, event, np.concatenate([scores[..., None], beside], axis=2), strata)
        fits.effect[some] = models.effect[:, 0]
        fits.se[some] = models.se[:, 0]
        fits.diverged[some] = models.diverged[:, 0]
        if with_diagnostics:
            fits.concordance[some] = models.concordance()
            fits.ph_pvalue[some] = models.proportional_hazards([np.array([0])])[:, 0]

    positions = np.flatnonzero(wanted)
    per_chunk = _VALUES_PER_CHUNK / len(time) / (covariates.shape[1] + 1)
    run(fit, [positions[part] for part in chunks(len(positions), per_chunk)], "Cox models")
    return fits
