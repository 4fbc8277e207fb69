"""Read a column as an outcome."""

import numpy as np
import pandas as pd

from nichelink._data.factors import factor
from nichelink._data.numbers import as_numbers
from nichelink._results.tests import OutcomeParams
from nichelink._stats.hazards import signed_times
from nichelink._stats.outcomes import Classes, Number, Outcome, Survival
from nichelink._utils.checks import listing, require_key, require_positive
from nichelink._utils.groups import first_rows
from nichelink._utils.types import Array


def as_outcome(name: str, values: pd.Series, patient: Array, reference: object = None) -> Outcome:
    """Read a column as numbers or, if it is text or has two values, as classes."""
    n_levels = values.nunique()
    if n_levels < 2:
        raise ValueError(
            f"{name!r} has only one class or value, {listing(values.unique())}, in the selected rows. "
            "An outcome needs at least two: check `mask_obs`."
        )
    numbers = as_numbers(values, gaps_were_dropped=True)
    if pd.api.types.is_numeric_dtype(numbers) and n_levels > 2 and reference is None:
        return _as_number(name, numbers, patient)
    return _as_classes(name, values, patient, reference)


def _as_number(name: str, values: pd.Series, patient: Array) -> Number:
    numbers = values.to_numpy(np.float64)
    if np.isinf(numbers).any():
        raise ValueError(f"{name!r} has infinite values. Replace them, or set them to NaN to drop their rows.")
    return Number(numbers, patient)


def _as_classes(name: str, values: pd.Series, patient: Array, reference: object) -> Classes:
    levels = pd.Categorical(values).remove_unused_categories()
    codes, names = factor(levels)
    if reference is not None:
        # By value first, so that 1 finds the class 1.0.
        equal = [text for text, level in zip(names, levels.categories, strict=True) if level == reference]
        baseline = equal[0] if equal else str(reference)
        require_key(baseline, names, f"the classes of {name!r}", "`reference` must be one of them.")
        reordered = [baseline, *(other for other in names if other != baseline)]
        codes = pd.Index(reordered).get_indexer(names)[codes]
        names = reordered
    return Classes(codes.astype(np.float64), patient, tuple(names))


def require_classes(name: str, outcome: Outcome) -> Classes:
    """Return an outcome that must be one of groups."""
    if not isinstance(outcome, Classes):
        raise ValueError(f"{name!r} is a number. Make it categorical, to compare groups.")
    return outcome


def as_survival(time: Array, event: Array, patient: Array, horizon: float | None) -> Survival:
    """Join times and events. The horizon is by default the time by which half the events have happened."""
    if horizon is None:
        first = first_rows(patient, int(patient.max()) + 1)
        horizon = float(np.median(time[first][event[first]]))
    else:
        require_positive("horizon", horizon)
        if not time[event].min() <= horizon < time.max():
            raise ValueError(
                f"`horizon` must lie between the first event at {time[event].min():g} and the longest follow-up at "
                f"{time.max():g}, in the unit of the times, not at {horizon:g}."
            )
    return Survival(signed_times(time, event), patient, horizon=horizon)


def stored_outcome(y: Array, patient: Array, params: OutcomeParams) -> Outcome:
    """Rebuild an outcome of the kind that a record describes."""
    if params.horizon is not None:
        return Survival(y, patient, horizon=params.horizon)
    return Classes(y, patient, tuple(params.classes)) if params.classes else Number(y, patient)
