"""The one list of words that stand for a missing value."""

import numpy as np
import pandas as pd

from nichelink._utils.types import Array

_FROM_PROGRAMS = ["", "NA", "NaN", "NULL", "<NA>"]
_FROM_SPREADSHEETS = ["#N/A", "#NV", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"]
_TYPED = ["N/A", "N.A.", "Not Available", "Not available", "Not Reported", "Not reported"]
_FROM_TCGA = [
    "[Not Available]",
    "[Not Applicable]",
    "[Not Evaluated]",
    "[Unknown]",
    "[Pending]",
    "[Discrepancy]",
    "'--",
]
_WORDS = [*_FROM_PROGRAMS, *_FROM_SPREADSHEETS, *_TYPED, *_FROM_TCGA]

MISSING = sorted({spelling for word in _WORDS for spelling in (word, word.lower(), word.upper())})
"""What stands for a gap. A plain "Unknown" does not, since it may be a cell type, nor does "Na", a channel."""

_MISSING_IDS = {word.casefold() for word in [*MISSING, "None"]}


def is_missing(values: pd.Series) -> Array:
    """Mark the gaps in a column, and the words that stand for one."""
    if pd.api.types.is_numeric_dtype(values):
        return values.isna().to_numpy()
    codes, levels = pd.factorize(values)
    is_word = [str(level).strip() in MISSING for level in levels]
    return np.array([*is_word, True])[codes]  # A gap has the code -1.


def is_missing_id(name: str) -> bool:
    """Tell whether an id stands for none. "None" does here, though it can be a real class, such as of treatment."""
    return name.strip().casefold() in _MISSING_IDS
