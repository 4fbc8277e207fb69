"""The labels' shares in each patient or image."""

from typing import Literal

import numpy as np
from matplotlib.axes import Axes

from nichelink import get
from nichelink._data.cohort import Cohort
from nichelink._data.columns import column
from nichelink._data.factors import Factor, factor
from nichelink._utils.groups import first_rows, is_constant_within
from nichelink._utils.types import Array, Data
from nichelink.get._composition import UNLABELLED
from nichelink.pl._marks import name_groups
from nichelink.pl._style import FAINT, LEGEND_ROWS, bars_width, finish, legend, name_ticks, new_axes, palette

_TOUCHING_FROM = 100
"""With this many bars, gaps between them would only show as stripes."""


def composition(
    data: Data,
    cluster_key: str,
    *,
    by: Literal["patient", "image"] = "patient",
    groupby: str | None = None,
    marker: str | None = None,
    counts: bool = False,
    table_key: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each patient's or image's cells as a stacked bar.

    Parameters
    ----------
    data
        A cell table.
    cluster_key
        A column of labels in ``obs``, such as ``"phenotype"`` or ``"rcn"``, or a table of shares in ``obsm``.
    by
        Whether bars are patients or images.
    groupby
        An outcome by which to group the bars.
    marker
        Count only the cells positive for this marker.
    counts
        Stack numbers of cells instead of shares.
    table_key
        The table to use, when `data` is a SpatialData.
    ax
        The axes to draw on.

    Examples
    --------
    >>> ax = nl.pl.composition(cells, "phenotype", groupby="response")
    """
    cohort = Cohort(data, table_key)
    if cluster_key not in cohort.adata.obs and cohort.labels(cluster_key).overlap:
        raise ValueError(f"Cells have several labels of {cluster_key!r}. Only exclusive labels can be stacked.")
    shares = get.composition(data, cluster_key, by=by, marker=marker, counts=counts, table_key=table_key).fillna(0)
    shares = shares.loc[:, shares.any()]
    groups = Factor(np.zeros(len(shares), int), []) if groupby is None else _group_of_bars(cohort, by, groupby)
    order = np.argsort(groups.codes, kind="stable")
    shares, group = shares.iloc[order], groups.codes[order]
    gap_between_groups = max(0.8, len(shares) / 40)
    places = np.arange(len(shares)) + group * gap_between_groups

    colors = palette(cohort.adata, cluster_key, [name for name in shares if name != UNLABELLED])
    if UNLABELLED in shares:
        colors[UNLABELLED] = FAINT
    legend_width = 2.5 if len(colors) <= LEGEND_ROWS else 5
    ax = new_axes(ax, bars_width(len(shares)) + legend_width, 4)
    tops = shares.cumsum(axis=1)
    bottoms = tops - shares
    for name in shares:
        _draw_layer(ax, places, bottoms[name].to_numpy(), tops[name].to_numpy(), colors[name])
    name_groups(ax, {name: places[group == code] for code, name in enumerate(groups.names)})

    name_ticks(ax.xaxis, places, shares.index)
    quantity = "Number" if counts else "Share"
    ylabel = f"{quantity} of {marker}+ cells" if marker else f"{quantity} of cells"
    ax.set(xlabel=by.capitalize(), ylabel=ylabel, ylim=(0, None if counts else 1), xmargin=0.01)
    legend(ax, dict(reversed(colors.items())), cluster_key, marker="s")
    return finish(ax)


def _group_of_bars(cohort: Cohort, by: str, groupby: str) -> Factor:
    """Return each bar's group. Bars without one come last, as a group of their own."""
    bars = cohort.patients if by == "patient" else cohort.images
    codes, names = factor(column(cohort.adata, groupby))
    if not is_constant_within(codes, bars.codes):
        cure = " Try by='image'." if by == "patient" else ""
        raise ValueError(f"{groupby!r} varies within one {by}, so it can't group the bars.{cure}")
    codes = codes[first_rows(bars.codes, len(bars.names))].astype(int)
    return Factor(np.where(codes < 0, len(names), codes), [*names, "missing"]).used()


def _draw_layer(ax: Axes, places: Array, bottoms: Array, tops: Array, color: str) -> None:
    """Draw one label's part of every bar as one stepped shape, which stays quick for thousands of bars."""
    half_width = 0.43 if len(places) < _TOUCHING_FROM else 0.4999
    edges = np.column_stack([places - half_width, places + half_width]).ravel()
    # Every second step is the gap between two bars, and has no height.
    lower, upper = np.zeros((2, len(edges) - 1))
    lower[::2] = bottoms
    upper[::2] = tops
    ax.stairs(upper, edges, baseline=lower, fill=True, color=color, linewidth=0)
