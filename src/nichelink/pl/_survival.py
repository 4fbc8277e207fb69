"""Results of `tl.survival`."""

from textwrap import fill

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from nichelink import get
from nichelink._results.tables import table_of
from nichelink._utils.checks import require_count
from nichelink._utils.types import Data
from nichelink.pl._marks import forest
from nichelink.pl._style import finish, format_p, legend, new_axes, palette

# The table of numbers at risk, in points.
_TABLE_BELOW_AXES = 44
_LINE_HEIGHT = 13
_NAME_INDENT = 14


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
    require_count("n", n, 1)
    params = get.settings(data, key, table_key=table_key)
    table = get.tests(data, key, table_key=table_key).dropna(subset="pvalue")
    table = table.head(n).sort_values("effect").set_index("feature")
    if not len(table):
        raise ValueError(f"No feature of {key!r} was tested. nl.get.tests gives the reasons.")

    # The axis is in doublings, so that whole ticks are named 0.5, 1, 2, 4 and so on.
    doublings = table[["effect", "low", "high"]] / np.log(2)
    ax = forest(ax, doublings, notes=[f"{padj:.2g}" for padj in table["padj"]], heading="Adjusted p")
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
    params = get.settings(data, key, table_key=table_key)
    curves = get.kaplan_meier(data, groupby, n_groups=n_groups, key=key, table_key=table_key)
    colors = palette(table_of(data, table_key), groupby, list(curves["group"].unique()))
    end = curves["time"].max() or 1
    ticks = MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]).tick_values(0, end)
    ticks = ticks[ticks <= end]

    ax = new_axes(ax, 5, 3.8 + 0.2 * len(colors))
    _write_below(ax, "At risk", line=0)
    for line, (group, curve) in enumerate(curves.groupby("group", sort=False), 1):
        ax.step(curve["time"], curve["survival"], where="post", color=colors[group])
        censored = curve[curve["censored"] > 0]
        ax.plot(censored["time"], censored["survival"], "|", color=colors[group])
        _write_below(ax, group, line, color=colors[group])
        for tick in ticks:
            # Those at risk at a tick are those at risk at the next time on the curve.
            later = curve.loc[curve["time"] >= tick, "at_risk"]
            _write_below(ax, str(max(later, default=0)), line, time=tick)

    title = fill(groupby, 48)
    tests = get.tests(data, key, table_key=table_key).dropna(subset="pvalue").set_index("feature")
    if groupby not in tests.index:  # It is not its pair's strongest radius.
        tests = get.tests(data, key, by_radius=True, table_key=table_key).dropna(subset="pvalue").set_index("feature")
    if groupby in tests.index:
        title += f"\nCox {format_p(tests.loc[groupby, 'pvalue'])}, adjusted {tests.loc[groupby, 'padj']:.2g}"
    legend(ax, colors, marker="-", loc="lower left")
    time_key = params["time_key"]
    time_label = time_key if isinstance(time_key, str) else f"Days from {time_key[0]} to {time_key[1]}"
    ax.set(xlabel=time_label, ylabel="Survival", title=title)
    ax.set(xticks=ticks, xlim=(-0.02 * end, 1.03 * end), ylim=(0, 1.03))
    return finish(ax, params)


def _write_below(ax: Axes, text: str, line: int, *, time: float | None = None, color: str | None = None) -> None:
    """Write in the table under the axes: at a time, or else as the name of the line."""
    is_name = time is None
    ax.annotate(
        text,
        xy=(0 if is_name else time, 0),
        xycoords=("data", "axes fraction"),
        xytext=(-_NAME_INDENT if is_name else 0, -_TABLE_BELOW_AXES - _LINE_HEIGHT * line),
        textcoords="offset points",
        ha="right" if is_name else "center",
        color=color,
        fontsize="small",
        annotation_clip=False,
    )
