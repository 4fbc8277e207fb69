"""The OPLS model, and its diagnostics."""

from functools import reduce

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nichelink import get
from nichelink._data.columns import row_values
from nichelink._results import store
from nichelink._results.frames import column_names
from nichelink._results.tables import table_of
from nichelink._utils.checks import require_key
from nichelink._utils.parallel import chunks
from nichelink._utils.types import Data
from nichelink.pl._style import BLUE, GREY, default_colors, finish, legend, new_axes, new_panels, scatter


def scores(
    data: Data, key: str = "opls", *, color: str | None = None, table_key: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw each row's predictive score against its first orthogonal score.

    These are training scores, so they separate better than new patients would. The metrics tell how well it holds.

    Parameters
    ----------
    data
        The table that holds the result.
    key
        The result's key.
    color
        An ``obs`` column or a ``var`` name. By default, the outcome.
    table_key
        The table to use, when `data` is a SpatialData.
    ax
        The axes to draw on.

    Examples
    --------
    >>> ax = nl.pl.scores(cells, "opls")
    """
    entry, adata = store.read(data, table_key, key, "tl.opls"), table_of(data, table_key)
    xy = get.scores(data, key, table_key=table_key).to_numpy()
    color = color or entry["params"]["outcome"]
    values = row_values(adata, color, entry["params"].get("layer")).iloc[~np.isnan(adata.obsm[key][:, 0])].rename(color)
    if color == entry["params"]["outcome"] and len(entry["params"]["classes"]):
        values = values.astype("category")
    shares = [f"({share:.0%} of the variance)" for share in entry["r2x_components"]]
    if xy.shape[1] == 1:
        xy, ylabel = np.column_stack([xy, np.arange(len(xy))]), "Row"
    else:
        ylabel = f"Orthogonal score {shares[1]}"
    ax = new_axes(ax, 5.6, 3.8)
    scatter(ax, xy[:, :2], values, adata, float(np.clip(12_000 / len(xy), 1.5, 30)))
    ax.axvline(0, color=GREY, linewidth=0.6)
    ax.set(xlabel=f"Predictive score {shares[0]}", ylabel=ylabel, title="OPLS scores")
    return finish(ax, entry["params"])


def vip_convergence(
    data: Data, key: str = "opls", *, n: int = 8, table_key: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw how the mean VIP of the strongest features settles as bootstraps are added.

    Parameters
    ----------
    data
        The table that holds the result.
    key
        The result's key.
    n
        The number of features.
    table_key
        The table to use, when `data` is a SpatialData.
    ax
        The axes to draw on.

    Examples
    --------
    >>> ax = nl.pl.vip_convergence(cells, "opls")
    """
    running = get.vip_convergence(data, key, table_key=table_key)
    features = get.importances(data, key, table_key=table_key)["feature"][:n]
    colors = dict(zip(features, default_colors(len(features)), strict=True))
    ax = new_axes(ax, 6.2)
    for feature, color in colors.items():
        ax.plot(running.index, running[feature], color=color)
    legend(ax, colors, marker="-")
    ax.set(xlabel="Bootstraps", ylabel="Mean signed VIP")
    return finish(ax, store.read(data, table_key, key, "tl.opls")["params"])


def count_distribution(
    data: Data, key: str = "neighborhoods", *, feature: str | None = None, table_key: str | None = None
) -> Figure:
    """Draw the neighbour counts above zero, raw and as log(1 + count), to show what the transform does.

    Parameters
    ----------
    data
        The table that holds the result.
    key
        The key of the neighbourhoods.
    feature
        One column of the counts. By default, all together.
    table_key
        The table to use, when `data` is a SpatialData.

    Examples
    --------
    >>> figure = nl.pl.count_distribution(cells)
    """
    store.read(data, table_key, key, "tl.neighborhoods")
    table = table_of(data, table_key).obsm[key]
    if feature is not None:
        require_key(feature, column_names(table), "the neighbourhoods")
        table = table.iloc[:, [column_names(table).index(feature)]]
    values = table.to_numpy()
    length = int(values.max(initial=1)) + 1
    # A part at a time, since `bincount` copies its input to 64 bits.
    parts = (values[rows].ravel(order="K") for rows in chunks(len(values), 2**20 / values.shape[1]))
    tally = reduce(np.add, (np.bincount(part, minlength=length) for part in parts))
    counts, shares = np.arange(1, len(tally)), tally[1:] / max(1, int(tally[1:].sum()))
    # Edges between whole numbers, so that no bar is high or low just from how many of them it spans.
    even, widening = (
        np.arange(0, len(tally) + len(tally) // 30 + 1, len(tally) // 30 + 1),
        np.geomspace(1, len(tally), 25),
    )
    figure, (raw, logged) = new_panels(2, 2, 3.4, 2.9)
    raw.hist(counts, even + 0.5, weights=shares, density=tally[1:].any(), color=BLUE)
    edges = np.log1p(np.unique(widening.round()) - 0.5)
    logged.hist(np.log1p(counts), edges, weights=shares, density=tally[1:].any(), color=BLUE)
    raw.set(xlabel="Count", ylabel="Density")
    logged.set(xlabel="log(1 + count)")
    figure.suptitle(f"{feature or 'All neighbour counts'}: the {tally[0] / tally.sum():.0%} of zeros are left out")
    return finish(figure)
