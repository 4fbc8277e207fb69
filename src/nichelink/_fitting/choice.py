"""From the name of a model to the estimator, and to the groups and places that it needs."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import pandas as pd

from nichelink._data.cohort import Cohort
from nichelink._data.factors import Factor, nest
from nichelink._data.inputs import Inputs
from nichelink._utils.checks import as_list, warn
from nichelink._utils.groups import first_rows, is_constant_within
from nichelink._utils.types import Array
from nichelink.models._bart import BART
from nichelink.models._base import Model

_BATCH_DECIDES_FROM = 0.9


def grouping(cohort: Cohort, key: str, rows: Array) -> Factor:
    """Read a column, or ``"outer/inner"`` for the levels of one column within those of another."""
    return reduce(lambda outer, inner: nest(outer, inner)[0], map(cohort.identifiers, key.split("/"))).take(rows)


def choose_groupings(cohort: Cohort, inputs: Inputs, model: Model, asked: str | Sequence[str] | None) -> list[str]:
    """Return the keys of the random intercepts."""
    if not model.has_random_effects:
        if asked:
            raise ValueError(
                "This model has no random effects. Use 'gpboost', 'bart' or 'bglmm', or leave `random_effects` out."
            )
        return []
    design, y = cohort.design, inputs.outcome.values
    is_patients = is_constant_within(y, inputs.patients.codes)
    if asked is None:
        keys = [
            key for key in (design.batch_key, None if is_patients else design.patient_key or design.library_key) if key
        ]
        if isinstance(model, BART):
            # It takes one grouping. A held-out patient's own intercept is unknown, but their batch's is not.
            keys = keys[-1:] if inputs.params["unit"] == "row" else keys[:1]
    else:
        parts = [key.split("/") for key in as_list(asked)]
        keys = list(dict.fromkeys("/".join(names[: i + 1]) for names in parts for i in range(len(names))))
    keys = [key for key in keys if asked is not None or len(grouping(cohort, key, inputs.rows).names) > 1]
    for key in keys:
        codes = grouping(cohort, key, inputs.rows).codes
        if is_patients and is_constant_within(inputs.patients.codes, codes):
            raise ValueError(
                f"An intercept for {key!r} is an intercept for each patient, which would absorb "
                f"{inputs.outcome.name!r}: "
                "it is the same for all of a patient's rows. Group by the batch, or use a model without random effects."
            )
    # BART without intercepts is still a model worth comparing, when it is asked for.
    if not keys and not getattr(model, "spatial", False) and not (asked is not None and isinstance(model, BART)):
        raise ValueError(
            "A mixed model needs a grouping, and there is none to use. Declare the batch with nl.pp.setup(..., "
            "batch_key=...), name `random_effects`, or use 'lightgbm'."
        )
    if is_patients and getattr(model, "spatial", False):
        warn(f"{inputs.outcome.name!r} is the same across each image, so the Gaussian process can absorb some of it.")
    return keys


def groups_and_places(
    cohort: Cohort, rows: Array, model: Model, keys: Sequence[str], prefix: str = ""
) -> dict[str, Array]:
    """Return the arguments of the model's fit besides the features. Levels are named, after `prefix`."""

    def named(levels: Factor) -> Array:
        return np.array([prefix + name for name in levels.names], object)[levels.codes]

    where = {"groups": np.column_stack([named(grouping(cohort, key, rows)) for key in keys])} if len(keys) else {}
    if getattr(model, "spatial", False):
        try:
            where |= {"coordinates": cohort.coordinates[rows, :2], "images": named(cohort.images.take(rows))}
        except ValueError as error:
            raise ValueError(f"A spatial model needs each row's coordinates. {error}") from None
    return where


def warn_if_batch_decides(cohort: Cohort, inputs: Inputs) -> None:
    """Tell the user when knowing a patient's batch all but gives their class."""
    y, patients = inputs.outcome.values, inputs.patients
    if cohort.design.batch_key is None or not inputs.outcome.classes:
        return
    batch = grouping(cohort, cohort.design.batch_key, inputs.rows).codes
    rows = first_rows(patients.codes, len(patients.names)) if is_constant_within(y, patients.codes) else slice(None)
    counts = pd.crosstab(batch[rows], y[rows])
    share, baseline = counts.max(axis=1).sum() / counts.to_numpy().sum(), counts.sum().max() / counts.to_numpy().sum()
    if share >= _BATCH_DECIDES_FROM and 1 - share < (1 - baseline) / 2:
        warn(
            f"The batch all but determines {inputs.outcome.name!r}: it alone gives {share:.0%} accuracy. A model may "
            "learn the batch instead of the biology. Check with split='batch'."
        )
