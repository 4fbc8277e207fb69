"""Rank correlations, with missing values."""

import numpy as np
import pandas as pd

from nichelink._utils.groups import ratio
from nichelink._utils.types import Array

FOLLOWS_FROM = 0.75
"""The absolute correlation above which one feature follows another."""

_MIN_ROWS = 5


def spearman(x: Array, Y: Array) -> Array:
    """Correlate `x` with each column of `Y`, over the rows that have both."""
    both = ~np.isnan(x)[:, None] & ~np.isnan(Y)
    n_rows = both.sum(axis=0)
    mean_rank = (n_rows + 1) / 2

    def centred_ranks(values: Array) -> Array:
        """Rank among each column's own rows. The others get zero, and so drop out of the sums."""
        ranks = pd.DataFrame(np.where(both, values, np.nan)).rank()
        return np.nan_to_num(ranks.to_numpy() - mean_rank)

    x_ranks = centred_ranks(x[:, None])
    y_ranks = centred_ranks(Y)
    products = (x_ranks * y_ranks).sum(axis=0)
    x_squares = (x_ranks * x_ranks).sum(axis=0)
    y_squares = (y_ranks * y_ranks).sum(axis=0)
    rho = ratio(products, np.sqrt(x_squares * y_squares))
    return np.where(n_rows >= _MIN_ROWS, rho, np.nan)


def follower_network(X: Array, selected: Array, names: list[str]) -> pd.DataFrame:
    """Link each selected feature to the dropped ones that follow it closely."""
    kept = np.flatnonzero(selected)
    dropped = np.flatnonzero(~selected)
    rho = np.array([spearman(X[:, j], X[:, dropped]) for j in kept])
    leader, follower = np.nonzero(np.abs(rho) > FOLLOWS_FROM)
    name_of = np.array(names, object)
    return pd.DataFrame(
        {
            "selected": name_of[kept[leader]],
            "dropped": name_of[dropped[follower]],
            "spearman": rho[leader, follower],
        }
    )
