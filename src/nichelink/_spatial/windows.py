"""Rectangular windows, as rows of x_min, x_max, y_min, y_max."""

import numba
import numpy as np
import pandas as pd

from nichelink._utils.types import Array


@numba.njit(cache=True, nogil=True)
def bounding_boxes(coordinates: Array, group: Array, n_groups: int) -> Array:
    """Return the window around each group's cells."""
    boxes = np.empty((n_groups, 4))
    for g in range(n_groups):
        boxes[g, 0], boxes[g, 1], boxes[g, 2], boxes[g, 3] = np.inf, -np.inf, np.inf, -np.inf
    for cell, g in enumerate(group):
        if g >= 0:
            for axis in range(2):
                boxes[g, 2 * axis] = min(boxes[g, 2 * axis], coordinates[cell, axis])
                boxes[g, 2 * axis + 1] = max(boxes[g, 2 * axis + 1], coordinates[cell, axis])
    return boxes


def sides(windows: Array) -> Array:
    """Return each window's width and height."""
    return windows[:, 1::2] - windows[:, ::2]


def edge_distances(coordinates: Array, windows: Array) -> Array:
    """Return each cell's distance to the nearest edge of its own window."""
    x, y = coordinates[:, 0], coordinates[:, 1]
    return np.minimum.reduce([x - windows[:, 0], windows[:, 1] - x, y - windows[:, 2], windows[:, 3] - y])


def tile_grid(
    coordinates: Array, image: Array, n_images: int, size: float, min_cells: int
) -> tuple[Array, Array, Array]:
    """Cut each image into squares, from the corner of its bounding box.

    Returns
    -------
    Each cell's tile or -1, each tile's image, column and row, and each tile's square cut to the image's box.
    """
    boxes = bounding_boxes(coordinates, image, n_images)
    shape = np.maximum(1, np.ceil(sides(boxes) / size))
    if shape.prod(axis=1).sum() > 2**62:
        raise ValueError(
            f"Tiles of {size:g} µm are too small for images this wide. Check the unit, and for stray cells."
        )
    shape = shape.astype(np.int64)
    first = np.append(0, shape.prod(axis=1).cumsum())
    square = first[image]
    for axis, stride in ((0, 1), (1, shape[image, 0])):
        # A cell on the far edge belongs to the last tile, instead of starting another.
        steps = ((coordinates[:, axis] - boxes[image, 2 * axis]) / size).astype(np.int64)
        square += stride * np.minimum(steps, shape[image, axis] - 1)
    codes, squares = pd.factorize(square, sort=True)
    kept = np.bincount(codes) >= min_cells
    tile_image = np.searchsorted(first, squares[kept], side="right") - 1
    row, column = np.divmod(squares[kept] - first[tile_image], shape[tile_image, 0])
    windows = boxes[tile_image]
    windows[:, ::2] += size * np.column_stack([column, row])
    windows[:, 1::2] = np.minimum(windows[:, 1::2], windows[:, ::2] + size)
    return (
        np.where(kept, np.cumsum(kept) - 1, -1).astype(np.int32)[codes],
        np.column_stack([tile_image, column, row]),
        windows,
    )
