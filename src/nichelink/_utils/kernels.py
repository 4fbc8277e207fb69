"""The decorator of every numba kernel.

Compiled code is cached where numba can write: beside the source, or in the user's own cache folder. Elsewhere, each
process compiles it again. A temporary folder is no substitute, since another user could plant code in it.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from pickle import UnpicklingError
from typing import Any

import numba
import numpy as np

_PLAIN_BY_CHOICE = os.environ.get("NICHELINK_PLAIN_KERNELS", "0") not in ("", "0")

PLAIN = _PLAIN_BY_CHOICE or bool(numba.config.DISABLE_JIT)
"""Whether kernels must do without numba's private API, even if it is there."""

_CACHE_FAULTS = (OSError, EOFError, UnpicklingError)
"""What a full disk, a file of another user or a file that was cut short raises."""


def kernel(*, allocates: bool = True, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile a function on its first call, to run without the GIL.

    A kernel that never `allocates` runs without reference counting. Other options go to `numba.njit`.
    """
    if not allocates and _can_skip_reference_counts():
        options["_nrt"] = False

    def decorate(function: Callable[..., Any]) -> Any:
        if numba.config.DISABLE_JIT:
            return np.errstate(all="ignore")(function)  # Compiled code gives inf and NaN without a warning.
        if _PLAIN_BY_CHOICE:
            return numba.njit(function, nogil=True, **options)  # The cache can't tell the two forms apart.
        try:
            compiled = numba.njit(function, nogil=True, cache=True, **options)
        except (RuntimeError, OSError):  # numba has found no folder that it can write.
            return numba.njit(function, nogil=True, **options)
        if hasattr(compiled, "_cache"):
            compiled._cache = _OptionalCache(compiled._cache)
        return compiled

    return decorate


def _can_skip_reference_counts() -> bool:
    """Tell whether numba has the private option for it."""
    try:
        from numba.core.cpu import CPUTargetOptions
    except ImportError:
        return False
    return not PLAIN and hasattr(CPUTargetOptions, "_nrt")


class _OptionalCache:
    """numba's cache of one kernel, whose faults cost a compilation and no more."""

    def __init__(self, cache: Any) -> None:
        self._cache = cache

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cache, name)

    def load_overload(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._cache.load_overload(*args, **kwargs)
        except _CACHE_FAULTS:
            return None

    def save_overload(self, *args: Any, **kwargs: Any) -> None:
        try:
            self._cache.save_overload(*args, **kwargs)
        except _CACHE_FAULTS:
            # numba writes its index first, which may now point at the code of an earlier version.
            with suppress(OSError):
                self._cache.flush()
