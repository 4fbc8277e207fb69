"""Held-out predictions of `tl.predict`. Those of `tl.opls` and `tl.transfer` are read the same way."""

from typing import Literal

import numpy as np
import pandas as pd

from nichelink._data.cohort import Cohort
from nichelink._data.factors import Factor
from nichelink._results.frames import plain
from nichelink._results.models import ModelParams, ModelRecord
from nichelink._results.reading import read, required
from nichelink._results.tables import table_of
from nichelink._stats.hazards import times_and_events
from nichelink._stats.metrics import Predictions, curve
from nichelink._utils.checks import require_choice, require_count, require_key
from nichelink._utils.groups import equal_bins, first_rows, is_constant_within, ratio
from nichelink._utils.types import Array, Data
from nichelink.get._settings import settings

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
    Survival has ``patient_c_index``, and ``patient_auc`` and ``patient_brier`` at the horizon.
    ``patient_vote_`` metrics call each patient by the majority of their rows.
    The Series' name gives the unit of validation.

    Examples
    --------
    >>> bool(nl.get.metrics(cells, "opls")["patient_auroc"] > 0.8)
    True
    """
    record = read(data, table_key, key, ModelRecord)
    table = plain(
        required(record.metrics, "metrics", "This cohort lacks the outcome. See nl.get.predictions.")
    ).set_index("metric")
    spreads = [table[name].dropna().add_suffix(f"_{name}") for name in ("low", "high", "sd") if name in table]
    values = pd.concat([table["value"], *(spread for spread in spreads if len(spread))])
    return values.rename(f"{key} (unit: {record.params.unit})").rename_axis(None)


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
    That is NaN for a row on which BART's chains disagree.
    For survival: the ``time`` and the ``event``, the ``predicted`` log hazard ratio, and the chance of ``survival``
    up to the horizon.

    Examples
    --------
    >>> len(nl.get.predictions(cells, "opls", level="patient"))
    20
    """
    require_choice("level", level, ("row", "patient"))
    params, rows, held_out, patients = stored_predictions(data, key, table_key)
    stored = table_of(data, table_key).obsm[f"{key}_cv"]
    if level == "patient":
        if not is_constant_within(np.where(np.isnan(held_out.y), np.inf, held_out.y), patients.codes):
            raise ValueError(f"{params.outcome!r} varies within patients, so there is no patient's prediction.")
        held_out = held_out.by_patient(patients.codes)
        first = first_rows(patients.codes, len(patients.names))
        table = stored.iloc[rows[first]].filter(["fold"]).set_axis(patients.names)
        table = table.assign(patient=pd.Categorical(patients.names, patients.names))
    else:
        table = stored.filter(["fold", "low", "high"]).iloc[rows].assign(patient=patients.categorical())
    table = table.astype({"fold": int} if "fold" in table else {}).assign(observed=held_out.y)
    classes = params.classes
    if held_out.survival is not None:
        time, happened = times_and_events(held_out.y)
        event = pd.array(happened, "boolean")
        event[np.isnan(time)] = pd.NA
        table = table.drop(columns="observed").assign(
            time=time, event=event, predicted=held_out.score, survival=held_out.survival
        )
    elif held_out.score.ndim == 1:
        table = table.assign(predicted=held_out.score, residual=held_out.y - held_out.score)
    else:
        table[[f"predicted {name}" for name in classes]] = held_out.score
    if classes:
        for name, codes in (("observed", np.nan_to_num(held_out.y, nan=-1)), ("call", held_out.calls)):
            table[name] = pd.Categorical.from_codes(codes.astype(int), classes)
    return table[["patient", *table.columns.drop("patient")]]


