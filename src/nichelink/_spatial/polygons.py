"""Which points lie in a polygon, and how far each is from its edge.

A shape is a valid shapely polygon or multipolygon, and may have holes. A point on an edge is inside.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from nichelink._spatial.geometry import as_array
from nichelink._spatial.index import in_batches
from nichelink._spatial.polygon_index import SIDES_PER_LEAF, Bands, Trees, bands_of, trees_of
from nichelink._spatial.rasters import sides_of_each
from nichelink._utils.groups import Groups, group_rows
from nichelink._utils.kernels import kernel
from nichelink._utils.parallel import chunks, run
from nichelink._utils.types import Array

_POINTS_PER_SQUARE = 16
_FEWEST_POINTS_TO_ORDER = 400
_POINTS_PER_TASK = 2**17
_DEEPEST_TREE = 64


class Polygons:
    """Shapes that are ready for many points. None stands for an empty shape.

    Points come in runs: those of run i are ``points[offsets[i]:offsets[i + 1]]``, and meet the shape ``shapes[i]``.
    """

    def __init__(self, shapes: Array) -> None:
        self.sides, self.offsets = sides_of_each(shapes)
        self._bands = bands_of(self.sides, self.offsets)

    def contains(self, points: Array, offsets: Array, shapes: Array) -> Array:
        """Mark the points that lie in their shape. Any third coordinate is ignored."""
        inside = np.empty(len(points), bool)
        _mark_runs(_flat(points), offsets, shapes, self._bands, inside)
        return inside


class Boundaries(Polygons):
    """Shapes that points are also measured to."""

    def __init__(self, shapes: Array, find_cuts: Callable[[Array, Array], Array] | None = None) -> None:
        """`find_cuts` takes the sides and their offsets, and marks those that are no edges."""
        super().__init__(shapes)
        shape = np.repeat(np.arange(len(shapes)), np.diff(self.offsets))
        is_cut = np.zeros(len(shape), bool) if find_cuts is None else find_cuts(self.sides, self.offsets)
        self.is_cut = np.bincount(shape[is_cut], minlength=len(shapes)) > 0
        edges = np.flatnonzero(~is_cut)
        self._trees = trees_of(self.sides.take(edges, axis=0), np.searchsorted(edges, self.offsets))

    def signed_distances(self, points: Array, offsets: Array, shapes: Array) -> Array:
        """Return each point's distance to its shape's edge, negative inside. With no edge, it is NaN."""
        distances = np.full(len(points), np.nan)
        _measure_runs(_flat(points), offsets, shapes, self._trees, np.empty(_DEEPEST_TREE, np.int64), distances)
        return np.negative(distances, out=distances, where=self.contains(points, offsets, shapes))

    def distances_to(self, shape: int, points: Array) -> Array:
        """Return the signed distances of all points to one shape."""
        together = Groups(np.arange(len(points)), np.array([0, len(points)]))
        return distances_by_image(points, together, self, np.array([[shape]]))[:, 0]


def one_run(points: Array, shape: int = 0) -> tuple[Array, Array, Array]:
    """Return the arguments by which all points meet one shape."""
    return points, np.array([0, len(points)]), np.array([shape])


def contains(points: Array, shape: Any) -> Array:
    """Mark the points that lie in one shape."""
    return Polygons(as_array([shape])).contains(*one_run(points))


def distances_by_image(points: Array, images: Groups, boundaries: Boundaries, shapes: Array) -> Array:
    """Return points × columns of signed distances, from images × columns of places in `boundaries`."""
    distances = np.full((len(points), shapes.shape[1]), np.nan)
    is_drawn = (boundaries.offsets[shapes + 1] > boundaries.offsets[shapes]).any(axis=1)

    def measure(codes: slice) -> None:
        if not is_drawn[codes].any():
            return
        batch = images.cut(codes)
        ordered = _nearby_order(points, batch)

        def measure_some(some: slice) -> None:
            rows = ordered[some]
            nearby, offsets = points.take(rows, axis=0), (batch.offsets - some.start).clip(0, len(rows))
            for column, own in enumerate(shapes[codes].T):
                distances[rows, column] = boundaries.signed_distances(nearby, offsets, own.copy())

        run(measure_some, chunks(len(ordered), _POINTS_PER_TASK), "Measuring distances")

    in_batches(measure, images.offsets, "Measuring distances")
    return distances


def _flat(points: Array) -> Array:
    return np.ascontiguousarray(points[:, :2], np.float64)


def _nearby_order(points: Array, images: Groups) -> Array:
    """Order each image's rows square by square, so that one point's nearest edge is a good guess at the next one's."""
    ordered = Groups(images.rows.copy(), images.offsets)
    for image in np.flatnonzero(np.diff(images.offsets) >= _FEWEST_POINTS_TO_ORDER).tolist():
        rows = ordered.of(image)
        n_across = int(np.sqrt(len(rows) / _POINTS_PER_SQUARE)) + 1
        squares = np.zeros(len(rows), np.int32)
        for values in points.take(rows, axis=0).T[:2]:
            low, span = values.min(), np.ptp(values) or 1
            place = ((values - low) * (n_across / span)).astype(np.int32)
            squares = squares * n_across + np.minimum(place, n_across - 1)
        rows[:] = rows[group_rows(squares, n_across**2).rows]
    return ordered.rows


