"""Features that move together."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nichelink import get
from nichelink._results import store
from nichelink._utils.types import Data
from nichelink.get._region_features import cluster_order
from nichelink.pl._style import BLUE, GREY, ORANGE, finish, heatmap, legend, new_axes, new_panels


def network(
    data: Data,
    key: str = "opls",
    *,
    n: int = 10,
    n_followers: int = 4,
    table_key: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the selected features on the left, linked to the dropped features that follow them on the right.

    A dot's colour is the sign of the feature's VIP. A dashed link is a negative correlation.

    Parameters
    ----------
    data
        The table that holds the result.
    key
        The key of an OPLS result with ``select="lasso"``.
    n
        The number of selected features, strongest first.
    n_followers
        The most followers to show for each.
    table_key
        The table to use, when `data` is a SpatialData.
    ax
        The axes to draw on.

    Examples
    --------
    >>> ax = nl.pl.network(tiles, "opls")
    """
    params = store.read(data, table_key, key, "tl.opls")["params"]
    links = get.network(data, key, table_key=table_key).sort_values("spearman", key=abs, ascending=False)
    leaders = (
        get.importances(data, key, table_key=table_key).query("selected").head(n).set_index("feature")["importance"]
    )
    right: dict[str, int] = {}
    left, drawn, line = {}, [], 0
    for leader in leaders.index:
        own = links[links["selected"] == leader].head(n_followers)
        new = [name for name in own["dropped"] if name not in right]
        right |= {name: line + i for i, name in enumerate(new)}
        left[leader] = line + max(len(new) - 1, 0) / 2
        line += max(len(new), 1)
        drawn += own.to_numpy().tolist()

    widths = [0.065 * max(map(len, names), default=10) for names in (left, right)]
    ax = new_axes(ax, 2.4 + sum(widths), 1.3 + 0.26 * line)
    for leader, follower, rho in drawn:
        ax.plot([0, 1], [left[leader], right[follower]], "-" if rho > 0 else "--", color=GREY, linewidth=1, zorder=0)
        ax.text(
            0.72,
            0.28 * left[leader] + 0.72 * right[follower],
            f"{rho:.2f}",
            fontsize="x-small",
            ha="center",
            va="center",
            backgroundcolor="white",
        )
    ax.scatter(np.zeros(len(left)), list(left.values()), 70, np.where(leaders > 0, ORANGE, BLUE))
    ax.scatter(np.ones(len(right)), list(right.values()), 50, "white", edgecolors=GREY)
    for x, names, align in ((-0.08, left, "right"), (1.08, right, "left")):
        for name, y in names.items():
            ax.text(x, y, name, ha=align, va="center", fontsize="small")
    low, high = (
        params["classes"] if len(params["classes"]) else (f"low {params['outcome']}", f"high {params['outcome']}")
    )
    legend(ax, {f"higher in {low}": BLUE, f"higher in {high}": ORANGE}, loc="upper center", bbox_to_anchor=(0.5, 0))
    ax.set(
        xlim=(-0.06, 1.06),
        ylim=(line - 0.4, -0.6),
        title="Selected features and their followers" if drawn else "No feature follows the selected ones",
    )
    ax.set_axis_off()
    return finish(ax, params)


def correlations(data: Data, key: str = "correlations", *, table_key: str | None = None) -> Figure:
    """Draw each group's correlations between features, in one shared order.

    Parameters
    ----------
    data
        The table that holds the result.
    key
        The result's key.
    table_key
        The table to use, when `data` is a SpatialData.

    Examples
    --------
    >>> figure = nl.pl.correlations(tiles)
    """
    entry, table = (
        store.read(data, table_key, key, "tl.correlations"),
        get.correlations(data, key, table_key=table_key),
    )
    groups = list(entry["params"]["classes"])
    order = table.columns[cluster_order(np.nan_to_num(entry["spearman"]).mean(axis=0))]
    side, margin = float(np.clip(0.2 * len(order), 2.2, 6)), 0.065 * order.str.len().max()
    figure, axes = new_panels(
        len(groups), 3, side + (margin + 1) / min(3, len(groups)), side + margin + 0.5, sharey=True
    )
    for ax, group in zip(axes, groups, strict=True):
        heatmap(ax, table.loc[group].loc[order, order], "Spearman" if ax is axes[-1] else None, limit=1, square=False)
        ax.set_title(group)
    return finish(figure, entry["params"])
