"""The neighbour search.

Each image's cells are cut into strips of equal count along y (and z), and sorted by x within a strip. A run of
`BLOCK` cells in a strip is then a compact patch, and everything near it is one run in each nearby strip.
Cutting by count instead of by distance keeps the cost the same for clumps, holes and far strays.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
from numpy import uint64
from scipy import sparse

from nichelink._spatial.lanes import BLOCK
from nichelink._spatial.packing import pack_images, sort_keys
from nichelink._utils.groups import Groups, group_rows
from nichelink._utils.kernels import kernel
from nichelink._utils.parallel import run, tapered_chunks, weighted_chunks, with_progress
from nichelink._utils.types import Array

PADDING = 64
"""Kernels may read this many coordinates from any cell on, so their loops can have a fixed length."""

# The columns of `Index.strip_bounds`.
Y_LOW, Y_HIGH, Z_LOW, Z_HIGH = range(4)

_CELLS_PER_TASK = 12_000
_CELLS_PER_SORT = 25_000
_PAIRS_PER_TASK = 10**10
_CELLS_PER_BATCH = 50_000
_CELLS_FOR_ALL_THREADS = 100_000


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
    """Each strip's image."""
    image_offsets: Array
    """Image g holds the strips ``image_offsets[g]:image_offsets[g + 1]``."""

    def tasks(self, n_searches: int = 1) -> list[slice]:
        """Cut the strips into pieces of work. Small images share a piece, and a large one spans many.

        Ctrl-C waits for a piece to end. So a piece is short even if each search takes in the whole image.
        """
        image_offsets = self.strip_offsets[self.image_offsets]
        largest = int((image_offsets[1:] - image_offsets[:-1]).max(initial=1))
        affordable = _PAIRS_PER_TASK // max(n_searches * largest, 1)
        return weighted_chunks(self.strip_offsets, min(max(affordable, BLOCK), _CELLS_PER_TASK))


class Entries(NamedTuple):
    """One entry for each label of each cell, in search order."""

    offsets: Array
    """Cell i has the entries ``offsets[i]:offsets[i + 1]``."""
    cell: Array
    label: Array


def sort_labels(index: Index, labels: sparse.csr_array) -> Entries:
    """Put a cells × labels matrix of memberships in search order."""
    label_offsets, n_cells = labels.indptr, len(index.row)
    n_entries = labels.nnz if n_cells == labels.shape[0] else _count_entries(index.row, label_offsets)
    entries = Entries(np.zeros(n_cells + 1, np.uint32), np.empty(n_entries, np.uint32), np.empty(n_entries, np.uint16))
    _sort_labels(index.row, label_offsets, labels.indices, entries)
    return entries


@kernel(allocates=False)
def _count_entries(rows: Array, label_offsets: Array) -> int:
    n_entries = 0
    for cell in range(len(rows)):
        n_entries += label_offsets[uint64(rows[cell] + 1)] - label_offsets[uint64(rows[cell])]
    return n_entries


@kernel(allocates=False)
def _sort_labels(rows: Array, label_offsets: Array, labels: Array, entries: Entries) -> None:
    entry = uint64(0)
    for cell in range(len(rows)):
        source = uint64(label_offsets[uint64(rows[cell])])
        source_stop = uint64(label_offsets[uint64(rows[cell] + 1)])
        while source < source_stop:
            entries.cell[entry] = cell
            entries.label[entry] = labels[source]
            entry += uint64(1)
            source += uint64(1)
        entries.offsets[cell + 1] = entry


Alongside: TypeAlias = Callable[[Groups], Callable[[Index], None]]
"""Other work on the same images, in two steps. The first needs no index, and returns the second, which takes it."""


def visit_images(visit: Callable[[Groups], None], images: Groups, description: str) -> None:
    """Pass the images' rows to `visit`. Small images go in batches, each on one thread. A large one has all threads."""
    in_batches(lambda batch: visit(images.cut(batch)), images.offsets, description)


def in_batches(visit: Callable[[slice], None], offsets: Array, description: str) -> None:
    """Do as `visit_images`, but pass runs of the images' numbers."""
    batches = tapered_chunks(offsets, _CELLS_PER_BATCH)
    large = [batch for batch in batches if offsets[batch.stop] - offsets[batch.start] > _CELLS_FOR_ALL_THREADS]
    run(visit, [batch for batch in batches if batch not in large], description)
    for batch in with_progress(large, len(large), description):
        visit(batch)


def index_alongside(coordinates: Array, images: Groups, alongside: Alongside | None) -> Index:
    """Sort the cells of some images, and do the work `alongside`. A large image has a thread for each job."""
    if alongside is None:
        return index_images(coordinates, images)
    jobs: list[Callable[[Groups], Any]] = [alongside, partial(index_images, coordinates)]
    second_step, index = run(lambda job: job(images), jobs, "Sorting cells")
    second_step(index)
    return cast(Index, index)


def build_index(coordinates: Array, image: Array, n_images: int) -> Index:
    """Sort cells for searching. Cells of different images never meet, and those in image -1 are left out."""
    return index_images(coordinates, group_rows(image, n_images))


def index_images(coordinates: Array, images: Groups) -> Index:
    """Sort the cells of some images."""
    row, offsets = np.empty(len(images.rows), np.int64), images.offsets
    n_cells, n_images = len(row), len(offsets) - 1
    axes = np.zeros((coordinates.shape[1], n_cells + PADDING))
    rough_axes = np.zeros(axes.shape, np.float32)

    def pack(batch: slice) -> Array:
        own = images.cut(batch)
        keys = sort_keys(coordinates, *own)
        for first, stop in pairwise(own.offsets.tolist()):
            keys[:, first:stop].sort(axis=1)
        return pack_images(coordinates, keys, *own, offsets[batch.start], row, axes, rough_axes)

    batches = run(pack, weighted_chunks(offsets, _CELLS_PER_SORT), "Sorting cells")
    per_strip = np.concatenate([np.empty(0, np.int64), *batches])
    strips_per_image = -(-np.diff(offsets) // per_strip)
    strip_image = np.repeat(np.arange(n_images), strips_per_image)
    image_offsets = np.append(0, np.cumsum(strips_per_image))
    number_in_image = np.arange(len(strip_image)) - image_offsets[strip_image]
    strip_offsets = np.append(offsets[strip_image] + number_in_image * per_strip[strip_image], n_cells)
    return Index(
        row=row,
        axes=tuple(axes),
        rough_axes=tuple(rough_axes),
        strip_offsets=strip_offsets,
        strip_bounds=_strip_bounds(axes[:, :n_cells], strip_offsets[:-1]),
        strip_image=strip_image,
        image_offsets=image_offsets,
    )


def index_in_order(coordinates: Array, images: Groups) -> tuple[Index, Array]:
    """Return an index whose rows are the places in search order, and the table's row at each place.

    Work that searches several times then reads and writes its arrays in order, and not all over a large table.
    """
    index = index_images(coordinates, images)
    return index._replace(row=np.arange(len(index.row))), index.row


def _strip_bounds(axes: Array, strip_starts: Array) -> Array:
    """Return each strip's extent. In 2D, that along z is zero."""
    bounds = np.zeros((len(strip_starts), 4))
    if len(strip_starts):
        for values, (low, high) in zip(axes[1:], [(Y_LOW, Y_HIGH), (Z_LOW, Z_HIGH)], strict=False):
            bounds[:, low] = np.minimum.reduceat(values, strip_starts)
            bounds[:, high] = np.maximum.reduceat(values, strip_starts)
    return bounds
