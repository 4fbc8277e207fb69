"""What all plots share: axes, colours and the handling of users' text."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colors import CenteredNorm, Normalize, to_hex, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text

from nichelink._data.factors import factor
from nichelink._utils.types import Array

Drawn = TypeVar("Drawn", Axes, Figure)

BLUE, ORANGE, GREY, FAINT = "#1f77b4", "#ff7f0e", "#666666", "#dddddd"
MAX_LEGEND = 40
_MAX_TICKS = 60
_RASTER_FROM = 2_000
_PIXELS_FROM = 100_000


def new_axes(ax: Axes | None, width: float = 4.2, height: float = 3.4) -> Axes:
    """Return the user's axes, or new ones of this size in inches."""
    if ax is None:
        ax = plt.subplots(figsize=(width, height), layout="compressed")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(False)
    return ax


def new_panels(n: int, n_columns: int, width: float, height: float, **shared: Any) -> tuple[Figure, list[Axes]]:
    """Return a figure of `n` panels, each of this size in inches."""
    n_columns = min(n, n_columns)
    n_rows = -(-n // n_columns)
    size = (width * n_columns, height * n_rows)
    figure, grid = plt.subplots(n_rows, n_columns, figsize=size, layout="constrained", squeeze=False, **shared)
    for ax in grid.flat[n:]:
        ax.remove()
    return figure, [new_axes(ax) for ax in grid.flat[:n]]


def inches(ax: Axes) -> Array:
    """Return the axes' width and height."""
    return ax.bbox.size / ax.figure.dpi


def finish(drawn: Drawn, params: Mapping[str, Any] | None = None) -> Drawn:
    """Mark a row-level result as such, and keep a ``$`` in a user's label from being read as a formula."""
    if params is not None and params.get("unit") == "row":
        ax = drawn if isinstance(drawn, Axes) else drawn.axes[0]
        ax.set_title(f"{ax.get_title()}\n(unit: row, not patient)".strip())
    for text in drawn.findobj(Text):
        if "\\mathdefault" not in text.get_text():  # matplotlib's own ticks on a log axis
            text.set_parse_math(False)
    return drawn


def default_colors(n: int) -> list[str]:
    """Return `n` colours that can be told apart."""
    paired = [to_hex(color) for color in colormaps["tab20"](range(20))]
    distinct = paired[::2] + paired[1::2] + [to_hex(color) for color in colormaps["tab20b"](range(20))]
    return distinct[:n] if n <= len(distinct) else [to_hex(color) for color in colormaps["turbo"](np.linspace(0, 1, n))]


def palette(adata: AnnData, key: str, names: Sequence[str], skip: int = 0) -> dict[str, str]:
    """Return the colour of each name, from ``uns[f"{key}_colors"]`` where the user or scanpy has set it.

    Otherwise the default colours are used, after the first `skip` of them.
    """
    levels = factor(adata.obs[key]).names if key in adata.obs else []
    if not set(names) <= set(levels):
        levels = list(names)
    chosen = list(adata.uns.get(f"{key}_colors", []))
    colors = dict(
        zip(levels, chosen if len(chosen) >= len(levels) else default_colors(skip + len(levels))[skip:], strict=False)
    )
    return {name: colors[name] for name in names}


def legend(ax: Axes, colors: Mapping[str, Any], title: str | None = None, marker: str = "o", **where: Any) -> None:
    """Name the colours, by default to the right of the axes."""
    if len(colors) > MAX_LEGEND:
        return
    style = {"linestyle": "-"} if marker == "-" else {"linestyle": "", "marker": marker}
    handles = [Line2D([], [], color=color, **style) for color in colors.values()]
    where = where or {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "borderaxespad": 0}
    ax.legend(
        handles,
        list(colors),
        title=title,
        frameon=False,
        fontsize="small",
        alignment="left",
        ncols=1 + (len(colors) > 20),
        handlelength=1.2,
        labelspacing=0.3,
        **where,
    )


def name_ticks(axis: Axis, places: Array, names: Iterable[str]) -> None:
    """Name the ticks of an axis, unless there are too many to read."""
    if len(places) > _MAX_TICKS:
        axis.set_ticks([])
    else:
        size = "small" if len(places) <= 35 else "x-small"
        axis.set_ticks(places, list(names), rotation=90 if axis.axis_name == "x" else 0, fontsize=size)


def colorbar(ax: Axes, mappable: ScalarMappable, label: str, height: float = 2) -> None:
    """Add a colour bar that belongs to `ax`, and so takes no room from its neighbours."""
    across, down = inches(ax)
    box = (1 + 0.1 / across, 0, 0.13 / across, min(1, height / down))
    ax.figure.colorbar(mappable, cax=ax.inset_axes(box), label=label).outline.set_visible(False)


def heatmap(
    ax: Axes | None, table: pd.DataFrame, label: str | None, *, limit: float | None, square: bool = True
) -> Axes:
    """Draw a table, from zero up or else between ±`limit`. Missing values are grey."""
    n_rows, n_columns = table.shape
    left, below = (0.07 * max(len(str(name)) for name in names) for names in (table.index, table.columns))
    step = min(0.4, 7.5 / max(n_rows, n_columns))
    ax = new_axes(ax, 1.6 + left + step * max(n_columns, 4), 0.7 + below + step * max(n_rows, 4))
    colors = colormaps["RdBu_r" if limit else "Blues"].with_extremes(bad="#cccccc")
    image = ax.imshow(
        table.to_numpy(float),
        colors,
        vmin=-limit if limit else 0,
        vmax=limit,
        aspect="equal" if square else "auto",
        interpolation="nearest",
    )
    name_ticks(ax.xaxis, np.arange(n_columns), map(str, table.columns))
    name_ticks(ax.yaxis, np.arange(n_rows), map(str, table.index))
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    if label is not None:
        colorbar(ax, image, label)
    return ax


def forest(
    ax: Axes | None,
    names: pd.Series,
    values: Array,
    notes: Sequence[str] = (),
    heading: str = "",
    null: float | None = 0,
) -> Axes:
    """Draw rows of an estimate, its low end and its high end, from the bottom up, with a note to the right of each."""
    ax = new_axes(ax, 4.2 + 0.07 * names.str.len().max(), 1.2 + 0.26 * len(names))
    rows = np.arange(len(names))
    ax.hlines(rows, values[:, 1], values[:, 2], color="black", linewidth=1)
    ax.scatter(values[:, 0], rows, 28, np.where((values[:, 0] > 0) & (null == 0), ORANGE, BLUE), zorder=3)
    if null is not None:
        ax.axvline(null, color=GREY, linestyle="--", linewidth=0.7, zorder=0)
    ax.set_yticks(rows, names)
    ax.set_ylim(-0.7, len(names) - 0.3)
    for row, note in enumerate([*notes, heading] if len(notes) else []):
        ax.text(1.03, row, note, transform=ax.get_yaxis_transform(), va="center", fontsize="small")
    return ax


def scatter(ax: Axes, xy: Array, values: pd.Series, adata: AnnData, size: float, *, centred: bool = False) -> None:
    """Draw points coloured by a label or a number, with their legend. Points without a value are grey."""
    name = str(values.name)
    if pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values):
        numbers = values.to_numpy(np.float64, na_value=np.nan)
        known = np.isfinite(numbers)
        low, high = np.quantile(numbers[known], [0.01, 0.99]) if known.any() else (0, 1)
        norm = CenteredNorm(halfrange=max(-low, high)) if centred else Normalize(low, high)
        scale = ScalarMappable(norm, "RdYlBu_r" if centred else "viridis")
        colors = scale.to_rgba(numbers)
        colorbar(ax, scale, name)
    else:
        codes, names = factor(values).used()
        known, by_name = codes >= 0, palette(adata, name, names)
        colors = to_rgba_array([*by_name.values(), FAINT])[codes]
        legend(ax, by_name, name)
    colors[~known] = to_rgba_array(FAINT)
    # A fixed shuffle, so that no group hides another.
    order = np.random.default_rng(0).permutation(len(xy))
    order = np.concatenate([order[~known[order]], order[known[order]]])
    draw_points(ax, xy[order], colors[order], size)


def draw_points(ax: Axes, xy: Array, colors: Array, size: float) -> None:
    """Draw points. Many become a bitmap, to keep files small, and very many are set as pixels, to be quick."""
    if len(xy) < _PIXELS_FROM:
        ax.scatter(xy[:, 0], xy[:, 1], s=size, c=colors, linewidths=0, rasterized=len(xy) > _RASTER_FROM)
        return
    low, high = xy.min(axis=0), xy.max(axis=0)
    side = int(min(np.sqrt(len(xy)), 1_500))
    column, row = np.minimum((xy - low) / np.maximum(high - low, 1e-12) * side, side - 1).astype(np.intp).T
    pixels = np.zeros((side, side, 4), np.uint8)
    pixels[row, column] = (colors * 255).round()
    ax.imshow(pixels, origin="lower", extent=(low[0], high[0], low[1], high[1]), aspect="auto", interpolation="none")


def format_p(pvalue: float) -> str:
    """Write a p-value for a title."""
    return f"p = {pvalue:.2g}"
