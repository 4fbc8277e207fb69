"""What a model has learned."""

from textwrap import fill

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from nichelink import get
from nichelink._results import store
from nichelink._results.tables import table_of
from nichelink._utils.types import Data
from nichelink.get._predict_explanations import model_inputs
from nichelink.pl._style import BLUE, GREY, colorbar, finish, forest, legend, new_axes, scatter

_MAX_POINTS = 3_000


def _shap_label(params: dict) -> str:
    classes = list(params["classes"])
    towards = "the called class" if len(classes) > 2 else classes[1] if classes else f"high {params['outcome']}"
    return f"SHAP value, towards {towards}"


def beeswarm(data: Data, key: str, *, n: int = 12, table_key: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the held-out SHAP values of the strongest features: a dot per row, coloured by the feature's rank.

    Parameters
    ----------
    data
        The table that holds the result. Of more than 3,000 rows, that many are drawn.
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
    >>> ax = nl.pl.beeswarm(rois, "gpboost")
    """
    params = store.read(data, table_key, key, "tl.predict", "tl.transfer")["params"]
    names = get.importances(data, key, table_key=table_key)["feature"][:n].tolist()[::-1]
    shap = get.shap_values(data, key, table_key=table_key)[names].to_numpy()
    shown = np.random.default_rng(0).permutation(len(shap))[:_MAX_POINTS]
    shap, ranks = shap[shown], model_inputs(data, key, names, table_key).rank(pct=True).to_numpy()[shown]

    # Dots that share a bin are stacked to either side.
    bins = pd.DataFrame(np.round(80 * shap / (np.ptp(shap) or 1)))
    stacked = bins.apply(lambda column: column.groupby(column).cumcount()).to_numpy()
    height = (stacked + 1) // 2 * (-1) ** stacked
    y = np.arange(len(names)) + 0.4 * height / np.maximum(np.abs(height).max(axis=0), 4)
    ax = new_axes(ax, 4.8 + 0.07 * max(map(len, names)), 1.1 + 0.32 * len(names))
    scale = ScalarMappable(Normalize(0, 1), "coolwarm")
    scale.cmap = scale.cmap.with_extremes(bad="#444444")
    ax.scatter(
        shap.ravel(),
        y.ravel(),
        np.clip(4_000 / len(shap), 3, 14),
        scale.to_rgba(ranks.ravel()),
        linewidths=0,
        rasterized=True,
    )
    ax.axvline(0, color=GREY, linewidth=0.7, zorder=0)
    ax.set_yticks(range(len(names)), names)
    ax.set(xlabel=_shap_label(params), ymargin=0.02)
    colorbar(ax, scale, "Feature's rank" + " (dark: missing)" * bool(np.isnan(ranks).any()))
    return finish(ax, params)


def dependence(
    data: Data,
    key: str,
    feature: str,
    *,
    color: str | None = None,
    table_key: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a feature's held-out SHAP value against its own value. Colours that part the dots show an interaction.

    Parameters
    ----------
    data
        The table that holds the result.
    key
        The result's key.
    feature
        The feature.
    color
        A second feature. By default, the one that interacts most with the first, if the model ranks interactions.
    table_key
        The table to use, when `data` is a SpatialData.
    ax
        The axes to draw on.

    Examples
    --------
    >>> ax = nl.pl.dependence(rois, "gpboost", "CD68")
    """
    entry = store.read(data, table_key, key, "tl.predict", "tl.transfer")
    if color is None and "interactions" in entry:
        pairs = get.interactions(data, key, table_key=table_key)[["feature_1", "feature_2"]].to_numpy()
        color = next((pair[int(pair[0] == feature)] for pair in pairs if feature in pair), None)
    values = model_inputs(data, key, list(dict.fromkeys([feature, color or feature])), table_key)
    xy = np.column_stack([values[feature], get.shap_values(data, key, table_key=table_key)[feature]])
    known, size = ~np.isnan(xy[:, 0]), float(np.clip(8_000 / len(xy), 2, 18))
    ax = new_axes(ax, 4.8, 3.6)
    if color is None:
        ax.scatter(*xy.T, size, BLUE, linewidths=0, rasterized=len(xy) > _MAX_POINTS)
    else:
        scatter(ax, xy[known], values[color][known].rename(fill(color, 30)), table_of(data, table_key), size)
    ax.axhline(0, color=GREY, linewidth=0.7, zorder=0)
    ax.set(xlabel=feature, ylabel=_shap_label(entry["params"]))
    return finish(ax, entry["params"])


def posterior(data: Data, key: str, *, n: int = 15, table_key: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the largest posterior coefficients with 95% intervals, and under each selected one its unpenalised refit.

    For BART, which has no coefficients, these are the groups' intercepts.

    Parameters
    ----------
    data
        The table that holds the result.
    key
        The result's key.
    n
        The number of terms.
    table_key
        The table to use, when `data` is a SpatialData.
    ax
        The axes to draw on.

    Examples
    --------
    >>> ax = nl.pl.posterior(rois, "bart")
    """
    params, table = (
        store.read(data, table_key, key, "tl.predict")["params"],
        get.posterior(data, key, table_key=table_key),
    )
    table = table.query("kind != 'spread'") if (table["kind"] != "spread").any() else table
    table = table.sort_values("mean", key=abs).tail(n).sort_values("mean")
    ax = forest(ax, table["term"], table[["mean", "low", "high"]].to_numpy())
    if "selected" in table and table["selected"].any():
        below = np.arange(len(table)) - 0.3
        ax.hlines(below, table["refit_low"], table["refit_high"], color="#999999", linewidth=1)
        ax.scatter(table["refit_mean"], below, 12, "#999999")
        legend(ax, {"horseshoe": "black", "unpenalised refit": "#999999"}, marker="-", loc="lower right")
    scale = {"logit": "log-odds", "probit": "probit", "identity": params["outcome"]}[params["link"]]
    ax.set_xlabel(f"Coefficient per SD ({scale})" if "selected" in table else f"Intercept ({scale})")
    return finish(ax, params)
