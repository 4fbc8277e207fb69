"""The neighbour search.

Each image's cells are cut into strips of equal count along y (and z), and sorted by x within a strip. A run of
`BLOCK` cells in a strip is then a compact patch, and everything near it is one run in each nearby strip.
Cutting by count instead of by distance keeps the cost the same for clumps, holes and far strays.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy import uint32, uint64
from scipy import sparse

from nichelink._spatial.lanes import BLOCK
from nichelink._utils.groups import Groups, group_rows
from nichelink._utils.parallel import run, weighted_chunks, with_progress
from nichelink._utils.types import Array

PADDING = 64
"""Kernels may read this many coordinates from any cell on, so their loops can have a fixed length."""

_CELLS_PER_TASK = 12_000
_CELLS_PER_BATCH = 25_000
_LARGE_IMAGE = 100_000
_CELL = 0xFFFFFFFF


class Index(NamedTuple):
    """Cells in search order."""

    row: Array
    """Each cell's row in the table."""
    axes: tuple[Array, ...]
    """The x, y and, in 3D, z coordinates, padded."""
    rough_axes: tuple[Array, ...]
    """The same in float32, from the middle of the image."""
    strip_offsets: Array
    """Strip s holds the cells ``strip_offsets[s]:strip_offsets[s + 1]``."""
    strip_bounds: Array
    """Each strip's lowest and highest y, then z."""
    strip_image: Array
    image_offsets: Array
    """Image g holds the strips ``image_offsets[g]:image_offsets[g + 1]``."""

    def tasks(self) -> list[slice]:
        """Cut the strips into pieces of work. Small images share a piece, and a large one spans many."""
        return weighted_chunks(self.strip_offsets, _CELLS_PER_TASK)


class Entries(NamedTuple):
    """One entry for each label of each cell, in search order."""

    offsets: Array
    """Cell i has the entries ``offsets[i]:offsets[i + 1]``."""
    cell: Array
    label: Array


def sort_labels(index: Index, labels: sparse.csr_array) -> Entries:
    """Put a cells × labels matrix of memberships in search order."""
    return Entries(*_sort_labels(index.row, labels.indptr, labels.indices))


@numba.njit(cache=True, nogil=True)
def _sort_labels(row: Array, label_offsets: Array, labels: Array) -> tuple[Array, Array, Array]:
    offsets = np.empty(len(row) + 1, np.uint32)
    room = 0
    for each in row:
        room += label_offsets[uint64(each + 1)] - label_offsets[uint64(each)]
    cell, label = np.empty(room, np.uint32), np.empty(room, np.uint16)
    offsets[0] = n = 0
    for i in range(len(row)):
        entry, end = uint64(label_offsets[uint64(row[i])]), uint64(label_offsets[uint64(row[i] + 1)])
        while entry < end:
            cell[uint64(n)], label[uint64(n)] = i, labels[entry]
            n, entry = n + 1, entry + uint64(1)
        offsets[i + 1] = n
    return offsets, cell, label


def visit_images(visit: Callable[[Groups], None], image: Array, n_images: int, description: str) -> None:
    """Pass the images' rows to `visit`. Small images go in batches, each on one thread. A large one has all threads."""
    rows, offsets = group_rows(image, n_images)
    small: list[Groups] = []
    large: list[Groups] = []
    for batch in weighted_chunks(offsets, _CELLS_PER_BATCH):
        ends = offsets[batch.start : batch.stop + 1]
        (large if ends[-1] - ends[0] > _LARGE_IMAGE else small).append(Groups(rows[ends[0] : ends[-1]], ends - ends[0]))
    run(visit, small, description)
    for images in with_progress(large, len(large), description):
        visit(images)


def build_index(coordinates: Array, image: Array, n_images: int) -> Index:
    """Sort cells for searching. Cells of different images never meet, and those in image -1 are left out."""
    return index_images(coordinates, group_rows(image, n_images))


