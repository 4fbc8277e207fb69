"""Curves of the held-out predictions of `tl.predict`, `tl.opls` and `tl.transfer`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from nichelink import get
from nichelink._utils.types import Data
from nichelink.get._predict import Level, resolve_level
from nichelink.pl._predict import metric_label, model_labels
from nichelink.pl._style import GUIDE, distinct_colors, finish, legend, new_axes

_MAX_CURVE_POINTS = 2_000


def roc(
    data: Data,
    key: str | Sequence[str],
    *,
    level: Level | None = None,
    table_key: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the held-out ROC curve of one or more models.

    Parameters
    ----------
    data
        The table that holds the results.
    key
        One result's key, or several.
    level
        Rank rows or patients. By default, patients when the outcome is theirs.
    table_key
        The table to use, when `data` is a SpatialData.
    ax
        The axes to draw on.

    Examples
    --------
    >>> ax = nl.pl.roc(cells, "opls")
    """
    level, curves, entries = _read_curves(data, key, level, "auroc", table_key)
    ax = _unit_square(ax, "False positive rate", "True positive rate")
    for points, color in zip(curves, entries.values(), strict=True):
        ax.plot(points["false_positive_rate"], points["recall"], color=color)
    ax.plot((0, 1), (0, 1), **GUIDE)
    legend(ax, entries, metric_label("auroc"), marker="-", loc="lower right")
    ax.set_title(f"Held-out {level}s")
    return finish(ax)


def precision_recall(
    data: Data,
    key: str | Sequence[str],
    *,
    level: Level | None = None,
    table_key: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the held-out precision-recall curve of one or more models. The dashed line is chance.

    Parameters
    ----------
    data
        The table that holds the results.
    key
        One result's key, or several.
    level
        Rank rows or patients. By default, patients when the outcome is theirs.
    table_key
        The table to use, when `data` is a SpatialData.
    ax
        The axes to draw on.

    Examples
    --------
    >>> ax = nl.pl.precision_recall(cells, "opls")
    """
    level, curves, entries = _read_curves(data, key, level, "auprc", table_key)
    ax = _unit_square(ax, "Recall", "Precision")
    for points, color in zip(curves, entries.values(), strict=True):
        # Each gain in recall is drawn at the precision that it ends on, so the area is the average precision.
        ax.step(points["recall"], points["precision"], color=color, where="pre")
    # Chance is the share of positives: the precision when all are called. Models of other rows have their own.
    for chance in {points["precision"].iloc[-1] for points in curves}:
        ax.plot((0, 1), (chance, chance), **GUIDE)
    legend(ax, entries, metric_label("auprc"), marker="-", loc="lower left")
    ax.set_title(f"Held-out {level}s")
    return finish(ax)


def calibration(
    data: Data, key: str | Sequence[str], *, n_bins: int = 10, table_key: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the observed share against the held-out probability. A calibrated model follows the diagonal.

    Parameters
    ----------
    data
        The table that holds the results.
    key
        One result's key, or several.
    n_bins
        The number of equally full bins.
    table_key
        The table to use, when `data` is a SpatialData.
    ax
        The axes to draw on.

    Examples
    --------
    >>> ax = nl.pl.calibration(rois, ["lightgbm", "gpboost"])
    """
    labels = model_labels(data, key, table_key)
    bins = [get.calibration(data, each, n_bins=n_bins, table_key=table_key) for each in labels]
    colors = distinct_colors(labels.values())
    ax = _unit_square(ax, "Held-out probability", "Observed share")
    for table, color in zip(bins, colors.values(), strict=True):
        ax.plot(table["predicted"], table["observed"], "o-", color=color, markersize=4)
    ax.plot((0, 1), (0, 1), **GUIDE)
    legend(ax, colors, marker="-", loc="upper left")
    return finish(ax)


def _read_curves(
    data: Data, key: str | Sequence[str], level: Level | None, metric: str, table_key: str | None
) -> tuple[Level, list[pd.DataFrame], dict[str, str]]:
    """Return the level that all the models are shown at, their curves, and their legend entries with colours."""
    labels = model_labels(data, key, table_key)
    levels = {resolve_level(data, each, level, table_key) for each in labels}
    level = levels.pop() if len(levels) == 1 else "row"
    name = f"patient_{metric}" if level == "patient" else metric
    curves, entries = [], []
    for each, label in labels.items():
        points = get.curves(data, each, level=level, table_key=table_key)
        shown = np.unique(np.linspace(0, len(points) - 1, _MAX_CURVE_POINTS).astype(int))
        curves.append(points.iloc[shown])

        values = get.metrics(data, each, table_key=table_key)
        entry = f"{label}: {values[name]:.2f}"
        if f"{name}_low" in values:
            entry += f" ({values[f'{name}_low']:.2f}–{values[f'{name}_high']:.2f})"
        entries.append(entry)
    return level, curves, distinct_colors(entries)


def _unit_square(ax: Axes | None, xlabel: str, ylabel: str) -> Axes:
    ax = new_axes(ax, 3.9, 3.9)
    ax.set(xlabel=xlabel, ylabel=ylabel, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal")
    return ax
