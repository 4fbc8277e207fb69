"""Neighbour counts of a few cells, without a search among all the others."""

import numpy as np
from scipy import sparse

from nichelink._spatial.counts import count_neighbors
from nichelink._spatial.shares import are_shares
from nichelink._spatial.weighted import sum_neighbors
from nichelink._utils.groups import Groups, group_rows
from nichelink._utils.parallel import chunks
from nichelink._utils.types import Array

_SQUARES_ACROSS = 512
"""The lattice repeats after this many squares, so its size is fixed, and a few far cells are taken for near ones."""
_SLACK = 1.001
_FEWEST_CELLS_PER_CENTER = 20
"""With fewer, nearly every cell is near a centre."""
_CELLS_AT_ONCE = 2**15
_STEPS = np.array([-1, 0, 1])


def count_around(
    coordinates: Array, image: Array, images: Groups, members: sparse.csr_array, radii: Array, centers: Array
) -> Array:
    """Return centres × radii × labels of neighbours, or of their summed shares. `centers` are rows, in order."""
    n_images = len(images.offsets) - 1
    centers_of = group_rows(image[centers], n_images)
    n_centers = np.diff(centers_of.offsets)
    is_near = (n_centers > 0)[image]
    is_sparse = (n_centers > 0) & (np.diff(images.offsets) >= _FEWEST_CELLS_PER_CENTER * n_centers)
    for code in np.flatnonzero(is_sparse).tolist():
        _mark_near(coordinates, images.of(code), centers[centers_of.of(code)], _SLACK * radii.max(), is_near)
    near = np.flatnonzero(is_near)
    points, groups = coordinates.take(near, axis=0), group_rows(image[near], n_images)
    if are_shares(members):
        found = sum_neighbors(points, groups, members[near].toarray(), radii)
    else:
        found = count_neighbors(points, groups, members[near], radii)
    return found[np.searchsorted(near, centers)]


def _mark_near(coordinates: Array, rows: Array, centers: Array, side: float, is_near: Array) -> None:
    """Tell for each of an image's rows whether its square, seen from above, adjoins that of a centre."""

    def squares_of(some: Array) -> Array:
        return np.floor(coordinates.take(some, axis=0) / side).astype(np.int64).T

    wrap = _SQUARES_ACROSS - 1
    column, row = squares_of(centers)[:2, :, None, None]
    adjoins = np.zeros((_SQUARES_ACROSS, _SQUARES_ACROSS), bool)
    adjoins[(row + _STEPS[:, None]) & wrap, (column + _STEPS) & wrap] = True
    for some in chunks(len(rows), _CELLS_AT_ONCE):
        column, row = squares_of(rows[some])[:2] & wrap
        is_near[rows[some]] = adjoins.take(row * _SQUARES_ACROSS + column)
