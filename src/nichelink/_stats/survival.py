"""Cox models with Efron's ties, all fitted in step, and Kaplan–Meier curves.

References
----------
Cox (1972), Regression models and life-tables, Journal of the Royal Statistical Society B 34:187.
Efron (1977), The efficiency of Cox's likelihood function for censored data, Journal of the American Statistical
Association 72:557.
Grambsch and Therneau (1994), Proportional hazards tests and diagnostics based on weighted residuals, Biometrika 81:515.
Harrell, Califf, Pryor, Lee and Rosati (1982), Evaluating the yield of medical tests, JAMA 247:2543.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

from nichelink._stats.resampling import Z_95
from nichelink._utils.groups import group_sums, ratio
from nichelink._utils.types import Array

_MAX_ITERATIONS = 30
_MAX_LOG_RISK = 300
"""Keeps the risks, and sums of them, finite."""

# Changes in the log likelihood: the loss that is put down to rounding, and the gain at which a fit has settled.
_ROUNDING = 1e-12
_LEAST_GAIN = 1e-11
_SINGULAR_BELOW = 1e-14
_REGULAR_ABOVE = 1e-6
"""A determinant, over what it would be if all eigenvalues were their mean."""

# A fit has diverged if it ends with a step or a variance above these.
_MAX_LAST_STEP = 1e-3
_MAX_VARIANCE = 1e6
_LEAST_IDENTIFIED = 0.95
"""The diagonal of covariance × information is 1, except for columns that repeat each other."""


class CoxModels:
    """Several models of the same patients. Each stratum has its own baseline hazard.

    `X` is models × patients × standardised columns, and a model leaves out the patients for whom it has NaN.
    `effect`, `se` and `diverged` are models × columns, and a column that has diverged has no effect or error.
    """

    def __init__(self, time: Array, event: Array, X: Array, strata: Array) -> None:
        self._time, self._event = time, event
        # With the patients last, NumPy's inner loops are long.
        self._X = np.array(X.mT, np.float64, order="C")
        is_gap = np.isnan(self._X)
        self._X[is_gap] = 0
        self._seen = ~is_gap.any(axis=1)
        # From the longest time down, so that a running sum is the set still at risk.
        order = np.argsort(-time, kind="stable")
        self._members = [order[strata[order] == stratum] for stratum in np.unique(strata)]
        self._strata = [
            _PartialLikelihood(time[rows], event[rows], self._X.take(rows, axis=2), self._seen.take(rows, axis=1))
            for rows in self._members
        ]
        self._beta, self._covariance, information, last_step, self.log_likelihood = _maximise(self._strata)

        variance = np.diagonal(self._covariance, axis1=1, axis2=2)
        # With a likelihood that rises for ever, the gain dies away while the steps stay large.
        still_moving = np.abs(last_step) > _MAX_LAST_STEP
        has_variance = (variance > 0) & (variance <= _MAX_VARIANCE)
        is_identified = np.vecdot(self._covariance, information) > _LEAST_IDENTIFIED
        self.diverged = still_moving | ~has_variance | ~is_identified
        self.effect = np.where(self.diverged, np.nan, self._beta)
        self.se = np.sqrt(np.where(self.diverged, np.nan, variance))

    def concordance(self) -> Array:
        """Return each model's Harrell's C, from the pairs within strata."""
        risk = np.where(self._seen, np.vecdot(self._X.mT, self._beta[:, None]), np.nan)
        counts = [_concordant_pairs(self._time[rows], self._event[rows], risk[:, rows]) for rows in self._members]
        wins, pairs = np.sum(counts, axis=0)
        return ratio(wins, pairs)

    def proportional_hazards(self, terms: Sequence[Array]) -> Array:
        """Test whether the effect of each set of columns drifts with time. Return models × terms of p-values.

        This is the score test of adding those columns × g(time) to the model, as in R's ``cox.zph``.
        """
        g = _share_dead_before(self._time, self._event, self._seen)
        parts = [
            stratum.drift(self._beta, g[:, rows]) for stratum, rows in zip(self._strata, self._members, strict=True)
        ]
        score, shared, own = (np.sum(part, axis=0) for part in zip(*parts, strict=True))
        # What the new columns tell beyond the old ones.
        information = own - shared @ self._covariance @ shared

        pvalues = []
        for columns in terms:
            of_term = information[:, columns][:, :, columns]
            inverse = _inverses(of_term)
            statistic = np.einsum("mi,mij,mj->m", score[:, columns], inverse, score[:, columns])
            # If all events fall at one time, there is no drift to see.
            can_tell = np.trace(of_term, axis1=1, axis2=2) > _ROUNDING
            pvalues.append(np.where(can_tell, stats.chi2.sf(statistic, len(columns)), np.nan))
        return np.column_stack(pvalues)


def _share_dead_before(time: Array, event: Array, seen: Array) -> Array:
    """Return, as models × patients, one minus the Kaplan–Meier curve just before each time, centred on the deaths."""
    times, position = np.unique(time, return_inverse=True)
    died = seen & event
    deaths = group_sums(died.T, position, len(times))
    at_risk = np.cumsum(group_sums(seen.T, position, len(times))[::-1], axis=0)[::-1]
    before = np.cumulative_prod(1 - ratio(deaths, at_risk, 0), axis=0, include_initial=True)
    share = 1 - before[position].T
    return share - ratio(np.vecdot(share, died), died.sum(axis=1), 0)[:, None]


def _running_sums(values: Array) -> Array:
    """Return, at position i along the patients, the sum over those before i."""
    return np.cumulative_sum(values, axis=-1, include_initial=True)


def _sums_from(values: Array) -> Array:
    """Return, at position i along the patients, the sum from i on."""
    return _running_sums(values[:, ::-1])[:, ::-1]


class _PartialLikelihood:
    """Cox's log likelihood of each model, for one stratum's patients in descending order of time.

    Each death adds its own log risk, less the log of the summed risk of all who were still at risk.
    `X` is models × columns × patients.
    """

    def __init__(self, time: Array, event: Array, X: Array, seen: Array) -> None:
        self._time, self._event = time, event
        self.X = X
        self._seen = seen
        self._deaths = np.flatnonzero(event)
        self._died = seen.take(self._deaths, axis=1)
        self._X_of_deaths = X.take(self._deaths, axis=2)
        self._n_at_risk = np.searchsorted(-time, -time[self._deaths], "right")
        # For each patient, the first of the deaths that came no later than their own time.
        self._first_by_then = np.searchsorted(-time[self._deaths], -time, "left")

        # Efron: of d tied deaths, the one with l before it sees the risk set less l / d of the tied ones.
        start, stop = (np.searchsorted(-time[self._deaths], -time[self._deaths], side) for side in ("left", "right"))
        self._ties = start, stop
        n_before = _running_sums(self._died)
        self._share_gone = ratio(n_before[:, :-1] - n_before[:, start], n_before[:, stop] - n_before[:, start], 0)
        self._tied = np.flatnonzero(stop - start > 1)

    def of_models(self, models: Array) -> "_PartialLikelihood":
        """Keep some of the models."""
        return _PartialLikelihood(self._time, self._event, self.X[models], self._seen[models])

    def _sum_at_risk(self, values: Array) -> Array:
        """Sum models × columns × patients over each death's risk set. Patients who are left out must be zero."""
        at_risk = values.cumsum(axis=2).take(self._n_at_risk - 1, axis=2)
        if len(tied := self._tied):
            of_deaths = _running_sums(values.take(self._deaths[tied], axis=2))
            start, stop = (np.searchsorted(tied, bound[tied]) for bound in self._ties)
            at_risk[..., tied] -= self._share_gone[:, None, tied] * (of_deaths[..., stop] - of_deaths[..., start])
        return at_risk

    def _risks(self, beta: Array) -> tuple[Array, Array, Array]:
        """Return each death's log risk, each patient's risk, and each death's summed risk of all who were at risk."""
        log_risk = np.clip((beta[:, None] @ self.X)[:, 0], -_MAX_LOG_RISK, _MAX_LOG_RISK)
        risk = np.exp(log_risk) * self._seen
        total_risk = np.where(self._died, self._sum_at_risk(risk[:, None])[:, 0], 1)
        return log_risk.take(self._deaths, axis=1), risk, total_risk

    def _risk_set_means(self, risk: Array, total_risk: Array) -> Array:
        """Average the columns over each death's risk set, weighted by risk. A death that is left out gets zero."""
        return self._sum_at_risk(risk[:, None] * self.X) * (self._died / total_risk)[:, None]

    def _summed_covariance(self, risk: Array, total_risk: Array, mean: Array, weights: Array | float) -> Array:
        """Add up the risk sets' covariances, with a weight for each death.

        A patient's products count in every risk set that they are in. So their shares of those sets are summed first,
        which spares a running sum of each product.
        """
        hazard = weights * self._died / total_risk
        up_to_own_time = _sums_from(hazard).take(self._first_by_then, axis=1)
        gone, (start, stop) = _sums_from(hazard * self._share_gone), self._ties
        up_to_own_time[:, self._deaths] -= gone[:, start] - gone[:, stop]
        exposure = risk * up_to_own_time
        return (exposure[:, None] * self.X) @ self.X.mT - ((weights * self._died)[:, None] * mean) @ mean.mT

    def at(self, beta: Array) -> tuple[Array, Array, Array]:
        """Return the log likelihood, its gradient, and the information, which is minus its Hessian."""
        # Each death adds its terms' distance from their mean to the gradient, and their covariance to the information.
        log_risk, risk, total_risk = self._risks(beta)
        mean = self._risk_set_means(risk, total_risk)
        log_likelihood = np.vecdot(self._died, log_risk - np.log(total_risk))
        return log_likelihood, self._summed_residuals(mean, 1.0), self._summed_covariance(risk, total_risk, mean, 1.0)

    def drift(self, beta: Array, g: Array) -> tuple[Array, Array, Array]:
        """Return the gradient of the columns × `g`, the information that they share with the columns, and their own."""
        g = g[:, self._deaths]
        _, risk, total_risk = self._risks(beta)
        mean = self._risk_set_means(risk, total_risk)
        shared, own = (self._summed_covariance(risk, total_risk, mean, weights) for weights in (g, g**2))
        return self._summed_residuals(mean, g), shared, own

    def _summed_residuals(self, mean: Array, weights: Array | float) -> Array:
        """Add up Schoenfeld's residuals, with a weight for each death."""
        return np.vecdot((weights * self._died)[:, None], self._X_of_deaths - mean)


