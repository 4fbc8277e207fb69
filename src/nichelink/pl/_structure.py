"""Tissue structure: RCNs, Ripley's curves, colocalisation and region tables."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nichelink import get
from nichelink._data.cohort import Cohort
from nichelink._data.columns import column
from nichelink._data.factors import factor
from nichelink._data.regions import WINDOW_COLUMNS
from nichelink._results import store
from nichelink._results.tables import table_of
from nichelink._utils.checks import as_list
from nichelink._utils.types import Data, Mask
from nichelink.get._ripley import Curve
from nichelink.pl._cohort import composition
from nichelink.pl._spatial import spatial
from nichelink.pl._style import BLUE, FAINT, GREY, ORANGE, finish, heatmap, legend, new_axes, new_panels, palette


def elbow(data: Data, key: str = "rcn", *, table_key: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the inertia for each number of RCNs, and mark the one chosen.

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
    >>> ax = nl.pl.elbow(cells)
    """
    entry = store.read(data, table_key, key, "tl.rcn")
    inertia, chosen = (
        store.part(entry, "elbow", "Run nl.tl.rcn with `n_clusters=None`."),
        entry["params"]["n_clusters"],
    )
    stability = get.rcn(data, key, table_key=table_key)["stability"].iloc[0]
    ax = new_axes(ax)
    ax.plot(np.arange(1, len(inertia) + 1), inertia, "o-", color=BLUE, markersize=4)
    ax.axvline(chosen, color=ORANGE, zorder=0)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    title = f"{chosen} RCNs" + ("" if np.isnan(stability) else f", stability {stability:.2f}")
    ax.set(xlabel="Number of RCNs", ylabel="Inertia per cell", ylim=(0, None), title=title)
    return finish(ax)


