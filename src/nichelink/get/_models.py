"""Results of `tl.opls` and `tl.predict`."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from nichelink import _store
from nichelink._checks import require_choice, require_key
from nichelink._cohort import Cohort, Factor
from nichelink._groups import is_constant_within, ratio
from nichelink._spatialdata import table_of
from nichelink._stats.metrics import Predictions, curve
from nichelink._types import Array, Data

MODEL_TOOLS = ("tl.opls", "tl.predict", "tl.transfer")
Level = Literal["row", "patient"]


def metrics(data: Data, key: str, *, table_key: str | None = None) -> pd.Series:
    """Return a model's cross-validated metrics.

    Parameters
    ----------
    data
        The table that holds the result.
    key
        The result's key.
    table_key
        The table to use, when `data` is a SpatialData.

    Returns
    -------
    Metrics over rows, such as ``auroc`` and ``q2``, and with the prefix ``patient_`` over patients when the outcome
    is theirs. The suffixes ``_low`` and ``_high`` mark a 95% interval, and ``_sd`` an SD over bootstraps or repeats.
    ``patient_vote_`` metrics call each patient by the majority of their rows.
    The Series' name gives the unit of validation.

    Examples
    --------
    >>> bool(nl.get.metrics(cells, "opls")["patient_auroc"] > 0.8)
    True
    """
    entry = _store.read(data, table_key, key, *MODEL_TOOLS)
    table = _store.plain(
        _store.part(entry, "metrics", "This cohort lacks the outcome. See nl.get.predictions.")
    ).set_index("metric")
    spreads = [table[name].dropna().add_suffix(f"_{name}") for name in ("low", "high", "sd") if name in table]
    values = pd.concat([table["value"], *(spread for spread in spreads if len(spread))])
    return values.rename(f"{key} (unit: {entry['params']['unit']})").rename_axis(None)


def importances(data: Data, key: str, *, table_key: str | None = None) -> pd.DataFrame:
    """Return a model's features, strongest first.

    Parameters
    ----------
    data
        The table that holds the result.
    key
        The result's key.
    table_key
        The table to use, when `data` is a SpatialData.

    Returns
    -------
    ``feature``; ``importance``, the signed VIP or the mean absolute SHAP value; its ``sd``; OPLS's ``loading``;
    and the ``unit`` of
    validation. With LASSO, also whether the feature is ``selected``, and how often it was in the folds and bootstraps.

    Examples
    --------
    >>> nl.get.importances(cells, "opls")["feature"][0]
    'CD8 T (30 µm)'
    """
    entry = _store.read(data, table_key, key, *MODEL_TOOLS)
    table = _store.plain(_store.part(entry, "features", "Run nl.tl.predict with `explain=True`.")).drop(
        columns=["coefficient", "mean", "logged"], errors="ignore"
    )
    table = table.sort_values("importance", key=abs, ascending=False, kind="stable", ignore_index=True)
    return table.assign(unit=entry["params"]["unit"])


def predictions(data: Data, key: str, *, level: Level = "row", table_key: str | None = None) -> pd.DataFrame:
    """Return a model's held-out predictions.

    Parameters
    ----------
    data
        The table that holds the result.
    key
        The result's key.
    level
        ``"patient"`` averages each patient's rows, when the outcome is the patient's.
    table_key
        The table to use, when `data` is a SpatialData.

    Returns
    -------
    ``patient``, the ``observed`` outcome, the ``predicted`` number or class score, the ``residual`` and the
    ``fold``. For classes, also the ``call``. For Bayesian models, the posterior interval from ``low`` to ``high``.

    Examples
    --------
    >>> len(nl.get.predictions(cells, "opls", level="patient"))
    20
    """
    require_choice("level", level, ("row", "patient"))
    params, rows, held_out, patients = stored_predictions(data, key, table_key)
    stored = table_of(data, table_key).obsm[f"{key}_cv"].iloc[rows]
    table = stored.filter(["fold", "low", "high"]).assign(patient=patients.categorical())
    if level == "patient":
        if not is_constant_within(np.nan_to_num(held_out.y, nan=np.inf), patients.codes):
            raise ValueError(f"{params['outcome']!r} varies within patients, so there is no patient's prediction.")
        held_out = held_out.by_patient(patients.codes)
        table = table.filter(["fold", "patient"]).groupby(patients.codes).first().set_axis(patients.names)
    table = table.astype({"fold": int} if "fold" in table else {}).assign(observed=held_out.y)
    classes = list(params["classes"])
    if held_out.score.ndim == 1:
        table = table.assign(predicted=held_out.score, residual=held_out.y - held_out.score)
    else:
        table[[f"predicted {name}" for name in classes]] = held_out.score
    if classes:
        for name, codes in (("observed", np.nan_to_num(held_out.y, nan=-1)), ("call", held_out.calls)):
            table[name] = pd.Categorical.from_codes(codes.astype(int), classes)
    return table[["patient", *table.columns.drop("patient")]]


def stored_predictions(
    data: Data, key: str, table_key: str | None
) -> tuple[dict[str, Any], Array, Predictions, Factor]:
    """Return a model's settings, the rows that it predicted, its predictions, and those rows' patients."""
    params, cohort = _store.read(data, table_key, key, *MODEL_TOOLS)["params"], Cohort(data, table_key)
    require_key(f"{key}_cv", cohort.adata.obsm, "`obsm`", "Run the model again.")
    stored = cohort.adata.obsm[f"{key}_cv"]
    scores = stored.filter(like="predicted").to_numpy()
    rows = np.flatnonzero(~np.isnan(scores[:, 0]))
    if not len(rows):
        raise ValueError(f"This table has none of the rows that {key!r} predicted.")
    threshold = stored["threshold"].to_numpy() if "threshold" in stored else None
    is_probability = "link" in params and len(params["classes"]) > 0
    everyone = Predictions(
        stored["observed"].to_numpy(), scores if scores.shape[1] > 1 else scores[:, 0], threshold, is_probability
    )
    return params, rows, everyone.take(rows), cohort.patients.take(rows)


def class_predictions(data: Data, key: str, level: Level, table_key: str | None) -> pd.DataFrame:
    """Return the predictions whose class is known, and refuse a model of a number."""
    table = predictions(data, key, level=level, table_key=table_key)
    if "call" not in table:
        raise ValueError(f"{key!r} predicts a number, not classes. See nl.pl.residuals.")
    return table.dropna(subset="observed")


def confusion(data: Data, key: str, *, level: Level = "row", table_key: str | None = None) -> pd.DataFrame:
    """Return the held-out confusion matrix.

    Parameters
    ----------
    data
        The table that holds the result.
    key
        The result's key.
    level
        Count rows or patients.
    table_key
        The table to use, when `data` is a SpatialData.

    Returns
    -------
    Counts, with a row per observed class and a column per called class.

    Examples
    --------
    >>> nl.get.confusion(cells, "opls", level="patient").shape
    (2, 2)
    """
    table = class_predictions(data, key, level, table_key)
    return table.groupby(["observed", "call"], observed=False).size().unstack()


def curves(data: Data, key: str, *, level: Level = "row", table_key: str | None = None) -> pd.DataFrame:
    """Return the held-out ROC and precision-recall curves.

    Parameters
    ----------
    data
        The table that holds the result.
    key
        The result's key.
    level
        Rank rows or patients.
    table_key
        The table to use, when `data` is a SpatialData.

    Returns
    -------
    ``false_positive_rate``, ``recall`` and ``precision`` at each threshold, from the highest down.

    Examples
    --------
    >>> float(nl.get.curves(cells, "opls")["recall"].iloc[-1])
    1.0
    """
    table = class_predictions(data, key, level, table_key)
    if "predicted" not in table:
        raise ValueError(f"Curves are for two classes, and {key!r} has more. See nl.pl.confusion.")
    sweep = curve(table["observed"].cat.codes.to_numpy(float), table["predicted"].to_numpy())
    true, false = np.append(0, sweep.true_positives), np.append(0, sweep.false_positives)
    points = {
        "false_positive_rate": ratio(false, false[-1]),
        "recall": ratio(true, true[-1]),
        "precision": ratio(true, true + false, 1),
    }
    return pd.DataFrame(points).drop_duplicates(ignore_index=True)


def scores(data: Data, key: str = "opls", *, table_key: str | None = None) -> pd.DataFrame:
    """Return the OPLS scores of the selected rows.

    Parameters
    ----------
    data
        The table that holds the result.
    key
        The result's key.
    table_key
        The table to use, when `data` is a SpatialData.

    Returns
    -------
    ``predictive``, then ``orthogonal_1`` and so on.

    Examples
    --------
    >>> list(nl.get.scores(cells).columns)
    ['predictive', 'orthogonal_1', 'orthogonal_2']
    """
    _store.read(data, table_key, key, "tl.opls")
    adata = Cohort(data, table_key).adata
    require_key(key, adata.obsm, "`obsm`", "Run nl.tl.opls again.")
    values = np.asarray(adata.obsm[key])
    names = ["predictive", *(f"orthogonal_{i}" for i in range(1, values.shape[1]))]
    scored = ~np.isnan(values).any(axis=1)
    return pd.DataFrame(values[scored], adata.obs_names[scored], names)


def vip_convergence(data: Data, key: str = "opls", *, table_key: str | None = None) -> pd.DataFrame:
    """Return the running mean of each feature's signed VIP, as bootstraps are added.

    Parameters
    ----------
    data
        The table that holds the result.
    key
        The result's key.
    table_key
        The table to use, when `data` is a SpatialData.

    Returns
    -------
    A row per number of bootstraps, and a column per feature.

    Examples
    --------
    >>> len(nl.get.vip_convergence(cells))
    50
    """
    entry = _store.read(data, table_key, key, "tl.opls")
    vips = _store.part(entry, "bootstraps", "Run nl.tl.opls with `n_bootstraps` above 0.")
    n = pd.RangeIndex(1, len(vips) + 1, name="n_bootstraps")
    return pd.DataFrame(vips, n, list(entry["features"]["feature"])).expanding().mean()
