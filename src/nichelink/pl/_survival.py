"""Survival."""

from textwrap import fill

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from nichelink import get
from nichelink._results import store
from nichelink._results.tables import table_of
from nichelink._utils.types import Data
from nichelink.pl._style import finish, forest, format_p, legend, new_axes, palette


def hazard_ratios(
    data: Data, key: str = "survival", *, n: int = 15, table_key: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the hazard ratios of the features with the smallest p-values, with 95% intervals and adjusted p-values.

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
    >>> ax = nl.pl.hazard_ratios(tiles)
    """
    params = store.read(data, table_key, key, "tl.survival")["params"]
    table = get.tests(data, key, table_key=table_key).dropna(subset="pvalue").head(n).sort_values("effect")
    if not len(table):
        raise ValueError(f"No feature of {key!r} was tested. nl.get.tests gives the reasons.")
    ax = forest(
        ax,
        table["feature"],
        table[["effect", "low", "high"]].to_numpy() / np.log(2),
        [f"{p:.2g}" for p in table["padj"]],
        "Adjusted p",
    )
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    ax.xaxis.set_major_formatter(lambda power, _: f"{2.0**power:.3g}")
    ax.set_xlabel("Hazard ratio per SD")
    return finish(ax, params)


def kaplan_meier(
    data: Data,
    groupby: str,
    *,
    n_groups: int = 2,
    key: str = "survival",
    table_key: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw survival curves with the numbers at risk. For a feature, the p-values are the Cox model's, not the split's.

    Parameters
    ----------
    data
        The table that holds the result.
    groupby
        A feature of the survival analysis, or an ``obs`` column of classes.
    n_groups
        The number of equally large groups into which to split a feature: 2 splits at the median.
    key
        The result's key.
    table_key
        The table to use, when `data` is a SpatialData.
    ax
        The axes to draw on.

    Examples
    --------
    >>> ax = nl.pl.kaplan_meier(tiles, "CD8 T: proportion")
    """
    params = store.read(data, table_key, key, "tl.survival")["params"]
    curves = get.kaplan_meier(data, groupby, n_groups=n_groups, key=key, table_key=table_key)
    colors = palette(table_of(data, table_key), groupby, list(curves["group"].unique()))
    end = curves["time"].max() or 1
    ticks = [tick for tick in MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]).tick_values(0, end) if tick <= end]
    ax = new_axes(ax, 5, 3.8 + 0.2 * len(colors))

    def below(text: str, line: int, x: float, **style: object) -> None:
        ax.annotate(
            text,
            (x, 0),
            (style.pop("shift", 0), -44 - 13 * line),
            xycoords=("data", "axes fraction"),
            textcoords="offset points",
            fontsize="small",
            annotation_clip=False,
            **style,
        )

    below("At risk", 0, 0, ha="right", shift=-14)
    for line, (group, curve) in enumerate(curves.groupby("group", sort=False), 1):
        ax.step(curve["time"], curve["survival"], where="post", color=colors[group])
        censored = curve[curve["censored"] > 0]
        ax.plot(censored["time"], censored["survival"], "|", color=colors[group])
        below(group, line, 0, ha="right", color=colors[group], shift=-14)
        for tick in ticks:
            below(str(np.max(curve["at_risk"][curve["time"] >= tick].to_numpy(), initial=0)), line, tick, ha="center")
    test = get.tests(data, key, table_key=table_key).set_index("feature").reindex([groupby]).iloc[0]
    title = fill(groupby, 48) + (
        "" if np.isnan(test["pvalue"]) else f"\nCox {format_p(test['pvalue'])}, adjusted {test['padj']:.2g}"
    )
    legend(ax, colors, marker="-", loc="lower left")
    ax.set(
        xlabel=params["time_key"],
        ylabel="Survival",
        title=title,
        xticks=ticks,
        xlim=(-0.02 * end, 1.03 * end),
        ylim=(0, 1.03),
    )
    return finish(ax, params)
