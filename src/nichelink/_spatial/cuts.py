"""The sides of a shape that only show where its image or its tissue ends.

Each image has one shape. Image i has the sides ``sides[offsets[i]:offsets[i + 1]]``, with the inside on their left.
"""

import numpy as np
import shapely

from nichelink._spatial.polygons import Boundaries
from nichelink._utils.types import Array

_MOST_SLOPE = 1e-3
_ROUNDING = 1.0
"""In µm: how far a cell's centre may lie beyond the border, which is given in whole pixels."""


def clipped_sides(sides: Array, offsets: Array, boxes: Array) -> Array:
    """Mark the sides that are upright or level, and have all of the image's cells on their inner side.

    Drawing programs clip a polygon to its image, and no real margin runs so. `boxes` has the x_min, x_max, y_min and
    y_max of each image's cells.
    """
    x, y, run, rise = *sides[:, :2].T, *(sides[:, 2:] - sides[:, :2]).T
    x_min, x_max, y_min, y_max = np.repeat(boxes, np.diff(offsets), axis=0).T
    is_level, is_upright = np.abs(rise) <= _MOST_SLOPE * np.abs(run), np.abs(run) <= _MOST_SLOPE * np.abs(rise)
    beyond_in_y = np.where(run > 0, y_min - y, y - y_max)
    beyond_in_x = np.where(rise > 0, x - x_max, x_min - x)
    return (is_level & (beyond_in_y >= -_ROUNDING)) | (is_upright & (beyond_in_x >= -_ROUNDING))


def sides_on_rim(sides: Array, offsets: Array, tissues: Array, reach: float) -> Array:
    """Mark the sides whose middle is within reach of the rim of the tissue, which is its convex hull.

    Voids are left aside, since the gap that shrinking leaves around a nest lies on its true margin.
    """
    middles = (sides[:, :2] + sides[:, 2:]) / 2
    rims = Boundaries(shapely.convex_hull(tissues))
    return rims.signed_distances(middles, offsets, np.arange(len(tissues))) > -reach
