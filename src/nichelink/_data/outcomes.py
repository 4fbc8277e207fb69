"""What a test or a model is asked about."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from nichelink._data.factors import factor
from nichelink._utils.checks import listing, require_key
from nichelink._utils.types import Array


@dataclass(frozen=True)
class Outcome:
    """A number per row, or a class code with 0 for the reference."""

    name: str
    values: Array
    classes: list[str]
    """Empty for a number."""


def as_outcome(name: str, values: pd.Series, reference: object) -> Outcome:
    """Read a column as numbers or, if it is text or has two values, as classes."""
    n_levels = values.nunique()
    if n_levels < 2:
        raise ValueError(
            f"{name!r} has only one class or value, {listing(values.unique())}, in the selected rows. "
            "An outcome needs at least two: check `mask_obs`."
        )
    if pd.api.types.is_numeric_dtype(values) and n_levels > 2 and reference is None:
        numbers = values.to_numpy(np.float64)
        if np.isinf(numbers).any():
            raise ValueError(f"{name!r} has infinite values. Replace them, or set them to NaN to drop their rows.")
        return Outcome(name, numbers, [])
    levels = pd.Categorical(values).remove_unused_categories()
    codes, classes = factor(levels)
    if reference is not None:
        equal = [text for text, level in zip(classes, levels.categories, strict=True) if level == reference]
        reference = equal[0] if equal else str(reference)
        require_key(reference, classes, f"the classes of {name!r}", "`reference` must be one of them.")
        first = classes.index(reference)
        codes = np.where(codes == first, 0, codes + (codes < first))
        classes = [reference, *classes[:first], *classes[first + 1 :]]
    return Outcome(name, codes.astype(np.float64), classes)
