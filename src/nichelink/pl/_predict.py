"""Compare models, and see where they are right."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from nichelink import get
from nichelink._results import store
from nichelink._results.tables import table_of
from nichelink._utils.checks import require_key
from nichelink._utils.types import Data
from nichelink.get._predict import MODEL_TOOLS, class_predictions
from nichelink.pl._models import metric_label, model_labels
from nichelink.pl._style import GREY, default_colors, finish, forest, legend, name_ticks, new_axes, palette


def metrics(
    data: Data,
    key: str | Sequence[str],
    *,
    metric: str | None = None,
    table_key: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw one metric of several models, with 95% intervals.

    Parameters
    ----------
    data
        The table that holds the results.
    key
        The results' keys.
    metric
        By default, AUROC or Q², over patients when the outcome is theirs.
    table_key
        The table to use, when `data` is a SpatialData.
    ax
        The axes to draw on.

    Examples
    --------
    >>> ax = nl.pl.metrics(rois, ["lightgbm", "gpboost"])
    """
    labels = model_labels(data, key, table_key)
    table = pd.DataFrame(
        {label: get.metrics(data, each, table_key=table_key) for each, label in reversed(labels.items())}
    )
    shared = table.dropna().index
    metric = metric or next((name for name in ("patient_auroc", "auroc", "patient_q2") if name in shared), "q2")
    require_key(metric, shared, "the metrics that all these results have")
    values = table.reindex([metric, f"{metric}_low", f"{metric}_high"]).T.to_numpy()
    chance = 0.5 if metric.endswith(("auroc", "balanced_accuracy")) else 0 if metric.endswith("q2") else None
    ax = forest(ax, table.columns.to_series(), values, [f"{value:.2f}" for value in values[:, 0]], null=chance)
    ax.set_xlabel(f"Held-out {metric_label(metric)}")
    return finish(ax)


def patient_accuracy(data: Data, key: str, *, table_key: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the share of each patient's rows that were called right. Above the dashed line, their majority vote is.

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
    >>> ax = nl.pl.patient_accuracy(tiles, "opls")
    """
    params = store.read(data, table_key, key, *MODEL_TOOLS)["params"]
    rows = class_predictions(data, key, "row", table_key)
    by_patient = rows.assign(right=rows["call"] == rows["observed"]).groupby("patient", observed=True)
    table = by_patient.agg(right=("right", "mean"), observed=("observed", "first"), n_classes=("observed", "nunique"))
    is_patients = (table["n_classes"] == 1).all()
    table = table.sort_values(["observed", "right"] if is_patients else "right")
    colors = palette(table_of(data, table_key), params["outcome"], list(params["classes"]))
    ax = new_axes(ax, float(np.clip(0.2 * len(table), 2.5, 9)) + 2)
    ax.bar(
        range(len(table)), table["right"], color=[colors[name] for name in table["observed"]] if is_patients else GREY
    )
    ax.axhline(0.5, color="black", linestyle="--", linewidth=0.7)
    name_ticks(ax.xaxis, np.arange(len(table)), table.index)
    if is_patients:
        legend(ax, colors, params["outcome"], marker="s")
    ax.set(xlabel="Patient", ylabel="Share of rows called right", ylim=(0, 1), xmargin=0.01)
    return finish(ax, params)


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
    bins = {label: get.calibration(data, each, n_bins=n_bins, table_key=table_key) for each, label in labels.items()}
    colors = dict(zip(bins, default_colors(len(bins)), strict=True))
    ax = new_axes(ax, 3.9, 3.9)
    ax.plot((0, 1), (0, 1), color=GREY, linestyle="--", linewidth=0.7)
    for label, table in bins.items():
        ax.plot(table["predicted"], table["observed"], "o-", color=colors[label], markersize=4)
    legend(ax, colors, marker="-", loc="upper left")
    ax.set(
        xlabel="Held-out probability", ylabel="Observed share", xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal"
    )
    return finish(ax)


def importance_ranks(
    data: Data, key: Sequence[str], *, n: int = 10, table_key: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw each feature's rank in several models. A feature that matters ranks high in all.

    Parameters
    ----------
    data
        The table that holds the results.
    key
        The results' keys.
    n
        Show the features that are among the first `n` of any model.
    table_key
        The table to use, when `data` is a SpatialData.
    ax
        The axes to draw on.

    Examples
    --------
    >>> ax = nl.pl.importance_ranks(rois, ["lightgbm", "gpboost"])
    """
    tables = {
        label: get.importances(data, each, table_key=table_key)
        for each, label in model_labels(data, key, table_key).items()
    }
    ranks = pd.DataFrame({label: pd.Series(table.index + 1, table["feature"]) for label, table in tables.items()})
    ranks = ranks[(ranks <= n).any(axis=1)]
    ranks = ranks.loc[ranks.mean(axis=1).sort_values(ascending=False).index]
    colors = dict(zip(ranks, default_colors(len(tables)), strict=True))
    ax = new_axes(ax, 5.2 + 0.07 * ranks.index.str.len().max(), 1.1 + 0.25 * len(ranks))
    rows = np.arange(len(ranks))
    ax.hlines(rows, ranks.min(axis=1), ranks.max(axis=1), color="#cccccc", zorder=0)
    for shift, (label, color) in zip(np.linspace(-0.12, 0.12, len(colors)), colors.items(), strict=True):
        ax.scatter(ranks[label], rows + shift, 24, color)
    ax.set_yticks(rows, ranks.index)
    ax.set(xscale="log", xlabel="Rank of importance", ymargin=0.03)
    ticks = [tick for tick in (1, 2, 5, 10, 20, 50, 100, 1000, 10_000) if tick <= ranks.max(axis=None)]
    ax.set_xticks(ticks, map(str, ticks))
    ax.minorticks_off()
    legend(ax, colors)
    return finish(ax)
