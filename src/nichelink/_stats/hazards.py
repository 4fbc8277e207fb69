"""Proportional hazards for prediction: expected events, a penalised fit, and the scores of predicted risks.

Ties are Breslow's. So that it can be one column, a follow-up is a signed time: negative where it is censored.

References
----------
Therneau, Grambsch and Fleming (1990), Martingale-based residuals for survival models, Biometrika 77:147.
Graf, Schmoor, Sauerbrei and Schumacher (1999), Assessment and comparison of prognostic classification schemes for
survival data, Statistics in Medicine 18:2529.
"""

from typing import NamedTuple

import numpy as np

from nichelink._utils.groups import ratio
from nichelink._utils.types import Array

_MAX_ITERATIONS = 50
_LEAST_GAIN = 1e-9
_MAX_LOG_RISK = 30


def signed_times(time: Array, event: Array) -> Array:
    """Join times and events in one column. The sign also holds at a time of zero."""
    return np.copysign(time, np.where(event, 1.0, -1.0))


def times_and_events(signed: Array) -> tuple[Array, Array]:
    """Part them again."""
    return np.abs(signed), ~np.signbit(signed)


class RiskSets:
    """Who is still followed at each event."""

    def __init__(self, signed: Array) -> None:
        time, self.event = times_and_events(signed)
        self._times, self._step = np.unique(time, return_inverse=True)
        self._n_events = np.bincount(self._step, self.event)

    def _at_risk(self, risk: Array) -> Array:
        """Sum the risks of those who are followed at least until each distinct time."""
        return np.bincount(self._step, risk)[::-1].cumsum()[::-1]

    def expected_events(self, log_risk: Array) -> Array:
        """Return each patient's hazard, summed over their follow-up. The event less this is the martingale residual."""
        risk = _risks(log_risk)
        return risk * np.cumsum(self._n_events / self._at_risk(risk))[self._step]

    def survival(self, log_risk: Array, new_log_risk: Array, horizon: float) -> Array:
        """Return new patients' chance of no event by the horizon, from the baseline of these."""
        hazards = self._n_events / self._at_risk(_risks(log_risk))
        return np.exp(-hazards[self._times <= horizon].sum() * _risks(new_log_risk))

    def log_likelihood(self, log_risk: Array) -> float:
        """Return Cox's partial log likelihood."""
        risk = _risks(log_risk)
        return float(np.log(risk[self.event]).sum() - self._n_events @ np.log(self._at_risk(risk)))

    def information(self, X: Array, log_risk: Array) -> Array:
        """Return minus the likelihood's second derivatives by the coefficients of `X`."""
        risk = _risks(log_risk)
        sums = np.zeros((len(self._times), X.shape[1]))
        np.add.at(sums, self._step, risk[:, None] * X)
        means = sums[::-1].cumsum(axis=0)[::-1] / self._at_risk(risk)[:, None]
        return (X.T * self.expected_events(log_risk)) @ X - (means.T * self._n_events) @ means


def _risks(log_risk: Array) -> Array:
    return np.exp(np.clip(log_risk, -_MAX_LOG_RISK, _MAX_LOG_RISK))


class PenalisedFit(NamedTuple):
    """A Cox model with a normal prior on its coefficients."""

    coefficients: Array
    log_evidence: float
    """The likelihood of the prior, by Laplace's approximation."""


def fit_penalised_cox(X: Array, sets: RiskSets, penalties: Array, start: Array | None = None) -> PenalisedFit:
    """Maximise the partial likelihood less half of each penalty times its squared coefficient, by Newton's method."""

    def objective(beta: Array) -> float:
        return sets.log_likelihood(X @ beta) - penalties @ beta**2 / 2

    beta = np.zeros(X.shape[1]) if start is None else start
    best = objective(beta)
    for _ in range(_MAX_ITERATIONS):
        log_risk = X @ beta
        slope = X.T @ (sets.event - sets.expected_events(log_risk)) - penalties * beta
        curvature = sets.information(X, log_risk) + np.diag(penalties)
        step = np.linalg.solve(curvature, slope)
        if slope @ step < _LEAST_GAIN:
            break
        while (value := objective(beta + step)) < best and slope @ step >= _LEAST_GAIN:
            step /= 2
        beta, best = beta + step, value
    return PenalisedFit(beta, best + (np.log(penalties).sum() - np.linalg.slogdet(curvature)[1]) / 2)


def censoring_weights(signed: Array, horizon: float) -> Array:
    """Weigh those whose state at the horizon is known by one over their chance of having been followed so long."""
    time, event = times_and_events(signed)
    times, step = np.unique(time, return_inverse=True)
    # An event comes before a censoring at the same time.
    followed = np.bincount(step)[::-1].cumsum()[::-1] - np.bincount(step, event)
    still_followed = np.append(1, np.cumprod(1 - ratio(np.bincount(step, ~event), followed, 0)))
    at_horizon = still_followed[np.searchsorted(times, horizon, "right")]
    return np.where(time > horizon, ratio(1.0, at_horizon, 0), ratio(event, still_followed[step], 0))


def concordance(signed: Array, risk: Array, weights: Array, strata: Array | None = None) -> Array:
    """Return Harrell's C, for any rows of weights. With strata, only the pairs within each count."""
    time, event = times_and_events(signed)
    # Events × patients: whether that patient is known to have lasted longer.
    lasted = (time > time[event, None]) | ((time == time[event, None]) & ~event)
    if strata is not None:
        lasted &= strata == strata[event, None]
    is_right = (np.sign(risk[event, None] - risk) + 1) / 2
    of_events = weights[..., event]
    return ratio(np.vecdot(of_events @ (lasted * is_right), weights), np.vecdot(of_events @ lasted, weights))
