"""The kernels that the standard tools call, with the types of their arguments, so that they can be compiled ahead.

`tests/first_kernels.py` writes the list from real calls. An entry that is out of date costs only time.
"""

import json
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

FILE = Path(__file__).with_suffix(".json")


class FirstKernel(NamedTuple):
    """One signature of a kernel."""

    name: str
    is_urgent: bool
    """Whether `neighborhoods` or `region_features` needs it. The others serve `study`."""
    arguments: list[Any]
    """Their types, as `describe` gives them."""

    def kernel(self) -> Any:
        """Import it."""
        return _imported(self.name)

    def signature(self) -> tuple[Any, ...]:
        """Return numba's types."""
        return tuple(map(_numba_type, self.arguments))


@cache
def first_kernels() -> list[FirstKernel]:
    """Return the list. The urgent ones lead, and among them the longest, so that processes finish together."""
    return [FirstKernel(**entry) for entry in json.loads(FILE.read_text(encoding="utf-8"))]


def name_of(definition: Any) -> str:
    """Return the name by which a function or a class is listed."""
    return f"{definition.__module__}.{definition.__name__}"


def _imported(name: str) -> Any:
    return resolve_name(":".join(name.rsplit(".", 1)))


def describe(numba_type: Any) -> Any:
    """Put a type in JSON: a number's as "int64", a matrix's in C order as "int64 2 C", and a tuple's as a list."""
    if isinstance(numba_type, types.BaseNamedTuple):
        return {name_of(numba_type.instance_class): list(map(describe, numba_type))}
    if isinstance(numba_type, types.BaseTuple):
        return list(map(describe, numba_type))
    if isinstance(numba_type, types.Array):
        return f"{numba_type.dtype} {numba_type.ndim} {numba_type.layout}" + ("" if numba_type.mutable else " readonly")
    return None if numba_type == types.none else str(numba_type)


def _numba_type(described: Any) -> Any:
    if described is None:
        return types.none
    if isinstance(described, dict):
        ((name, fields),) = described.items()
        return types.BaseTuple.from_types(list(map(_numba_type, fields)), _imported(name))
    if isinstance(described, list):
        return types.BaseTuple.from_types(list(map(_numba_type, described)))
    dtype, *shape = described.split()
    number = numba.from_dtype(np.dtype(dtype))
    return types.Array(number, int(shape[0]), shape[1], readonly="readonly" in shape) if shape else number
