"""The cohort and its quality control."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nichelink import get
from nichelink._data.calls import CALLS, call_layer, marker_columns
from nichelink._data.cohort import Cohort
from nichelink._data.columns import column, dense, matrix
from nichelink._data.factors import factor
from nichelink._results import store
from nichelink._results.design import recorded
from nichelink._results.frames import plain
from nichelink._results.tables import table_of
from nichelink._utils.checks import as_list, require_key
from nichelink._utils.groups import first_rows, is_constant_within
from nichelink._utils.types import Data
from nichelink.get._composition import UNLABELLED
from nichelink.pl._style import FAINT, GREY, ORANGE, finish, legend, name_ticks, new_axes, new_panels, palette

_MAX_PANELS = 60


def gates(
    data: Data, markers: Sequence[str] | None = None, *, image: str | None = None, table_key: str | None = None
) -> Figure:
    """Draw each marker's intensities, split by call, with the thresholds from :func:`~nichelink.pp.gate`.

    Parameters
    ----------
    data
        A cell table.
    markers
        By default, the gated markers, or all if none is gated.
    image
        Show this image alone.
    table_key
        The table to use, when `data` is a SpatialData.

    Examples
    --------
    >>> nl.pp.gate(cells, {"CD3": 3.5, "CD8": 3.5})
    >>> figure = nl.pl.gates(cells)
    """
    adata = table_of(data, table_key)
    cuts = pd.DataFrame(columns=["marker", "image", "threshold", "layer"])
    if "gate" in adata.uns:
        cuts = plain(store.read(data, table_key, "gate", "pp.gate")["thresholds"])
    markers = as_list(() if markers is None else markers) or list(cuts["marker"].unique()) or list(adata.var_names)
    if not 0 < len(markers) <= _MAX_PANELS:
        raise ValueError(f"One figure holds 1 to {_MAX_PANELS} markers, not {len(markers)}. List some in `markers`.")
    columns = marker_columns(adata, markers)
    rows = slice(None) if image is None else Cohort(data, table_key).image_rows(image)
    cuts = cuts if image is None else cuts[cuts["image"].isin(["", str(image)])]

    figure, axes = new_panels(len(columns), 4, 2.8, 2.3)
    for ax, j in zip(axes, columns, strict=True):
        own = cuts[cuts["marker"] == adata.var_names[j]]
        values = dense(matrix(adata, next(iter(own["layer"]), "") or None)[:, [j]])[rows, 0].astype(np.float64)
        positive = call_layer(adata)[rows, j] > 0 if CALLS in adata.layers else np.zeros(len(values), bool)
        values, positive = values[np.isfinite(values)], positive[np.isfinite(values)]
        # Linear near zero and logarithmic beyond, as for flow cytometry.
        width = float(np.quantile(values[values > 0], 0.1)) if (values > 0).any() else 1.0
        ax.set_xscale("asinh", linear_width=width)
        edges = width * np.sinh(np.histogram_bin_edges(np.arcsinh(values / width), 50))
        edges[[0, -1]] = min(edges[0], values.min(initial=0)), max(edges[-1], values.max(initial=0))
        for shown, color in ((values, "#bbbbbb"), (values[positive], ORANGE)):
            ax.stairs(np.histogram(shown, edges)[0], edges, fill=True, color=color)
        for cut in own["threshold"].unique():
            ax.axvline(cut, color="black", linewidth=1 if len(own) == 1 else 0.4)
        decades = 10.0 ** np.arange(np.ceil(np.log10(width)), np.log10(max(edges[-1], width)) + 1e-9)
        ticks = [0, *decades[:: 1 + len(decades) // 5]]
        ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        ax.minorticks_off()
        ax.set(title=f"{adata.var_names[j]}: {positive.sum() / max(1, len(positive)):.1%} positive", xlabel="Intensity")
    axes[0].set_ylabel("Cells")
    return finish(figure)


def composition(
    data: Data,
    cluster_key: str,
    *,
    by: Literal["patient", "image"] = "patient",
    groupby: str | None = None,
    marker: str | None = None,
    table_key: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each patient's or image's cells as a stacked bar.

    Parameters
    ----------
    data
        A cell table.
    cluster_key
        A column of labels in ``obs``, such as ``"phenotype"`` or ``"rcn"``.
    by
        Whether bars are patients or images.
    groupby
        An outcome by which to group the bars.
    marker
        Count only the cells positive for this marker.
    table_key
        The table to use, when `data` is a SpatialData.
    ax
        The axes to draw on.

    Examples
    --------
    >>> ax = nl.pl.composition(cells, "phenotype", groupby="response")
    """
    cohort = Cohort(data, table_key)
    require_key(cluster_key, cohort.adata.obs.columns, "`obs`", "Only exclusive labels can be stacked.")
    shares = get.composition(data, cluster_key, by=by, marker=marker, table_key=table_key).fillna(0)
    shares = shares.loc[:, shares.any()]
    bars = cohort.patients if by == "patient" else cohort.images
    group = np.zeros(len(shares), int)
    groups: list[str] = []
    if groupby is not None:
        codes, groups = factor(column(cohort.adata, groupby))
        if not is_constant_within(codes, bars.codes):
            raise ValueError(f"{groupby!r} varies within a {by}, so it can't group the bars. Try by='image'.")
        group, groups = codes[first_rows(bars.codes, len(shares))].astype(int) % (len(groups) + 1), [*groups, "missing"]
    order = np.argsort(group, kind="stable")
    shares, group = shares.iloc[order], group[order]
    place = np.arange(len(shares)) + np.unique(group, return_inverse=True)[1] * max(0.8, len(shares) / 40)

    colors = palette(cohort.adata, cluster_key, [name for name in shares if name != UNLABELLED])
    colors |= {UNLABELLED: FAINT} if UNLABELLED in shares else {}
    ax = new_axes(ax, float(np.clip(0.2 * len(shares), 2.5, 9)) + (2.5 if len(colors) <= 20 else 5), 4)
    # One stepped shape per label, with gaps between the bars, stays quick for thousands of images.
    edges = (place[:, None] + np.array([-1, 1]) * (0.43 if len(shares) < 100 else 0.4999)).ravel()
    tops = shares.cumsum(axis=1)
    for name in shares:
        top, bottom = (
            np.column_stack([values, 0 * place]).ravel()[:-1] for values in (tops[name], tops[name] - shares[name])
        )
        ax.stairs(top, edges, baseline=bottom, fill=True, color=colors[name], linewidth=0)
    for code in np.unique(group) if groups else ():
        ax.text(place[group == code].mean(), 1.01, groups[code], ha="center", va="bottom")
    name_ticks(ax.xaxis, place, shares.index)
    ax.set(xlabel=by.capitalize(), ylabel=f"Share of {f'{marker}+ ' if marker else ''}cells", ylim=(0, 1), xmargin=0.01)
    legend(ax, dict(reversed(colors.items())), cluster_key, marker="s")
    return finish(ax)