def stored_predictions(data: Data, key: str, table_key: str | None) -> tuple[ModelParams, Array, Predictions, Factor]:
    """Return a model's settings, the rows that it predicted, its predictions, and those rows' patients."""
    record, cohort = read(data, table_key, key, ModelRecord), Cohort(data, table_key)
    require_key(f"{key}_cv", cohort.adata.obsm, "`obsm`", "Run the model again.")
    stored = cohort.adata.obsm[f"{key}_cv"]
    scores = stored.filter(like="predicted").to_numpy()
    rows = np.flatnonzero(~np.isnan(scores[:, 0]))
    if not len(rows):
        raise ValueError(f"This table has none of the rows that {key!r} predicted.")

    def optional(name: str) -> Array | None:
        return stored[name].to_numpy() if name in stored else None

    shares, batch = stored.filter(like="share_").to_numpy(), optional("batch")
    everyone = Predictions(
        y=stored["observed"].to_numpy(),
        score=scores if scores.shape[1] > 1 else scores[:, 0],
        threshold=optional("threshold"),
        is_probability=record.is_probability,
        class_shares=shares if shares.size else None,
        strata=None if batch is None else np.nan_to_num(batch).astype(np.intp),
        survival=optional("survival"),
        horizon=np.nan if record.params.horizon is None else record.params.horizon,
    )
    return record.params, rows, everyone.take(rows), cohort.patients.take(rows)


def resolve_level(data: Data, key: str, level: Level | None, table_key: str | None) -> Level:
    """Return the user's choice, or else patients when the outcome is theirs."""
    if level is not None:
        return level
    return "patient" if metrics(data, key, table_key=table_key).index.str.startswith("patient_").any() else "row"


def class_predictions(data: Data, key: str, level: Level | None, table_key: str | None) -> pd.DataFrame:
    """Return the predictions whose class is known, and refuse a model of a number."""
    table = predictions(data, key, level=resolve_level(data, key, level, table_key), table_key=table_key)
    if "call" not in table:
        raise ValueError(
            f"{key!r} predicts no classes. See nl.pl.residuals for a number, and nl.pl.risk_groups for survival."
        )
    return table.dropna(subset="observed")


def confusion(data: Data, key: str, *, level: Level | None = None, table_key: str | None = None) -> pd.DataFrame:
    """Return the held-out confusion matrix.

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


def curves(data: Data, key: str, *, level: Level | None = None, table_key: str | None = None) -> pd.DataFrame:
    """Return the held-out ROC and precision-recall curves.

    Parameters
    ----------
    data
        The table that holds the result.
    key
        The result's key.
    level
        Rank rows or patients. By default, patients when the outcome is theirs.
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


def calibration(data: Data, key: str, *, n_bins: int = 10, table_key: str | None = None) -> pd.DataFrame:
    """Return how often the second class was observed, in bins of its held-out probability.

    Parameters
    ----------
    data
        The table that holds the result.
    key
        The key of a result of :func:`~nichelink.tl.predict` for two classes.
    n_bins
        The number of equally full bins.
    table_key
        The table to use, when `data` is a SpatialData.

    Returns
    -------
    Each bin's mean ``predicted`` probability, ``observed`` share and ``n_rows``.

    Examples
    --------
    >>> nl.get.calibration(rois, "gpboost")["n_rows"].sum().item()
    840
    """
    require_count("n_bins", n_bins, 1)
    held_out = stored_predictions(data, key, table_key)[2]
    if not held_out.is_probability or held_out.threshold is None:
        raise ValueError(f"{key!r} holds no probabilities of two classes. Run nl.tl.predict on such an outcome.")
    table = pd.DataFrame({"predicted": held_out.score, "observed": held_out.y}).dropna()
    bins = table.groupby(equal_bins(table["predicted"].to_numpy(), n_bins))
    return bins.mean().assign(n_rows=bins.size()).reset_index(drop=True)


def permutations(data: Data, key: str, *, table_key: str | None = None) -> pd.Series:
    """Return a model's held-out score on the real outcome, and on each permuted one.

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
    The scores, with ``"observed"`` first. With repeats, that is the mean of their single scores.
    The Series' name is the metric.

    Examples
    --------
    >>> scores = nl.get.permutations(cells, "opls")
    >>> scores.name, len(scores)
    ('patient_auroc', 1001)
    """
    record = read(data, table_key, key, ModelRecord)
    cure = "Run the model with `n_permutations` above 0."
    null, observed = required(record.permutations, "permutations", cure), required(record.statistic, "statistic", cure)
    return pd.Series([observed.value, *null], ["observed", *range(1, len(null) + 1)], name=observed.name)


def model_settings(data: Data, key: str, table_key: str | None) -> pd.Series:
    """Return the settings of a result that must be a model's."""
    read(data, table_key, key, ModelRecord)
    return settings(data, key, table_key=table_key)