def index_images(coordinates: Array, images: Groups) -> Index:
    """Sort the cells of some images. Their rows are reordered in place."""
    row, offsets = images
    axes = np.zeros((coordinates.shape[1], len(row) + PADDING))
    rough = np.zeros(axes.shape, np.float32)

    def pack(images: slice) -> list[Array]:
        sizes = []
        for start, stop in zip(offsets[images], offsets[images.start + 1 : images.stop + 1], strict=True):
            keys = _sort_keys(coordinates, row[start:stop])
            keys.sort(axis=1)
            sizes.append(_pack_image(coordinates, keys, start, row, axes, rough))
        return sizes

    parts = run(pack, weighted_chunks(offsets, _CELLS_PER_TASK), "Sorting cells")
    strip_sizes = [sizes for part in parts for sizes in part]
    strips_per_image = np.array([len(sizes) for sizes in strip_sizes], dtype=np.int64)
    strip_offsets = np.cumsum(np.concatenate([[0], *strip_sizes]))
    bounds = np.zeros((len(strip_offsets) - 1, 4))
    for i, axis in enumerate(axes[1:, : len(row)] if len(row) else ()):
        bounds[:, 2 * i] = np.minimum.reduceat(axis, strip_offsets[:-1])
        bounds[:, 2 * i + 1] = np.maximum.reduceat(axis, strip_offsets[:-1])
    return Index(
        row=row,
        axes=tuple(axes),
        rough_axes=tuple(rough),
        strip_offsets=strip_offsets,
        strip_bounds=bounds,
        strip_image=np.repeat(np.arange(len(offsets) - 1), strips_per_image),
        image_offsets=np.cumsum(np.concatenate([[0], strips_per_image])),
    )


@numba.njit(cache=True, nogil=True)
def _sort_keys(coordinates: Array, rows: Array) -> Array:
    """Pack each float32 coordinate above the cell's number: sorting integers is several times faster than argsort."""
    keys = np.empty((coordinates.shape[1], len(rows)), np.int64)
    for axis in range(len(keys)):
        for cell in range(len(rows)):
            bits = np.int64(np.float32(coordinates[uint64(rows[cell]), axis]).view(np.int32))
            keys[axis, cell] = (bits ^ (bits >> 63 & 0x7FFFFFFF)) << 32 | cell
    return keys


