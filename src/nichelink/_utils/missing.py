"""The one list of words that stand for a missing value."""

import numpy as np
import pandas as pd

from nichelink._utils.types import Array

MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "#DIV/0!"]
"""What a gap becomes in a spreadsheet, in R, or after ``astype(str)``."""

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
