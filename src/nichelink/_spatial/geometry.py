"""Mend, move and merge shapely's polygons."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from nichelink._utils.groups import group_rows, group_sums
from nichelink._utils.types import Array

_HAIRLINE = 0.02
"""Edges this close, in µm, are one edge. QuPath rounds corners to a hundredth of a pixel."""
_SHORTEST_SHARED_EDGE = 10
"""In µm, summed over both shapes. Along less, two edges only graze, and the true margin is as near."""


def as_array(shapes: Any) -> Array:
    """Return shapes as an array of objects."""
    return np.fromiter(shapes, object)


def mended(shapes: Array) -> Array:
    """Return the area of each shape as a valid, flat polygon or multipolygon, which is empty if it has none.

    A ring that crosses itself keeps all that it encloses.
    """
    import shapely

    shapes = shapely.force_2d(shapes)
    kind = shapely.get_type_id(shapes)
    is_area = (kind == shapely.GeometryType.POLYGON) | (kind == shapely.GeometryType.MULTIPOLYGON)
    for i in np.flatnonzero(~(is_area & shapely.is_valid(shapes))):
        parts = shapely.get_parts(shapely.make_valid(shapes[i], method="structure", keep_collapsed=False))
        areas = parts[shapely.area(parts) > 0]
        shapes[i] = shapely.union_all(areas) if len(areas) else shapely.Polygon()
    return shapes


def scaling(factor: float) -> Array:
    """Return the 3 × 3 matrix that scales about the origin."""
    return np.array([[factor, 0, 0], [0, factor, 0], [0, 0, 1.0]])


def moved(shapes: Array, matrix: Array) -> Array:
    """Apply a 3 × 3 affine matrix, or one to each shape. Rounding can make a ring touch itself, so they are mended."""
    import shapely

    if matrix.ndim == 3:
        matrix = np.repeat(matrix[:, :2], shapely.get_num_coordinates(shapes), axis=0)
    return mended(shapely.transform(shapes, partial(applied, matrix)))


def applied(matrix: Array, points: Array) -> Array:
    """Apply an affine matrix to points, or one to each."""
    return points[:, :1] * matrix[..., :2, 0] + points[:, 1:] * matrix[..., :2, 1] + matrix[..., :2, 2]


def unit_of(matrix: Array) -> Array:
    """Return how much an affine matrix stretches lengths, or how much each of several does."""
    return np.sqrt(np.abs(np.linalg.det(matrix)))


def merged_by(shapes: Array, codes: Array, n_groups: int) -> Array:
    """Return each group's shapes as one, or None if it has none. Those coded -1 are left out."""
    import shapely

    groups, unions = group_rows(codes, n_groups), np.full(n_groups, None, object)
    n_parts = group_sums(shapely.get_num_geometries(shapes), codes, n_groups)
    is_whole = (n_parts == 1) & (np.diff(groups.offsets) == 1)
    unions[is_whole] = shapes[groups.rows[groups.offsets[:-1][is_whole]]]
    for group in np.flatnonzero((n_parts > 0) & ~is_whole).tolist():
        unions[group] = merged(shapes[groups.of(group)])
    return unions


def merged(shapes: Sequence[Any] | Array) -> Any:
    """Return the union of shapes in µm. An edge that two share is no edge, even if rounding has left a gap."""
    import shapely

    parts = shapely.get_parts(as_array(shapes))
    pairs = shapely.STRtree(parts).query(parts, "dwithin", _HAIRLINE)
    for one, other in pairs.T[pairs[0] < pairs[1]]:
        if _share_an_edge(parts[one], parts[other]):
            # Once each has the other's corners, the two edges are exactly the same.
            for mover, fixed in ((one, other), (other, one)):
                corners = shapely.multipoints(_corners_near(parts[fixed], parts[mover]))
                parts[mover] = mended(as_array([shapely.snap(parts[mover], corners, _HAIRLINE)]))[0]
    if pairs.shape[1] == len(parts):  # None meets another.
        return shapely.multipolygons(parts) if len(parts) else shapely.Polygon()
    return shapely.union_all(parts)


def _is_on_edge(points: Array, shape: Any) -> Array:
    import shapely

    low, high = np.reshape(shape.bounds, (2, 2))
    is_near = ((points >= low - _HAIRLINE) & (points <= high + _HAIRLINE)).all(axis=1)
    edge = shape.boundary
    shapely.prepare(edge)
    is_near[is_near] = shapely.dwithin(edge, shapely.points(points[is_near]), _HAIRLINE)
    return is_near


def _corners_near(shape: Any, other: Any) -> Array:
    """Return the corners of a shape that lie on another's edge."""
    import shapely

    corners = shapely.get_coordinates(shape)
    return corners[_is_on_edge(corners, other)]


def _share_an_edge(one: Any, other: Any) -> bool:
    """Tell whether two shapes lie on either side of some stretch of edge, instead of only crossing."""
    import shapely

    corners = np.vstack([_corners_near(one, other), _corners_near(other, one)])
    steps = np.roll(corners, 1, axis=0) - corners
    lengths = np.linalg.norm(steps, axis=1)
    is_long = lengths > _HAIRLINE
    middles = (corners + steps / 2)[is_long]
    aside = 3 * _HAIRLINE * steps[is_long, ::-1] * [1, -1] / lengths[is_long, None]
    is_shared = _is_on_edge(middles, one) & _is_on_edge(middles, other)
    beside = (middles + aside)[is_shared].T
    divides = shapely.contains_xy(one, *beside) != shapely.contains_xy(other, *beside)
    return bool(lengths[is_long][is_shared][divides].sum() >= _SHORTEST_SHARED_EDGE)
