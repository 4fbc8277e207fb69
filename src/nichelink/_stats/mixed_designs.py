"""The mixed model that a comparison's design calls for."""

from typing import NamedTuple

import numpy as np

from nichelink._stats.contrasts import Contrast
from nichelink._stats.mixed import Structure, fit_models
from nichelink._stats.outcomes import Classes, Number, Outcome
from nichelink._stats.robust import Fit
from nichelink._utils.groups import group_sums, is_constant_within, renumber
from nichelink._utils.parallel import chunks, run
from nichelink._utils.types import Array

FORMULAS = {
    "ordinary": "ordinary regression",
    "paired": "paired regression",
    "intercept": "(1|patient)",
    "groups": "(1|patient) + (1|patient:outcome)",
    "slope": "(1 + outcome|patient)",
}
_VALUES_PER_CHUNK = 1_000_000


class _Design(NamedTuple):
    structure: Structure
    patient: Array
    columns: Array
    n_random: int
    """The first so many columns may have random effects."""


def structure_of(outcome: Outcome) -> Structure:
    """Choose the random effects."""
    if outcome.n_patients == len(outcome.y):
        return "ordinary"
    if outcome.is_per_patient:
        return "intercept"
    if isinstance(outcome, Classes):
        n_cells = len(np.unique(outcome.patient * len(outcome.names) + outcome.codes))
        return "paired" if n_cells == len(outcome.y) else "groups"
    # Two rows per patient can't tell a patient's slope from noise.
    return "slope" if np.bincount(outcome.patient).max() > 2 else "paired"


def fit_outcome(Y: Array, outcome: Outcome, covariates: Array) -> list[Fit]:
    """Fit each feature on all of an outcome's terms together, and return each term's fits."""
    structure, columns = structure_of(outcome), outcome.columns()
    n_terms = columns.shape[1]
    estimates = np.full((3, n_terms, Y.shape[1]), np.nan)

    # A feature that one of several classes lacks still compares the others.
    has_term = np.ones((1, Y.shape[1]), bool)
    if n_terms > 1:
        has_term = columns.T @ ~np.isnan(Y) > 0
    patterns, pattern = np.unique(has_term, axis=1, return_inverse=True)
    for number, terms in enumerate(map(np.flatnonzero, patterns.T)):
        if len(terms):
            design = _Design(structure, outcome.patient, np.hstack([columns[:, terms], covariates]), len(terms))
            features = np.flatnonzero(pattern.ravel() == number)
            estimates[:, *np.ix_(terms, features)] = _fit(Y, features, design, list(range(len(terms))))
    return [Fit(*estimates[:, term]) for term in range(n_terms)]


def fit_product(Y: Array, contrast: Contrast, patient: Array, covariates: Array) -> Fit:
    """Fit each feature on two terms and their product, and return the product's fits."""
    rows = np.logical_and.reduce([term.rows for term in contrast.terms])
    patient = renumber(patient[rows])
    kinds = [(Classes if term.has_two_sides else Number)(term.column[rows], patient) for term in contrast.terms]
    # The one that varies within patients comes first, and has the random effect.
    first, second = sorted(kinds, key=lambda kind: kind.is_per_patient)
    if not second.is_per_patient:
        raise ValueError(
            "The outcome and `interaction` both vary within patients, which the mixed model does not take. "
            "Leave `method` out."
        )
    columns = np.column_stack([first.y, first.y * second.y, second.y, covariates[rows]])
    design = _Design(structure_of(first), patient, columns, 1)
    n_lost = 0 if first.is_per_patient else 1  # The patients' effects are compared between groups of them.
    return Fit(*_fit(Y[rows], np.arange(Y.shape[1]), design, [1], n_lost)[:, 0])


def _fit(Y: Array, features: Array, design: _Design, wanted: list[int], n_lost: int = 0) -> Array:
    """Return the effect, error and df × the wanted columns × the features."""
    structure, patient, columns, n_random = design
    n_patients = int(patient.max()) + 1
    describes_patients = np.array([is_constant_within(column, patient) for column in columns.T])
    keep = np.ptp(columns, axis=0) > 0
    if structure == "paired":  # Each patient is their own control, which already adjusts for what is theirs.
        keep &= ~describes_patients
    keep[: max(wanted) + 1] = True
    columns = columns[:, keep]

    # When a patient variance is estimated as zero, Satterthwaite's df become those of the rows. Most p-values still
    # look right then, but the smallest are far too small. No test of patients has more df than they give.
    n_parameters = 1 + n_lost + (describes_patients[keep].sum() if describes_patients[wanted].all() else 0)
    estimates = np.empty((3, len(wanted), len(features)))

    def fit(part: slice) -> None:
        values = Y.take(features[part], axis=1)
        effect, se, df = fit_models(columns, values, patient, structure, n_random)
        n_with_value = (group_sums(~np.isnan(values), patient, n_patients) > 0).sum(axis=0)
        df = np.minimum(df, n_with_value[:, None] - n_parameters)
        estimates[:, :, part] = [each[:, wanted].T for each in (effect, se, df)]

    gram_size = 0 if structure == "ordinary" else n_patients * (columns.shape[1] + 2) ** 2
    run(fit, chunks(len(features), _VALUES_PER_CHUNK / max(len(Y), gram_size)), "Mixed models")
    return estimates
