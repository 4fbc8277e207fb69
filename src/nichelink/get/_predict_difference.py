"""Two results of `tl.predict`, compared."""

import numpy as np
import pandas as pd

from nichelink._data.outcomes import stored_outcome
from nichelink._results.models import ModelRecord, TransferRecord
from nichelink._results.reading import read
from nichelink._stats.metrics import allow_for_refitting, summarise
from nichelink._stats.outcomes import Survival
from nichelink._utils.checks import require_count
from nichelink._utils.types import Data, Seed
from nichelink.get._predict import stored_predictions


def difference(
    data: Data, key: str, baseline: str, *, n_bootstraps: int = 2000, rng: Seed = 0, table_key: str | None = None
) -> pd.DataFrame:
    """Compare two models on the rows that both predicted, resampling the same patients for both.

    For cross-validated models, the intervals are widened to allow for the chance in their fitting too.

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
    if any(
        getattr(params, name) != getattr(other, name) for name in ("outcome", "classes", "follow_up", "horizon", "unit")
    ):
        raise ValueError(
            f"{key!r} and {baseline!r} differ in their outcome, reference, horizon or unit, so they can't be paired."
        )
    _, here, there = np.intersect1d(rows[~np.isnan(ours.y)], other_rows, return_indices=True)
    here = np.flatnonzero(~np.isnan(ours.y))[here]
    if not len(here):
        raise ValueError(f"{key!r} and {baseline!r} predicted no row in common.")
    pair, patient = (ours.take(here), theirs.take(there)), patients.take(here).codes.astype(np.intp)
    outcome = stored_outcome(pair[0].y, patient, params)
    counts = outcome.bootstrap(n_bootstraps, np.random.default_rng(rng))
    was_refitted = not all(
        isinstance(read(data, table_key, each, ModelRecord), TransferRecord) for each in (key, baseline)
    )
    levels = []
    if not isinstance(outcome, Survival):
        levels.append(("", [each._replace(strata=None) for each in pair], patient))
    if outcome.is_per_patient:
        levels.append(("patient_", [each.by_patient(patient) for each in pair], np.arange(outcome.n_patients)))
    tables = []
    for prefix, (first, second), member in levels:
        values = pd.DataFrame({"model": first.metrics(), "baseline": second.metrics()}, dtype=float).dropna()
        of_first, of_second = (pd.DataFrame(each.resampled(counts, member)) for each in (first, second))
        gaps = (of_first - of_second)[values.index]
        observed = values["model"] - values["baseline"]
        if was_refitted:
            gaps = allow_for_refitting(gaps, observed)
        table = summarise(observed.to_dict(), gaps).set_index("metric")
        tail = np.minimum((gaps <= 0).sum(), (gaps >= 0).sum())
        table["pvalue"] = (2 * (tail + 1) / (gaps.count() + 1)).clip(upper=1)
        tables.append(values.join(table.rename(columns={"value": "difference"})).add_prefix(prefix, axis=0))
    return pd.concat(tables).assign(unit=params.unit)