@kernel(allocates=False)
def _mark_runs(points: Array, offsets: Array, shapes: Array, bands: Bands, inside: Array) -> None:
    for i in range(len(shapes)):
        shape, start, stop = shapes[i], offsets[i], offsets[i + 1]
        own = bands.offsets[bands.first[shape] : bands.first[shape + 1] + 1]
        _mark_inside(points[start:stop], bands.sides, own, bands.top[shape], bands.height[shape], inside[start:stop])


@kernel(allocates=False)
def _measure_runs(points: Array, offsets: Array, shapes: Array, trees: Trees, waiting: Array, distances: Array) -> None:
    for i in range(len(shapes)):
        start, stop = offsets[i], offsets[i + 1]
        first, last = trees.first[shapes[i]], trees.first[shapes[i] + 1]
        if first < last:
            boxes, leaves = trees.boxes[2 * first : 2 * last], trees.leaves[first:last]
            _nearest_edges(points[start:stop], boxes, leaves, waiting, distances[start:stop])


@kernel(allocates=False)
def _mark_inside(points: Array, edges: Array, offsets: Array, top: float, height: float, inside: Array) -> None:
    """Mark the points from which a ray to the right crosses an odd number of edges, and those on an edge."""
    for i in range(len(points)):
        x, y = points[i, 0], points[i, 1]
        place = (y - top) / height
        is_odd = is_on_edge = False
        if 0 <= place < len(offsets) - 1:
            band = int(place)
            for edge in range(offsets[band], offsets[band + 1]):
                x0, y0 = edges[edge, 0] - x, edges[edge, 1] - y
                x1, y1 = edges[edge, 2] - x, edges[edge, 3] - y
                turn = x0 * y1 - x1 * y0
                is_odd ^= ((y0 > 0) != (y1 > 0)) & ((turn > 0) == (y1 > 0))
                is_on_edge |= (turn == 0) & (x0 * x1 + y0 * y1 <= 0)
        inside[i] = is_odd | is_on_edge


@kernel(allocates=False, inline="always")
def _to_box(boxes: Array, node: int, x: float, y: float) -> float:
    """Return the squared distance to a node's box."""
    across = max(boxes[node, 0] - x, x - boxes[node, 2], 0.0)
    down = max(boxes[node, 1] - y, y - boxes[node, 3], 0.0)
    return across * across + down * down


@kernel(allocates=False, error_model="numpy")
def _to_leaf(leaves: Array, leaf: int, x: float, y: float) -> float:
    """Return the squared distance to the nearest of a leaf's edges."""
    least = np.inf
    for edge in range(SIDES_PER_LEAF):
        x0, y0 = leaves[leaf, edge, 0], leaves[leaf, edge, 1]
        run_x, run_y = leaves[leaf, edge, 2] - x0, leaves[leaf, edge, 3] - y0
        # The share of the edge at which it is nearest. A corner that is given twice makes an edge of no length.
        share = ((x - x0) * run_x + (y - y0) * run_y) / max(run_x * run_x + run_y * run_y, 1e-300)
        share = min(max(share, 0.0), 1.0)
        across, down = x - x0 - share * run_x, y - y0 - share * run_y
        least = min(least, across * across + down * down)
    return least


@kernel(allocates=False)
def _nearest_edges(points: Array, boxes: Array, leaves: Array, waiting: Array, distances: Array) -> None:
    """Search the tree for each point, skipping the boxes that are further than the nearest edge so far."""
    n_leaves = len(leaves)
    nearest = 0
    for i in range(len(points)):
        x, y = points[i, 0], points[i, 1]
        guess = nearest
        least = _to_leaf(leaves, guess, x, y)
        # The rest of the tree hangs from the siblings of the guess and of its ancestors.
        ancestor = guess + n_leaves
        while ancestor > 1:
            waiting[0], n_waiting = ancestor ^ 1, 1
            ancestor >>= 1
            while n_waiting:
                n_waiting -= 1
                node = waiting[n_waiting]
                if _to_box(boxes, node, x, y) >= least:
                    continue
                if node >= n_leaves:
                    squared = _to_leaf(leaves, node - n_leaves, x, y)
                    if squared < least:
                        least, nearest = squared, node - n_leaves
                else:
                    nearer = 2 * node + int(_to_box(boxes, 2 * node + 1, x, y) < _to_box(boxes, 2 * node, x, y))
                    waiting[n_waiting], waiting[n_waiting + 1] = nearer ^ 1, nearer
                    n_waiting += 2
        distances[i] = np.sqrt(least)
