"""The declared batch, as columns to adjust a test for."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special

from nichelink._data.cohort import Cohort
from nichelink._data.factors import Factor
from nichelink._data.inputs import Inputs
from nichelink._stats.outcomes import Outcome
from nichelink._stats.robust import Adjuster
from nichelink._utils.checks import warn
from nichelink._utils.groups import first_rows, group_means, ratio
from nichelink._utils.types import Array

_MAX_BATCHES = 100
_FOLLOWS_FROM_P = 0.05
_ALL_BUT_EQUAL = 0.8
"""The share of an outcome's variance that the batch explains, from which the user is told."""


def batches_to_adjust_for(cohort: Cohort, rows: Array, named: Sequence[object]) -> Array | None:
    """Return each row's batch, or None if there are not two, or if the call has `named` the batch itself."""
    key = cohort.design.batch_key
    if key is None or key in named:
        return None
    batch = _shared_batches(cohort, rows, key)
    if batch.max() >= _MAX_BATCHES:
        raise ValueError(
            f"{key!r} has {batch.max() + 1:,} batches, over the {_MAX_BATCHES} that a test can adjust for. Declare "
            "larger batches, or pass `adjust_for_batch=False`."
        )
    return batch if batch.any() else None


def _shared_batches(cohort: Cohort, rows: Array, key: str) -> Array:
    """Code the rows' batches. That of a single patient is a part of how patients differ, so those count as one."""
    batch = cohort.identifiers(key).take(rows).codes
    patients_per_batch = pd.Series(cohort.patients.codes[rows]).groupby(batch).nunique().to_numpy()
    return pd.factorize(np.where(patients_per_batch[batch] > 1, batch, -1), sort=True)[0]


def with_batches(covariates: Array, batch: Array | None) -> Array:
    """Add a 0/1 column for each batch after the first, unless the covariates already tell it."""
    if batch is None:
        return covariates
    # Rows that are alike in all of these say nothing more of which column is redundant.
    distinct = pd.DataFrame(np.column_stack([covariates, batch])).drop_duplicates().to_numpy()
    weights = np.ones((1, len(distinct)))
    known = [weights[0], *(distinct[:, :-1] - distinct[:, :-1].mean(axis=0)).T]
    kept = []
    for code in range(1, batch.max() + 1):
        in_batch = (distinct[:, -1] == code).astype(np.float64)
        if not covariates.shape[1] or Adjuster(weights, known).direction(in_batch).any():
            known.append(in_batch)
            kept.append(code)
    return np.hstack([covariates, batch[:, None] == np.array(kept, int)])


def batch_decides(batch: Array | None, patients: Factor, outcome: Outcome, name: str) -> bool:
    """Tell the user, and return, whether the batch all but gives one of the outcome's contrasts."""
    if batch is None:
        return False
    # Each patient counts once in each of their batches.
    visit = pd.factorize(patients.codes.astype(np.int64) * (batch.max() + 1) + batch)[0]
    n_visits = visit.max() + 1
    columns = outcome.columns()
    mean, mean_square = group_means(columns, visit, n_visits), group_means(columns**2, visit, n_visits)
    batch_of_visit = group_means(batch.astype(np.float64), visit, n_visits).astype(np.intp)
    fitted = group_means(mean, batch_of_visit, batch.max() + 1)[batch_of_visit]
    explained = (fitted.var(axis=0) / (mean_square.mean(axis=0) - mean.mean(axis=0) ** 2)).max()
    if explained < _ALL_BUT_EQUAL:
        return False
    warn(
        f"The batch all but equals {name!r}: it explains {explained:.0%} of it, so the two can't be told apart. The "
        "tests adjust for the batch, and rest only on the batches in which the outcome varies, if there are any."
    )
    return True


def batch_that_follows(cohort: Cohort, inputs: Inputs) -> Array | None:
    """Return each row's batch if the patients' outcome differs between batches, and tell the user.

    A model could then score without any biology. A patient in several batches counts for the first.
    """
    outcome = inputs.outcome
    if inputs.params.unit == "row" or not outcome.is_per_patient or cohort.design.batch_key is None:
        return None
    if cohort.design.batch_key in (inputs.params.outcome, *inputs.params.covariates):
        return None
    first = first_rows(outcome.patient, outcome.n_patients)
    batch = _shared_batches(cohort, inputs.rows[first], cohort.design.batch_key)
    n_batches, n_patients = batch.max() + 1, len(batch)
    if not 1 < n_batches < n_patients:
        return None

    # A one-way analysis of variance of each class's share, the number, or the events beyond those expected.
    values = outcome.take(first).ideal_predictions()
    explained = ratio(group_means(values, batch, n_batches)[batch].var(axis=0), values.var(axis=0), 0).max()
    pvalue = special.betaincc((n_batches - 1) / 2, (n_patients - n_batches) / 2, min(explained, 1))
    if pvalue > _FOLLOWS_FROM_P:
        return None
    verdict = "all but determines" if explained >= _ALL_BUT_EQUAL else "goes with"
    warn(
        f"The batch {verdict} {inputs.params.outcome!r}: it explains {explained:.0%} of it, and a model could learn "
        "that instead of the biology. So the score compares only patients of the same batch."
    )
    return batch[outcome.patient]
