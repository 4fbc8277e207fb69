"""From a cohort's segmented cells to findings about patients."""

from importlib import import_module
from importlib.metadata import version
from types import ModuleType
from typing import TYPE_CHECKING

from nichelink._utils.settings import settings

if TYPE_CHECKING:
    from nichelink import datasets, get, io, models, pl, pp, tl

__all__ = ["datasets", "get", "io", "models", "pl", "pp", "settings", "tl"]
__version__ = version("nichelink")


def __getattr__(name: str) -> ModuleType:
    # numba, scikit-learn and matplotlib take seconds to import, so each namespace loads on first use.
    if name in __all__:
        return import_module(f"nichelink.{name}")
    raise AttributeError(f"module 'nichelink' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
