"""How well a model predicts, and from what."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from nichelink import get
from nichelink._results import store
from nichelink._results.tables import table_of
from nichelink._utils.checks import as_list
from nichelink._utils.types import Data
from nichelink.get._predict import MODEL_TOOLS, Level
from nichelink.pl._style import BLUE, FAINT, GREY, ORANGE, default_colors, finish, format_p, legend, new_axes, palette

_MAX_CURVE_POINTS = 2_000


def metric_label(name: str) -> str:
    """Write a metric's name for an axis."""
    words = {"auroc": "AUROC", "auprc": "AUPRC", "q2": "Q²", "mse": "MSE", "f1": "F1", "brier": "Brier score"}
    return " ".join(words.get(word, word) for word in name.split("_"))


def model_labels(data: Data, key: str | Sequence[str], table_key: str | None) -> dict[str, str]:
    """Name each result for a legend, and mark those whose unit is the row."""
    units = {each: store.read(data, table_key, each, *MODEL_TOOLS)["params"]["unit"] for each in as_list(key)}
    return {each: f"{each} (unit: row)" if unit == "row" else each for each, unit in units.items()}


def importances(data: Data, key: str, *, n: int = 15, table_key: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the strongest features, with bars of one SD.

    This is the mean absolute SHAP value or, for OPLS, the signed VIP. Dashed lines
    mark ±1, beyond which a feature counts for more than the average.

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
    >>> ax = nl.pl.importances(cells, "opls")
    """
    params = store.read(data, table_key, key, *MODEL_TOOLS)["params"]
    table = get.importances(data, key, table_key=table_key).query("importance != 0").head(n).sort_values("importance")
    if not len(table):
        raise ValueError(f"{key!r} uses no feature: its predictions are constant.")
    outcome, classes = params["outcome"], list(params["classes"])
    sides = {"low": BLUE, "high": ORANGE}
    if classes:
        sides = palette(table_of(data, table_key), outcome, classes)
    colors = np.array(list(sides.values()), dtype=object)[(table["importance"] > 0).to_numpy(int)]

    if is_shap := "link" in params:
        colors = np.full(len(table), BLUE)

    ax = new_axes(ax, 5.2 - 1.3 * is_shap + 0.07 * table["feature"].str.len().max(), 1.1 + 0.24 * len(table))
    bars = {"ecolor": "black", "elinewidth": 0.8}
    ax.barh(range(len(table)), table["importance"], xerr=table["sd"].fillna(0), color=colors, error_kw=bars)
    ax.set_yticks(range(len(table)), table["feature"])
    if is_shap:
        ax.set(xlabel="Mean |SHAP value|", ymargin=0.02, xlim=(0, None))
        return finish(ax, params)
    for line in (-1, 1):
        ax.axvline(line, color=GREY, linestyle="--", linewidth=0.7, zorder=0)
    ax.axvline(0, color="black", linewidth=0.8)
    legend(ax, sides, f"Higher where\n{outcome} is", marker="s")
    ax.set(xlabel="Signed VIP", ymargin=0.02)
    return finish(ax, params)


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
    entry = store.read(data, table_key, key, *MODEL_TOOLS)
    null = store.part(entry, "permutations", "Run the model with `n_permutations` above 0.")
    name, value = entry["statistic"]["name"], entry["statistic"]["value"]
    if entry["params"]["unit"] == "row":
        name = name.removeprefix("patient_")
    ax = new_axes(ax)
    ax.hist(null[np.isfinite(null)], bins=20, color="#bbbbbb")
    ax.axvline(value, color=ORANGE, linewidth=2)
    pvalue = get.metrics(data, key, table_key=table_key)["pvalue"]
    ax.set(
        xlabel=f"Held-out {metric_label(name)}",
        ylabel="Permutations",
        title=f"Observed {value:.2f}, {format_p(pvalue)}",
    )
    return finish(ax, entry["params"])


def _resolve_level(data: Data, key: str, level: Level | None, table_key: str | None) -> Level:
    return level or ("patient" if "patient_accuracy" in get.metrics(data, key, table_key=table_key) else "row")


def _draw_curves(
    data: Data, key: str | Sequence[str], level: Level | None, table_key: str | None, ax: Axes | None, metric: str
) -> Axes:
    titles = model_labels(data, key, table_key)
    keys = list(titles)
    level = _resolve_level(data, keys[0], level, table_key)
    curves = [get.curves(data, each, level=level, table_key=table_key) for each in keys]
    name = f"patient_{metric}" if level == "patient" else metric
    ax = new_axes(ax, 3.9, 3.9)
    labels = {}
    for each, points, color in zip(keys, curves, default_colors(len(keys)), strict=True):
        points = points.iloc[np.unique(np.linspace(0, len(points) - 1, _MAX_CURVE_POINTS).astype(int))]
        if metric == "auroc":
            ax.plot(points["false_positive_rate"], points["recall"], color=color)
        else:
            ax.step(points["recall"], points["precision"], color=color, where="pre")
        values = get.metrics(data, each, table_key=table_key)
        interval = f" ({values[f'{name}_low']:.2f}–{values[f'{name}_high']:.2f})" if f"{name}_low" in values else ""
        labels[f"{titles[each]}: {values[name]:.2f}{interval}"] = color
    chance = (0, 1) if metric == "auroc" else (curves[0]["precision"].iloc[-1],) * 2
    ax.plot((0, 1), chance, color=GREY, linestyle="--", linewidth=0.7, zorder=0)
    legend(ax, labels, metric_label(metric), marker="-", loc="lower right" if metric == "auroc" else "lower left")
    xlabel, ylabel = ("False positive rate", "True positive rate") if metric == "auroc" else ("Recall", "Precision")
    ax.set(
        xlabel=xlabel, ylabel=ylabel, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal", title=f"Held-out {level}s"
    )
    return finish(ax)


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
    return _draw_curves(data, key, level, table_key, ax, "auroc")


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
    return _draw_curves(data, key, level, table_key, ax, "auprc")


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
    level = _resolve_level(data, key, level, table_key)
    counts = get.confusion(data, key, level=level, table_key=table_key)
    shares = counts.div(counts.sum(axis=1).clip(lower=1), axis=0).to_numpy()
    ax = new_axes(ax, 4.2, 3.5)
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (i, j), share in np.ndenumerate(shares):
        color = "white" if share > 0.6 else "black"
        ax.text(j, i, f"{counts.iloc[i, j]:,}\n({share:.0%})", ha="center", va="center", color=color)
    ax.set_xticks(range(len(counts)), counts.columns)
    ax.set_yticks(range(len(counts)), counts.index)
    ax.set(xlabel="Called", ylabel="Observed", title=f"Held-out {level}s")
    ax.spines[:].set_visible(False)
    return finish(ax, store.read(data, table_key, key, *MODEL_TOOLS)["params"])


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
    params = store.read(data, table_key, key, *MODEL_TOOLS)["params"]
    table = get.predictions(data, key, table_key=table_key)
    if "residual" not in table:
        raise ValueError(f"{key!r} has more than two classes. See nl.pl.confusion.")
    # NumPy's probing of a column would make pandas hash every cell's name.
    table = table.reset_index(drop=True).dropna(subset="residual")
    edges = np.histogram_bin_edges(table["residual"], bins=int(np.clip(np.sqrt(len(table)), 8, 50)))
    ax = new_axes(ax, 5.2 if "call" in table else 4.2)
    if "call" in table:
        colors = palette(table_of(data, table_key), params["outcome"], list(params["classes"]))
        for name, color in colors.items():
            ax.hist(table["residual"][table["observed"] == name], edges, color=color, alpha=0.65)
        legend(ax, colors, params["outcome"], marker="s")
    else:
        ax.hist(table["residual"], edges, color=BLUE)
    ax.axvline(0, color=FAINT, linewidth=0.8)
    ax.set(xlabel="Observed − predicted, held out", ylabel="Rows")
    return finish(ax, params)
