"""An estimator's own settings: their names, and their values as plain Python."""

from collections.abc import Iterable, Mapping
from functools import wraps
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from nichelink._utils.checks import MissingKeyError, require_key


class Estimator(BaseEstimator):
    """A scikit-learn estimator that answers a misspelt setting with the nearest right name."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if (initialise := vars(cls).get("__init__")) is None:
            return

        # Checking here, and not in `__new__`, keeps the signature that scikit-learn and the manual read.
        @wraps(initialise)
        def checked(self: Estimator, *values: Any, **settings: Any) -> None:
            try:
                cls._require_names(settings)
            except MissingKeyError as error:
                raise TypeError(str(error)) from None
            initialise(self, *values, **settings)

        cls.__init__ = checked  # type: ignore[method-assign, assignment]

    def set_params(self, **params: Any) -> Self:
        """Change settings.

        :meta private:
        """
        # scikit-learn writes an inner estimator's setting as `outer__inner`.
        self._require_names(name.partition("__")[0] for name in params)
        return super().set_params(**params)

    @classmethod
    def _require_names(cls, names: Iterable[str]) -> None:
        known = cls._get_param_names()
        for name in names:
            cure = f"The library's own settings go in `params`, as {{{name!r}: ...}}." if "params" in known else ""
            require_key(name, known, f"the settings of {cls.__name__}", cure)


def plain(value: Any) -> Any:
    """Return a setting with Python's numbers, lists and dicts in place of NumPy's and pandas'."""
    if isinstance(value, np.generic | np.ndarray | pd.Series | pd.Index):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    return value
