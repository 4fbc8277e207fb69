"""Read dates in any spelling that leaves no doubt."""

import re
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd

from nichelink._utils.checks import listing
from nichelink._utils.names import without_decimal
from nichelink._utils.types import Array

_TIME_OF_DAY = re.compile(r"[T\s,]+\d{1,2}:\d\d.*")
_ORDINAL = re.compile(r"(?<=\d)(st|nd|rd|th)\b", re.IGNORECASE)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_SPREADSHEET_DAY_ZERO = date(1899, 12, 30)
_SPREADSHEET_DAYS = range(18_264, 73_051)  # 1950 to 2099

_CLEAR_FORMATS = ("%Y %m %d", "%Y %b %d", "%d %b %Y", "%b %d %Y", "%d %b %y", "%b %d %y")
_ORDERS = (("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y"), ("%y %m %d",))


def days_between(start: pd.Series, end: pd.Series) -> Array:
    """Return the days from each start to its end. Both columns must put day and month in the same order."""
    (start_codes, starts), (end_codes, ends) = pd.factorize(start), pd.factorize(end)
    days = _day_numbers([str(value) for value in (*starts, *ends)], f"{start.name!r} and {end.name!r}")
    elapsed = days[len(starts) + end_codes] - days[start_codes]
    if (elapsed < 0).any():
        row = int(elapsed.argmin())
        raise ValueError(
            f"{end.name!r} comes before {start.name!r}, as {str(end.iloc[row])!r} does before "
            f"{str(start.iloc[row])!r}. Correct the dates, or name the earlier column first."
        )
    return elapsed


def _day_numbers(texts: list[str], columns: str) -> Array:
    # One order must fit all the dates, so a single 31/01/2020 settles every 01/02/2020.
    readings = [[_read(text, order) for text in texts] for order in _ORDERS]
    by_text = dict(zip(texts, zip(*readings, strict=True), strict=True))
    if unreadable := [text for text, dates in by_text.items() if not any(dates)]:
        raise ValueError(
            f"{columns} must hold dates, but have {listing(unreadable, 3)}. Write them as 2020-01-31, or set them to "
            "NaN. For durations, give one column as `time_key`."
        )
    fitting = [[day for day in reading if day] for reading in readings if all(reading)]
    if not fitting:
        misfits = dict.fromkeys(texts[reading.index(None)] for reading in readings[:2])
        raise ValueError(f"{columns} mix orders of day and month, as in {listing(misfits)}. Write them as 2020-01-31.")
    for text, *dates in zip(texts, *fitting, strict=True):
        if len(set(dates)) > 1:
            meanings = " or ".join(f"{day.day} {day:%B %Y}" for day in dict.fromkeys(dates))
            raise ValueError(
                f"In {columns}, {text!r} could be {meanings}. Write the dates as 2020-01-31, or convert both columns "
                "with pandas.to_datetime and a format, such as format='%d/%m/%Y'."
            )
    return np.array([day.toordinal() for day in fitting[0]], np.float64)


def _read(text: str, order: tuple[str, ...]) -> date | None:
    """Read a date, in the given order unless it shows its own."""
    text = without_decimal(_TIME_OF_DAY.sub("", text.strip()))
    if re.fullmatch(r"\d{5}(\.\d+)?", text) and int(text[:5]) in _SPREADSHEET_DAYS:
        return _SPREADSHEET_DAY_ZERO + timedelta(int(text[:5]))
    text = re.sub(r"^((?:19|20)\d\d)(\d\d)(\d\d)$", r"\1 \2 \3", text)
    parts = re.findall(r"\d+|[a-z]+", _ORDINAL.sub("", text).lower())
    words = " ".join(part[:3] if part.startswith(_MONTHS) else part for part in parts)
    for spelling in (*_CLEAR_FORMATS, *order):
        try:
            day = datetime.strptime(words, spelling).date()
        except ValueError:
            continue
        # No follow-up lies years ahead, so 31/01/45 is not in 2045, nor in 2031.
        if "%y" not in spelling or day.year <= date.today().year:
            return day
    return None
