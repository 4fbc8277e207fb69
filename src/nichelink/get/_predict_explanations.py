"""What a model from `tl.predict` has learned."""

import numpy as np
import pandas as pd

from nichelink._data.model_inputs import reread_inputs
from nichelink._results.frames import plain
from nichelink._results.models import ModelRecord, PredictRecord
from nichelink._results.reading import read, required
from nichelink._results.tables import table_of
from nichelink._utils.checks import require_key
from nichelink._utils.types import Data
from nichelink.get._predict import stored_predictions


def interactions(data: Data, key: str, *, table_key: str | None = None) -> pd.DataFrame:
    """Return GPBoost's pairs of interacting features, strongest first.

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
    ``feature_1``, ``feature_2`` and ``importance``: the mean absolute SHAP interaction on held-out rows.
    For ``bglmm_interactions``, it is the absolute posterior mean of the product's coefficient.

    Examples
    --------
    >>> sorted(nl.get.interactions(rois, "gpboost").iloc[0, :2])
    ['CD68', 'PanCK']
    """
    record = read(data, table_key, key, ModelRecord)
    table = required(record.interactions, "interactions", "Run nl.tl.predict with model='gpboost' and `explain=True`.")
    return plain(table).assign(unit=record.params.unit)


def shap_values(data: Data, key: str, *, table_key: str | None = None) -> pd.DataFrame:
    """Return the held-out SHAP values.

    With ``shap_base`` and any ``random_effects`` in ``obsm[f"{key}_cv"]``, a row's values add up to its prediction on
    the scale of ``uns[key]["params"]["link"]``. For more than two classes, they are those of the called class.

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
    A row per predicted row, and a column per feature.

    Examples
    --------
    >>> nl.get.shap_values(rois, "gpboost").shape
    (840, 36)
    """
    record, adata = read(data, table_key, key, ModelRecord), table_of(data, table_key)
    require_key(f"{key}_shap", adata.obsm, "`obsm`", "Run nl.tl.predict with `explain=True`.")
    return pd.DataFrame(np.asarray(adata.obsm[f"{key}_shap"]), adata.obs_names, list(record.inputs["feature"])).dropna()


def model_inputs(data: Data, key: str, features: list[str], table_key: str | None) -> pd.DataFrame:
    """Return some features of the predicted rows, untransformed."""
    record = read(data, table_key, key, ModelRecord)
    for name in features:
        require_key(name, set(record.inputs["feature"]), "the model's features")
    wanted = record.inputs[record.inputs["feature"].isin(features)]
    rows = stored_predictions(data, key, table_key)[1]
    values = reread_inputs(table_of(data, table_key), rows, record.params, wanted).values
    return pd.DataFrame(values, columns=list(wanted["feature"]))[features]


def posterior(data: Data, key: str, *, table_key: str | None = None) -> pd.DataFrame:
    """Return a Bayesian model's posterior, from a fit on all patients.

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
    Each ``term`` with its ``kind``, ``mean``, 95% interval from ``low`` to ``high``, ``r_hat`` and ``ess``.
    The linear models add whether it is ``selected``, and its unpenalised ``refit_mean``, ``refit_low`` and
    ``refit_high``. :func:`~nichelink.get.metrics` has the ``divergences``.

    Examples
    --------
    >>> nl.get.posterior(rois, "bart")["term"][1]
    'batch: batch1'
    """
    record = read(data, table_key, key, PredictRecord)
    return plain(required(record.posterior, "posterior", "Run nl.tl.predict with model='bglmm' or 'bart'."))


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
    record = read(data, table_key, key, ModelRecord)
    table = plain(required(record.features, "features", "Run nl.tl.predict with `explain=True`.")).drop(
        columns=["coefficient", "mean", "logged"], errors="ignore"
    )
    table = table.sort_values("importance", key=abs, ascending=False, kind="stable", ignore_index=True)
    return table.assign(unit=record.params.unit)


def has_interactions(data: Data, key: str, table_key: str | None) -> bool:
    """Tell whether a model ranked pairs of features."""
    return read(data, table_key, key, ModelRecord).interactions is not None
