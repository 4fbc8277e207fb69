"""Summaries of posterior draws."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from nichelink._utils.types import Array

_INTERVAL = (0.025, 0.975)
MAX_R_HAT = 1.1
"""Above this, the chains disagree."""


def summarise_draws(draws: Array, names: Sequence[str]) -> pd.DataFrame:
    """Tabulate chains × draws × terms: the mean, the 95% interval, split R-hat and the effective sample size.

    References
    ----------
    Gelman and others (2013), Bayesian Data Analysis, third edition, chapter 11.
    """
    from numpyro.diagnostics import effective_sample_size, split_gelman_rubin

    draws = np.asarray(draws, np.float64)
    mean = draws.mean(axis=(0, 1))
    low, high = np.quantile(draws, _INTERVAL, axis=(0, 1))
    with np.errstate(invalid="ignore", divide="ignore"):  # A term that is held at zero has neither.
        r_hat = split_gelman_rubin(draws)
        ess = effective_sample_size(draws)
    return pd.DataFrame({"term": list(names), "mean": mean, "low": low, "high": high, "r_hat": r_hat, "ess": ess})


def chains_agree(draws: Array) -> Array:
    """Mark the terms of chains × draws × terms whose split R-hat is small enough for an interval."""
    from numpyro.diagnostics import split_gelman_rubin

    with np.errstate(invalid="ignore", divide="ignore"):  # A constant has no R-hat, and nothing to disagree on.
        return ~(split_gelman_rubin(draws) > MAX_R_HAT)


def unseen_intercepts(sd: Array, seed: int) -> Array:
    """Draw a new group's intercept once per posterior draw. Opposite signs in turn keep it from leaning either way."""
    n_draws = len(sd)
    normal = np.random.default_rng(seed).normal(size=n_draws)
    alternating = np.column_stack([normal, -normal]).ravel()
    return sd * alternating[:n_draws]