def _maximise(strata: Sequence[_PartialLikelihood]) -> tuple[Array, Array, Array, Array, Array]:
    """Return the coefficients, their covariance and information, the next step, and the log likelihood.

    This is Newton's method, in which a step that fails is halved.
    """
    n_models, n_terms, _ = strata[0].X.shape
    beta = np.zeros((n_models, n_terms))
    covariance, best_information = np.zeros((2, n_models, n_terms, n_terms))
    step = np.zeros((n_models, n_terms))
    step_share = np.ones((n_models, 1))
    best = np.full(n_models, -np.inf)
    moving = np.arange(n_models)
    for _ in range(_MAX_ITERATIONS):
        trial = (beta + step_share * step)[moving]
        parts = [stratum.at(trial) for stratum in strata]
        value, gradient, information = (np.sum(part, axis=0) for part in zip(*parts, strict=True))
        is_accepted = value >= best[moving] - _ROUNDING
        is_settled = is_accepted & (value - best[moving] < _LEAST_GAIN)

        accepted = moving[is_accepted]
        beta[accepted] = trial[is_accepted]
        best[accepted] = value[is_accepted]
        best_information[accepted] = information[is_accepted]
        covariance[accepted] = _inverses(information[is_accepted])
        step[accepted] = np.vecdot(covariance[accepted], gradient[is_accepted, None])
        step_share /= 2
        step_share[accepted] = 1

        # Most models settle in five steps, and one that diverges takes them all.
        if is_settled.all():
            break
        if is_settled.any():
            moving, strata = moving[~is_settled], [stratum.of_models(~is_settled) for stratum in strata]
    return beta, covariance, best_information, step, best


