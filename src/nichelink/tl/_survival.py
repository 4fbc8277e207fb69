"""Which features go with survival."""

from collections.abc import Sequence
from typing import get_args

import numpy as np
import pandas as pd
from scipy import stats

from nichelink._data.cohort import Cohort
from nichelink._data.columns import column
from nichelink._data.covariates import independent_covariates, read_covariates
from nichelink._data.features import name_features
from nichelink._data.inputs import Selection
from nichelink._data.masks import drop_missing, select_rows
from nichelink._results.keys import check_key
from nichelink._results.tests import SurvivalParams, SurvivalRecord
from nichelink._results.writing import write
from nichelink._stats.comparison import Adjustment, adjust
from nichelink._stats.scaling import Scaling
from nichelink._stats.survival import CoxFits, fit_cox
from nichelink._utils.checks import as_list, listing, require_choice
from nichelink._utils.groups import first_rows, group_means, is_constant_within, ratio
from nichelink._utils.parallel import chunks, run
from nichelink._utils.types import Array, Data, Mask, Transform, Unit

_EVENT_WORDS = {
    "1": True,
    "1.0": True,
    "true": True,
    "yes": True,
    "0": False,
    "0.0": False,
    "false": False,
    "no": False,
}


def survival(
    data: Data,
    time_key: str,
    event_key: str,
    *,
    covariates: Sequence[str] = (),
    adjustment: Adjustment = "bh",
    layer: str | None = None,
    use_rep: str | None = None,
    mask_obs: Mask = None,
    mask_var: Mask = None,
    transform: Transform = "auto",
    unit: Unit = "patient",
    table_key: str | None = None,
    key_added: str = "survival",
    copy: bool = False,
) -> "Data | None":
    """Fit a Cox model to each feature's patient means, with Efron's ties.

    ``effect`` is the log hazard ratio per SD of those means. See :doc:`/methods/survival`.

    Parameters
    ----------
    data
        A region or cell table.
    time_key
        The ``obs`` column of each patient's time to the event or to their last visit.
    event_key
        The ``obs`` column that is True, 1 or "yes" where the event happened, and False, 0 or "no" where it is censored.
    covariates
        ``obs`` columns to adjust for.
    adjustment
        ``"bh"`` (Benjamini–Hochberg) or ``"bonferroni"``.
    layer
        Read this layer instead of ``X``.
    use_rep
        Read the features from this key of ``obsm``, such as ``"neighborhoods"``.
    mask_obs
        The rows to use: booleans, or the name of such a column.
    mask_var
        The features to use: booleans, the name of such a column, or a list of features.
        By default, all but control probes.
    transform
        ``"log1p"`` or ``"none"``. By default, log(1 + x) for features that nichelink recorded as counts.
    unit
        ``"row"`` treats rows as independent. That overstates the evidence: use it only to compare.
    table_key
        The table to use, when `data` is a SpatialData.
    key_added
        The key to write.
    copy
        Return a changed copy, and leave `data` as it is.

    Returns
    -------
    Writes ``uns[key_added]``, which :func:`~nichelink.get.tests` reads.

    Examples
    --------
    >>> nl.tl.survival(tiles, "months", "death")
    >>> tests = nl.get.tests(tiles, "survival").set_index("feature")
    >>> bool(tests.loc["CD8 T: proportion", "hazard_ratio"] < 1)
    True
    """
    cohort = Cohort(data, table_key)
    selection = Selection(
        layer=layer,
        use_rep=use_rep,
        mask_obs=mask_obs,
        mask_var=mask_var,
        transform=transform,
        unit=unit,
        covariates=covariates,
    )
    check_key(data, table_key, key_added, SurvivalRecord, [time_key, event_key, *selection.named_entries()])
    require_choice("adjustment", adjustment, get_args(Adjustment))
    adata, covariates = cohort.adata, as_list(covariates)
    rows = selected = select_rows(adata, mask_obs)
    for key in (time_key, event_key):
        rows = rows[drop_missing(column(adata, key).iloc[rows], key)]
    rows, adjust_for = read_covariates(adata, rows, covariates)
    patients = cohort.patients.take(rows)
    time, event = _times(adata.obs[time_key].iloc[rows]), _events(adata.obs[event_key].iloc[rows])
    for key, values in ((time_key, time), (event_key, event)):
        if not is_constant_within(values, patients.codes):
            differs = pd.Series(values).groupby(patients.categorical(), observed=True).nunique() > 1
            raise ValueError(
                f"{key!r} differs within the patients {listing(differs.index[differs])}. Give each patient one value."
            )
    features = selection.features(adata, rows)

    units = selection.units(patients)
    first = first_rows(units, int(units.max()) + 1)
    time, event, means = time[first], event[first], group_means(features.values, units, len(first))
    adjust_for = pd.DataFrame(
        group_means(adjust_for.to_numpy(np.float64), units, len(first)), columns=adjust_for.columns
    )
    outcome = np.column_stack([time, event])
    Z = independent_covariates(adjust_for, outcome[:, np.ptp(outcome, axis=0) > 0], "the survival time or the event")
    table = name_features(_fit(time, event, means, Scaling.of(Z).apply(Z)), features)
    table = table.assign(contrast="per SD", padj=adjust(table["pvalue"].to_numpy(), adjustment))

    params = SurvivalParams(
        **vars(selection.params(adata, len(selected), len(features.names))),
        time_key=time_key,
        event_key=event_key,
        adjustment=adjustment,
    )
    follow_up = pd.DataFrame({"patient": patients.categorical()[first], "time": time, "event": event})
    record = SurvivalRecord(params=params, tests=table, patients=follow_up, means=means)
    return write(data, table_key, key_added, record, copy=copy)


