"""How far apart the cells of each image lie, from a few of them."""

import numpy as np
from numpy import uint64

from nichelink._utils.groups import Groups
from nichelink._utils.kernels import kernel
from nichelink._utils.types import Array

_CELLS_PER_BLOCK = 1024
"""An image is copied in blocks that stay in the processor's cache, where each probe meets many cells at once."""
_NO_BITS = np.uint32(2**32 - 1)


def probe_rows(images: Groups, chosen: Array, n_probes: int) -> Array:
    """Return chosen images × probes of rows, spread evenly over each image's rows."""
    starts, sizes = images.offsets[chosen], np.diff(images.offsets)[chosen]
    steps = (np.arange(n_probes) + 0.5) / n_probes
    return images.rows[starts[:, None] + (sizes[:, None] * steps).astype(np.int64)]


def nearest_gaps(coordinates: Array, images: Groups, chosen: Array, probes: Array) -> Array:
    """Return each probe's distance to the nearest cell of its image that lies elsewhere, or NaN if there is none.

    `probes` holds chosen images × probes × axes of positions. Comparing a few with every cell costs less than an index.
    """
    bits, block = np.full(probes.shape[:2], _NO_BITS), np.zeros((3, _CELLS_PER_BLOCK))
    _lower_bits(coordinates, images.rows, images.offsets, chosen, probes, block, bits)
    squared = (bits + np.uint32(1)).view(np.float32)
    return np.where(bits == _NO_BITS, np.nan, np.sqrt(squared, dtype=np.float64))


@kernel(allocates=False)
def _lower_bits(
    coordinates: Array, rows: Array, offsets: Array, chosen: Array, probes: Array, block: Array, least: Array
) -> None:
    """Lower `least` to the bits of each probe's least squared distance above zero, less one.

    Positive floats are in the order of their bits, and a minimum of integers is vectorised where one of floats is not.
    Subtracting one wraps zero round to the largest integer, so the probe itself and its doubles are passed over.
    """
    is_3d = coordinates.shape[1] == 3
    for i in range(len(chosen)):
        stop = offsets[chosen[i] + 1]
        for start in range(offsets[chosen[i]], stop, _CELLS_PER_BLOCK):
            cells = range(uint64(min(_CELLS_PER_BLOCK, stop - start)))
            for cell in cells:
                row = uint64(rows[uint64(start) + cell])
                block[0, cell], block[1, cell] = coordinates[row, 0], coordinates[row, 1]
                block[2, cell] = coordinates[row, 2] if is_3d else 0.0

            for j in range(probes.shape[1]):
                x, y, z = probes[i, j, 0], probes[i, j, 1], probes[i, j, 2] if is_3d else 0.0
                best = least[i, j]
                for cell in cells:
                    dx, dy, dz = block[0, cell] - x, block[1, cell] - y, block[2, cell] - z
                    bits = np.float32(dx * dx + dy * dy + dz * dz).view(np.uint32)
                    best = min(best, np.uint32(bits - np.uint32(1)))
                least[i, j] = best