def _inverses(matrices: Array) -> Array:
    """Return the pseudo-inverses of covariance matrices. Most are far from singular, and take the quicker inverse."""
    size = matrices.shape[-1]
    mean_eigenvalue = np.trace(matrices, axis1=1, axis2=2) / size
    is_regular = (mean_eigenvalue > _ROUNDING) & (np.linalg.det(matrices) > _REGULAR_ABOVE * mean_eigenvalue**size)
    inverses = np.empty_like(matrices)
    inverses[is_regular] = np.linalg.inv(matrices[is_regular])
    if not is_regular.all():
        inverses[~is_regular] = np.linalg.pinv(matrices[~is_regular], rcond=_SINGULAR_BELOW, hermitian=True)
    return inverses


def _concordant_pairs(time: Array, event: Array, risk: Array) -> tuple[Array, Array]:
    """Of the pairs in which one is known to have died first, count those in which that one scored higher, and all."""
    wins, pairs = np.zeros((2, len(risk)))
    for death in np.flatnonzero(event):
        censored_then = (time == time[death]) & ~event
        outlived = (time > time[death]) | censored_then
        lead = risk[:, death, None] - risk[:, outlived]
        wins += np.nansum(np.sign(lead) + 1, axis=1) / 2  # A tie is half a win.
        pairs += (~np.isnan(lead)).sum(axis=1)
    return wins, pairs


def kaplan_meier(time: Array, event: Array) -> pd.DataFrame:
    """Return the survival curve and its 95% band, with a row for time zero and for each distinct time."""
    by_time = pd.Series(event).groupby(time)
    events = by_time.sum()
    leaving = by_time.size()
    at_risk = leaving[::-1].cumsum()[::-1]
    survival = (1 - events / at_risk).cumprod()
    # Greenwood's variance of the log of survival, which is what R's `survfit` uses. A curve at zero has none.
    variance = (events / at_risk / (at_risk - events)).cumsum().where(survival > 0)
    factor = np.exp(Z_95 * np.sqrt(variance))

    counts = {"at_risk": at_risk, "events": events, "censored": leaving - events}
    curve = {"survival": survival, "low": survival / factor, "high": (survival * factor).clip(upper=1)}
    start = {"time": [0.0], "at_risk": len(time), "events": 0, "censored": 0, **dict.fromkeys(curve, 1.0)}
    return pd.concat([pd.DataFrame(start), pd.DataFrame(counts | curve).reset_index(names="time")], ignore_index=True)
