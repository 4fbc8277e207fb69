"""Lists of close pairs, which kernels fill and work through a batch at a time."""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from nichelink._spatial.runs import squared_distance
from nichelink._spatial.steps import trailing_zeros
from nichelink._utils.kernels import kernel
from nichelink._utils.types import Array

_N_SLOTS = 4096
_SLOT_SLACK = 1e-6
"""Each slot starts this much early, in case rounding puts a distance one slot too high."""


class Pairs(NamedTuple):
    """Room for a batch of pairs. Each step fills some of the fields for the next."""

    center: Array
    other: Array
    radius: Array
    """The position of the first radius that the pair is within."""
    squared: Array
    """The squared distance."""
    gap_x: Array
    """From the centre to the nearer edge of the window along x."""
    gap_y: Array
    weight: Array
    place: Array
    """The position of the pair's bin."""


class Radii(NamedTuple):
    """Ascending radii, ready for look-up."""

    values: Array
    squared: Array
    slots: Array
    """The first radius that a squared distance in each of many equal slots can be within."""


def prepare_radii(radii: Array) -> Radii:
    """Add the look-up table to ascending radii."""
    squared = radii * radii
    slot_starts = (np.arange(_N_SLOTS + 1) - _SLOT_SLACK) * squared[-1] / _N_SLOTS
    slots = np.searchsorted(squared, slot_starts)
    return Radii(radii, squared, slots.astype(np.uint32))


@kernel()
def empty_pairs(n: int) -> Pairs:
    """Make room for `n` pairs."""
    integers = np.empty((3, n), np.uint32)
    floats = np.empty((4, n))
    return Pairs(
        center=integers[0],
        other=integers[1],
        radius=integers[2],
        squared=floats[0],
        gap_x=floats[1],
        gap_y=floats[2],
        weight=floats[3],
        place=np.empty(n, np.uint64),
    )


@kernel(allocates=False, forceinline=True)
def append(axes: tuple[Array, ...], pairs: Pairs, n: Any, cell: int, first: Any, mask: Any) -> Any:
    """Pair a cell with each one that a mask marks, counting from `first`. Return the new number of pairs."""
    while mask:
        other = first + trailing_zeros(mask)
        pairs.squared[n] = squared_distance(axes, cell, other)
        pairs.center[n], pairs.other[n] = cell, other
        mask &= mask - uint64(1)  # Clears the lowest bit.
        n += uint64(1)
    return n


@kernel(allocates=False, error_model="numpy")
def find_radii(pairs: Pairs, n: Any, radii: Radii) -> None:
    """Write the first radius that each pair is within."""
    # `pairs.radius` first holds each pair's slot. On its own, this loop vectorises.
    to_slot = _N_SLOTS / radii.squared[-1]
    for pair in range(n):
        pairs.radius[pair] = np.int32(pairs.squared[pair] * to_slot)

    for pair in range(n):
        slot = pairs.radius[pair]
        r = uint64(radii.slots[slot])
        r += uint64(pairs.squared[pair] > radii.squared[r])  # Nearly always enough, and needs no branch.
        while pairs.squared[pair] > radii.squared[r]:
            r += uint64(1)
        pairs.radius[pair] = r
