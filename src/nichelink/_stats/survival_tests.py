"""Test each feature against survival."""

import numpy as np
import pandas as pd
from scipy import stats

from nichelink._stats.measurements import Measurements, PerPatient
from nichelink._stats.robust import precision_weights
from nichelink._stats.survival import CoxFits, fit_cox
from nichelink._utils.groups import ratio, weighted_mean
from nichelink._utils.parallel import chunks, run
from nichelink._utils.types import Array

_VALUES_PER_CHUNK = 100_000
_WORTH_CHECKING = 0.05
_FAR_OUT = 4.0
"""In mean absolute deviations × √(π/2), which for normal values is the SD."""
_FAR_OUT_BY_PRECISION = 2.0
"""Drawing the noisy values to the mean leaves a few patients far out, so those features are bounded more tightly."""


def cox_tests(
    time: Array, event: Array, features: Measurements, patient: Array, covariates: Array, *, guarded: bool
) -> tuple[pd.DataFrame, Array]:
    """Return a row for each feature, and the patients × features that the models were given."""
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
    }
    reason = np.select(list(causes.values()), list(causes), "").astype(object)
    fits = _fit(time, event, values, covariates, reason == "")
    reason[fits.diverged] = "diverged: the feature orders the events perfectly, or repeats a covariate"
    effect, se = (np.where(fits.diverged, np.nan, each) for each in (fits.effect, fits.se))
    pvalue = _wald(effect, se)
    if guarded:
        # One patient far from the rest, who happens to die first, gives a far smaller p-value than chance should.
        tamed = _without_far_values(values, np.where(features.counts_cells, _FAR_OUT_BY_PRECISION, _FAR_OUT))
        again = _fit(
            time, event, tamed, covariates, (pvalue <= _WORTH_CHECKING) & (np.abs(tamed - values) > 0).any(axis=0)
        )
        pvalue = np.where(np.isnan(pvalue), np.nan, np.fmax(pvalue, _wald(again.effect, again.se)))

    margin = stats.norm.ppf(0.975) * se
    table = pd.DataFrame(
        {
            "effect": effect,
            "se": se,
            "df": np.nan,
            "pvalue": pvalue,
            "low": effect - margin,
            "high": effect + margin,
            "hazard_ratio": np.exp(effect),
            "concordance": fits.concordance,
            "diverged": fits.diverged,
            "n_patients": n_patients,
            "n_events": n_events,
            "reason": reason,
        }
    )
    return table, values


def _wald(effect: Array, se: Array) -> Array:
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


def _fit(time: Array, event: Array, values: Array, covariates: Array, wanted: Array) -> CoxFits:
    """Fit the wanted columns, per SD. The others get NaN."""
    columns = pd.DataFrame(values)
    scores = (values - columns.mean().to_numpy()) * ratio(1.0, columns.std().to_numpy())
    fits = CoxFits._make([*np.full((3, len(wanted)), np.nan), np.zeros(len(wanted), bool)])

    def fit(some: Array) -> None:
        for whole, found in zip(fits, fit_cox(time, event, scores[:, some], covariates), strict=True):
            whole[some] = found

    positions = np.flatnonzero(wanted)
    per_chunk = _VALUES_PER_CHUNK / len(time) / (covariates.shape[1] + 1) ** 2
    run(fit, [positions[part] for part in chunks(len(positions), per_chunk)], "Cox models")
    return fits