def rcn_composition(data: Data, key: str = "rcn", *, table_key: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw each label's share of each RCN. A star marks an RCN that is mostly one patient's.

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
    >>> ax = nl.pl.rcn_composition(cells)
    """
    shares, clusters = get.rcn_centroids(data, key, table_key=table_key), get.rcn(data, key, table_key=table_key)
    sizes = clusters["n_cells"] / clusters["n_cells"].sum()
    shares.index = [f"{name}{'*' * int(clusters['one_patient'][name])} ({size:.0%})" for name, size in sizes.items()]
    return finish(heatmap(ax, shares, "Share", limit=None))


def rcn_shares(
    data: Data,
    key: str = "rcn",
    *,
    groupby: str | None = None,
    by: Literal["patient", "image"] = "patient",
    table_key: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each patient's RCNs as a stacked bar.

    Parameters
    ----------
    data
        A cell table with RCNs.
    key
        The result's key.
    groupby
        An outcome by which to group the bars.
    by
        Whether bars are patients or images.
    table_key
        The table to use, when `data` is a SpatialData.
    ax
        The axes to draw on.

    Examples
    --------
    >>> ax = nl.pl.rcn_shares(cells, groupby="response")
    """
    return composition(data, key, by=by, groupby=groupby, table_key=table_key, ax=ax)


def rcn_map(
    data: Data,
    key: str = "rcn",
    *,
    image: str | None = None,
    tile_key: str = "tile",
    table_key: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw one image's RCNs, with the grid of its tiles if it has any.

    Parameters
    ----------
    data
        A cell table with RCNs.
    key
        The result's key.
    image
        The image's name. By default, the first.
    tile_key
        The key of the tiles.
    table_key
        The table to use, when `data` is a SpatialData.
    ax
        The axes to draw on.

    Examples
    --------
    >>> ax = nl.pl.rcn_map(cells, image="P01_1")
    """
    ax = spatial(data, key, image=image, table_key=table_key, ax=ax)
    if tile_key in table_of(data, table_key).uns:
        tiles = store.read(data, table_key, tile_key, "pp.tile")["tiles"]
        windows = tiles.loc[tiles["image"] == ax.get_title(), WINDOW_COLUMNS].to_numpy()
        corners = windows[:, [[0, 2], [1, 2], [1, 3], [0, 3]]]
        ax.add_collection(PolyCollection(corners, facecolors="none", edgecolors="black", linewidths=0.7), autolim=False)
    return ax


def ripley(
    data: Data,
    center: str,
    neighbor: str,
    *,
    groupby: str | None = None,
    statistic: Curve = "delta_l",
    key: str = "ripley",
    table_key: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a pair's mean curve in each group, with a 95% band from resampling patients.

    Dashed lines are random labelling, and the dotted one a Poisson process.

    Parameters
    ----------
    data
        The table that holds the result.
    center, neighbor
        The labels.
    groupby
        An ``obs`` column, such as the outcome.
    statistic
        ``"delta_l"``, ``"L"`` or ``"K"``.
    key
        The result's key.
    table_key
        The table to use, when `data` is a SpatialData.
    ax
        The axes to draw on.

    Examples
    --------
    >>> ax = nl.pl.ripley(cells, "CD8 T", "Tumor", groupby="response")
    """
    curves = get.ripley_curves(
        data, center, neighbor, groupby=groupby, statistic=statistic, key=key, table_key=table_key
    )
    colors = palette(table_of(data, table_key), groupby or "", list(curves["group"].unique()))
    ax = new_axes(ax, 5.8)
    labels = {}
    for group, curve in curves.groupby("group", sort=False):
        ax.fill_between(curve["radius"], curve["low"], curve["high"], color=colors[group], alpha=0.2, linewidth=0)
        ax.plot(curve["radius"], curve["mean"], color=colors[group], marker="o" if len(curve) < 6 else None)
        ax.plot(
            curve["radius"],
            curve["null"],
            color=GREY if statistic == "delta_l" else colors[group],
            linestyle="--",
            linewidth=0.8,
        )
        labels[f"{group} ({curve['n_patients'].max()} patients)"] = colors[group]
    if statistic != "delta_l":
        radii = curves["radius"].unique()
        ax.plot(radii, radii if statistic == "L" else np.pi * radii**2, color="black", linestyle=":", linewidth=0.8)
    legend(ax, labels, groupby, marker="-")
    ylabel = {"delta_l": "ΔL (µm)", "L": "L (µm)", "K": "K (µm²)"}[statistic]
    ax.set(xlabel="Radius (µm)", ylabel=ylabel, title=f"{neighbor} around {center}")
    return finish(ax)


def colocalization(
    data: Data,
    key: str = "colocalization",
    *,
    compartment: str | None = None,
    table_key: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each pair's log2 enrichment, averaged over patients. Grey pairs are too rare to judge.

    Parameters
    ----------
    data
        The table that holds the result.
    key
        The result's key.
    compartment
        Use only this compartment.
    table_key
        The table to use, when `data` is a SpatialData.
    ax
        The axes to draw on.

    Examples
    --------
    >>> ax = nl.pl.colocalization(cells)
    """
    means = get.mean_enrichment(data, key, compartment=compartment, table_key=table_key)
    ax = heatmap(ax, means, "log2 observed / expected", limit=max(0.5, means.abs().stack().quantile(0.95)))
    radius = store.read(data, table_key, key, "tl.colocalization")["params"]["radius"]
    ax.set_title(f"Pairs within {radius:g} µm" + (f", in {compartment}" if compartment else ""))
    return finish(ax)


def region_heatmap(
    data: Data,
    groupby: str | Sequence[str] = (),
    *,
    mask_var: Mask = None,
    n_features: int = 40,
    table_key: str | None = None,
) -> Figure:
    """Draw a region table, standardised and clustered, under bars that give each region's outcomes.

    Parameters
    ----------
    data
        A region table.
    groupby
        One or more ``obs`` columns of classes.
    mask_var
        The features to choose from: booleans, the name of such a column, or a list of features.
    n_features
        The most features to show. Those with the fewest missing values come first.
    table_key
        The table to use, when `data` is a SpatialData.

    Examples
    --------
    >>> figure = nl.pl.region_heatmap(tiles, ["response", "batch"])
    """
    adata = Cohort(data, table_key).adata
    scores = get.clustered(data, mask_var=mask_var, n_features=n_features, table_key=table_key)
    keys = as_list(groupby)
    size = 7.5 + 0.065 * scores.columns.str.len().max(), 1.2 + 0.17 * max(scores.shape[1] + len(keys), 18)
    figure, (ax,) = new_panels(1, 1, *size)
    heatmap(ax, scores.T, "z-score", limit=2.5, square=False)
    ax.set(xticks=[], xlabel=f"{len(scores):,} regions")
    entries: dict[str, str] = {}
    height = 1 / max(scores.shape[1], 18)
    for i, key in enumerate(keys):
        codes, names = factor(column(adata, key)).used()
        colors = palette(adata, key, names, skip=len(entries))
        bar = ax.inset_axes((0, 1.01 + 1.1 * height * (len(keys) - 1 - i), 1, height))
        bar.imshow(
            to_rgba_array([*colors.values(), FAINT])[codes[scores.index]][None], aspect="auto", interpolation="nearest"
        )
        bar.set(xticks=[], yticks=[0], yticklabels=[key], frame_on=False)
        bar.tick_params(length=0, labelsize="small")
        entries |= {f"{key}: {name}": color for name, color in colors.items() if len(names) <= 10}
    legend(ax, entries, marker="s", loc="upper left", bbox_to_anchor=(1.01, 1.06))
    return finish(figure)
