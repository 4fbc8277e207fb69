"""One Cox model per feature, with Efron's ties, all fitted in step.

References
----------
Cox (1972), Regression models and life-tables, Journal of the Royal Statistical Society B 34:187.
Efron (1977), The efficiency of Cox's likelihood function for censored data, Journal of the American Statistical
Association 72:557.
Harrell, Califf, Pryor, Lee and Rosati (1982), Evaluating the yield of medical tests, JAMA 247:2543.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from nichelink._utils.groups import ratio
from nichelink._utils.types import Array

_MAX_ITERATIONS = 30
_MAX_LOG_RISK = 300
"""Keeps the risks, and sums of them, finite."""

# Changes in the log likelihood: the loss that is put down to rounding, and the gain at which a fit has settled.
_ROUNDING = 1e-12
_LEAST_GAIN = 1e-11
_SINGULAR_BELOW = 1e-14

# A fit has diverged if it ends with a step or a variance above these.
_MAX_LAST_STEP = 1e-3
_MAX_VARIANCE = 1e6


class CoxFits(NamedTuple):
    """Per feature."""

    effect: Array
    se: Array
    concordance: Array
    diverged: Array


def fit_cox(time: Array, event: Array, features: Array, covariates: Array) -> CoxFits:
    """Fit each standardised column of `features` beside the covariates, leaving out its NaN."""
    # From the longest time down, so that a running sum is the set still at risk.
    order = np.argsort(-time, kind="stable")
    time, event = time[order], event[order]
    features = features[order].T
    seen = ~np.isnan(features)

    # Features × patients × terms, of which the first is the feature.
    shared_terms = np.broadcast_to(covariates[order], (*seen.shape, covariates.shape[1]))
    X = np.concatenate([np.nan_to_num(features)[..., None], shared_terms], axis=2)
    beta, covariance, last_step = _maximise(_PartialLikelihood(time, event, X, seen))

    variance = covariance[:, 0, 0]
    # With a likelihood that rises for ever, the gain dies away while the steps stay large.
    still_moving = np.abs(last_step[:, 0]) > _MAX_LAST_STEP
    has_variance = (variance > 0) & (variance <= _MAX_VARIANCE)
    log_risk = np.where(seen, np.vecdot(X, beta[:, None]), np.nan)
    return CoxFits(
        effect=beta[:, 0],
        se=np.sqrt(np.abs(variance)),
        concordance=_concordance(time, event, log_risk),
        diverged=still_moving | ~has_variance,
    )


def _running_sums(values: Array) -> Array:
    """Return, at position i along the patients, the sum over those before i."""
    return np.cumulative_sum(values, axis=1, include_initial=True)


class _PartialLikelihood:
    """Cox's log likelihood of each feature's model, for patients in descending order of time.

    Each death adds its own log risk, less the log of the summed risk of all who were still at risk.
    """

    def __init__(self, time: Array, event: Array, X: Array, seen: Array) -> None:
        self.X = X
        self._seen = seen
        self._died = seen & event
        # The patients who share each patient's time.
        self._tie_start = np.searchsorted(-time, -time, "left")
        self._tie_stop = np.searchsorted(-time, -time, "right")

        # Efron: of d tied deaths, the one with l before it sees the risk set less l / d of the tied ones.
        deaths = _running_sums(self._died)
        tied_before = deaths[:, :-1] - deaths[:, self._tie_start]
        n_tied = deaths[:, self._tie_stop] - deaths[:, self._tie_start]
        self._share_gone = ratio(tied_before, n_tied, 0)[..., None]

    def _sum_at_risk(self, values: Array) -> Array:
        """Sum features × patients × any columns over each death's risk set."""
        of_deaths = _running_sums(values * self._died[..., None])
        gone = self._share_gone * (of_deaths[:, self._tie_stop] - of_deaths[:, self._tie_start])
        return _running_sums(values)[:, self._tie_stop] - gone

    def at(self, beta: Array) -> tuple[Array, Array, Array]:
        """Return the log likelihood, its gradient, and the information, which is minus its Hessian."""
        X, died = self.X, self._died[..., None]
        n_features, n_patients, n_terms = X.shape
        log_risk = np.clip(np.vecdot(X, beta[:, None]), -_MAX_LOG_RISK, _MAX_LOG_RISK)
        risk = (np.exp(log_risk) * self._seen)[..., None]
        total_risk = np.where(died, self._sum_at_risk(risk), 1)

        def risk_set_mean(values: Array) -> Array:
            """Average over each death's risk set, weighted by risk. Other patients get zero."""
            return self._sum_at_risk(risk * values) / total_risk * died

        log_share = log_risk - np.log(total_risk[..., 0])
        value = (self._died * log_share).sum(axis=1)

        # Each death adds its terms' distance from their mean to the gradient, and their covariance to the information.
        mean = risk_set_mean(X)
        gradient = (X * died - mean).sum(axis=1)
        products = (X[..., None] * X[..., None, :]).reshape(n_features, n_patients, -1)
        second_moments = risk_set_mean(products).sum(axis=1).reshape(n_features, n_terms, n_terms)
        information = second_moments - mean.mT @ mean
        return value, gradient, information


def _maximise(likelihood: _PartialLikelihood) -> tuple[Array, Array, Array]:
    """Return the coefficients, their covariance and the next step, by Newton's method. A step that fails is halved."""
    n_features, _, n_terms = likelihood.X.shape
    beta = np.zeros((n_features, n_terms))
    covariance = np.zeros((n_features, n_terms, n_terms))
    step = np.zeros((n_features, n_terms))
    step_share = np.ones((n_features, 1))
    best = np.full(n_features, -np.inf)
    settled = np.zeros(n_features, bool)
    for _ in range(_MAX_ITERATIONS):
        trial = beta + step_share * step
        value, gradient, information = likelihood.at(trial)
        accepted = (value >= best - _ROUNDING) & ~settled
        settled |= accepted & (value - best < _LEAST_GAIN)

        beta[accepted] = trial[accepted]
        best[accepted] = value[accepted]
        covariance[accepted] = np.linalg.pinv(information[accepted], rcond=_SINGULAR_BELOW, hermitian=True)
        step[accepted] = np.vecdot(covariance, gradient[:, None])[accepted]
        step_share = np.where(accepted[:, None], 1, step_share / 2)
        if settled.all():
            break
    return beta, covariance, step


def _concordance(time: Array, event: Array, risk: Array) -> Array:
    """Harrell's C: among pairs in which one is known to have died first, the share in which that one scored higher."""
    wins, pairs = np.zeros((2, len(risk)))
    for death in np.flatnonzero(event):
        censored_then = (time == time[death]) & ~event
        outlived = (time > time[death]) | censored_then
        lead = risk[:, death, None] - risk[:, outlived]
        wins += np.nansum(np.sign(lead) + 1, axis=1) / 2  # A tie is half a win.
        pairs += (~np.isnan(lead)).sum(axis=1)
    return ratio(wins, pairs)


def kaplan_meier(time: Array, event: Array) -> pd.DataFrame:
    """Return the survival curve, with a row for time zero and for each distinct time."""
    by_time = pd.Series(event).groupby(time)
    events = by_time.sum()
    leaving = by_time.size()
    at_risk = leaving[::-1].cumsum()[::-1]
    survival = (1 - events / at_risk).cumprod()

    start = pd.DataFrame({"time": [0.0], "at_risk": len(time), "events": 0, "censored": 0, "survival": 1.0})
    steps = pd.DataFrame({"at_risk": at_risk, "events": events, "censored": leaving - events, "survival": survival})
    return pd.concat([start, steps.reset_index(names="time")], ignore_index=True)
