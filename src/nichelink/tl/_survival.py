"""Which features go with survival."""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np
import pandas as pd

from nichelink._data.batches import batch_decides, batches_to_adjust_for, with_batches
from nichelink._data.cohort import Cohort
from nichelink._data.covariates import independent_covariates
from nichelink._data.findings import findings_of, radius_sets
from nichelink._data.follow_up import read_follow_up
from nichelink._data.inputs import Selection
from nichelink._data.masks import select_rows
from nichelink._data.precision import measurements_of
from nichelink._results.keys import check_key
from nichelink._results.tests import SurvivalParams, SurvivalRecord
from nichelink._results.writing import write
from nichelink._stats.measurements import Measurements
from nichelink._stats.multiplicity import Adjustment
from nichelink._stats.outcomes import Number
from nichelink._stats.scaling import Scaling
from nichelink._stats.survival_tests import cox_tests
from nichelink._utils.checks import as_list, require_choice
from nichelink._utils.groups import first_rows, group_means
from nichelink._utils.types import Data, Mask, Transform, Unit


def survival(
    data: Data,
    time_key: str | tuple[str, str],
    event_key: str,
    *,
    method: Literal["robust", "cox"] = "robust",
    covariates: Sequence[str] = (),
    adjust_for_batch: bool = True,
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

    ``effect`` is the log hazard ratio per SD of those means. A pair of labels gets one test for all its radii.
    See :doc:`/methods/survival`.

    Parameters
    ----------
    data
        A region or cell table.
    time_key
        The ``obs`` column of each patient's time to the event or to their last visit. Or two columns of dates, as
        ``("diagnosis", "last_seen")``, which give the time in days.
    event_key
        The ``obs`` column that is True, 1, "yes" or "Dead" where the event happened, and False, 0, "no" or "Alive"
        where it is censored. See :doc:`/formats` for other words.
    method
        ``"robust"`` weighs the patients of a region table by their precision, and lets no extreme patient make a
        finding alone. ``"cox"`` takes the plain means, as R's ``coxph`` would.
    covariates
        ``obs`` columns or features to adjust for.
    adjust_for_batch
        Adjust for the batch that :func:`~nichelink.pp.setup` declared.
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
        for_tests=True,
    )
    check_key(data, table_key, key_added, SurvivalRecord, [*as_list(time_key), event_key, *selection.named_entries()])
    require_choice("adjustment", adjustment, get_args(Adjustment))
    require_choice("method", method, ("robust", "cox"))
    adata = cohort.adata
    selected = select_rows(adata, mask_obs)
    rows, adjust_for = selection.read_covariates(adata, read_follow_up(cohort, selected, time_key, event_key).rows)
    rows, time, event = read_follow_up(cohort, rows, time_key, event_key)  # The covariates may have dropped rows.
    patients = cohort.patients.take(rows)
    features = selection.features(adata, rows)

    units = selection.units(patients)
    first = first_rows(units, int(units.max()) + 1)
    time, event = time[first], event[first]
    outcome = np.column_stack([time, event])
    of_patients = pd.DataFrame(
        group_means(adjust_for.to_numpy(np.float64), units, len(first)), None, adjust_for.columns
    )
    independent_covariates(of_patients, outcome[:, np.ptp(outcome, axis=0) > 0], "the survival time or the event")
    batch = batches_to_adjust_for(cohort, rows, [*as_list(covariates)]) if adjust_for_batch else None
    if np.ptp(outcome[:, 1]) > 0:
        batch_decides(batch, patients, Number(outcome[units, 1], units), event_key)
    Z = group_means(with_batches(adjust_for.to_numpy(np.float64), batch), units, len(first))
    Z = Z[:, np.ptp(Z, axis=0) > 0]

    measured = measurements_of(adata, rows, features)
    if method == "cox":
        measured = Measurements.of(features.values, resolution=features.resolution)
    table, means = cox_tests(time, event, measured, units, Scaling.of(Z).apply(Z), guarded=method == "robust")
    tests, by_radius = findings_of([table.assign(contrast="per SD")], features, radius_sets(features), adjustment)

    params = SurvivalParams(
        **vars(selection.params(adata, len(selected), len(features.names))),
        time_key=time_key if isinstance(time_key, str) else list(time_key),
        event_key=event_key,
        method=method,
        adjust_for_batch=batch is not None,
        adjustment=adjustment,
    )
    follow_up = pd.DataFrame({"patient": patients.categorical()[first], "time": time, "event": event})
    record = SurvivalRecord(params=params, tests=tests, by_radius=by_radius, patients=follow_up, means=means)
    return write(data, table_key, key_added, record, copy=copy)