def _times(values: pd.Series) -> Array:
    time = pd.to_numeric(values.astype(object), errors="coerce").to_numpy(np.float64)
    if not np.isfinite(time).all():
        raise ValueError(
            f"{values.name!r} must hold numbers, but has {listing(values[~np.isfinite(time)].unique(), 3)}. Give "
            f"durations, such as months."
        )
    if (time < 0).any():
        raise ValueError(
            f"{values.name!r} has negative times, such as {time.min():g}. Correct them, or set them to NaN."
        )
    return time


def _events(values: pd.Series) -> Array:
    codes, levels = pd.factorize(values)
    words = [str(level).strip().casefold() for level in levels]
    if not set(words) <= set(_EVENT_WORDS):
        raise ValueError(
            f"{values.name!r} must say yes or no (True or False, 1 or 0), but has {listing(levels)}. "
            "Make a column that is True where the event happened."
        )
    event = np.array([_EVENT_WORDS[word] for word in words])[codes]
    if not event.any():
        raise ValueError(
            f"{values.name!r} has no events, so there is nothing to model. It must be True where one happened."
        )
    return event


def _fit(time: Array, event: Array, means: Array, covariates: Array) -> pd.DataFrame:
    seen, patients = ~np.isnan(means), pd.DataFrame(means)
    n_patients, n_events = seen.sum(axis=0), event @ seen.astype(int)
    varies = (patients.max() - patients.min() > 1e-12 * patients.abs().max()).to_numpy()
    reason = np.select(
        [n_patients < covariates.shape[1] + 3, n_events < 2, ~varies],
        ["too few patients", "too few events", "constant"],
        "",
    ).astype(object)
    scores = (means - patients.mean().to_numpy()) * ratio(1.0, patients.std().to_numpy())
    tested = np.flatnonzero(reason == "")
    fits = CoxFits._make([*np.full((3, len(reason)), np.nan), np.zeros(len(reason), bool)])

    def fit(columns: Array) -> None:
        for whole, values in zip(fits, fit_cox(time, event, scores[:, columns], covariates), strict=True):
            whole[columns] = values

    run(
        fit,
        [tested[part] for part in chunks(len(tested), 100_000 / len(time) / (covariates.shape[1] + 1) ** 2)],
        "Cox models",
    )
    reason[fits.diverged] = "diverged: the feature orders the events perfectly, or repeats a covariate"
    effect, se = (np.where(fits.diverged, np.nan, values) for values in (fits.effect, fits.se))
    margin = stats.norm.ppf(0.975) * se
    columns = {
        "effect": effect,
        "se": se,
        "df": np.nan,
        "pvalue": 2 * stats.norm.sf(np.abs(effect / se)),
        "low": effect - margin,
        "high": effect + margin,
    }
    return pd.DataFrame(columns).assign(
        hazard_ratio=np.exp(effect),
        concordance=fits.concordance,
        diverged=fits.diverged,
        n_patients=n_patients,
        n_events=n_events,
        reason=reason,
    )
