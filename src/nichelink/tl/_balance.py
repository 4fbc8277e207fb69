"""How groups of patients compare in their clinical covariates."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

from nichelink._data.cohort import Cohort
from nichelink._data.columns import column
from nichelink._data.masks import describe_mask, drop_missing, select_rows
from nichelink._data.numbers import as_numbers
from nichelink._data.outcomes import as_outcome, require_classes
from nichelink._results.keys import check_key
from nichelink._results.tests import BalanceParams, BalanceRecord
from nichelink._results.writing import write
from nichelink._stats.resampling import as_seed
from nichelink._utils.checks import as_list
from nichelink._utils.missing import is_missing
from nichelink._utils.types import Data, Mask, Seed


def balance(
    data: Data,
    outcome: str,
    covariates: Sequence[str],
    *,
    mask_obs: Mask = None,
    rng: Seed = 0,
    table_key: str | None = None,
    key_added: str = "balance",
    copy: bool = False,
) -> "Data | None":
    """Tabulate how clinical covariates differ between groups of patients, counting each patient once.

    Classes get Fisher's exact test, by Monte Carlo beyond 2 × 2. Numbers get Welch's t test, or an ANOVA for more
    than two groups.

    Parameters
    ----------
    data
        A region or cell table.
    outcome
        The ``obs`` column of each patient's group.
    covariates
        ``obs`` columns that describe patients.
    mask_obs
        The rows to use: booleans, or the name of such a column.
    rng
        The seed.
    table_key
        The table to use, when `data` is a SpatialData.
    key_added
        The key to write.
    copy
        Return a changed copy, and leave `data` as it is.

    Returns
    -------
    Writes ``uns[key_added]``, which :func:`~nichelink.get.balance` reads.

    Examples
    --------
    >>> nl.tl.balance(tiles, "response", ["age", "sex"])
    >>> nl.get.balance(tiles)["test"].unique().tolist()
    ["Welch's t", "Fisher's exact"]
    """
    cohort = Cohort(data, table_key)
    covariates = as_list(covariates)
    check_key(data, table_key, key_added, BalanceRecord, [outcome, mask_obs, *covariates])
    if not covariates:
        raise ValueError("`covariates` is empty. Name at least one column, such as 'age'.")
    selected = select_rows(cohort.adata, mask_obs)
    rows = selected[drop_missing(column(cohort.adata, outcome).iloc[selected], outcome)]
    patient, patients = cohort.patients.take(rows)

    def per_patient(key: str) -> pd.Series:
        given = as_numbers(column(cohort.adata, key)).iloc[rows]
        values = given.mask(is_missing(given)).groupby(patient)
        if (values.nunique() > 1).any():
            raise ValueError(f"{key!r} varies within patients, so it doesn't describe them. Use nl.tl.compare for it.")
        return values.first()

    target = require_classes(outcome, as_outcome(outcome, per_patient(outcome), np.arange(len(patients))))
    group = pd.Categorical.from_codes(target.codes, target.classes)
    seed = as_seed(rng)
    rng = np.random.default_rng(seed)
    table = pd.concat([_balance(per_patient(key), group, rng).assign(covariate=key) for key in covariates])
    mask = describe_mask(mask_obs, len(selected), cohort.adata.n_obs)
    params = BalanceParams(outcome=outcome, covariates=covariates, mask_obs=mask, rng=seed)
    return write(data, table_key, key_added, BalanceRecord(params=params, table=table), copy=copy)


def _balance(values: pd.Series, group: pd.Categorical, rng: np.random.Generator) -> pd.DataFrame:
    pvalue = np.nan
    if pd.api.types.is_numeric_dtype(values) and values.nunique() > 2:
        by_group = values.astype(float).groupby(group, observed=False)
        samples = [sample.dropna() for _, sample in by_group]
        test = "Welch's t" if len(samples) == 2 else "ANOVA"
        if min(map(len, samples)) > 1:
            pvalue = (
                stats.ttest_ind(*samples, equal_var=False) if len(samples) == 2 else stats.f_oneway(*samples)
            ).pvalue
        summary = by_group.agg(lambda sample: f"{sample.mean():.3g} ± {sample.std():.2g}").to_frame("mean ± SD").T
    else:
        test, counts = "Fisher's exact", pd.crosstab(values, group)
        if min(counts.shape) > 1:
            method = None if counts.shape == (2, 2) else stats.MonteCarloMethod(n_resamples=99_999, rng=rng)
            pvalue = stats.fisher_exact(counts, method=method).pvalue
        summary = counts.apply(lambda column: column.map(lambda n: f"{n} ({n / column.sum():.0%})"))
    table = (
        summary.rename(index=str).rename_axis(index="level", columns="group").stack().rename("summary").reset_index()
    )
    return table.assign(group=table["group"].astype(object), test=test, pvalue=pvalue)
