"""The margin between the inside and the outside of a tumour."""

import numpy as np

from nichelink._spatial.counts import count_indexed
from nichelink._spatial.index import index_images, sort_labels, visit_images
from nichelink._spatial.nearest import nearest_distances
from nichelink._utils.groups import Groups, indicator
from nichelink._utils.types import Array


def margin_distances(
    coordinates: Array, image: Array, n_images: int, is_tumor: Array, radius: float, min_share: float
) -> tuple[Array, Array]:
    """Return whether each cell is inside, and its distance to the nearest cell across the margin, negative inside."""
    all_inside, distance = np.empty(len(image), bool), np.empty(len(image))

    def measure(images: Groups) -> None:
        rows, tumor = images.rows, is_tumor[images.rows]
        index = index_images(coordinates.take(rows, axis=0), Groups(np.arange(len(rows)), images.offsets))

        def neighbors_by(flag: Array) -> Array:
            counts = np.zeros((len(rows), 1, 2), np.int32)
            count_indexed(index, indicator(flag.astype(np.int8), 2), np.array([radius], float), counts)
            return counts[:, 0].T

        others, tumors = neighbors_by(tumor)
        inside = tumors + tumor >= min_share * (others + tumors + 1)
        outer, inner = neighbors_by(inside)
        side = np.where(np.where(inside, outer, inner) > 0, inside.astype(np.int8), -1)
        to_outer, to_inner = nearest_distances(index, sort_labels(index, indicator(side, 2)), 2, len(rows)).T
        all_inside[rows], distance[rows] = inside, np.where(inside, -to_outer, to_inner)

    visit_images(measure, image, n_images, "Finding margins")
    return all_inside, distance
