"""The margin between the inside and the outside of a tumour."""

import numpy as np

from nichelink._spatial.counts import count_indexed
from nichelink._spatial.index import index_in_order, sort_labels, visit_images
from nichelink._spatial.nearest import nearest_distances
from nichelink._spatial.weighted import sum_indexed
from nichelink._utils.groups import Groups, indicator
from nichelink._utils.types import Array


def margin_distances(
    coordinates: Array, images: Groups, tumor: Array, radius: float, min_share: float
) -> tuple[Array, Array]:
    """Return whether each cell is inside, and its distance to the nearest cell across the margin, negative inside.

    A cell is inside if tumour cells make up `min_share` of the cells within the radius, itself included. The margin is
    lined by the cells that have one from the other side within the radius. `tumor` is True and False, or shares.
    """
    all_inside = np.empty(len(coordinates), bool)
    distance = np.empty(len(coordinates))

    def measure(batch: Groups) -> None:
        index, rows = index_in_order(coordinates, batch)
        n_cells = len(rows)

        def count_neighbors_by(flag: Array) -> Array:
            """Return each cell's neighbours without the flag, and those with it."""
            counts = np.zeros((n_cells, 1, 2), np.int32)
            labels = indicator(flag.astype(np.int8), 2)
            count_indexed(index, labels, np.array([radius], float), counts)
            return counts[:, 0].T

        own = tumor[rows]
        if own.dtype == bool:
            n_other, n_tumor = count_neighbors_by(own)
        else:
            sums = np.zeros((n_cells, 1, 2))
            sum_indexed(index, np.column_stack([1 - own, own]), np.array([radius]), sums)
            n_other, n_tumor = sums[:, 0].T
        inside = n_tumor + own >= min_share * (n_other + n_tumor + 1)

        n_outside, n_inside = count_neighbors_by(inside)
        lines_margin = np.where(inside, n_outside, n_inside) > 0
        side = np.where(lines_margin, inside.astype(np.int8), -1)
        lining = sort_labels(index, indicator(side, 2))
        own_side = inside.astype(np.int8)
        to_outside, to_inside = nearest_distances(index, lining, n_labels=2, n_rows=n_cells, spared=own_side).T

        all_inside[rows] = inside
        distance[rows] = np.where(inside, -to_outside, to_inside)

    visit_images(measure, images, "Finding margins")
    return all_inside, distance
