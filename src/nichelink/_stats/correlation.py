"""Rank correlations, with missing values."""

import numpy as np
import pandas as pd

from nichelink._utils.groups import ratio
from nichelink._utils.types import Array

FOLLOWS_FROM = 0.75
_MIN_ROWS = 5


def spearman(x: Array, Y: Array) -> Array:
    """Correlate `x` with each column of `Y`, over the rows that have both."""
    both = ~np.isnan(x)[:, None] & ~np.isnan(Y)
    middle = (both.sum(axis=0) + 1) / 2
    a, b = (
        np.nan_to_num(pd.DataFrame(np.where(both, values, np.nan)).rank().to_numpy() - middle)
        for values in (x[:, None], Y)
    )
    return ratio(
        (a * b).sum(axis=0), np.sqrt((a * a).sum(axis=0) * (b * b).sum(axis=0)) * (both.sum(axis=0) >= _MIN_ROWS)
    )


def follower_network(X: Array, selected: Array, names: list[str]) -> pd.DataFrame:
    """Link each selected feature to the dropped ones that follow it closely."""
    dropped = np.flatnonzero(~selected)
    rho = np.array([spearman(X[:, j], X[:, dropped]) for j in np.flatnonzero(selected)])
    leader, follower = np.nonzero(np.abs(rho) > FOLLOWS_FROM)
    text = np.array(names, object)
    return pd.DataFrame(
        {"selected": text[selected][leader], "dropped": text[dropped][follower], "spearman": rho[leader, follower]}
    )
