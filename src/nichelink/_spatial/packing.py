"""Kernels that put cells in the search order that `index` describes.

Each takes several images, since threads would lose more on handing over the GIL than a small image takes.
"""

import numpy as np
from numpy import uint32, uint64

from nichelink._spatial.lanes import BLOCK, WITHOUT_SIGN
from nichelink._utils.kernels import kernel
from nichelink._utils.types import Array

# A sort key holds a coordinate in its upper half, and the cell's number in its lower half.
CELL_BITS = 32
CELL_MASK = 2**CELL_BITS - 1

_LEAST_SPREAD = 1e-9
"""Keeps cells on one line from dividing by zero."""


@kernel()
def sort_keys(coordinates: Array, rows: Array, offsets: Array) -> Array:
    """Return axes × cells of integers that rank as the coordinates do. Sorting them is much faster than argsort."""
    keys = np.empty((coordinates.shape[1], len(rows)), np.int64)
    for image in range(len(offsets) - 1):
        first = offsets[image]
        for axis in range(len(keys)):
            for cell in range(offsets[image + 1] - first):
                coordinate = np.float32(coordinates[uint64(rows[uint64(first + cell)]), axis])
                bits = np.int64(coordinate.view(np.int32))
                # Positive floats rank as their bits do. Negative ones do too, once all but the sign are flipped.
                ones_if_negative = bits >> 63
                rank = bits ^ (ones_if_negative & WITHOUT_SIGN)
                keys[axis, uint64(first + cell)] = (rank << CELL_BITS) | cell
    return keys


@kernel()
def pack_images(
    coordinates: Array, keys: Array, rows: Array, offsets: Array, start: int, row: Array, axes: Array, rough_axes: Array
) -> Array:
    """Write some images' cells in search order, from `start` on, and return the cells per strip of each.

    Each image's `keys` are sorted along each axis. `row`, `axes` and `rough_axes` are filled.
    """
    per_strip = np.empty(len(offsets) - 1, np.int64)
    for image in range(len(per_strip)):
        first, stop = offsets[image], offsets[image + 1]
        per_strip[image] = BLOCK
        if first < stop:
            own = rows[first:stop]
            per_strip[image] = _pack_image(coordinates, keys, first, own, start + first, row, axes, rough_axes)
    return per_strip


@kernel()
def _pack_image(
    coordinates: Array, keys: Array, first: int, rows: Array, start: int, row: Array, axes: Array, rough_axes: Array
) -> int:
    """Do that for one image, whose keys begin at `first`."""
    n_axes, n = len(keys), len(rows)
    stop = start + n

    # The median, and the range between the outer deciles, so that strays don't count.
    middle = np.zeros(3)
    spread = np.zeros(3)
    for axis in range(n_axes):
        low = rows[keys[axis, first + n // 10] & CELL_MASK]
        median = rows[keys[axis, first + n // 2] & CELL_MASK]
        high = rows[keys[axis, first + n * 9 // 10] & CELL_MASK]
        middle[axis] = coordinates[median, axis]
        spread[axis] = abs(coordinates[high, axis] - coordinates[low, axis])
    per_strip, per_slab = _strip_shape(n, spread)

    place = _search_order(keys, first, n, per_strip, per_slab)
    for cell in range(n):
        row[uint64(start + place[cell])] = rows[cell]
    for i in range(uint64(start), uint64(stop)):
        for axis in range(n_axes):
            axes[axis, i] = coordinates[uint64(row[i]), axis]
    _untie(row, axes, start, stop, per_strip)

    for axis in range(n_axes):
        for i in range(uint64(start), uint64(stop)):
            rough_axes[axis, i] = axes[axis, i] - middle[axis]
    return per_strip


@kernel()
def _strip_shape(n: int, spread: Array) -> tuple[int, int]:
    """Choose the cells per strip and per z slab so that blocks come out about as wide as they are tall."""
    width = spread[0] + _LEAST_SPREAD
    height = spread[1] + _LEAST_SPREAD
    depth = spread[2]
    n_blocks = (n - 1) // BLOCK + 1

    # Cubes of side s fill the image when n_blocks s³ = width × height × depth, and then lie depth / s deep.
    cubes_deep = (n_blocks * depth / width * depth / height) ** (1 / 3)
    n_slabs = max(1.0, min(n_blocks, cubes_deep))
    blocks_per_slab = n_blocks / n_slabs

    # The same for squares within a slab.
    squares_across = np.sqrt(blocks_per_slab * width / height)
    blocks_per_strip = max(1, round(min(blocks_per_slab, squares_across)))
    strips_per_slab = int(np.ceil(blocks_per_slab / blocks_per_strip))

    per_strip = BLOCK * blocks_per_strip
    return per_strip, per_strip * strips_per_slab


@kernel()
def _search_order(keys: Array, first: int, n: int, per_strip: int, per_slab: int) -> Array:
    """Return each cell's place: sort the image by z if there is one, then each slab by y, then each strip by x."""
    n_axes = len(keys)
    place = np.zeros(n, np.uint32)
    next_place = np.empty(n // per_strip + 1, np.uint32)
    for axis in range(n_axes - 1, -1, -1):
        if axis == n_axes - 1:
            group_size = uint32(n)
        elif axis == 1:
            group_size = uint32(per_slab)
        else:
            group_size = uint32(per_strip)
        n_groups = (n - 1) // group_size + 1
        for group in range(n_groups):
            next_place[group] = group * group_size

        # Walking the cells in the order of this axis, and dealing each to its group, sorts every group by it.
        for position in range(uint64(first), uint64(first + n)):
            cell = uint64(keys[axis, position] & CELL_MASK)
            group = place[cell] // group_size
            place[cell] = next_place[group]
            next_place[group] += 1
    return place


@kernel()
def _untie(row: Array, axes: Array, start: int, stop: int, per_strip: int) -> None:
    """Finish each strip by insertion sort, since float32 may have tied two x values that float64 tells apart."""
    for strip_start in range(start, stop, per_strip):
        strip_stop = min(strip_start + per_strip, stop)
        for i in range(strip_start + 1, strip_stop):
            k = i
            while k > strip_start and axes[0, uint64(k - 1)] > axes[0, uint64(k)]:
                row[k - 1], row[k] = row[k], row[k - 1]
                for axis in range(len(axes)):
                    axes[axis, k - 1], axes[axis, k] = axes[axis, k], axes[axis, k - 1]
                k -= 1
