"""Lists of close pairs, which kernels fill and work through a batch at a time."""

from typing import Any, NamedTuple

import numba
import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy import uint64

from nichelink._spatial.index import squared_distance
from nichelink._utils.types import Array

_SLOTS = 4096


class Pairs(NamedTuple):
    """Room for a batch of pairs."""

    center: Array
    other: Array
    radius: Array
    squared: Array
    gap_x: Array
    gap_y: Array
    weight: Array
    place: Array


class Radii(NamedTuple):
    """Ascending radii, ready for look-up."""

    values: Array
    squared: Array
    slots: Array
    """The first radius that a squared distance in each of many equal slots can be within."""


def prepare_radii(radii: Array) -> Radii:
    """Add the look-up table to ascending radii."""
    squared = radii * radii
    slots = np.searchsorted(squared, (np.arange(_SLOTS + 1) - 1e-6) * squared[-1] / _SLOTS)
    return Radii(radii, squared, slots.astype(np.uint32))


@numba.njit(cache=True, nogil=True)
def empty_pairs(n: int) -> Pairs:
    """Make room for `n` pairs."""
    numbers, values = np.empty((3, n), np.uint32), np.empty((4, n))
    return Pairs(numbers[0], numbers[1], numbers[2], values[0], values[1], values[2], values[3], np.empty(n, np.uint64))


@numba.njit(cache=True, nogil=True, _nrt=False, forceinline=True)
def append(axes: tuple[Array, ...], pairs: Pairs, n: Any, cell: int, first: Any, mask: Any, backwards: bool) -> Any:
    """Pair a cell with each one that a mask marks, counting from `first`. Return the new number of pairs."""
    while mask:
        other = first + trailing_zeros(mask)
        pairs.squared[n] = squared_distance(axes, cell, other)
        pairs.center[n], pairs.other[n] = (other, cell) if backwards else (cell, other)
        mask &= mask - uint64(1)
        n += uint64(1)
    return n


@numba.njit(cache=True, nogil=True, _nrt=False, error_model="numpy")
def find_radii(pairs: Pairs, n: Any, radii: Radii) -> None:
    """Write the first radius that each pair is within."""
    to_slot = _SLOTS / radii.squared[-1]
    for pair in range(n):
        pairs.radius[pair] = np.int32(pairs.squared[pair] * to_slot)
    for pair in range(n):
        r = uint64(radii.slots[pairs.radius[pair]])
        r += uint64(pairs.squared[pair] > radii.squared[r])  # Nearly always enough, and needs no branch.
        while pairs.squared[pair] > radii.squared[r]:
            r += uint64(1)
        pairs.radius[pair] = r
