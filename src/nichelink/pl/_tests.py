"""Differences between groups."""

from textwrap import fill

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, to_rgba_array

from nichelink import get
from nichelink._data.cohort import Cohort
from nichelink._data.inputs import read_inputs
from nichelink._results import store
from nichelink._spatial.families import FAMILIES
from nichelink._utils.checks import require_key
from nichelink._utils.types import Data, Mask
from nichelink.pl._style import BLUE, GREY, ORANGE, colorbar, finish, legend, name_ticks, new_axes, palette

_MAX_POINTS = 20_000


def _contrast(data: Data, key: str, contrast: str | None, table_key: str | None) -> tuple[pd.DataFrame, dict]:
    """Return one contrast's tested rows, by default those of the first."""
    entry = store.read(data, table_key, key, "tl.compare", "tl.survival")
    contrasts = list(entry["tests"]["contrast"].unique())
    require_key(contrast or contrasts[0], contrasts, "the contrasts")
    table = get.tests(data, key, table_key=table_key).dropna(subset="pvalue")
    table = table[table["contrast"] == (contrast or contrasts[0])]
    if not len(table):
        raise ValueError(f"No feature of {key!r} was tested. nl.get.tests gives the reasons.")
    return table, entry["params"]


def volcano(
    data: Data,
    key: str = "compare",
    *,
    contrast: str | None = None,
    alpha: float = 0.05,
    n_labels: int = 8,
    table_key: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each feature's effect against its p-value, and number the strongest.

    The effect is the log2 fold change where all features have one. Otherwise their units differ, and it is in SDs of
    the feature.

    Parameters
    ----------
    data
        The table that holds the result.
    key
        The result's key.
    contrast
        By default, the first.
    alpha
        Colour the features whose adjusted p-value is at most this.
    n_labels
        The number of features to name.
    table_key
        The table to use, when `data` is a SpatialData.
    ax
        The axes to draw on.

    Examples
    --------
    >>> ax = nl.pl.volcano(tiles, "compare")
    """
    table, params = _contrast(data, key, contrast, table_key)
    if "hazard_ratio" in table:
        x, xlabel = table["effect"], "Log hazard ratio per SD"
    elif (table["fold_change"] > 0).all():
        x, xlabel = np.log2(table["fold_change"]), "log2 fold change"
    else:
        x, xlabel = table["standardized"], "Effect in SDs of the feature"
    y = -np.log10(table["pvalue"].clip(lower=1e-300))
    colors = np.where(table["padj"] > alpha, "#bbbbbb", np.where(table["effect"] > 0, ORANGE, BLUE))
    named = table["feature"][:n_labels]
    ax = new_axes(ax, 4.4 + 0.062 * min(48, max(map(len, named), default=0)), 3.8)
    ax.scatter(x, y, s=14, c=colors, linewidths=0, rasterized=len(table) > 2_000)
    # Long names would cover the points, so the points get numbers and the names a list.
    for i, row in enumerate(named.index):
        ax.annotate(
            str(i + 1),
            (x[row], y[row]),
            (3 if i % 2 else -3, 2),
            textcoords="offset points",
            fontsize="x-small",
            ha="left" if i % 2 else "right",
        )
    names = {fill(f"{i + 1}  {name}", 50, subsequent_indent="    "): colors[i] for i, name in enumerate(named)}
    legend(ax, names, f"Coloured: adjusted p ≤ {alpha:g}")
    ax.axvline(0, color=GREY, linewidth=0.6, zorder=0)
    ax.set(xlabel=xlabel, ylabel="−log10 p", title=table["contrast"].iloc[0], xmargin=0.08, ymargin=0.08)
    return finish(ax, params)


def pair_effects(
    data: Data,
    key: str = "compare",
    *,
    family: str | None = None,
    radius: float | None = None,
    contrast: str | None = None,
    alpha: float = 0.05,
    table_key: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a bubble per centre and neighbour: its colour is the effect, and its size the evidence.

    A black ring marks an adjusted p-value of at most `alpha`.

    Parameters
    ----------
    data
        A region table that holds the result.
    key
        The result's key.
    family
        A family of pair features. By default, that of the strongest.
    radius
        By default, the smallest. With `max_t`, each pair's strongest.
    contrast
        By default, the first.
    alpha
        The level for the rings.
    table_key
        The table to use, when `data` is a SpatialData.
    ax
        The axes to draw on.

    Examples
    --------
    >>> ax = nl.pl.pair_effects(tiles, "compare")
    """
    table, params = _contrast(data, key, contrast, table_key)
    if "center" not in table or table["neighbor"].isna().all():
        raise ValueError(f"{key!r} has no pair features. Compare a table from nl.tl.region_features that has some.")
    table = table.dropna(subset="neighbor")
    family = family or table["family"].iloc[0]
    require_key(family, set(table["family"]), "the tested families of pairs")
    table, title = table[table["family"] == family], family
    if table["radius"].notna().any() and (radius is not None or not params.get("max_t")):
        radius = table["radius"].min() if radius is None else radius
        require_key(radius, set(table["radius"]), "the radii")
        table, title = table[table["radius"] == radius], f"{family}, {radius:g} µm"
    if family in FAMILIES and FAMILIES[family].symmetric:  # Only one direction was tested.
        mirrored = table.rename(columns={"center": "neighbor", "neighbor": "center"})
        table = pd.concat([table, mirrored]).drop_duplicates(["center", "neighbor"])
    order = store.read(data, table_key, key, "tl.compare", "tl.survival")["tests"]["center"].dropna().unique()
    labels = pd.Index(dict.fromkeys([*order, *table["neighbor"]]).keys())
    labels = labels[labels.isin([*table["center"], *table["neighbor"]])]

    step, margin = min(0.42, 7.5 / len(labels)), 0.07 * labels.str.len().max()
    ax = new_axes(ax, 2 + margin + step * max(len(labels), 7), 1.2 + margin + step * max(len(labels), 7))
    largest = (62 * step) ** 2

    def area(pvalue: pd.Series) -> pd.Series:
        return largest * (0.05 + 0.95 * np.minimum(-np.log10(pvalue.clip(lower=1e-300)) / 4, 1))

    bubbles = ax.scatter(
        labels.get_indexer(table["neighbor"]),
        labels.get_indexer(table["center"]),
        s=area(table["pvalue"]),
        c=table["effect"],
        cmap="RdBu_r",
        norm=CenteredNorm(halfrange=table["effect"].abs().quantile(0.98)),
        edgecolors=np.where(table["padj"] <= alpha, "black", "#cccccc"),
        linewidths=np.where(table["padj"] <= alpha, 1.2, 0.4),
    )
    for axis in (ax.xaxis, ax.yaxis):
        name_ticks(axis, np.arange(len(labels)), labels)
    ax.set(
        xlim=(-0.6, len(labels) - 0.4),
        ylim=(len(labels) - 0.4, -0.6),
        xlabel="Neighbour",
        ylabel="Centre",
        aspect="equal",
    )
    ax.set_title(f"{table['contrast'].iloc[0]}\n{title}")
    colorbar(ax, bubbles, "Effect", height=1.3)
    shown = pd.Series([0.1, 0.01, 0.001])
    handles = [ax.scatter([], [], s=size, color="#bbbbbb") for size in area(shown)]
    ax.legend(
        handles,
        map(str, shown),
        title="p",
        frameon=False,
        fontsize="small",
        loc="upper left",
        bbox_to_anchor=(1, 1.03),
        labelspacing=1,
    )
    return finish(ax, params)


def feature(
    data: Data,
    feature: str,
    groupby: str,
    *,
    layer: str | None = None,
    use_rep: str | None = None,
    mask_obs: Mask = None,
    table_key: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw one feature's rows for each patient, with the patient's mean as a bar and the group's as a dashed line.

    Parameters
    ----------
    data
        A region or cell table. Of more than 20,000 rows, that many are drawn, but the means are of all.
    feature
        The feature's name.
    groupby
        The ``obs`` column of the groups.
    layer
        Read this layer instead of ``X``.
    use_rep
        Read the feature from this key of ``obsm``.
    mask_obs
        The rows to use: booleans, or the name of such a column.
    table_key
        The table to use, when `data` is a SpatialData.
    ax
        The axes to draw on.

    Examples
    --------
    >>> ax = nl.pl.feature(tiles, "CD8 T: proportion", "response")
    """
    cohort = Cohort(data, table_key)
    inputs = read_inputs(
        cohort,
        groupby,
        layer=layer,
        use_rep=use_rep,
        mask_obs=mask_obs,
        mask_var=[feature],
        reference=None,
        transform="none",
        unit="patient",
    )
    if not inputs.outcome.classes:
        raise ValueError(f"{groupby!r} is a number. Make it categorical, to draw groups.")
    rows = pd.DataFrame(
        {
            "group": inputs.outcome.values.astype(int),
            "patient": inputs.patients.codes,
            "value": inputs.features.values[:, 0],
        }
    ).dropna()
    if not len(rows):
        raise ValueError(f"{feature!r} is missing in every selected row.")
    means = rows.groupby(["group", "patient"], as_index=False)["value"].mean().sort_values(["group", "value"])
    means["place"] = np.arange(len(means)) + means["group"]
    rows = rows.sample(min(len(rows), _MAX_POINTS), random_state=0).merge(means.drop(columns="value"))

    colors = palette(cohort.adata, groupby, inputs.outcome.classes)
    ax = new_axes(ax, float(np.clip(0.2 * len(means), 2.5, 9)) + 2, 3.6)
    jitter = np.random.default_rng(0).uniform(-0.28, 0.28, len(rows))
    shades = to_rgba_array(list(colors.values()), 0.6)[rows["group"]]
    ax.scatter(
        rows["place"] + jitter,
        rows["value"],
        s=np.clip(6_000 / len(rows), 1.5, 16),
        c=shades,
        linewidths=0,
        rasterized=len(rows) > 2_000,
    )
    ax.hlines(means["value"], means["place"] - 0.4, means["place"] + 0.4, color="black", linewidth=1.4)
    for code, group in means.groupby("group"):
        ends = group["place"].min() - 0.5, group["place"].max() + 0.5
        ax.hlines(group["value"].mean(), *ends, color=list(colors.values())[code], linestyle="--", linewidth=1)
    name_ticks(ax.xaxis, means["place"].to_numpy(), np.array(inputs.patients.names)[means["patient"]])
    legend(ax, colors, groupby)
    ax.set(xlabel="Patient", ylabel=fill(feature, 36), xmargin=0.01)
    return finish(ax)


def calibration_check(
    data: Data, key: str = "compare", *, table_key: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw a comparison's p-values on shuffled patient labels. A calibrated test gives a flat histogram.

    Parameters
    ----------
    data
        The table that holds the result.
    key
        The key of a comparison that was run with `n_shuffles`.
    table_key
        The table to use, when `data` is a SpatialData.
    ax
        The axes to draw on.

    Examples
    --------
    >>> ax = nl.pl.calibration_check(tiles, "compare")
    """
    check, entry = (
        get.calibration_check(data, key, table_key=table_key),
        store.read(data, table_key, key, "tl.compare"),
    )
    shares = entry["null_pvalues"] / max(1, entry["null_pvalues"].sum())
    ax = new_axes(ax)
    ax.bar(np.arange(20) / 20, shares, 0.047, align="edge", color=[ORANGE] + ["#bbbbbb"] * 19)
    ax.axhline(0.05, color="black", linestyle="--", linewidth=0.8)
    title = f"{check['false_positive_rate']:.1%} false positives in {check['n_shuffles']:.0f} shuffles"
    ax.set(xlabel="p-value on shuffled patient labels", ylabel="Share of tests", title=title, xlim=(0, 1))
    return finish(ax, entry["params"])
