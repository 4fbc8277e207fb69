"""Apply what was fitted on one cohort to another."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from nichelink._data.cohort import Cohort
from nichelink._data.columns import row_values
from nichelink._data.factors import factor
from nichelink._data.inputs import reread_inputs
from nichelink._data.masks import MISSING_TEXT, select_rows
from nichelink._data.niches import describe_clusters, transfer_rcn
from nichelink._data.states import States
from nichelink._fitting.catalog import build_model
from nichelink._fitting.choice import groups_and_places
from nichelink._fitting.cross_validation import predict_rows
from nichelink._fitting.predictions import (
    INTERVAL_RESAMPLES,
    as_predictions,
    explain_features,
    per_row_slots,
    pool,
    score_predictions,
)
from nichelink._results import store
from nichelink._results.keys import check_key
from nichelink._results.tables import table_of
from nichelink._stats.metrics import Predictions
from nichelink._utils.checks import listing
from nichelink._utils.groups import cross_counts
from nichelink._utils.parallel import serial_blas
from nichelink._utils.types import Array, Data, Mask, Seed
from nichelink.models._base import Model


def transfer(
    data: Data,
    source: Data,
    key: str,
    *,
    mask_obs: Mask = None,
    model: Any = None,
    rng: Seed = 0,
    source_table_key: str | None = None,
    table_key: str | None = None,
    key_added: str | None = None,
    copy: bool = False,
) -> "Data | None":
    """Apply another cohort's RCNs or model to this one. Nothing is learned from this one.

    Labels and features are matched by name. Cell states are taken from the source, and applied to this cohort's calls.
    A model from :func:`~nichelink.tl.predict` is rebuilt from the training rows and the seed stored with it.

    Parameters
    ----------
    data
        The new cohort.
    source
        The table that holds the result, also after saving and reloading.
    key
        The key of a result of :func:`~nichelink.tl.rcn`, :func:`~nichelink.tl.opls` or :func:`~nichelink.tl.predict`.
    mask_obs
        For a model, the rows to predict: choose the same kind as it was fitted on.
    model
        Your own scikit-learn estimator, if the source used one.
    rng
        The seed of the intervals.
    source_table_key
        The table to use, when `source` is a SpatialData.
    table_key
        The table to use, when `data` is a SpatialData.
    key_added
        The key to write. By default, `key`.
    copy
        Return a changed copy, and leave `data` as it is.

    Returns
    -------
    For RCNs, writes ``obs[key_added]``. For a model, writes a result that :func:`~nichelink.get.predictions` reads
    and, if this cohort has the outcome, :func:`~nichelink.get.metrics` too.

    Examples
    --------
    >>> other = nl.datasets.simulate_cohort(n_patients=4, rng=1)
    >>> nl.tl.transfer(other, cells, "rcn")
    >>> list(other.obs["rcn"].cat.categories)
    ['RCN1', 'RCN2', 'RCN3', 'RCN4']
    """
    cohort, key_added = Cohort(data, table_key), key_added or key
    check_key(data, table_key, key_added)
    entry = store.read(source, source_table_key, key, "tl.rcn", "tl.opls", "tl.predict")
    source_table = table_of(source, source_table_key)
    if entry["tool"] == "tl.rcn":
        slots = _transfer_rcn(cohort, source_table, entry, key_added)
    else:
        slots = _transfer_model(cohort, entry, key_added, mask_obs, model, np.random.default_rng(rng))
    return store.write(data, table_key, copy=copy, **slots)


def _transfer_rcn(cohort: Cohort, source: AnnData, entry: dict[str, Any], key: str) -> dict[str, Any]:
    labels = source.uns.get(entry["params"]["cluster_key"])
    states = States.stored(labels) if isinstance(labels, dict) and labels.get("tool") == "pp.cell_states" else None
    rcns = transfer_rcn(cohort, entry, states)
    patient, patients = cohort.patients
    sizes = cross_counts(patient, len(patients), rcns.codes, len(rcns.categories))
    clusters = describe_clusters(pd.DataFrame(sizes, patients, rcns.categories))
    fitted = {name: entry.get(name) for name in ("labels", "centroids", "elbow", "stability")}
    uns = {key: store.result("tl.rcn", entry["params"], clusters=clusters, **fitted)}
    return {"obs": {key: rcns}, "uns": uns}


def _transfer_model(
    cohort: Cohort, entry: dict[str, Any], key: str, mask_obs: Mask, model: Any, rng: np.random.Generator
) -> dict[str, Any]:
    adata, params = cohort.adata, entry["params"]
    classes, rows = list(params["classes"]), select_rows(adata, mask_obs)
    if "filter_by" in params:
        rows = rows[
            row_values(adata, params["filter_by"], params.get("layer")).to_numpy(np.float64)[rows]
            >= params["filter_min"]
        ]
        if not len(rows):
            raise ValueError(
                f"No row has a {params['filter_by']!r} of at least {params['filter_min']:g}, as the model needs."
            )
    y, parts = _outcome(adata, rows, params), {}
    if entry["tool"] == "tl.opls":
        used = entry["features"][entry["features"]["coefficient"] != 0]
        X = reread_inputs(adata, rows, entry, used)
        score = np.where(np.isnan(X), used["mean"], X) @ used["coefficient"].to_numpy() + entry["intercept"]
        predictions = Predictions(y, score, np.full(len(y), entry["threshold"]) if classes else None)
        columns, shap, parts = {}, None, {"features": entry["features"]}
    else:
        X = reread_inputs(adata, rows, entry, entry["inputs"])
        fitted = _fit_again(entry, model)
        # The new cohort's batches and patients are new, even if they have the same names.
        keys = list(params["random_effects"])
        where = groups_and_places(cohort, rows, fitted, [], "new ")
        where |= {"groups": np.full((len(rows), len(keys)), "new ", object)} if keys else {}
        result = predict_rows(fitted, X, where, "features" in entry)
        pooled = pool([result], fitted.link, fitted.has_random_effects)
        predictions, columns, shap = as_predictions(y, pooled.response, len(classes)), pooled.columns, pooled.shap
        parts = {"inputs": entry["inputs"], **explain_features(list(entry["inputs"]["feature"]), pooled, [result])}

    if (known := ~np.isnan(y)).any():
        patient = cohort.patients.codes[rows[known]]
        parts["metrics"] = score_predictions(
            predictions.take(known), bool(classes), patient, patient, INTERVAL_RESAMPLES, rng
        )
    result_entry = store.result("tl.transfer", {**params, "unit": "patient", "source_tool": entry["tool"]}, **parts)
    return {"obsm": per_row_slots(adata, key, rows, predictions, columns, shap), "uns": {key: result_entry}}


def _outcome(adata: AnnData, rows: Array, params: Mapping[str, Any]) -> Array:
    """Return this cohort's outcome in the source's coding, with NaN where it is unknown."""
    name, classes = params["outcome"], list(params["classes"])
    if name not in adata.obs and name not in adata.var_names:
        return np.full(len(rows), np.nan)
    values = row_values(adata, name, params.get("layer")).iloc[rows]
    if not classes:
        return values.to_numpy(np.float64, na_value=np.nan)
    codes, levels = factor(values.mask(values.isin(MISSING_TEXT))).used()
    # A column of 0 and 1 becomes 0.0 and 1.0 once it has a gap.
    found = pd.Index([text.removesuffix(".0") for text in classes]).get_indexer(
        [text.removesuffix(".0") for text in levels]
    )
    if (found < 0).any():
        raise ValueError(
            f"{name!r} has the classes {listing(levels)} here, but the model knows {listing(classes)}. Rename them."
        )
    return np.append(found, np.nan)[codes]


def _fit_again(entry: Mapping[str, Any], model: Any) -> Model:
    training = entry["training"]
    if "model" not in training and model is None:
        raise ValueError(
            f"The source used your own {entry['params']['model']}, and code is never stored. Pass it again as `model`."
        )
    estimator = build_model(
        training.get("model", model), entry["params"]["classes"], json.loads(training.get("settings", "{}"))
    )
    where = {name: training[name] for name in ("groups", "coordinates", "images") if name in training}
    with serial_blas():
        return estimator.set_params(random_state=int(training["seed"])).fit(training["X"], training["y"], **where)
