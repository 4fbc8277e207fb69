"""Held-out predictions of `tl.predict`. Those of `tl.opls` and `tl.transfer` are drawn the same way."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from nichelink import get
from nichelink._results.tables import table_of
from nichelink._utils.checks import as_list, require_key
from nichelink._utils.types import Data
from nichelink.get._predict import Level, class_predictions, model_settings, resolve_level
from nichelink.pl._marks import forest
from nichelink.pl._style import (
    BLUE,
    FAINT,
    GREY,
    ORANGE,
    SILVER,
    bars_width,
    finish,
    format_p,
    legend,
    name_ticks,
    new_axes,
    palette,
)

_METRIC_WORDS = {
    "auroc": "AUROC",
    "auprc": "AUPRC",
    "q2": "Q²",
    "mse": "MSE",
    "f1": "F1",
    "brier": "Brier score",
    "auc": "AUC",
    "c": "C-index",
}
_WHITE_TEXT_ABOVE = 0.6


def metric_label(name: str) -> str:
    """Write a metric's name for an axis."""
    return " ".join(_METRIC_WORDS.get(word, word) for word in name.replace("c_index", "c").split("_"))


def model_labels(data: Data, key: str | Sequence[str], table_key: str | None) -> dict[str, str]:
    """Name each result for a legend, and mark those whose unit is the row."""
    units = {each: model_settings(data, each, table_key)["unit"] for each in as_list(key)}
    if not units:
        raise ValueError("`key` is empty. Give the key of at least one model.")
    return {each: f"{each} (unit: row)" if unit == "row" else each for each, unit in units.items()}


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
        By default, AUROC, C-index or Q², over patients when the outcome is theirs.
    table_key
        The table to use, when `data` is a SpatialData.
    ax
        The axes to draw on.

    Examples
    --------
    >>> ax = nl.pl.metrics(rois, ["lightgbm", "gpboost"])
    """
    labels = model_labels(data, key, table_key)
    # Rows are drawn from the bottom up, and the first model belongs on top.
    keys = list(reversed(labels))
    table = pd.DataFrame({labels[each]: get.metrics(data, each, table_key=table_key) for each in keys})
    shared = table.dropna().index
    metric = metric or next(
        (name for name in ("patient_auroc", "auroc", "patient_c_index", "patient_q2") if name in shared), "q2"
    )
    require_key(metric, shared, "the metrics that all these results have")

    intervals = table.reindex([metric, f"{metric}_low", f"{metric}_high"]).T
    notes = [f"{value:.2f}" for value in intervals[metric]]
    ax = forest(ax, intervals, notes=notes, null=_chance(data, keys, metric, table_key))
    ax.set_xlabel(f"Held-out {metric_label(metric)}")
    return finish(ax)


def _chance(data: Data, keys: list[str], metric: str, table_key: str | None) -> float | None:
    """Return what guessing would score, if that is one number for all these models."""
    if metric.endswith(("auroc", "auc", "c_index")):
        return 0.5
    if metric.endswith("q2"):
        return 0
    if metric.endswith("balanced_accuracy"):
        n_classes = {len(get.confusion(data, each, level="row", table_key=table_key)) for each in keys}
        if len(n_classes) == 1:
            return 1 / n_classes.pop()
    return None


def permutations(data: Data, key: str, *, table_key: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the cross-validated score against those of models fitted to permuted outcomes.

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
    >>> ax = nl.pl.permutations(cells, "opls")
    """
    scores = get.permutations(data, key, table_key=table_key)
    params = get.settings(data, key, table_key=table_key)
    name, value, null = str(scores.name), scores["observed"], scores.drop("observed").to_numpy()
    if params["unit"] == "row":
        name = name.removeprefix("patient_")
    pvalue = get.metrics(data, key, table_key=table_key)["pvalue"]

    ax = new_axes(ax)
    ax.hist(null[np.isfinite(null)], bins=20, color=SILVER)
    ax.axvline(value, color=ORANGE, linewidth=2)
    ax.set_title(f"Observed {value:.2f}, {format_p(pvalue)}")
    ax.set(xlabel=f"Held-out {metric_label(name)}", ylabel="Permutations")
    return finish(ax, params)