def controls(data: Data, *, batch_key: str | None = None, table_key: str | None = None) -> Figure:
    """Draw each GeoMx control's raw counts by batch. Normalise with controls that agree, and that batches move least.

    Parameters
    ----------
    data
        A table from :func:`~nichelink.io.read_geomx`.
    batch_key
        The ``obs`` column to compare. By default, the declared batch, or else the scan.
    table_key
        The table to use, when `data` is a SpatialData.

    Examples
    --------
    >>> figure = nl.pl.controls(rois)
    """
    adata = table_of(data, table_key)
    require_key("is_control", adata.var.columns, "`var`", "Read the table with nl.io.read_geomx.")
    shown = (
        adata.var.reset_index(names="name").query("is_control").sort_values("class" if "class" in adata.var else "name")
    )
    if not 0 < len(shown) <= _MAX_PANELS:
        raise ValueError(f"One figure holds 1 to {_MAX_PANELS} controls, but the table has {len(shown)}.")
    batch_key = batch_key or recorded(adata).get("batch_key", "image")
    batch, batches = factor(column(adata, batch_key)).used()
    counts = np.log2(np.maximum(dense(adata.layers.get("counts", adata.X)[:, shown.index]), 1))
    figure, axes = new_panels(len(shown), 3, max(3.2, min(0.17 * len(batches), 5)), 2.7, sharex=True)
    for ax, (_, control), values in zip(axes, shown.iterrows(), counts.T, strict=True):
        style = {"flierprops": {"markersize": 2}, "medianprops": {"color": ORANGE}, "boxprops": {"color": GREY}}
        ax.boxplot(
            [values[batch == code] for code in range(len(batches))],
            positions=range(len(batches)),
            manage_ticks=False,
            **style,
        )
        ax.set_title(f"{control['name']} ({control.get('class', 'control')})", fontsize="medium")
        name_ticks(ax.xaxis, np.arange(len(batches)), batches)
    figure.supxlabel(batch_key, fontsize="medium")
    figure.supylabel("log2 count", fontsize="medium")
    return finish(figure)
