"""Summaries of posterior draws."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from nichelink._utils.types import Array


def summarise_draws(draws: Array, names: Sequence[str]) -> pd.DataFrame:
    """Tabulate chains × draws × terms: the mean, the 95% interval, split R-hat and the effective sample size."""
    from numpyro.diagnostics import effective_sample_size, split_gelman_rubin

    draws = np.asarray(draws, np.float64)
    low, high = np.quantile(draws, [0.025, 0.975], axis=(0, 1))
    with np.errstate(invalid="ignore", divide="ignore"):  # A term that is held at zero has neither.
        r_hat, ess = split_gelman_rubin(draws), effective_sample_size(draws)
    return pd.DataFrame(
        {"term": list(names), "mean": draws.mean(axis=(0, 1)), "low": low, "high": high, "r_hat": r_hat, "ess": ess}
    )


def unseen_intercepts(sd: Array, seed: int) -> Array:
    """Draw a new group's intercept once per posterior draw. Opposite signs in turn keep it from leaning either way."""
    return sd * np.resize(np.outer(np.random.default_rng(seed).normal(size=len(sd)), [1, -1]), len(sd))
