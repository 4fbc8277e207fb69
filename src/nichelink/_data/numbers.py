"""Columns of numbers that a word such as ``[Not Available]`` has turned into text."""

import numpy as np
import pandas as pd

from nichelink._utils.missing import is_missing
from nichelink._utils.types import Array

_SPAN_OF_CODES = 10


def as_numbers(values: pd.Series, *, gaps_were_dropped: bool = False) -> pd.Series:
    """Return a column as floats if it holds numbers, and otherwise as it is.

    Text without a word for a gap was made text on purpose, unless the rows with that word are gone already.
    """
    is_categorical = isinstance(values.dtype, pd.CategoricalDtype)
    if not (is_categorical or pd.api.types.is_string_dtype(values.dtype)):
        return values
    codes, distinct = (values.cat.codes, values.cat.categories) if is_categorical else pd.factorize(values)
    levels = pd.Series(distinct, dtype=object)
    is_gap = is_missing(levels)
    known = levels[~is_gap]
    numbers = pd.to_numeric(known.astype(str), errors="coerce").to_numpy(np.float64)
    if not len(numbers) or np.isnan(numbers).any() or known.astype(str).str.match(r"0\d").any():
        return values

    if is_categorical:
        holds_numbers = is_gap.any() and not _could_be_codes(numbers)
    elif is_gap.any() or not all(isinstance(level, str) for level in known):
        holds_numbers = True
    else:
        holds_numbers = gaps_were_dropped and not _could_be_codes(numbers)
    if not holds_numbers:
        return values
    by_code = np.full(len(levels) + 1, np.nan)  # A gap has the code -1.
    by_code[known.index] = numbers
    return pd.Series(by_code[codes], values.index, name=values.name)


def _could_be_codes(numbers: Array) -> bool:
    """Tell whether distinct numbers may name classes: a few in a row, such as grades, or a count from the start."""
    if not np.isfinite(numbers).all() or (numbers % 1).any():
        return False
    return bool(np.ptp(numbers) <= _SPAN_OF_CODES or np.abs(numbers).max() <= len(numbers))
