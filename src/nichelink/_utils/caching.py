"""A cached property that threads can share."""

import sys
from functools import cached_property as _standard
from typing import TYPE_CHECKING, Any

__all__ = ["cached_property"]

if TYPE_CHECKING or sys.version_info >= (3, 12):
    cached_property = _standard
else:

    class cached_property(_standard):
        """Python 3.11 holds one lock for all instances while it computes, which would run our threads in turn."""

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            if instance is None:
                return self
            value = instance.__dict__[self.attrname] = self.func(instance)
            return value