def confusion(
    data: Data, key: str, *, level: Level | None = None, table_key: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the held-out confusion matrix, shaded by the share of each observed class.

    Parameters
    ----------
    data
        The table that holds the result.
    key
        The result's key.
    level
        Count rows or patients. By default, patients when the outcome is theirs.
    table_key
        The table to use, when `data` is a SpatialData.
    ax
        The axes to draw on.

    Examples
    --------
    >>> ax = nl.pl.confusion(cells, "opls")
    """
    level = resolve_level(data, key, level, table_key)
    counts = get.confusion(data, key, level=level, table_key=table_key)
    n_observed = counts.sum(axis=1).clip(lower=1)
    shares = counts.div(n_observed, axis=0).to_numpy()

    ax = new_axes(ax, 4.2, 3.5)
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (observed, called), share in np.ndenumerate(shares):
        text = f"{counts.iloc[observed, called]:,}\n({share:.0%})"
        color = "white" if share > _WHITE_TEXT_ABOVE else "black"
        ax.text(called, observed, text, ha="center", va="center", color=color)
    ax.set_xticks(range(len(counts)), counts.columns)
    ax.set_yticks(range(len(counts)), counts.index)
    ax.set(xlabel="Called", ylabel="Observed", title=f"Held-out {level}s")
    ax.spines[:].set_visible(False)
    return finish(ax, model_settings(data, key, table_key))


def residuals(data: Data, key: str, *, table_key: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the held-out residuals, for each class if there are classes.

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
    >>> ax = nl.pl.residuals(cells, "opls")
    """
    params = model_settings(data, key, table_key)
    table = get.predictions(data, key, level="row", table_key=table_key)
    if "residual" not in table:
        raise ValueError(
            f"{key!r} has no residuals. See nl.pl.confusion for many classes, and nl.pl.risk_groups for survival."
        )
    # NumPy's probing of a column would make pandas hash every cell's name.
    table = table.reset_index(drop=True).dropna(subset="residual")
    n_bins = int(np.clip(np.sqrt(len(table)), 8, 50))
    edges = np.histogram_bin_edges(table["residual"], n_bins)

    has_classes = "call" in table
    ax = new_axes(ax, 5.2 if has_classes else 4.2)
    if has_classes:
        colors = palette(table_of(data, table_key), params["outcome"], list(params["classes"]))
        for name, color in colors.items():
            ax.hist(table.loc[table["observed"] == name, "residual"], edges, color=color, alpha=0.65)
        legend(ax, colors, params["outcome"], marker="s")
    else:
        ax.hist(table["residual"], edges, color=BLUE)
    ax.axvline(0, color=FAINT, linewidth=0.8)
    ax.set(xlabel="Observed − predicted, held out", ylabel="Rows")
    return finish(ax, params)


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
    params = model_settings(data, key, table_key)
    rows = class_predictions(data, key, "row", table_key)
    rows = rows.assign(right=rows["call"] == rows["observed"])
    patients = rows.groupby("patient", observed=True).agg(
        right=("right", "mean"), observed=("observed", "first"), n_classes=("observed", "nunique")
    )

    ax = new_axes(ax, bars_width(len(patients)) + 2)
    places = np.arange(len(patients))
    one_class_per_patient = (patients["n_classes"] == 1).all()
    if one_class_per_patient:
        patients = patients.sort_values(["observed", "right"])
        colors = palette(table_of(data, table_key), params["outcome"], list(params["classes"]))
        ax.bar(places, patients["right"], color=[colors[name] for name in patients["observed"]])
        legend(ax, colors, params["outcome"], marker="s")
    else:
        patients = patients.sort_values("right")
        ax.bar(places, patients["right"], color=GREY)
    ax.axhline(0.5, color="black", linestyle="--", linewidth=0.7)
    name_ticks(ax.xaxis, places, patients.index)
    ax.set(xlabel="Patient", ylabel="Share of rows called right", ylim=(0, 1), xmargin=0.01)
    return finish(ax, params)
