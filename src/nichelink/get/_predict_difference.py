"""Two results of `tl.predict`, compared."""

import numpy as np
import pandas as pd

from nichelink._stats.metrics import summarise
from nichelink._stats.outcomes import outcome_of
from nichelink._utils.checks import require_count
from nichelink._utils.groups import is_constant_within
from nichelink._utils.types import Data, Seed
from nichelink.get._predict import stored_predictions


def difference(
    data: Data, key: str, baseline: str, *, n_bootstraps: int = 2000, rng: Seed = 0, table_key: str | None = None
) -> pd.DataFrame:
    """Compare two models on the rows that both predicted, resampling the same patients for both.

    The intervals show the chance of which patients were in the study, with the fitted models held fixed.

    Parameters
    ----------
    data
        The table that holds both results.
    key, baseline
        The results' keys, such as a model with spatial features and one of composition alone.
    n_bootstraps
        The number of resamples.
    rng
        The seed.
    table_key
        The table to use, when `data` is a SpatialData.

    Returns
    -------
    Per metric: the ``model``'s value, the ``baseline``'s, their ``difference`` with its 95% interval from ``low`` to
    ``high``, and a two-sided ``pvalue``.

    Examples
    --------
    >>> bool(nl.get.difference(rois, "gpboost", "lightgbm").loc["auroc", "low"] > 0)
    True
    """
    require_count("n_bootstraps", n_bootstraps, 1)
    params, rows, ours, patients = stored_predictions(data, key, table_key)
    other, other_rows, theirs, _ = stored_predictions(data, baseline, table_key)
    if (params.outcome, params.classes, params.unit) != (other.outcome, other.classes, other.unit):
        raise ValueError(
            f"{key!r} and {baseline!r} differ in their outcome, reference or unit, so they can't be paired."
        )
    _, here, there = np.intersect1d(rows[~np.isnan(ours.y)], other_rows, return_indices=True)
    here = np.flatnonzero(~np.isnan(ours.y))[here]
    if not len(here):
        raise ValueError(f"{key!r} and {baseline!r} predicted no row in common.")
    pair, patient = (ours.take(here), theirs.take(there)), patients.take(here).codes.astype(np.intp)
    outcome = outcome_of(pair[0].y, patient, params.classes)
    counts = outcome.bootstrap(n_bootstraps, np.random.default_rng(rng))
    levels = [("", pair, patient)]
    if is_constant_within(outcome.y, patient):
        levels.append(
            ("patient_", (pair[0].by_patient(patient), pair[1].by_patient(patient)), np.arange(outcome.n_patients))
        )
    tables = []
    for prefix, (first, second), member in levels:
        values = pd.DataFrame({"model": first.metrics(), "baseline": second.metrics()}, dtype=float).dropna()
        gaps = (first.resampled(counts, member) - second.resampled(counts, member))[values.index]
        table = summarise((values["model"] - values["baseline"]).to_dict(), gaps).set_index("metric")
        tail = np.minimum((gaps <= 0).sum(), (gaps >= 0).sum())
        table["pvalue"] = (2 * (tail + 1) / (gaps.count() + 1)).clip(upper=1)
        tables.append(values.join(table.rename(columns={"value": "difference"})).add_prefix(prefix, axis=0))
    return pd.concat(tables).assign(unit=params.unit)