@numba.njit(cache=True, nogil=True)
def _pack_image(coordinates: Array, keys: Array, start: int, row: Array, axes: Array, rough: Array) -> Array:
    """Write one image's cells in search order, from `start` on, and return the sizes of its strips."""
    n_axes, n = keys.shape
    if n == 0:
        return np.empty(0, np.int64)
    rows = row[start : start + n].copy()
    middle, spread = np.zeros(3), np.zeros(3)
    for axis in range(n_axes):
        # Quantiles, so that strays don't count.
        low, middle[axis], high = [coordinates[rows[keys[axis, n * tenth // 10] & _CELL], axis] for tenth in (1, 5, 9)]
        spread[axis] = abs(high - low)
    per_strip, per_slab = _strip_shape(n, spread)

    # Walking the cells in the order of one axis, and dealing them to their groups, sorts each group by that axis.
    place = np.zeros(n, np.uint32)
    cursor = np.empty(n // per_strip + 1, np.uint32)
    for axis in range(n_axes - 1, -1, -1):
        size = uint32(n if axis == n_axes - 1 else per_slab if axis == 1 else per_strip)
        for group in range((n - 1) // size + 1):
            cursor[group] = group * size
        for key in keys[axis]:
            walked = uint64(key & _CELL)
            group = place[walked] // size
            place[walked] = cursor[group]
            cursor[group] += 1
    for cell in range(n):
        row[uint64(start + place[cell])] = rows[cell]

    for i in range(uint64(start), uint64(start + n)):
        for axis in range(n_axes):
            axes[axis, i] = coordinates[uint64(row[i]), axis]

    # float32 may have tied two x values that float64 tells apart.
    for first in range(start, start + n, per_strip):
        for i in range(first + 1, min(first + per_strip, start + n)):
            k = i
            while k > first and axes[0, uint64(k - 1)] > axes[0, uint64(k)]:
                row[k - 1], row[k] = row[k], row[k - 1]
                for axis in range(n_axes):
                    axes[axis, k - 1], axes[axis, k] = axes[axis, k], axes[axis, k - 1]
                k -= 1

    for axis in range(n_axes):
        for i in range(uint64(start), uint64(start + n)):
            rough[axis, i] = axes[axis, i] - middle[axis]
    sizes = np.empty((n - 1) // per_strip + 1, np.int64)
    sizes.fill(per_strip)
    sizes[-1] = (n - 1) % per_strip + 1
    return sizes


@numba.njit(cache=True, nogil=True)
def _strip_shape(n: int, spread: Array) -> tuple[int, int]:
    """Choose the cells per strip and per z slab so that blocks come out about as wide as they are tall."""
    width, height, depth = spread[0] + 1e-9, spread[1] + 1e-9, spread[2]
    n_blocks = (n - 1) // BLOCK + 1
    n_slabs = max(1.0, min(n_blocks, (n_blocks * depth / width * depth / height) ** (1 / 3)))
    blocks_per_slab = n_blocks / n_slabs
    blocks_per_strip = max(1, round(min(blocks_per_slab, np.sqrt(blocks_per_slab * width / height))))
    strips_per_slab = int(np.ceil(blocks_per_slab / blocks_per_strip))
    return BLOCK * blocks_per_strip, BLOCK * blocks_per_strip * strips_per_slab


@numba.njit(cache=True, nogil=True, _nrt=False)
def strip_gap(index: Index, strip: int, other: int) -> float:
    """Return the squared distance between two strips."""
    bounds = index.strip_bounds
    dy = max(0.0, bounds[other, 0] - bounds[strip, 1], bounds[strip, 0] - bounds[other, 1])
    dz = max(0.0, bounds[other, 2] - bounds[strip, 3], bounds[strip, 2] - bounds[other, 3])
    return dy * dy + dz * dz


@numba.njit(cache=True, nogil=True)
def nearby_strips(index: Index, strip: int, radius: float) -> tuple[Array, Array]:
    """Find the strips that may hold neighbours of a strip's cells.

    Returns
    -------
    runs
        Per strip: the start and end of a run of cells, empty for now, the end of the strip, and its number.
    reach
        Per strip: how far along x a neighbour can be.
    """
    image = index.strip_image[strip]
    first, last = index.image_offsets[image], index.image_offsets[image + 1]
    runs = np.empty((last - first, 4), np.int64)
    reach = np.empty(last - first)
    n = 0
    for other in range(first, last):
        # The slack covers rounding. Only the kernels' own test decides who is a neighbour.
        left = radius * radius * (1 + 1e-12) - strip_gap(index, strip, other)
        if left >= 0:
            runs[n, 0] = runs[n, 1] = index.strip_offsets[other]
            runs[n, 2], runs[n, 3] = index.strip_offsets[other + 1], other
            reach[n] = np.sqrt(left)
            n += 1
    return runs[:n], reach[:n]


@numba.njit(cache=True, nogil=True, _nrt=False)
def slide_runs(x: Array, runs: Array, reach: Array, low: float, high: float) -> None:
    """Move each run forward to cover the cells within reach of the x range from `low` to `high`."""
    for k in range(len(runs)):
        start, stop, end = runs[k, 0], runs[k, 1], runs[k, 2]
        while start < end and low - x[uint64(start)] > reach[k]:
            start += 1
        stop = max(start, stop)
        while stop < end and x[uint64(stop)] - high <= reach[k]:
            stop += 1
        runs[k, 0], runs[k, 1] = start, stop


@numba.njit(cache=True, nogil=True, _nrt=False)
def inner_run(index: Index, strip: int, run: Array, low: float, high: float, radius: float) -> tuple[int, int]:
    """Return the part of a run that is within the radius of every cell of a strip with x from `low` to `high`."""
    x, own, other = index.axes[0], index.strip_bounds[strip], index.strip_bounds[run[3]]
    dy, dz = max(other[1] - own[0], own[1] - other[0]), max(other[3] - own[2], own[3] - other[2])
    left = radius * radius * (1 - 1e-12) - dy * dy - dz * dz
    if 4 * left <= (high - low) ** 2:
        return run[1], run[1]
    reach = np.sqrt(left)
    # Bisection by halving one length, which compiles to no branches.
    start = stop = run[0]
    length = run[1] - run[0]
    while length > 1:
        half = length // 2
        start += half * (high - x[uint64(start + half - 1)] > reach)
        stop += half * (x[uint64(stop + half - 1)] - low <= reach)
        length -= half
    # Each is now the boundary or one short of it, so these ends are safe.
    return (start + 1, stop) if start < stop else (run[1], run[1])


@numba.njit(cache=True, nogil=True, inline="always")
def squared_distance(axes: tuple[Array, ...], i: Any, j: Any) -> float:
    """Return the squared distance that decides, against the squared radius, whether two cells are neighbours."""
    dx, dy = axes[0][i] - axes[0][j], axes[1][i] - axes[1][j]
    dz = axes[-1][i] - axes[-1][j] if len(axes) == 3 else 0.0
    return dx * dx + dy * dy + dz * dz
