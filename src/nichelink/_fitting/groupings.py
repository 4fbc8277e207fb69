"""The groups and places that a mixed or spatial model needs."""

from collections.abc import Sequence

import numpy as np

from nichelink._data.cohort import Cohort
from nichelink._data.factors import Factor, nest
from nichelink._data.inputs import Inputs
from nichelink._fitting.cross_validation import Placement
from nichelink._utils.checks import as_list, warn
from nichelink._utils.groups import is_constant_within
from nichelink._utils.types import Array
from nichelink.models._base import Model


def grouping(cohort: Cohort, key: str, rows: Array) -> Factor:
    """Read a column, or ``"outer/inner"`` for the levels of one column within those of another."""
    levels, *inner_levels = map(cohort.identifiers, key.split("/"))
    for inner in inner_levels:
        levels = nest(levels, inner)[0]
    return levels.take(rows)


def choose_groupings(cohort: Cohort, inputs: Inputs, model: Model, asked: str | Sequence[str] | None) -> list[str]:
    """Return the keys of the random intercepts."""
    if not model.has_random_effects:
        if asked:
            raise ValueError(
                "This model has no random effects. Use 'gpboost', 'bart' or 'bglmm', or leave `random_effects` out."
            )
        return []
    name = inputs.params.outcome
    is_per_patient = is_constant_within(inputs.outcome.y, inputs.patients.codes)
    keys = _declared_groupings(cohort, inputs, model, is_per_patient) if asked is None else _with_outer_levels(asked)
    for key in keys:
        splits_patients = is_constant_within(inputs.patients.codes, grouping(cohort, key, inputs.rows).codes)
        if is_per_patient and splits_patients:
            raise ValueError(
                f"An intercept for {key!r} is an intercept for each patient, which would absorb {name!r}: "
                "it is the same for all of a patient's rows. Group by the batch, or use a model without random effects."
            )
    if not (keys or model.spatial or (asked is not None and model.fits_without_groups)):
        raise ValueError(
            "A mixed model needs a grouping, and there is none to use. Declare the batch with nl.pp.setup(..., "
            "batch_key=...), name `random_effects`, or use 'lightgbm'."
        )
    if is_per_patient and model.spatial:
        warn(f"{name!r} is the same across each image, so the Gaussian process can absorb some of it.")
    return keys


def _declared_groupings(cohort: Cohort, inputs: Inputs, model: Model, is_per_patient: bool) -> list[str]:
    """Return the batch, and the patient too if the outcome varies within patients."""
    design = cohort.design
    patient_key = None if is_per_patient else design.patient_key or design.library_key
    keys = [key for key in (design.batch_key, patient_key) if key]
    if (most := model.max_groupings) is not None:
        # A held-out patient's own intercept is unknown, but their batch's is not.
        keys = keys[-most:] if inputs.params.unit == "row" else keys[:most]
    return [key for key in keys if len(grouping(cohort, key, inputs.rows).names) > 1]


def _with_outer_levels(asked: str | Sequence[str]) -> list[str]:
    """Expand ``"batch/patient"`` to the batch, and the patient within it."""
    keys = []
    for key in as_list(asked):
        names = key.split("/")
        keys += ["/".join(names[:depth]) for depth in range(1, len(names) + 1)]
    return list(dict.fromkeys(keys))


def placement_of(cohort: Cohort, rows: Array, model: Model, keys: Sequence[str], prefix: str = "") -> Placement:
    """Return what the model's fit takes besides the features. Levels are named, after `prefix`."""

    def named(levels: Factor) -> Array:
        return np.array([prefix + name for name in levels.names], object)[levels.codes]

    groups = np.column_stack([named(grouping(cohort, key, rows)) for key in keys]) if keys else None
    if not model.spatial:
        return Placement(groups)
    try:
        coordinates = cohort.coordinates[rows, :2]
    except ValueError as error:
        raise ValueError(f"A spatial model needs each row's coordinates. {error}") from None
    return Placement(groups, coordinates, named(cohort.images.take(rows)))


def batches_to_leave_out(cohort: Cohort, rows: Array) -> Array:
    """Return each row's declared batch, of which there must be several."""
    batches = None if cohort.design.batch_key is None else grouping(cohort, cohort.design.batch_key, rows)
    if batches is None or len(batches.names) < 2:
        raise ValueError("split='batch' needs two or more batches. Declare them with nl.pp.setup(..., batch_key=...).")
    return batches.codes
