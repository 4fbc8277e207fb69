"""How far apart the cells of each image lie, from a few of them."""

import numpy as np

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
    bits = _least_bits(coordinates, images.rows, images.offsets, chosen, probes)
    squared = (bits + np.uint32(1)).view(np.float32)
    return np.where(bits == _NO_BITS, np.nan, np.sqrt(squared, dtype=np.float64))


@kernel()
def _least_bits(coordinates: Array, rows: Array, offsets: Array, chosen: Array, probes: Array) -> Array:
    """Return the bits of each probe's least squared distance above zero, less one.

    Positive floats are in the order of their bits, and a minimum of integers is vectorised where one of floats is not.
    Subtracting one wraps zero round to the largest integer, so the probe itself and its doubles are passed over.
    """
    least = np.full(probes.shape[:2], _NO_BITS, np.uint32)
    block = np.zeros((3, _CELLS_PER_BLOCK))
    squared = np.empty(_CELLS_PER_BLOCK, np.float32)
    bits, ones = squared.view(np.uint32), np.ones(_CELLS_PER_BLOCK, np.uint32)
    is_3d = coordinates.shape[1] == 3
    for i, image in enumerate(chosen):
        for start in range(offsets[image], offsets[image + 1], _CELLS_PER_BLOCK):
            some = rows[start : min(start + _CELLS_PER_BLOCK, offsets[image + 1])]
            for cell in range(len(some)):
                row = np.uint64(some[cell])
                block[0, cell], block[1, cell] = coordinates[row, 0], coordinates[row, 1]
                block[2, cell] = coordinates[row, 2] if is_3d else 0.0

            for j in range(probes.shape[1]):
                x, y, z = probes[i, j, 0], probes[i, j, 1], probes[i, j, 2] if is_3d else 0.0
                for cell in range(len(some)):
                    squared[cell] = (block[0, cell] - x) ** 2 + (block[1, cell] - y) ** 2 + (block[2, cell] - z) ** 2
                np.subtract(bits, ones, bits)
                best = least[i, j]
                for cell in range(len(some)):
                    best = min(best, bits[cell])
                least[i, j] = best
    return least
