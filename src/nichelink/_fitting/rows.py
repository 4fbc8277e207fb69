"""What every validated model does with its rows: thin them, check that they suffice, and store their predictions."""

from typing import Literal

import numpy as np
import pandas as pd

from nichelink._data.cohort import Cohort
from nichelink._data.covariates import independent_covariates
from nichelink._data.inputs import Inputs
from nichelink._stats.outcomes import Classes, Outcome, Survival
from nichelink._stats.resampling import largest_ordinary_size, sample_per_group
from nichelink._utils.checks import listing, require_count, require_positive, warn
from nichelink._utils.types import Array

RowsPerPatient = int | Literal["equal", "all"] | None


def sample_rows(
    cohort: Cohort, inputs: Inputs, thin: float | None, rows_per_patient: RowsPerPatient, rng: np.random.Generator
) -> Array:
    """Choose the selected rows that a model learns from, and return their positions among those."""
    kept = np.arange(len(inputs.rows))
    if thin is not None:
        require_positive("thin", thin)
        squares = pd.DataFrame(np.floor(cohort.coordinates[inputs.rows] / (2 * thin)))
        square = squares.groupby([cohort.images.codes[inputs.rows], *squares], sort=False).ngroup().to_numpy()
        kept = sample_per_group(square, 1, rng)
    patient = inputs.patients.codes[kept]
    if rows_per_patient == "all" or (rows_per_patient is None and inputs.params.unit == "row"):
        return kept
    if rows_per_patient is None:
        most = largest_ordinary_size(patient)
    elif rows_per_patient == "equal":
        most = int(np.bincount(patient).min())
    else:
        require_count("rows_per_patient", rows_per_patient, 1)
        most = int(rows_per_patient)
    return kept[sample_per_group(patient, most, rng)]


def require_enough_patients(inputs: Inputs, n_folds: int) -> None:
    """Raise unless every training fold can learn from the outcome."""
    outcome, noun = inputs.outcome, f"{inputs.params.unit}s"
    if isinstance(outcome, Classes):
        for name, n_patients in zip(outcome.classes, outcome.patients_per_class(), strict=True):
            if n_patients < 2:
                raise ValueError(
                    f"Too few {noun}: class {name!r} of {inputs.params.outcome!r} has "
                    f"{'only one' if n_patients else 'none'}. "
                    f"Each class needs at least two {noun}, to learn from one and test on another."
                )
    if isinstance(outcome, Survival) and (n_events := len(np.unique(outcome.patient[outcome.event]))) < max(n_folds, 3):
        raise ValueError(
            f"Too few events for {n_folds} folds: {n_events} of the {outcome.n_patients} {noun} had one. Each fold "
            "needs an event to be scored on, and the model at least two to learn from. Lower `n_folds`, if you can."
        )
    if outcome.n_patients < n_folds:
        raise ValueError(
            f"Too few {noun} for {n_folds} folds: the selected rows have {outcome.n_patients} "
            f"({listing(inputs.patients.names)}). Lower `n_folds`, or check `patient_key` in nl.pp.setup."
        )


def require_other_than_outcome(inputs: Inputs) -> None:
    """Refuse a covariate that gives the outcome away."""
    for name in inputs.covariates:
        what = f"the outcome {inputs.params.outcome!r}"
        independent_covariates(inputs.covariates[[name]], inputs.outcome.columns(), what)


def warn_if_underpowered(outcome: Outcome) -> None:
    """Tell the user when no permutation p-value can be small."""
    if (smallest := outcome.smallest_pvalue()) > 0.05:
        warn(
            f"Too few patients for a small p-value: with these {outcome.n_patients}, no permutation test can be "
            f"expected to give less than {smallest:.2g}, however strong the effect."
        )


def spread_rows(values: Array, rows: Array, n_obs: int) -> Array:
    """Give per-row results the table's length, with NaN for the rows that were not used."""
    full = np.full((n_obs, *values.shape[1:]), np.nan, values.dtype)
    full[rows] = values
    return full
