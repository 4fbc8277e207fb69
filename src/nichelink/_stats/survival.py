"""One Cox model per feature, with Efron's ties, all fitted in step."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from nichelink._utils.groups import ratio
from nichelink._utils.types import Array

_N_ITERATIONS = 30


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
    time, event, features = time[order], event[order], features[order].T
    seen = ~np.isnan(features)
    X = np.concatenate(
        [np.nan_to_num(features)[..., None], np.broadcast_to(covariates[order], (*seen.shape, covariates.shape[1]))],
        axis=2,
    )
    died = seen & event
    first, last = np.searchsorted(-time, -time, "left"), np.searchsorted(-time, -time, "right")

    def running(values: Array) -> Array:
        return np.cumulative_sum(values, axis=1, include_initial=True)

    deaths = running(died)
    # Efron: the l-th of d tied deaths sees the risk set less l/d of the tied ones.
    share = ratio(deaths[:, :-1] - deaths[:, first], deaths[:, last] - deaths[:, first], 0)

    def at_risk(values: Array) -> Array:
        """Sum features × patients × any columns over each death's risk set."""
        tied = running(values * died[..., None])
        return running(values)[:, last] - share[..., None] * (tied[:, last] - tied[:, first])

    def likelihood(beta: Array) -> tuple[Array, Array, Array]:
        linear = np.clip(np.vecdot(X, beta[:, None]), -300, 300)
        risk = (np.exp(linear) * seen)[..., None]
        total = np.where(died[..., None], at_risk(risk), 1)
        mean = at_risk(risk * X) / total * died[..., None]
        squares = at_risk(risk * (X[..., None] * X[..., None, :]).reshape(*seen.shape, -1)) / total * died[..., None]
        information = squares.sum(axis=1).reshape(len(X), X.shape[2], -1) - mean.mT @ mean
        return (
            (died * (linear - np.log(total[..., 0]))).sum(axis=1),
            (X * died[..., None] - mean).sum(axis=1),
            information,
        )

    beta, step, length = np.zeros(X.shape[::2]), np.zeros(X.shape[::2]), np.ones((len(X), 1))
    best, covariance = np.full(len(X), -np.inf), np.zeros((len(X), X.shape[2], X.shape[2]))
    settled = np.zeros(len(X), bool)
    for _ in range(_N_ITERATIONS):
        value, score, information = likelihood(beta + length * step)
        better = (value >= best - 1e-12) & ~settled
        beta[better] += (length * step)[better]
        settled |= better & (value - best < 1e-11)
        best[better] = value[better]
        covariance[better] = np.linalg.pinv(information[better], rcond=1e-14, hermitian=True)
        step[better] = np.vecdot(covariance, score[:, None])[better]
        length = np.where(better[:, None], 1, length / 2)
        if settled.all():
            break
    # With a likelihood that rises for ever, the gain dies away while the steps stay large.
    diverged = (np.abs(step[:, 0]) > 1e-3) | ~(covariance[:, 0, 0] > 0) | (covariance[:, 0, 0] > 1e6)
    linear = np.where(seen, np.vecdot(X, beta[:, None]), np.nan)
    return CoxFits(beta[:, 0], np.sqrt(np.abs(covariance[:, 0, 0])), _concordance(time, event, linear), diverged)


def _concordance(time: Array, event: Array, risk: Array) -> Array:
    """Harrell's C: among pairs in which one is known to have died first, the share in which that one scored higher."""
    wins, pairs = np.zeros((2, len(risk)))
    for i in np.flatnonzero(event):
        gaps = risk[:, i, None] - risk[:, (time > time[i]) | ((time == time[i]) & ~event)]
        wins += np.nansum(np.sign(gaps) + 1, axis=1) / 2
        pairs += (~np.isnan(gaps)).sum(axis=1)
    return ratio(wins, pairs)


def kaplan_meier(time: Array, event: Array) -> pd.DataFrame:
    """Return the survival curve, with a row for time zero and for each distinct time."""
    table = pd.Series(event).groupby(time).agg(["sum", "size"])
    at_risk = table["size"][::-1].cumsum()[::-1]
    columns = {
        "at_risk": at_risk,
        "events": table["sum"],
        "censored": table["size"] - table["sum"],
        "survival": (1 - table["sum"] / at_risk).cumprod(),
    }
    start = pd.DataFrame({"time": [0.0], "at_risk": len(time), "events": 0, "censored": 0, "survival": 1.0})
    return pd.concat([start, pd.DataFrame(columns).reset_index(names="time")], ignore_index=True)
