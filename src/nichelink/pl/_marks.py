"""The kinds of drawing that several plots share: heatmaps, intervals and coloured points."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import CenteredNorm, Normalize, to_rgba_array

from nichelink._data.factors import factor
from nichelink._utils.types import Array
from nichelink.pl._style import (
    BLUE,
    FAINT,
    GUIDE,
    ORANGE,
    PALE,
    RASTER_FROM,
    inches,
    legend,
    name_ticks,
    new_axes,
    palette,
    text_width,
)

_PIXELS_FROM = 100_000
_MAX_PIXELS_ACROSS = 1_500


def colorbar(ax: Axes, mappable: ScalarMappable, label: str, height: float = 2) -> None:
    """Add a colour bar that belongs to `ax`, and so takes no room from its neighbours. Its height is in inches."""
    across, down = inches(ax)
    gap, width = 0.1 / across, 0.13 / across
    inset = ax.inset_axes((1 + gap, 0, width, min(1, height / down)))
    bar = ax.figure.colorbar(mappable, cax=inset, label=label)
    bar.outline.set_visible(False)


def heatmap(
    ax: Axes | None, table: pd.DataFrame, label: str | None, *, limit: float | None, square: bool = True
) -> Axes:
    """Draw a table, from zero up or else between ±`limit`. Missing values are grey."""
    n_rows, n_columns = table.shape
    step = min(0.4, 7.5 / max(n_rows, n_columns))  # inches per cell
    width = 1.6 + text_width(table.index) + step * max(n_columns, 4)
    height = 0.7 + text_width(table.columns) + step * max(n_rows, 4)
    ax = new_axes(ax, width, height)
    image = ax.imshow(
        table.to_numpy(float),
        cmap=colormaps["RdBu_r" if limit else "Blues"].with_extremes(bad=PALE),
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
    ax: Axes | None, table: pd.DataFrame, *, notes: Sequence[str] = (), heading: str = "", null: float | None = 0
) -> Axes:
    """Draw rows of an estimate, its low end and its high end, from the bottom up, with a note to the right of each."""
    estimates, lows, highs = table.to_numpy(float).T
    rows = np.arange(len(table))
    ax = new_axes(ax, 4.2 + text_width(table.index), 1.2 + 0.26 * len(table))
    ax.hlines(rows, lows, highs, color="black", linewidth=1)
    colors = np.where(estimates > 0, ORANGE, BLUE) if null == 0 else BLUE
    ax.scatter(estimates, rows, s=28, color=colors, zorder=3)
    if null is not None:
        ax.axvline(null, **GUIDE)
    ax.set_yticks(rows, table.index)
    ax.set_ylim(-0.7, len(table) - 0.3)
    for row, note in enumerate([*notes, heading] if heading else notes):
        ax.text(1.03, row, note, transform=ax.get_yaxis_transform(), va="center", fontsize="small")
    return ax


def scatter(ax: Axes, xy: Array, values: pd.Series, adata: AnnData, size: float, *, centred: bool = False) -> None:
    """Draw points coloured by a label or a number, with their legend. Points without a value are grey."""
    name = str(values.name)
    if pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values):
        numbers = values.to_numpy(np.float64, na_value=np.nan)
        known = np.isfinite(numbers)
        scale = _color_scale(numbers[known], centred)
        colorbar(ax, scale, name)
        colors = scale.to_rgba(numbers)
    else:
        codes, names = factor(values).used()
        known = codes >= 0
        color_of_name = palette(adata, name, names)
        legend(ax, color_of_name, name)
        colors = to_rgba_array([*color_of_name.values(), FAINT])[codes]
    colors[~known] = to_rgba_array(FAINT)

    # A fixed shuffle, so that no group hides another. The grey points lie underneath.
    shuffled = np.random.default_rng(0).permutation(len(xy))
    order = shuffled[np.argsort(known[shuffled], kind="stable")]
    xy, colors = xy[order], colors[order]
    if len(xy) < _PIXELS_FROM:
        ax.scatter(xy[:, 0], xy[:, 1], s=size, c=colors, linewidths=0, rasterized=len(xy) > RASTER_FROM)
    else:
        _draw_pixels(ax, xy, colors)


def _color_scale(numbers: Array, centred: bool) -> ScalarMappable:
    """Span all but the extremes, so that a few bright cells don't dim the rest."""
    low, high = np.quantile(numbers, [0.01, 0.99]) if len(numbers) else (0, 1)
    if low == high:  # Such as a gene that few cells have: there, the extremes are all that there is to see.
        low, high = numbers.min(), numbers.max()
    if centred:
        return ScalarMappable(CenteredNorm(halfrange=max(-low, high)), "RdYlBu_r")
    return ScalarMappable(Normalize(low, high), "viridis")


def _draw_pixels(ax: Axes, xy: Array, colors: Array) -> None:
    """Set a pixel for each point, which is far quicker than a marker."""
    low, high = xy.min(axis=0), xy.max(axis=0)
    side = int(min(np.sqrt(len(xy)), _MAX_PIXELS_ACROSS))
    share_across = (xy - low) / np.maximum(high - low, 1e-12)
    column, row = np.minimum(share_across * side, side - 1).astype(np.intp).T
    pixels = np.zeros((side, side, 4), np.uint8)
    pixels[row, column] = (colors * 255).round()
    extent = (low[0], high[0], low[1], high[1])
    ax.imshow(pixels, origin="lower", extent=extent, aspect="auto", interpolation="none")
