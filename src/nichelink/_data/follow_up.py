"""Read each patient's time and event, as clinical sheets give them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from nichelink._data.cohort import Cohort
from nichelink._data.columns import column
from nichelink._data.dates import days_between
from nichelink._data.masks import drop_missing
from nichelink._utils.checks import as_list, listing
from nichelink._utils.groups import is_constant_within
from nichelink._utils.names import loose, without_decimal
from nichelink._utils.types import Array

# "Died of other causes" and "alive with disease" are left out, since their meaning depends on the endpoint.
_HAPPENED = "true yes y event dead deceased died death recurred recurrence relapsed relapse progressed progression"
_CENSORED = (
    "false no n noevent censored alive living diseasefree norecurrence recurrencefree norelapse relapsefree "
    "noprogression progressionfree losttofollowup"
)
_EVENT_WORDS = dict.fromkeys(_HAPPENED.split(), True) | dict.fromkeys(_CENSORED.split(), False)
_CODED = re.compile(r"([01])(?:\s*[:=]\s*(.+))?")


class FollowUp(NamedTuple):
    """The rows that have a time and an event, and those of each."""

    rows: Array
    time: Array
    """In the column's own unit, or in days between two dates."""
    event: Array
    """True where it happened, and False where the time is censored."""


def read_follow_up(cohort: Cohort, rows: Array, time_key: str | Sequence[str], event_key: str) -> FollowUp:
    """Read the follow-up of some rows. Those that lack it are dropped, with a warning."""
    time_keys = as_list(time_key)
    if not isinstance(time_key, str) and len(time_keys) != 2:
        raise ValueError(f"`time_key` must be a column of durations, or two columns of dates, not {time_key!r}.")
    for key in (*time_keys, event_key):
        rows = rows[drop_missing(column(cohort.adata, key).iloc[rows], key)]

    *times, events = (cohort.adata.obs[key].iloc[rows] for key in (*time_keys, event_key))
    time = days_between(*times) if len(times) == 2 else _durations(times[0])
    event = _events(events)

    patients = cohort.patients.take(rows)
    for name, values in ((time_key, time), (event_key, event)):
        if not is_constant_within(values, patients.codes):
            differs = pd.Series(values).groupby(patients.categorical(), observed=True).nunique() > 1
            raise ValueError(
                f"{name!r} differs within the patients {listing(differs.index[differs])}. Give each patient one value."
            )
    return FollowUp(rows, time, event)


def _durations(values: pd.Series) -> Array:
    if pd.api.types.is_timedelta64_dtype(values):
        values = values / pd.Timedelta(days=1)
    codes, levels = pd.factorize(values)
    time = pd.to_numeric(pd.Series(list(levels), dtype=object), errors="coerce").to_numpy(np.float64)
    if not np.isfinite(time).all():
        raise ValueError(
            f"{values.name!r} must hold numbers, but has {listing(levels[~np.isfinite(time)], 3)}. Give durations, "
            "such as months, or two columns of dates, as time_key=('diagnosis', 'last_seen')."
        )
    if (time < 0).any():
        raise ValueError(
            f"{values.name!r} has negative times, such as {time.min():g}. Correct them, or set them to NaN."
        )
    return time[codes]


def _happened(text: str) -> bool | None:
    """Read a word, a code, or both as in cBioPortal's ``1:DECEASED``. None means that it is unclear."""
    coded = _CODED.fullmatch(without_decimal(text.strip()))
    if coded is None:
        return _EVENT_WORDS.get(loose(text))
    by_code = coded[1] == "1"
    by_word = _EVENT_WORDS.get(loose(coded[2] or ""), by_code)
    return by_code if by_code == by_word else None


def _events(values: pd.Series) -> Array:
    codes, levels = pd.factorize(values)
    meanings = [_happened(str(level)) for level in levels]
    if unclear := [level for level, meaning in zip(levels, meanings, strict=True) if meaning is None]:
        raise ValueError(
            f"{values.name!r} must say yes or no (True or False, 1 or 0, Dead or Alive), but has {listing(unclear)}. "
            "Make a column that is True where the event happened."
        )
    if not any(meanings):
        raise ValueError(
            f"{values.name!r} has no events, so there is nothing to model. It must be True where one happened."
        )
    return np.array(meanings, bool)[codes]
