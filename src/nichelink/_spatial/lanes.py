"""Blocks of cells, and the limits of a fast first test of one cell against a block.

That test, `add_sure_hits`, runs in float32, and gives up on any pair so close to the radius that rounding could matter.
"""

import numpy as np

from nichelink._utils.kernels import kernel
from nichelink._utils.types import Array

BLOCK = 32
WITHOUT_SIGN = 0x7FFFFFFF
"""All the bits of a float32 but its sign."""

_RELATIVE_SLACK = 2.0**-21
"""Twice the worst rounding error of a distance in float32, per unit of the numbers that go into it."""
_LEAST_SLACK = 1e-15

_CACHE_LINE, _COUNT_BYTES = 64, 4


@kernel()
def aligned_lanes(n_blocks: int) -> Array:
    """Return int32 zeros for the lanes of some blocks. They start on a line of the cache, so no vector spans two."""
    padded = np.zeros(n_blocks * BLOCK + _CACHE_LINE // _COUNT_BYTES, np.int32)
    n_skipped = -np.int64(padded.ctypes.data) % _CACHE_LINE // _COUNT_BYTES
    return padded[n_skipped : n_skipped + n_blocks * BLOCK]


@kernel(allocates=False)
def doubt_band(axes: tuple[Array, ...], first: int, last: int, radius: float) -> tuple[np.float32, np.float32]:
    """Return the start and width of the squared distances that float32 can't decide, for a block of cells."""
    largest_coordinate = 0.0
    for axis in axes:
        # Floats without their sign rank as their bits do, and a maximum over integers vectorises.
        largest_bits = np.int32(0)
        for i in range(np.uint64(first), np.uint64(last)):
            bits = np.float32(axis[i]).view(np.int32)
            largest_bits = max(largest_bits, np.int32(bits & WITHOUT_SIGN))
        largest_on_axis = float(np.int32(largest_bits).view(np.float32))
        largest_coordinate = max(largest_coordinate, largest_on_axis)

    slack = (largest_coordinate + 2 * radius) * _RELATIVE_SLACK + _LEAST_SLACK
    start = max(0.0, radius - slack) ** 2
    stop = (radius + slack) ** 2
    return np.float32(start), np.float32(stop - start)
