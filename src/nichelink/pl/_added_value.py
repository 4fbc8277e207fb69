"""Results of `tl.added_value`."""

import numpy as np
from matplotlib.axes import Axes

from nichelink import get
from nichelink._utils.types import Data
from nichelink.pl._marks import forest
from nichelink.pl._predict import metric_label
from nichelink.pl._style import finish, format_p, new_axes


def added_value(data: Data, key: str = "added_value", *, table_key: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw what each kind of feature adds, with its 95% interval, the score that it reaches and its p-value.

    Parameters
    ----------
    data
        The table that holds the result.
    key
        The result's key.
    table_key
        The table to use, when `data` is a SpatialData.
    ax
        The axes to draw on.

    Examples
    --------
    >>> ax = nl.pl.added_value(tiles)
    """
    steps = get.added_value(data, key, table_key=table_key).query("n_features > 0")
    metric = metric_label(steps["metric"].iloc[0])
    names = [step.capitalize() if i == 0 else f"+ {step}" for i, step in enumerate(steps["step"])]
    # Rows are drawn from the bottom up, and the first step belongs on top.
    steps = steps.set_axis(names).iloc[::-1]
    notes = [
        f"{score:.2f}" + ("" if np.isnan(pvalue) else f", {format_p(pvalue)}")
        for score, pvalue in zip(steps["score"], steps["pvalue"], strict=True)
    ]
    ax = new_axes(ax, 5.2, 2.1)
    forest(ax, steps[["gain", "low", "high"]], notes=notes, heading=metric)
    ax.set_xlabel(f"Gain in held-out {metric}")
    return finish(ax)
